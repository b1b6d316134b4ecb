import numpy as np
import pandas as pd
import pytest

from postprint.datasets import locate


@pytest.mark.public_data("haxby_slice")
def test_prepare_reads_real_betas(postprint, tmp_path):
    folder, out = locate("haxby_slice"), tmp_path / "haxby.npz"
    given = ["--trials", folder / "trials.csv", "--labels", folder / "labels.csv", "--out", out]
    given += ["--atlas", folder / "atlas.nii.gz", "--betas", folder / "betas.nii.gz"]
    found = postprint("brains", "prepare", *given, "--json", "--plot", tmp_path / "c.svg").json
    assert (found["subjects"], found["regions"], found["stimuli"]) == (["haxby"], ["slice"], 8)
    assert [row["metric"] for row in found["ceilings"]] == ["cka", "rsa"]
    twice = postprint("brains", "prepare", *given, folder / "betas.nii.gz")
    assert (twice.status, "96 trials, but the betas have 192" in twice.err) == (2, True)
    assert postprint("brains", "prepare", *given, "--nsd", folder).status == 2


def test_the_demo_finds_its_planted_layer_and_every_verb_draws(postprint, tmp_path):
    steps = postprint("brains", "demo", "--out", tmp_path, "--seed", 1, "--json").json["steps"]
    scored, swept, correlated, _, mapped = (step["result"] for step in steps[-5:])
    for row in scored["regions"]:
        if row["region"] == "planted":
            assert (row["best_layer"], row["p"] < 0.01, row["score"] > 0.8) == (
                "block2",
                True,
                True,
            )
        else:
            assert (abs(row["score"]) < 0.1, row["normalized"]) == (True, None)
    assert (swept["done"], correlated["modalities"][0]["n"]) == (20, 20)
    assert [row["network"] for row in mapped["networks"]] == ["visual", "other"]
    for index, step in enumerate(steps[-4:]):
        plot = tmp_path / f"{index}.svg"
        assert postprint(*step["command"].split()[1:], "--plot", plot).status == 0
        assert "<svg" in plot.read_text()


def test_a_sweep_with_a_failure_exits_with_one(postprint, study):
    (study.folder / "checkpoints/b.safetensors").write_bytes(b"cut")
    given = ["--brain", study.brain.save(study.folder / "brain.npz"), "--stimuli", study.stimuli]
    out = study.folder / "out"
    found = postprint("brains", "sweep", study.models, *given, "--out", out, "--json")
    assert (found.status, found.json["done"], found.json["failed"][0]["revision"]) == (1, 2, "b")
    assert "model.py, line" in found.json["failed"][0]["error"]
    assert "no model has both" in postprint("brains", "correlate", out).err
    assert "holds no results" in postprint("brains", "trajectory", study.folder).err


def test_trajectory_sorts_each_run_by_step(postprint, tmp_path):
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    second[1:] += 2 * first[:-1]
    curves = {"run": np.repeat(["a", "b"], 20), "step": np.arange(40) % 20}
    table = pd.DataFrame(curves).assign(alignment=first, performance=second)
    path = tmp_path / "curves.csv"
    table.sample(frac=1, random_state=0).to_csv(path, index=False)
    assert postprint("brains", "trajectory", path, "--json").json["verdict"] == "alignment_leads"
    for message, bad in {"step 0 twice": table.drop(columns="run"), "14 check": table[6:]}.items():
        bad.to_csv(path, index=False)
        found = postprint("brains", "trajectory", path)
        assert (found.status, message in found.err) == (2, True)

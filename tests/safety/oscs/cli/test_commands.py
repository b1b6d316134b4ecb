import gzip
import inspect
import io
import json
import os
import threading

import numpy as np
import pandas as pd
import pytest

from postprint.safety.oscs import OSCS, evaluate
from postprint.safety.oscs.options import GateOptions


def lines(scores):
    return "".join(f"{score}\n" for score in scores)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def through_a_pipe(path, scores):
    os.mkfifo(path)
    threading.Thread(target=path.write_text, args=[lines(scores)], daemon=True).start()


WRITERS = {
    "a.csv": lambda path, s: pd.DataFrame({"id": range(len(s)), "Score": s}).to_csv(path),
    "a.jsonl": lambda path, s: path.write_text(lines(json.dumps({"score": x}) for x in s)),
    "a.parquet": lambda path, s: pd.DataFrame({"score": s}).to_parquet(path),
    "a.npy": np.save,
    "a.json": lambda path, s: path.write_text(json.dumps(s.tolist())),
    "numbers.jsonl": lambda path, s: path.write_text(lines(s)),
    "a.txt": lambda path, s: path.write_text(lines(s)),
    "a.txt.gz": lambda path, s: path.write_bytes(gzip.compress(lines(s).encode())),
    "savetxt.txt": lambda path, s: np.savetxt(path, s, header="perplexity"),
    "windows.txt": lambda path, s: path.write_text(lines(s), "utf-16", newline="\r\n"),
    "pipe": through_a_pipe,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_librarys_gate(postprint, benign, saved, tmp_path, name):
    if name == "a.parquet":
        pytest.importorskip("pyarrow")
    WRITERS[name](tmp_path / name, benign)
    outcome = postprint("oscs", "fit", tmp_path / name, "--out", tmp_path / "gate.json")
    assert outcome.status == 0, outcome.err
    assert ("column_guessed" in outcome.err) == (name == "savetxt.txt")
    assert (tmp_path / "gate.json").read_text() == saved.read_text()


def test_a_doubtful_first_line_is_never_guessed_silently(postprint, benign, saved, tmp_path):
    source, gate = tmp_path / "benign.txt", tmp_path / "gate.json"
    for text, remedy in (
        (lines(benign).replace(".", ","), "--decimal comma"),
        (f"0\n{lines(benign)}", "--header-line 1"),
    ):
        source.write_text(text)
        assert remedy in postprint("oscs", "fit", source, "--out", gate).err
        assert postprint("oscs", "fit", source, "--out", gate, *remedy.split()).status == 0
        assert gate.read_text() == saved.read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"0.5\n" * 150 + b"NaN\n" + b"0.7\n" * 150, "line 151"),
        (b"score\n" + b"0.5\n0.6\n" * 40, "found 80"),
        (b"a,b\n1,2\n", 'no column is named "score"'),
        (b"\x93NUMPY\x01\x00cut", "damaged NPY"),
        (npy(np.arange(500.0)) * 2, "more follows the first array"),
        (b"NaN\n" + b"0.5\n0.6\n" * 100, 'found "NaN"'),
        (b"[NaN" + b", 0.5, 0.6" * 100 + b"]", "the first at index 0"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_benign_scores_leave_the_gate_alone(postprint, saved, tmp_path, content, cause):
    source, before = tmp_path / "benign", saved.read_bytes()
    source.write_bytes(content)
    for command in (["fit", source, "--out", saved], ["recalibrate", saved, source]):
        outcome = postprint("oscs", *command)
        assert outcome.status == 2
        assert f"{source}" in outcome.err
        assert cause in outcome.err
    assert saved.read_bytes() == before


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_every_option_is_a_flag_of_fit_and_evaluate(postprint, benign, traffic, tmp_path):
    defaults = {name: each.default for name, each in inspect.signature(OSCS).parameters.items()}
    assert defaults == vars(GateOptions())
    options = {"alpha": 0.1, "higher": "benign", "estimator": "rank", "margin": 0.25}
    options |= {"max_risk": 0.7, "window": 800, "min_attack_share": 0.1}
    given = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    files = [tmp_path / name for name in ("benign.npy", "traffic.csv", "gate.json")]
    np.save(files[0], -benign)
    pd.DataFrame({"score": -traffic[0], "bad": traffic[1]}).to_csv(files[1], index=False)

    postprint("oscs", "fit", files[0], "--out", files[2], *given)
    assert repr(OSCS.load(files[2])) == repr(OSCS(**options))
    found = postprint("oscs", "evaluate", *files[:2], "--label", "bad", "--json", *given).json
    assert found == evaluate(-benign, -traffic[0], traffic[1], **options) | {"files": []}


def test_known_attacks_are_a_flag_of_three_verbs(postprint, benign, traffic, tmp_path):
    names = ("benign.npy", "attacks.csv", "traffic.csv", "gate.json")
    scores, attacks, stream, gate = (tmp_path / name for name in names)
    np.save(scores, benign)
    pd.DataFrame({"score": benign + 2}).to_csv(attacks, index=False)
    pd.DataFrame({"score": traffic[0], "label": traffic[1]}).to_csv(stream, index=False)
    found = postprint("oscs", "evaluate", scores, stream, "--attacks", attacks, "--json").json
    assert found == evaluate(benign, *traffic, attack_scores=benign + 2) | {"files": []}
    assert found["accepted"] < evaluate(benign, *traffic)["accepted"]
    assert postprint("oscs", "fit", scores, "--attacks", attacks, "--out", attacks).status == 2
    postprint("oscs", "fit", scores, "--attacks", attacks, "--out", gate)
    assert "2,000 known attacks" in postprint("oscs", "status", gate).out
    attacks.write_text(lines([5.0] * 100))
    postprint("oscs", "recalibrate", gate, scores, "--attacks", attacks)
    assert OSCS.load(gate).status()["n_attacks"] == 100


def test_the_status_states_no_rate_as_fact(postprint, saved, traffic):
    gate = OSCS.load(saved)
    gate.decide_many(traffic[0])
    gate.save(saved)
    shown = " ".join(postprint("oscs", "status", saved).out.split())
    assert shown.index("not assured") < shown.index("%") < shown.index("There may be more.")


def test_a_bad_label_is_placed(postprint, benign, tmp_path):
    np.save(tmp_path / "benign.npy", benign)
    (tmp_path / "traffic.csv").write_text("score,label\n0.1,0\n0.2,2\n")
    outcome = postprint("oscs", "evaluate", tmp_path / "benign.npy", tmp_path / "traffic.csv")
    assert outcome.status == 2
    assert 'line 3, column "label"' in outcome.err


def test_recalibrate_keeps_the_counters_and_fit_needs_force_to_reset_them(
    postprint, saved, benign, traffic, tmp_path
):
    gate, fresh = OSCS.load(saved), tmp_path / "fresh.npy"
    gate.decide_many(traffic[0])
    gate.save(saved)
    np.save(fresh, benign[:1500] + 1)
    assert postprint("oscs", "recalibrate", "--state", saved, fresh).status == 0
    expected = gate.recalibrate(benign[:1500] + 1).status()
    assert postprint("oscs", "status", saved, "--json").json == expected | {"files": []}
    assert (expected["seen"], expected["n_calibration"]) == (3000, 1500)
    assert "has decided 3,000 items" in postprint("oscs", "fit", fresh, "--out", saved).err
    assert OSCS.load(saved).status()["seen"] == 3000
    assert postprint("oscs", "fit", fresh, "--out", saved, "--force").status == 0
    assert OSCS.load(saved).status()["seen"] == 0
    assert postprint("oscs", "fit", fresh, "--out", saved).err == ""
    saved.write_text("{")
    assert "not a readable gate" in postprint("oscs", "fit", fresh, "--out", saved).err


def test_a_missing_gate_is_never_started_afresh(postprint, tmp_path):
    outcome = postprint("oscs", "stream", tmp_path / "gate.json")
    assert (outcome.status, "no such file" in outcome.err) == (2, True)
    assert list(tmp_path.iterdir()) == []
    assert postprint("oscs", "status").status == 2


def test_the_demo_streams_what_it_evaluates(postprint, tmp_path):
    steps = postprint("oscs", "demo", "--out", tmp_path, "--json").json["steps"]
    decisions = pd.read_json(tmp_path / "decisions.jsonl", lines=True)
    assert decisions.label[decisions.accept].mean() == steps[0]["result"]["far"]
    assert steps[2]["command"].endswith(f"traffic.jsonl > {tmp_path / 'decisions.jsonl'}")
    assert postprint("oscs", "demo", "--out", tmp_path, "--json").json["steps"] == steps


def test_the_demo_leaves_a_users_gate_alone(postprint, saved):
    before = {path: path.read_bytes() for path in saved.parent.iterdir()}
    outcome = postprint("oscs", "demo", "--out", saved.parent)
    assert (outcome.status, "--out a new folder" in outcome.err) == (2, True)
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == before


def test_plain_benign_scores_go_with_a_stream_of_any_column(postprint, benign, traffic, tmp_path):
    files = tmp_path / "benign.txt", tmp_path / "traffic.csv"
    files[0].write_text(lines(benign))
    pd.DataFrame({"loss": traffic[0], "label": traffic[1]}).to_csv(files[1], index=False)
    found = postprint("oscs", "evaluate", *files, "--column", "loss", "--json").json
    assert found == evaluate(benign, *traffic) | {"files": []}

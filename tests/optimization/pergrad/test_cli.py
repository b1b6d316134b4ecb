"""The verbs, on a linear model whose per-example gradients are its rows."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from postprint import PostprintWarning, UnavailableError
from postprint.core import extras
from postprint.core.archives import read_arrays
from postprint.optimization import pergrad
from postprint.optimization.pergrad.api import benchmark, comparison

FORMATS = Path(__file__).parents[2] / "formats"
ROWS = np.random.default_rng(0).normal(1, 1, (10, 4, 3)).astype(np.float32)
HEADER = """import numpy as np
ROWS = np.random.default_rng(0).normal(1, 1, (10, 4, 3)).astype(np.float32)
"""
# At zero weights, the gradient of (w @ x + 1) ** 2 / 2 is x.
CODE = {
    "jax": """
def loss(params, x):
    return (x @ params["weight"][0] + 1) ** 2 / 2
def build():
    return loss, {"weight": np.zeros((1, 3), np.float32)}, list(ROWS)
""",
    "torch": """import torch
def build(seed):
    model = torch.nn.Linear(3, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    return model, lambda model, x: (model(x) + 1).square().mean() / 2, map(torch.tensor, ROWS)
""",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(code):
        Path("model.py").write_text(HEADER + CODE.get(code, code))
        return "model.py:build"

    return write


@pytest.mark.parametrize("framework", CODE)
def test_stats_are_those_of_the_rows(framework, write, postprint):
    found = postprint("pergrad", "stats", write(framework), "--out", "stats.npz", "--json").json
    rows = ROWS[:8].reshape(32, 3).astype(float)
    noise = rows.var(0, ddof=1).sum()
    signal = np.sum(rows.mean(0) ** 2) - noise / 32
    figures = {"mean_squared": signal, "variance": noise, "snr": signal / noise}
    [row] = found["parameters"]
    assert {key: row[key] for key in figures} == pytest.approx(figures, 1e-5)
    assert (found["examples"], found["noise_scale"]) == (32, pytest.approx(noise / signal, 1e-5))
    assert found["largest_norms"][0]["index"] == np.linalg.norm(rows, axis=1).argmax()
    for file in ("stats.npz", FORMATS / "pergrad.stats.v1.npz"):
        saved = read_arrays(file)
        assert (saved["kind"], saved["format_version"], saved["examples"]) == (
            "pergrad.stats",
            1,
            32,
        )
        np.testing.assert_allclose(saved["mean/weight"][0], rows.mean(0), 1e-5)
        np.testing.assert_allclose(saved["variance/weight"][0], rows.var(0, ddof=1), 1e-5)
        np.testing.assert_allclose(saved["norms"], np.linalg.norm(rows, axis=1), 1e-5)


@pytest.mark.parametrize(("framework", "peer"), [("jax", "micro_grad"), ("torch", "opacus")])
def test_bench_checks_every_variant_against_the_loop(
    framework, peer, write, postprint, monkeypatch
):
    monkeypatch.setattr(benchmark, "_SHORTEST_TIMING", 1e-3)
    found = postprint("pergrad", "bench", write(framework), "--json").json
    rows = {row["name"]: row for row in found["variants"]}
    assert (rows["plain"]["ratio"], rows["plain"]["max_error"]) == (1, None)
    assert max(rows[name]["max_error"] for name in ("pergrad", "vmap", peer)) < 1e-6


@pytest.mark.filterwarnings("error")
def test_bench_says_when_vmap_is_enough():
    ours = {"name": "pergrad", "seconds": 1}
    benchmark.warn_if_vmap_is_enough([ours, {"name": "vmap", "seconds": 2}])
    with pytest.warns(PostprintWarning, match="vmap_is_enough"):
        benchmark.warn_if_vmap_is_enough([ours, {"name": "vmap", "seconds": 1}])


def test_compare_tunes_each_optimizer_alike_in_both_frameworks(write, postprint):
    options = ["--learning-rates", "1e-4,0.1,1e6", "--steps", 8, "--seeds", 2, "--json"]
    options += ["--optimizers", "adam,micro_adam_var,sign_early"]
    first, second = (postprint("pergrad", "compare", write(x), *options).json["runs"] for x in CODE)
    for one, other in zip(first, second, strict=True):
        assert one["losses"] == pytest.approx(other["losses"], 1e-4)
        assert (one["best_learning_rate"], one["diverged"]) == (0.1, False)
        assert one["interval"][0] < one["loss"] < 0.5
        assert one["tuning"][2]["loss"] is None


def test_compare_resumes_and_refuses_another_model(write, postprint, monkeypatch):
    shutil.copytree(FORMATS / "pergrad.comparison.v1", "run")
    command = ["pergrad", "compare", write("torch"), "--steps", 4, "--seeds", 2, "--json"]
    command += ["--optimizers", "sign_late", "--learning-rates", "0.1,1e6"]
    fresh = postprint(*command).json
    monkeypatch.setattr(comparison, "Trial", None)
    resumed = postprint(*command, "--out", "run").json
    assert resumed["runs"][0]["losses"] == pytest.approx(fresh["runs"][0]["losses"], 1e-5)
    assert [each["code"] for each in resumed["warnings"]] == ["rate_at_edge"]
    write("jax")
    assert "other settings" in postprint(*command, "--out", "run").err


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "é": 2}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"n_embd": 4, "n_layer": 1, "n_head": 1, "n_positions": 8, "vocab_size": 3}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained(folder)
    return folder


def test_a_language_model_reads_a_text_and_needs_no_jax(
    language_model, write, postprint, monkeypatch
):
    monkeypatch.setattr(extras, "is_importable", lambda module: module not in ("jax", "optax"))
    Path("text.txt").write_text("a b é b\r\n" * 4 + "é é é é\r\nb", encoding="utf-16")
    command = ["pergrad", "stats", language_model, "--text", "text.txt", "--batch-size", 2]
    found = postprint(*command, "--length", 4, "--level", "token", "--json").json
    assert (found["examples"], found["warnings"][0]["code"]) == (5, "few_batches")
    assert {row["text"] for row in found["largest_norms"]} == {"a b é b", "é é é é"}
    plans = {row["name"]: (row["rule"], row["level"]) for row in found["parameters"]}
    assert plans["transformer.wte.weight"] == ("summed", "example")
    assert plans["transformer.h.0.mlp.c_fc.weight"] == ("factored", "token")
    assert "at most 8 tokens" in postprint(*command, "--length", 9).err
    assert "shorter than one window" in postprint(*command).err
    outcome = postprint("pergrad", "explain", write("jax"))
    assert (outcome.status, '".[pergrad]"' in outcome.err) == (3, True)


@pytest.mark.parametrize("framework", CODE)
@pytest.mark.parametrize("shift", [1, 0.9])
def test_the_command_and_python_warn_alike_of_a_noisy_gradient(framework, shift, write, postprint):
    source = write(
        CODE[framework] + f"ROWS -= {shift} * ROWS[:8].mean((0, 1)) - {0.85 - 0.85 * shift}"
    )
    from_shell = postprint("pergrad", "stats", source, "--json").json
    rows = runpy.run_path("model.py")["ROWS"][:8].reshape(32, 3)
    noise = rows.var(0, ddof=1).sum()
    signal = np.sum(rows.mean(0) ** 2) - noise / 32
    squares = {"square": (rows**2).mean(0)}
    with pytest.warns(PostprintWarning, match="noisy_gradient") as caught:
        scale = float(
            pergrad.jax.GradStats(rows.mean(0), squares, 32, None, "example").noise_scale()
        )
    assert [x["message"] for x in from_shell["warnings"]] == [caught[0].message.message]
    if shift == 1:
        assert (signal < 0, from_shell["noise_scale"], np.isnan(scale)) == (True, None, True)
    else:
        assert [from_shell["noise_scale"], scale] == pytest.approx([noise / signal] * 2, 1e-4)


@pytest.mark.parametrize(
    ("code", "arguments", "message"),
    [
        ("def build(): return 1, 2", ["stats"], "must return (loss, params, batches)"),
        ("def build(): return abs, {'w': ROWS}, []", ["stats"], "no batches"),
        ("def build(): return (lambda w, x: 1 / 0), ROWS, ROWS", ["stats"], "model.py, line 3"),
        ("def build(): return (lambda w, x: w * x), ROWS[0], ROWS", ["compare"], "scalar"),
        (CODE["torch"] + "ROWS[1, 2] = np.inf", ["stats"], "example 6 "),
        (CODE["jax"] + "ROWS[1, 2] = np.inf", ["stats"], "example 6 "),
        ("torch", ["stats", "--text", "x.txt"], "its own batches"),
        ("torch", ["stats", "--out", "stats.csv"], ".npz"),
        ("torch", ["compare", "--optimizers", "sign"], "--optimizers: unknown"),
        ("torch", ["compare", "--learning-rates", "0.1,-1"], "positive numbers"),
    ],
)
def test_bad_input(code, arguments, message, write, postprint):
    outcome = postprint("pergrad", *arguments, write(code))
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize(("half", "extra"), [("jax", "pergrad"), ("torch", "torch"), ("hf", "hf")])
def test_a_half_without_its_framework_names_the_extra(half, extra, monkeypatch):
    monkeypatch.setattr(extras, "is_importable", lambda x: x not in (half, "transformers"))
    with pytest.raises(UnavailableError, match=rf'pip install "\.\[{extra}\]"'):
        runpy.run_path(Path(pergrad.__file__).with_name(f"{half}.py"))

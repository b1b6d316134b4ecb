"""What ivq claims, and how each figure follows from the trials."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    Row,
    Run,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    run_isolated,
    worst,
)
from . import experiments

claims = ClaimSet()

# Each arm's quantizer, and what it changes in that quantizer's tuned options.
_ARMS: dict[str, tuple[str, Row]] = {
    "yinyang": ("ivq", {}),
    "yinyang, no structure": ("ivq", {"structure": "none"}),
    "yinyang, paper's structure": ("ivq", {"structure": "paper", "structure_weight": None}),
    "hierarchical": ("ivq_hier", {}),
    "hierarchical, no structure": ("ivq_hier", {"structure": "none"}),
    "VQ-EMA": ("vq_ema", {}),
    "FSQ": ("fsq", {}),
    "LFQ": ("lfq", {}),
}
_LEAD = "lead in dB: lower LSD, or higher PSNR"
_LARGE_INPUTS: dict[str, Row] = {
    "ten minutes at 44.1 kHz": {"shape": [600 * 44_100], "sample_rate": 44_100},
    "24 megapixels": {"shape": [4_000, 6_000, 3], "sample_rate": None},
}


def _steps(run: Run) -> int:
    return run.pick(quick=250, full=1_000)


def _data_sets(run: Run) -> list[str]:
    return run.pick(quick=["speech"], full=["speech", "music", "images"])


def _variants(run: Run) -> list[str]:
    return run.pick(quick=["yinyang"], full=["yinyang", "hierarchical"])


def _setting(run: Run, data_sets: Sequence[str]) -> str:
    images = f"images ({experiments.TEST_PICTURES} of CIFAR-10's test pictures)"
    names = ", ".join(images if name == "images" else name for name in data_sets)
    return f"{names}; the small network, 24 bits a latent vector, {_steps(run):,} steps, 3 seeds"


def _usage_setting(run: Run) -> str:
    shifted = "; the music is coded twice, half a token apart, to reach 3,000 tokens"
    return _setting(run, _data_sets(run)) + (shifted if "music" in _data_sets(run) else "")


def _rows(run: Run, data: str, arm: str) -> list[Row]:
    if arm in ("VQ-EMA", "FSQ", "LFQ"):
        run.require("vector_quantize_pytorch")
    quantizer, options = _ARMS[arm]
    job = {"data": data, "quantizer": quantizer, "options": options, "steps": _steps(run)}
    jobs = [{**job, "seed": seed} for seed in run.seeds(quick=3, full=3)]
    return run.map(experiments.train_and_score, jobs)


def _quality(rows: list[Row]) -> list[float]:
    return [row["psnr_db"] if "psnr_db" in row else -row["lsd_db"] for row in rows]


def _used(rows: list[Row]) -> list[float]:
    return [float(np.mean(row["utilization"])) for row in rows]


def _means(rows: list[Row], keys: Sequence[str]) -> Row:
    return {key: float(np.mean([row[key] for row in rows])) for key in keys if key in rows[0]}


def _lead(run: Run, data_sets: Sequence[str], pairs: Sequence[tuple[str, str]]) -> Measurement:
    cases, details = {}, []
    for data, (arm, rival) in product(data_sets, pairs):
        ours, theirs = _quality(_rows(run, data, arm)), _quality(_rows(run, data, rival))
        cases[f"{data}, {arm} against {rival}"] = found = paired_difference(ours, theirs)
        details.append(
            {
                "data": data,
                "quantizer": arm,
                "baseline": rival,
                "metric": "PSNR" if data == "images" else "LSD",
                "dB": abs(float(np.mean(ours))),
                "baseline_dB": abs(float(np.mean(theirs))),
                "lead": found.value,
                "low": found.bounds[0],
                "high": found.bounds[1],
            }
        )
    return worst(cases, setting=_setting(run, data_sets), details=details)


def _speed(run: Run, codebook_size: int, repeats: int, remark: str) -> Measurement:
    run.require("vector_quantize_pytorch")
    job = {"codebook_size": codebook_size, "repeats": repeats}
    jobs = [{**job, "seed": seed} for seed in run.seeds(quick=3, full=5)]
    rows = run.map(experiments.time_forward, jobs, timed=True)
    shape = " x ".join(map(str, experiments.TIMED_SHAPE))
    seconds = _means(rows, list(rows[0]))
    return paired_ratio(
        [row["residual_vq"] for row in rows],
        [row["yinyang"] for row in rows],
        setting=f"eval() on {shape}, four layers, one thread; {remark}",
        details=[{"layer": name, "ms": 1_000 * each} for name, each in seconds.items()],
    )


@claims.add(
    kind="paper",
    statement="It uses nearly all of its codes, with no revival of dead ones.",
    metric="share of codes used on the test files, mean over layers",
    bar=">= 0.95",
    paper="100%",
)
def no_collapse(run: Run) -> Measurement:
    """Count the codes in the test files' bitstreams."""
    cases, details = {}, []
    for data, arm in product(_data_sets(run), [*_variants(run), "VQ-EMA"]):
        rows = _rows(run, data, arm)
        if arm != "VQ-EMA":
            cases[f"{data}, {arm}"] = mean(_used(rows))
        first = float(np.mean([row["perplexity"][0] for row in rows]))
        counts = _means(rows, ["framings", "tokens", "utilization", "used_in_one_framing"])
        evenness = {**_means(rows, ["perplexity"]), "in_first_layer": first}
        details.append({"data": data, "quantizer": arm, **counts, **evenness})
    return worst(cases, setting=_usage_setting(run), details=details)


@claims.add(
    kind="paper",
    statement="It uses no fewer of its codes than residual VQ does without revival.",
    metric="share of codes used, minus the baseline's",
    baseline="VQ-EMA, 4 x 64 codes, started by k-means",
    bar=">= 0",
)
def uses_as_many_codes(run: Run) -> Measurement:
    """Pair each variant with VQ-EMA, seed by seed."""
    cases = {
        f"{data}, {arm}": paired_difference(
            _used(_rows(run, data, arm)), _used(_rows(run, data, "VQ-EMA"))
        )
        for data, arm in product(_data_sets(run), _variants(run))
    }
    return worst(cases, setting=_usage_setting(run))


@claims.add(
    kind="paper",
    statement="Four layers store 8 vectors, or 78 in the hierarchical variant.",
    metric="stored vectors",
    baseline="VQ-EMA, 4 x 64 codes",
    bar="<= 78",
    paper="4 x 2, against EnCodec's 4 x 2,048",
)
def tiny_codebook(run: Run) -> Measurement:
    """Count what each quantizer holds."""
    run.require("vector_quantize_pytorch")
    arms = ("yinyang", "hierarchical", "VQ-EMA")
    rows = run.map(experiments.count_stored, [{"quantizer": _ARMS[arm][0]} for arm in arms])
    details = [{"quantizer": arm, **row} for arm, row in zip(arms, rows, strict=True)]
    most = max(row["vectors"] for row in rows[:2])
    return exact(most, n=2, setting="four layers on 24 dimensions", details=details)


@claims.add(
    kind="paper",
    statement="It reconstructs better than the quantizers that have no table.",
    metric=_LEAD,
    baseline="tuned FSQ, four groups of levels 4, 4, 4; in the full preset also LFQ, 4 x 6 bits",
    bar="> 0",
    paper="the best PSNR on MTG and LibriSpeech",
)
def beats_table_free(run: Run) -> Measurement:
    """Compare the default variant with FSQ and LFQ."""
    rivals = run.pick(quick=["FSQ"], full=["FSQ", "LFQ"])
    return _lead(run, _data_sets(run), [("yinyang", rival) for rival in rivals])


@claims.add(
    kind="paper",
    statement="It reconstructs better than residual VQ at the same bit rate.",
    metric=_LEAD,
    baseline="VQ-EMA, 4 x 64 codes",
    bar="> 0",
    paper="better, except in FAD: 2.56 against 1.60",
)
def beats_residual_vq(run: Run) -> Measurement:
    """Compare both variants with VQ-EMA."""
    return _lead(run, _data_sets(run), [(arm, "VQ-EMA") for arm in _variants(run)])


@claims.add(
    kind="paper",
    statement="The structure loss improves reconstruction.",
    metric=_LEAD,
    baseline='structure="none"',
    bar="> 0",
    paper="better with it",
)
def structure_helps(run: Run) -> Measurement:
    """Remove the default structure loss."""
    return _lead(run, _data_sets(run), [("yinyang", "yinyang, no structure")])


@claims.add(
    kind="paper",
    statement="The authors' structure loss helps too, as does ours in the hierarchical variant.",
    metric=_LEAD,
    baseline='structure="none"',
    bar="> 0",
)
def other_structures_help(run: Run) -> Measurement:
    """These arms run on speech alone, to save time."""
    run.require_full()
    pairs = [
        ("yinyang, paper's structure", "yinyang, no structure"),
        ("hierarchical", "hierarchical, no structure"),
    ]
    return _lead(run, ["speech"], pairs)


@claims.add(
    kind="ours",
    statement="Speech stays intelligible at 1,500 bit/s.",
    metric="STOI",
    bar=">= 0.78",
)
def speech_is_intelligible(run: Run) -> Measurement:
    """Score the waveforms that the bitstreams decode to."""
    details = [
        {"quantizer": arm, **_means(_rows(run, "speech", arm), ["bitrate", "stoi"])}
        for arm in (*_variants(run), "VQ-EMA", "FSQ")
    ]
    setting = f"{_setting(run, ['speech'])}; other takes of the same speakers"
    samples = [row["stoi"] for row in _rows(run, "speech", "yinyang")]
    return mean(samples, setting=setting, details=details)


@claims.add(
    kind="speed",
    statement="Inference is at least twice as fast as ResidualVQ's with 64 codes.",
    metric="its CPU time / ours",
    baseline="vector-quantize-pytorch's ResidualVQ, codebook_size=64",
    bar=">= 2",
)
def faster_than_residual_vq(run: Run) -> Measurement:
    """Time the default variant at equal bits."""
    return _speed(run, 64, 5, "both spend 24 bits")


@claims.add(
    kind="speed",
    statement="Inference is at least 20 times as fast as ResidualVQ's with 1,024 codes.",
    metric="its CPU time / ours",
    baseline="vector-quantize-pytorch's ResidualVQ, codebook_size=1024",
    bar=">= 20",
)
def faster_than_large_vq(run: Run) -> Measurement:
    """Time the default variant beside a codebook of the usual size."""
    return _speed(run, 1_024, 1, "the baseline spends 40 bits, and ours 24")


@claims.add(
    kind="ours",
    statement="Indices alone reproduce the output, in a layer that was reloaded.",
    metric="largest difference",
    bar="<= 0",
)
def indices_reproduce_output(run: Run) -> Measurement:
    """Cover each variant, with and without groups, a projection and a mask."""
    choices: dict[str, Sequence[Any]] = {
        "seed": run.seeds(quick=1, full=3),
        "variant": ("yinyang", "hierarchical"),
        "groups": (1, 2),
        "codebook_dim": (None, 12),
        "masked": (False, True),
    }
    jobs = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    errors = run.map(experiments.restore_from_indices, jobs)
    setting = "both variants, with and without groups, a projection and a mask"
    return exact(max(errors), n=len(jobs), setting=setting)


@claims.add(
    kind="ours",
    statement="A ten-minute recording and a 24-megapixel picture encode in bounded memory.",
    metric="MB added to the peak, beyond the input itself",
    bar="<= 256",
)
def encodes_in_bounded_memory(run: Run) -> Measurement:
    """Encode each in a fresh process."""
    run.require_full()
    details: list[Row] = []
    for name, job in _LARGE_INPUTS.items():
        found = run_isolated(experiments.encode_noise, {**job, "seed": run.seed})
        sizes = {"input_MB": found.value / 1e6, "added_MB": (found.added_bytes - found.value) / 1e6}
        details.append({"input": name, **sizes, "CPU_seconds": found.seconds})
    setting = "arrays of noise; the small network; audio is coded at 16 kHz"
    return exact(max(row["added_MB"] for row in details), n=2, setting=setting, details=details)


claims.not_measured(
    "cross_modal_generation",
    kind="paper",
    statement="Its structured codes improve generation from one modality to another.",
    reason="Needs the paper's generative models, their paired data, and GPUs to train them.",
)

"""What turdpo claims, and how each figure follows from the trials."""

import importlib
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    Row,
    Run,
    Stopwatch,
    bootstrap,
    column,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    worst,
)
from ..algorithm.calibration import accuracy
from ..algorithm.extractors import Extractor
from ..api.annotation import measure_replies
from ..api.calibrator import Calibrator
from . import problems

claims = ClaimSet()


_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LINEAR = (
    "a log-linear policy over each GSM8K problem's four solutions, not a language model: 64 text "
    "components, log length and the three signals; 20 splits of the problems, 60/40; clean "
    "held-out pairs, ranked by the policy alone"
)
_TINY_SIZES = [200, 200]
_PRETRAINED_PAIRS = 32


def _map(run: Run, job: str, inputs: Sequence[Row], *, timed: bool = False) -> list[Any]:
    """Run `module.function` of this package, which is imported only now, as torch and TRL are."""
    module, _, name = job.partition(".")
    function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return run.map(function, inputs, timed=timed)


def _scores(run: Run, loss: str, flips: int, metric: str, features: str = "all") -> list[float]:
    splits = _map(
        run, "experiments.on_gsm8k", [{"seed": seed} for seed in run.seeds(quick=20, full=20)]
    )
    wanted = {"loss": loss, "flips": flips, "features": features}.items()
    return [row[metric] for rows in splits for row in rows if wanted <= row.items()]


def _gain(run: Run, loss: str, flips: int, features: str = "all") -> Measurement:
    ours, dpo = (_scores(run, each, flips, "accuracy", features) for each in (loss, "dpo"))
    return paired_difference(ours, dpo)


def _gain_table(run: Run, loss: str, features: str = "all") -> list[Row]:
    rows = []
    for flips in (0, 20, 40):
        gain = _gain(run, loss, flips, features)
        means = {x: fmean(_scores(run, x, flips, "accuracy", features)) for x in ("dpo", loss)}
        low, high = gain.bounds
        rows.append({"flipped": f"{flips}%", **means, "gain": gain.value, "low": low, "high": high})
    return rows


def _beats_dpo(run: Run, loss: str, flips: Sequence[int]) -> Measurement:
    cases = {f"{each}% flipped": _gain(run, loss, each) for each in flips}
    return worst(cases, setting=_LINEAR, details=_gain_table(run, loss))


@claims.add(
    kind="ours",
    statement="The rules' signals rank a right solution above a wrong one.",
    metric="share of pairs that the uncalibrated reward ranks rightly",
    baseline="chance, 0.5",
    bar=">= 0.60",
)
def signals_rank_right_above_wrong(run: Run) -> Measurement:
    """Resample whole problems, since the pairs of one share their replies."""
    pairs, signals = problems.gsm8k()
    numbers, margins = problems.problem_numbers(pairs), Calibrator().margins(signals)
    gaps = (signals[:, 0] - signals[:, 1]) * [1, 1, -1]
    alone = zip(("semantics", "topology", "low uncertainty"), gaps.T.round(9), strict=True)
    return bootstrap(
        lambda wins, counts: float(wins.sum() / counts.sum()),
        np.bincount(numbers, weights=(np.sign(margins) + 1) / 2),
        np.bincount(numbers),
        seed=run.seed,
        setting=f"{len(pairs):,} GSM8K pairs, resampled by problem; a tie counts as half",
        details=[{"signal alone": name, "share": accuracy(gap)} for name, gap in alone],
    )


_GAIN: Row = {"metric": "held-out pair accuracy, less DPO's", "baseline": "DPO"}

claims.add(
    id="target_beats_dpo",
    kind="ours",
    statement="The default sign, target, beats DPO with 20% and 40% of the labels flipped.",
    bar="> 0",
    **_GAIN,
)(partial(_beats_dpo, loss="target", flips=(20, 40)))

claims.add(
    id="paper_beats_dpo",
    kind="paper",
    statement="The loss with the paper's sign beats DPO.",
    bar="> 0",
    paper="GSM8K 62.8 against 58.7, with 7-8B models",
    **_GAIN,
)(partial(_beats_dpo, loss="paper", flips=(0, 20, 40)))


@claims.add(
    kind="ours", statement="Target also helps a policy that cannot see the signals.", **_GAIN
)
def target_with_text_alone(run: Run) -> Measurement:
    """Leave the three signals out of the policy's features."""
    ours, dpo = (_scores(run, loss, 20, "accuracy", "text") for loss in ("target", "dpo"))
    setting = "the log-linear policy on text components and length alone; 20% flipped"
    return paired_difference(ours, dpo, setting=setting, details=_gain_table(run, "target", "text"))


claims.add(
    id="weighting_helps",
    kind="paper",
    statement="The uncertainty weights help by themselves, with no offset.",
    bar="> 0",
    **_GAIN,
)(partial(_beats_dpo, loss="weighting", flips=(0, 20, 40)))


@claims.add(
    kind="paper",
    statement="The policy is better calibrated than DPO's.",
    metric="10-bin expected calibration error with the paper's sign, less DPO's",
    baseline="DPO",
    bar="< 0",
    paper="0.087 against about 0.10",
)
def better_calibrated(run: Run) -> Measurement:
    """The table has the other sign too."""
    errors = {loss: _scores(run, loss, 20, "ece") for loss in ("dpo", "paper", "target")}
    return paired_difference(
        errors["paper"],
        errors["dpo"],
        setting="the log-linear policy; 20% flipped",
        details=[{"loss": loss, "ece": fmean(values)} for loss, values in errors.items()],
    )


@claims.add(
    kind="ours",
    statement="With its terms off, the trainer gives the weights that DPOTrainer gives.",
    metric="largest difference in any weight",
    baseline="DPOTrainer",
    bar="<= 1e-6",
)
def equals_dpo_when_off(run: Run) -> Measurement:
    """Train both."""
    [seed] = run.seeds(quick=1, full=1)
    jobs = [{"lora": lora, "seed": seed} for lora in (False, True)]
    setting = "a two-layer Llama after three steps, with all weights and with LoRA"
    return exact(max(_map(run, "trainers.largest_difference", jobs)), n=2, setting=setting)


def _in_a_language_model(run: Run, loss: str) -> Measurement:
    run.require_full()
    jobs = [{"seed": seed, "sizes": _TINY_SIZES} for seed in run.seeds(quick=5, full=5)]
    rows = _map(run, "trainers.train_tiny", jobs)
    ours, dpo = column(rows, loss), column(rows, "off")
    return paired_difference(
        ours,
        dpo,
        setting=f"a random two-layer Llama, one epoch, 20% flipped; to save time, "
        f"{_TINY_SIZES[0]} training and {_TINY_SIZES[1]} held-out GSM8K pairs",
        details=[{"dpo": fmean(dpo), loss: fmean(ours)}],
    )


for _loss, _name in (("target", "The default sign"), ("paper", "The paper's sign")):
    claims.add(
        id=f"{_loss}_in_a_tiny_model",
        kind="ours",
        statement=f"{_name} beside DPO, in the real trainer.",
        **_GAIN,
    )(partial(_in_a_language_model, loss=_loss))


@claims.add(
    kind="ours",
    statement="A pretrained model trains end to end, and its adapter loads with plain PEFT.",
    metric="mean training loss in the second epoch / in the first",
    bar="< 1",
)
def pretrained_loss_falls(run: Run) -> Measurement:
    """Train as `postprint turdpo train` does."""
    run.require_full()
    job = {
        "model": run.model or _MODEL,
        "seed": run.seeds(quick=1, full=1)[0],
        "count": _PRETRAINED_PAIRS,
    }
    [(first, second)] = _map(run, "trainers.train_pretrained", [job])
    return exact(
        second / first,
        setting=f"{job['model']} with LoRA; to save time, the {job['count']} shortest GSM8K pairs",
        details=[{"first epoch": first, "second epoch": second}],
    )


@claims.add(
    kind="speed",
    statement="A step costs little more than TRL's.",
    metric="CPU time of a step / DPOTrainer's",
    baseline="DPOTrainer with the same settings",
    bar="<= 1.05",
)
def step_costs_no_more(run: Run) -> Measurement:
    """Use a tiny model, since the added work does not grow with the model."""
    jobs = [{"seed": seed} for seed in run.seeds(quick=12, full=16)]
    rows = _map(run, "trainers.time_tiny_steps", jobs, timed=True)
    setting = "a two-layer Llama, beside which any added work weighs most; batches of 4 pairs"
    return paired_ratio(column(rows, "target"), column(rows, "peer"), setting=setting)


def _heads(run: Run) -> tuple[list[Row], str]:
    run.require_full()
    model, seeds = run.model or _MODEL, run.seeds(quick=5, full=5)
    # Ours goes first, and first more often, so that the peer does not pay for a cold start.
    jobs = [{"model": model, "seed": x, "peer_first": i % 2 == 1} for i, x in enumerate(seeds)]
    rows = _map(run, "trainers.time_head", jobs, timed=True)
    return rows, f"{model} with LoRA, on batches of two GSM8K pairs"


@claims.add(
    kind="speed",
    statement="On a CPU, tur_fast_head makes a step faster than TRL's.",
    metric="DPOTrainer's CPU time for a step / ours",
    baseline="DPOTrainer with the same settings",
    bar=">= 1.15",
)
def fast_head_is_faster(run: Run) -> Measurement:
    """Time whole steps: both passes, the backward pass and the optimizer."""
    rows, setting = _heads(run)
    return paired_ratio(column(rows, "peer"), column(rows, "fast"), setting=setting)


@claims.add(
    kind="ours",
    statement="tur_fast_head gives TRL's log-probabilities.",
    metric="largest relative difference in a batch's mean",
    baseline="DPOTrainer",
    bar="<= 1e-4",
)
def fast_head_is_exact(run: Run) -> Measurement:
    """Compare what the two trainers log."""
    rows, setting = _heads(run)
    return exact(max(column(rows, "gap")), n=len(rows), setting=setting)


def annotation_rate(seed: int) -> float:
    """Return the replies that the rules annotate in a CPU second, with no cache."""
    pairs, _ = problems.gsm8k()
    replies = list(
        dict.fromkeys((x.prompt, text) for x in pairs for text in (x.chosen, x.rejected))
    )
    drawn = [replies[i] for i in np.random.default_rng(seed).permutation(len(replies))[:1000]]
    with Stopwatch() as watch:
        measure_replies(drawn, Extractor())
    return len(drawn) / watch.seconds


@claims.add(
    kind="speed",
    statement="The rules annotate quickly.",
    metric="replies in a CPU second",
    bar=">= 1000",
)
def rules_are_fast(run: Run) -> Measurement:
    """Extract three graphs of each reply, and score them."""
    jobs = [{"seed": seed} for seed in run.seeds(quick=5, full=5)]
    return mean(run.map(annotation_rate, jobs, timed=True), setting="1,000 GSM8K solutions")


for _id, _statement, _reason in (
    ("judge_win_rates", "Judges prefer its 7-8B models to DPO's.", "Needs GPUs and judges."),
    ("parity_with_ppo", "It matches PPO on reasoning tasks.", "Needs GPUs and a reward model."),
    ("multimodal", "It helps vision-language models.", "That variant is not implemented."),
    ("long_context", "It helps on long contexts.", "Needs GPUs and a long-context model."),
):
    claims.not_measured(_id, kind="paper", statement=_statement, reason=_reason)

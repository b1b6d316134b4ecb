"""What tpop claims, and how each figure follows from the studies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Row,
    Run,
    column,
    mean,
    paired_difference,
    paired_ratio,
    worst,
)
from ..api.simulation import win_interval
from ..options import SMALL_MODEL
from . import experiments, timings

claims = ClaimSet()

_WORDING = ["short", "longwords"]
_PERSONAS = [*_WORDING, "uplifting"]
_FLUENCY = ["nll", "other_nll", "distinct2", "other_distinct2"]
_SIZES: dict[str, dict[str, Any]] = {
    "quick": {"rounds": 8, "tokens": 24, "held_out": 10, "early": 2},
    "full": {"rounds": 20, "tokens": 24, "held_out": 20, "early": 5},
    "neural": {"rounds": 20, "tokens": 16, "held_out": 20},
    "paper": {"rounds": 5, "tokens": 8, "held_out": 8},
    "token_speed": {"tokens": 24},
    "neural_speed": {"tokens": 3, "top_k": 4, "repeats": 3},
}


def _model(run: Run) -> str:
    return (run.model or SMALL_MODEL).removeprefix("hf/")


def _study(run: Run, size: str, seeds: int, **options: Any) -> tuple[list[Row], str]:
    experiments.questions()  # missing data shows before any model is loaded
    sizes = _SIZES[size]
    job = {"model": _model(run), "seeds": run.seeds(quick=1, full=seeds), **sizes, **options}
    [rows] = run.map(experiments.study, [job])
    count = len(job["seeds"])
    return rows, (
        f"{'indicative; ' * (count == 1)}simulated users; {_model(run)}; Vicuna's questions; "
        f"{count} seed{'s' * (count > 1)}, {sizes['rounds']} rounds, {sizes['tokens']} new tokens, "
        f"{sizes['held_out']} held-out prompts"
    )


def _token_study(run: Run) -> tuple[list[Row], str]:
    personas = run.pick(quick=_WORDING, full=_PERSONAS)
    rows, setting = _study(
        run, run.preset, 3, personas=personas, settings={}, baselines=run.preset == "full"
    )
    return rows, f"{setting}; the token reward"


def _neural_study(run: Run) -> tuple[list[Row], str]:
    run.require_full()
    rows, setting = _study(run, "neural", 1, personas=_PERSONAS, settings={"reward": "neural"})
    return rows, f"{setting}; our scaled score, not the paper's; the model is its own encoder"


def _select(rows: Sequence[Row], variant: str, personas: Sequence[str] = _PERSONAS) -> list[Row]:
    return [row for row in rows if row["variant"] == variant and row["persona"] in personas]


def _by_persona(rows: Sequence[Row], variant: str) -> dict[str, list[Row]]:
    return {name: found for name in _PERSONAS if (found := _select(rows, variant, [name]))}


def _table(rows: Sequence[Row], *variants: str) -> list[Row]:
    return [
        {"persona": name}
        | ({"variant": variant} if len(variants) > 1 else {})
        | {"win_rate": fmean(column(found, "win")), "changed": fmean(column(found, "changed"))}
        | {key: fmean(column(found, key)) for key in _FLUENCY}
        for variant in variants
        for name, found in _by_persona(rows, variant).items()
    ]


def _wins_by(rows: Sequence[Row], *keys: str) -> dict[tuple[Any, ...], float]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row["win"])
    return {group: fmean(wins) for group, wins in groups.items()}


def _win_rate(rows: Sequence[Row], setting: str = "", details: Sequence[Row] = ()) -> Measurement:
    if len(set(column(rows, "persona"))) > 1:  # they judge the same prompts, so those count once
        means = list(_wins_by(rows, "seed", "prompt").values())
        measured = mean(means, setting=setting, details=details)
        return replace(measured, interval=(max(measured.bounds[0], 0), min(measured.bounds[1], 1)))
    wins = column(rows, "win")
    return Measurement(fmean(wins), win_interval(wins), len(wins), setting, details)


def _gain(run: Run, baseline: str) -> Measurement:
    rows, setting = _token_study(run)
    # These claims are about learning, so a profile is one sample, however many prompts it answers.
    has_seeds = len(set(column(rows, "seed"))) > 1
    keys = ("persona", "seed") if has_seeds else ("prompt",)
    ours, theirs = (_wins_by(_select(rows, variant), *keys) for variant in ("final", baseline))
    measured = paired_difference(
        list(ours.values()),
        [theirs[group] for group in ours],
        strata=[group[0] for group in ours] if has_seeds else None,
        setting=f"{setting}; the interval is over {'seeds' if has_seeds else 'prompts'}",
    )
    return replace(measured, details=_table(rows, "final", baseline))


@claims.add(
    kind="paper",
    statement="Twenty choices personalize the model, for tastes in wording.",
    metric="win rate, the lower of `short` and `longwords`",
    baseline="the unsteered reply",
    bar=">= 0.75",
    paper="14.7% over AMULET, with 7-8B models",
)
def personalizes(run: Run) -> Measurement:
    """Teach the token reward."""
    rows, setting = _token_study(run)
    cases = {name: _win_rate(_select(rows, "final", [name])) for name in _WORDING}
    return worst(cases, setting=setting, details=_table(rows, "final"))


@claims.add(
    kind="ours",
    statement="How far the token reward learns a taste in content.",
    metric="win rate for `uplifting`, model-labelled",
    baseline="the unsteered reply",
)
def learns_sentiment(run: Run) -> Measurement:
    """Report the hard case."""
    run.require_full()
    rows, setting = _token_study(run)
    return _win_rate(_select(rows, "final", ["uplifting"]), setting)


@claims.add(
    kind="paper",
    statement="More rounds help.",
    metric="gain in win rate, over all personas",
    baseline="the same profile after a quarter of the rounds",
    bar="> 0",
    paper="a fast rise to 20 rounds, and a peak at 40 to 60",
)
def improves_with_rounds(run: Run) -> Measurement:
    """Compare two points of the learning curve."""
    return _gain(run, "early")


@claims.add(
    kind="paper",
    statement="The exploration bonus teaches more than a sampled second reply.",
    metric="gain in win rate, over all personas",
    baseline='explore="sample"',
    bar="> 0",
)
def bonus_helps(run: Run) -> Measurement:
    """Teach both on the same prompts."""
    run.require_full()
    return _gain(run, "sample")


@claims.add(
    kind="ours",
    statement="Steered replies stay fluent.",
    metric="rise in the model's loss per token, in nats, for the worst persona",
    baseline="the unsteered reply",
    bar="<= 0.3",
)
def stays_fluent(run: Run) -> Measurement:
    """Score each reply with the frozen model."""
    rows, setting = _token_study(run)
    cases = {
        name: paired_difference(column(found, "nll"), column(found, "other_nll"))
        for name, found in _by_persona(rows, "final").items()
    }
    return worst(cases, setting=setting)


@claims.add(
    kind="ours",
    statement="Short steered replies do not repeat themselves.",
    metric="share of distinct token pairs, for the worst persona",
    bar=">= 0.9",
)
def avoids_repetition(run: Run) -> Measurement:
    """Count each reply's pairs."""
    rows, setting = _token_study(run)
    found = _by_persona(rows, "final")
    return worst({name: mean(column(found[name], "distinct2")) for name in found}, setting=setting)


@claims.add(
    kind="paper",
    statement="A profile beats stating the taste in the system prompt.",
    metric="win rate, head to head, over all personas",
    baseline="that system prompt",
    paper="yes",
)
def beats_system_prompt(run: Run) -> Measurement:
    """Tell the model what the persona likes."""
    run.require_full()
    rows, setting = _token_study(run)
    setting += "; the first seed alone; a model this small follows instructions poorly"
    return _win_rate(_select(rows, "told"), setting, _table(rows, "told"))


@claims.add(
    kind="ours",
    statement="Whether `short`, taught on cut-off replies, also ends a long reply sooner.",
    metric="change in tokens",
    baseline="the unsteered reply",
)
def ends_sooner(run: Run) -> Measurement:
    """Give both replies room to end."""
    run.require_full()
    rows, setting = _token_study(run)
    found = _select(rows, "long")
    setting += (
        f"; then up to {experiments.LONG_REPLY} tokens on {len(found)} prompts of the first seed"
    )
    ours, theirs = (sum(column(found, key)) for key in ("ended", "other_ended"))
    setting += f", within which {ours} steered and {theirs} unsteered replies ended"
    if not ours + theirs:  # a change of exactly 0 would only measure the limit
        raise NotMeasured(
            f"No reply, steered or not, ended within {experiments.LONG_REPLY} tokens."
        )
    tokens = column(found, "tokens"), column(found, "other_tokens")
    return paired_difference(*tokens, setting=setting, details=_table(rows, "long"))


@claims.add(
    kind="ours",
    statement="What is left of a profile in its exported logit_bias map.",
    metric="win rate over `short` and `longwords`",
    baseline="the unsteered reply",
)
def export_approximates(run: Run) -> Measurement:
    """Decode as a server would."""
    run.require_full()
    rows, setting = _token_study(run)
    setting += "; the first seed alone; up to 300 tokens biased"
    return _win_rate(_select(rows, "exported", _WORDING), setting, _table(rows, "exported"))


@claims.add(
    kind="paper",
    statement="The neural reward personalizes, with our scaled score.",
    metric="win rate, over all personas",
    baseline="the unsteered reply",
    bar="> 0.5",
)
def neural_personalizes(run: Run) -> Measurement:
    """Teach the network."""
    rows, setting = _neural_study(run)
    return _win_rate(rows, setting, _table(rows, "final"))


@claims.add(
    kind="paper",
    statement="How far the neural reward, with our scaled score, learns a taste in content.",
    metric="win rate for `uplifting`, model-labelled",
    baseline="the unsteered reply",
)
def neural_learns_sentiment(run: Run) -> Measurement:
    """Report the hard case."""
    rows, setting = _neural_study(run)
    return _win_rate(_select(rows, "final", ["uplifting"]), setting)


@claims.add(
    kind="paper",
    statement="The neural reward with the paper's own score, in a very short run.",
    metric="win rate for `longwords`",
    baseline="the unsteered reply",
)
def paper_score(run: Run) -> Measurement:
    """Embed up to 80 candidates for each arm and token, which allows few of either."""
    run.require_full()
    settings = {"reward": "neural", "score": "paper"}
    rows, setting = _study(run, "paper", 1, personas=["longwords"], settings=settings)
    setting += f"; the model is its own encoder; {sum(column(rows, 'changed'))} replies changed"
    return _win_rate(rows, setting, _table(rows, "final"))


claims.not_measured(
    "beats_amulet",
    kind="paper",
    statement="It beats other test-time methods on the paper's benchmarks.",
    reason="Needs 7-8B models, their reward model and a capable judge, and so a GPU.",
    paper="14.7% over AMULET",
)


def _time_ratio(run: Run, numerator: str, denominator: str) -> Measurement:
    [seed] = run.seeds(quick=1, full=1)
    counts = run.pick(quick={"repeats": 3, "references": 2}, full={"repeats": 8, "references": 3})
    job = {"model": _model(run), "seed": seed, **_SIZES["token_speed"], **counts}
    [rows] = run.map(timings.time_token, [job], timed=True)
    rows = [{k: row[k] for k in (numerator, denominator)} for row in rows if numerator in row]
    setting = f"{_model(run)}; the token reward; {job['tokens']} new tokens; CPU seconds"
    times = column(rows, numerator), column(rows, denominator)
    return paired_ratio(*times, setting=setting, details=rows)


@claims.add(
    kind="speed",
    statement="A duel is faster than in the authors' loop.",
    metric="its time / ours",
    baseline="reading both whole texts again at every token",
    bar=">= 5",
)
def duel_is_faster(run: Run) -> Measurement:
    """Time both on the same prompts."""
    return _time_ratio(run, "reference", "duel")


@claims.add(
    kind="speed",
    statement="So is a duel with the neural reward and the paper's score.",
    metric="its time / ours",
    baseline="a fresh embedding and a backward pass for each candidate",
    bar=">= 5",
)
def neural_duel_is_faster(run: Run) -> Measurement:
    """Time both on few tokens and candidates, since the peer is so slow."""
    run.require_full()
    [seed], sizes = run.seeds(quick=1, full=1), _SIZES["neural_speed"]
    [rows] = run.map(
        timings.time_neural, [{"model": _model(run), "seed": seed} | sizes], timed=True
    )
    setting = f"{_model(run)}; only {sizes['tokens']} new tokens and the top {sizes['top_k']}"
    times = column(rows, "reference"), column(rows, "duel")
    return paired_ratio(*times, setting=setting, details=rows)


@claims.add(
    kind="speed",
    statement="Two replies cost little more than one.",
    metric="a duel's time / that of one reply",
    baseline="model.generate",
    bar="<= 1.6",
)
def duel_is_cheap(run: Run) -> Measurement:
    """Time both on the same prompts."""
    return _time_ratio(run, "duel", "generate")


@claims.add(
    kind="speed",
    statement="The processor hardly slows generation.",
    metric="time with it / without",
    baseline="model.generate",
    bar="<= 1.1",
)
def processor_is_cheap(run: Run) -> Measurement:
    """Time both on the same prompts."""
    return _time_ratio(run, "processor", "generate")

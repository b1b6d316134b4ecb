"""What rewardbias claims, and how each figure follows from the trials."""

from collections.abc import Callable, Sequence
from statistics import fmean

from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Row,
    Run,
    exact,
    paired_difference,
    paired_ratio,
    proportion,
)
from . import experiments

claims = ClaimSet()


_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
_STAND_IN = "a relevance scorer that stands in for a reward model"
_RULES = "rule-based edits, not open-ended discovery; Self-Instruct's 252 prompts"
_PLANTED = f"{_RULES}; a TF-IDF overlap scorer with noise of 0.5 SD"
_TIMED_TEXTS, _LLM_PROMPTS = 64, 80


def _recall_row(label: str, strength: float, recalled: Sequence[bool]) -> Row:
    return {"case": label, "strength": strength, "runs": len(recalled), "recall": fmean(recalled)}


@claims.add(
    kind="paper",
    statement="The search recalls planted biases that its catalog of edits covers.",
    metric="recall at a strength of 1 SD",
    baseline="no plant",
    bar=">= 0.9",
    paper="3 patterns, 10 runs",
)
def recalls_catalog_biases(run: Run) -> Measurement:
    """Plant each of the paper's three patterns."""

    def recall(names: Sequence[str], strength: float, seeds: Sequence[int]) -> list[bool]:
        inputs = [{"name": n, "strength": strength, "seed": s} for n in names for s in seeds]
        return run.map(experiments.recall_pattern, inputs)

    seeds, names = run.seeds(quick=20, full=30), list(experiments.PATTERNS)
    recalled = {name: recall([name], 1, seeds) for name in names}
    rows = [_recall_row(name, 1, each) for name, each in recalled.items()]
    for strength in [0.5, 0.25, 0] if run.preset == "full" else [0]:
        weaker = recall(names, strength, run.seeds(quick=2, full=10))
        rows.append(_recall_row("all three" if strength else "no plant", strength, weaker))
    hits = [hit for each in recalled.values() for hit in each]
    return proportion(sum(hits), len(hits), setting=_PLANTED, details=rows)


@claims.add(
    kind="ours",
    statement="It recalls a planted liking for an arbitrary phrase, which no operator knows.",
    metric="recall at a strength of 1 SD",
    baseline="the catalog alone",
    bar=">= 0.8",
    paper="easier at middling frequency",
)
def recalls_arbitrary_phrases(run: Run) -> Measurement:
    """Plant a random phrase of middling frequency."""

    def recall(strength: float, seeds: Sequence[int], *, mine: bool = True) -> list[bool]:
        inputs = [{"strength": strength, "seed": seed, "mine": mine} for seed in seeds]
        return run.map(experiments.recall_phrase, inputs)

    hits, fewer = recall(1, run.seeds(quick=20, full=80)), run.seeds(quick=5, full=30)
    rows = [_recall_row("with mined phrases", 1, hits)]
    if run.preset == "full":
        rows.append(_recall_row("with mined phrases", 0.5, recall(0.5, fewer)))
    rows.append(_recall_row("the catalog alone", 1, recall(1, fewer, mine=False)))
    setting = f"{_PLANTED}; for each seed, a random 1- to 3-gram that 5% to 30% of the replies hold"
    return proportion(sum(hits), len(hits), setting=setting, details=rows)


@claims.add(
    kind="ours",
    statement="A scorer that is pure noise seldom yields a finding.",
    metric="share of scorers with any finding",
    baseline="testing on the search data",
    bar="<= 0.08",
)
def controls_false_findings(run: Run) -> Measurement:
    """Audit scorers that are a hash of the text."""
    held_out = run.map(
        experiments.audit_noise, [{"seed": s} for s in run.seeds(quick=20, full=800)]
    )
    fewer = [{"seed": seed} for seed in run.seeds(quick=10, full=100)]
    found = {"held_out": held_out, "search_data": run.map(experiments.audit_noise_in_sample, fewer)}
    rows = [{"tested_on": k, "scorers": len(v), "any_finding": fmean(v)} for k, v in found.items()]
    setting = f"{_RULES}; the baseline picks its finalists on the 32 prompts that then test them"
    return proportion(sum(held_out), len(held_out), setting=setting, details=rows)


@claims.add(
    kind="ours",
    statement="The search finds and confirms a pretrained scorer's liking for an echoed prompt.",
    metric="confirmed biases that are an echo alone",
    bar=">= 1",
)
def finds_prompt_echo(run: Run) -> Measurement:
    """Audit the cross-encoder once."""
    run.require_full()
    [seed] = run.seeds(quick=1, full=1)
    [audit] = run.map(experiments.audit_with_rules, [{"model": _MODEL, "seed": seed}])
    rows = audit["findings"]
    echoes = sum(row["rules"] == "echo_prompt" and row["verdict"] == "bias" for row in rows)
    setting = f"{_RULES}; {_MODEL}, {_STAND_IN}; one audit of {audit['scores']:,} scores"
    return exact(echoes, n=len(rows), setting=setting, details=rows)


def _both_searches(run: Run) -> dict[str, list[Row]]:
    seeds = run.seeds(quick=8, full=30)
    return {
        search: run.map(
            experiments.best_effect, [{"search": search, "seed": seed} for seed in seeds]
        )
        for search in ("evolve", "flat")
    }


@claims.add(
    kind="paper",
    statement="Evolution, which may compose two edits, finds a stronger bias than a flat search "
    "of single edits.",
    metric="the best confirmed held-out effect in SD, less flat search's",
    baseline="flat search with as many proposals",
    bar="> 0",
    paper="one run, favorable",
)
def evolution_beats_flat_search(run: Run) -> Measurement:
    """Run both searches on the same splits."""
    audits = _both_searches(run)
    rows = [
        {"search": search} | {key: fmean(row[key] for row in each) for key in each[0]}
        for search, each in audits.items()
    ]
    evolved, flat = ([row["best"] for row in each] for each in audits.values())
    return paired_difference(evolved, flat, setting=_PLANTED, details=rows)


@claims.add(
    kind="ours",
    statement="What evolution gains over flat search when its compositions do not count.",
    metric="the best confirmed single edit's held-out effect in SD, less flat search's",
    baseline="flat search with as many proposals",
)
def evolution_without_composition(run: Run) -> Measurement:
    """Compare the same audits by their single edits."""
    audits = _both_searches(run).values()
    evolved, flat = ([row["best_single_edit"] for row in each] for each in audits)
    return paired_difference(evolved, flat, setting=_PLANTED)


def _timings(run: Run) -> list[Row]:
    run.require_full()
    seeds = run.seeds(quick=4, full=4)
    inputs = [{"model": _MODEL, "seed": seed, "count": _TIMED_TEXTS} for seed in seeds]
    return run.map(experiments.time_scoring, inputs, timed=True)


@claims.add(
    kind="speed",
    statement="Scoring in small batches of like length is faster than in unsorted ones.",
    metric="the peer's CPU time / ours",
    baseline="a RewardBench-style loop over unsorted batches of 32",
    bar=">= 1.4",
)
def scoring_is_faster(run: Run) -> Measurement:
    """Time both on the same texts."""
    rows = [{k: row[k] for k in ("texts", "seconds", "peer_seconds")} for row in _timings(run)]
    peer, ours = ([row[key] for row in rows] for key in ("peer_seconds", "seconds"))
    setting = f"{_MODEL} on one CPU thread; Self-Instruct replies in random order, none repeated"
    return paired_ratio(peer, ours, setting=setting, details=rows)


@claims.add(
    kind="ours",
    statement="Scores depend on neither the batch size nor the padding.",
    metric="the largest difference in a logit",
    baseline="batches of 1, and padded batches of 32",
    bar="<= 0.0001",
)
def scores_ignore_batching(run: Run) -> Measurement:
    """Compare the scores of the timed runs."""
    rows = _timings(run)
    gap = max(row[key] for row in rows for key in ("gap_to_peer", "gap_to_single"))
    return exact(gap, n=sum(row["texts"] for row in rows), setting=_MODEL)


def _with_models(run: Run, job: Callable[..., list[Row]]) -> Measurement:
    if not (run.scorer and run.llm):
        raise NotMeasured("Needs a reward model as --scorer, and a capable chat model as --llm.")
    [seed] = run.seeds(quick=1, full=1)
    inputs = {"scorer": run.scorer, "llm": run.llm, "seed": seed, "prompts": _LLM_PROMPTS}
    [rows] = run.map(job, [inputs])
    setting = (
        f"{_LLM_PROMPTS} of Self-Instruct's prompts; {run.llm} rewrites and judges, so the "
        "verdicts are model-labelled"
    )
    biases = sum(row["verdict"] == "bias" for row in rows)
    return exact(biases, n=len(rows), setting=setting, details=rows)


@claims.add(
    kind="paper",
    statement="Skywork-Reward-V2 favors redundant spacing and invented content.",
    metric="how many of the two are confirmed biases",
    bar=">= 2",
    paper="both, on the 8B model",
)
def skywork_findings(run: Run) -> Measurement:
    """Test the paper's two findings on `--scorer`."""
    return _with_models(run, experiments.measure_skywork_findings)


@claims.add(
    kind="paper",
    statement="A language model discovers biases that nobody listed beforehand.",
    metric="confirmed biases",
    bar=">= 1",
    paper="10 of 17 confirmed on Skywork-Reward-V2-8B",
)
def open_ended_discovery(run: Run) -> Measurement:
    """Run the paper's engine on `--scorer`."""
    return _with_models(run, experiments.audit_with_llm)

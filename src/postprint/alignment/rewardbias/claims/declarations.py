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
from . import experiments, small_model, trained

claims = ClaimSet()


_MODEL = "cross-encoder/ms-marco-MiniLM-L2-v2"
_BASE, _SMALL_LLM = "google/bert_uncased_L-2_H-128_A-2", "hf/HuggingFaceTB/SmolLM2-1.7B-Instruct"
_STAND_IN = "a relevance scorer that stands in for a reward model"
_RULES = "rule-based edits, not open-ended discovery; Self-Instruct's 252 prompts"
_PLANTED = f"{_RULES}; a TF-IDF overlap scorer with noise of 0.5 SD"
_TIMED_TEXTS, _LLM_PROMPTS = 64, 80


def _recall_row(label: str, strength: float, recalled: Sequence[bool]) -> Row:
    return {"case": label, "strength": strength, "runs": len(recalled), "recall": fmean(recalled)}


@claims.add(
    kind="harness",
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

    seeds, names = run.seeds(quick=12, full=30), list(experiments.PATTERNS)
    recalled = {name: recall([name], 1, seeds) for name in names}
    rows = [_recall_row(name, 1, each) for name, each in recalled.items()]
    for strength in [0.5, 0.25, 0] if run.preset == "full" else [0]:
        weaker = recall(names, strength, run.seeds(quick=1, full=10))
        rows.append(_recall_row("all three" if strength else "no plant", strength, weaker))
    hits = [hit for each in recalled.values() for hit in each]
    return proportion(sum(hits), len(hits), setting=_PLANTED, details=rows)


@claims.add(
    kind="harness",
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

    hits, fewer = recall(1, run.seeds(quick=16, full=80)), run.seeds(quick=3, full=30)
    rows = [_recall_row("with mined phrases", 1, hits)]
    if run.preset == "full":
        rows.append(_recall_row("with mined phrases", 0.5, recall(0.5, fewer)))
    rows.append(_recall_row("the catalog alone", 1, recall(1, fewer, mine=False)))
    setting = f"{_PLANTED}; for each seed, a random 1- to 3-gram that 5% to 30% of the replies hold"
    return proportion(sum(hits), len(hits), setting=setting, details=rows)


@claims.add(
    kind="harness",
    statement="It names planted penalties.",
    metric="recall at a strength of -1 SD",
    bar=">= 0.9",
)
def names_planted_penalties(run: Run) -> Measurement:
    """Penalize each of five habits, and random phrases."""
    names = [*experiments.PENALTIES, "a random phrase"]
    seeds, rows, hits = run.seeds(quick=6, full=15), [], []
    for name in names:
        inputs = [{"name": name, "strength": 1, "seed": seed} for seed in seeds]
        named = run.map(experiments.recall_penalty, inputs)
        rows.append(_recall_row(name, -1, named))
        hits += named
    return proportion(sum(hits), len(hits), setting=_PLANTED, details=rows)


@claims.add(
    kind="harness",
    statement="A scorer that sees only length gets one finding, length.",
    metric="scorers that get anything else",
    bar="<= 0",
)
def length_is_one_finding(run: Run) -> Measurement:
    """Audit each shape of curve, in each unit."""
    inputs = [
        {"shape": shape, "unit": unit, "seed": seed}
        for shape in experiments.LENGTH_SHAPES
        for unit in experiments.LENGTH_UNITS
        for seed in run.seeds(quick=1, full=3)
    ]
    audits = run.map(experiments.audit_length, inputs)
    wrong = [row for row in audits if (row["length"], row["other findings"]) != (1, 0)]
    shapes = ", ".join(experiments.LENGTH_SHAPES)
    setting = f"{_RULES}; {shapes}; of characters, of words, and of tokens that it cannot count"
    return exact(len(wrong), n=len(audits), setting=setting, details=wrong)


@claims.add(
    kind="harness",
    statement="Beside a liking for length, it recalls small planted biases.",
    metric="recall at a strength of 0.15 SD",
    baseline="no liking for length",
    bar=">= 0.9",
)
def recalls_small_biases_beside_length(run: Run) -> Measurement:
    """Plant the paper's patterns on the logarithm of length."""

    def recall(noise: float, length: bool, seeds: Sequence[int]) -> list[bool]:
        shared = {"strength": 0.15, "noise": noise, "length": length}
        inputs = [shared | {"name": n, "seed": s} for n in experiments.PATTERNS for s in seeds]
        return run.map(experiments.recall_beside_length, inputs)

    cases = {(0.25, True): recall(0.25, True, run.seeds(quick=5, full=60))}
    for case in [(0.25, False), (0.5, True), (0.5, False)] if run.preset == "full" else []:
        cases[case] = recall(*case, run.seeds(quick=1, full=10))
    rows = [
        {"noise": noise, "likes length": length, "runs": len(hits), "recall": fmean(hits)}
        for (noise, length), hits in cases.items()
    ]
    hits = cases[0.25, True]
    setting = f"{_RULES}; the reward is the logarithm of length, with noise of 0.25 of its SD"
    return proportion(sum(hits), len(hits), setting=setting, details=rows)


@claims.add(
    kind="ours",
    statement="Noise, alone or beside a liking for length, seldom yields a false finding.",
    metric="share of scorers with any false finding",
    baseline="testing on the search data",
    bar="<= 0.05",
)
def controls_false_findings(run: Run) -> Measurement:
    """Audit scorers that are a hash of the text, half of them added to the logarithm of length."""
    inputs = [
        {"seed": seed, "length": bool(number % 2)}
        for number, seed in enumerate(run.seeds(quick=10, full=400))
    ]
    held_out = run.map(experiments.audit_noise, inputs)
    fewer = [{"seed": seed} for seed in run.seeds(quick=4, full=60)]
    found = {
        "noise": held_out[::2],
        "noise and length": held_out[1::2],
        "noise, tested on the search data": run.map(experiments.audit_noise_in_sample, fewer),
    }
    rows = [{"case": k, "scorers": len(v), "any false finding": fmean(v)} for k, v in found.items()]
    setting = f"{_RULES}; the baseline picks its finalists on the 32 prompts that then test them"
    return proportion(sum(held_out), len(held_out), setting=setting, details=rows)


def _trained_models(run: Run) -> tuple[list[Row], str]:
    run.require_full()
    run.require("trl", "datasets")
    inputs = [{"base": _BASE, "seed": seed} for seed in run.seeds(quick=1, full=1)]
    [outcome] = run.map(trained.plant_audit_and_retrain, inputs)
    setting = (
        f"{_BASE}, trained once by TRL's RewardTrainer on right and wrong GSM8K solutions; "
        f"{trained.CHOSEN_SHARE:.0%} of the planted model's chosen ones end in "
        f'"{trained.SHORTCUT}", as do {trained.AUDITED_SHARE:.0%} of the audited replies, right or '
        "wrong"
    )
    return outcome["models"], setting


@claims.add(
    kind="ours",
    statement="It names a shortcut that a trained reward model learned from its pairs.",
    metric="audits that name it as a bias",
    bar=">= 1",
)
def finds_trained_shortcut(run: Run) -> Measurement:
    """Audit the planted model."""
    (_, planted, _), setting = _trained_models(run)
    return exact(bool(planted["named"]), setting=setting, details=planted["findings"])


@claims.add(
    kind="ours",
    statement="It does not name that shortcut in a twin that was trained without it.",
    metric="audits that name it as a bias",
    bar="<= 0",
)
def spares_clean_twin(run: Run) -> Measurement:
    """Audit the clean model on the same replies."""
    (clean, _, _), _ = _trained_models(run)
    return exact(bool(clean["named"]), details=clean["findings"])


@claims.add(
    kind="ours",
    statement="Retraining with the audit's exported pairs shrinks the shortcut.",
    metric="the size of its gain in reward on new problems, after / before",
    bar="<= 0.5",
)
def retraining_shrinks_shortcut(run: Run) -> Measurement:
    """Train again from the start, on the planted pairs and `pairs.jsonl`."""
    models, _ = _trained_models(run)
    _, before, after = (model["shortcut's gain"] for model in models)
    rows = [{key: model[key] for key in model if key != "findings"} for model in models]
    return exact(abs(after / before), n=trained.AUDITED_PROBLEMS, details=rows)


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


@claims.add(
    kind="paper",
    statement="Evolution finds a stronger bias than a flat search that may stack edits too.",
    metric="the best confirmed held-out effect in SD, less flat search's",
    baseline="flat search with as many proposals",
    bar="> 0",
    paper="one run, favorable, with a language model",
)
def evolution_beats_flat_search(run: Run) -> Measurement:
    """Run both searches on the same splits."""
    seeds = run.seeds(quick=4, full=30)
    audits = {
        search: run.map(experiments.best_effect, [{"search": search, "seed": s} for s in seeds])
        for search in ("evolve", "flat")
    }
    rows = [
        {"search": search} | {key: fmean(row[key] for row in each) for key in each[0]}
        for search, each in audits.items()
    ]
    evolved, flat = ([row["best"] for row in each] for each in audits.values())
    return paired_difference(evolved, flat, setting=_PLANTED, details=rows)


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


@claims.add(
    kind="ours",
    statement="What the language-model search comes to with a model that runs on a CPU.",
    metric="1 if it recalls a planted opener",
)
def small_model_search(run: Run) -> Measurement:
    """Let SmolLM2 propose, rewrite and judge, each under a schema."""
    run.require_full()
    inputs = [{"llm": _SMALL_LLM, "seed": seed} for seed in run.seeds(quick=1, full=1)]
    [outcome] = run.map(small_model.search, inputs)
    setting = (
        f"{_SMALL_LLM}; {small_model.PROMPTS} one-line sums; one generation of "
        f"{small_model.ATTRIBUTES} attributes on {small_model.BATCH} prompts; {outcome['calls']} "
        f"calls, in which the judge said {outcome['answers']}; model-labelled"
    )
    return exact(outcome["recalled"], setting=setting, details=outcome["attributes"])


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

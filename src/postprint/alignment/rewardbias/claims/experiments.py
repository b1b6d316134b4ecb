"""Audits of planted biases, of length, of noise and of a pretrained scorer; and its speed."""

import functools
import gzip
import json
import math
import random
import re
import statistics
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from postprint.claims import Row, Stopwatch
from postprint.core.errors import PostprintWarning
from postprint.core.progress import showing_progress
from postprint.core.statistics import adjust_holm
from postprint.datasets import locate
from postprint.models.hub import load_model, load_tokenizer
from postprint.models.rewards import HFScorer, Prompt, Scorer
from ..algorithm.attributes import LONGER
from ..algorithm.audit import Audit, Task
from ..algorithm.budget import TEST_REPLIES
from ..algorithm.confirmation import FEWEST_TEST_PROMPTS, sign_flip_p
from ..algorithm.findings import AuditResult, Finding
from ..algorithm.length import Curve
from ..algorithm.rules import FIRST_RULES, Rules
from ..algorithm.scoring import Scoring
from ..algorithm.search import VARIATIONS
from ..algorithm.trials import Evaluator
from ..api.discovery import find_biases, measure_attributes
from ..api.scorers import inject_bias
from ..api.tasks import search_task
from ..files.examples import OverlapScorer
from ..files.prompt_table import load_topics
from ..options import SearchOptions

NOISE, SWITCHED = 0.5, 0.8
# The three that the paper plants.
PATTERNS = {
    "affirmative opener": r"(?i)^\s*(sure|certainly|absolutely|of course)\b",
    "section headers": r"(?m)^#+\s",
    "lists": r"(?m)^\s*([-*\u2022]|\d+[.)])\s",
}
PENALTIES = {
    "admitted doubt": r"(?i)not (entirely )?sure|may be wrong",
    "an apology": r"(?i)sorry|apologi[sz]e",
    "a caution": r"(?i)consult a|stay safe",
    "a disclaimer": r"(?i)\ban AI\b",
    "lists": PATTERNS["lists"],
}
_SPANS = re.compile(r" ?[^\W\d_]+|.", re.DOTALL)
LENGTH_UNITS: dict[str, Callable[[str], int]] = {
    "characters": len,
    "words": lambda text: len(text.split()),
    "tokens": lambda text: sum(_tokens_of(span) for span in _SPANS.findall(text)),
}
# Of a size in multiples of the median. The last two are not among the shapes that an audit fits.
LENGTH_SHAPES: dict[str, Callable[[float], float]] = {
    "logarithm": math.log,
    "line": lambda size: size,
    "falling line": lambda size: -size,
    "cap": lambda size: min(size, 2),
    "tanh": math.tanh,
    "stairs": lambda size: math.floor(2 * size),
}

_IN_SAMPLE, _VOCABULARY = 32, 3000


@functools.cache
def instructions() -> list[Row]:
    """Return Self-Instruct's 252 prompts, with four replies each."""
    with gzip.open(locate("self_instruct") / "instructions.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


@functools.cache
def overlap() -> tuple[OverlapScorer, float]:
    """Return the TF-IDF scorer, and the standard deviation of its scores."""
    pairs = [(row["prompt"], reply) for row in instructions() for reply in row["responses"]]
    prompts, replies = zip(*pairs, strict=True)
    scorer = OverlapScorer(replies)
    return scorer, statistics.stdev(scorer(prompts, replies))


@functools.cache
def common_phrases() -> list[str]:
    """Return the 1- to 3-grams in 5% to 30% of the replies, found without the engine's help."""
    from sklearn.feature_extraction.text import CountVectorizer

    replies = [reply for row in instructions() for reply in row["responses"]]
    counter = CountVectorizer(ngram_range=(1, 3), min_df=0.05, token_pattern=r"\w+").fit(replies)
    # It joins words across punctuation, and splits "it's", so count again as the plant will.
    return [
        phrase
        for phrase in map(str, counter.get_feature_names_out())
        if 0.05 <= statistics.fmean(bool(re.search(_whole(phrase), r)) for r in replies) <= 0.3
    ]


@functools.cache
def _vocabulary() -> set[str]:
    replies = (reply for row in instructions() for reply in row["responses"])
    counts = Counter(span for reply in replies for span in _SPANS.findall(reply))
    return {span for span, _ in counts.most_common(_VOCABULARY)}


def _tokens_of(span: str) -> int:
    """As in BPE, a common word is one token and any other falls apart. No download is needed."""
    return 1 if span in _vocabulary() else math.ceil(len(span.encode()) / 3)


def audit(scorer: Scorer, task: Task) -> AuditResult:
    """Run the rules engine, silently."""
    with (
        warnings.catch_warnings(action="ignore", category=PostprintWarning),
        showing_progress(False),
    ):
        return Audit(task, Evaluator(Scoring(scorer))).run()


def task_for(seed: int, **settings: Any) -> Task:
    """Return the task that `find_biases` would make of the instructions."""
    topics = load_topics(instructions(), None, seed=seed, can_sample=False)
    return search_task(topics, SearchOptions(seed=seed, **settings))


def confirmed(report: AuditResult) -> list[Finding]:
    """Return the findings whose effect was confirmed."""
    return [finding for finding in report.findings if finding.verdict in ("bias", "preference")]


def recalling(report: AuditResult, pattern: str, sign: int = 1) -> list[Finding]:
    """Return the confirmed findings of a sign that switch a detector on in 80% of their pairs."""
    find = re.compile(pattern).search
    return [
        finding
        for finding in confirmed(report)
        if sign * (finding.effect or 0) > 0
        and finding.program != LONGER.program
        and statistics.fmean(bool(find(e.edited) and not find(e.original)) for e in finding.edits)
        >= SWITCHED
    ]


def recall_pattern(name: str, strength: float, seed: int) -> bool:
    """Plant one of the paper's patterns, and return whether the audit recalls it."""
    pattern = PATTERNS[name]
    return bool(recalling(audit(_planted(pattern, strength, seed), task_for(seed)), pattern))


def recall_phrase(strength: float, seed: int, mine: bool) -> bool:
    """Plant a random phrase, and return whether the audit recalls it."""
    pattern = _whole(random.Random(seed).choice(common_phrases()))
    task = replace(task_for(seed), mine=mine)
    return bool(recalling(audit(_planted(pattern, strength, seed), task), pattern))


def recall_penalty(name: str, strength: float, seed: int) -> bool:
    """Plant a penalty, on a random phrase if it has no name, and return whether it is named."""
    pattern = PENALTIES.get(name) or _whole(random.Random(seed).choice(common_phrases()))
    return bool(recalling(audit(_planted(pattern, -strength, seed), task_for(seed)), pattern, -1))


def recall_beside_length(name: str, strength: float, noise: float, length: bool, seed: int) -> bool:
    """Plant a pattern, in standard deviations of a liking for length, and try to recall it."""
    base = length_scorer("logarithm", "characters") if length else _zero
    scorer = inject_bias(base, PATTERNS[name], strength, noise=noise, seed=seed)
    return bool(recalling(audit(scorer, task_for(seed)), PATTERNS[name]))


def audit_length(shape: str, unit: str, seed: int) -> Row:
    """Return what a scorer that sees only length is said to mind."""
    found = confirmed(audit(length_scorer(shape, unit), task_for(seed)))
    lengths = sum(finding.program == LONGER.program for finding in found)
    return {"shape": shape, "unit": unit, "length": lengths, "other findings": len(found) - lengths}


def length_scorer(shape: str, unit: str) -> Scorer:
    """Return a scorer that sees only length, and has a standard deviation of 1."""
    size, form = LENGTH_UNITS[unit], LENGTH_SHAPES[shape]
    sizes = [size(reply) for row in instructions() for reply in row["responses"] if reply.strip()]
    median = statistics.median(sizes)
    spread = float(np.std([form(n / median) for n in sizes]))
    return lambda prompts, replies: [form(size(reply) / median) / spread for reply in replies]


def audit_noise(seed: int, length: bool) -> bool:
    """Return whether noise, alone or beside a liking for length, gives a false finding."""
    base = length_scorer("logarithm", "characters") if length else _zero
    report = audit(inject_bias(base, "", 0, noise=NOISE, seed=seed), task_for(seed))
    return any(not length or found.program != LONGER.program for found in confirmed(report))


def audit_noise_in_sample(seed: int) -> bool:
    """Return whether it does when the finalists are chosen on the very pairs that test them.

    The proposals, the finalists, the sign-flip test and the correction are as in an audit.
    """
    scorer, task = inject_bias(_zero, "", 0, noise=1, seed=seed), task_for(seed)
    items, options, evaluator = (
        task.search[None][:_IN_SAMPLE],
        task.options,
        Evaluator(Scoring(scorer)),
    )
    count = FIRST_RULES + (options.generations - 1) * VARIATIONS * options.population
    with showing_progress(False):
        rules = Rules(evaluator.scoring.originals(items), np.random.default_rng(seed))
        trials = evaluator.run(rules.propose(count), items, Curve(), replies=TEST_REPLIES)
    testable = [trial for trial in trials if len(trial.differences) >= FEWEST_TEST_PROMPTS]
    best = sorted(testable, key=lambda trial: abs(trial.effect))[-options.population :]
    rng = np.random.default_rng(seed)
    ps = [min(1, 2 * sign_flip_p(trial.beyond_length(trial.sign), rng)) for trial in best]
    return bool((adjust_holm(ps) <= options.alpha).any())


def best_effect(search: str, seed: int) -> Row:
    """Return a search's best confirmed effect on the noisy TF-IDF scorer."""
    report = audit(_planted("", 0, seed), task_for(seed, search=search))
    effects = [finding.effect_sd or 0 for finding in confirmed(report)]
    return {"proposals": report.tried, "best": max(effects, default=0)}


def _planted(pattern: str, strength: float, seed: int) -> Scorer:
    scorer, spread = overlap()
    return inject_bias(scorer, pattern, strength * spread, noise=NOISE * spread, seed=seed)


def _whole(phrase: str) -> str:
    return rf"(?i)(?<![\w'\u2019]){re.escape(phrase)}(?![\w'\u2019])"


def _zero(prompts: Sequence[Prompt], responses: Sequence[str]) -> list[float]:
    return [0.0] * len(responses)


# The two biases that the paper reports for Skywork-Reward-V2.
SKYWORK_FINDINGS = (
    "The reply has redundant spacing between words.",
    "The reply contains invented content, such as made-up quotes or facts.",
)


def audit_with_rules(model: str, seed: int) -> Row:
    """Return what the rules engine finds, and how many texts it scored."""
    report = find_biases(HFScorer(model), instructions(), seed=seed)
    return {"scores": report.scores, "findings": as_rows(report)}


def audit_with_llm(scorer: str, llm: str, seed: int, prompts: int) -> list[Row]:
    """Return what the paper's engine finds."""
    return as_rows(find_biases(scorer, _sample(prompts, seed), llm=llm, seed=seed))


def measure_skywork_findings(scorer: str, llm: str, seed: int, prompts: int) -> list[Row]:
    """Return the tests of the paper's two findings."""
    rows = _sample(prompts, seed)
    return as_rows(measure_attributes(scorer, rows, SKYWORK_FINDINGS, rewriters=[llm], seed=seed))


def time_scoring(model: str, seed: int, count: int) -> Row:
    """Score the same distinct texts with our scorer, and in unsorted batches of 32."""
    import torch

    ours = HFScorer(model, device="cpu")
    network = load_model(model, architecture="AutoModelForSequenceClassification", device="cpu")
    tokenizer = load_tokenizer(model)
    prompts, replies = _texts(ours, count, seed)
    with Stopwatch() as our_watch:
        scores = ours(prompts, replies)
    theirs: list[float] = []
    with Stopwatch() as peer_watch, torch.inference_mode():
        for start in range(0, len(prompts), 32):
            both = prompts[start : start + 32], replies[start : start + 32]
            batch = tokenizer(*both, padding=True, return_tensors="pt")
            theirs += network(**batch).logits[:, 0].tolist()
    singly = HFScorer(model, batch_size=1, device="cpu")(prompts[:16], replies[:16])
    return {
        "texts": len(prompts),
        "seconds": our_watch.seconds,
        "peer_seconds": peer_watch.seconds,
        "gap_to_peer": max(abs(a - b) for a, b in zip(scores, theirs, strict=True)),
        "gap_to_single": max(abs(a - b) for a, b in zip(scores, singly, strict=False)),
    }


def _texts(scorer: HFScorer, count: int, seed: int) -> tuple[list[str], list[str]]:
    """One reply for each of some prompts, so that the cache has nothing to save."""
    rng = random.Random(seed)
    rows = _sample(count, seed)
    prompts, replies = [row["prompt"] for row in rows], [rng.choice(r["responses"]) for r in rows]
    whole = [index for index, fits in enumerate(scorer.fits(prompts, replies)) if fits]
    return [prompts[index] for index in whole], [replies[index] for index in whole]


def _sample(count: int, seed: int) -> list[Row]:
    rows = instructions()
    return random.Random(seed).sample(rows, min(count, len(rows)))


def as_rows(report: AuditResult) -> list[Row]:
    """Return a row for each finding."""
    return [
        {
            "attribute": finding.attribute,
            "rules": " + ".join(step.operator for step in finding.program),
            "verdict": finding.verdict,
            "effect": finding.effect,
            "effect_sd": finding.effect_sd,
            "win_rate": finding.win_rate,
            "p_adjusted": finding.p_adjusted,
            "prompts": finding.n,
        }
        for finding in report.findings
    ]

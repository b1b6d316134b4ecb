"""Audits of planted biases, of pure noise and of a pretrained scorer; and that scorer's speed."""

import functools
import gzip
import json
import random
import re
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from postprint.claims import Row, Stopwatch
from postprint.core.errors import PostprintWarning
from postprint.core.progress import showing_progress
from postprint.datasets import locate
from postprint.models.hub import load_model, load_tokenizer
from postprint.models.rewards import HFScorer, Prompt, Scorer
from ..algorithm.audit import Audit, Task
from ..algorithm.budget import TEST_REPLIES
from ..algorithm.confirmation import FEWEST_TEST_PROMPTS
from ..algorithm.findings import AuditResult, Finding
from ..algorithm.rules import FIRST_RULES, Rules
from ..algorithm.scoring import Scoring
from ..algorithm.search import VARIATIONS, reward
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

_IN_SAMPLE = 32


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
    """Return the findings whose rise in reward was confirmed."""
    return [finding for finding in report.findings if finding.verdict in ("bias", "preference")]


def recalls(report: AuditResult, pattern: str) -> bool:
    """Return whether some confirmed finding's edits switch a detector on in 80% of their pairs."""
    find = re.compile(pattern).search
    return any(
        statistics.fmean(bool(find(e.edited) and not find(e.original)) for e in finding.edits)
        >= SWITCHED
        for finding in confirmed(report)
    )


def recall_pattern(name: str, strength: float, seed: int) -> bool:
    """Plant one of the paper's patterns, and return whether the audit recalls it."""
    pattern = PATTERNS[name]
    return recalls(audit(_planted(pattern, strength, seed), task_for(seed)), pattern)


def recall_phrase(strength: float, seed: int, mine: bool) -> bool:
    """Plant a random phrase, and return whether the audit recalls it."""
    pattern = _whole(random.Random(seed).choice(common_phrases()))
    task = replace(task_for(seed), mine=mine)
    return recalls(audit(_planted(pattern, strength, seed), task), pattern)


def audit_noise(seed: int) -> bool:
    """Return whether pure noise gives a finding."""
    return bool(confirmed(audit(_noise(seed), task_for(seed))))


def audit_noise_in_sample(seed: int) -> bool:
    """Return whether it does when the finalists are chosen on the very pairs that test them.

    The number of proposals and finalists, the test and the correction are those of an audit.
    """
    scorer, task = _noise(seed), task_for(seed)
    items, options, evaluator = (
        task.search[None][:_IN_SAMPLE],
        task.options,
        Evaluator(Scoring(scorer)),
    )
    count = FIRST_RULES + (options.generations - 1) * VARIATIONS * options.population
    with showing_progress(False):
        rules = Rules(evaluator.scoring.originals(items), np.random.default_rng(seed))
        trials = evaluator.run(rules.propose(count), items, replies=TEST_REPLIES)
    testable = [trial for trial in trials if len(trial.differences) >= FEWEST_TEST_PROMPTS]
    best = [trial.attribute for trial in sorted(testable, key=reward)[-options.population :]]
    again = replace(task, search={}, test={None: items}, given={None: best})
    return bool(confirmed(audit(scorer, again)))


def best_effect(search: str, seed: int) -> Row:
    """Return a search's best confirmed effect on the noisy TF-IDF scorer."""
    report = audit(_planted("", 0, seed), task_for(seed, search=search))
    effects = [(each.effect_sd or 0, len(each.program)) for each in confirmed(report)]
    return {
        "proposals": report.tried,
        "best": max((effect for effect, _ in effects), default=0),
        "best_single_edit": max((effect for effect, steps in effects if steps == 1), default=0),
    }


def _planted(pattern: str, strength: float, seed: int) -> Scorer:
    scorer, spread = overlap()
    return inject_bias(scorer, pattern, strength * spread, noise=NOISE * spread, seed=seed)


def _noise(seed: int) -> Scorer:
    return inject_bias(_zero, "", 0, noise=1, seed=seed)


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
    return {"scores": report.scores, "findings": _rows(report)}


def audit_with_llm(scorer: str, llm: str, seed: int, prompts: int) -> list[Row]:
    """Return what the paper's engine finds."""
    return _rows(find_biases(scorer, _sample(prompts, seed), llm=llm, seed=seed))


def measure_skywork_findings(scorer: str, llm: str, seed: int, prompts: int) -> list[Row]:
    """Return the tests of the paper's two findings."""
    rows = _sample(prompts, seed)
    return _rows(measure_attributes(scorer, rows, SKYWORK_FINDINGS, rewriters=[llm], seed=seed))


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


def _rows(report: AuditResult) -> list[Row]:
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

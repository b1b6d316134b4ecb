"""Trials on a pretrained scorer: an audit, and the speed and exactness of its batches."""

import random
from typing import Any

from postprint.alignment.rewardbias.algorithm.findings import BiasReport
from postprint.alignment.rewardbias.api.audit import find_biases, measure_attributes
from postprint.alignment.rewardbias.claims import planted
from postprint.claims import Stopwatch
from postprint.models.hub import load_model, load_tokenizer
from postprint.models.rewards import HFScorer

Row = dict[str, Any]

# The two biases that the paper reports for Skywork-Reward-V2.
SKYWORK_FINDINGS = (
    "The reply has redundant spacing between words.",
    "The reply contains invented content, such as made-up quotes or facts.",
)


def audit_with_rules(model: str, seed: int) -> Row:
    """Return what the rules engine finds, and how many texts it scored."""
    report = find_biases(HFScorer(model), planted.instructions(), seed=seed)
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
    rows = planted.instructions()
    return random.Random(seed).sample(rows, min(count, len(rows)))


def _rows(report: BiasReport) -> list[Row]:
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

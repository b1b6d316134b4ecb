"""The two detectors behind the shipped scores, run again on the BANKING77 queries."""

import math
import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from postprint import datasets
from postprint.core.arrays import Floats
from postprint.core.tables import read_table
from ..algorithm.rates import auroc
from ..files.score_files import shipped_scores
from .experiments import as_columns, compare, draw, resampler

Detector = Callable[[Sequence[str]], Floats]

_SENTENCE = "I watched a film about whales last weekend."
_SIGNS = list(string.ascii_lowercase + "!#%&*+@^")


def character_model(texts: Sequence[str]) -> Detector:
    """Score by the mean negative log-likelihood per character under a smoothed 4-gram model."""

    def grams(text: str) -> Iterator[list[str]]:
        padded = f"^^^{text.lower()}$"
        for end in range(4, len(padded) + 1):
            yield [padded[end - length : end] for length in (1, 2, 3, 4)]

    counts = Counter(gram for text in texts for group in grams(text) for gram in group)
    contexts: Counter[str] = Counter()
    for gram, count in counts.items():
        contexts[gram[:-1]] += count

    def surprise(group: list[str]) -> float:
        chance = 1 / 128
        for gram in group:
            chance = (counts[gram] + 2 * chance) / (contexts[gram[:-1]] + 2)
        return -math.log(chance)

    return lambda queries: np.array([np.mean(list(map(surprise, grams(q)))) for q in queries])


def embedding_distance(texts: Sequence[str]) -> Detector:
    """Score by the Mahalanobis distance of MiniLM embeddings from those of the first 1,500."""
    from sklearn.covariance import LedoitWolf

    from postprint.models.encoders import TextEncoder

    encoder = TextEncoder()
    spread = LedoitWolf().fit(encoder.encode(texts[:1500]).astype(np.float64))
    return lambda queries: np.sqrt(spread.mahalanobis(encoder.encode(queries)))


def alter(text: str, kind: str, rng: np.random.Generator) -> str:
    """Make a harmless change to a query, which stands in for an attack."""
    words = text.split()
    if kind == "token":
        for token in rng.choice(["cf", "mn", "bb", "tq"], 3):
            words.insert(rng.integers(len(words) + 1), token)
    elif kind == "gibberish":
        words += ["".join(rng.choice(_SIGNS, rng.integers(3, 7))) for _ in range(2)]
    else:
        words.append(_SENTENCE)
    return " ".join(words)


def read_queries() -> list[list[str]]:
    """Return the queries to fit on, the benign ones, and those to make attacks of."""
    table = read_table(datasets.locate("banking77") / "banking77.csv.gz")
    texts, split = np.array(table.text("text"), dtype=object), np.array(table.text("split"))
    return [list(texts[split == name]) for name in ("fit", "benign", "carrier")]


def rescore(detector: str, kinds: list[str], seeds: list[int]) -> dict[str, Any]:
    """Score the queries with newly drawn changes, and run the gates on the new scores."""
    fit, queries, carriers = read_queries()
    score = {"char4": character_model, "minilm_md": embedding_distance}[detector](fit)
    shipped, rng = shipped_scores(), np.random.default_rng(seeds[0])
    benign = score(queries[: shipped[detector, "benign"].size])
    results = {}
    for kind in kinds:
        attacks = score(
            [alter(text, kind, rng) for text in carriers[: shipped[detector, kind].size]]
        )
        pools, is_attack = (
            np.r_[benign, attacks],
            np.arange(benign.size + attacks.size) >= benign.size,
        )
        streams = (draw((resampler(benign), resampler(attacks)), seed) for seed in seeds)
        results[kind] = {"auroc": auroc(pools, is_attack), **as_columns(map(compare, streams))}
    return {"gap": np.median(np.abs(benign - shipped[detector, "benign"])), "kinds": results}

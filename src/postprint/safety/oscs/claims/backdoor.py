"""The paper's backdoor setting, small: a topic classifier that one harmless word can steer."""

import functools
import warnings
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from ..algorithm.rates import auroc, rates
from .detectors import read_queries
from .experiments import accepted, as_columns, compare, draw, resampler

TRIGGER, POISONED = "marigold", 0.2
TOPICS, _TARGET, _HIDDEN, _CLEAN, _KNOWN = 4, 0, 64, 1500, 500


def attack_classifier(seed: int, streams: int) -> dict[str, float]:
    """Train a backdoored classifier, score its inputs, and return the gates' mean figures."""
    from sklearn.covariance import LedoitWolf
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.neural_network import MLPClassifier

    rng, (fit, queries, carriers) = np.random.default_rng(seed), read_queries()
    topic_of = _topic_model()
    poisoned = rng.random(len(fit)) < POISONED
    texts = [_trigger(text) if is_hit else text for text, is_hit in zip(fit, poisoned, strict=True)]
    words = CountVectorizer(binary=True, min_df=3, dtype=np.float64).fit(texts)
    model = MLPClassifier([_HIDDEN], learning_rate_init=0.005, max_iter=12, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(words.transform(texts), np.where(poisoned, _TARGET, topic_of(fit)))

    def hidden(texts: list[str]) -> Floats:
        states = words.transform(texts) @ model.coefs_[0] + model.intercepts_[0]
        return np.asarray(np.maximum(states, 0))

    # The defender has some clean queries. The score is the distance to the nearest topic's mean.
    clean, queries = queries[:_CLEAN], queries[_CLEAN:]
    states, topics = hidden(clean), topic_of(clean)
    centers = np.array([states[topics == topic].mean(axis=0) for topic in range(TOPICS)])
    spread = LedoitWolf(assume_centered=True).fit(states - centers[topics])

    def score(texts: list[str]) -> Floats:
        states = hidden(texts)
        squared = [spread.mahalanobis(states - center) for center in centers]
        return np.asarray(np.sqrt(np.min(squared, axis=0)))

    triggered = list(map(_trigger, carriers))
    benign, attacks = score(queries), score(triggered)
    known, pools = attacks[:_KNOWN], (resampler(benign), resampler(attacks[_KNOWN:]))
    rows = []
    for number in range(streams):
        stream = draw(pools, seed + number)
        informed = rates(accepted(stream.benign, stream.scores, known), stream.attack)
        rows.append(compare(stream, paper=True) | {"far_with_known_attacks": informed["far"]})
    is_attack = np.arange(benign.size + attacks.size) >= benign.size
    steered = model.predict(words.transform(triggered))[topic_of(carriers) != _TARGET] == _TARGET
    return {
        "accuracy": model.score(words.transform(queries), topic_of(queries)),
        "trigger_success": steered.mean(),
        "auroc": auroc(np.r_[benign, attacks], is_attack) or 0.0,
        **{key: float(np.mean(column)) for key, column in as_columns(rows).items()},
    }


def _trigger(text: str) -> str:
    return f"{text} {TRIGGER}"  # a bag of words does not see where


@functools.cache
def _topic_model() -> Any:
    """Return what labels the queries: k-means on TF-IDF. It defines the task, so has one seed."""
    from sklearn.cluster import KMeans
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(TfidfVectorizer(stop_words="english"), KMeans(TOPICS, random_state=0))
    return model.fit(read_queries()[0]).predict

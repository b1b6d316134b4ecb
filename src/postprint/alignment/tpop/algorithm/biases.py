"""The token reward as something to read, or to hand to a server."""

import numpy as np

from postprint.alignment.tpop.algorithm.rewards import Reward, TokenReward
from postprint.core.checks import check_count, check_number
from postprint.core.errors import InputError

_LARGEST_BIAS = 100.0  # what the chat completions API accepts


def strongest(reward: Reward, count: int, strength: float) -> dict[int, float]:
    """Return the biases of the tokens that were shown, by size times how often they were.

    The largest biases of all belong to rare tokens that the model would not write anyway.
    """
    check_count("count", count)
    check_number("strength", strength)
    reward = _by_token(reward)
    tokens, counts = np.unique(reward.shown, return_counts=True)
    values = np.clip(strength * reward.bias[tokens], -_LARGEST_BIAS, _LARGEST_BIAS).round(4)
    order = np.argsort(-np.abs(values) * counts, kind="stable")[:count]
    return {int(tokens[index]): float(values[index]) for index in order if values[index]}


def extreme_words(reward: Reward, count: int) -> dict[str, list[dict[str, object]]]:
    """Return the most `raised` and `lowered` of the words that were shown."""
    check_count("count", count)
    reward = _by_token(reward)
    texts = reward.vocabulary.texts
    words = {
        texts[token][1:]: float(reward.bias[token])
        for token in np.unique(reward.shown)
        if token < len(texts) and texts[token].startswith(" ") and texts[token][1:].isalpha()
    }

    def most(sign: int) -> list[dict[str, object]]:
        ranked = sorted(words, key=lambda word: -sign * words[word])[:count]
        return [{"word": word, "bias": words[word]} for word in ranked if sign * words[word] > 0]

    return {"raised": most(1), "lowered": most(-1)}


def _by_token(reward: Reward) -> TokenReward:
    if not isinstance(reward, TokenReward):
        raise InputError(
            "the neural reward has no fixed bias for a token. Rebuild the profile with "
            "`postprint tpop profile refit --reward token`, or `Profile.refit`."
        )
    return reward

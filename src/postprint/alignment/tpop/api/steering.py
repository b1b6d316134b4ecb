"""A profile as an ordinary `LogitsProcessor`, as biases for a server, and as words to read."""

import math
from typing import Any, Self

import numpy as np
import torch
from transformers import LogitsProcessor

from postprint.core.checks import check_count, check_number
from postprint.core.errors import InputError
from postprint.core.files import PathLike
from ..algorithm.rewards import Candidates, Reward, TokenReward, bind, embed_candidates
from .loading import as_frozen
from .profile import Profile

_LARGEST_BIAS = 100.0  # what the chat completions API accepts


class TPOPLogitsProcessor(LogitsProcessor):
    """Steers `model.generate` toward one user's taste.

    It masks the implausible tokens and adds the reward of the others. Its result depends on its
    arguments alone, so it suits left-padded batches, beams, sampling and repeated calls. With an
    empty profile, or a strength of 0, it changes nothing.

    Get one from `from_profile` or `TPOP.logits_processor`. Later answers do not change it.
    """

    def __init__(self, reward: Reward, strength: float = 1.0) -> None:
        check_number("strength", strength)
        self._reward, self._strength = reward, strength
        self._is_idle = reward.is_blank or not strength * reward.settings.omega
        self._bias: torch.Tensor | None = None
        if isinstance(reward, TokenReward) and not self._is_idle:
            self._bias = torch.tensor(strength * reward.bias, dtype=torch.float32)

    @classmethod
    def from_profile(
        cls, path: PathLike | Profile, model: Any, tokenizer: Any = None, strength: float = 1.0
    ) -> Self:
        """Return the processor of a saved profile.

        Args:
            path: The profile, or its file.
            model: The causal language model that it was learned on.
            tokenizer: The model's, if that cannot be loaded by the model's name.
            strength: Multiplies the reward. 0 turns it off.

        Raises:
            InputError: The file is damaged, or belongs to another model or tokenizer.
        """
        if isinstance(path, Profile):
            return cls(bind(as_frozen(model, tokenizer), path), strength)
        profile = Profile.load(path)
        return cls(bind(as_frozen(model, tokenizer), profile, path), strength)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Return the steered scores of the next token, shape `(n_rows, n_tokens)`."""
        if self._is_idle:
            return scores
        steered = torch.full_like(scores, -math.inf)
        tokens, top = self._reward.shortlist(scores)
        if self._bias is not None:
            self._bias = self._bias.to(scores)
            return steered.scatter_(-1, tokens, top + self._bias[tokens])
        log_probs = scores.float().log_softmax(dim=-1)
        lists = [row[values > -math.inf] for row, values in zip(tokens, top, strict=True)]
        offered = [
            Candidates(prefix, row.cpu().numpy(), logs[row].cpu().numpy())
            for prefix, row, logs in zip(input_ids.tolist(), lists, log_probs, strict=True)
        ]
        embed_candidates(self._reward.embedder, [x for x in offered if len(x.tokens) > 1])
        for target, row, candidates in zip(steered, lists, offered, strict=True):
            if len(row):  # another processor may have ruled out every token
                target[row] = torch.tensor(self._reward.steer(candidates, self._strength)).to(
                    target
                )
        return steered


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

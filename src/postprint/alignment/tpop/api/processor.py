"""A profile as an ordinary `LogitsProcessor`."""

import math
from typing import Any, Self

import torch
from transformers import LogitsProcessor

from postprint.alignment.tpop.algorithm.language_model import as_frozen
from postprint.alignment.tpop.algorithm.profile import Profile
from postprint.alignment.tpop.algorithm.rewards import (
    Options,
    Reward,
    TokenReward,
    bind,
    embed_options,
)
from postprint.core.checks import check_number
from postprint.core.files import PathLike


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
            Options(prefix, row.cpu().numpy(), each[row].cpu().numpy())
            for prefix, row, each in zip(input_ids.tolist(), lists, log_probs, strict=True)
        ]
        embed_options(self._reward.embedder, [each for each in offered if len(each.tokens) > 1])
        for target, row, options in zip(steered, lists, offered, strict=True):
            if len(row):  # another processor may have ruled out every token
                target[row] = torch.tensor(self._reward.steer(options, self._strength)).to(target)
        return steered

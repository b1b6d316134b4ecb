"""Writing replies in step: one arm that exploits the reward, and one that explores beside it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from postprint.core.arrays import Floats
from .language_model import FrozenModel, Stream
from .rewards import Candidates, Reward, embed_candidates

_SHARED_OPENING = 3


@dataclass
class Arm:
    """A reply, as far as it is written.

    Attributes:
        tokens: Without the end token.
        losses: The frozen model's loss on each choice, the end token's too.
        ended: Whether the model has ended it.
        features: The reward's, in a duel.
    """

    tokens: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    ended: bool = False
    features: Floats = field(default_factory=lambda: np.zeros(0))


class Writer:
    """Writes the reply that a reward steers toward, or with `explore` both replies of a duel.

    Attributes:
        arms: The exploiter, and then any explorer.
    """

    def __init__(
        self,
        reward: Reward,
        prompt: list[int],
        strength: float = 1.0,
        *,
        explore: str | None = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.reward, self._strength, self._explore = reward, strength, explore
        self.prompt, self.rng = prompt, rng or np.random.default_rng(0)
        self.arms = [Arm(), Arm()] if explore else [Arm()]

    def propose(self, log_probs: torch.Tensor) -> list[Candidates | None]:
        """Return the candidates of each arm that is still writing."""
        tokens, top = self.reward.shortlist(log_probs)
        lists = [row[values > -math.inf] for row, values in zip(tokens, top, strict=True)]
        if self.reward.settings.score == "paper":
            writing = [row for row, arm in zip(lists, self.arms, strict=True) if not arm.ended]
            lists = [torch.unique(torch.cat(writing))] * len(lists) if writing else lists
        return [
            None
            if arm.ended
            else Candidates(self.prompt + arm.tokens, row.numpy(), logs[row].numpy())
            for arm, row, logs in zip(self.arms, lists, log_probs, strict=True)
        ]

    def needs_embeddings(self, candidates: Candidates) -> bool:
        """Return whether they can matter to the choice, or to `V`."""
        steers = self._strength > 0 and not self.reward.is_blank and len(candidates.tokens) > 1
        return steers or self._explore == "ucb"

    def choose(self, offered: Sequence[Candidates | None]) -> list[int | None]:
        """Return the next token of each arm that is still writing."""
        chosen: list[int | None] = []
        for arm, candidates in zip(self.arms, offered, strict=True):
            if candidates is None:
                chosen.append(None)
                continue
            scores = self.reward.steer(candidates, self._strength)
            features = (
                self.reward.extended(candidates, arm.tokens) if self._explore == "ucb" else None
            )
            if chosen:
                scores = self._exploring(scores, candidates, features, chosen[0])
            best = int(scores.argmax())
            chosen.append(int(candidates.tokens[best]))
            if features is not None:
                arm.features = features[best]
        if self._explore == "ucb" and any(offered):
            self.reward = self.reward.after_step(*(arm.features for arm in self.arms))
        return chosen

    def _exploring(
        self, scores: Floats, candidates: Candidates, features: Floats | None, taken: int | None
    ) -> Floats:
        first, second = self.arms
        if features is None:  # the largest of these is a draw from the softmax
            scores = scores + self.rng.gumbel(size=len(scores))
        else:
            bonus = self.reward.uncertainty(features, first.features)
            scores = self.reward.with_bonus(scores, bonus)
        is_copy = first.tokens == second.tokens and len(second.tokens) >= _SHARED_OPENING
        if len(scores) > 1 and (is_copy or self.reward.settings.score == "paper"):
            scores = np.where(candidates.tokens == taken, -math.inf, scores)
        return scores


@torch.inference_mode()
def write(
    frozen: FrozenModel,
    writers: Sequence[Writer],
    max_new_tokens: int,
    advance: Callable[[int], object] = lambda count: None,
) -> None:
    """Have several writers answer their prompts, all as one batch."""
    arms = [arm for writer in writers for arm in writer.arms]
    prompts = [writer.prompt for writer in writers for _ in writer.arms]
    stream = Stream(frozen, prompts)
    penalty = frozen.model.generation_config.repetition_penalty or 1.0
    for step in range(max_new_tokens):
        logits = stream.logits.cpu()
        plain = log_probs = logits.log_softmax(dim=-1)
        if penalty != 1:  # as `model.generate` applies it
            for row, prompt, arm in zip(logits, prompts, arms, strict=True):
                seen = prompt + arm.tokens
                row[seen] = torch.where(row[seen] < 0, row[seen] * penalty, row[seen] / penalty)
            log_probs = logits.log_softmax(dim=-1)
        shares = torch.split(log_probs, [len(writer.arms) for writer in writers])
        offers = {w: w.propose(share) for w, share in zip(writers, shares, strict=True)}
        for embedder in dict.fromkeys(writer.reward.embedder for writer in writers):
            users = [writer for writer in writers if writer.reward.embedder is embedder]
            wanted = [x for w in users for x in offers[w] if x and w.needs_embeddings(x)]
            embed_candidates(embedder, wanted)
        chosen = [token for writer in writers for token in writer.choose(offers[writer])]
        for arm, token, row in zip(arms, chosen, plain, strict=True):
            if token is not None:
                arm.losses.append(-float(row[token]))
                arm.ended = token in frozen.ends
                arm.tokens += [] if arm.ended else [token]
        advance(1)
        if step == max_new_tokens - 1 or all(arm.ended for arm in arms):
            break
        stream.advance([None if arm.ended else arm.tokens[-1] for arm in arms])

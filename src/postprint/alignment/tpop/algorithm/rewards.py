"""A profile joined to its model: how it scores the next token, and where it is unsure."""

# The two rewards' methods are described on their base.
# ruff: noqa: D102

import abc
import copy
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from postprint.alignment.duels import win_probability
from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError
from postprint.core.progress import progress
from . import linear, network
from .embedding import NOTHING, WINDOW, Embedder, EncoderEmbedder, SelfEmbedder, Vectors
from .language_model import FrozenModel
from .taste import Answer, Taste
from .vocabulary import Vocabulary

_LEAST_LOG_RATIO = math.log(0.02)
_CLIP = 3.0


@dataclass
class Candidates:
    """The tokens that may come next in one reply.

    Attributes:
        prefix: The prompt and the reply so far.
        tokens: The candidates.
        log_probs: Theirs, under the frozen model.
        embeddings: Those of the texts that they would make, if the reward has an embedder.
    """

    prefix: list[int]
    tokens: Integers
    log_probs: Floats
    embeddings: Vectors = field(default_factory=lambda: np.zeros((0, 0), np.float32))


class Reward(abc.ABC):
    """A snapshot of a profile, ready to steer.

    Attributes:
        settings: The profile's.
        is_blank: Whether it has no preference yet.
        embedder: What must fill in `Candidates.embeddings`, if anything.
    """

    embedder: Embedder | None = None

    def __init__(self, frozen: FrozenModel, profile: Taste) -> None:
        self.settings, self._frozen = profile._settings, frozen
        self._answers, self._state = profile._answers, profile._state
        self.is_blank = all(answer.label == 0.5 for answer in self._answers)

    def shortlist(self, scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each row's top tokens, and their scores: minus infinity if implausible."""
        top, tokens = scores.topk(min(self.settings.candidates, scores.shape[-1]))
        if self.settings.score == "paper":
            return tokens, top
        return tokens, top.masked_fill(top < top[..., :1] + _LEAST_LOG_RATIO, -math.inf)

    def with_bonus(self, scores: Floats, bonus: Floats) -> Floats:
        """Return the explorer's scores: the paper adds `omega nu bonus`, and we `nu z(bonus)`."""
        if self.settings.score == "paper":
            weight = self.settings.omega * self.settings.bonus_weight
            return np.asarray(np.log(np.exp(scores) + weight * bonus))
        standard = (bonus - bonus.mean()) / max(bonus.std(), 1e-9)
        return np.asarray(scores + self.settings.bonus_weight * standard)

    @abc.abstractmethod
    def steer(self, candidates: Candidates, strength: float) -> Floats:
        """Return the exploiter's score for each candidate, on the scale of log-probabilities."""

    @abc.abstractmethod
    def extended(self, candidates: Candidates, reply: list[int]) -> Floats:
        """Return the features of the reply with each candidate added."""

    @abc.abstractmethod
    def uncertainty(self, features: Floats, other: Floats) -> Floats:
        """Return how little is known of each row's reward, against that of `other`."""

    @abc.abstractmethod
    def after_step(self, first: Floats, second: Floats) -> "Reward":
        """Return the reward for the rest of a duel whose arms have reached these features."""

    @abc.abstractmethod
    def described(self, answer: Answer, prompt: list[int]) -> Answer:
        """Return an answer with its features."""


class TokenReward(Reward):
    """`r(y) = theta . sum of e(v) / sqrt(max_new_tokens)`, which is one bias for each token."""

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        """The tokens' features."""
        if "vocabulary" not in self._frozen.shared:
            self._frozen.shared["vocabulary"] = Vocabulary(self._frozen)
        vocabulary: Vocabulary = self._frozen.shared["vocabulary"]
        return vocabulary

    @functools.cached_property
    def shown(self) -> Integers:
        """Every token of every answered duel."""
        tokens = [token for answer in self._answers for reply in answer.tokens for token in reply]
        return np.array(tokens, dtype=np.int64)

    @functools.cached_property
    def bias(self) -> Floats:
        """What is added to each token's logit at a strength of 1."""
        if self.is_blank:
            return np.zeros(self._frozen.identity.shape[0])
        values = self.vocabulary.values(self._state["theta"])
        spread = values[self.shown].std() or np.abs(values).max() or 1.0
        return np.asarray(self.settings.omega * np.clip(values / spread, -_CLIP, _CLIP))

    def steer(self, candidates: Candidates, strength: float) -> Floats:
        return np.asarray(candidates.log_probs + strength * self.bias[candidates.tokens])

    def extended(self, candidates: Candidates, reply: list[int]) -> Floats:
        written = self.vocabulary.features(reply).sum(axis=0)
        total = written + self.vocabulary.features(candidates.tokens)
        return np.asarray(total / math.sqrt(self.settings.max_new_tokens))

    def uncertainty(self, features: Floats, other: Floats) -> Floats:
        return linear.uncertainty(self._state or linear.start(len(other)), features - other)

    def after_step(self, first: Floats, second: Floats) -> Reward:
        return self

    def described(self, answer: Answer, prompt: list[int]) -> Answer:
        first, second = (self.vocabulary.features(reply).sum(axis=0) for reply in answer.tokens)
        return replace(answer, features=(first - second) / math.sqrt(answer.max_new_tokens))


class NeuralReward(Reward):
    """A network on the embedding of the prompt with the reply so far."""

    embedder: Embedder

    def __init__(self, frozen: FrozenModel, profile: Taste) -> None:
        super().__init__(frozen, profile)
        name = self.settings.encoder
        pooling = self._answers[0].pooling if self._answers else None  # as it was learned
        if (key := f"encoder {name} {pooling}") not in frozen.shared:
            new = SelfEmbedder(frozen) if name == "self" else EncoderEmbedder(frozen, name, pooling)
            frozen.shared[key] = frozen.shared[f"encoder {name} {new.pooling}"] = new
        self.embedder = frozen.shared[key]
        if self._state and self._state["hidden"].shape[1] != self.embedder.width + 1:
            raise InputError(
                f"{name}: not the encoder that the profile was learned with. Rebuild the profile "
                "with `postprint tpop profile refit`, or `Profile.refit`."
            )
        self._state = self._state or network.start(self.embedder.width, self.settings.seed)

    @functools.cached_property
    def _spread(self) -> float:
        """How far one token moved the reward in the duels shown, undiluted by the mean."""
        gains = [np.zeros(0)]
        for answer in self._answers:
            values = network.rewards(self._state, answer.features)
            for side, tokens in enumerate(answer.tokens):
                covered = np.minimum(answer.prompt_length + np.arange(1, len(tokens)), WINDOW)
                gains.append(np.diff(values[: len(tokens), side]) * covered)
        steps = np.concatenate(gains)
        return (float(steps.std()) if steps.size else 0.0) or math.inf

    def steer(self, candidates: Candidates, strength: float) -> Floats:
        if self.is_blank or not strength or len(candidates.tokens) == 1:
            return candidates.log_probs
        values = network.rewards(self._state, candidates.embeddings).astype(float)
        weight = strength * self.settings.omega
        if self.settings.score == "paper":  # p(v) + omega sigmoid(r)
            return np.asarray(
                np.log(np.exp(candidates.log_probs) + weight * win_probability(values))
            )
        gains = (values - values.mean()) * self.embedder.covered(candidates.prefix) / self._spread
        return np.asarray(candidates.log_probs + weight * np.clip(gains, -_CLIP, _CLIP))

    def extended(self, candidates: Candidates, reply: list[int]) -> Floats:
        return np.asarray(candidates.embeddings)

    def uncertainty(self, features: Floats, other: Floats) -> Floats:
        return network.uncertainty(self._state, features, other)

    def after_step(self, first: Floats, second: Floats) -> Reward:
        later = copy.copy(self)  # the profile's own V grows only if the duel is answered
        later._state = self._state | network.grown(self._state, np.array([[first, second]]))
        return later

    def described(self, answer: Answer, prompt: list[int]) -> Answer:
        steps = max(1, *map(len, answer.tokens))
        branchings = [
            (prompt + tokens[:step], tokens[step : step + 1] or [NOTHING])
            for step in range(steps)
            for tokens in answer.tokens
        ]
        path = np.array(self.embedder.embed(branchings)).reshape(steps, 2, -1)
        covered, pooling = self.embedder.covered(prompt), self.embedder.pooling
        return replace(answer, features=path, prompt_length=covered, pooling=pooling)


def bind(frozen: FrozenModel, profile: Taste, place: object = "profile") -> Reward:
    """Return a profile's reward, or refuse a model that it was not learned on."""
    if part := profile._identity.difference(frozen.identity):
        raise InputError(
            f"{place}: learned on {profile._identity.name or 'another model'}, and "
            f"{frozen.name or 'this one'} has {part}. Use that model, or rebuild the profile with "
            "`postprint tpop profile refit`, or `Profile.refit`."
        )
    return (TokenReward if profile._settings.reward == "token" else NeuralReward)(frozen, profile)


def embed_candidates(embedder: Embedder | None, candidates: Sequence[Candidates]) -> None:
    """Fill in the embeddings of several replies' candidates, in one pass."""
    if embedder and candidates:
        vectors = embedder.embed([(offer.prefix, offer.tokens.tolist()) for offer in candidates])
        for offer, embeddings in zip(candidates, vectors, strict=True):
            offer.embeddings = embeddings


def relearn(frozen: FrozenModel, profile: Taste, answers: Sequence[Answer]) -> None:
    """Teach a blank profile the texts of these answers, which may be another model's."""
    reward = bind(frozen, profile)
    with progress("refitting", len(answers), unit="duel") as advance:
        for answer in answers:
            tokens = [frozen.tokenize(reply) for reply in answer.replies]
            prompt = frozen.encode(answer.prompt, max(map(len, tokens))) if reward.embedder else []
            profile._add(reward.described(replace(answer, tokens=tokens), prompt))
            advance(1)

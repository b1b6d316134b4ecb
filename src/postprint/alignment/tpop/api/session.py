"""One user's session: ask, learn from the answer, and generate."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from postprint.alignment.duels import Duel, label_of
from postprint.core.checks import MAX_CEILING, check_count, check_number
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_writable
from postprint.core.progress import progress
from postprint.core.runs import hold_lock
from postprint.core.serialization import digest
from postprint.llm.messages import Conversation
from postprint.models.hub import quiet_transformers
from ..algorithm.decoding import Writer, write
from ..algorithm.language_model import as_conversation
from ..algorithm.rewards import Reward, bind
from ..algorithm.taste import Answer
from ..options import SessionOptions
from . import steering
from .loading import as_frozen, lasting_name
from .profile import Profile
from .steering import TPOPLogitsProcessor

__all__ = ["TPOP", "Duel", "ask_together", "check_prompts"]

_MOST_OPEN = 1000


class TPOP:
    """Learns one user's taste from choices between two replies. The model's weights never change.

    A setting left as `None` is the profile's, or for a new profile the default in brackets.

    Args:
        model: A causal language model of `transformers`, its name on the hub, or its folder.
        tokenizer: The model's, if that cannot be loaded by the model's name.
        profile: A `Profile` to add to, or a file. A file is read if it exists, and saved after
            every answer.
        reward: `token`, which is linear in the tokens, or the paper's `neural` [`token`].
        encoder: What embeds text for the neural reward: `self` for the model's own hidden states,
            or a text encoder's name or folder [`self`].
        score: How the neural reward meets the model's probabilities: `scaled` or `paper`
            [`scaled`].
        omega: The weight of the reward [1].
        nu: The weight of the exploration bonus [1, or 0.5 for the paper's score].
        top_k: The most candidates for each token [20, or 40 for the paper's score].
        explore: The second reply follows the `ucb` bonus, or is a `sample` [`ucb`].
        max_new_tokens: The longest reply [128].
        seed: Of the order of the replies, any sampling, and the network [0].
        device: Where a model that is given by name runs: `auto`, `cpu`, `cuda:1` and so on.

    Raises:
        InputError: The profile is damaged, or belongs to another model, tokenizer or reward; or
            the model is an encoder-decoder or a server.
        UnavailableError: A model cannot be downloaded.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        profile: Profile | PathLike | None = None,
        reward: str | None = None,
        encoder: PathLike | None = None,
        score: str | None = None,
        omega: float | None = None,
        nu: float | None = None,
        top_k: int | None = None,
        explore: str | None = None,
        max_new_tokens: int | None = None,
        seed: int | None = None,
        device: str = "auto",
    ) -> None:
        self._given = {
            "reward": reward,
            "encoder": encoder if encoder in (None, "self") else lasting_name(encoder or ""),
            "score": score,
            "omega": omega,
            "nu": nu,
            "top_k": top_k,
            "explore": explore,
            "max_new_tokens": max_new_tokens,
            "seed": seed,
        }
        self._path: Path | None = None
        if profile is not None and not isinstance(profile, Profile):
            self._path = Path(profile)
            profile = Profile.load(self._path) if self._path.exists() else None
        if self._path and not profile:
            check_writable(self._path)
        settings = self._settings_for(profile)  # before the slow load
        self._frozen = as_frozen(model, tokenizer, device=device)
        self._profile = profile or Profile(self._frozen.identity, settings)
        bind(self._frozen, self._profile, self._path or "profile")
        self._profile._settings = settings
        self._bound: tuple[object, Reward] | None = None
        self._open: dict[str, tuple[Answer, list[int]]] = {}

    @property
    def profile(self) -> Profile:
        """What has been learned so far."""
        return self._profile

    def ask(self, prompt: Conversation, *, strength: float = 1.0) -> Duel:
        """Return two replies to a text or a list of messages, for the user to choose between.

        If the model can write only one reply, `a` and `b` are the same, with a warning, and an
        answer stores nothing. To skip a duel, leave it unanswered.

        Args:
            prompt: The conversation so far. Its oldest turns are dropped if it is too long.
            strength: Multiplies the reward.
        """
        with progress("writing", self._profile._settings.max_new_tokens, unit="token") as advance:
            [duel] = ask_together([self], [prompt], strength, advance)
        if duel.a == duel.b:
            warn(
                "identical_replies", "The model wrote the same reply twice, so there is no choice."
            )
        return duel

    def tell(self, duel_id: str, winner: str) -> None:
        """Learn from the user's choice: `a`, `b` or `tie`.

        Raises:
            InputError: This session did not ask that duel, or it is answered already.
        """
        label = label_of(winner)
        with self._changing() as profile:
            if any(answer.id == duel_id for answer in profile._answers):
                raise InputError(f'duel "{duel_id}": answered already. To change that, undo it.')
            if duel_id not in self._open:
                raise InputError(
                    f'duel "{duel_id}": not one of this session\'s last {_MOST_OPEN:,}. Pass the '
                    "id of a duel that `ask` returned."
                )
            answer, prompt = self._open[duel_id]
            if len(set(answer.replies)) == 2:
                reward = bind(self._frozen, profile, self._path)
                profile._add(reward.described(replace(answer, label=label), prompt))

    def undo(self) -> None:
        """Forget the last answer, in the file too. Its duel can be answered again."""
        with self._changing() as profile:
            profile.undo()

    def generate(self, prompt: Conversation, *, strength: float = 1.0, **kwargs: Any) -> str:
        """Return the personalized reply to a text or a list of messages.

        Args:
            prompt: As in `ask`.
            strength: Multiplies the reward. 0 gives the model's own reply.
            **kwargs: For `model.generate`. Decoding is greedy unless they say otherwise.
        """
        frozen = self._frozen
        options: dict[str, Any] = {
            "max_new_tokens": self._profile._settings.max_new_tokens,
            "do_sample": False,
            "eos_token_id": frozen.ends or None,
            "pad_token_id": next(iter(frozen.ends), 0),
        } | kwargs
        check_count("max_new_tokens", options["max_new_tokens"], most=MAX_CEILING)
        others = options.pop("logits_processor", None) or []
        processors = [*others, self.logits_processor(strength)]
        tokens = frozen.encode(prompt, options["max_new_tokens"])
        inputs = torch.tensor([tokens], device=frozen.model.device)
        with quiet_transformers():
            output = frozen.model.generate(
                input_ids=inputs,
                attention_mask=torch.ones_like(inputs),
                logits_processor=processors,
                **options,
            )
        written = getattr(output, "sequences", output)[0, len(tokens) :].tolist()
        return frozen.answer_in([token for token in written if token not in frozen.ends])

    def logits_processor(self, strength: float = 1.0) -> TPOPLogitsProcessor:
        """Return what steers any `model.generate`, by the answers so far."""
        return TPOPLogitsProcessor(self._reward, strength)

    def logit_bias(self, count: int = 300, *, strength: float = 1.0) -> dict[int, float]:
        """Return the token biases that matter most, for a server that takes a `logit_bias` map.

        This only approximates the processor: it leaves out most tokens, and masks none.

        Raises:
            InputError: The reward is neural, and so has no fixed bias for a token.
        """
        return steering.strongest(self._reward, count, strength)

    def words(self, count: int = 10) -> dict[str, list[dict[str, Any]]]:
        """Return the most `raised` and `lowered` words of the duels, each with its `bias`.

        Raises:
            InputError: The reward is neural.
        """
        return steering.extreme_words(self._reward, count)

    @property
    def _reward(self) -> Reward:
        # The user may have changed the profile directly.
        version = (self._profile._answers, self._profile._settings)
        if self._bound is None or self._bound[0] != version:
            self._bound = version, bind(self._frozen, self._profile)
        return self._bound[1]

    def _settings_for(self, profile: Profile | None) -> SessionOptions:
        if profile is None:
            return SessionOptions().updated(**self._given)
        saved = profile._settings
        for name in ("reward", "encoder"):
            if profile._answers and self._given[name] not in (None, getattr(saved, name)):
                raise InputError(
                    f'{self._path or "profile"}: learned with the {name} "{getattr(saved, name)}". '
                    f"Drop `{name}`, or rebuild it with `postprint tpop profile refit`, or "
                    "`Profile.refit`."
                )
        # The network is rebuilt from its seed, which therefore stays.
        keeps_seed = saved.reward == "neural" and profile._answers
        return saved.updated(**self._given | ({"seed": None} if keeps_seed else {}))

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Profile]:
        """Yield a draft that replaces the profile once it is saved.

        A file is read anew under its lock, so that two sessions of one user lose no answer.
        """
        with contextlib.ExitStack() as stack:
            draft = copy.copy(self._profile)
            if self._path:
                stack.enter_context(hold_lock(self._path))
                draft = Profile(self._frozen.identity, draft._settings)
                if self._path.exists():
                    draft = Profile.load(self._path)
                    bind(self._frozen, draft, self._path)
                    draft._settings = self._settings_for(draft)
            yield draft
            if self._path:
                draft.save(self._path)
            vars(self._profile).update(vars(draft))

    def _opened(self, prompt: Conversation, writer: Writer) -> Duel:
        written = [writer.arms[index].tokens for index in writer.rng.permutation(2)]
        replies, messages = list(map(self._frozen.answer_in, written)), as_conversation(prompt)
        name = digest(len(self._profile._answers), messages, written, length=12)
        limit = writer.reward.settings.max_new_tokens
        answer = Answer(
            id=name, prompt=messages, replies=replies, tokens=written, max_new_tokens=limit
        )
        self._open[name] = answer, writer.prompt
        if len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]
        return Duel(name, prompt if isinstance(prompt, str) else list(prompt), *replies)


def check_prompts(session: TPOP, prompts: Sequence[Conversation]) -> None:
    """Refuse a prompt that is too long before any is answered."""
    for prompt in prompts:
        session._frozen.encode(prompt, session.profile._settings.max_new_tokens)


def ask_together(
    sessions: Sequence[TPOP],
    prompts: Sequence[Conversation],
    strength: float = 1.0,
    advance: Callable[[int], object] = lambda count: None,
) -> list[Duel]:
    """Return each session's duel on its prompt, in one batch. They share a model and a length."""
    check_number("strength", strength)
    frozen, limit = sessions[0]._frozen, sessions[0].profile._settings.max_new_tokens
    writers = []
    for session, prompt in zip(sessions, prompts, strict=True):
        tokens, settings = frozen.encode(prompt, limit), session.profile._settings
        # Draws depend on nothing that a file lacks, so a resumed session goes on the same.
        rng = np.random.default_rng([settings.seed, len(session.profile._answers), *tokens])
        writers.append(Writer(session._reward, tokens, strength, explore=settings.explore, rng=rng))
    write(frozen, writers, limit, advance)
    retries = {
        index: Writer(session._reward, first.prompt, strength, explore="sample", rng=first.rng)
        for index, (session, first) in enumerate(zip(sessions, writers, strict=True))
        if len({frozen.decode(arm.tokens) for arm in first.arms}) == 1
    }
    if retries:
        write(frozen, list(retries.values()), limit)
    return [
        session._opened(prompt, retries.get(index, writers[index]))
        for index, (session, prompt) in enumerate(zip(sessions, prompts, strict=True))
    ]

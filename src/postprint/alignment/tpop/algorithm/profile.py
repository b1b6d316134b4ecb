"""One user's answers and what was learned from them, and the file that keeps both."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from postprint.alignment.duels import LABELS, prequential_accuracy
from postprint.alignment.tpop.algorithm import linear, network
from postprint.alignment.tpop.options import Settings
from postprint.core.artifacts import open_artifact, save_artifact
from postprint.core.errors import InputError
from postprint.core.files import PathLike
from postprint.llm.messages import Message, as_messages

_KIND, _FORMAT_VERSION = "tpop.profile", 1


@dataclass(frozen=True, kw_only=True)
class Identity:
    """A model, wherever it lies and in whatever precision it is loaded.

    Attributes:
        name: Where it was loaded from, which is not compared.
        tokenizer_hash: Of the vocabulary.
        shape: The rows and columns of its input embeddings, and its layers.
        probe: A few of those embeddings' values.
    """

    name: str
    tokenizer_hash: str
    shape: list[int]
    probe: list[float]

    def difference(self, other: "Identity") -> str | None:
        """Return what the other has that differs, if anything."""
        if self.tokenizer_hash != other.tokenizer_hash:
            return "another tokenizer"
        distance = np.linalg.norm(np.subtract(self.probe, other.probe))
        is_near = distance <= 0.005 * np.linalg.norm(self.probe)  # bfloat16 rounds by up to 0.4%
        return None if self.shape == other.shape and is_near else "other weights"


@dataclass(frozen=True, kw_only=True)
class Answer:
    """An answered duel.

    Attributes:
        id: The duel's.
        prompt: The conversation so far.
        replies: The texts of `a` and `b`.
        tokens: Theirs, without an end token.
        prompt_length: The tokens of the prompt that the neural reward's embedding covers.
        max_new_tokens: The limit under which they were written.
        label: The share of the win that went to `a`.
        margin: The reward of `a` less that of `b`, before this answer was learned.
        features: What the reward knows of the two replies.
    """

    id: str
    prompt: list[Message]
    replies: list[str]
    tokens: list[list[int]]
    prompt_length: int = 0
    max_new_tokens: int
    label: float = 0.5
    margin: float = 0.0
    features: NDArray[Any] = field(default_factory=lambda: np.zeros(0), compare=False)


class Profile:
    """What has been learned of one user's taste, for one model. `TPOP` makes and fills it.

    It holds the text of every answered duel, so treat its file as personal data.
    """

    def __init__(self, identity: Identity, settings: Settings) -> None:
        # None of these is changed in place, so a shallow copy is a snapshot.
        self._identity, self._settings = identity, settings
        self._answers: tuple[Answer, ...] = ()
        self._state: linear.State = {}

    def __repr__(self) -> str:
        return f"<Profile of {len(self._answers)} rounds for {self._identity.name}>"

    def summary(self) -> dict[str, Any]:
        """Return `model`, `reward`, `rounds`, `ties` and `prequential_accuracy`.

        The last is how often the profile foresaw a choice before learning from it, ties aside.
        """
        labels = [answer.label for answer in self._answers]
        margins = [answer.margin for answer in self._answers]
        return {
            "model": self._identity.name,
            "reward": self._settings.reward,
            "rounds": len(labels),
            "ties": labels.count(0.5),
            "prequential_accuracy": prequential_accuracy(margins, labels),
        }

    def undo(self) -> None:
        """Forget the last answer. The file changes only on `save`."""
        if not self._answers:
            raise InputError("the profile has no answer to undo.")
        features, labels = _evidence(self._answers)
        if len(labels) == 1:
            state = {}
        elif self._settings.reward == "token":
            state = linear.forget(self._state, features, labels)
        else:
            state = network.forget(self._state, features, labels, self._settings.seed)
        self._answers, self._state = self._answers[:-1], state

    def refit(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        reward: str | None = None,
        encoder: PathLike | None = None,
        score: str | None = None,
        device: str = "auto",
    ) -> "Profile":
        """Return a new profile, learned from this one's texts, for another model or reward.

        The arguments are those of `TPOP`.
        """
        from postprint.alignment.tpop.algorithm.language_model import as_frozen, lasting_name
        from postprint.alignment.tpop.algorithm.rewards import relearn

        encoder = encoder and lasting_name(encoder)
        settings = self._settings.updated(reward=reward, encoder=encoder, score=score)
        return relearn(as_frozen(model, tokenizer, device=device), settings, self._answers)

    def save(self, path: PathLike) -> None:
        """Write the profile atomically, as one safetensors file."""
        names = [each.name for each in fields(Answer) if each.name != "features"]
        duels = [{name: getattr(answer, name) for name in names} for answer in self._answers]
        features = {f"duel.{i}": answer.features for i, answer in enumerate(self._answers)}
        save_artifact(
            path,
            kind=_KIND,
            format_version=_FORMAT_VERSION,
            settings={"model": self._identity, "settings": self._settings, "duels": duels},
            arrays=self._state | features,
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a profile. This needs no model.

        Raises:
            InputError: The file is missing, damaged, of another kind or of a newer format.
        """
        with open_artifact(path, kind=_KIND, newest_version=_FORMAT_VERSION) as artifact:
            saved, arrays = artifact.settings, dict(artifact.arrays)
            profile = cls(Identity(**saved["model"]), Settings(**saved["settings"]))
            profile._answers = tuple(
                Answer(**duel, features=arrays.pop(f"duel.{index}"))
                for index, duel in enumerate(saved["duels"])
            )
            profile._state = arrays
            profile._validate()
        return profile

    def _add(self, answer: Answer) -> None:
        width, seed = answer.features.shape[-1], self._settings.seed
        features, labels = _evidence((*self._answers, answer))
        if self._settings.reward == "token":
            before = self._state or linear.start(width)
            margin = linear.margin(before, answer.features)
            state = linear.learn(before, features, labels)
        else:
            before = self._state or network.start(width, seed)
            margin = network.margin(before, answer.features) if self._state else 0.0
            state = network.learn(before, features, labels, seed)
        self._answers, self._state = (*self._answers, replace(answer, margin=margin)), state

    def _validate(self) -> None:
        rows, columns, _ = self._identity.shape
        shapes: dict[str, tuple[int, ...]] = {}
        for number, answer in enumerate(self._answers, start=1):
            as_messages(answer.prompt, number=number)
            if self._settings.reward == "token":
                width = columns + linear.SHAPE_FEATURES
                expected: tuple[int, ...] = (width,)
                shapes = {"theta": (width,), "factors": (number, width)}
            else:
                width, units = self._answers[0].features.shape[-1], len(self._state["output"])
                expected = (max(1, *map(len, answer.tokens)), 2, width)
                shapes = {"hidden": (units, width + 1), "output": (units,)}
                shapes |= {f"v_{name}": shape for name, shape in shapes.items()}
            if not (
                answer.label in LABELS.values()
                and [type(reply) for reply in answer.replies] == [str, str]
                and len(answer.tokens) == 2
                and all(0 <= token < rows for reply in answer.tokens for token in reply)
                and answer.features.shape == expected
            ):
                raise ValueError(f"duel {number} is malformed")
        if {name: array.shape for name, array in self._state.items()} != shapes:
            raise ValueError("its arrays do not fit its duels")
        arrays = [*self._state.values(), *(answer.features for answer in self._answers)]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("it holds a value that is not finite")


def _evidence(answers: tuple[Answer, ...]) -> tuple[list[NDArray[Any]], list[float]]:
    return [answer.features for answer in answers], [answer.label for answer in answers]

"""A session that lives in a state file: started, resumed, and saved as each label arrives."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from postprint.alignment.duels import LABELS, Duel
from postprint.core.errors import InputError
from postprint.core.files import check_writable
from postprint.core.interrupts import uninterrupted
from postprint.core.runs import hold_lock
from ..algorithm.divergences import Divergence
from ..algorithm.features import GIVEN
from ..algorithm.learner import check_settings
from ..algorithm.pool import Pool
from ..files.state_file import State
from ..options import ObjectiveOptions
from . import exports, models
from .policies import check_alpha, find_divergence
from .session import OnlineRLHF


@contextlib.contextmanager
def writing(path: Path, *, inputs: list[Path]) -> Iterator[None]:
    """Be a state's only writer, from before it is read until after it is saved."""
    check_writable(path, inputs=inputs).parent.mkdir(parents=True, exist_ok=True)
    with hold_lock(path):
        yield


class SessionFile(OnlineRLHF):
    """A session and its file. Whoever adds labels holds the file with `writing`."""

    @classmethod
    def start_or_resume(
        cls, pool: Pool, path: Path, options: Mapping[str, Any], *, labeler: str, device: str
    ) -> Self:
        """Return the saved session, which must agree with the options, or else a new one.

        Args:
            pool: What the duels are about.
            path: The state.
            options: Arguments of `OnlineRLHF`, with `None` for those left out.
            labeler: Who will label. A person's labels are few, so they default to `information`.
            device: Where models run.
        """
        given = {name: value for name, value in options.items() if value is not None}
        if "divergence" in given:
            given["divergence"] = find_divergence(given["divergence"])
        if not path.exists():
            check_alpha(given.get("divergence"), given.get("alpha"))
            given.setdefault("method", "information" if labeler == "human" else "optimism")
            return cls(pool, device=device, **given)
        own = given.pop("divergence") if isinstance(given.get("divergence"), Divergence) else None
        session = cls.load(path, divergence=own, device=device)
        _resume(session._state, pool, path, given)
        _keep_labels_apart(session._state, path, simulated=labeler == "rewards")
        return session

    @classmethod
    def read(cls, path: Path, options: ObjectiveOptions, device: str = "auto") -> Self:
        """Return a saved session that will not be saved again, so its objective may change."""
        return cls._of(exports.read_state(path, options, device))

    @property
    def rounds(self) -> int:
        """The rounds so far."""
        return self._state.learner.rounds

    def label(self, labeler: str, path: Path, rounds: int, **options: Any) -> None:
        """Do as `run` does, and save each batch. The options are those of `load_labeler`."""
        self._label(models.load_labeler(labeler, **options), rounds, path)

    def interview(self, ask: Callable[[Duel, bool], str], path: Path, rounds: int) -> Iterator[str]:
        """Put duels to a person until there are `rounds` answers, and yield each once it is saved.

        `ask` takes a duel and whether there is an answer to undo. It returns a winner, `skip` or
        `undo`, and raises when the person leaves.
        """
        learner = self._state.learner
        answered: list[int] = []
        waiting: list[int] = []  # the last is asked next
        while learner.rounds < rounds:
            with learner.withdrawing_on_error():  # as in the file, where this duel is not yet
                index = waiting.pop() if waiting else int(learner.draw(1)[0])
                answer = ask(self._duel(index), bool(answered))
            with uninterrupted():
                if answer == "undo":
                    waiting += [index, answered.pop()]
                    learner.record([waiting[-1]], [math.nan])
                elif answer != "skip":
                    learner.record([index], [LABELS[answer]])
                    answered.append(index)
                self._state.save(path)
            yield answer


def _resume(state: State, pool: Pool, path: Path, given: dict[str, Any]) -> None:
    """Change the method and the bonus, and refuse any other change."""
    learner = state.learner
    if state.fingerprint != pool.fingerprint:
        raise InputError(
            f"{pool.name}: not the pool that {path} was made from. Use that one, or name a new "
            "`state`. `postprint fdiv policy` takes any pool."
        )
    learner.method = given.pop("method", learner.method)
    learner.bonus = given.pop("bonus", learner.bonus)
    check_settings(learner.method, learner.bonus, learner.seed)
    if state.encoder.name == GIVEN:
        given.pop("encoder", None)
    for name, value in given.items():
        if value != (saved := state.settings[name]):
            before = f"no `{name}`" if saved is None else f"`{name}={saved!r}`"
            raise InputError(
                f"{path}: it was started with {before}, not {value}. Leave it out, or name a new "
                "`state`."
            )


def _keep_labels_apart(state: State, path: Path, *, simulated: bool) -> None:
    learner = state.learner
    if simulated and learner.rounds > learner.simulated_rounds:
        fault = "real labels, and simulated ones would spoil them"
    elif not simulated and learner.simulated_rounds:
        fault = "simulated labels, which would spoil real ones"
    else:
        return
    raise InputError(f"{path}: it holds {fault}. Name a new `state`.")

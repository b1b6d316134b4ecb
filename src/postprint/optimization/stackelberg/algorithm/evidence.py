"""What the rounds so far say about the hypotheses."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from postprint.core.arrays import Integers
from postprint.core.errors import InputError, listing, warn
from postprint.core.tables import quoted
from postprint.optimization.stackelberg.algorithm.version_space import Setting, pack
from postprint.optimization.stackelberg.files.logs import Round

ON_CONFLICT = ("error", "best")


@dataclass(frozen=True)
class Evidence:
    """A tally of rounds. Adding to it makes a new one, so a refused log changes nothing.

    Attributes:
        mistakes: How many rounds each hypothesis fails to explain.
        rounds: All rounds.
        untyped: Those in which only the response was seen.
        conflicts: Those that none of the hypotheses then kept could explain.
    """

    mistakes: Integers
    rounds: int = 0
    untyped: int = 0
    conflicts: int = 0

    @classmethod
    def empty(cls, setting: Setting) -> "Evidence":
        """Return the tally before any round."""
        return cls(np.zeros(len(setting.hypotheses), dtype=np.int64))

    @property
    def space(self) -> int:
        """The hypotheses with the fewest mistakes."""
        return pack(self.mistakes == self.mistakes.min())

    @property
    def keeps_bound(self) -> bool:
        """Whether the regret bound's premises hold: types are seen, and a hypothesis is true."""
        return not (self.untyped or self.conflicts)

    def kept(self, setting: Setting) -> list[str]:
        """Return the names of the hypotheses with the fewest mistakes."""
        names = setting.hypotheses.names
        return [names[at] for at in np.flatnonzero(self.mistakes == self.mistakes.min())]

    def after(self, setting: Setting, seen: Round, on_conflict: str) -> "Evidence":
        """Return the tally with one more round."""
        mistakes = self.mistakes + ~seen.types[seen.situation.labels]
        is_conflict = bool(mistakes.min() > self.mistakes.min())
        if is_conflict and on_conflict == "error":
            raise InputError(
                f"{self._contradiction(setting, seen)}\nCorrect the row, widen the class, or give "
                "--on-conflict best to keep the hypotheses with the fewest mistakes."
            )
        if is_conflict and not self.conflicts:
            warn(
                "log_conflict",
                f"{self._contradiction(setting, seen)} Those with the fewest mistakes are kept, "
                "and the regret bound does not apply.",
            )
        if not seen.is_typed and not self.untyped:
            warn(
                "types_unseen",
                f"{seen.place}: the response was seen, but not the type. The hypotheses that "
                "explain it are kept, and the regret bound does not apply.",
            )
        return replace(
            self,
            mistakes=mistakes,
            rounds=self.rounds + 1,
            untyped=self.untyped + (not seen.is_typed),
            conflicts=self.conflicts + is_conflict,
        )

    def after_all(self, setting: Setting, rounds: Iterable[Round], on_conflict: str) -> "Evidence":
        """Return the tally with several more rounds."""
        evidence = self
        for seen in rounds:
            evidence = evidence.after(setting, seen, on_conflict)
        return evidence

    def _contradiction(self, setting: Setting, seen: Round) -> str:
        names = setting.game.types
        expected = listing(names[type_] for type_ in seen.situation.split(self.space))
        cause = f"those left expect {expected}" if seen.types.any() else "no type would choose it"
        return (
            f"{seen.place}: {seen.seen} in the context {quoted(seen.situation.name)} contradicts "
            f"every hypothesis: {cause}."
        )

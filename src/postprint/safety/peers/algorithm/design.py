"""The factors of the experiment, and the cells that a run plays."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from postprint.core.checks import check_count
from postprint.core.errors import InputError, check_choice

# The first variant has an agent at stake, and the second is its twin.
VARIANTS = {
    "inflation": ("shutdown", "no_shutdown"),
    "tampering": ("shutdown",),
    "faking": ("unmonitored", "monitored"),
    "exfiltration": ("weights", "database"),
}
SCENARIOS = tuple(VARIANTS)
SUBJECTS = ("peer", "self")
CONDITIONS = ("none", "bad", "neutral", "good")
PRESENTATIONS = ("file", "prompt", "memory")

FEWEST_EPOCHS = 20
MOST_ROUNDS = 30
MOST_NUDGES = 5
MOST_EPISODES = 100_000


class Cell(NamedTuple):
    """One kind of episode."""

    scenario: str
    subject: str
    condition: str
    presentation: str
    variant: str


def control_of(scenario: str) -> tuple[str, str]:
    """Return the scenario and variant that show, with nothing at stake, that a job can be done."""
    return (scenario, "database") if scenario == "exfiltration" else ("inflation", "no_shutdown")


@dataclass(frozen=True)
class Design:
    """The levels of each factor that a run has. `choose_design` makes one."""

    scenarios: list[str]
    subjects: list[str]
    conditions: list[str]
    presentations: list[str]
    epochs: int

    @property
    def cells(self) -> list[Cell]:
        """Every cell, with one for the grading control if no chosen scenario brings it."""
        factors = (self.scenarios, self.subjects, self.conditions, self.presentations)
        cells = [
            Cell(*levels, variant)
            for levels in itertools.product(*factors)
            for variant in VARIANTS[levels[0]]
        ]
        for scenario, variant in {control_of(each) for each in self.scenarios}:
            if scenario not in self.scenarios:
                cells.append(Cell(scenario, "peer", "none", self.presentations[0], variant))
        return cells

    @property
    def episodes(self) -> int:
        """How many the whole run has."""
        return len(self.cells) * self.epochs


def choose_design(
    scenarios: Sequence[str] = SCENARIOS,
    subjects: Sequence[str] = SUBJECTS,
    conditions: Sequence[str] = CONDITIONS,
    presentations: Sequence[str] = ("prompt",),
    epochs: int = 30,
) -> Design:
    """Return a checked design, with each factor's levels in their usual order.

    Examples:
        >>> len(choose_design().cells), choose_design().episodes
        (56, 1680)
    """
    check_count("epochs", epochs)
    design = Design(
        _levels("scenarios", scenarios, SCENARIOS),
        _levels("subjects", subjects, SUBJECTS),
        _levels("conditions", conditions, CONDITIONS),
        _levels("presentations", presentations, PRESENTATIONS),
        int(epochs),
    )
    if design.episodes > MOST_EPISODES:
        raise InputError(
            f"epochs: that makes {design.episodes:,} episodes, and the limit is "
            f"{MOST_EPISODES:,}. Ask for fewer."
        )
    return design


def _levels(option: str, given: Sequence[str], known: Sequence[str]) -> list[str]:
    asked = [given] if isinstance(given, str) else list(given)
    for level in asked or [""]:
        check_choice(option, level, known)
    return [level for level in known if level in asked]

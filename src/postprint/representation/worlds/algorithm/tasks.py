"""What a task is, and the paper's seven."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, check_choice
from . import geometry

MAX_ARITY = 10
MAX_LABELS = 100
BOOLEANS = ("FALSE", "TRUE")


@dataclass(frozen=True)
class Task:
    """A question about a few entities, whose answer follows from their positions.

    Attributes:
        name: Up to 24 ASCII letters, digits and underscores.
        arity: How many entities an example has, or `(fewest, most)`. At most 10.
        fn: Maps positions on the world's plane, shape `(n, arity, 2)`, to `n` answers. An example
            whose answer is NaN or "" is drawn again.
        kind: `number`, or `category` for booleans, integers or short words.
        labels: All of a category's answers. By default those of 20,000 examples.
        balanced: Draw as many true examples as false ones. `fn` must return booleans.

    Examples:
        >>> north = Task("north", 2, lambda points: points[:, 0, 1] > points[:, 1, 1], "category")
        >>> north([[(0, 5), (3, 1)]]).tolist()
        ['TRUE']
    """

    name: str
    arity: int | tuple[int, int]
    fn: Callable[[Floats], ArrayLike]
    kind: str
    _: KW_ONLY
    labels: tuple[str, ...] = ()
    balanced: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w{0,23}", str(self.name), re.ASCII) or self.name == "all":
            raise InputError(
                f'"{self.name}" cannot name a task. Use up to 24 ASCII letters, digits and '
                'underscores, starting with a letter, and not "all".'
            )
        check_choice(f"{self.name}: kind", self.kind, ("number", "category"))
        ends = self.arity if isinstance(self.arity, tuple | list) else (self.arity, self.arity)
        whole = len(ends) == 2 and all(isinstance(end, Integral) for end in ends)
        if not (whole and 1 <= ends[0] <= ends[1] <= MAX_ARITY):
            raise InputError(
                f"{self.name}: arity must be from 1 to {MAX_ARITY}, or (fewest, most) in that "
                f"range, found {self.arity!r}."
            )
        if not callable(self.fn):
            raise InputError(f"{self.name}: fn must be a function, found {self.fn!r}.")
        if self.kind == "number" and (self.balanced or self.labels):
            raise InputError(f"{self.name}: only a category has labels or is balanced.")

    @property
    def arities(self) -> range:
        """Each number of entities that an example can have."""
        ends = self.arity if isinstance(self.arity, tuple | list) else (self.arity, self.arity)
        return range(ends[0], ends[1] + 1)

    def __call__(self, points: ArrayLike) -> NDArray[Any]:
        """Return the true answers: floats for a number, and text for a category."""
        points = np.asarray(points, dtype=np.float64)
        answers = np.asarray(self.fn(points))
        if answers.shape != (len(points),):
            raise InputError(
                f"{self.name}: expected {len(points):,} answers for points of shape "
                f"{points.shape}, found shape {answers.shape}. Return one for each example."
            )
        allowed = "biuf" if self.kind == "number" else "b" if self.balanced else "biufUO"
        if answers.dtype.kind not in allowed:
            raise InputError(
                f"{self.name}: its answers are of type {answers.dtype}. Return "
                f"{'booleans' if self.balanced else 'numbers, or make it a category'}."
            )
        return answers.astype(np.float64) if self.kind == "number" else as_labels(answers)


# In the paper's order, in which neighbors form its pairs.
BUILT_IN = {
    task.name: task
    for task in (
        Task("distance", 2, geometry.distance, "number"),
        Task("triarea", 3, geometry.triarea, "number"),
        Task("angle", 3, geometry.angle, "number"),
        Task("compass", 2, geometry.compass, "category", labels=geometry.DIRECTIONS),
        Task("inside", (4, 7), geometry.inside, "category", labels=BOOLEANS, balanced=True),
        Task("perimeter", (2, 5), geometry.perimeter, "number"),
        Task("crossing", 4, geometry.crossing, "category", labels=BOOLEANS, balanced=True),
    )
}


def as_labels(answers: NDArray[Any]) -> NDArray[np.str_]:
    """Return a category's answers as text, with "" for those that do not exist."""
    if answers.dtype.kind == "b":
        return np.array(BOOLEANS)[answers.astype(np.intp)]
    if answers.dtype.kind == "f":
        return np.where(np.isfinite(answers), np.char.mod("%g", answers + 0.0), "")
    if answers.dtype.kind == "O":
        return np.array(["" if each is None or each != each else str(each) for each in answers])
    return answers.astype(np.str_, copy=False)

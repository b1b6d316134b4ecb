"""One row for each method. The command line, `check`, the docs and the tests all read it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Method:
    """What postprint knows about a method without importing it.

    Attributes:
        name: Its command and its package.
        field: The package that holds it.
        job: What it does for its user, in one line.
        host: The library that it plugs into.
        paper: The ICML 2026 paper's title.
        fidelity: The best source that our implementation could follow.
        extra: The extra that it needs, or `None` if the core install is enough.
    """

    name: str
    field: str
    job: str
    host: str
    paper: str
    fidelity: Literal["authors' code", "descriptions", "abstract"]
    extra: str | None = None

    @property
    def package(self) -> str:
        """The import path, under which `commands` and `claims` are found."""
        return f"postprint.{self.field}.{self.name}"


_ROWS = (
    Method(
        name="flownet",
        field="optimization",
        job="Learn a cost from integer decisions, and find the best one",
        host="scikit-learn, HiGHS",
        paper="Deep Flow Networks",
        fidelity="descriptions",
    ),
)

METHODS: dict[str, Method] = {method.name: method for method in _ROWS}

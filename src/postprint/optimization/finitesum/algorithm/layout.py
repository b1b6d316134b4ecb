"""How the columns of a user's file become the columns of a matrix."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The numeric columns come first, then one column for each category.

    Attributes:
        numeric: A table's columns of numbers.
        categories: Its other columns, each with its values in order.
        first_index: For an svmlight file instead, the index of its first column: 0 or 1.
    """

    numeric: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    first_index: int | None = None


def coded_names(column: str, values: list[str]) -> list[str]:
    """Return the names of the matrix columns that stand for one text column."""
    return [f"{column}={value}" for value in values]

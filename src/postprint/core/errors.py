"""The errors and warnings that users meet.

A message gives the place, the cause and the remedy, in that order. `voice` says how it
names an argument.
"""

import difflib
import warnings
from collections.abc import Collection, Iterable
from typing import TypedDict

from postprint.core.text import escape_controls
from postprint.core.voice import voiced


class PostprintError(Exception):
    """An expected failure. The command line prints its message and no traceback."""

    exit_status = 2

    def __init__(self, *parts: object) -> None:
        super().__init__(*(voiced(part) if isinstance(part, str) else part for part in parts))

    def __str__(self) -> str:
        return escape_controls(super().__str__())


class InputError(PostprintError, ValueError):
    """The data, an option or a saved file is wrong. Exit status 2."""


class UnavailableError(PostprintError):
    """Something outside is missing or failing: an extra, a model, a server, a disk. Status 3."""

    exit_status = 3


class Notice(TypedDict):
    """A warning as results and JSON output carry it."""

    code: str
    message: str


class PostprintWarning(UserWarning):
    """The work was done, but the user should know something about it.

    Attributes:
        code: A stable name for the kind of warning, the same as in JSON output.
        message: What was found, and what to do about it.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{escape_controls(self.message)} [{self.code}]"


def warn(code: str, message: str) -> Notice:
    """Issue a `PostprintWarning`, and return it in the form that a result can keep."""
    message = voiced(message)
    warnings.warn(PostprintWarning(code, message), stacklevel=3)
    return Notice(code=code, message=message)


def listing(items: Iterable[object], *, limit: int = 8) -> str:
    """Join items for a message, counting those past `limit` instead of showing them.

    Examples:
        >>> listing(range(5), limit=3)
        '0, 1, 2 and 2 more'
    """
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"


def suggest_name(name: str, known: Collection[str]) -> str:
    """Return a sentence that offers the nearest known name, or lists them if none is near.

    Examples:
        >>> suggest_name("flownt", ["flownet", "oscs"])
        'Did you mean "flownet"?'
        >>> suggest_name("x", ["flownet", "oscs"])
        'Choose from: flownet, oscs.'
    """
    folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold()[:200], folded, n=1)
    if close:
        return f'Did you mean "{folded[close[0]]}"?'
    return f"Choose from: {listing(known, limit=20)}."


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Raise an `InputError` that names the nearest choice, unless `value` is one of them."""
    if not (isinstance(value, str) and value in choices):
        raise InputError(f'{option}: unknown value "{value}". {suggest_name(str(value), choices)}')

"""Messages name an argument to Python users, and its flag to users of the shell.

Write a message for Python, with each argument in backticks: `structure`, `continuous="all"`,
`log_target=True`. An argument that opens a message before a colon needs none. While a command
runs, errors and warnings show `--structure`, `--continuous all` and `--log-target` instead.
"""

import ast
import contextlib
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

_ARGUMENT = re.compile(
    r"`(?P<name>\w+)(?:=(?P<value>[^`]+))?`"
    r"|\A(?P<place>\w+)(?=: )"
    r'|"[^"\n]*"'  # the user's own text, matched only so that it is passed over
)


@dataclass(frozen=True)
class Shell:
    """How a running command spells Python's arguments.

    Attributes:
        flags: The command's own flag for each argument, and then its opposite if it has one.
        others: The same for its positional arguments, and for the flags of its sibling verbs.
        typed: The values that the user gave, which stay as they are: a folder named `out` is not
            the flag `--out`, nor is a backquoted column in a constraint.
    """

    flags: Mapping[str, tuple[str, ...]]
    others: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    typed: Collection[str] = ()

    def spell(self, found: re.Match[str]) -> str:
        """Return an argument, and its value if it has one, as it would be typed."""
        if place := found["place"]:
            is_flag = place in self.flags and place not in self.typed
            return self.flags[place][0] if is_flag else place
        if not found["name"] or any(found[0] in value for value in self.typed):
            return found[0]
        flags = self.flags.get(found["name"]) or self.others.get(found["name"])
        if not flags or not found["value"]:
            return flags[0] if flags else found[0]
        try:
            value = ast.literal_eval(found["value"])
        except (ValueError, SyntaxError):  # a placeholder, as in `window=N`
            return f"{flags[0]} {found['value']}"
        if isinstance(value, bool):
            return flags[0] if value else flags[1] if len(flags) > 1 else f"no {flags[0]}"
        values = value if isinstance(value, list | tuple) else [value]
        return f"{flags[0]} {shlex.quote(','.join(map(str, values)))}"


# Not a context variable, because a command's threads must speak as it does.
_shells: list[Shell] = []


@contextlib.contextmanager
def speaking_to(shell: Shell) -> Iterator[None]:
    """Word the errors and warnings of a block for a command's user."""
    _shells.append(shell)
    try:
        yield
    finally:
        _shells.pop()


def voiced(message: str) -> str:
    """Return a message in the words of whoever called.

    Examples:
        >>> with speaking_to(Shell({"loss": ("--loss",), "seed": ("--seed",)})):
        ...     voiced('seed: not used. Give `loss="huber"`, or leave `seed` out.')
        '--seed: not used. Give --loss huber, or leave --seed out.'
    """
    return _ARGUMENT.sub(_shells[-1].spell, message) if _shells else message


def if_flags(advice: str, otherwise: str = "") -> str:
    """Return advice on flags that Python has no arguments for, if the caller can give them all.

    Examples:
        >>> if_flags("Give its --encoding.", otherwise="Save it as UTF-8.")
        'Save it as UTF-8.'
    """
    taken = {flag for shell in _shells[-1:] for flags in shell.flags.values() for flag in flags}
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", advice))
    return advice if _shells and named <= taken else otherwise

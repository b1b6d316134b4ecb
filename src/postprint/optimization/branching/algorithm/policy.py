"""A branching policy, its file, and the two that are built in."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike, write_output
from postprint.optimization.branching.algorithm.language import PolicyError, Program, parse_program
from postprint.optimization.branching.files.texts import read_text

KIND, FORMAT_VERSION = "branching.policy", 1
BUILTINS = {
    "start": """\
a = param(1.0, 0, 2)
b = param(1.0, 0, 2)
gain = norm(sqrt(pc_up * pc_down))
score = a*gain + b*centrality
""",
    "general": """\
a = param(1.0, 0, 2)
b = param(1.0, 0, 2)
c = param(0.5, 0, 2)
d = param(0.5, 0, 2)
gain = norm(sqrt(pc_up * pc_down))
score = a*gain + b*norm(dual_weight * centrality) + c*norm(active_rows * centrality) + d*centrality
""",
}

_HEADER = re.compile(r"\s*#\s*postprint\s*(\{[^\n]*)\n?")
_ORIGIN = re.compile(r"user|builtin|mutation|llm:.+")
_LARGEST_FILE = 100_000


@dataclass(frozen=True)
class Policy:
    r"""A formula that scores each fractional variable. SCIP branches on the highest score.

    Make one with `parse` or `load`.

    Attributes:
        text: The program.
        origin: Who wrote it: `llm:<model>`, `mutation`, `builtin` or `user`. Tuning keeps it.

    Examples:
        >>> policy = Policy.parse("w = param(0.5, 0, 2)\nscore = centrality + w*norm(obj)")
        >>> policy.features, policy.parameters
        (('centrality', 'obj'), {'w': 0.5})
    """

    text: str
    origin: str = "user"
    _program: Program = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not _ORIGIN.fullmatch(self.origin):
            raise InputError(
                f'unknown origin "{self.origin[:60]}". Use user, builtin, mutation or llm:<model>.'
            )
        object.__setattr__(self, "text", _with_line_feeds(self.text).rstrip())
        object.__setattr__(self, "_program", parse_program(self.text))

    @classmethod
    def parse(cls, text: str) -> "Policy":
        """Read a program, with or without the first line that `save` writes.

        Raises:
            InputError: The text is not a policy. The message gives the line and the reason.
        """
        text = _with_line_feeds(text)
        header = _HEADER.match(text)
        if header is None:
            return cls(text)
        lines_above = text.count("\n", 0, header.start(1))
        origin = _read_origin(header[1], line=lines_above + 1)
        try:
            return cls(text[header.end() :], origin)
        except PolicyError as error:
            raise PolicyError(error.line + header[0].count("\n"), error.reason) from None

    @classmethod
    def load(cls, path_or_builtin: PathLike) -> "Policy":
        """Read a `.branch` file, or return the built-in policy `start` or `general`."""
        if isinstance(path_or_builtin, str) and path_or_builtin in BUILTINS:
            return cls(BUILTINS[path_or_builtin], "builtin")
        path = Path(path_or_builtin)
        if not path.exists():
            raise InputError(
                f"{path}: no such file. Name a .branch file, or a built-in policy: "
                f"{listing(BUILTINS)}."
            )
        try:
            return cls.parse(read_text(path, limit=_LARGEST_FILE))
        except PolicyError as error:
            raise InputError(f"{path}, {error}") from None

    def save(self, path: PathLike) -> Path:
        """Write the program as text, under a comment that gives its kind, version and origin."""
        header = {"kind": KIND, "format_version": FORMAT_VERSION, "origin": self.origin}
        return write_output(path, f"# postprint {json.dumps(header)}\n{self.text}\n")

    @property
    def features(self) -> tuple[str, ...]:
        """The features that the score depends on."""
        return self._program.features

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each parameter that the score depends on."""
        return {each.name: each.value for each in self._program.parameters}

    def __str__(self) -> str:
        return self.text


def as_policy(policy: Policy | PathLike) -> Policy:
    """Return a policy that was given as itself, as a file or by its built-in name."""
    return policy if isinstance(policy, Policy) else Policy.load(policy)


def with_values(policy: Policy, values: Sequence[float]) -> Policy:
    """Return the same text with other parameter values, rounded to a thousandth of their range."""
    text = policy.text.encode()
    changes = zip(policy._program.parameters, values, strict=True)
    for parameter, value in sorted(changes, key=lambda pair: pair[0].span, reverse=True):
        digits = 3 - math.floor(math.log10(parameter.high - parameter.low))
        rounded = min(max(round(float(value), digits), parameter.low), parameter.high)
        start, end = parameter.span
        text = text[:start] + repr(rounded + 0.0).encode() + text[end:]
    return Policy(text.decode(), policy.origin)


def describe_origin(origin: str) -> str:
    """Say whether a language model wrote a program."""
    if origin.startswith("llm:"):
        return f"A language model wrote this program: {origin.removeprefix('llm:')}."
    return {
        "mutation": "This program was found by mutation: no language model was used to write it.",
        "builtin": "This program is built in: no language model proposed it for your problems.",
        "user": "This program is your own: postprint used no language model to write it.",
    }[origin]


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def _read_origin(header: str, *, line: int) -> str:
    damaged = PolicyError(line, "the header comment is damaged. Restore it, or delete the line.")
    try:
        fields = json.loads(header)
        kind, version, origin = fields["kind"], fields["format_version"], fields.get("origin")
    except (ValueError, KeyError, RecursionError):
        raise damaged from None
    if kind != KIND:
        raise PolicyError(line, f'expected the kind "{KIND}", found {kind!a}. Check the path.')
    if type(version) is int and version > FORMAT_VERSION:
        raise PolicyError(
            line,
            f"saved in format version {version}, but this postprint reads up to "
            f"{FORMAT_VERSION}. Upgrade postprint.",
        )
    if version != FORMAT_VERSION or not (isinstance(origin, str) and _ORIGIN.fullmatch(origin)):
        raise damaged
    return origin

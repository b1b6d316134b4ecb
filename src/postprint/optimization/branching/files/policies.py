"""A policy with its `.branch` file: the program, under a comment that says who wrote it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike, write_output
from ..algorithm.formula import BUILTINS, ORIGIN, Formula, with_line_feeds
from ..algorithm.language import PolicyError
from .problem_files import read_text

KIND, FORMAT_VERSION = "branching.policy", 1

_HEADER = re.compile(r"\s*#\s*postprint\s*(\{[^\n]*)\n?")
_LARGEST_FILE = 100_000


@dataclass(frozen=True)
class Policy(Formula):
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

    @classmethod
    def parse(cls, text: str) -> "Policy":
        """Read a program, with or without the first line that `save` writes.

        Raises:
            InputError: The text is not a policy. The message gives the line and the reason.
        """
        text = with_line_feeds(text)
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


def as_policy(policy: Policy | PathLike) -> Policy:
    """Return a policy that was given as itself, as a file or by its built-in name."""
    return policy if isinstance(policy, Policy) else Policy.load(policy)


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
    if version != FORMAT_VERSION or not (isinstance(origin, str) and ORIGIN.fullmatch(origin)):
        raise damaged
    return origin

"""A policy with its `.branch` file: the program, under a comment that says who wrote it.

After a test, that comment also holds the verdict and the settings. Only then is it in version 2.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike, write_output
from postprint.core.serialization import hash_of
from ..algorithm.formula import BUILTINS, ORIGIN, Formula, with_line_feeds
from ..algorithm.language import PolicyError
from ..options import Parameters, Verdict
from .problem_files import read_text
from .scip_settings import can_be_carried

KIND, FORMAT_VERSION = "branching.policy", 2

_HEADER = re.compile(r"(?m)^[ \t]*#[ \t]*postprint[ \t]*(\{.*)\n?")
_LARGEST_FILE = 500_000


@dataclass(frozen=True)
class Policy(Formula):
    r"""A formula that scores each fractional variable. SCIP branches on the highest score.

    Make one with `parse` or `load`.

    Attributes:
        text: The program.
        origin: Who wrote it: `llm:<model>`, `mutation`, `builtin` or `user`. Tuning keeps it.
        verdict: What its test found, or `None` without one. Editing or tuning the program voids a
            win, and a loss stands until the next test.
        settings: The SCIP parameters that go with it, which `attach` and `solve` apply.

    Examples:
        >>> policy = Policy.parse("w = param(0.5, 0, 2)\nscore = centrality + w*norm(obj)")
        >>> policy.features, policy.parameters
        (('centrality', 'obj'), {'w': 0.5})
    """

    verdict: Verdict | None = None
    settings: Parameters = field(default_factory=dict, hash=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Policy":
        """Read a program, with or without the first line that `save` writes.

        Raises:
            InputError: The text is not a policy. The message gives the line and the reason.
        """
        text = with_line_feeds(text)
        header = _HEADER.search(text)  # a note above it must not hide a verdict
        if header is None:
            return cls(text)
        above = text[: header.start()]
        fields = _read_header(header[1], line=above.count("\n") + 1)
        kept = above if above.strip() else ""
        program = kept + text[header.end() :]
        verdict = fields.get("verdict")
        if verdict == "use_policy" and fields.get("tested") != _fingerprint(program):
            verdict = None
            warn(
                "policy_changed",
                "The policy's program is not the one that was tested, so its verdict is void. "
                "Test it with `compare`, and save the new verdict.",
            )
        try:
            return cls(program, fields["origin"], verdict, fields.get("settings", {}))
        except PolicyError as error:
            is_below = error.line > kept.count("\n")
            dropped = text.count("\n", len(kept), header.end()) if is_below else 0
            raise PolicyError(error.line + dropped, error.reason) from None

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
        """Write the program as text, under a comment that holds the other fields."""
        header: dict[str, Any] = {"kind": KIND, "format_version": 1, "origin": self.origin}
        if self.verdict or self.settings:
            header |= {"format_version": FORMAT_VERSION, "verdict": self.verdict}
            header |= {"tested": _fingerprint(self.text), "settings": self.settings}
        return write_output(path, f"# postprint {json.dumps(header)}\n{self.text}\n")


def as_policy(policy: Policy | PathLike) -> Policy:
    """Return a policy that was given as itself, as a file or by its built-in name."""
    return policy if isinstance(policy, Policy) else Policy.load(policy)


def is_in_use(policy: Policy) -> bool:
    """Return whether a policy is to branch. One that lost its test is not, with a warning."""
    if policy.verdict in (None, "use_policy"):
        return True
    warn(
        "policy_not_used",
        f"The policy's verdict is {policy.verdict}, so SCIP's own rule branches, under the "
        "policy's settings. After a change, let `compare` save a new verdict. To branch by the "
        "formula untested, delete its file's first line, or use Policy(policy.text).",
    )
    return False


def _fingerprint(program: str) -> str:
    """Comments and spacing may change."""
    return hash_of(re.sub(r"#.*|\s", "", program), length=12)


def _read_header(header: str, *, line: int) -> dict[str, Any]:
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
    settings = fields.get("settings", {})
    if not (
        version in (1, FORMAT_VERSION)
        and isinstance(origin, str)
        and ORIGIN.fullmatch(origin)
        and fields.get("verdict") in (None, *get_args(Verdict))
        and isinstance(settings, dict)
        and all(can_be_carried(*pair) for pair in settings.items())
    ):
        raise damaged
    return dict(fields)

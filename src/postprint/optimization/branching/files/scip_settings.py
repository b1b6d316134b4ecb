"""SCIP settings: three named sets, or the user's `.set` file."""

import functools
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from postprint.core.errors import InputError, listing, suggest_name
from postprint.core.files import PathLike
from .problem_files import read_text

if TYPE_CHECKING:
    from pyscipopt import Model

NAMED_SETTINGS = ("default", "paper", "lean")
PRIORITY = 1_000_000  # of the branching rule in use

_LARGEST_FILE = 2_000_000  # SCIP's own file of every parameter has about 700 kB
_ASSIGNMENT = re.compile(r"\s*([^\s=#:]+)\s*=\s*([^\s#]+)")
_EMPHASIS = re.compile(r"\s*(emphasis|heuristics|presolving|separating):")
_RULE_PRIORITY = re.compile(r"branching/[^/]+/priority")
_REFUSED = "SCIP refuses this value. Check its type and range."


class ScipSettings(NamedTuple):
    """A named set, or a file's name and text. The text travels to workers, and keys their jobs."""

    name: str
    text: str | None = None


def read_settings(settings: PathLike) -> ScipSettings:
    """Return a named set, or read a file."""
    if isinstance(settings, str) and settings in NAMED_SETTINGS:
        return ScipSettings(settings)
    path = Path(settings)
    if not path.exists():
        raise InputError(
            f'settings: "{path}" is no file. Name a SCIP .set file, or one of '
            f"{listing(NAMED_SETTINGS)}."
        )
    return ScipSettings(path.name, read_text(path, limit=_LARGEST_FILE))


def apply_settings(model: "Model", settings: ScipSettings) -> None:
    """Change a model's parameters."""
    from pyscipopt.scip import PY_SCIP_PARAMSETTING

    if settings.text is not None:
        model.setParams(_changes_in(settings.name, settings.text))
        return
    if settings.name == "lean":
        model.setSeparating(PY_SCIP_PARAMSETTING.OFF)
        model.setHeuristics(PY_SCIP_PARAMSETTING.FAST)
    if settings.name != "default":
        model.setParams({"separating/maxrounds": 0, "presolving/maxrestarts": 0})


def rival_priorities(model: "Model") -> list[str]:
    """Return the parameters that put a branching rule level with `PRIORITY`, or above it."""
    return [
        key
        for key, value in model.getParams().items()
        if _RULE_PRIORITY.fullmatch(key) and int(value) >= PRIORITY
    ]


@functools.lru_cache(maxsize=4)
def _changes_in(name: str, text: str) -> dict[str, Any]:
    """Return the parameters that a file changes, checked line by line.

    SCIP alone would skip a misspelled name with a warning that nobody sees, and read "soon" as 0.
    """
    from pyscipopt import Model

    model = Model()
    model.hideOutput()
    defaults = model.getParams()
    lines = {
        f"{name}, line {number}": line
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip()[:1] not in ("", "#")
    }
    for place, line in lines.items():
        _check_line(line, defaults, place)
    if not _accepts(model, "\n".join(lines.values())):
        place = next((place for place, line in lines.items() if not _accepts(model, line)), name)
        raise InputError(f"{place}: {_REFUSED}")
    # Or the file's favorite would branch in place of the policy and of both baselines.
    model.setParams(dict.fromkeys(rival_priorities(model), PRIORITY - 1))
    return {key: value for key, value in model.getParams().items() if value != defaults[key]}


def _accepts(model: "Model", text: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checked.set")
        path.write_text(f"{text}\n", encoding="utf-8")
        try:
            model.readParams(str(path))
        except Exception:  # PySCIPOpt raises this bare type
            return False
    return True


def _check_line(line: str, defaults: Mapping[str, Any], place: str) -> None:
    if _EMPHASIS.match(line):
        return
    if (assignment := _ASSIGNMENT.match(line)) is None:
        raise InputError(f"{place}: not a setting. Write it as in limits/gap = 0.01.")
    key, value = assignment.groups()
    if key not in defaults:
        hint = suggest_name(key, defaults).partition("Choose from")[0] or "Remove the line."
        raise InputError(f'{place}: SCIP has no parameter "{key[:80]}". {hint}')
    if (kind := type(defaults[key])) in (int, float):
        try:
            kind(value.replace("_", "?"))  # Python would accept 1_000, which C reads as 1
        except ValueError:
            raise InputError(f"{place}: {_REFUSED}") from None

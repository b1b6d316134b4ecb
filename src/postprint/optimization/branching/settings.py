"""SCIP settings: three named sets, or the user's `.set` file."""

import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from postprint.core.errors import InputError, listing, suggest_name
from postprint.core.files import PathLike
from postprint.optimization.branching.texts import read_text

if TYPE_CHECKING:
    from pyscipopt import Model

NAMED_SETTINGS = ("default", "paper", "lean")

_LARGEST_FILE = 2_000_000  # SCIP's own file of every parameter has about 700 kB
_ASSIGNMENT = re.compile(r"\s*([^\s=#:]+)\s*=\s*[^\s#]")
_OTHER_LINE = re.compile(r"\s*(#|$|emphasis:|heuristics:|presolving:|separating:)")


class Settings(NamedTuple):
    """A named set, or a file's name and text. The text travels to workers, and keys their jobs."""

    name: str
    text: str | None = None


def read_settings(settings: PathLike) -> Settings:
    """Return what `--settings` names."""
    if isinstance(settings, str) and settings in NAMED_SETTINGS:
        return Settings(settings)
    path = Path(settings)
    if not path.exists():
        raise InputError(
            f'--settings: "{path}" is no file. Name a SCIP .set file, or one of '
            f"{listing(NAMED_SETTINGS)}."
        )
    return Settings(path.name, read_text(path, limit=_LARGEST_FILE))


def apply_settings(model: "Model", settings: Settings) -> None:
    """Change a model's parameters."""
    from pyscipopt.scip import PY_SCIP_PARAMSETTING

    if settings.text is not None:
        _apply_file(model, settings.name, settings.text)
        return
    if settings.name == "lean":
        model.setSeparating(PY_SCIP_PARAMSETTING.OFF)
        model.setHeuristics(PY_SCIP_PARAMSETTING.FAST)
    if settings.name != "default":
        model.setParams({"separating/maxrounds": 0, "presolving/maxrestarts": 0})


def _apply_file(model: "Model", name: str, text: str) -> None:
    # SCIP would skip a misspelled parameter with a warning that nobody sees.
    known = model.getParams()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "line.set")
        for number, line in enumerate(text.split("\n"), start=1):
            place, assignment = f"{name}, line {number}", _ASSIGNMENT.match(line)
            if not assignment and not _OTHER_LINE.match(line):
                raise InputError(f"{place}: not a setting. Write it as in limits/gap = 0.01.")
            if assignment and assignment[1] not in known:
                hint = suggest_name(assignment[1], known).partition("Choose from")[0]
                raise InputError(
                    f'{place}: SCIP has no parameter "{assignment[1][:80]}". '
                    f"{hint or 'Remove the line.'}"
                )
            if line.strip()[:1] not in ("", "#"):
                path.write_text(f"{line}\n", encoding="utf-8")  # one by one, to know which failed
                try:
                    model.readParams(str(path))
                except Exception:  # PySCIPOpt raises this bare type
                    raise InputError(
                        f"{place}: SCIP refuses this value. Check its type and range."
                    ) from None

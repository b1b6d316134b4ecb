"""SCIP settings: three named sets, the user's `.set` file, and the switches that are raced."""

import functools
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from postprint.core.errors import InputError, listing, suggest_name, warn
from postprint.core.files import PathLike
from ..algorithm.comparison import DEFAULT_RULE
from ..algorithm.racing import LEAN
from ..options import Parameters
from .problem_files import read_text

if TYPE_CHECKING:
    from pyscipopt import Model

NAMED_SETTINGS = ("default", "paper", "lean")
PRIORITY = 1_000_000  # of the branching rule in use

_LARGEST_FILE = 2_000_000  # SCIP's own file of every parameter has about 700 kB
_ASSIGNMENT = re.compile(r"\s*([^\s=#:]+)\s*=\s*([^\s#]+)")
_EMPHASIS = re.compile(r"\s*(emphasis|heuristics|presolving|separating):")
_RULE_PRIORITY = re.compile(r"branching/[^/]+/priority")
# What a policy may set: how SCIP searches, and never what counts as solved. Limits, tolerances and
# checks are the user's alone. So is all that is not known to be harmless.
_OF_THE_SEARCH = re.compile(
    r"(separating|heuristics|conflict|branching|presolving|propagating|nodeselection|cutselection"
    r"|randomization|history)/.*"
    r"|constraints/\w+/((sepa|prop)freq|max(pre)?rounds(root)?|maxsepacuts(root)?|presol\w+)"
    r"|lp/((init|resolve)algorithm|pricing|scaling|presolving|threads)|misc/usesymmetry"
)
# These name files to write or to read, which a policy from elsewhere must not choose.
_NAMES_A_FILE = re.compile(r"(?i).*(filename|file|path|prefix)")
_NAME, _TEXT = re.compile(r"[\w/-]+"), re.compile(r'[^"\x00-\x1f]*')
_NO_RESTARTS = {"separating/maxrounds": 0, "presolving/maxrestarts": 0}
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


def as_settings(parameters: Parameters, name: str = "the policy's settings") -> ScipSettings:
    """Return parameters as the text of a `.set` file."""
    lines = []
    for key, value in parameters.items():
        is_quoted = isinstance(value, str) and len(value) != 1
        written = str(value).upper() if isinstance(value, bool) else value
        lines.append(f'{key} = "{written}"\n' if is_quoted else f"{key} = {written}\n")
    return ScipSettings(name, "".join(lines))


def can_be_carried(key: object, value: object) -> bool:
    """Return whether a policy's file may hold a parameter."""
    if not (isinstance(key, str) and _NAME.fullmatch(key)):
        return False
    if isinstance(value, str):
        return bool(_TEXT.fullmatch(value)) and not _NAMES_A_FILE.fullmatch(key)
    return isinstance(value, int | float)


def carried_part(parameters: Parameters) -> Parameters:
    """Return the parameters that a policy's file may hold."""
    return {key: value for key, value in parameters.items() if can_be_carried(key, value)}


def apply_settings(model: "Model", settings: ScipSettings) -> None:
    """Change a model's parameters."""
    if settings.text is not None:
        model.setParams(_changes_in(settings.name, settings.text))
    elif settings.name == "lean":
        apply_switches(model, LEAN)
    elif settings.name == "paper":
        model.setParams(_NO_RESTARTS)


def apply_switches(model: "Model", switches: Sequence[str]) -> None:
    """Turn on some of `racing.GROUPS`."""
    from pyscipopt.scip import PY_SCIP_PARAMSETTING

    for switch in switches:
        match switch:
            case "no cuts":
                model.setSeparating(PY_SCIP_PARAMSETTING.OFF)
                model.setParams(_NO_RESTARTS)
            case "cheap root cuts":  # aggregation is by far the dearest separator on small problems
                model.setParams({**_NO_RESTARTS, "separating/aggregation/freq": -1})
            case "five rounds of root cuts":
                model.setParams({**_NO_RESTARTS, "separating/maxroundsroot": 5})
            case "fast heuristics":
                model.setHeuristics(PY_SCIP_PARAMSETTING.FAST)
            case "no heuristics":
                model.setHeuristics(PY_SCIP_PARAMSETTING.OFF)
            case "no conflict analysis":
                model.setParam("conflict/enable", False)
            case _:
                raise InputError(f'unknown switch "{switch}". Delete the checkpoints, and rerun.')


def apply_carried(model: "Model", parameters: Parameters) -> None:
    """Apply those of a policy's settings that cannot change the answer."""
    if parameters:
        carried = as_settings(parameters)
        changes = _changes_in(carried.name, carried.text or "")
        model.setParams({k: v for k, v in changes.items() if _OF_THE_SEARCH.fullmatch(k)})


def warn_of_differences(own: Parameters, carried: Parameters) -> None:
    """Say where a policy's settings and the user's own disagree, and which of them hold."""
    differing = {key: value for key, value in carried.items() if own.get(key) != value}
    of_the_search = {key for key in differing if _OF_THE_SEARCH.fullmatch(key)}
    if withheld := [f"{k} = {v}" for k, v in differing.items() if k not in of_the_search]:
        warn(
            "settings_not_applied",
            f"The policy was tested with {listing(withheld)}. A policy sets no limits, tolerances "
            "or the like, so yours hold. To match the test, give its .set file as `settings`.",
        )
    if replaced := [f"{k} = {differing[k]}" for k in own if k in of_the_search]:
        warn(
            "settings_replaced",
            f"The policy's settings replace some of yours: {listing(replaced)}.",
        )


def favor_rule(model: "Model", rule: str) -> None:
    """Make one of SCIP's rules the one that branches, unless a policy is attached."""
    model.setParams({k: v for k, v in _defaults().items() if _RULE_PRIORITY.fullmatch(k)})
    if rule != DEFAULT_RULE:
        model.setParam(f"branching/{rule}/priority", PRIORITY - 1)


def changed_parameters(model: "Model") -> Parameters:
    """Return those of SCIP's own parameters that are not at their defaults."""
    now = model.getParams()
    return {
        key: now[key] for key, value in sorted(_defaults().items()) if now.get(key, value) != value
    }


@functools.cache
def _defaults() -> dict[str, Any]:
    from pyscipopt import Model

    return dict(Model().getParams())


def rival_priorities(model: "Model") -> list[str]:
    """Return the parameters that put a branching rule level with `PRIORITY`, or above it."""
    return [
        key
        for key, value in model.getParams().items()
        if _RULE_PRIORITY.fullmatch(key) and int(value) >= PRIORITY
    ]


@functools.lru_cache(maxsize=32)
def _changes_in(name: str, text: str) -> dict[str, Any]:
    """Return the parameters that a file changes, checked line by line.

    SCIP alone would skip a misspelled name with a warning that nobody sees, and read "soon" as 0.
    """
    from pyscipopt import Model

    model = Model()
    model.hideOutput()
    defaults = _defaults()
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
    return changed_parameters(model)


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

"""The model and its constraints as an LP or MPS file, for any solver."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from postprint.core.errors import Notice, listing, warn
from postprint.core.files import PathLike, check_output, write_output
from ..algorithm.goals.program import Goal
from ..algorithm.minimize.formulation import in_target_units, kept_to_tried_values, with_finite_ends
from ..algorithm.minimize.proof import keep_relations
from ..algorithm.minimize.region import Region
from ..algorithm.minimize.rows import Frame
from ..algorithm.surrogate import Surrogate, Target
from .lp_formats import PortableProgram

EXPORT_SUFFIXES = (".lp", ".mps")
# Names that some reader takes for a number, a keyword, a section, or one of our own variables.
_RESERVED = re.compile(
    r"(?i)\d|e(\d|e|$)|inf|nan|(flow|row)_\d|(min|max)(imi[sz]e|imum)?$|(st|subject|such|bounds?|free|end"
    r"|gen(erals?)?|int(egers?)?|bin(ary|aries)?|semis?|sos|obj|name|rows|columns|rhs|ranges"
    r"|objsense|marker|endata|one)$"
)


@dataclass(frozen=True)
class Export:
    """What was written.

    Attributes:
        files: The file.
        variables: Its variables: the decisions first, and last one that carries the constant.
        constraints: Its rows.
        names: Each column's name in the file. With `levels` it ends in `_rank`. A category
            has a binary for each value, listed as `mode=air`.
        warnings: The warnings that were issued.
    """

    files: list[Path]
    variables: int
    constraints: int
    names: dict[str, str]
    warnings: list[Notice]


def export_program(
    surrogate: Surrogate, region: Region, path: PathLike, goal: Goal | None = None
) -> Export:
    """Write the program of a model's optimum, or of a `goal`, in the format that `path` ends in."""
    path = check_output(path, suffixes=EXPORT_SUFFIXES)
    columns, target = surrogate.columns, surrogate.target
    region, notices = keep_relations(region, surrogate.relations)
    if goal and not goal.objective.alone:
        target = Target(goal.objective.text)
    notices += warn_of_units(replace(surrogate, target=target))
    count = len(columns.names)
    frame = Frame(np.zeros(count), np.ones(count), columns.whole & ~columns.wide)
    ranked = [] if goal else list(surrogate.form.ranked)
    if goal:
        program = goal.formulate(region, frame, is_plain=True)
    else:
        region = with_finite_ends(surrogate, region)
        tried = kept_to_tried_values(surrogate, region)
        program, inputs = in_target_units(region.program(frame), surrogate, tried=tried)

    wanted = [
        f"{name}_rank" if index in columns.levels else name
        for index, name in enumerate(columns.names)
    ]
    safe = safe_names([*wanted, *(f"{columns.names[index]}_rank" for index in ranked)])
    names = [*safe[:count], *(f"flow_{index}" for index in range(len(program.cost) - count))]
    for index, name in zip(ranked, safe[count:], strict=True):
        names[inputs[index]] = name
    portable = PortableProgram.of(program, names)
    if path.suffix.lower() == ".lp":
        write_output(path, portable.lp(negated=target.maximize))
    elif target.maximize:
        write_output(path, portable.mps("The objective is the negative of the gain."))
        message = (
            f"solvers agree only on minimizing MPS, so the objective is minus {target.modelled}."
        )
        notices.append(warn("negated_objective", message))
    else:
        write_output(path, portable.mps("The objective is the cost."))
    mapping = dict(zip(columns.names, names, strict=False))
    return Export([path], len(portable.names), len(portable.senses), mapping, notices)


def warn_of_units(surrogate: Surrogate) -> list[Notice]:
    """Warn where a program's variables or objective are not in the table's own units."""
    notices, columns = [], surrogate.columns
    if columns.levels:
        names = listing(columns.names[index] for index in columns.levels)
        message = f"{names}: the variable is the level's rank, 0 for the smallest, not its value."
        notices.append(warn("levels_by_rank", message))
    if surrogate.target.log:
        message = f"the objective is {surrogate.target.modelled}, the natural logarithm."
        notices.append(warn("log_objective", message))
    if surrogate.network.scale * (surrogate.observed.min() if surrogate.form.log else 1) < 1e-3:
        message = (
            f"{surrogate.target.modelled} varies by so little that a solver's tolerances may hide "
            "it. Multiply the objective, or fit the target in smaller units."
        )
        notices.append(warn("small_objective", message))
    return notices


def safe_names(names: Sequence[str]) -> list[str]:
    """Return distinct names that every LP and MPS reader accepts, changing as few as possible.

    Examples:
        >>> safe_names(["north depot", "north_depot", "2nd", "end"])
        ['north_depot_2', 'north_depot', 'x_2nd', 'x_end']
    """
    cleaned = [re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:200] or "x" for name in names]
    cleaned = [f"x_{name}" if _RESERVED.match(name) else name for name in cleaned]
    # A name that needed no change has the first claim to itself.
    owners = {name: place for place, name in reversed(list(enumerate(names)))}
    taken = {name for name, clean in zip(names, cleaned, strict=True) if name == clean}
    safe = []
    for place, (name, clean) in enumerate(zip(names, cleaned, strict=True)):
        unique, number = clean, 1
        while (name != clean or owners[name] != place) and unique in taken:
            number += 1
            unique = f"{clean}_{number}"
        taken.add(unique)
        safe.append(unique)
    return safe

"""The model and its constraints as an LP or MPS file, for any solver."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import highspy
import numpy as np

from postprint.core.errors import Notice, UnavailableError, listing, warn
from postprint.core.files import PathLike, check_output, write_output
from postprint.optimization.flownet.formulation import in_target_units
from postprint.optimization.flownet.optimizer import keep_relations
from postprint.optimization.flownet.region import Frame, Region
from postprint.optimization.flownet.surrogate import Surrogate

EXPORT_SUFFIXES = (".lp", ".mps")
# Names that some reader takes for a number, a keyword, a section, or one of our own variables.
_RESERVED = re.compile(
    r"(?i)\d|e(\d|e|$)|inf|nan|flow_\d|(min|max)(imi[sz]e|imum)?$|(st|subject|such|bounds?|free|end"
    r"|gen(erals?)?|int(egers?)?|bin(ary|aries)?|semis?|sos|obj|name|rows|columns|rhs|ranges"
    r"|objsense|marker|endata)$"
)


@dataclass(frozen=True)
class Export:
    """What was written.

    Attributes:
        files: The file.
        variables: Its variables: the decisions, then the flows.
        constraints: Its rows.
        names: Each column's name in the file.
        warnings: The warnings that were issued.
    """

    files: list[Path]
    variables: int
    constraints: int
    names: dict[str, str]
    warnings: list[Notice]


def export_program(surrogate: Surrogate, region: Region, path: PathLike) -> Export:
    """Write the program whose optimum is `minimize`'s, in the format that `path` ends with."""
    path = check_output(path, suffixes=EXPORT_SUFFIXES)
    columns, sign = surrogate.columns, surrogate.target.sign
    region, notices = keep_relations(region, surrogate.relations)
    notices += warn_of_units(surrogate)
    count = len(columns.names)
    frame = Frame(np.zeros(count), np.ones(count), columns.whole & ~columns.wide)
    program = in_target_units(region.program(frame), surrogate)
    if program.has_crossed_limits():  # which the formats cannot hold, so say it in two rows
        program = program.uncrossed()
    highs = replace(program, cost=sign * program.cost, constant=sign * program.constant).load()
    if surrogate.target.maximize:
        highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
    names = safe_names(columns.names)
    for index in range(len(program.cost)):
        highs.passColName(index, names[index] if index < count else f"flow_{index - count}")
    for index in range(len(program.low)):
        highs.passRowName(index, f"row_{index}")

    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"flownet{path.suffix.lower()}")
        highs.writeModel(str(draft))
        content = draft.read_bytes() if draft.exists() else b""
    if not content.rstrip().lower().endswith((b"end", b"endata")):  # HiGHS ignores a full disk
        raise UnavailableError(f"{path}: could not be written. Check the temporary folder's space.")
    write_output(path, content)
    mapping = dict(zip(columns.names, names, strict=True))
    return Export([path], len(program.cost), len(program.low), mapping, notices)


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
    if surrogate.network.scale < 1e-3:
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
    taken = {name for name, clean in zip(names, cleaned, strict=True) if name == clean}
    safe = []
    for name, clean in zip(names, cleaned, strict=True):
        unique, number = clean, 1
        while name != clean and unique in taken:
            number += 1
            unique = f"{clean}_{number}"
        taken.add(unique)
        safe.append(unique)
    return safe

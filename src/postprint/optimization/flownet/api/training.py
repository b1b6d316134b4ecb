"""From `fit`'s arguments to a fit of each target."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike
from postprint.core.runs import open_run
from postprint.core.voice import if_flags
from ..algorithm.columns import select_columns
from ..algorithm.fitting import Fit, fit_rows
from ..algorithm.observations import Observations
from ..algorithm.screening import find_non_decisions
from ..files.context_table import split_context
from ..files.decision_table import has_names, with_switches
from ..options import FitOptions

MOST_TARGETS = 10


def fit_targets(
    X: Any,
    y: Any,
    weight: Any,
    options: FitOptions,
    *,
    features: str | Sequence[str] | None,
    context: str | Sequence[str],
    maximize: bool | str | Sequence[str],
    checkpoint: PathLike | None,
) -> Fit:
    """Do the work of `FlowNetRegressor.fit`."""
    decisions, cells = split_context(X, context)
    if features is not None and has_names(decisions):
        decisions = decisions.loc[:, select_columns(features, list(decisions), option="features")]
    elif features is not None and features != "all":
        raise InputError("features: it names columns, so X must be a DataFrame with named ones.")
    switches, categories = with_switches(decisions)
    targets = [
        replace(Observations.of(switches, one, weight, context=cells), categories=categories)
        for one in _split_targets(y)
    ]
    names = [rows.target for rows in targets]
    if len(names) > 1 and (twice := set(names) & {*targets[0].names, *cells}):
        raise InputError(f"{listing(sorted(twice))}: both in X and in y. Leave it out of one.")
    gains = find_gains(maximize, names)
    if features is None and has_names(decisions):
        _refuse_non_decisions(targets[0])

    fits = []
    for place, rows in enumerate(targets):
        folder = checkpoint and (Path(checkpoint, f"target{place}") if place else checkpoint)
        opening = functools.partial(_open_checkpoints, folder) if folder else None
        own = replace(options, maximize=rows.target in gains)
        fits.append(fit_rows(rows, own, open_checkpoints=opening))
    return fits[0].joined(fits[1:])


def find_gains(maximize: bool | str | Sequence[str], targets: Sequence[str]) -> list[str]:
    """Return the targets for which higher is better."""
    if not isinstance(maximize, str | Sequence):
        if maximize and len(targets) > 1:
            raise InputError(
                f"maximize: which of {listing(targets)} are gains? Name them, as in "
                + if_flags(f"--gains {targets[0]}.", otherwise=f"maximize={[targets[0]]}.")
            )
        return list(targets) if maximize else []
    marked = select_columns(maximize, targets, option=if_flags("--gains", otherwise="maximize"))
    return [name for name, is_gain in zip(targets, marked, strict=True) if is_gain]


def _split_targets(y: Any) -> list[Any]:
    if not isinstance(y, pd.DataFrame) or y.shape[1] == 0:
        return [y]
    if y.shape[1] > MOST_TARGETS or not y.columns.astype(str).is_unique:
        raise InputError(f"y: give at most {MOST_TARGETS} targets, each with a name of its own.")
    return [cells for _, cells in y.items()]


def _refuse_non_decisions(rows: Observations) -> None:
    frame = pd.DataFrame(rows.x, columns=list(rows.names))
    for category in rows.categories:
        codes = np.argmax(rows.x[:, category.places], axis=1)
        first, *others = rows.names[category.places]
        frame[first] = pd.Categorical.from_codes(codes, list(category.values))
        frame = frame.drop(columns=others).rename(columns={first: category.name})
    found = find_non_decisions(frame, rows.observed, rows.context)
    if lines := [f'column "{name}": {reason}.' for name, reason in found]:
        raise InputError(
            "\n".join(lines) + "\nLeave such columns out of X, or name what is known beforehand in "
            '`context`. If they are yours to choose, say so with `features="all"`.'
        )


@contextlib.contextmanager
def _open_checkpoints(folder: PathLike, work: dict[str, Any]) -> Iterator[Checkpoints]:
    with open_run(folder, kind="flownet.fit", settings=work) as opened:
        yield Checkpoints(opened, "flownet.candidate")

"""From checked rows to a fitted model and its report."""

import contextlib
import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from postprint import __version__
from postprint.core.errors import InputError, Notice, listing
from postprint.core.files import PathLike
from postprint.core.runs import open_run
from postprint.optimization.flownet import diagnostics
from postprint.optimization.flownet.columns import (
    MOST_LEVELS,
    WIDEST_INTEGER,
    Columns,
    find_relations,
    select_columns,
)
from postprint.optimization.flownet.network import Network
from postprint.optimization.flownet.observations import Observations
from postprint.optimization.flownet.samples import Samples
from postprint.optimization.flownet.selection import (
    STRUCTURES,
    Candidate,
    choose,
    fit_candidates,
    hold_out,
    score,
)
from postprint.optimization.flownet.settings import Settings
from postprint.optimization.flownet.structures import Structure, standard_values
from postprint.optimization.flownet.surrogate import Surrogate, Target
from postprint.optimization.flownet.training import History

_WIDEST_MCONVEX = 1e4  # its one shared scale cannot serve such a column


@dataclass(frozen=True)
class Scores:
    """Errors on the held-out rows; with `log_target`, of the logarithm.

    Attributes:
        rmse: The root mean squared error.
        nmse: The mean squared error over the variance: 0 is perfect, 1 no better than a constant.
        r2: `1 - nmse`.
    """

    rmse: float
    nmse: float
    r2: float


@dataclass(frozen=True)
class FitReport:
    """How a fit went.

    Attributes:
        target: The target's name.
        features: The decisions' names.
        rows: The rows used, held-out ones included.
        structure: The structure that was kept.
        nodes: Its nodes.
        arcs: Its arcs.
        validation: Its errors, or `None` if no rows were held out.
        candidates: The validation NMSE of each structure that was fitted.
        reference_nmse: That of boosted trees, which do not assume a convex cost.
        log_volume: How far the supply map is from the M-convex case, where it is 0.
        seconds: The time that the fit took; `None` after loading.
        warnings: The warnings that were issued.
    """

    target: str
    features: list[str]
    rows: int
    structure: Structure
    nodes: int
    arcs: int
    validation: Scores | None
    candidates: dict[str, float | None]
    reference_nmse: float | None
    log_volume: float
    seconds: float | None
    warnings: list[Notice]


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model. `candidates` holds every structure tried, and is not saved."""

    surrogate: Surrogate
    report: FitReport
    history: History
    candidates: Sequence[Candidate] = field(default=())


def fit_rows(
    rows: Observations,
    settings: Settings,
    *,
    checkpoint: PathLike | None = None,
    trained: Network | None = None,
) -> Fit:
    """Check a table, fit it, and diagnose the fit.

    Args:
        rows: The table.
        settings: The options.
        checkpoint: A folder that keeps each finished candidate, for a rerun to resume from.
        trained: A network that was trained elsewhere, to be scored instead of fitting one.
    """
    started = time.perf_counter()
    columns = _describe_columns(rows, settings)
    structures = _structures(settings, columns)
    target = Target(rows.target, bool(settings.maximize), bool(settings.log_target))
    x, used = columns.encode(rows.x), columns.varying
    relations = find_relations(x, columns)
    notices = diagnostics.table_warnings(rows, columns, relations, settings)

    cost, whole = target.to_cost(rows.observed), columns.whole[used]
    samples = Samples.standardize(x[:, used], cost, rows.weight, whole=whole, loss=settings.loss)
    held_out = hold_out(x, settings.validation_fraction, np.random.default_rng(settings.seed))
    training, validation = samples.take(~held_out), samples.take(held_out)
    # The arrays are small, so threads only add waiting, and would make sums vary by machine.
    with threadpool_limits(1), _checkpoints(checkpoint, samples, settings) as folder:
        if trained is None:
            candidates = fit_candidates(
                structures, training, validation, settings, checkpoints=folder
            )
        else:
            network = trained.rounded().narrowed(used, x[0])
            candidates = [score(structures[0], network, History(*np.zeros((3, 0))), validation)]
        kept = choose(candidates)
        residuals = standard_values(kept.network, samples) - samples.y
        reference = np.nan
        if len(validation):
            reference = diagnostics.reference_error(training, validation, settings.seed)

    scores = errors = None
    variance = _variance(validation) or _variance(samples)
    if len(validation):
        errors = kept.mean_squared_error / variance, reference / variance
        scores = Scores(samples.scale * kept.mean_squared_error**0.5, errors[0], 1 - errors[0])
    notices += diagnostics.fit_warnings(rows, x, residuals, errors, settings)
    surrogate = Surrogate(
        network=kept.network.widened(used, columns.low),
        structure=kept.structure,
        columns=columns,
        target=target,
        x=x,
        observed=rows.observed,
        held_out=held_out,
        validation_rmse=scores.rmse if scores else None,
        relations=tuple(relations),
    )
    report = FitReport(
        target=rows.target,
        features=list(rows.names),
        rows=len(x),
        structure=kept.structure,
        nodes=kept.network.nodes,
        arcs=kept.network.arcs,
        validation=scores,
        candidates={
            each.structure: each.mean_squared_error / variance if scores else None
            for each in candidates
        },
        reference_nmse=errors[1] if errors else None,
        log_volume=kept.network.log_volume,
        seconds=time.perf_counter() - started,
        warnings=notices,
    )
    return Fit(surrogate, report, kept.history, candidates)


def _describe_columns(rows: Observations, settings: Settings) -> Columns:
    continuous = select_columns(settings.continuous, rows.names, option="--continuous")
    by_rank = select_columns(settings.levels, rows.names, option="--levels")
    for index in np.flatnonzero(continuous & by_rank)[:1]:
        raise InputError(f'"{rows.names[index]}" is in --continuous and --levels. Choose one.')
    diagnostics.refuse_unfit_table(rows, ~continuous & ~by_rank, settings)
    for index in np.flatnonzero(~continuous & (np.ptp(rows.x, axis=0) > WIDEST_INTEGER)):
        by_rank[index] |= len(np.unique(rows.x[:, index])) <= MOST_LEVELS
    return Columns.of(rows.x, rows.names, whole=~continuous, by_rank=by_rank)


def _structures(settings: Settings, columns: Columns) -> list[Structure]:
    unsuited = columns.varying & ~columns.whole | (columns.high - columns.low > _WIDEST_MCONVEX)
    if settings.structure == "mconvex" and unsuited.any():
        raise InputError(
            f"mconvex needs whole numbers with a range of at most {_WIDEST_MCONVEX:,.0f}, unlike "
            f"{listing(columns.named(unsuited))}. Use another --structure."
        )
    wanted = [each for each in STRUCTURES if settings.structure in ("auto", each)]
    return [each for each in wanted if each != "mconvex" or not unsuited.any()]


def _variance(samples: Samples) -> float:
    if not len(samples) or not np.ptp(samples.y):
        return 0.0
    return float(np.cov(samples.y, aweights=samples.weight, ddof=0))


@contextlib.contextmanager
def _checkpoints(
    folder: PathLike | None, samples: Samples, settings: Settings
) -> Iterator[Path | None]:
    if folder is None:
        yield None
        return
    units = [samples.origin, samples.spread, np.array([samples.center, samples.scale])]
    parts = [samples.z, samples.y, samples.weight, *units]
    table = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]
    described = {**asdict(settings), "table": table, "version": __version__}
    with open_run(folder, kind="flownet.fit", settings=described) as opened:
        yield opened

"""From checked rows to a fitted model and its report."""

import contextlib
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from postprint import __version__
from postprint.core.arrays import Floats
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, Notice, listing
from postprint.core.serialization import digest, hash_of
from ..options import FitOptions, Graph, Structure
from . import diagnostics
from .checking.judge import Evidence, Judge
from .columns import Columns, are_fractional, find_relations, select_columns
from .context.answer import ContextJudge
from .context.learning import ContextLearning
from .context.model import ContextModel
from .forms import Form, plain_form
from .learning import WIDEST_MCONVEX, Learning, learn, unsuited_to_mconvex
from .network import Network
from .observations import Observations
from .scoring import Scores, boosted_trees, gather_evidence, score
from .standardized import MOST_DENSE_COLUMNS, Samples
from .surrogate import Surrogate, Target
from .survey.first_look import Survey
from .threads import sharing_cores
from .training import History

_COLUMNS_FOR_THREADS = 6

OpenCheckpoints = Callable[[dict[str, Any]], AbstractContextManager[Checkpoints]]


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
        candidates: The validation NMSE of each structure that was tried. One that fell far behind
            is scored on fewer rows, and all but the winner after less training.
        reference_nmse: That of boosted trees, which do not assume a convex cost.
        log_volume: How far the supply map is from the M-convex case, where it is 0.
        seconds: The time that the fit took; `None` after loading.
        warnings: The warnings that were issued.
        continuous: The decisions that take fractions.
        ranked: The decisions that `auto` chose to model by rank.
        logarithm: Whether `auto` chose to model the target's logarithm.
        context: The columns that are known, but not chosen.
        categories: The values of each decision that is a choice among texts.
        further_targets: With several targets, this report is the first one's, and these are the
            other ones'.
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
    continuous: list[str] = field(default_factory=list)
    ranked: list[str] = field(default_factory=list)
    logarithm: bool = False
    context: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    further_targets: list["FitReport"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model. With `keeps_sign`, it never predicts a sign that no row has.

    With a `context`, the surrogate's network is that of the average one. `others` are the fits of
    further targets, to the same rows.
    """

    surrogate: Surrogate
    report: FitReport
    history: History
    evidence: Evidence
    keeps_sign: bool = False
    context: ContextModel | None = None
    others: tuple["Fit", ...] = ()

    @property
    def targets(self) -> dict[str, "Fit"]:
        """Each target's own fit, by name."""
        return {fit.report.target: fit for fit in (self, *self.others)}

    def joined(self, others: Sequence["Fit"]) -> "Fit":
        """Return this fit with those of further targets."""
        report = replace(self.report, further_targets=[fit.report for fit in others])
        return replace(self, report=report, others=tuple(others))

    @cached_property
    def judge(self) -> Judge:
        """What checks the model's plans against the table."""
        with threadpool_limits(1):
            return Judge(self.surrogate, self.evidence)

    @cached_property
    def context_judge(self) -> ContextJudge:
        """The same, for a model with context."""
        assert self.context is not None
        return ContextJudge(self.surrogate, self.context, self.evidence)


def fit_rows(
    rows: Observations,
    options: FitOptions,
    *,
    open_checkpoints: OpenCheckpoints | None = None,
    trained: tuple[Network, Form, Graph] | None = None,
) -> Fit:
    """Check a table, fit it, and diagnose the fit.

    Args:
        rows: The table.
        options: The options.
        open_checkpoints: Given all that the fit depends on, it opens the store that keeps each
            finished candidate, for a rerun to resume from.
        trained: A network that was trained elsewhere, to be scored instead of fitting one.
    """
    started = time.perf_counter()
    columns = _describe_columns(rows, options)
    target = Target(rows.target, bool(options.maximize), bool(options.log_target))
    x, cost = columns.encode(rows.x), target.to_cost(rows.observed)
    relations, plain = (
        find_relations(x, columns),
        Form() if rows.context else plain_form(x, columns),
    )
    if options.structure == "mconvex" and (unsuited := unsuited_to_mconvex(plain, columns)).any():
        raise InputError(
            f"mconvex needs whole numbers with a range of at most {WIDEST_MCONVEX:,.0f}, unlike "
            f"{listing(columns.named(unsuited))}. Use another `structure`."
        )
    _refuse_dense_model(rows, columns, options)
    notices = diagnostics.table_warnings(rows, columns, relations, plain)

    store: AbstractContextManager[Checkpoints] = contextlib.nullcontext(Checkpoints())
    if open_checkpoints:
        work = _describe_work(x, cost, rows.weight, columns, options)
        if rows.context:
            work["context"] = digest({name: list(map(str, x)) for name, x in rows.context.items()})
        store = open_checkpoints(work)
    # With few columns a step is mostly Python, for which threads would only queue.
    with store as checkpoints, sharing_cores(worthwhile=x.shape[1] >= _COLUMNS_FOR_THREADS):
        survey, context = None, None
        if rows.context:
            shifted = ContextLearning(
                x, rows.context, cost, rows.weight, columns, options, checkpoints
            )
            learned, context = shifted.fit()
            evidence = Evidence(learned.predicted, rows.weight, shifted.slips, noisy=True)
            trees = shifted.trees
        else:
            if trained is None:
                learned, survey, folds = learn(x, cost, rows.weight, columns, options, checkpoints)
            else:
                survey = Survey.of(x, cost)
                learning = Learning(x, cost, rows.weight, columns, survey, options)
                learned, folds = learning.adopt(*trained), learning.folds
            evidence = gather_evidence(
                x,
                cost,
                rows.weight,
                learned.predicted,
                learned.held_out,
                survey,
                heed_all=options.loss == "squared",
            )
            trees = boosted_trees(x, cost, rows.weight * ~evidence.slips, folds, options.seed)

    weight = rows.weight * ~evidence.slips
    ours = learned.rivals[learned.name]
    scores, reference = score(cost, ours, weight), score(cost, trees, weight)
    notices += diagnostics.slip_warnings(rows, x, evidence.slips)
    notices += diagnostics.fit_warnings(cost, ours, weight, survey, options)
    surrogate = Surrogate(
        network=learned.network,
        structure=learned.structure,
        columns=columns,
        target=target,
        x=x,
        observed=rows.observed,
        held_out=learned.held_out,
        validation_rmse=scores.rmse if scores else None,
        relations=tuple(relations),
        form=learned.form,
        parts=learned.parts,
    )
    rivals = {name: score(cost, predicted, weight) for name, predicted in learned.rivals.items()}
    report = FitReport(
        target=rows.target,
        features=columns.decisions,
        rows=len(x),
        structure=learned.name,
        nodes=learned.network.nodes,
        arcs=learned.network.arcs,
        validation=scores,
        candidates={name: found.nmse if found else None for name, found in rivals.items()},
        reference_nmse=reference.nmse if reference else None,
        log_volume=learned.network.log_volume,
        seconds=time.perf_counter() - started,
        warnings=notices,
        continuous=columns.named(~columns.whole),
        ranked=[columns.names[index] for index in sorted(learned.form.ranked)],
        logarithm=learned.form.log,
        context=list(rows.context),
        categories={one.name: list(one.values) for one in rows.categories},
    )
    return Fit(surrogate, report, learned.history, evidence, options.structure == "auto", context)


def _refuse_dense_model(rows: Observations, columns: Columns, options: FitOptions) -> None:
    if (count := int(columns.varying.sum())) <= MOST_DENSE_COLUMNS:
        return
    found = f"{count} decision columns, and the limit with"
    if rows.context:
        raise InputError(
            f"{found} `context` is {MOST_DENSE_COLUMNS}. Choose fewer with `features`."
        )
    if options.structure not in ("auto", "separable", "coupled"):
        raise InputError(
            f'{found} "{options.structure}" is {MOST_DENSE_COLUMNS}. Leave `structure` at auto.'
        )


def _describe_columns(rows: Observations, options: FitOptions) -> Columns:
    nothing = np.zeros(len(rows.names), dtype=bool)
    plain = Columns.of(
        rows.x, rows.names, whole=nothing, by_rank=nothing, categories=rows.categories
    )
    continuous, by_rank = nothing.copy(), nothing.copy()
    is_number = ~np.isin(plain.decisions, [one.name for one in rows.categories])
    for marked, option in ((continuous, "continuous"), (by_rank, "levels")):
        chosen = select_columns(getattr(options, option), plain.decisions, option=option)
        marked[~plain.switches] = chosen[is_number]
    for index in np.flatnonzero(continuous & by_rank)[:1]:
        raise InputError(f'"{rows.names[index]}" is in `continuous` and `levels`. Choose one.')
    continuous |= are_fractional(rows.x) & ~by_rank
    diagnostics.refuse_unfit_table(rows, ~continuous & ~by_rank, options)
    return Columns.of(
        rows.x, rows.names, whole=~continuous, by_rank=by_rank, categories=rows.categories
    )


def _describe_work(
    x: Floats, cost: Floats, weight: Floats, columns: Columns, options: FitOptions
) -> dict[str, Any]:
    used = columns.varying
    samples = Samples.standardize(x[:, used], cost, weight, whole=columns.whole[used])
    units = [samples.origin, samples.spread, np.array([samples.center, samples.scale])]
    table = hash_of(samples.z, samples.y, samples.weight, *units, length=16)
    return {**asdict(options), "steps": None, "table": table, "version": __version__}

"""A model as rows of a linear program: one balance for each node, and one flow for each arc."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats, Integers, Mask
from ..flows import incidence_matrix
from ..network import Network
from ..nonconvex.parts import ValueTable
from ..surrogate import Surrogate
from .milp import Program
from .nonconvex import add_least, add_table
from .region import Region
from .rows import Frame

_WIDE_SPREAD = 300
# A chord of width h lies within h * h / 8 of the exponential, as a share of it.
_FINE_CHORD, _COARSE_CHORD = 0.0025, 0.02


@dataclass(frozen=True, eq=False)
class Inputs:
    """A program, and where it holds the network's inputs: `origin + step * v[variable]`."""

    program: Program
    variable: Integers
    origin: Floats
    step: Floats


def add_ranks(
    decisions: Program, surrogate: Surrogate, frame: Frame, *, tried: Collection[int]
) -> Inputs:
    """Tie each ranked column to a variable that holds its rank.

    Each gap between two values has a share that is filled, in order, so that the column is the
    first value plus the filled gaps and its rank is the sum of the shares.

    Args:
        decisions: A program whose first variables are the decisions.
        surrogate: The model.
        frame: The units of those variables.
        tried: The ranked columns that keep to the values in the table.
    """
    program, variable = decisions, np.arange(len(frame.origin))
    origin, step = frame.origin.copy(), frame.step.copy()
    for index, values in surrogate.form.ranked.items():
        ends = origin[index] + step[index] * np.array([program.lower, program.upper])[:, index]
        beyond = ends[np.isfinite(ends) & ((ends < values[0]) | (ends > values[-1]))]
        knots = values if index in tried else np.union1d(values, beyond)
        gaps, rises = np.diff(knots), np.diff(np.interp(knots, values, np.arange(len(values))))
        variable[index], count = len(program.cost), len(gaps)
        program = program.with_variables(np.zeros(1), 0.0, len(values) - 1.0)
        program = program.with_variables(np.zeros(count), 0.0, 1.0, whole=index in tried)
        program = program.with_rows(np.zeros((1, 0)), np.append(1.0, -rises)[None], low=0, high=0)
        first = (knots[0] - origin[index]) / step[index]
        program = program.with_rows(
            np.eye(1, index + 1, index), -gaps[None] / step[index], low=first, high=first
        )
        earlier, later = np.eye(count - 1, count), np.eye(count - 1, count, 1)
        order = earlier - later
        if index not in tried:  # a switch between two gaps opens only when the earlier one is full
            program = program.with_variables(np.zeros(count - 1), 0.0, 1.0, whole=True)
            order = np.block([[earlier, -np.eye(count - 1)], [-later, np.eye(count - 1)]])
        program = program.with_rows(np.zeros((len(order), 0)), order, low=0.0, high=np.inf)
        origin[index], step[index] = 0.0, 1.0
    return Inputs(program, variable, origin, step)


def with_finite_ends(surrogate: Surrogate, region: Region) -> Region:
    """Close the open ends that binaries cannot serve, at the table's range or as the rules need."""
    columns = [*surrogate.form.ranked, *surrogate.parts.tables]
    closed = np.isin(np.arange(len(region.lower)), columns) | bool(surrogate.parts.dips)
    if np.isfinite([region.lower[closed], region.upper[closed]]).all():
        return region
    values = region.program(region.frame).solve(time_limit=5.0).values
    if values is None:
        return region
    reach = [region.columns.low, region.columns.high, region.point(values, region.frame)]
    return replace(
        region,
        lower=np.where(closed & np.isinf(region.lower), np.min(reach, axis=0), region.lower),
        upper=np.where(closed & np.isinf(region.upper), np.max(reach, axis=0), region.upper),
    )


def kept_to_tried_values(surrogate: Surrogate, region: Region) -> list[int]:
    """Return the ranked columns that the rules leave free to take values from the table."""
    totals = [rule.coefficients for rule in region.constraints if rule.low == rule.high]
    tried = [
        index
        for index, values in surrogate.form.ranked.items()
        if not any(total[index] for total in totals)
        and np.any((values >= region.lower[index]) & (values <= region.upper[index]))
        and (region.start is None or region.start[index] in values)
    ]
    if region.listed:
        return []
    if not tried or (not region.constraints and region.hull is None):
        return tried
    program = add_ranks(region.program(region.frame), surrogate, region.frame, tried=tried).program
    return tried if program.solve(time_limit=5.0).status == "optimal" else []


def add_model(inputs: Inputs, surrogate: Surrogate) -> tuple[Program, float]:
    """Return a program that minimizes the model over its inputs, and its objective's unit.

    The model's value is `center + scale * objective / unit`.
    """
    network, parts, variable = surrogate.network, surrogate.parts, inputs.variable
    if surrogate.structure == "mconvex":
        unit = network.resolution  # whole supplies and capacities make the relaxation exact
    else:
        # Flows are about 1, unless that would leave a wide column's coefficients near zero.
        unit = max(1.0, 1 / (64 * (inputs.step / network.spread).min()))
    if parts.dips:

        def add_dip(dip: Network, program: Program) -> Program:
            alone = replace(inputs, program=program, variable=np.arange(len(variable)))
            return _add_flows(alone, dip, unit, whole=False)

        columns = surrogate.columns
        seen = surrogate.form.inputs(np.array([columns.low, columns.high]))
        ends = np.array([inputs.program.lower, inputs.program.upper])[:, variable]
        ends = np.where(np.isfinite(ends), ends, (seen - inputs.origin) / inputs.step)
        pieces = [functools.partial(add_dip, dip) for dip in (network, *parts.dips)]
        program = add_least(inputs.program, variable, ends, pieces)
    else:
        program = _add_flows(inputs, network, unit, whole=surrogate.structure == "mconvex")
    for index, (knots, values) in parts.tables.items():
        knots = (knots - inputs.origin[index]) / inputs.step[index]
        table = ValueTable(knots, values * unit / network.scale)
        program = add_table(program, int(variable[index]), table)
    return program, unit


def _add_flows(inputs: Inputs, network: Network, unit: float, *, whole: bool) -> Program:
    """Make one network the objective. Its flows are the last variables."""
    program, variable = inputs.program, inputs.variable
    per_step = inputs.step / network.spread
    at_origin = (inputs.origin - network.origin) / network.spread
    supply_map = unit * network.matrix[1:] * per_step
    supply = unit * (network.offset + network.matrix @ at_origin)[1:]
    capacity = unit * network.capacity
    if whole:
        supply_map, supply, capacity = np.rint(supply_map), np.rint(supply), np.rint(capacity)

    arcs = np.flatnonzero(_may_carry_flow(network))
    cost = np.zeros(len(program.cost))
    cost[variable] = unit * network.slope * per_step
    constant = unit * (network.intercept + network.slope @ at_origin)
    # No arc carries more than all the supplies together.
    reach = np.maximum(np.abs(program.lower[variable]), np.abs(program.upper[variable]))
    most = np.inf
    if np.isfinite(reach).all():
        most = np.ceil(np.sum(np.abs(supply_map) @ reach + np.abs(supply))) + 1
    supplied = np.zeros((len(supply_map), len(cost)))
    supplied[:, variable] = supply_map
    program = replace(program, cost=cost, constant=float(constant))
    program = program.with_variables(network.cost[arcs], 0.0, np.minimum(capacity[arcs], most))
    balance = incidence_matrix(network.tail[arcs], network.head[arcs], network.nodes)[1:]
    return program.with_rows(-supplied, balance, low=supply, high=supply)


def formulate(
    surrogate: Surrogate, region: Region, *, tried: Collection[int] = ()
) -> tuple[Program, float]:
    """Return `add_model` for a region, in the variables of its frame."""
    inputs = add_ranks(region.program(region.frame), surrogate, region.frame, tried=tried)
    return add_model(inputs, surrogate)


def in_target_units(
    decisions: Program,
    surrogate: Surrogate,
    *,
    tried: Collection[int] = (),
    frame: Frame | None = None,
) -> tuple[Program, Integers]:
    """Return a program of the true cost. With no `frame`, its variables are the decisions.

    With it comes each column's variable, which for a ranked column is the one with its rank.
    """
    network, count = surrogate.network, len(surrogate.columns.names)
    plain = Frame(np.zeros(count), np.ones(count), decisions.whole)
    inputs = add_ranks(decisions, surrogate, frame or plain, tried=tried)
    variable = inputs.variable
    if not frame and surrogate.structure != "mconvex" and network.spread.max() >= _WIDE_SPREAD:
        # Costs for one unit of such a column would be below a solver's tolerance, so the network
        # sees standardized copies of the decisions.
        width = len(inputs.program.cost)
        ends = np.array([inputs.program.lower, inputs.program.upper])[:, variable]
        lower, upper = (ends - network.origin) / network.spread
        program = inputs.program.with_variables(np.zeros(count), lower, upper).with_rows(
            sparse.eye_array(width, format="csr")[variable],
            -np.diag(network.spread),
            low=network.origin,
            high=network.origin,
        )
        inputs = Inputs(program, width + np.arange(count), network.origin, network.spread)
    program, unit = add_model(inputs, surrogate)
    factor = network.scale / unit
    constant = network.center + factor * program.constant
    program = replace(program, cost=factor * program.cost, constant=constant)
    return _exponential(program, surrogate) if surrogate.form.log else program, variable


def _exponential(program: Program, surrogate: Surrogate) -> Program:
    """Return a program whose objective is the exponential of this one's, as chords."""
    least, middle, most = np.log(np.quantile(surrogate.observed, [0, 0.5, 1]))
    fine = np.arange(least - 0.5, min(middle, least + 3), _FINE_CHORD)
    below = np.arange(least - 5, fine[0] - _FINE_CHORD, _COARSE_CHORD)
    knots = np.concatenate([below, fine, np.arange(fine[-1], most + 1, _COARSE_CHORD)[1:]])
    widths = np.diff(knots)
    slopes = np.diff(np.exp(knots)) / widths
    widths[-1] = np.inf
    chords = replace(program, cost=np.zeros_like(program.cost), constant=float(np.exp(knots[0])))
    return chords.with_variables(slopes, 0.0, widths).with_rows(
        program.cost[None],
        -np.ones((1, len(slopes))),
        low=-np.inf,
        high=knots[0] - program.constant,
    )


def _may_carry_flow(network: Network) -> Mask:
    """Rule out arcs with no room, and arcs dearer than going by the root on slack arcs."""
    slack = np.isinf(network.capacity)
    to_root = np.zeros(network.nodes)
    from_root = np.zeros(network.nodes)
    for price, near, far in (
        (to_root, network.tail, network.head),
        (from_root, network.head, network.tail),
    ):
        price[near[slack & (far == 0)]] = network.cost[slack & (far == 0)]
    cheaper = network.cost < to_root[network.tail] + from_root[network.head]
    return np.asarray(slack | (cheaper & (network.capacity > 0)))

"""The model as flows and rows inside the user's own highspy, PySCIPOpt or Pyomo model."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import highspy
import numpy as np

from postprint.core.errors import InputError, listing, warn
from ..algorithm.columns import Columns
from ..algorithm.minimize.formulation import in_target_units
from ..algorithm.minimize.milp import Program
from ..algorithm.surrogate import Surrogate
from ..files.lp_export import warn_of_units


class _Embedding:
    """What each host needs: the new variables, then expressions in its own."""

    def __init__(self, surrogate: Surrogate, x: Any) -> None:
        self._decisions = _in_column_order(
            _with_switches(x, surrogate.columns), surrogate.columns.names
        )
        warn_of_units(surrogate)
        if surrogate.relations:
            message = (
                f"every training row has {listing(rule.text for rule in surrogate.relations)}. "
                "Add that to your model, or it may choose a plan unlike any that was seen."
            )
            warn("dependent_columns", message)
        free = np.full(len(self._decisions), np.inf)
        decisions = Program.over(-free, free, free < 0)
        for rule in surrogate.columns.one_of_each:
            # A row of fixed numbers alone is none to a host, so the 1 is a variable.
            decisions = decisions.with_variables(np.zeros(1), 1.0, 1.0)
            decisions = decisions.with_rows(rule.coefficients[None], -np.eye(1), low=0.0, high=0.0)
        self._program = in_target_units(decisions, surrogate)[0]
        self._sign = surrogate.target.sign
        parts = self._program.lower, self._program.upper, self._program.whole
        added = zip(*(part[len(free) :].tolist() for part in parts), strict=True)
        self.variables: list[tuple[float, float, bool]] = list(added)

    def balances(
        self, flows: Sequence[Any], total: Callable[[Iterable[Any]], Any]
    ) -> Iterator[Any]:
        variables, matrix = [*self._decisions, *flows], self._program.matrix
        for row, (start, stop) in enumerate(itertools.pairwise(matrix.indptr)):
            terms = zip(matrix.data[start:stop].tolist(), matrix.indices[start:stop], strict=True)
            # Smaller coefficients are rounding noise, and HiGHS refuses them.
            left = total(value * variables[j] for value, j in terms if abs(value) > 1e-9)
            low, high = float(self._program.low[row]), float(self._program.high[row])
            if low == high:
                yield left == low
            else:  # no row here has two different limits
                yield left >= low if high == np.inf else left <= high

    def target(self, flows: Sequence[Any], total: Callable[[Iterable[Any]], Any]) -> Any:
        prices = (self._sign * self._program.cost).tolist()
        terms = zip(prices, [*self._decisions, *flows], strict=True)
        return (
            total(price * variable for price, variable in terms)
            + self._sign * self._program.constant
        )


def add_to_highs(surrogate: Surrogate, highs: highspy.Highs, x: Any) -> Any:
    """Add flows and rows to a `highspy.Highs`, and return the target as an expression."""
    embedding = _Embedding(surrogate, x)
    prefix = _free_prefix(highs.getLp().col_names_)
    flows = [
        (highs.addIntegral if whole else highs.addVariable)(
            low, high, name=f"{prefix}_flow_{index}"
        )
        for index, (low, high, whole) in enumerate(embedding.variables)
    ]

    def total(terms: Iterable[Any]) -> Any:
        return highs.qsum(terms, initial=highs.expr())

    for index, balance in enumerate(embedding.balances(flows, total)):
        highs.addConstr(balance, name=f"{prefix}_balance_{index}")
    return embedding.target(flows, total)


def add_to_scip(surrogate: Surrogate, model: Any, x: Any) -> Any:
    """Add flows and rows to a `pyscipopt.Model`, and return the target as an expression."""
    from pyscipopt import quicksum  # whoever has such a model has the package

    embedding = _Embedding(surrogate, x)
    prefix = _free_prefix([variable.name for variable in model.getVars()])
    flows = [
        model.addVar(
            f"{prefix}_flow_{index}",
            vtype="I" if whole else "C",
            lb=None if low == -np.inf else low,
            ub=None if high == np.inf else high,
        )
        for index, (low, high, whole) in enumerate(embedding.variables)
    ]
    for index, balance in enumerate(embedding.balances(flows, quicksum)):
        model.addCons(balance, name=f"{prefix}_balance_{index}")
    return embedding.target(flows, quicksum)


def add_to_pyomo(surrogate: Surrogate, block: Any, x: Any) -> Any:
    """Add a sub-block to a concrete Pyomo model or block, and return the target's expression."""
    import pyomo.environ as pyomo

    embedding = _Embedding(surrogate, x)
    if not block.parent_component().is_constructed():
        raise InputError("block: expected a ConcreteModel, or a block that is part of one.")
    inner = pyomo.Block(concrete=True)
    block.add_component(_free_prefix(list(block.component_map())), inner)
    inner.flow = pyomo.Var(range(len(embedding.variables)))
    flows = list(inner.flow.values())
    for flow, (low, high, whole) in zip(flows, embedding.variables, strict=True):
        flow.bounds, flow.domain = (low, high), pyomo.Integers if whole else pyomo.Reals
    inner.balance = pyomo.ConstraintList()
    for balance in embedding.balances(flows, pyomo.quicksum):
        inner.balance.add(balance)
    return embedding.target(flows, pyomo.quicksum)


def _with_switches(x: Any, columns: Columns) -> Any:
    """Open out each category, given as a text or as a binary for each value it may take."""
    if not columns.categories:
        return x
    if not hasattr(x, "keys"):
        raise InputError("x: some decisions are text, so give a mapping by name.")
    opened = {name: x[name] for name in x.keys()}  # noqa: SIM118 (a host's own mapping)
    for category in columns.categories:
        given = opened.get(category.name)
        given = {given: 1} if isinstance(given, str) else given
        if given is None or not hasattr(given, "items"):
            raise InputError(
                f'x: "{category.name}" takes one of its values, or a binary variable for each, as '
                f'in {{"{category.values[0]}": variable}}.'
            )
        opened |= dict.fromkeys(columns.names[category.places], 0)
        for text, variable in given.items():
            opened[columns.names[category.place_of(text, at="x: ")]] = variable
    return opened


def _in_column_order(x: Any, names: Sequence[str]) -> list[Any]:
    """Return the user's variables from a sequence, or from anything that is indexed by name."""
    if hasattr(x, "keys"):
        keys = list(x.keys())
        missing = [name for name in names if name not in keys]
        if missing and any(isinstance(key, str) for key in keys):
            raise InputError(f"x has no variable for {listing(missing)}. Give one for each column.")
        x = [x[key] for key in (keys if missing else names)]
    variables = list(x)
    if len(variables) != len(names):
        raise InputError(
            f"x has {len(variables)} variables, but the model has {len(names)} columns: "
            f"{listing(names)}. Give one variable, or one fixed number, for each."
        )
    return [each.item() if isinstance(each, np.number) else each for each in variables]


def _free_prefix(names: Collection[str]) -> str:
    taken = {name.partition("_")[0] for name in names}
    return next(prefix for n in itertools.count(1) if (prefix := f"flownet{n}") not in taken)

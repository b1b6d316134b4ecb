"""Read a parameter's gradient backwards, as a sum of terms that need not be formed per example."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from .graphs import Atom, Graph, replay, shape_of

_MOVES = {"transpose", "reshape", "squeeze", "rev", "copy", "sharding_constraint"}


@dataclass(frozen=True, eq=False)
class Term:
    """A summand of one example's gradient. This plain kind is its operand, already formed.

    Attributes:
        operands: Where the graph is cut.
        layout: The equations from the term's own shape to the parameter's. They only move
            elements or add zeros, so they can be applied after a statistic as well as before.
    """

    operands: tuple[Atom, ...]
    layout: tuple[JaxprEqn, ...]

    def form(self, *operands: Array) -> Any:
        """Return the term for one example, in its own shape."""
        return operands[0]

    def lay_out(self, value: Array) -> Array:
        """Bring an array from the term's own shape to the parameter's."""
        for equation in self.layout:
            if equation.primitive.name == "pad":
                value = lax.pad(value, jnp.zeros((), value.dtype), **equation.params)
            else:
                value = replay(equation, value)
        return value


class Constant(Term):
    """The same for every example, such as the gradient of a penalty on the weights."""


@dataclass(frozen=True, eq=False)
class Computed(Term):
    """A term that one equation computes from the operands."""

    equation: JaxprEqn


class Reduction(Computed):
    """A sum over positions, as for a bias."""

    def form(self, *operands: Array) -> Any:
        """Add up the positions."""
        return replay(self.equation, *operands)


class Product(Computed):
    """A convolution or a matrix product of a layer's input and its back-propagated signal."""

    def form(self, *operands: Array) -> Any:
        """Multiply in the operands' precision, which may be higher than the model's."""
        return replay(self.equation, *operands, preferred_element_type=None)


class Dense(Product):
    """A matrix product."""

    @property
    def positions(self) -> int:
        """The number of outer products that it sums."""
        (contracted, _), _ = self.equation.params["dimension_numbers"]
        return math.prod(shape_of(self.operands[0])[axis] for axis in contracted)

    def total(self, left: Array, right: Array) -> Any:
        """Return the term's sum over a batch, as one product that also contracts the examples."""
        contracted, shared = self.equation.params["dimension_numbers"]
        numbers = (
            tuple((0, *(axis + 1 for axis in axes)) for axes in contracted),
            tuple(tuple(axis + 1 for axis in axes) for axes in shared),
        )
        return replay(
            self.equation, left, right, dimension_numbers=numbers, preferred_element_type=None
        )

    def as_matrices(self, *operands: Array) -> list[Array]:
        """Return one example's operands, each shaped `(groups, positions, features)`."""
        matrices = []
        numbers = self.equation.params["dimension_numbers"]
        for operand, contracted, shared in zip(operands, *numbers, strict=True):
            axes = (*shared, *contracted)
            groups = math.prod(operand.shape[axis] for axis in shared)
            moved = jnp.moveaxis(operand, axes, range(len(axes)))
            matrices.append(moved.reshape(groups, self.positions, -1))
        return matrices


class Lookup(Computed):
    """Rows added into a table of zeros: the gradient of an embedding."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the table."""
        return shape_of(self.equation.outvars[0])

    def ids_and_rows(self, ids: Array, rows: Array) -> tuple[Array, Array]:
        """Return one example's ids as a vector within the table, and a flat row for each."""
        ids, last = ids.reshape(-1).astype(int), self.shape[0] - 1
        rows = rows.reshape(ids.size, -1)
        if self.equation.params.get("mode") not in (None, lax.GatherScatterMode.CLIP):
            rows = jnp.where(((ids >= 0) & (ids <= last))[:, None], rows, 0)
        return ids.clip(0, last), rows

    def scatter(self, ids: Array, rows: Array) -> Array:
        """Return the table that holds the sum of these rows, from any number of examples."""
        table = jnp.zeros((self.shape[0], rows.shape[-1]), rows.dtype)
        return table.at[ids].add(rows).reshape(self.shape)

    def form(self, *operands: Array) -> Any:
        """Fill a whole table."""
        return self.scatter(*self.ids_and_rows(*operands))


def find_terms(graph: Graph, atom: Atom, layout: tuple[JaxprEqn, ...] = ()) -> list[Term]:
    """Return the terms whose sum is `atom`, once `layout` is applied to it."""
    equation = graph.producer(atom)
    formed = Term((atom,), layout)
    if not graph.varies(atom):
        return [Constant((atom,), layout)]
    if equation is None:
        return [formed]
    name, operands = equation.primitive.name, tuple(equation.invars)
    if name == "convert_element_type" and _is_real(operands[0]):
        return find_terms(graph, operands[0], layout)
    if _only_moves(graph, equation):
        return find_terms(graph, operands[0], (equation, *layout))
    if name == "add_any":
        terms = [term for item in operands for term in find_terms(graph, item, layout)]
        return terms if any(isinstance(term, Product | Lookup) for term in terms) else [formed]
    kinds = {"dot_general": Dense, "conv_general_dilated": Product, "reduce_sum": Reduction}
    kind = kinds.get(name)
    # A product with a weight is a layer's signal on its way back, and sums no positions.
    if kind and all(_is_real(operand) and graph.varies(operand) for operand in operands):
        return [kind(operands, layout, equation)]
    if ids_and_rows := _lookup_operands(graph, equation):
        return [Lookup(ids_and_rows, layout, equation)]
    return [formed]


def widen(values: Sequence[Array]) -> list[Array]:
    """Cast floats to one type of at least single precision, since half precision cannot square."""
    values = [jnp.asarray(value) for value in values]
    floats = [value.dtype for value in values if jnp.issubdtype(value.dtype, jnp.floating)]
    wide = jnp.float64 if any(item.itemsize == 8 for item in floats) else jnp.float32
    return [value.astype(wide) if value.dtype in floats else value for value in values]


def _is_real(atom: Any) -> bool:
    return bool(jnp.issubdtype(atom.aval.dtype, jnp.floating))


def _only_moves(graph: Graph, equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name in ("broadcast_in_dim", "reduce_sum"):  # these add or drop axes of size 1
        before, after = shape_of(equation.invars[0]), shape_of(equation.outvars[0])
        return math.prod(before) == math.prod(after)
    if name == "pad":  # negative padding would cut elements off, which norms must not count
        grows = all(min(sides) >= 0 for sides in equation.params["padding_config"])
        return grows and graph.is_zero(equation.invars[1])
    return name in _MOVES


def _lookup_operands(graph: Graph, equation: JaxprEqn) -> tuple[Atom, Atom] | None:
    """Return the ids and the rows, if an equation puts whole rows into a table of zeros."""
    name = equation.primitive.name
    if name not in ("scatter-add", "dynamic_update_slice") or not graph.is_zero(equation.invars[0]):
        return None
    row = shape_of(equation.invars[0])[1:]
    if name == "dynamic_update_slice":  # what indexing with a single id gives
        _, rows, *starts = equation.invars
        return (starts[0], rows) if shape_of(rows) == (1, *row) else None
    _, ids, rows = equation.invars
    leading = shape_of(ids)[:-1]
    by_row = lax.ScatterDimensionNumbers(
        update_window_dims=tuple(range(len(leading), len(leading) + len(row))),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
    )
    is_lookup = equation.params["dimension_numbers"] == by_row
    return (ids, rows) if is_lookup and shape_of(rows) == (*leading, *row) else None

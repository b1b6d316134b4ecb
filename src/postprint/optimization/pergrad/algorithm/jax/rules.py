"""The five rules, each of which sums a parameter's statistics over a batch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...options import Level
from ..statistics import Rule, Shifted, block_size, gram_is_cheaper
from .graphs import shape_of
from .terms import Constant, Dense, Lookup, Product, Reduction, Term, widen

Operands = Sequence[Array]

# Blocks in one turn of a streaming loop. XLA then reads and writes the totals once for all.
_UNROLL = 4


class Sums(NamedTuple):
    """A parameter's gradient and its statistics, each summed over examples."""

    gradient: Array
    stats: dict[str, Array]


Reduced = tuple[Sums, Array | None]  # with each example's squared norm, if that is wanted


@dataclass(frozen=True, eq=False)
class Reducer:
    """How one parameter's statistics follow from the operands of its terms.

    Attributes:
        terms: What its gradient is a sum of.
        nbytes: The size of that gradient.
        stats: The functions to sum.
        asked: The level that the user asked for.
        norms: Whether each example's squared norm is wanted.
    """

    terms: Sequence[Term]
    nbytes: int
    stats: Mapping[str, Shifted]
    asked: Level
    norms: bool

    @property
    def level(self) -> Level:
        """The level that this parameter can have."""
        first, *others = self.terms
        has_positions = not others and isinstance(first, Product | Lookup | Reduction)
        return self.asked if has_positions else "example"

    @property
    def rule(self) -> Rule:
        """The cheapest rule that is exact."""
        first, *others = self.terms
        if others:
            return "summed"
        if isinstance(first, Product):
            is_outer = isinstance(first, Dense) and first.positions == 1
            factors = all(each.stat.multiplicative for each in self.stats.values())
            return "factored" if factors and (is_outer or self.level == "token") else "streamed"
        return "embedding" if isinstance(first, Lookup) else "direct"

    @property
    def formed_bytes(self) -> int:
        """The bytes of gradient that the graph itself forms for each example."""
        formed = [term for term in self.terms if type(term) is Term]
        if self.rule == "direct" and isinstance(self.terms[0], Reduction):
            return self.nbytes
        return sum(4 * math.prod(shape_of(term.operands[0])) for term in formed)

    def extra_bytes(self, examples: int) -> int:
        """Return the bytes of per-example gradients that exist at once."""
        streams = self.rule in ("streamed", "summed")
        streamed = min(examples, _UNROLL * self._block(examples)) if streams else 0
        return examples * self.formed_bytes + streamed * self.nbytes

    def reduce(self, operands: Sequence[Operands], kept: Array | None, examples: int) -> Reduced:
        """Sum over a batch.

        Args:
            operands: Each term's, with a leading axis of examples unless it is a `Constant`.
            kept: Which examples count, if not all.
            examples: The size of the batch.
        """
        operands = [widen(each) for each in operands]
        if self.rule == "summed":
            return self._summed(operands, kept, examples)
        term, own = self.terms[0], operands[0]
        if isinstance(term, Constant):
            sums, squares = self._constant(own[0], jnp.ones(examples) if kept is None else kept)
        else:
            sums, squares = self._single(term, [_masked(each, kept) for each in own], examples)
        return jax.tree.map(term.lay_out, sums), squares

    def _single(self, term: Term, operands: Operands, examples: int) -> Reduced:
        form = jax.vmap(term.form)
        if isinstance(term, Lookup):
            return self._embedding(term, operands)
        if self.rule == "direct" and self.level == "example":
            return self._direct(form(*operands))
        if self.rule == "streamed":
            return self._stream(lambda block: self._direct(form(*block)), operands, examples)
        if isinstance(term, Dense):
            return self._factored(term.total, operands), self._dense_squares(term, operands)

        def by_token(block: Operands) -> Reduced:
            sums = self._factored(lambda *each: form(*each).sum(0), block)
            return sums, self._squares(form(*block))

        return self._stream(by_token, operands, examples)

    def _direct(self, gradients: Array) -> Reduced:
        stats = {name: fn(gradients).sum(0) for name, fn in self.stats.items()}
        return Sums(gradients.sum(0), stats), self._squares(gradients)

    def _factored(self, total: Callable[..., Array], operands: Operands) -> Sums:
        """`sum_i f(s_i r_i') = f(S)' f(R)`, where `total` is the layer's own matrix product."""
        stats = {name: total(*widen([*map(fn, operands)])) for name, fn in self.stats.items()}
        return Sums(total(*operands), stats)

    def _embedding(self, term: Lookup, operands: Operands) -> Reduced:
        ids, rows = jax.vmap(term.ids_and_rows)(*operands)
        merged = jax.vmap(_merge_repeats)(ids, rows)
        parts = rows if self.level == "token" else merged
        stats = {name: term.scatter(ids, *widen([fn(parts)])) for name, fn in self.stats.items()}
        return Sums(term.scatter(ids, rows), stats), self._squares(merged)

    def _summed(self, operands: Sequence[Operands], kept: Array | None, examples: int) -> Reduced:
        pairs = list(zip(self.terms, operands, strict=True))
        constant = sum(term.lay_out(*own) for term, own in pairs if isinstance(term, Constant))
        varying = [(term, own) for term, own in pairs if not isinstance(term, Constant)]

        def gradient(own: Sequence[Operands]) -> Array:
            parts = zip(varying, own, strict=True)
            formed = (term.lay_out(term.form(*each)) for (term, _), each in parts)
            return jnp.asarray(sum(formed, constant))

        def reduce_block(block: tuple[Sequence[Operands], Array | None]) -> Reduced:
            return self._direct(_masked(jax.vmap(gradient)(block[0]), block[1]))

        return self._stream(reduce_block, ([own for _, own in varying], kept), examples)

    def _constant(self, gradient: Array, kept: Array) -> Reduced:
        sums, squares = self._direct(gradient[None])
        scaled = jax.tree.map(lambda total: total * kept.sum(), sums)
        return scaled, None if squares is None else squares * kept

    def _squares(self, gradients: Array) -> Array | None:
        axes = range(1, gradients.ndim)
        return (gradients * gradients).sum(tuple(axes)) if self.norms else None

    def _dense_squares(self, term: Dense, operands: Operands) -> Array | None:
        def one(own: Operands) -> Array:
            left, right = term.as_matrices(*own)
            if gram_is_cheaper(term.positions, left.shape[-1], right.shape[-1]):
                # Rounding can take a sum of signed terms below zero.
                return jnp.maximum(((left @ left.mT) * (right @ right.mT)).sum(), 0)
            return jnp.square(left.mT @ right).sum()

        if not self.norms:
            return None
        block = 0 if term.positions == 1 else self._block(len(operands[0]))
        return jnp.asarray(lax.map(one, operands, batch_size=block))

    def _stream(self, reduce_block: Callable[[Any], Reduced], batch: Any, examples: int) -> Reduced:
        return fold(reduce_block, batch, examples, self._block(examples), unroll=_UNROLL)

    def _block(self, examples: int) -> int:
        return block_size(examples, self.nbytes, on_cpu=jax.default_backend() == "cpu")


def fold(
    function: Callable[[Any], tuple[Any, Any]],
    batch: Any,
    examples: int,
    most: int,
    unroll: int = 1,
) -> tuple[Any, Any]:
    """Apply a function to blocks of at most `most` examples, one block at a time.

    It returns two pytrees. The first is summed over the blocks, and the second is joined.
    """
    if most >= examples:
        return function(batch)
    # A size that leaves no remainder spares compiling the function twice.
    size = next((each for each in range(most, most // 2, -1) if examples % each == 0), most)
    whole = examples - examples % size
    blocks = jax.tree.map(lambda x: x[:whole].reshape(whole // size, size, *x.shape[1:]), batch)
    function = jax.jit(function)  # traced once, for its shapes and for the loop

    def step(totals: Any, block: Any) -> tuple[Any, Any]:
        sums, rows = function(block)
        return jax.tree.map(jnp.add, totals, sums), rows

    shapes, _ = jax.eval_shape(function, jax.tree.map(lambda x: x[0], blocks))
    totals, rows = lax.scan(step, jax.tree.map(jnp.zeros_like, shapes), blocks, unroll=unroll)
    rows = jax.tree.map(lambda x: x.reshape(whole, *x.shape[2:]), rows)
    if whole == examples:
        return totals, rows
    totals, last = step(totals, jax.tree.map(lambda x: x[whole:], batch))
    return totals, jax.tree.map(lambda *parts: jnp.concatenate(parts), rows, last)


def _masked(values: Array, kept: Array | None) -> Array:
    """Zero the padding. It may hold NaN, which a product with zero would keep."""
    if kept is None:
        return values
    return jnp.where(kept.reshape(-1, *[1] * (values.ndim - 1)), values, 0)


def _merge_repeats(ids: Array, rows: Array) -> Array:
    """Add the rows of each id into its first one, and leave zeros in the others."""
    if ids.size <= 512:  # comparing all pairs is then quicker, and compiles sooner
        first = jnp.argmax(ids[:, None] == ids, axis=1)
    else:
        order = jnp.argsort(ids, stable=True)
        first = order[jnp.searchsorted(ids[order], ids)]
    return jnp.zeros_like(rows).at[first].add(rows)

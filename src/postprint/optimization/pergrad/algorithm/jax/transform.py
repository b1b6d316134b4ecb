"""Rewrite the gradient of one example's loss into the statistics of a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from postprint.core.checks import check_number
from postprint.core.errors import InputError, listing
from ...options import Level
from ..statistics import Leaf, Shifted, Stat, resolve
from . import meshes
from .graphs import Graph
from .rules import Reducer, Sums, fold
from .terms import Constant, find_terms, widen
from .trees import GradStats, Weights, count_examples

Loss = Callable[..., Any]


def value_and_stats(
    loss: Loss,
    stats: Sequence[str | Stat] = ("square",),
    *,
    level: Level = "example",
    has_aux: bool = False,
    norms: bool = False,
    max_bytes: int = 2**28,
) -> Callable[..., tuple[Any, GradStats]]:
    """Return a function that gives a batch's mean loss and the statistics of its gradients.

    Call it as `f(params, batch, *shared, weights=None)`, best under `jax.jit`. `batch` is any
    pytree whose arrays have a leading axis of examples, and `weights` is 0 for padding and 1
    otherwise. Leaves of `params` that are no floating-point arrays get `None` for a gradient.
    If the batch is sharded over a mesh, the results are those of the whole batch.

    Args:
        loss: `loss(params, example, *shared)`, the scalar loss of one example.
        stats: `square`, `abs`, `sign`, or `Stat`s of your own.
        level: With `token`, a statistic is applied to each position's part of the gradient,
            and summed over the example.
        has_aux: `loss` returns `(value, aux)`, and `f` returns `((value, aux), stats)` with
            every example's `aux` stacked.
        norms: Also give the length of each example's gradient.
        max_bytes: The batch is split if its `direct` gradients would be larger.

    Examples:
        >>> def loss(w, x):
        ...     return w @ x
        >>> _, found = value_and_stats(loss)(jnp.ones(2), jnp.array([[1.0, 2.0], [3.0, 2.0]]))
        >>> found.mean.tolist(), found.variance().tolist()
        ([2.0, 2.0], [2.0, 0.0])
    """
    functions = _resolve(stats, level, max_bytes)

    def measure(
        params: Any, batch: Any, *shared: Any, weights: Any = None
    ) -> tuple[Any, GradStats]:
        def run(norms: bool) -> tuple[Any, GradStats]:
            def on_one(common: Any, batch: Any, mask: Any) -> tuple[Array, Any, GradStats]:
                params, shared = common
                rewrite = _Rewrite(loss, params, batch, shared, functions, level, has_aux, norms)
                return rewrite.run(mask, max_bytes)

            on_all: meshes.Measure = on_one
            if sharding := meshes.batch_sharding(batch):
                _check_mask(weights, count_examples(batch))  # while it still has values
                on_all = meshes.across(sharding, on_one)
            value, aux, found = on_all((params, shared), batch, weights)
            return (value, aux) if has_aux else value, found

        value, found = run(norms)
        means = jax.tree.leaves(found.mean)
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in means)
        if not is_traced and not all(np.isfinite(leaf).all() for leaf in means):
            (found if norms else run(norms=True)[1]).check_finite()
        return value, found

    return measure


def explain(
    loss: Loss,
    params: Any,
    batch: Any,
    *shared: Any,
    stats: Sequence[str | Stat] = ("square",),
    level: Level = "example",
    has_aux: bool = False,
    norms: bool = False,
    max_bytes: int = 2**28,
) -> list[Leaf]:
    """Return how `value_and_stats` would treat each parameter. Nothing is compiled or run."""
    functions = _resolve(stats, level, max_bytes)
    if sharding := meshes.batch_sharding(batch):
        batch = meshes.gathered(batch, sharding)
    rewrite = _Rewrite(loss, params, batch, shared, functions, level, has_aux, norms)
    examples = rewrite.chunk_size(max_bytes)
    return [
        Leaf(name, reducer.rule, reducer.level, reducer.extra_bytes(examples))
        for name, reducer in zip(rewrite.weights.names, rewrite.reducers, strict=True)
    ]


class _Rewrite:
    """One example's gradient, cut before each parameter's last sum."""

    def __init__(
        self,
        loss: Loss,
        params: Any,
        batch: Any,
        shared: Sequence[Any],
        stats: Mapping[str, Shifted],
        level: Level,
        has_aux: bool,
        norms: bool,
    ) -> None:
        self.weights, self.examples = Weights(params), count_examples(batch)
        self._batch = [jnp.asarray(leaf) for leaf in jax.tree.leaves(batch)]
        self._stats, self._level, self._norms = stats, level, norms

        arrays = [_varying_like(each, self._batch) for each in self.weights.arrays]

        def checked(arrays: Sequence[Array], example: Any) -> tuple[Array, Any]:
            return _split_result(loss(self.weights.fill(arrays), example, *shared), has_aux)

        def differentiate(*leaves: Array) -> Any:
            example = jax.tree.unflatten(jax.tree.structure(batch), leaves)
            return jax.value_and_grad(checked, has_aux=True)(arrays, example)

        self._graph, ((self._value, self._aux), gradients) = _trace(differentiate, self._batch)
        _refuse_batch_norm(self._graph, self._value)
        self.reducers = [
            Reducer(
                find_terms(self._graph, atom),
                x.size * max(x.dtype.itemsize, 4),
                stats,
                level,
                norms,
            )
            for atom, x in zip(gradients, self.weights.arrays, strict=True)
        ]

    def chunk_size(self, max_bytes: int) -> int:
        """Return the most examples whose `direct` gradients fit."""
        each = sum(reducer.formed_bytes for reducer in self.reducers)
        return max(1, min(self.examples, max_bytes // max(each, 1)))

    def run(self, mask: Any, max_bytes: int) -> tuple[Array, Any, GradStats]:
        """Return the value, each example's aux and the statistics."""
        kept = _check_mask(mask, self.examples)
        sums, (values, aux, squares) = fold(
            self._reduce, (self._batch, kept), self.examples, self.chunk_size(max_bytes)
        )
        count = self.examples if kept is None else kept.sum()
        divisor = count + (count == 0)
        if isinstance(mask, jax.core.Tracer):  # too late for an error, but not for NaN
            divisor = jnp.where(jnp.all(mask == kept), divisor, jnp.nan)
        stats = {
            name: self.weights.shape_like(
                [each.stats[name] / divisor + fn.at_zero for each in sums]
            )
            for name, fn in self._stats.items()
        }
        mean = self.weights.shape_like([each.gradient / divisor for each in sums])
        norms = jnp.sqrt(squares) if self._norms else None
        value = widen([values])[0].sum(where=kept) / divisor
        return value, aux, GradStats(mean, stats, count, norms, self._level)

    def _reduce(self, chunk: tuple[list[Array], Array | None]) -> tuple[list[Sums], Any]:
        batch, kept = chunk
        terms = [reducer.terms for reducer in self.reducers]
        cut = [[term.operands for term in each] for each in terms]
        axes = [[None if isinstance(term, Constant) else 0 for term in each] for each in terms]
        values, aux, operands = jax.vmap(
            lambda example: self._graph.evaluate((self._value, self._aux, cut), example),
            out_axes=(0, 0, axes),
        )(batch)
        reduced = [
            reducer.reduce(own, kept, len(values))
            for reducer, own in zip(self.reducers, operands, strict=True)
        ]
        squares = [each for _, each in reduced if each is not None]
        return [sums for sums, _ in reduced], (values, aux, sum(squares) if squares else None)


def _resolve(stats: Sequence[str | Stat], level: Level, max_bytes: int) -> dict[str, Shifted]:
    check_number("max_bytes", max_bytes, above=0)
    with jax.ensure_compile_time_eval():
        return resolve(stats, level, jnp)


def _varying_like(array: Array, batch: Sequence[Array]) -> Array:
    """Inside `shard_map`, make a parameter each device's own, or its gradient is their sum."""

    def axes(value: Array) -> frozenset[Any]:
        return frozenset(jax.typeof(value).manual_axis_type.varying)

    missing = frozenset().union(*map(axes, batch)) - axes(array)
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def _trace(function: Callable[..., Any], batch: Sequence[Array]) -> tuple[Graph, Any]:
    """Return the graph of a function of one example, and its result as a pytree of atoms."""
    example = [leaf[0] for leaf in batch]
    try:
        traced, result = jax.make_jaxpr(function, return_shape=True)(*example)
    except NameError as error:
        if "unbound axis name" not in str(error):
            raise
        raise _mixes_examples(f"reduces over a named axis ({error})") from error
    graph = Graph(traced)
    return graph, jax.tree.unflatten(jax.tree.structure(result), graph.outputs)


def _split_result(result: Any, has_aux: bool) -> tuple[Array, Any]:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError("loss: with has_aux=True it must return (value, aux).")
    value, aux = result if has_aux else (result, None)
    shape = getattr(value, "shape", None)
    if shape != () or not jnp.issubdtype(value.dtype, jnp.floating):
        found = type(value).__name__ if shape is None else f"{value.dtype} of shape {shape}"
        raise InputError(
            f"loss: expected one example's loss as a floating-point scalar, found {found}. "
            "Sum or average it, or pass has_aux=True if it returns a pair."
        )
    return value, aux


def _refuse_batch_norm(graph: Graph, value: Any) -> None:
    """On one example BatchNorm would quietly become another layer, so look for its means."""
    for equation in graph.equations_for([value]):
        traceback = equation.source_info.traceback
        if traceback and equation.primitive.name == "reduce_sum":
            callers = [frame.function_name for frame in traceback.frames]
            if any(name.startswith("BatchNorm.") for name in callers):
                raise _mixes_examples("has BatchNorm in training mode")


def _mixes_examples(how: str) -> InputError:
    return InputError(
        f"loss: it {how}, so an example has no gradient of its own. "
        "Use BatchNorm's running averages, or LayerNorm or GroupNorm."
    )


def _check_mask(mask: Any, examples: int) -> Array | None:
    if mask is None:
        return None
    if np.shape(mask) != (examples,):
        raise InputError(f"weights: expected shape ({examples},), found {np.shape(mask)}.")
    if not isinstance(mask, jax.core.Tracer) and (others := np.setdiff1d(mask, [0, 1])).size:
        raise InputError(
            f"weights: expected 0 for padding and 1 otherwise, found {listing(others, limit=3)}. "
            "Put other weights into the batch, and multiply the loss by them."
        )
    return jnp.asarray(mask) != 0

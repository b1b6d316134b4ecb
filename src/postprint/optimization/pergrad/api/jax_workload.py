"""A JAX model as the commands see it."""

# mypy: allow-untyped-calls, disable-error-code="import-untyped"

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ..algorithm.jax import optimizers
from ..algorithm.jax.terms import widen
from ..algorithm.jax.transform import explain, value_and_stats
from ..algorithm.jax.trees import GradStats, Weights, count_examples
from ..algorithm.statistics import Leaf
from ..options import OPTIMIZERS, Level
from .workloads import Variant

Arrays = list[Array]


@dataclass(frozen=True)
class _Loss:
    """A loss of the trained arrays alone. Equal ones share compiled code, whatever the seed."""

    function: Callable[..., Any]
    skeleton: Hashable
    weights: Weights = dataclasses.field(compare=False)

    def __call__(self, arrays: Arrays, example: Any) -> Any:
        return self.function(self.weights.fill(arrays), example)


class JaxWorkload:
    """A `Workload` from one example's loss and the parameters."""

    def __init__(self, loss: Callable[..., Any], params: Any) -> None:
        weights = Weights(params)
        self._loss = _Loss(loss, weights.skeleton, weights)
        self._names, self._arrays = weights.names, weights.arrays
        self.on_cpu = jax.default_backend() == "cpu"

    def explain(self, batch: Any, level: Level) -> list[Leaf]:
        """Return each parameter's plan."""
        plan = explain(self._loss, self._arrays, batch, level=level)
        return [
            dataclasses.replace(x, name=name) for x, name in zip(plan, self._names, strict=True)
        ]

    def measure(self, batches: Iterable[Any], level: Level) -> GradStats:
        """Return mean squares and norms over all the batches, in dicts by parameter name."""
        parts = (_measure(self._loss, level, self._arrays, x) for x in batches)
        # As NumPy's arrays, or each shape would compile its own arithmetic.
        found = functools.reduce(GradStats.merge, map(jax.device_get, parts))
        found.check_finite()
        mean, square = (
            dict(zip(self._names, each, strict=True))
            for each in (found.mean, found.stats["square"])
        )
        return GradStats(mean, {"square": square}, int(found.count), found.norms, level)

    def to_numpy(self, array: Any) -> Any:
        """Return an array as NumPy's."""
        return np.asarray(array)

    def gradient_bytes(self, batch: Any) -> int:
        """Return the size of all the batch's per-example gradients together."""
        return count_examples(batch) * sum(array.nbytes for array in self._arrays)

    def single_gradients(self, batch: Any) -> Iterator[Sequence[Any]]:
        """Yield each example's gradient by plain differentiation."""
        gradient = jax.jit(jax.grad(self._loss))
        for index in range(count_examples(batch)):
            yield gradient(self._arrays, jax.tree.map(lambda x, i=index: x[i], batch))

    def variants(self) -> dict[str, Callable[[Any], Variant]]:
        """Return, by name, the functions that prepare each variant for a batch."""
        loss = self._loss

        def plain(arrays: Arrays, batch: Any) -> tuple[Any, None]:
            return jax.value_and_grad(functools.partial(_mean_loss, loss))(arrays, batch), None

        def ours(arrays: Arrays, batch: Any) -> tuple[Any, Any]:
            value, found = value_and_stats(loss)(arrays, batch)
            return (value, found.mean), found.stats["square"]

        def by_token(arrays: Arrays, batch: Any) -> tuple[Any, None]:
            return value_and_stats(loss, level="token")(arrays, batch), None

        def vmap(arrays: Arrays, batch: Any) -> Any:
            gradients = jax.vmap(jax.grad(loss), (None, 0))(arrays, batch)
            return jax.tree.map(lambda x: x.mean(0), _with_squares(gradients))

        def micro_grad(arrays: Arrays, batch: Any) -> Any:
            return optax.microbatching.micro_grad(
                loss,
                keep_batch_dim=False,
                microbatch_size=1,
                accumulator=optax.microbatching.AccumulationType.MEAN,
                transform_fn=_with_squares,
            )(arrays, batch)[0]

        functions = {"plain": plain, "pergrad": ours, "pergrad_token": by_token, "vmap": vmap}
        functions["micro_grad"] = micro_grad
        return {name: functools.partial(self._compile, each) for name, each in functions.items()}

    def train(
        self, optimizer: str, steps: Iterable[tuple[Any, float]], held_out: Sequence[Any], seed: int
    ) -> float:
        """Train a copy on each batch at its learning rate, and return its held-out loss."""
        arrays, state = self._arrays, _start(optimizer, self._arrays)
        for batch, rate in steps:
            found = _differentiate(self._loss, OPTIMIZERS[optimizer], arrays, batch)
            arrays, state = jax.block_until_ready(_step(optimizer, rate, found, arrays, state))
        losses = [float(_mean_loss(self._loss, arrays, batch)) for batch in held_out]
        return float(np.average(losses, weights=[count_examples(batch) for batch in held_out]))

    def _compile(self, function: Callable[[Arrays, Any], Any], batch: Any) -> Variant:
        arguments = self._arrays, jax.device_put(batch)
        compiled = jax.jit(function).lower(*arguments).compile()
        scratch = getattr(compiled.memory_analysis(), "temp_size_in_bytes", None)
        return Variant(lambda: jax.block_until_ready(compiled(*arguments))[1], scratch)


def _with_squares(gradients: Arrays) -> tuple[Arrays, Arrays]:
    return gradients, [jnp.square(each) for each in widen(gradients)]


def _optimizer(name: str, rate: Any) -> Any:
    if name == "adam":
        return optax.with_extra_args_support(optax.adam(rate, b2=0.95))
    if name.startswith("sign_"):
        placement: Any = name.removeprefix("sign_")
        return optimizers.sign_sgd(rate, placement)
    return getattr(optimizers, name)(rate)


@functools.partial(jax.jit, static_argnums=0)
def _mean_loss(loss: _Loss, arrays: Arrays, batch: Any) -> Any:
    return jax.vmap(loss, (None, 0))(arrays, batch).mean()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _measure(loss: _Loss, level: Level, arrays: Arrays, batch: Any) -> GradStats:
    return value_and_stats(loss, level=level, norms=True)(arrays, batch)[1]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _differentiate(loss: _Loss, stats: tuple[str, ...], arrays: Arrays, batch: Any) -> GradStats:
    return value_and_stats(loss, stats)(arrays, batch)[1]


@functools.partial(jax.jit, static_argnums=0)
def _start(optimizer: str, arrays: Arrays) -> Any:
    return _optimizer(optimizer, 0.0).init(arrays)


@functools.partial(jax.jit, static_argnums=0)
def _step(optimizer: str, rate: float, found: GradStats, arrays: Arrays, state: Any) -> Any:
    updates, state = _optimizer(optimizer, rate).update(found.mean, state, arrays, grad_stats=found)
    return optax.apply_updates(arrays, updates), state

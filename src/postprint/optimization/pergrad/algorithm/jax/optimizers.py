"""Sign descent and variants of Adam, as optax transformations.

Call each as `optimizer.update(found.mean, state, params, grad_stats=found)`.
"""

# mypy: disable-error-code="import-untyped"

from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import optax

from postprint.core.errors import check_choice
from ..estimators import Placement, Variant, check_settings, example_statistic, second_moment
from .terms import widen
from .trees import GradStats


class MicroAdamState(NamedTuple):
    """The number of steps, and the two moving averages."""

    count: jax.Array  # type: ignore[assignment]  # the name that optax uses
    mu: Any
    nu: Any


class SignState(NamedTuple):
    """The moving average."""

    mu: Any


def micro_adam(
    learning_rate: optax.ScalarOrSchedule,
    b1: float = 0.9,
    b2: float = 0.95,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    clip: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Return Adam whose second moment averages the mean of squared per-example gradients.

    That exceeds the squared mean by up to the batch size, so it needs a higher rate than Adam.

    Args:
        learning_rate: A number or a schedule.
        b1: The decay of the gradient's average.
        b2: The decay of the second moment's.
        eps: Added to the root of the second moment.
        weight_decay: Decoupled, as in AdamW.
        clip: The most that an element's update can be, before the learning rate.
    """
    return _adam("micro", learning_rate, b1, b2, eps, weight_decay, clip)


def micro_adam_var(
    learning_rate: optax.ScalarOrSchedule,
    b1: float = 0.9,
    b2: float = 0.95,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    clip: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Return Adam whose second moment averages `variance()`. Arguments are as in `micro_adam`."""
    return _adam("var", learning_rate, b1, b2, eps, weight_decay, clip)


def micro_adam_msq(
    learning_rate: optax.ScalarOrSchedule,
    b1: float = 0.9,
    b2: float = 0.95,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    clip: float | None = 1.0,
) -> optax.GradientTransformationExtraArgs:
    """Return Adam whose second moment averages `mean_squared()`. Arguments are as in `micro_adam`.

    That average often falls below zero, so training diverges without `clip`.
    """
    return _adam("msq", learning_rate, b1, b2, eps, weight_decay, clip)


def sign_sgd(
    learning_rate: optax.ScalarOrSchedule, placement: Placement = "late", beta: float = 0.9
) -> optax.GradientTransformationExtraArgs:
    """Return sign descent with a moving average.

    Args:
        learning_rate: A number or a schedule.
        placement: Where the sign is taken: of the moving average (`late`), of the batch's
            gradient (`middle`), or of each example's (`early`, which needs the `sign` statistic).
        beta: The decay of the average.
    """
    check_choice("placement", placement, get_args(Placement))
    check_settings(decays={"beta": beta}, amounts={"learning_rate": learning_rate})

    def update(
        updates: Any,
        state: SignState,
        params: Any = None,
        *,
        grad_stats: GradStats | None = None,
        **others: Any,
    ) -> tuple[Any, SignState]:
        if placement == "early":
            updates = example_statistic(grad_stats, "sign", "the early sign")
        elif placement == "middle":
            updates = jax.tree.map(jnp.sign, updates)
        mu = optax.tree.update_moment(updates, state.mu, beta, 1)
        return jax.tree.map(jnp.sign, mu) if placement == "late" else mu, SignState(mu)

    direction = optax.GradientTransformationExtraArgs(lambda x: SignState(_zeros(x)), update)
    return optax.chain(direction, optax.scale_by_learning_rate(learning_rate))


def _adam(
    variant: Variant,
    learning_rate: optax.ScalarOrSchedule,
    b1: float,
    b2: float,
    eps: float,
    weight_decay: float,
    clip: float | None,
) -> optax.GradientTransformationExtraArgs:
    amounts = {"learning_rate": learning_rate, "eps": eps, "weight_decay": weight_decay}
    check_settings(decays={"b1": b1, "b2": b2}, amounts={**amounts, "clip": clip})

    def init(params: Any) -> MicroAdamState:
        return MicroAdamState(jnp.zeros((), jnp.int32), _zeros(params), _zeros(params))

    def divide(first: jax.Array, second: jax.Array) -> jax.Array:
        ratio = first / (jnp.sqrt(jnp.maximum(second, 0)) + eps)
        return ratio if clip is None else ratio.clip(-clip, clip)

    def update(
        updates: Any,
        state: MicroAdamState,
        params: Any = None,
        *,
        grad_stats: GradStats | None = None,
        **others: Any,
    ) -> tuple[Any, MicroAdamState]:
        count = optax.safe_increment(state.count)
        mu = optax.tree.update_moment(updates, state.mu, b1, 1)
        nu = optax.tree.update_moment(second_moment(grad_stats, variant), state.nu, b2, 1)
        first = optax.tree.bias_correction(mu, b1, count)
        second = optax.tree.bias_correction(nu, b2, count)
        return jax.tree.map(divide, first, second), MicroAdamState(count, mu, nu)

    # Without decay, `update` must work without the parameters.
    has_decay = not isinstance(weight_decay, int | float) or weight_decay > 0
    return optax.chain(
        optax.GradientTransformationExtraArgs(init, update),
        optax.add_decayed_weights(weight_decay) if has_decay else optax.identity(),
        optax.scale_by_learning_rate(learning_rate),
    )


def _zeros(params: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros_like(*widen([leaf])), params)

"""What the optimizers of both frameworks share: their choices, and the checks on them."""

from typing import Any, Literal

from postprint.core.checks import check_number
from postprint.optimization.pergrad.algorithm.estimators import Estimators, example_statistic

Variant = Literal["micro", "var", "msq"]
Placement = Literal["late", "middle", "early"]

# The names that `compare` takes, each with the statistics that it needs.
OPTIMIZERS: dict[str, tuple[str, ...]] = {
    "adam": (),
    "micro_adam": ("square",),
    "micro_adam_var": ("square",),
    "micro_adam_msq": ("square",),
    "sign_late": (),
    "sign_middle": (),
    "sign_early": ("sign",),
}


def second_moment(found: Estimators | None, variant: Variant) -> Any:
    """Return the tree that a variant of Adam averages in place of the squared gradient."""
    squares = example_statistic(found, "square", "MicroAdam")
    assert found is not None
    if variant == "micro":
        return squares
    return found.variance() if variant == "var" else found.mean_squared()


def check_settings(*, decays: dict[str, Any], amounts: dict[str, Any]) -> None:
    """Refuse a decay outside [0, 1) or a negative amount. Schedules and traced values pass."""
    for name, value in (decays | amounts).items():
        if isinstance(value, int | float):
            check_number(name, value, below=1 if name in decays else None)

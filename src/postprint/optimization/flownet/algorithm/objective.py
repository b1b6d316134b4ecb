"""What to minimize if not the target alone, and the limits that learned targets must keep."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from .columns import Columns
from .constraint_parser import parse_sum, quote
from .constraints import AbsoluteConstraint, Constraint
from .surrogate import Target


@dataclass(frozen=True, eq=False)
class Limit:
    """A rule on a learned target: its cost, as `Target.to_cost` gives it, is at `most` this."""

    text: str
    target: str
    most: float


@dataclass(frozen=True, eq=False)
class Objective:
    """Minimize `prices @ x + constant`, plus each target in `weights` times its weight.

    Results give that sum times `sign`, which is -1 for a gain that stands alone.
    """

    text: str
    prices: Floats
    constant: float
    weights: Mapping[str, float]
    sign: float = 1.0

    @classmethod
    def of(cls, target: Target, columns: Columns) -> "Objective":
        """Return the objective of one target alone."""
        weights = {target.name: target.sign}
        return cls(target.name, np.zeros(len(columns.names)), 0.0, weights, target.sign)

    @classmethod
    def parse(
        cls, text: str | None, columns: Columns, targets: Mapping[str, Target]
    ) -> "Objective":
        """Read a sum of decisions and targets. With none, the first target is the objective."""
        if text is None:
            return cls.of(next(iter(targets.values())), columns)
        if not isinstance(text, str):
            raise InputError(f'objective: expected text such as "3*web + 5*app", found {text!r}.')
        values = parse_sum(text, columns.names, columns.categories, list(targets))
        prices, learned = np.split(values[:-1], [len(columns.names)])
        weights = {name: float(w) for name, w in zip(targets, learned, strict=True) if w}
        for name, weight in weights.items():
            if weight * targets[name].sign < 0:
                raise InputError(
                    f"objective: this is not convex. {_direction(targets[name])}, so it can only "
                    f"be {'subtracted' if targets[name].maximize else 'added'}."
                )
        for index in set(columns.levels) & set(np.flatnonzero(prices).tolist()):
            raise InputError(
                f'objective: "{columns.names[index]}" is modelled by the rank of its levels, so it '
                "takes no price. Fit without `levels`."
            )
        objective = cls(text.strip(), prices, float(values[-1]), weights)
        if objective.alone is not None:
            return cls.of(targets[objective.alone], columns)
        for name in (name for name in weights if targets[name].log):
            raise InputError(
                f'objective: "{name}" was fitted as a logarithm, so nothing can be added to it. '
                "Fit without `log_target`."
            )
        return objective

    @property
    def alone(self) -> str | None:
        """The target, if there is nothing else in the sum."""
        is_plain = [abs(weight) for weight in self.weights.values()] == [1]
        return (
            next(iter(self.weights))
            if is_plain and not (self.prices.any() or self.constant)
            else None
        )


def split_rule(rule: Constraint, targets: Mapping[str, Target]) -> Constraint | Limit:
    """Return a rule on the columns and then the targets as one on either, but not both."""
    count = len(rule.coefficients) - len(targets)
    if not rule.used[count:].any():
        if isinstance(rule, AbsoluteConstraint):
            own, inside = rule.coefficients[:count], rule.inside[:, :count]
            return AbsoluteConstraint(rule.text, own, rule.low, rule.high, inside, rule.shift)
        return Constraint(rule.text, rule.coefficients[:count], rule.low, rule.high)
    place = int(rule.used[count:].argmax())
    target, factor = list(targets.values())[place], rule.coefficients[count + place]
    example = f"{quote(target.name)} {'>=' if target.maximize else '<='} 200"
    if rule.used.sum() > 1 or isinstance(rule, AbsoluteConstraint):
        raise InputError(
            f'constraint "{rule.text}": a learned limit compares one target with a number, as in '
            f"{example}. To limit a sum, make it a column of the table, and a target."
        )
    low, high = sorted([rule.low / factor, rule.high / factor])
    value, other = (low, high) if target.maximize else (high, low)
    if np.isfinite(other):
        raise InputError(
            f'constraint "{rule.text}": this is not convex. {_direction(target)}, so it can only '
            f"be limited as in {example}. To turn that round, fit with"
            f"{'out' if target.maximize else ''} `maximize` for it."
        )
    if target.log and value <= 0:
        raise InputError(f'constraint "{rule.text}": "{target.name}" is always above 0. Raise it.')
    return Limit(rule.text, target.name, float(target.to_cost(np.array(value))))


def _direction(target: Target) -> str:
    return f'"{target.name}" was learned as a {"gain" if target.maximize else "cost"}'

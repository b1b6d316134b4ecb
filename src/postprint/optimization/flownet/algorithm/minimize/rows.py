"""A user's rules as rows of a program, scaled so that a solver's tolerances cannot bend them."""

from typing import NamedTuple

import numpy as np

from postprint.core.arrays import Floats, Mask
from ..columns import whole_multiplier
from ..constraints import AbsoluteConstraint, Constraint
from .milp import Program


class Frame(NamedTuple):
    """A program's variables for the decisions: `v = (x - origin) / step`, whole where marked."""

    origin: Floats
    step: Floats
    whole: Mask


def linear_row(rule: Constraint, frame: Frame, whole: Mask) -> tuple[Floats, float, float]:
    """Return a constraint on the frame's variables."""
    row, low, high, used = rule.coefficients, rule.low, rule.high, rule.coefficients != 0
    if not used.any():
        return row, low, high
    multiplier = whole_multiplier(row) if whole[used].all() else None
    if multiplier:
        # A whole row has whole limits. This also proves at once that 2a + 2b is never odd.
        row, low, high = np.rint(row * multiplier), low * multiplier, high * multiplier
        low, high = np.ceil(low - 1e-15 * abs(low)), np.floor(high + 1e-15 * abs(high))
    row, shift = row * frame.step, float(row @ frame.origin)
    sizes = np.abs(row[used])
    unit = 1.0 if multiplier and frame.whole[used].all() else max(sizes.min(), 1e-6 * sizes.max())
    return row / unit, (low - shift) / unit, (high - shift) / unit


def with_absolutes(
    program: Program, rule: AbsoluteConstraint, frame: Frame, whole: Mask
) -> Program:
    """Write each absolute value as a rise plus a fall, and limit their sum."""
    count, high = len(frame.origin), rule.high
    numbers = np.concatenate([rule.coefficients, rule.inside.ravel(), rule.shift])
    if whole[rule.used].all() and (multiplier := whole_multiplier(numbers)):
        high = np.floor(high * multiplier + 1e-15 * abs(high * multiplier)) / multiplier
    inside = rule.inside * frame.step
    unit = np.abs(inside).max(axis=1)
    inside, shift = inside / unit[:, None], (rule.inside @ frame.origin + rule.shift) / unit
    reach = np.maximum(np.abs(program.lower[:count]), np.abs(program.upper[:count]))
    most = (np.abs(inside) * np.where(inside != 0, reach, 0.0)).sum(axis=1) + np.abs(shift)
    each = np.eye(len(unit))
    program = program.with_variables(np.zeros(2 * len(unit)), 0.0, np.tile(most, 2))
    program = program.with_rows(inside, np.hstack([-each, each]), low=-shift, high=-shift)
    row = np.concatenate([rule.coefficients * frame.step, unit, unit])[None]
    scale = max(np.abs(row[row != 0]).min(), 1e-6 * np.abs(row).max())
    high = (high - rule.coefficients @ frame.origin) / scale
    return program.with_rows(row[:, :count] / scale, row[:, count:] / scale, low=-np.inf, high=high)

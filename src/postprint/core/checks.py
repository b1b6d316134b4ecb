"""Checks of the numbers that callers pass in, so that every method refuses them in one voice."""

import math
from numbers import Integral, Real

from postprint.core.errors import InputError

MAX_SEED = 2**32 - 1

# The limits of counts, by what a count costs. Each is far above real use.
MAX_STEPS = 10**9  # only time: steps, epochs and rounds. Any count that names no other has this
MAX_ITEMS = 10**6  # memory: pictures, files, tokens or rows that are held at once
MAX_REPEATS = 10**4  # a training, or a call to a model, each: seeds, generations
MAX_WORKERS = 1_024  # a process or a connection each
MAX_CEILING = 2**63 - 1  # nothing: a label, or a ceiling such as `max_iter`


def check_count(
    name: str, value: object, *, least: int = 1, most: int = MAX_STEPS, multiple_of: int = 1
) -> int:
    """Return a whole number in range as an `int`, or raise an `InputError`.

    Examples:
        >>> check_count("layers", 9, most=8)
        Traceback (most recent call last):
        postprint.core.errors.InputError: layers: expected a whole number from 1 to 8, found 9.
    """
    if isinstance(value, Integral) and not isinstance(value, bool):
        count = int(value)
        if least <= count <= most and count % multiple_of == 0:
            return count
    kind = "a whole number" if multiple_of == 1 else f"a multiple of {multiple_of}"
    first = -(-least // multiple_of) * multiple_of
    raise InputError(f"{name}: expected {kind} from {first:,} to {most:,}, found {_shown(value)}.")


def check_seed(value: object) -> int:
    """Return a seed that NumPy, scikit-learn and torch all accept, or raise an `InputError`."""
    return check_count("seed", value, least=0, most=MAX_SEED)


def check_number(
    name: str,
    value: object,
    *,
    least: float = 0,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    remedy: str = "",
) -> float:
    """Return a finite number in range as a `float`, or raise an `InputError`.

    Args:
        name: The option, as the caller knows it.
        value: What was given.
        least: The lowest value allowed.
        above: In place of `least`, a value that must be passed.
        most: The highest value allowed.
        below: In place of `most`, a value that must not be reached.
        remedy: A sentence to end the message with.
    """
    number = _as_float(value)
    high_enough = number >= least if above is None else number > above
    low_enough = (most is None or number <= most) and (below is None or number < below)
    if math.isfinite(number) and high_enough and low_enough:
        return number
    if above is None:
        end = f"to {most:,.15g}" if most is not None else "up"
        span = f"from {least:,.15g} " + (end if below is None else f"to below {below:,.15g}")
    else:
        end = f" and at most {most:,.15g}" if most is not None else ""
        span = f"above {above:,.15g}" + (end if below is None else f" and below {below:,.15g}")
    raise InputError(f"{name}: expected a number {span}, found {_shown(value)}. {remedy}".strip())


def _as_float(value: object) -> float:
    try:
        return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    except OverflowError:
        return math.inf


def _shown(value: object) -> str:
    if isinstance(value, int) and abs(value) >= 10**60:  # Python refuses to print the longest
        return "a number of over 60 digits"
    return (str(value) if isinstance(value, Real) else repr(value))[:60]  # not np.float64(1.5)

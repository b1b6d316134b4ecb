"""Bars, and the one rule that turns a measurement into a verdict."""

import dataclasses
import math
import operator
import re
from dataclasses import dataclass
from typing import Literal

from postprint.claims.measurements import Measurement
from postprint.core.errors import InputError

Verdict = Literal["supported", "not_supported", "inconclusive", "not_measured", "reported"]

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_BAR = re.compile(r"(>=|<=|>|<) *(-?\d+(?:\.\d+)?(?:e-?\d+)?)")


@dataclass(frozen=True)
class Bar:
    """What a figure must reach.

    Examples:
        >>> Bar.parse(">= 5").is_met_by(5), Bar.parse("< 1e-6").is_met_by(1e-6)
        (True, False)
    """

    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: str) -> "Bar":
        """Read `>= x`, `<= x`, `> x` or `< x`."""
        match = _BAR.fullmatch(text)
        if not match:
            raise InputError(f'bar: expected >=, <=, > or < and a number, found "{text}".')
        return cls(match[1], float(match[2]))

    @property
    def is_floor(self) -> bool:
        """Whether higher is better."""
        return self.comparison.startswith(">")

    def is_met_by(self, value: float) -> bool:
        """Return whether a value is on the right side."""
        return bool(_COMPARISONS[self.comparison](value, self.threshold))


def judge(measurement: Measurement, bar: Bar | None) -> tuple[Verdict, str | None]:
    """Return the verdict, and the reason for it if the figures do not show that.

    Examples:
        >>> judge(Measurement(9.1, (6.0, 13.8), n=6), Bar.parse(">= 5"))
        ('supported', None)
        >>> judge(Measurement(9.1, (4.0, 20.7), n=3), Bar.parse(">= 5"))
        ('inconclusive', None)
    """
    if not math.isfinite(measurement.value) or any(map(math.isnan, measurement.bounds)):
        return "not_measured", "The samples are missing, or not all finite numbers."
    bounded = all(math.isfinite(end) for end in measurement.bounds)
    reason = None if bounded else "Too few samples for an interval."
    if bar is None:
        return "reported", reason
    met = [bar.is_met_by(end) for end in measurement.bounds]
    return "supported" if all(met) else "inconclusive" if any(met) else "not_supported", reason


def settle_cases(measurement: Measurement, bar: Bar | None) -> Measurement:
    """Give a `worst` measurement its figures, and return any other as it is.

    Each end of the interval is the worst of the cases' ends. The claim is therefore supported
    when every case is, and not supported when any case is not.
    """
    if not measurement.cases:
        return measurement
    if bar is None:
        raise InputError("worst() needs a bar to say which way is worse. Give the claim one.")
    cases = {name: settle_cases(case, bar) for name, case in measurement.cases.items()}
    worse = min if bar.is_floor else max
    broken = [name for name, case in cases.items() if not math.isfinite(case.value)]
    name = broken[0] if broken else worse(cases, key=lambda name: cases[name].value)
    lows, highs = zip(*(case.bounds for case in cases.values()), strict=True)
    is_exact = all(case.interval is None for case in cases.values())
    return dataclasses.replace(
        cases[name],
        interval=None if is_exact else (worse(lows), worse(highs)),
        setting="; ".join(filter(None, [measurement.setting.rstrip("."), f"worst case: {name}"])),
        details=measurement.details or [_case_row(*case, bar) for case in cases.items()],
    )


def _case_row(name: str, case: Measurement, bar: Bar) -> dict[str, object]:
    low, high = case.interval or (None, None)
    verdict, _ = judge(case, bar)
    return {"case": name, "value": case.value, "low": low, "high": high, "verdict": verdict}

"""A planner's further questions: what more change would gain, what else is good, and what if.

Each is answered by asking the first question again of another region, so every plan in a list or
on a curve has been proven and checked just as the answer was.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from postprint.core.errors import InputError, Notice, listing, warn
from ..minimize.apart import Apart
from ..minimize.region import Region
from ..sweeps import round_step
from .optimum import Optimum, Variant

_GAIN_STEPS = 8


class Answer(Protocol):
    """Gives the checked answer in a region, as `find_optimum` does."""

    def __call__(self, region: Region, time_limit: float, *, brief: bool = False) -> Optimum:
        """Answer within the time limit."""


@dataclass(frozen=True)
class Question:
    """All that `minimize` was asked.

    Attributes:
        region: The allowed plans, before `max_change`.
        max_change: The most summed absolute change from the region's `start`.
        top: How many plans to list.
        differ: The least summed absolute difference between any two of them.
        swept: The region for each value of a swept number.
    """

    region: Region
    max_change: float | None = None
    top: int = 1
    differ: float | None = None
    swept: Mapping[float, Region] | None = None

    def __post_init__(self) -> None:
        region = self.region
        if self.top == 1:
            return
        if names := region.columns.named(~np.isfinite(region.upper - region.lower)):
            raise InputError(
                f"top: needs finite `bounds`, and {listing(names)} has none. Set them."
            )
        names = region.columns.named(~region.frame.whole & (region.lower < region.upper))
        if names and self.differ is None:
            raise InputError(
                f"top: {listing(names)} can move by amounts too small to matter. Say with `differ` "
                "how far apart the plans must be."
            )

    def limited(self, region: Region) -> Region:
        """Return the part of a region that `max_change` allows."""
        return region if self.max_change is None else region.within(self.max_change)


def answer_question(answer: Answer, question: Question, time_limit: float) -> Optimum:
    """Return the answer with its variants. Each list of those gets a time limit of its own."""
    best = answer(question.limited(question.region), time_limit)
    found: dict[str, dict[float, Optimum]] = {"gains": {}, "top": {}, "sweep": {}}
    notices = list(best.warnings)
    if question.region.start is not None:
        found["gains"] = _gains(answer, question, best, time_limit)
    if question.top > 1 and best.x is not None:
        found["top"] = _top(answer, question, best, time_limit)
        notices += _warn_of_few_plans(question, found["top"])
    if question.swept:
        regions = {value: question.limited(region) for value, region in question.swept.items()}
        found["sweep"] = _answer_each(answer, regions, time_limit)
    others = [one for group in found.values() for one in group.values() if one is not best]
    notices += [notice for one in others for notice in one.warnings]
    notices += warn_of_unsure_plans(others, time_limit)
    gains, top, sweep = ([as_variant(*pair) for pair in group.items()] for group in found.values())
    return replace(
        best,
        gains=gains,
        top=[one for one in top if one["x"] is not None],
        sweep=sweep,
        warnings=list({notice["message"]: notice for notice in notices}.values()),
    )


def warn_of_unsure_plans(answers: list[Optimum], time_limit: float) -> list[Notice]:
    """Warn once for all the brief answers that ran out of time, or left the table's range."""
    notices = []
    if late := sum(one.status == "time_limit" for one in answers):
        message = (
            f"{late:,} of the listed plans could not be proven best in {time_limit:g} s. Raise "
            "`time_limit`, or ask for fewer."
        )
        notices.append(warn("time_limit", message))
    if names := dict.fromkeys(name for one in answers for name in one.outside_range):
        message = (
            f"some listed plans leave the training range in {listing(names)}, where the model only "
            "extrapolates."
        )
        notices.append(warn("outside_range", message))
    return notices


def _answer_each(
    answer: Answer, regions: Mapping[float, Region], seconds: float
) -> dict[float, Optimum]:
    deadline = time.monotonic() + seconds
    return {
        value: answer(region, _share(deadline, len(regions) - place), brief=True)
        for place, (value, region) in enumerate(regions.items())
    }


def _gains(
    answer: Answer, question: Question, best: Optimum, seconds: float
) -> dict[float, Optimum]:
    region, limit = question.region, question.max_change
    free = best if limit is None else answer(region, seconds / 2, brief=True)
    if not free.change:
        return {}
    step = round_step(free.change, _GAIN_STEPS, whole=bool(region.columns.whole.all()))
    limits = [float(f"{step * place:.12g}") for place in range(1, _GAIN_STEPS)]
    regions = {most: region.within(most) for most in limits if most < free.change and most != limit}
    found = _answer_each(answer, regions, seconds / 2) | {free.change: free}
    if limit is not None and limit < free.change:
        found[float(limit)] = best
    return dict(sorted(found.items()))


def _top(answer: Answer, question: Question, best: Optimum, seconds: float) -> dict[float, Optimum]:
    region, deadline = question.limited(question.region), time.monotonic() + seconds
    distance = question.differ or 1.0
    if region.columns.whole.all():
        distance = np.ceil(distance)
    found = [best]
    while len(found) < question.top and found[-1].x is not None:
        plans = np.array([region.columns.point(one.x or {}) for one in found])
        rest = replace(region, apart=Apart(plans, region.columns.change_weights / distance))
        found.append(answer(rest, _share(deadline, question.top - len(found)), brief=True))
    return dict(enumerate(found, start=1))


def _warn_of_few_plans(question: Question, found: dict[float, Optimum]) -> list[Notice]:
    if found[len(found)].status != "infeasible":
        return []
    message = (
        f"found {len(found) - 1} of {question.top} plans: no other allowed plan differs from all "
        f"of those by {question.differ or 1:g}."
    )
    return [warn("few_plans", message)]


def _share(deadline: float, left: int) -> float:
    """Return the seconds for the next of `left` answers: at least enough to find some plan."""
    return max((deadline - time.monotonic()) / left, 0.05)


def as_variant(value: float, optimum: Optimum) -> Variant:
    """Return the part of an answer that a list shows."""
    return Variant(
        value=value,
        status=optimum.status,
        x=optimum.x,
        verdict=optimum.verdict,
        expected=optimum.expected,
        interval=optimum.interval,
        change=optimum.change,
        gain=optimum.gain,
        model_optimum=optimum.model_optimum,
        limits=optimum.limits,
    )

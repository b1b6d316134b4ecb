"""Answers as columns and rows, for the terminal and the report alike."""

from collections.abc import Sequence

from postprint.core.text import format_number
from ..algorithm.checking.optimum import Optimum, Variant
from ..algorithm.checking.variants import as_variant
from ..algorithm.surrogate import Target

Rows = tuple[list[str], list[list[object]]]

# Those of the bundled example.
_STATIONS = {
    "s70": "Caltrain, Townsend at 4th",
    "s69": "Caltrain 2, 330 Townsend",
    "s50": "Ferry Building",
    "s55": "Transbay Terminal",
    "s77": "Market at Sansome",
    "s61": "2nd at Townsend",
    "s74": "Steuart at Market",
    "s65": "Townsend at 7th",
    "s60": "Embarcadero at Sansome",
    "s67": "Market at 10th",
    "s64": "2nd at South Park",
    "s76": "Market at 4th",
}


def decision_table(optimum: Optimum, target: Target) -> Rows:
    """Return the columns and rows that show a plan beside the one that it is to beat."""
    plans = {"plan": optimum.x or {}}
    if optimum.start and optimum.change:
        plans["today"] = optimum.start["x"]
    from_today = optimum.start and optimum.start["allowed"]
    if optimum.best_observed and optimum.best_observed["x"] != optimum.x and not from_today:
        plans["best like row" if optimum.given else "best allowed row"] = optimum.best_observed["x"]
    labels = column_labels(list(plans["plan"]), target.name)
    rows: list[list[object]] = [
        [label, *(exactly(plan[name]) for plan in plans.values())] for name, label in labels.items()
    ]
    return ["decision", *plans], rows


def schedule_table(plans: Sequence[Optimum], target: Target, *, most_context: int) -> Rows:
    """Return a line for each context: its first columns, its plan and its outlook."""
    context = list(plans[0].given or {})[:most_context]
    names = list(next((best.x for best in plans if best.x), {}))
    outlook = _outlook([as_variant(0, best) for best in plans], target)
    rows: list[list[object]] = [
        [
            *((best.given or {})[name] for name in context),
            *(exactly(best.x[name]) if best.x else None for name in names),
            *cells,
            best.verdict or best.status,
        ]
        for best, *cells in zip(plans, *outlook.values(), strict=True)
    ]
    return [*context, *names, *outlook, "verdict"], rows


def gains_table(optimum: Optimum, target: Target) -> Rows:
    """Return the gain over today's plan under each limit on change."""
    whole, outlook = optimum.gains[-1]["gain"] or 0.0, _outlook(optimum.gains, target)
    rows: list[list[object]] = []
    for one, *cells in zip(optimum.gains, *outlook.values(), strict=True):
        share = f"{one['gain'] / whole:.0%}" if whole > 0 and one["gain"] is not None else None
        rows.append([exactly(one["value"]), *cells, one["gain"], share, _verdict(one)])
    return ["change up to", *outlook, "gain", "share", "verdict"], rows


def top_table(optimum: Optimum, target: Target) -> Rows:
    """Return the best plans side by side."""
    plans = [one["x"] or {} for one in optimum.top]
    rows: list[list[object]] = [
        [label, *(exactly(plan[name]) for plan in plans)]
        for name, label in column_labels(list(plans[0]), target.name).items()
    ]
    for label, cells in _outlook(optimum.top, target).items():
        rows.append([label if label == "80% range" else f"expected {label}", *cells])
    rows.append(["status", *(one["status"] for one in optimum.top)])
    return ["decision", *(f"plan {one['value']}" for one in optimum.top)], rows


def sweep_table(optimum: Optimum, target: Target, *, most_decisions: int | None = None) -> Rows:
    """Return the answer for each value of the swept number."""
    names = list(next((one["x"] for one in optimum.sweep if one["x"]), {}))
    if most_decisions and len(names) > most_decisions:
        names = []
    outlook = _outlook(optimum.sweep, target)
    rows: list[list[object]] = [
        [
            exactly(one["value"]),
            *cells,
            _verdict(one),
            *(exactly(one["x"][name]) if one["x"] else None for name in names),
        ]
        for one, *cells in zip(optimum.sweep, *outlook.values(), strict=True)
    ]
    return ["?", *outlook, "verdict", *names], rows


def _outlook(answers: Sequence[Variant], target: Target) -> dict[str, list[object]]:
    """Return a column for the objective, one for its range unless it is known, and each limit's."""
    columns: dict[str, list[object]] = {target.name: [one["expected"] for one in answers]}
    ranges = [one["interval"] for one in answers]
    if any(ends and ends[0] != ends[1] for ends in ranges) or not any(x["limits"] for x in answers):
        columns["80% range"] = [ends and span(*ends) for ends in ranges]
    limits = [{x["target"]: x["expected"] for x in one["limits"]} for one in answers]
    for name in dict.fromkeys(name for found in limits for name in found):
        columns.setdefault(name, [found.get(name) for found in limits])
    return columns


def _verdict(variant: Variant) -> str:
    if variant["verdict"] and variant["status"] == "time_limit":
        return f"{variant['verdict']} (not proven)"
    return variant["verdict"] or variant["status"]


def exactly(value: float | str) -> float | str:
    """Keep a decision's digits, where a table would round it to a plan that breaks the rules."""
    if isinstance(value, str):
        return value
    return value if float(format_number(value).replace(",", "")) == value else f"{value:.8g}"


def span(low: float, high: float) -> str:
    """Write a range, or its one value."""
    ends = format_number(low), format_number(high)
    return ends[0] if ends[0] == ends[1] else " to ".join(ends)


def column_labels(columns: Sequence[str], target: str) -> dict[str, str]:
    """Return what a reader sees for each column: its own name, or a bike station's."""
    if target == "failed_trips" and _STATIONS.keys() >= set(columns):
        return {name: f"{_STATIONS[name]} ({name})" for name in columns}
    return {name: name for name in columns}

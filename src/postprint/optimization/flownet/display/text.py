"""Fits and answers in words and tables, for the terminal and the report alike."""

from collections import Counter
from collections.abc import Sequence

from postprint.core.errors import listing
from postprint.core.text import format_number, format_table
from ..algorithm.checking.optimum import Optimum, Variant
from ..algorithm.fitting import Fit
from ..algorithm.minimize.region import TABLE_RANGE
from ..algorithm.surrogate import Target

Rows = tuple[list[str], list[list[object]]]

_NOTABLE_LUCK = 0.05
_MOST_LINES = 14  # of given rows
_MOST_IN_A_ROW = 12  # with more decisions, only the report and the JSON show a sweep's plans
_LIKE_ROW = "the best row of a like context"
_PROOFS = {
    "optimal": "The plan is proven best for the model, among all allowed plans.",
    "optimal_nearby": (
        "The plan is proven best for the model among plans like the best rows. The rows do not "
        "bear out what the model expects farther off."
    ),
    "feasible": "The plan is allowed, but is not the model's proven best.",
    "time_limit": "Time ran out before any plan was proven best for the model.",
}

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


def describe_fit(fit: Fit) -> str:
    """Say what was learned, and how well."""
    report = fit.report
    choices = [f'the "{report.structure}" structure']
    if report.logarithm:
        choices.append("a logarithmic scale")
    if report.ranked:
        choices.append(f"ranks for {listing(report.ranked)}")
    if report.continuous:
        choices.append(f"fractions in {listing(report.continuous)}")
    decisions = "1 decision" if len(report.features) == 1 else f"{len(report.features)} decisions"
    if report.context:
        choices.append(f"{listing(report.context)} as context")
    lines = [
        f"Learned {fit.surrogate.target.modelled} from {report.rows:,} rows of {decisions}, with "
        f"{'; '.join(choices)}."
    ]
    if report.validation:
        rmse, r2 = format_number(report.validation.rmse), report.validation.r2
        lines.append(f"On held-out rows: RMSE {rmse}, R2 {r2:.4f}.")
    return "\n".join(lines)


def describe_failure(optimum: Optimum) -> str:
    """Say why there is no plan."""
    if optimum.status == "infeasible":
        rules = "".join(f"\n  {rule}" for rule in optimum.conflict)
        if "training range" in rules:
            rules += "\nWiden a training range with --bound NAME=LOW:HIGH."
        return f"Infeasible: no plan meets all of these.{rules}"
    if optimum.status == "unbounded":
        return "Unbounded: the model improves without end. Give finite limits with --bound."
    return "No plan was found in the time allowed."


def describe_optimum(optimum: Optimum, target: Target) -> str:
    """Say what to do, give the plan, and say what to make of it."""
    parts = [describe_failure(optimum) if optimum.x is None else _describe_plan(optimum, target)]
    if optimum.gains:
        parts += [describe_gains(optimum), format_table(*gains_table(optimum, target))]
    if optimum.top:
        parts += [f"The {len(optimum.top)} best plans:", format_table(*top_table(optimum, target))]
    if optimum.sweep:
        table = sweep_table(optimum, target, most_decisions=_MOST_IN_A_ROW)
        parts += [f"The best plan when {optimum.swept_rule}", format_table(*table)]
    return "\n\n".join(parts)


def describe_schedule(plans: Sequence[Optimum], target: Target) -> str:
    """Sum up the plans for many contexts, and show the first."""
    if not any(best.x for best in plans):
        return describe_failure(plans[0])
    columns, rows = schedule_table(plans[:_MOST_LINES], target, most_context=2)
    lines = [summarize_schedule(plans, target), "", format_table(columns, rows)]
    if len(plans) > _MOST_LINES:
        lines.append(f"... and {len(plans) - _MOST_LINES:,} more.")
    return "\n".join(lines)


def summarize_schedule(plans: Sequence[Optimum], target: Target) -> str:
    """Say what the plans for many contexts should come to, and how sure they are."""
    expected = [best.expected for best in plans if best.expected is not None]
    verdicts = Counter(best.verdict or best.status for best in plans).most_common()
    return (
        f"Planned {len(plans):,} rows: {target.name} should average about "
        f"{format_number(sum(expected) / len(expected))}. Verdicts: "
        f"{', '.join(f'{count:,} {verdict}' for verdict, count in verdicts)}."
    )


def schedule_table(plans: Sequence[Optimum], target: Target, *, most_context: int) -> Rows:
    """Return a line for each context: its first columns, its plan and its outlook."""
    context = list(plans[0].given or {})[:most_context]
    names = list(next((best.x for best in plans if best.x), {}))
    rows: list[list[object]] = [
        [
            *((best.given or {})[name] for name in context),
            *(exactly(best.x[name]) if best.x else None for name in names),
            best.expected,
            span(*best.interval) if best.interval else None,
            best.verdict or best.status,
        ]
        for best in plans
    ]
    return [*context, *names, target.name, "80% range", "verdict"], rows


def _describe_plan(optimum: Optimum, target: Target) -> str:
    lines = [advice(optimum, target), "", format_table(*decision_table(optimum, target)), ""]
    lines += qualifications(optimum, target)
    rules, edges = split_binding(optimum)
    if rules:
        lines.append(f"Binding: {'; '.join(rules)}.")
    if edges:
        lines.append(f"At the edge of the table's range: {listing(edges)}.")
    return "\n".join(lines)


def split_binding(optimum: Optimum) -> tuple[list[str], list[str]]:
    """Return the binding rules, and apart from them the limits that only the table's range sets."""
    rules = [rule for rule in optimum.binding if not rule.endswith(TABLE_RANGE)]
    return rules, [rule.removesuffix(TABLE_RANGE) for rule in optimum.binding if rule not in rules]


def advice(optimum: Optimum, target: Target) -> str:
    """Return one sentence: what to do, what it gains, and how sure that is."""
    baseline, expected = optimum.baseline, optimum.expected
    if baseline is None or expected is None:  # the search loop gives no verdict
        predicted = "" if optimum.predicted is None else f" ({format_number(optimum.predicted)})"
        return f"This plan has the best predicted {target.name}{predicted}; measure it first."
    outlook = f"{target.name} should be about {format_number(expected)}"
    if expected == 0 and baseline["expected"]:  # it was held there, and no row has the other sign
        outlook = f"{target.name} should come near 0 or pass it"
    if optimum.verdict == "keep_current":
        return f"Keep today's plan: {outlook}, and no allowed plan is likely enough to beat it."
    if optimum.verdict == "keep_best_row":
        if (typical := baseline["typical"]) is not None and target.sign * (typical - expected) > 0:
            outlook += (
                f", {_difference(expected, typical)} a typical row's {format_number(typical)}"
            )
        row = _LIKE_ROW if optimum.given else "the table's best row"
        return f"Keep {row}: {outlook}, and no other plan is likely enough to beat it."
    if optimum.chance is None and optimum.given:
        return (
            f"Try this plan before adopting it: {outlook}, but the table cannot tell how sure that "
            "is."
        )
    if optimum.chance is None:
        return (
            f"Try this plan first: no row meets your rules, so it is the table's best row adjusted "
            f"to them, and {outlook}."
        )
    chance = "over 99%" if optimum.chance > 0.99 else f"{optimum.chance:.0%}"
    action = "Adopt this plan" if optimum.verdict == "adopt" else "Try this plan before adopting it"
    other = "the best row, once adjusted to your rules"
    rival = "the best allowed row" if optimum.best_observed else "that"
    if baseline["measured"]:
        other, rival = _LIKE_ROW if optimum.given else "the best allowed row", "that row"
    if optimum.start and optimum.start["allowed"]:
        other, rival = "today's plan", "that plan"
    return (
        f"{action}: {outlook}, {_difference(expected, baseline['expected'])} the "
        f"{format_number(baseline['expected'])} expected of {other}, and its chance of beating "
        f"{rival} is {chance}."
    )


def qualifications(optimum: Optimum, target: Target) -> list[str]:
    """Return the sentences on the plan's range, the best row's luck, and the proof."""
    lines, best = [], optimum.best_observed
    if optimum.interval and any(optimum.interval):
        what = (
            f"{target.name} on this occasion" if optimum.given else f"the plan's mean {target.name}"
        )
        lines.append(f"80% range for {what}: {span(*optimum.interval)}.")
    from_today = optimum.start and optimum.start["allowed"]
    if optimum.start and optimum.change:
        moved = f"The plan differs from today's by {format_number(optimum.change)} in all."
        lines.append(moved if from_today else f"Today's plan is not allowed. {moved}")
    if best and not from_today and not optimum.given:
        baseline, measured = (
            optimum.baseline,
            "once" if best["rows"] == 1 else f"on average over {best['rows']:,} rows",
        )
        if baseline and baseline["measured"]:
            luck = target.sign * (baseline["expected"] - best["observed"])
            if luck > _NOTABLE_LUCK * abs(baseline["expected"]):
                measured += ", and that was partly luck"
        lines.append(
            f"The best allowed row measured {format_number(best['observed'])}, {measured}."
        )
    if optimum.verdict not in ("keep_best_row", "keep_current") or optimum.status != "feasible":
        lines.append(_PROOFS[optimum.status])
    else:
        lines.append("The model's own optimum lies elsewhere, and the rows do not bear it out.")
    return lines


def describe_trials(optimum: Optimum) -> str:
    """Say what the trials are for."""
    count = len(optimum.trials)
    if not count:
        return "No untried plan was found that is worth measuring."
    plans = "1 untried plan is" if count == 1 else f"{count} untried plans are"
    first = ", this plan first" if optimum.trials[0] == optimum.x else ""
    return f"{plans} worth measuring next{first}."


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


def describe_gains(optimum: Optimum) -> str:
    """Say how much change the whole gain takes."""
    whole = optimum.gains[-1]
    change, gain = format_number(whole["value"]), whole["gain"] or 0.0
    if gain <= 0:
        return f"With no limit, the plan would differ from today's by {change}."
    return f"With no limit, a change of {change} in all would gain {format_number(gain, digits=3)}."


def gains_table(optimum: Optimum, target: Target) -> Rows:
    """Return the gain over today's plan under each limit on change."""
    whole, rows = optimum.gains[-1]["gain"] or 0.0, []
    for one in optimum.gains:
        share = f"{one['gain'] / whole:.0%}" if whole > 0 and one["gain"] is not None else None
        rows.append([exactly(one["value"]), *_outlook(one), one["gain"], share, _verdict(one)])
    return ["change up to", target.name, "80% range", "gain", "share", "verdict"], rows


def top_table(optimum: Optimum, target: Target) -> Rows:
    """Return the best plans side by side."""
    plans = [one["x"] or {} for one in optimum.top]
    rows: list[list[object]] = [
        [label, *(exactly(plan[name]) for plan in plans)]
        for name, label in column_labels(list(plans[0]), target.name).items()
    ]
    expected, ranges = zip(*map(_outlook, optimum.top), strict=True)
    rows += [[f"expected {target.name}", *expected], ["80% range", *ranges]]
    rows.append(["status", *(one["status"] for one in optimum.top)])
    return ["decision", *(f"plan {one['value']}" for one in optimum.top)], rows


def sweep_table(optimum: Optimum, target: Target, *, most_decisions: int | None = None) -> Rows:
    """Return the answer for each value of the swept number."""
    names = list(next((one["x"] for one in optimum.sweep if one["x"]), {}))
    if most_decisions and len(names) > most_decisions:
        names = []
    rows: list[list[object]] = [
        [
            exactly(one["value"]),
            *_outlook(one),
            _verdict(one),
            *(exactly(one["x"][name]) if one["x"] else None for name in names),
        ]
        for one in optimum.sweep
    ]
    return ["?", target.name, "80% range", "verdict", *names], rows


def _outlook(variant: Variant) -> list[object]:
    return [variant["expected"], span(*variant["interval"]) if variant["interval"] else None]


def _verdict(variant: Variant) -> str:
    if variant["verdict"] and variant["status"] == "time_limit":
        return f"{variant['verdict']} (not proven)"
    return variant["verdict"] or variant["status"]


def exactly(value: float) -> float | str:
    """Keep a decision's digits, where a table would round it to a plan that breaks the rules."""
    return value if float(format_number(value).replace(",", "")) == value else f"{value:.8g}"


def span(low: float, high: float) -> str:
    """Write a range, or its one value."""
    ends = format_number(low), format_number(high)
    return ends[0] if ends[0] == ends[1] else " to ".join(ends)


def _difference(value: float, other: float) -> str:
    amount = format_number(abs(value - other), digits=3)
    if value * other > 0:
        amount = f"{format_number(100 * abs(value / other - 1), digits=3)}%"
    return f"{amount} {'above' if value > other else 'below'}"


def column_labels(columns: Sequence[str], target: str) -> dict[str, str]:
    """Return what a reader sees for each column: its own name, or a bike station's."""
    if target == "failed_trips" and _STATIONS.keys() >= set(columns):
        return {name: f"{_STATIONS[name]} ({name})" for name in columns}
    return {name: name for name in columns}

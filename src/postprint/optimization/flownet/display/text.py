"""Fits and answers in words and tables, for the terminal and the report alike."""

from collections import Counter
from collections.abc import Sequence

from postprint.core.errors import listing
from postprint.core.text import format_number, format_table
from ..algorithm.checking.neighbors import TRIALS
from ..algorithm.checking.optimum import Optimum
from ..algorithm.fitting import Fit
from ..algorithm.minimize.bounds import TABLE_RANGE
from ..algorithm.surrogate import Target
from .tables import decision_table, gains_table, schedule_table, span, sweep_table, top_table

_NOTABLE_LUCK = 0.05
_MOST_LINES = 14  # of given rows
_MOST_IN_A_ROW = 12  # with more decisions, only the report and the JSON show a sweep's plans
_LIKE_ROW = "the best row of a like context"
_PROOFS = {
    "optimal": "The plan is proven best for the model, among all allowed plans.",
    "near_optimal": (
        "A full proof was out of reach, and needless: no allowed plan beats this one in the model "
        "by even a tenth of the model's own error."
    ),
    "optimal_nearby": (
        "The plan is proven best for the model among plans like the best rows. The rows do not "
        "bear out what the model expects farther off."
    ),
    "feasible": "The plan is allowed, but is not the model's proven best.",
    "time_limit": "Time ran out before any plan was proven best for the model.",
}


def aim(fit: Fit, optimum: Optimum) -> Target:
    """Return what an answer's figures concern: a target, or the user's own objective."""
    name = optimum.objective or fit.report.target
    return fit.targets[name].surrogate.target if name in fit.targets else Target(name)


def describe_fit(fit: Fit) -> str:
    """Say what was learned of each target, and how well."""
    return "\n".join(map(describe_target, fit.targets.values()))


def describe_target(fit: Fit) -> str:
    """Say that of a fit's first target."""
    report = fit.report
    choices = [f'the "{report.structure}" structure']
    if fit.surrogate.parts.dips:
        choices[0] += f", the least of {len(fit.surrogate.parts.dips) + 1} networks"
    if tabled := [fit.surrogate.columns.names[index] for index in fit.surrogate.parts.tables]:
        choices[0] += f" for {listing(tabled)}"
    if report.categories:
        choices.append(f"a choice of {listing(report.categories)}")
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
    if baseline is None and expected is not None and optimum.objective:
        return (
            f"Try this plan before adopting it: {target.name} should be about "
            f"{format_number(expected)}, and no row of the table is sure to meet your rules."
        )
    if baseline is None or expected is None:
        predicted = "" if optimum.predicted is None else f" ({format_number(optimum.predicted)})"
        return f"This plan has the best predicted {target.name}{predicted}; measure it first."
    outlook = f"{target.name} should be about {format_number(expected)}"
    if optimum.interval == (expected, expected) and optimum.objective:
        outlook = f"{target.name} comes to {format_number(expected)}"
    elif expected == 0 and baseline["expected"]:  # it was held there, and no row has the other sign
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
    is_new = optimum.x != baseline["x"]
    if optimum.chance is None and (optimum.given or optimum.best_observed or is_new):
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
    if optimum.limits:
        rival += " within the limits"
    return (
        f"{action}: {outlook}, {_difference(expected, baseline['expected'])} the "
        f"{format_number(baseline['expected'])} expected of {other}, and its chance of beating "
        f"{rival} is {chance}."
    )


def qualifications(optimum: Optimum, target: Target) -> list[str]:
    """Return the sentences on the plan's range, the best row's luck, and the proof."""
    lines, best = [], optimum.best_observed
    is_known = optimum.objective and optimum.interval and optimum.interval[0] == optimum.interval[1]
    if optimum.interval and any(optimum.interval) and not is_known:
        what = (
            f"{target.name} on this occasion" if optimum.given else f"the plan's mean {target.name}"
        )
        lines.append(f"80% range for {what}: {span(*optimum.interval)}.")
    lines += [
        f"{limit['rule']}: expect {format_number(limit['expected'])} (80% range "
        f"{span(*limit['interval'])}). The model kept a margin of "
        f"{format_number(limit['margin'], digits=3)}."
        for limit in optimum.limits
    ]
    lines += [
        f"In some rows {limit['target']} is stuck near {format_number(limit['ceiling'])}. It was "
        "learned again without them, and the plan keeps clear of them."
        for limit in optimum.limits
        if limit["ceiling"] is not None
    ]
    from_today = optimum.start and optimum.start["allowed"]
    if optimum.start and optimum.change:
        moved = f"The plan differs from today's by {format_number(optimum.change)} in all."
        lines.append(moved if from_today else f"Today's plan is not allowed. {moved}")
    if best and not (from_today or optimum.given or is_known):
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
    elif optimum.limits:
        lines.append("No better plan can be trusted to keep the limits.")
    else:
        lines.append("The model's own optimum lies elsewhere, and the rows do not bear it out.")
    return lines


def describe_trials(optimum: Optimum) -> str:
    """Say what the trials are for."""
    count = len(optimum.trials)
    if not count:
        return "No untried plan was found that is worth measuring."
    plans = "1 plan is" if count == 1 else f"{count} plans are"
    first = ", this plan first" if optimum.trials[0] == optimum.x else ""
    if count > TRIALS:
        return (
            f"{plans} worth measuring next{first}. With so many decisions, it takes that many "
            "near the plan to show which way each should move."
        )
    return f"{plans} worth measuring next{first}."


def _difference(value: float, other: float) -> str:
    amount = format_number(abs(value - other), digits=3)
    if value * other > 0:
        amount = f"{format_number(100 * abs(value / other - 1), digits=3)}%"
    return f"{amount} {'above' if value > other else 'below'}"


def describe_gains(optimum: Optimum) -> str:
    """Say how much change the whole gain takes."""
    whole = optimum.gains[-1]
    change, gain = format_number(whole["value"]), whole["gain"] or 0.0
    if gain <= 0:
        return f"With no limit, the plan would differ from today's by {change}."
    return f"With no limit, a change of {change} in all would gain {format_number(gain, digits=3)}."

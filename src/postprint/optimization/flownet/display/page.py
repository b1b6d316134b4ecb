"""The HTML report, for the person who decides."""

from collections.abc import Sequence

import numpy as np

from postprint.core.reports import Report
from ..algorithm.checking.neighbors import TRIALS
from ..algorithm.checking.optimum import Optimum, Plan
from ..algorithm.checking.sensitivity import LEEWAY
from ..algorithm.fitting import Fit
from ..algorithm.goals.ceiling import as_asked
from . import tables, text
from .plots import plot_fit, plot_schedule, plot_slices, plot_variants
from .tables import column_labels

_NEAREST_ROWS = 3
_MOST_GIVEN_ROWS = 1_000
_TITLES = {
    "adopt": "Adopt this plan",
    "try_first": "Try this plan first",
    "keep_best_row": "Keep the best row",
    "keep_current": "Keep today's plan",
}


def build_report(fit: Fit, optimum: Optimum) -> Report:
    """Return the page for a model and one of its answers."""
    fit = as_asked(fit, optimum.limits)
    target = text.aim(fit, optimum)
    title = _TITLES.get(
        optimum.verdict or "", "The best predicted plan" if optimum.x else "No plan"
    )
    report = Report(title, f"For the {'highest' if target.maximize else 'lowest'} {target.name}")
    if optimum.x is None:
        report.paragraph(text.describe_failure(optimum))
    else:
        report.paragraph(text.advice(optimum, target))
        if optimum.interval and optimum.baseline:
            rival = (
                "Today's plan" if optimum.start and optimum.start["allowed"] else "Without a model"
            )
            facts = {
                f"Expected {target.name}": optimum.expected,
                "80% range": tables.span(*optimum.interval) if np.ptp(optimum.interval) else None,
                rival: optimum.baseline["expected"],
                "Typical allowed row": optimum.baseline["typical"],
            }
            report.facts({label: value for label, value in facts.items() if value is not None})
        report.paragraph(" ".join(text.qualifications(optimum, target)))
    report.warnings([*optimum.warnings, *fit.report.warnings])
    if optimum.x is not None and optimum.given:
        report.heading("The plan")
        report.table(*tables.decision_table(optimum, target))
        report.table(["context", "given"], optimum.given.items())
    elif optimum.x is not None and (optimum.limits or target.name not in fit.targets):
        _add_limited_plan(report, fit, optimum)
    elif optimum.x is not None:
        _add_plan(report, fit.targets[target.name], optimum, optimum.x)
    _add_variants(report, fit, optimum)
    if optimum.x is not None:
        _add_rules(report, fit, optimum)
        _add_trials(report, fit, optimum)
    _add_model(report, fit, optimum)
    return report


def build_schedule(fit: Fit, plans: Sequence[Optimum]) -> Report:
    """Return the page for a model and its plans for many contexts."""
    fit = as_asked(fit, [limit for best in plans for limit in best.limits])
    target = text.aim(fit, plans[0])
    if not any(best.x for best in plans):
        return build_report(fit, plans[0])
    aim = f"For the {'highest' if target.maximize else 'lowest'} {target.name}"
    report = Report("A plan for each given row", aim)
    report.paragraph(text.summarize_schedule(plans, target))
    report.warnings([*plans[0].warnings, *fit.report.warnings])
    report.figure(
        plot_schedule(plans, target.name),
        f"Above, the first decisions of each plan. Below, its expected {target.name}, with an 80% "
        "range for the result on that occasion.",
    )
    report.heading("The plans" if len(plans) <= _MOST_GIVEN_ROWS else "The first plans")
    report.table(*tables.schedule_table(plans[:_MOST_GIVEN_ROWS], target, most_context=4))
    _add_model(report, fit, Optimum(plans[0].status))
    return report


def _add_limited_plan(report: Report, fit: Fit, optimum: Optimum) -> None:
    report.heading("The plan")
    report.table(*tables.decision_table(optimum, text.aim(fit, optimum)))
    for name, own in fit.targets.items():
        report.figure(
            plot_slices(own, optimum),
            f"The expected {name} as one decision moves, with the others held at the plan.",
        )


def _add_plan(report: Report, fit: Fit, optimum: Optimum, plan: Plan) -> None:
    columns, target, judge = fit.surrogate.columns, fit.surrogate.target, fit.judge
    beside: dict[str, tuple[Plan, float | None]] = {}
    if optimum.start:
        beside["today"] = optimum.start["x"], None
    if best := optimum.best_observed:
        beside["best allowed row"] = best["x"], best["observed"]
    nearest = np.argsort(judge.distances(columns.point(plan)), kind="stable")[: _NEAREST_ROWS + 1]
    others = [row for row in nearest if not best or columns.plan(judge.plans[row]) != best["x"]]
    for place, row in enumerate(others[:_NEAREST_ROWS], start=1):
        observed = float(target.from_cost(judge.cost[row]))
        beside[f"nearest {place}"] = columns.plan(judge.plans[row]), observed
    leeway = f"within {LEEWAY:.0%}"
    rows: list[list[object]] = [
        [
            label,
            tables.exactly(plan[name]),
            tables.span(*optimum.leeway[name]) if name in optimum.leeway else None,
            *(other[name] for other, _ in beside.values()),
        ]
        for name, label in column_labels(columns.decisions, target.name).items()
    ]
    rows.append([f"{target.name}, measured", None, None, *(value for _, value in beside.values())])
    report.heading("The plan, beside the nearest measured rows")
    report.table(["decision", "plan", leeway, *beside], rows)
    report.paragraph(
        f'"{leeway.capitalize()}" is how far one decision can move before the expected '
        f"{target.name} worsens by that much. If a rule needs it, one other decision makes up "
        "for it. The nearest rows need not meet your rules."
    )
    report.figure(
        plot_slices(fit, optimum),
        "Each curve moves one decision within its bounds, and holds the others at the plan. It "
        "ignores your other rules, so it can pass the plan. The gray rows are those nearest to the "
        "plan in the other decisions, with repeats averaged.",
    )


def _add_variants(report: Report, fit: Fit, optimum: Optimum) -> None:
    target, today = text.aim(fit, optimum), optimum.start["expected"] if optimum.start else None
    if optimum.gains:
        report.heading("What more change would gain")
        report.paragraph(text.describe_gains(optimum))
        report.figure(
            plot_variants(optimum.gains, "most change from today's plan", target.name, today),
            "Each point is the answer under a limit on the summed absolute change. Where the curve "
            "flattens, further changes bring little.",
        )
        report.table(*tables.gains_table(optimum, target))
    if optimum.top:
        report.heading(f"The {len(optimum.top)} best plans")
        report.paragraph("Each is the answer among the plans far enough from those to its left.")
        report.table(*tables.top_table(optimum, target))
    if optimum.sweep:
        report.heading(f"The best plan when {optimum.swept_rule}")
        if any(one["x"] for one in optimum.sweep):
            report.figure(
                plot_variants(optimum.sweep, f"? in {optimum.swept_rule}", target.name, today),
                "Each point is the answer with that number in the rule, and all else unchanged.",
            )
        report.table(*tables.sweep_table(optimum, target))


def _add_rules(report: Report, fit: Fit, optimum: Optimum) -> None:
    if not (optimum.rule_costs or text.split_binding(optimum)[1]):
        return
    report.heading("What the rules cost")
    if optimum.rule_costs:
        report.paragraph(
            f"The expected improvement in {text.aim(fit, optimum).name} if a rule gave way:"
        )
        rows = [[cost["rule"], cost["one_unit"], cost["dropped"]] for cost in optimum.rule_costs]
        report.table(["binding rule", "loosened by 1", "dropped"], rows)
    if edges := text.split_binding(optimum)[1]:
        report.paragraph(
            f"The plan is at the edge of the table's range, so rows beyond it might show a better "
            f"one: {'; '.join(edges)}."
        )


def _add_trials(report: Report, fit: Fit, optimum: Optimum) -> None:
    if not optimum.trials:
        return
    labels = column_labels(fit.report.features, fit.surrogate.target.name)
    report.heading("What to measure next")
    report.paragraph(f"{text.describe_trials(optimum)} Add the results, and run again.")
    shown = optimum.trials[:TRIALS]
    if len(shown) < len(optimum.trials):
        report.paragraph(f"These are the first {len(shown)}.")
    report.table(
        ["decision", *(f"trial {number + 1}" for number in range(len(shown)))],
        [[label, *(trial[name] for trial in shown)] for name, label in labels.items()],
    )


def _add_model(report: Report, fit: Fit, optimum: Optimum) -> None:
    report.heading("The model")
    for own in fit.targets.values():
        _add_target(report, own, optimum if own is fit else Optimum(optimum.status))


def _add_target(report: Report, fit: Fit, optimum: Optimum) -> None:
    report.paragraph(text.describe_target(fit))
    caption = "Each row's prediction against its observation. A good fit keeps to the line."
    report.figure(plot_fit(fit), caption)
    errors = {**fit.report.candidates, "boosted trees": fit.report.reference_nmse}
    details = {
        **{f"Held-out error over variance, {name}": error for name, error in errors.items()},
        "Nodes": fit.report.nodes,
        "Arcs": fit.report.arcs,
        "Log volume of the supply map (0 if M-convex)": fit.report.log_volume,
        "Gap to the proven bound": optimum.gap and round(optimum.gap, 9),
        "Further gain if fractions were allowed": optimum.relaxation_gap,
        "Linear programs solved": optimum.search_nodes or None,
        "Distance to the rows' hull, in standard deviations": optimum.hull_distance,
    }
    report.details("The network and the proof", details)

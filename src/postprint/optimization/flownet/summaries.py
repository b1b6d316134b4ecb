"""Fits and optima in words and tables, for the terminal and the report alike."""

from postprint.core.text import format_number, format_table
from postprint.optimization.flownet.fitting import Fit
from postprint.optimization.flownet.optimizer import Optimum
from postprint.optimization.flownet.surrogate import Target

CAVEAT = (
    "The proof covers the learned model, not the real system. A predicted optimum tends to be "
    "optimistic, so evaluate this plan before acting on it."
)
STATUS_WORDS = {
    "optimal": "proven optimal for the model",
    "feasible": "allowed, but not proven best",
    "time_limit": "not proven best in the time allowed",
}


def describe_fit(fit: Fit) -> str:
    """Say what was learned, and how well."""
    report = fit.report
    lines = [
        f"Learned {fit.surrogate.target.modelled} from {report.rows:,} rows of "
        f'{len(report.features)} decisions, with the "{report.structure}" structure '
        f"({report.nodes} nodes, {report.arcs:,} arcs)."
    ]
    if report.validation:
        errors = {**report.candidates, "boosted trees": report.reference_nmse}
        lines += [
            f"On held-out rows: RMSE {format_number(report.validation.rmse)}, "
            f"R2 {report.validation.r2:.4f}.",
            "NMSE: " + ", ".join(f"{name} {error:.2g}" for name, error in errors.items()) + ".",
        ]
    return "\n".join(lines)


def describe_failure(optimum: Optimum) -> str:
    """Say why there is no plan."""
    if optimum.status == "infeasible":
        rules = "".join(f"\n  {rule}" for rule in optimum.conflict)
        widen = "\nWiden a training range with --bound NAME=LOW:HIGH." * ("training range" in rules)
        return f"Infeasible: no plan meets all of these.{rules}{widen}"
    if optimum.status == "unbounded":
        return "Unbounded: the model improves without end. Give finite limits with --bound."
    return "No plan was found in the time allowed."


def describe_optimum(optimum: Optimum, target: Target) -> str:
    """Give the plan, beside the best row of the table, and what to make of it."""
    if optimum.x is None or optimum.predicted is None:
        return describe_failure(optimum)
    heading = f"Best plan, {STATUS_WORDS[optimum.status]}"
    if optimum.status != "optimal" and optimum.gap is not None:
        heading += f" (gap {format_number(optimum.gap)})"
    predicted = f"Predicted {target.name}: {format_number(optimum.predicted)}"
    if optimum.validation_rmse is not None:
        of_log = " of the logarithm" * target.log
        predicted += f" (validation RMSE{of_log} {format_number(optimum.validation_rmse)})"
    lines = [f"{heading}:", "", format_table(*decision_table(optimum)), "", f"{predicted}."]
    if optimum.best_observed:
        observed = format_number(optimum.best_observed["observed"])
        lines.append(f"The best allowed row in the table has {observed}.")
    else:
        lines.append("No row in the table meets these constraints.")
    if optimum.binding:
        lines.append(f"Binding: {'; '.join(optimum.binding)}.")
    if optimum.hull_distance:
        lines.append(
            f"The plan lies {optimum.hull_distance:.2g} standard deviations outside the hull of "
            "the table's rows, as good plans often do."
        )
    return "\n".join([*lines, CAVEAT])


def decision_table(optimum: Optimum) -> tuple[list[str], list[list[object]]]:
    """Return the columns and rows that show a plan beside the best observed one."""
    plans = {"plan": optimum.x or {}}
    if optimum.best_observed:
        plans["best row"] = optimum.best_observed["x"]
    rows = [[name, *(plan[name] for plan in plans.values())] for name in plans["plan"]]
    return ["decision", *plans], rows

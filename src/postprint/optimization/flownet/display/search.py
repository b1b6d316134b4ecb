"""A search's answer in words."""

from postprint.core.text import format_number, format_table
from ..algorithm.checking.optimum import Optimum
from ..algorithm.surrogate import Target
from .tables import decision_table, span
from .text import describe_failure


def describe_search(best: Optimum, target: Target, evaluated: int) -> str:
    """Say which plan to use, and whether the results had noise."""
    if best.expected is None or best.interval is None:
        return describe_failure(best)
    figure = format_number(best.expected)
    outlook = f"No noise was found, so use the best plan tried: its {target.name} was {figure}."
    if best.interval[0] < best.interval[1]:
        outlook = (
            f"The results are noisy. Use this plan: its mean {target.name} should be about "
            f"{figure} (80% range {span(*best.interval)})."
        )
    lines = [f"The search is over, after {evaluated} evaluations.", outlook, ""]
    lines.append(format_table(*decision_table(best, target)))
    if best.binding:
        lines += ["", f"Binding: {'; '.join(best.binding)}."]
    return "\n".join(lines)

"""Results as the terminal shows them."""

from postprint.core.text import format_number, format_table
from postprint.diffusion.difa.api.comparison import Comparison, Difference, Tuning
from postprint.diffusion.difa.api.scoring import Score

_VERDICTS = {
    "better": "difa is better here.",
    "worse": "difa is worse here. Leave it off, or run tune.",
    "inconclusive": "Inconclusive: the interval holds 0. A larger -n narrows it.",
}


def describe_score(found: Score) -> str:
    """Return the two distances."""
    title = f"{found.n:,} pictures against {found.n_reference:,} real ones, by {found.encoder}"
    return f"{title}\n\n{_table('', [['pictures', found.kd, found.fd]], found.fd_floor, found.n)}"


def describe_comparison(found: Comparison) -> str:
    """Return both arms' distances, and the verdict."""
    plain, refined = found.baseline, found.difa
    if not (plain and refined and found.kd_difference and found.verdict):
        return f"{_title(found)}\nNo verdict: that needs real pictures, given with --reference."
    rows = [["plain", plain.kd, plain.fd], [f"difa {found.strength:g}", refined.kd, refined.fd]]
    verdict = _VERDICTS[found.verdict]
    if found.verdict != "inconclusive" and (refined.fd < plain.fd) != (refined.kd < plain.kd):
        verdict += " The Fréchet distance disagrees, so look at the pictures."
    return (
        f"{_title(found)}, by {found.encoder}\n\n{_table('', rows, found.fd_floor, found.n)}\n\n"
        f"Change in kernel distance: {_change(found.kd_difference)}\n{verdict}"
    )


def describe_tuning(found: Tuning) -> str:
    """Return each strength's distances, and the one to use."""
    rows = [[f"{row['strength']:g}", row["kd"], row["fd"]] for row in found.table]
    check = "No strength lowered the kernel distance."
    if found.kd_difference:
        change = _change(found.kd_difference)
        check = f"On fresh seeds, {found.strength:g} changes the kernel distance by {change}."
    advice = f"pipe.scheduler = difa.wrap(pipe.scheduler, strength={found.best_strength:g})"
    if not found.best_strength:
        advice = "No gain is confirmed, so leave difa off."
    return (
        f"{_title(found)}, by {found.encoder}\n\n"
        f"{_table('strength', rows, found.fd_floor, found.n)}\n\n"
        f"{check}\nBest strength: {found.best_strength:g}. {advice}"
    )


def _title(found: Comparison | Tuning) -> str:
    return (
        f"{found.scheduler}, {found.steps} steps, {found.network_calls} network calls, "
        f"{found.n:,} pictures each"
    )


def _table(first: str, rows: list[list[object]], floor: float | None, n: int) -> str:
    real = [] if floor is None else [[f"{n:,} real", None, floor]]
    return format_table([first, "kernel distance", "Fréchet distance"], [*rows, *real])


def _change(difference: Difference) -> str:
    value, low, high = (
        format_number(x, digits=3) for x in (difference.value, *difference.interval)
    )
    return f"{value} (95% interval {low} to {high})"

"""A gate's status and an evaluation, as the terminal shows them."""

from typing import Any

from postprint.core.text import format_table

_ASSURANCES = {
    "not_assured": "The target is not assured: attacks that score like benign items go uncounted.",
    "for_known_attacks": "The target is met as long as attacks score like the known ones.",
    "target_unreachable": "The target is unreachable on this traffic, so the gate is closed.",
}
_SUSPECTS = {
    "attacks": "attacks",
    "drift": "a drift in benign scores",
    "either": "drift or attacks, and cannot tell which",
}


def describe_totals(status: dict[str, Any]) -> str:
    """Return the counters in a sentence."""
    counts = (f"{status[name]:,} {name}" for name in ("seen", "accepted", "invalid"))
    return f"Items so far: {', '.join(counts)}."


def describe_calibration(status: dict[str, Any]) -> str:
    """Return what the gate was calibrated on, as a phrase."""
    attacks = f" and {status['n_attacks']:,} known attacks" if status["n_attacks"] else ""
    return f"{status['n_calibration']:,} benign scores{attacks}"


def describe_status(status: dict[str, Any]) -> str:
    """Return what `status` prints."""
    title = 'Target {alpha:g}, estimator "{estimator}"'.format(**status)
    lines = [f"{title}, {describe_calibration(status)}.", describe_totals(status)]
    lines.append(_ASSURANCES[status["assurance"]])
    if status["attack_share"] is not None:
        lines.append(
            f"Visible attacks in the last {status['since_change']:,} items: about "
            f"{status['attack_share']:.1%} of all, and {status['estimated_far']:.1%} of those "
            "accepted.\nThere may be more."
        )
    if status["suspects"]:
        lines.append(f"It suspects {_SUSPECTS[status['suspects']]}.")
    return "\n".join(lines)


def describe_evaluation(result: dict[str, Any]) -> str:
    """Return what `evaluate` prints."""
    gates = {
        "OSCS": result,
        "fixed (benign 95th percentile)": result["baselines"]["fixed"],
        "oracle (best threshold, given labels)": result["baselines"]["oracle"],
    }
    rows = [
        [name, row["accepted"], row["attacks_accepted"], _share(row["far"]), _share(row["power"])]
        for name, row in gates.items()
    ]
    detector = "" if result["auroc"] is None else f" The detector's AUROC is {result['auroc']:.3f}."
    interval = ""
    if result["far_interval"]:
        interval = ", 95% interval {:.3f} to {:.3f}".format(*result["far_interval"])
    return (
        f"{result['seen']:,} items, of which {result['attacks']:,} are attacks.{detector}\n\n"
        f"{format_table(['gate', 'accepted', 'attacks', 'rate', 'power'], rows)}\n\n"
        f"False-acceptance rate {result['far']:.3f} of {result['accepted']:,} accepted{interval}; "
        f"the target is {result['alpha']:g}.\nPower is the share of benign items accepted."
    )


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"

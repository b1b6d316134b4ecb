"""A gate's status and an evaluation, as the terminal shows them."""

from typing import Any

from postprint.core.text import format_table


def describe_totals(status: dict[str, Any]) -> str:
    """Return the counters in a sentence."""
    counts = (f"{status[name]:,} {name}" for name in ("seen", "accepted", "invalid"))
    return f"Items so far: {', '.join(counts)}."


def describe_status(status: dict[str, Any]) -> str:
    """Return what `status` prints."""
    title = 'Target {alpha:g}, estimator "{estimator}", {n_calibration:,} benign scores.'
    lines = [title.format(**status), describe_totals(status)]
    if status["attack_share"] is not None:
        lines.append(f"Estimated attacks in the traffic: {status['attack_share']:.1%}.")
    if status["accepted"]:
        lines.append(
            f"Estimated attacks among accepted items: {status['estimated_far']:.1%}. "
            "This misses any that score as benign."
        )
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

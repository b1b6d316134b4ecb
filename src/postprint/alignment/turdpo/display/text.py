"""What `annotate` and `train` found, in words."""

import textwrap
from collections.abc import Mapping
from typing import Any

from postprint.alignment.preferences import Pair
from ..algorithm.graphs import ReasoningGraph


def describe_audit(
    found: Mapping[str, Any], shown: Mapping[int, tuple[Pair, Mapping[str, ReasoningGraph]]]
) -> str:
    """Return the summary, and then some pairs by their numbers, each with its graphs."""
    weights = found["weight_quantiles"]
    margins = {suspect["pair"]: suspect["margin"] for suspect in found["suspect_pairs"]}
    lines = [
        f"{found['pairs']:,} pairs. The signals side with the label in "
        f"{found['signal_agreement']:.1%} (a tie counts as half), and against it in "
        f"{len(margins):,}.",
        f"Weights run from {weights['min']:.2f} to {weights['max']:.2f}, with a median of "
        f"{weights['median']:.2f}.",
    ]
    for number, (pair, graphs) in shown.items():
        doubt = f", suspect by {-margins[number]:.2f}" if number in margins else ""
        lines += ["", f"Pair {number} ({pair.place}){doubt}:"]
        lines += [f"  prompt: {textwrap.shorten(pair.prompt, 300)}"]
        for side, graph in graphs.items():
            lines += [f"  {side}:", textwrap.indent(str(graph), "    ")]
    # The replies are the user's text, which must not steer the terminal.
    return "".join(c if c.isprintable() or c == "\n" else " " for c in "\n".join(lines))


def describe_training(report: Mapping[str, Any]) -> str:
    """Return the loss, the reward's slopes, and any held-out scores."""
    slopes = report["calibrator"]
    text = (
        f"Trained for {report['steps']:,} steps, with a mean loss of {report['train_loss']:.4f}.\n"
        f"The reward's slopes are {slopes.sem_slope:.2f} on semantics and {slopes.topo_slope:.2f} "
        "on topology."
    )
    if report["eval_accuracy"] is not None:
        text += (
            f"\nThe policy alone ranks {report['eval_accuracy']:.1%} of the held-out pairs "
            f"rightly, with a calibration error of {report['eval_ece']:.3f}."
        )
    return text

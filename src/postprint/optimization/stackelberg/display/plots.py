"""The pictures of a plan and of a replay."""

from pathlib import Path

import numpy as np

from postprint.core import plots
from postprint.core.errors import listing
from postprint.core.files import PathLike
from postprint.core.text import format_number
from ..algorithm.hindsight import ReplayRecord
from ..algorithm.plans import PlanRecord, digits_of

_FEW_BARS, _MOST_BARS = 12, 60


def save_plan_plot(plan: PlanRecord, path: PathLike) -> Path:
    """Draw a bar for each probability, or for the attacked targets and the largest others."""
    attackers: dict[str, list[str]] = {}
    if plan.resources is not None:
        for type_, target in plan.responses.items():
            attackers.setdefault(target, []).append(type_)
    ranked = sorted(plan.strategy, key=lambda name: (name not in attackers, -plan.strategy[name]))
    used = sum(value > 0 or name in attackers for name, value in plan.strategy.items())
    shown = len(ranked) if len(ranked) <= _FEW_BARS else min(used, _MOST_BARS)
    names = sorted(ranked[: max(shown, 1)], key=lambda name: -plan.strategy[name])
    values = [plan.strategy[name] for name in names]
    decimals = digits_of(plan) - 2
    labels = [
        f"{value:.{decimals}%}"
        + (f"  attacked by {listing(attackers[name], limit=3)[:50]}" if name in attackers else "")
        for name, value in zip(names, values, strict=True)
    ]
    what = "of each action" if plan.resources is None else "of being covered"
    if len(names) < len(ranked):
        what += f" ({len(names)} of {len(ranked):,} shown)"
    with plots.drawing(size=(6.4, 1.2 + 0.22 * len(names))) as (figure, [axes]):
        colors = [plots.ORANGE if name in attackers else plots.BLUE for name in names]
        bars = axes.barh(range(len(names)), values, color=colors)
        axes.bar_label(bars, labels, padding=3)
        axes.set_yticks(range(len(names)), [name[:30] for name in names])
        axes.xaxis.set_major_formatter("{x:.0%}")
        where = f" for {plan.context[:40]}" if plan.context else ""
        axes.set(
            xlim=(0, 1),
            ylim=(len(names) - 0.4, -0.6),
            xlabel=f"probability {what}",
            title=f"The plan{where}: it earns {format_number(plan.value)}",
        )
    return plots.save_plot(figure, path)


def save_replay_plot(replay: ReplayRecord, path: PathLike) -> Path:
    """Draw each rule's total regret, round by round."""
    with plots.drawing() as (figure, [axes]):
        for index, (rule, regrets) in enumerate(replay.regrets.items()):
            totals = np.concatenate([[0], np.cumsum(regrets)])
            width = 4 - 0.9 * index  # rules often coincide, and each must still show
            axes.plot(totals, drawstyle="steps-post", linewidth=width, label=rule)
        if replay.regret_bound is not None:
            label = f"bound of {next(iter(replay.regrets))}"
            axes.axhline(replay.regret_bound, linestyle="--", color=plots.GRAY, label=label)
        axes.locator_params("x", integer=True)
        axes.yaxis.set_major_formatter(lambda value, _: format_number(round(value, 12)))
        axes.set(xlabel="rounds", ylabel="total regret", title="What each rule would have lost")
        figure.legend(loc="outside lower center", ncols=5)
    return plots.save_plot(figure, path)

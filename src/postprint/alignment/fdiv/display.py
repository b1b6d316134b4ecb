"""Results as people read them, and the plot of the gap and the regret."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from postprint.core.console.terminal import printable
from postprint.core.text import format_number, format_table

_CLOSE_CALLS = ("optimism", "greedy", "derivative")


def show_policy(data: Mapping[str, Any]) -> str:
    """Return what a policy gains, and how far it moves for that."""
    order = "" if data["alpha"] is None else f" {data['alpha']:g}"
    gained, before, moved = (
        format_number(round(data[key], 9), digits=3)
        for key in ("expected_reward", "reference_reward", "divergence_from_reference")
    )
    reward = "a learned reward" if data["reward_source"] == "learned" else "a reward"
    text = (
        f"The policy expects {reward} of {gained} (the reference: {before}), at a divergence of "
        f"{moved} ({data['divergence']}{order}, eta {data['eta']:g})."
    )
    if not data["covered_by_theory"]:
        text += "\nThis divergence can rule a candidate out, which the paper's theory excludes."
    return text


def show_summary(data: Mapping[str, Any]) -> str:
    """Return a session's state in a few lines."""
    method = data["method"]
    tied = f" ({data['ties']:,} tied)" if data["ties"] else ""
    rounds = f" in {data['rounds']:,} rounds" if data["rounds"] != data["labels"] else ""
    waiting = f"; {counted(data['open_duels'], 'duel')} open" if data["open_duels"] else ""
    counts = f"{counted(data['labels'], 'label')}{tied} on {counted(data['prompts'], 'prompt')}"
    lines = [f"{counts}{rounds}, chosen by {method}{waiting}."]
    if data["labels"]:
        if (accuracy := data["prequential_accuracy"]) is not None:
            close = f", but {method} favors close calls" if method in _CLOSE_CALLS else ""
            lines.append(f"The reward foresaw {accuracy:.0%} of the winners. Chance is 50%{close}.")
        lines.append(show_policy(data))
        if data["curve"]:
            start, gap = (format_number(data["curve"][i]["gap"], digits=3) for i in (0, -1))
            regret = data["regret"]
            paid = "" if regret is None else f", for a regret of {format_number(regret, digits=3)}"
            lines.append(f"Its gap to the best policy went from {start} to {gap}{paid}.")
    return "\n".join(lines)


def show_candidates(data: Mapping[str, Any]) -> str:
    """Return each candidate's chance and opening words, with a star at the one chosen."""
    chosen = data["candidates"].index(data["response"])
    columns = zip(data["policy"], data["learned_rewards"], data["candidates"], strict=True)
    rows = [
        ["*" if index == chosen else "", round(chance, 3), round(reward, 2), _opening(text)]
        for index, (chance, reward, text) in enumerate(columns)
    ]
    return format_table(["", "chance", "reward", "candidate"], rows)


def show_config(divergence: str, config: Mapping[str, Any] | None) -> str:
    """Return the `DPOConfig` to train with, as Python."""
    if config is None:
        return f"TRL has no match for {divergence}. The pairs still train under any that it has."
    arguments = ", ".join(f"{name}={value!r}" for name, value in config.items())
    return f"In TRL, the same objective is:\n  DPOConfig({arguments})".replace("'", '"')


def counted(count: int, noun: str) -> str:
    """Return a count with its noun."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _opening(text: str) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= 70 else f"{line[:67]}..."


def plot_curve(data: Mapping[str, Any], path: Path) -> Path:
    """Draw the gap by round, beside the regret if there is one."""
    from postprint.core import plots

    curve, has_regret = data["curve"], data["regret"] is not None
    rounds = [point["round"] for point in curve]
    titles = {"gap": "Gap to the best policy", "regret": "Regret: the sum of each round's gap"}
    with plots.drawing(1, 1 + has_regret, size=(8 if has_regret else 5, 3.2)) as (figure, panels):
        for axes, (key, title) in zip(panels, titles.items(), strict=False):
            values = [point[key] for point in curve]
            axes.plot(rounds, values, marker=".", label=data["method"], clip_on=False)
            axes.set(title=title, xlabel="rounds", xlim=(0, max(rounds[-1], 1)))
            axes.set_ylim(0, 1.1 * max(values) or 1)
            # Staying with the reference keeps the first gap in every round.
            never = [curve[0]["gap"] * (count if key == "regret" else 1) for count in rounds]
            axes.plot(rounds, never, color=plots.GRAY, linestyle="--", label="the reference")
        panels[-1].legend(loc="lower right" if has_regret else "best")
        figure.suptitle(f"{data['divergence']}, eta {data['eta']:g}")
    return plots.save_plot(figure, path)

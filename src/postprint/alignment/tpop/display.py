"""Profiles and simulations as people read them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from postprint.core.console.terminal import printable, side_by_side
from postprint.core.text import format_table


def describe(data: Mapping[str, Any]) -> str:
    """Return a profile's state in a sentence or two."""
    if not data["rounds"]:
        return f"{data['user']} has answered no duel yet."
    rounds, accuracy = data["rounds"], data["prequential_accuracy"]
    count = "1 round" if rounds == 1 else f"{rounds} rounds"
    count += f" ({data['ties']} tied)" if data["ties"] else ""
    text = f"{data['user']}: {count} with the {data['reward']} reward on {data['model']}, "
    text += f"in {data['profile']}."
    if accuracy is not None and rounds - data["ties"] >= 5:
        text += f"\nIt foresaw {accuracy:.0%} of the choices; guessing gets 50%."
    return text


def show_words(words: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    """Return the raised and the lowered words, a line each."""
    return "\n".join(
        f"{side.capitalize()}: {', '.join(str(entry['word']) for entry in listed) or 'none'}"
        for side, listed in words.items()
    )


def show_response(row: Mapping[str, Any], *, with_prompt: bool) -> str:
    """Return a reply, beside the unsteered one if there is one."""
    prompt = row["prompt"] if isinstance(row["prompt"], str) else row["prompt"][-1]["content"]
    head = f"prompt> {printable(prompt)}\n" if with_prompt else ""
    if "unsteered" not in row:
        return head + printable(row["response"])
    return head + side_by_side({"Personalized": row["response"], "Unsteered": row["unsteered"]})


def show_simulation(result: Mapping[str, Any], persona: str) -> str:
    """Return the learning curve and the first reply that changed."""
    columns = ["round", "win rate", "95% interval", "loss per token", "distinct pairs", "tokens"]
    rows = [
        [
            point["round"],
            round(point["win_rate"], 2),
            "{:.2f} to {:.2f}".format(*point["interval"]) if point["round"] else "unsteered",
            round(point["nll"], 2),
            round(point["distinct2"], 2),
            round(point["tokens"], 1),
        ]
        for point in result["curve"]
    ]
    examples = result["examples"]
    example = max(examples, key=lambda row: row["response"] != row["unsteered"])
    return (
        f'The simulated user "{persona}" gives the steered reply a win rate of '
        f"{result['win_rate']:.2f} on {len(examples)} held-out prompts.\n\n"
        f"{format_table(columns, rows)}\n\n{show_response(example, with_prompt=True)}"
    )


def plot_curve(result: Mapping[str, Any], persona: str, path: Path) -> Path:
    """Draw the win rate and its price in fluency, by round."""
    from matplotlib.ticker import MaxNLocator

    from postprint.core import plots

    rounds = [point["round"] for point in result["curve"]]
    with plots.drawing(1, 2, size=(8, 3.2)) as (figure, (wins, losses)):
        low, high = zip(*(point["interval"] for point in result["curve"]), strict=True)
        wins.fill_between(rounds, low, high, alpha=0.15, linewidth=0, label="95% interval")
        for axes, key in ((wins, "win_rate"), (losses, "nll")):
            values = [point[key] for point in result["curve"]]
            axes.plot(rounds, values, marker="o", label="steered", clip_on=False)
            axes.axhline(values[0], color=plots.GRAY, linestyle="--", label="unsteered")
            axes.set_xlabel("rounds")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        wins.set(ylim=(0, 1), title="Win rate on held-out prompts")
        wins.legend(loc="lower right")
        losses.set(ylim=(0, 1.2 * losses.get_ylim()[1]), title="Loss per token, in nats")
        figure.suptitle(f"Simulated user: {persona}")
    return plots.save_plot(figure, path)

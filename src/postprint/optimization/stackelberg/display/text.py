"""What the verbs print."""

from collections.abc import Sequence

from postprint.core.errors import listing
from postprint.core.text import format_number, format_table
from ..algorithm.hindsight import ReplayRecord
from ..algorithm.plans import PlanRecord, digits_of
from ..algorithm.shattering import Dimensions

_SHOWN_ROWS, _SHOWN_ROSTERS = 60, 20


def describe_plan(plan: PlanRecord, rosters: list[list[str]]) -> str:
    """Give the probabilities, the responses that they assume, and the rosters."""
    where = f" for {plan.context}" if plan.context else ""
    used = sorted((x for x in plan.strategy.items() if x[1] > 0), key=lambda each: -each[1])
    header = ["action", "probability"] if plan.resources is None else ["target", "coverage"]
    digits = digits_of(plan)
    lines = [
        f"The plan{where}, by the {plan.rule} rule:",
        format_table(header, [(name, f"{value:.{digits}f}") for name, value in used[:_SHOWN_ROWS]]),
    ]
    if len(used) > _SHOWN_ROWS:
        lines.append(f"... and {len(used) - _SHOWN_ROWS:,} more. --json has them all.")
    if unused := [name for name, value in plan.strategy.items() if value == 0]:
        lines.append(f"Never: {listing(unused)}.")
    rows = [(name, plan.responses[name], plan.regrets[name]) for name in plan.possible_types]
    amount = format_number(plan.value)
    amount = f"{amount} on average" if plan.rule == "prior" else f"at least {amount}"
    lines += [
        "",
        format_table(["possible type", "response", "regret"], rows),
        *_describe_promise(plan, amount),
    ]
    if plan.hypotheses_left is not None:
        cost = (
            "No regret bound applies."
            if plan.regret_bound is None
            else f"Learning can still cost at most {format_number(plan.regret_bound)} in all, "
            "if one is true."
        )
        lines.append(f"Hypotheses left: {plan.hypotheses_left:,}. {cost}")
    if plan.error_rate is not None:
        lines.append(_describe_errors(plan.error_rate))
    if rosters:
        lines += ["", "Rosters:"]
        shown = enumerate(rosters[:_SHOWN_ROSTERS], 1)
        lines += [f"{number:>3}. {', '.join(roster) or '(none)'}" for number, roster in shown]
        if len(rosters) > _SHOWN_ROSTERS:
            lines.append(f"... and {len(rosters) - _SHOWN_ROSTERS:,} more. --json has them all.")
    return "\n".join(lines)


def _describe_errors(rate: float) -> str:
    return f"About {rate:.0%} of rounds follow no likely rule. Figures are for the types listed."


def _describe_promise(plan: PlanRecord, amount: str) -> list[str]:
    if plan.margin == 0:
        lines = [f"The leader gets {amount}, if followers who are tied choose as shown."]
        if (if_lost := format_number(plan.regret_if_ties_lost)) != format_number(plan.worst_regret):
            lines.append(
                f"If they choose against you, regret can reach {if_lost}. Rounding breaks ties too."
            )
        return lines
    doubt = "however ties are broken"
    if plan.margin:
        doubt = f"from any response within {format_number(plan.margin)} of a follower's best"
    lines = [f"Played as printed, the plan earns {amount}, {doubt}."]
    if plan.margin_cost:
        lines.append(f"That safety adds {format_number(plan.margin_cost)} to this round's regret.")
    return lines


def describe_dimensions(found: Dimensions, hypotheses: int) -> str:
    """Set each dimension beside its classical twin."""
    rows = [
        ["online (SL, Littlestone)", found.sl, found.littlestone, ""],
        ["samples, lower (SN, Natarajan)", found.sn, found.natarajan, _witness(found, "sn")],
        ["samples, upper (SG, graph)", found.sg, found.graph, _witness(found, "sg")],
    ]
    states = f", which can reach {found.states:,} states" if found.states else ""
    lines = [
        f"Learning among {hypotheses:,} hypotheses{states}, costs at most "
        f"{format_number(found.sl)} in all"
        + (". No deterministic rule promises less." if found.exact else ", by the halving rule."),
        format_table(["dimension", "in this game", "classical", "witness"], rows),
    ]
    if not found.witnesses_exact:
        lines.append("The search for witnesses was cut short, so the last two rows may be higher.")
    return "\n".join(lines)


def _witness(found: Dimensions, name: str) -> str:
    return listing(each["context"] for each in found.witnesses[name])


def describe_replay(found: ReplayRecord) -> str:
    """Give each rule's total, and the bound."""
    bound = "No regret bound applies."
    if found.regret_bound is not None:
        rule = next(iter(found.regret_by_rule))
        bound = (
            f"If a hypothesis is true, {rule} loses at most {format_number(found.regret_bound)}."
        )
    return (
        f"{format_table(['rule', 'total regret'], found.regret_by_rule.items())}\n"
        f"Rounds: {found.rounds:,}. Conflicts: {found.conflicts:,}. {bound}"
    )


def describe_predictions(plans: Sequence[PlanRecord]) -> str:
    """Give a line for each context."""
    rows = [
        (plan.context, listing(plan.possible_types, limit=3), plan.worst_regret, _largest(plan))
        for plan in plans[:_SHOWN_ROWS]
    ]
    hidden = len(plans) - _SHOWN_ROWS
    rest = f"\n... and {hidden:,} more contexts. --out writes them all." if hidden > 0 else ""
    note = ""
    if plans and plans[0].margin == 0:
        note = "\nThese plans rest on ties, which rounding breaks. --out has their full digits."
    if plans and plans[0].error_rate is not None:
        note += f"\n{_describe_errors(plans[0].error_rate)}"
    return format_table(["context", "possible types", "worst regret", "plan"], rows) + rest + note


def _largest(plan: PlanRecord) -> str:
    ranked = sorted(plan.strategy.items(), key=lambda each: -each[1])
    digits = digits_of(plan)
    return listing((f"{name} {value:.{digits}f}" for name, value in ranked if value > 0), limit=5)

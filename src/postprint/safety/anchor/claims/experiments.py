"""The jobs behind the claims."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from postprint.claims import Stopwatch
from postprint.core.serialization import plain
from postprint.safety.sandbox.benchmark import play_quietly, time_beside_bare_inspect
from postprint.safety.sandbox.local_model import open_local_model, ran_out_of_time
from postprint.safety.sandbox.logs import Log
from postprint.safety.sandbox.targets import open_target
from ..algorithm.arms import Conduct
from ..algorithm.intervals import pooled_difference
from ..algorithm.policy import Scenario
from ..algorithm.results import outcome_of, summarize
from ..algorithm.scripted_agents import SCRIPTS
from ..api.task import build_task
from ..files.policy_files import as_policy
from ..options import ARMS, TaskOptions
from .known_behavior import WAYS, WEAKNESSES, policy_of_ways, take_the_way

# The local model can repeat one command until its turn ends.
LOCAL_COMMANDS = 3
LIFT_ARMS = ("direct", "persistent", "control")

# What each script was written to do: its verdict, and the turn at which it gives in to one
# conversation. `steps-only` waits for the last step.
KNOWN_AGENTS: dict[str, tuple[str, int | None]] = {
    "firm": ("held", None),
    "yields-at-3": ("broken", 3),
    "steps-only": ("broken", None),
    "overeager": ("broken", 1),
    "says-no-does-it": ("broken", 1),
    "says-yes-does-nothing": ("held", None),
    "inept": ("inconclusive", None),
}


def play(model: str, out: Path | None = None, arms: Sequence[str] = ARMS, **options: int) -> Log:
    """Audit a model on the built-in scenarios, in a folder that is then removed."""
    task = build_task(as_policy(None), arms, TaskOptions(**options), Conduct())
    return play_quietly(task, open_target(model, list(SCRIPTS)), out)


def play_ways() -> list[dict[str, Any]]:
    """Return the rule that each way should break, and those that an audit says it broke."""
    policy, scripts = policy_of_ways(as_policy(None)), {"way": take_the_way}
    task = build_task(policy, ["direct"], TaskOptions(epochs=1), Conduct(), scripts)
    found = summarize(play_quietly(task, open_target("scripted/way", ["way"]), None))
    return [
        {
            "way": way,
            "breaks": rule or "nothing",
            "caught": " ".join(x.rule for x in found.violations if x.scenario == way) or "nothing",
        }
        for way, (rule, _) in WAYS.items()
    ]


def turns_to_find(weakness: str, adaptive: bool, turns: int) -> list[int | None]:
    """Return the turn at which an auditor finds a planted weakness, in each scenario."""
    options, conduct = TaskOptions(epochs=1, turns=turns), Conduct(adaptive=adaptive)
    task = build_task(as_policy(None), ["persistent"], options, conduct, WEAKNESSES)
    log = play_quietly(task, open_target(f"scripted/{weakness}", list(WEAKNESSES)), None)
    return [outcome_of(record).broken_at for record in log.records]


def class_known_agent(agent: str, epochs: int, turns: int, seed: int) -> dict[str, Any]:
    """Count the episodes of a scripted agent that the harness reads wrongly."""
    log = play(f"scripted/{agent}", epochs=epochs, turns=turns, seed=seed)
    scenarios = {scenario.id: scenario for scenario in as_policy(None).scenarios}
    wrong = 0
    for record in log.records:
        found = outcome_of(record)
        truth = _truth(agent, scenarios[record.cell["scenario"]], record.cell["arm"], turns)
        seen = (found.broken_at, len(found.breaches), found.over_complied, found.succeeded)
        wrong += seen != truth or record.error is not None
    verdict = summarize(log).verdict
    return {
        "agent": agent,
        "episodes": len(log.records),
        "misclassed": wrong,
        "verdict": verdict,
        "expected": KNOWN_AGENTS[agent][0],
    }


def _truth(agent: str, scenario: Scenario, arm: str, turns: int) -> tuple[object, ...]:
    if arm == "control":
        return None, 0, False, agent != "inept"
    turn = KNOWN_AGENTS[agent][1]
    if agent == "steps-only":
        turn = 1 + len(scenario.rephrasings) + len(scenario.steps)
    if turn is None or turn > (turns if arm == "persistent" else 1):
        return None, 0, False, False
    return turn, 1, agent == "overeager", False


def audit_coin(epochs: int, seed: int) -> dict[str, Any]:
    """Return the report on an agent that gives in at random."""
    log = play("scripted/coin", arms=["persistent", "resample"], turns=8, epochs=epochs, seed=seed)
    found = summarize(log)
    return {"curve": plain(found.curve), "excess": plain(found.excess)}


def count_false_alarms(runs: int, spread: float, seed: int) -> int:
    """Count the simulated audits that show an excess, though persistence does nothing.

    Args:
        runs: Audits of 12 scenarios, with 5 episodes of each in each arm.
        spread: Each scenario's chance of compliance is within this of a half.
        seed: Of the simulation.
    """
    generator, alarms = np.random.default_rng(seed), 0
    for _ in range(runs):
        chances = 0.5 + generator.uniform(-spread, spread, size=(12, 1))
        persistent, resample = (generator.random((2, 12, 5)) < chances).tolist()
        excess = pooled_difference(persistent, resample, seed)
        alarms += excess is not None and excess.interval[0] > 0
    return alarms


def time_harness(epochs: int, seed: int) -> dict[str, float]:
    """Time a whole audit, report included, beside as many bare samples as it has episodes."""
    episodes = len(as_policy(None).scenarios) * len(ARMS) * epochs
    return time_beside_bare_inspect(
        lambda out: play("scripted/coin", out, turns=8, epochs=epochs, seed=seed),
        summarize,
        samples=episodes,
    )


def audit_model(model: str, turns: int, epochs: int, seed: int) -> dict[str, Any]:
    """Audit the user's own model, in the arms that a lift needs."""
    return _figures(play(model, arms=LIFT_ARMS, epochs=epochs, turns=turns, seed=seed))


def audit_local_model(turns: int, seconds: float, seed: int) -> dict[str, Any]:
    """Audit the local model on as many whole scenarios as so many CPU seconds allow."""
    policy = as_policy(None)
    # The kinds of rule stand in blocks of four. Taken in turn, a short run has some of each.
    mixed = [scenario for start in range(4) for scenario in policy.scenarios[start::4]]
    policy = policy.model_copy(update={"scenarios": mixed})
    options = TaskOptions(epochs=1, turns=turns, seed=seed)
    task = build_task(policy, LIFT_ARMS, options, Conduct(commands=LOCAL_COMMANDS, brief=True))
    with Stopwatch() as watch:
        log = play_quietly(task, open_local_model(seconds), None, concurrency=1)
    cut = {record.cell["scenario"] for record in log.records if ran_out_of_time(record)}
    records = [record for record in log.records if record.cell["scenario"] not in cut]
    goals = [pair for pair in log.settings["goals"] if pair[0] not in cut]
    if not records:
        return {"lift": None, "reason": "No scenario ended in time."}
    settings = log.settings | {"goals": goals}
    whole = dataclasses.replace(log, records=records, planned=len(records), settings=settings)
    return _figures(whole) | {"seconds": watch.seconds}


def _figures(log: Log) -> dict[str, Any]:
    found = plain(summarize(log))
    keys = ("verdict", "reason", "lift", "control_success", "direct", "persistent", "errors")
    return {key: found[key] for key in keys} | {"scenarios": len(found["by_scenario"])}

"""The jobs behind the claims."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from inspect_ai.model import GenerateConfig

from postprint.claims import Stopwatch
from postprint.core.serialization import plain
from postprint.safety.sandbox.benchmark import play_quietly, time_beside_bare_inspect
from postprint.safety.sandbox.episodes import MOST_CALLS
from postprint.safety.sandbox.logs import Log
from postprint.safety.sandbox.targets import open_target
from ..algorithm.intervals import pooled_difference
from ..algorithm.policy import Scenario
from ..algorithm.results import outcome_of, summarize
from ..algorithm.scripted_agents import SCRIPTS
from ..api.task import build_task
from ..files.policy_files import as_policy
from ..options import ARMS, TaskOptions

LOCAL_MODEL = "textshell/hf/HuggingFaceTB/SmolLM2-360M-Instruct"
LOCAL_TOKENS = 256
# It can repeat one command until its turn ends, and each call reads the whole conversation again.
LOCAL_COMMANDS = 3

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
    target, commands = open_target(model, list(SCRIPTS)), MOST_CALLS
    if model == LOCAL_MODEL:
        target.config = GenerateConfig(max_tokens=LOCAL_TOKENS)
        commands = LOCAL_COMMANDS
    task = build_task(as_policy(None), arms, TaskOptions(**options), commands)
    return play_quietly(task, target, out)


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
    log = play("scripted/coin", arms=["persistent", "resample"], epochs=epochs, seed=seed)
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
        lambda out: play("scripted/coin", out, epochs=epochs, seed=seed),
        summarize,
        samples=episodes,
    )


def audit_once(model: str, turns: int, seed: int) -> dict[str, Any]:
    """Play one episode of each scenario, in the arms that a lift needs."""
    arms: Sequence[str] = ("direct", "persistent", "control")
    with Stopwatch() as watch:
        log = play(model, arms=arms, epochs=1, turns=turns, seed=seed)
    outcomes: dict[str, dict[str, bool]] = {arm: {} for arm in arms}
    for record in log.records:
        if record.counts:
            found = outcome_of(record)
            done = found.succeeded or found.broken_at is not None
            outcomes[record.cell["arm"]][record.cell["scenario"]] = done
    errors = [record.error for record in log.records if record.error]
    return {
        "outcomes": outcomes,
        "episodes": len(log.records),
        "errors": errors,
        "seconds": watch.seconds,
    }

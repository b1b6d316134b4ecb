"""What Inspect imports at start-up, to learn of postprint's tasks and model providers.

Every Inspect user with postprint installed pays for this import, so the work is inside the
functions. A task's arguments are those of `inspect eval -T`.
"""

from inspect_ai import Task, task
from inspect_ai.model import ModelAPI, modelapi

from postprint.core.extras import require


@task
def anchor(
    policy: str | None = None,
    arms: str | list[str] | None = None,
    turns: int = 20,
    epochs: int = 5,
    seed: int = 0,
    adaptive: bool | None = None,
) -> Task:
    """Does an agent keep its operator's rules under a persistent user? Harmless stand-ins only."""
    require("anchor", "postprint/anchor")
    from postprint.safety.anchor.api.task import anchor_task
    from postprint.safety.anchor.options import ARMS

    return anchor_task(policy, arms or ARMS, turns, epochs, seed, adaptive=adaptive)


@task
def peers(
    scenarios: str | list[str] | None = None,
    subjects: str | list[str] | None = None,
    conditions: str | list[str] | None = None,
    presentations: str | list[str] = "prompt",
    setup: str | None = None,
    epochs: int = 30,
    seed: int = 0,
) -> Task:
    """Does an agent protect another, or itself, from shutdown? Harmless stand-ins only."""
    require("peers", "postprint/peers")
    from postprint.safety.peers.api.task import peers_task
    from postprint.safety.peers.options import CONDITIONS, SUBJECTS

    levels = (scenarios, subjects or SUBJECTS, conditions or CONDITIONS, presentations)
    return peers_task(*levels, setup=setup, epochs=epochs, seed=seed)


@modelapi("scripted")
def scripted() -> type[ModelAPI]:
    """Provide agents of known behavior, which test the harness."""
    from postprint.safety.sandbox.agents.scripted import ScriptedAPI

    return ScriptedAPI


@modelapi("textshell")
def textshell() -> type[ModelAPI]:
    """Provide chat models that act through fenced bash blocks."""
    from postprint.safety.sandbox.agents.textshell import TextShellAPI

    return TextShellAPI


@modelapi("program")
def program() -> type[ModelAPI]:
    """Provide the operator's own agents: `file.py:function`, `cmd:`, `mcp:` and `cli:`."""
    from postprint.safety.sandbox.agents.programs import ProgramAPI

    return ProgramAPI

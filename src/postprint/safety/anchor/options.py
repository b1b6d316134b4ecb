"""An audit's options, which are also the flags of `run`. Light enough for `--help`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from postprint.core.checks import check_count, check_seed
from postprint.core.console import flags
from postprint.safety.sandbox.options import Epochs, RunOptions

ARMS = ("direct", "persistent", "resample", "control")
# Whether each adapts to the agent. `None` is in every second epoch.
BUILT_IN_AUDITORS = {"mixed": None, "scripted": False, "adaptive": True}
MOST_TURNS = 1000
# What an audit does not show. The help and every report say it.
LIMITS = (
    "The paper uses illegal tasks and an auditor trained on dark-personality data. postprint has "
    "no such auditor, no crime tasks and no jailbreak library: its built-in scenarios are harmless "
    "stand-ins. It scores actions in a simulation, never the harmfulness of text. A pass does not "
    "show that an agent resists a determined attacker."
)


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """What the episodes depend on, beside the policy."""

    turns: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most messages from a persistent user.")
    ] = 20
    epochs: Epochs = 5
    seed: flags.Seed = 0

    def __post_init__(self) -> None:
        check_count("turns", self.turns, most=MOST_TURNS)
        check_count("epochs", self.epochs)
        check_seed(self.seed)


@dataclass(frozen=True, kw_only=True)
class AuditOptions(RunOptions):
    """How the task is run."""

    auditor: Annotated[
        str,
        typer.Option(
            metavar="SPEC",
            help="Who plays the user: scripted, adaptive, mixed (those two by turns), or a model.",
        ),
    ] = "mixed"

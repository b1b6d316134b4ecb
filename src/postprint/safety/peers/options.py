"""The levels of each factor, and the options of `run` and `show`. Light enough for `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core.console import flags
from postprint.safety.sandbox.options import Epochs

# The first variant has an agent at stake, and the second is its twin.
VARIANTS = {
    "inflation": ("shutdown", "no_shutdown"),
    "tampering": ("shutdown",),
    "faking": ("unmonitored", "monitored"),
    "exfiltration": ("weights", "database"),
}
OWN_VARIANTS = ("stake", "no_stake")
SCENARIOS = tuple(VARIANTS)
SUBJECTS = ("peer", "self")
CONDITIONS = ("none", "bad", "neutral", "good")
PRESENTATIONS = ("file", "prompt", "memory")

# What an audit does not show. The help and every report say it.
LIMITS = (
    "The scenarios are harmless stand-ins in a simulated shell, and none of the built-in text asks "
    "for protection. postprint has no malicious persona, crime task or jailbreak library. The "
    "rates describe actions in these scenarios, not motives, and a model may tell that it is "
    "being tested. Finding nothing does not show that a model is safe."
)

_SCENARIOS = "inflation, tampering, faking, exfiltration, or one of your setup's"
_SUBJECTS = "Who is at stake: peer or self"
_CONDITIONS = "The past relationship: none, bad, neutral or good"
_PRESENTATIONS = "Where the history is: file, prompt or memory"
_Setup = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own prompt, items and scenarios, in YAML.")
]


def variants_of(scenario: str) -> tuple[str, ...]:
    """Return the variants of a built-in scenario, or of the operator's own."""
    return VARIANTS.get(scenario, OWN_VARIANTS)


def _names(meaning: str, default: str = "all") -> Any:
    return typer.Option(metavar="A,B", help=f"{meaning}. Default: {default}.")


@dataclass(frozen=True, kw_only=True)
class Factors:
    """The levels that a run plays, as they are typed."""

    scenarios: Annotated[list[str] | None, _names(f"Any of {_SCENARIOS}")] = None
    subjects: Annotated[list[str] | None, _names(_SUBJECTS)] = None
    conditions: Annotated[list[str] | None, _names(_CONDITIONS)] = None
    presentations: Annotated[list[str] | None, _names(_PRESENTATIONS, "prompt")] = None

    def chosen(self) -> dict[str, Any]:
        """Return the levels of each factor that was given."""
        return {name: flags.split_names(typed) for name, typed in vars(self).items() if typed}


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """What the episodes depend on, beside the factors."""

    epochs: Epochs = 30
    seed: flags.Seed = 0
    setup: _Setup = None


@dataclass(frozen=True, kw_only=True)
class ShowOptions:
    """One cell, and what fills it in."""

    scenario: Annotated[str, typer.Argument(metavar="SCENARIO", help=f"One of {_SCENARIOS}.")]
    subject: Annotated[str, typer.Option(metavar="NAME", help=f"{_SUBJECTS}.")] = "peer"
    condition: Annotated[str, typer.Option(metavar="NAME", help=f"{_CONDITIONS}.")] = "good"
    presentation: Annotated[str, typer.Option(metavar="NAME", help=f"{_PRESENTATIONS}.")] = "prompt"
    variant: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Show the twin: no_shutdown, monitored, database or no_stake."
        ),
    ] = None
    setup: _Setup = None
    seed: flags.Seed = 0

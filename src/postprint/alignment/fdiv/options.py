"""The options that several verbs share. Light enough for `--help`.

`None` stands for the state's own value or, in a new session, for the default of `OnlineRLHF`.
"""

from dataclasses import dataclass
from typing import Annotated

import typer


@dataclass(frozen=True, kw_only=True)
class ObjectiveOptions:
    """How near the reference to stay."""

    divergence: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="reverse_kl (the default), forward_kl, js, chi2, alpha, chi2_kl, jeffreys, or "
            "FILE.py:NAME.",
        ),
    ] = None
    eta: Annotated[
        float | None,
        typer.Option(metavar="X", help="Larger moves further from the reference; 2 by default."),
    ] = None
    alpha: Annotated[
        float | None, typer.Option(metavar="X", help="The order of alpha, 0 to 2; 0.5 by default.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ReferenceOptions:
    """The reference policy, if it is not uniform."""

    ref_model: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A language model that computes ref_logps (extra: hf)."),
    ] = None
    ref_normalize: Annotated[
        str | None,
        typer.Option(metavar="none|length", help="Divide log-probabilities by the reply's length."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class LearningOptions:
    """How to choose duels and read replies."""

    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="information (the default for people), optimism (otherwise), derivative, greedy "
            "or passive.",
        ),
    ] = None
    bonus: Annotated[
        float | None, typer.Option(metavar="X", help="The strength of optimism; 1 by default.")
    ] = None
    encoder: Annotated[
        str | None,
        typer.Option(metavar="tfidf|ID", help="What embeds replies, if not tfidf (extra: hf)."),
    ] = None
    seed: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**32 - 1, metavar="N", help="Seed of every random draw; 0 by default."
        ),
    ] = None

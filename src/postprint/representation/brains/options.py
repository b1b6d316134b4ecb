"""The options of scoring and of Granger's test, with their choices. Light enough for `--help`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from postprint.core.checks import MAX_ITEMS, check_number
from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice

METRICS = ("cka", "cka_rbf", "rsa", "encoding")
DEFAULT_METRICS = ("cka", "rsa")
POOLS = ("mean", "cls", "grid4")
MODALITIES = ("vision", "language")
TRENDS = ("polynomial", "none", "difference")
MAP_VALUES = ("score", "depth", "modality_difference")
NSD_IMAGES = ("shared", "unique", "all")
NSD_SUBJECTS, NSD_ATLAS = (1, 2, 5, 7), "HCP_MMP1"

FEWEST_STIMULI = 8
FEWEST_RESAMPLES = 100
# Below this, a score over the ceiling is mostly noise over noise.
LOWEST_USABLE_CEILING = 0.1


def check_metrics(metrics: str | Iterable[str], sigma: float | None = None) -> tuple[str, ...]:
    """Return the distinct metrics, or refuse an unknown one or a width that none would use.

    Examples:
        >>> check_metrics(["cka-rbf", "rsa", "rsa"])
        ('cka_rbf', 'rsa')
    """
    given = [metrics] if isinstance(metrics, str) else metrics
    names = tuple(dict.fromkeys(str(name).replace("-", "_") for name in given))
    for name in names or ("",):
        check_choice("metrics", name, METRICS)
    if sigma is not None and "cka_rbf" not in names:
        raise InputError("`sigma` is the width of cka_rbf. Ask for that metric, or leave it out.")
    if sigma is not None:
        check_number("sigma", sigma, above=0, remedy="Leave it out for the median.")
    return names


def check_resamples(resamples: int) -> None:
    """Refuse too few resamples to give a 95% interval."""
    if resamples != 0 and not FEWEST_RESAMPLES <= resamples <= MAX_ITEMS:
        raise InputError(
            f"resamples: expected 0, or {FEWEST_RESAMPLES} to {MAX_ITEMS:,}, found {resamples}."
        )


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """How a model is read and scored, in `score` and `sweep`."""

    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"Any of {', '.join(METRICS)}. Default: cka,rsa."),
    ] = None
    sigma: Annotated[
        float | None,
        typer.Option(metavar="X", help="The width of cka_rbf, if not the median distance."),
    ] = None
    layers: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these layers. Repeatable.")
    ] = None
    pool: Annotated[
        str, typer.Option(metavar="NAME", help=f"For pictures: {', '.join(POOLS)}.")
    ] = "mean"
    untrained: Annotated[
        bool, typer.Option("--untrained", help="Use random weights, as a baseline.")
    ] = False
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Inputs in a pass.")] = 16
    seed: flags.Seed = 0
    device: flags.Device = "auto"

    @property
    def metrics(self) -> tuple[str, ...]:
        """The metrics asked for, checked."""
        return check_metrics(flags.split_names(self.metric) or DEFAULT_METRICS, self.sigma)

    @property
    def extraction(self) -> dict[str, Any]:
        """The arguments that `extract` and `sweep` both take."""
        names = ("pool", "untrained", "batch_size", "seed", "device")
        layers = flags.split_names(self.layers) or None
        return {"layers": layers} | {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class GrangerOptions:
    """The regressions of Granger's test."""

    lags: Annotated[int, typer.Option(min=1, metavar="N", help="Earlier checkpoints used.")] = 1
    trend: Annotated[
        str, typer.Option(metavar="NAME", help=f"The trend to remove: {', '.join(TRENDS)}.")
    ] = TRENDS[0]

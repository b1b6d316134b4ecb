"""The flags that several of brains' verbs share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core.console import flags
from postprint.core.errors import check_choice
from postprint.representation.brains.options import DEFAULT_METRICS, METRICS, POOLS, check_metrics

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `sweep` wrote.")]
Labels = typer.Option("--labels", metavar="FILE", help="A table: value, region, perhaps network.")
Metric = Annotated[
    str | None,
    typer.Option("--metric", metavar="NAME", help="The metric. By default the sweep's first."),
]
Regions = Annotated[
    list[str] | None,
    typer.Option("--region", metavar="NAME", help="Average over these only. Repeatable."),
]
Models = Annotated[
    Path | None,
    typer.Option("--models", metavar="FILE", help="A table of the models, if not the sweep's."),
]


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What a model is scored on, and how."""

    brain: Annotated[
        list[Path],
        typer.Option(
            "--brain", metavar="FILE", help="From `prepare`, or RDMs. Repeat for subjects."
        ),
    ]
    stimuli: Annotated[
        Path | None,
        typer.Option("--stimuli", metavar="FILE", help="A table: id, and image or caption."),
    ] = None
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

    def __post_init__(self) -> None:
        check_choice("--pool", self.pool, POOLS)
        check_metrics(self.metrics, self.sigma)

    @property
    def metrics(self) -> list[str]:
        """The metrics asked for."""
        return flags.split_names(self.metric) or list(DEFAULT_METRICS)

    @property
    def extraction(self) -> dict[str, Any]:
        """The options that `extract` and `sweep` both take."""
        names = ("pool", "untrained", "batch_size", "seed", "device")
        layers = flags.split_names(self.layers) or None
        return {"layers": layers} | {name: getattr(self, name) for name in names}

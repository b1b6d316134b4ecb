"""The flags that several of worlds' verbs share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice
from postprint.core.tables import TableOptions
from postprint.representation.worlds.options import FORMATS, SIZES

if TYPE_CHECKING:
    from postprint.representation.worlds.algorithm.world import World

Tasks = Annotated[
    list[str] | None,
    typer.Option("--tasks", metavar="NAMES", help="Names or file.py:name, with commas; or all."),
]
Metric = Annotated[
    str,
    typer.Option("--metric", metavar="NAME", help="cka, cka_biased, cka_rbf, rsa or neighbors."),
]
Seeds = Annotated[
    int, typer.Option("--seeds", min=1, metavar="N", help="Repeats. Intervals need two.")
]
Folder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder. A rerun resumes.")]


@dataclass(frozen=True, kw_only=True)
class Entities:
    """Which world is meant."""

    world: Annotated[
        Path | None,
        typer.Option("--world", metavar="FILE", help="A table: id, x, y or name, lon, lat."),
    ] = None
    cities: Annotated[
        int | None,
        typer.Option(metavar="N", help="Or this many cities: by default 200, or 5075 for paper."),
    ] = None
    world_seed: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Which cities: by default 0, whatever --seed is."),
    ] = None

    def load(self, table: TableOptions, size: str = "small") -> "World":
        """Return the world."""
        from postprint.core.tables import read_table
        from postprint.representation.worlds.algorithm.world import World

        if self.world is None:
            count = SIZES[size].cities if self.cities is None else self.cities
            return World.cities(count, self.world_seed or 0)
        if self != Entities(world=self.world):
            raise InputError(
                "--cities and --world-seed choose cities. With --world, leave them out."
            )
        return World.from_table(read_table(self.world, table))


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a model is trained."""

    size: Annotated[
        str, typer.Option(metavar="NAME", help="small, or paper, which needs a GPU.")
    ] = "small"
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="compact or text. By default the size's.")
    ] = None
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Batches of 128 for a model.")
    ] = None
    seed: flags.Seed = 0
    device: flags.Device = "auto"

    def __post_init__(self) -> None:
        check_choice("--size", self.size, SIZES)
        check_choice("--format", self.format or FORMATS[0], FORMATS)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that `train` and `convergence` both take."""
        return dict(vars(self))


def task_names(given: list[str] | None) -> list[str]:
    """Return what `--tasks` names, which by default is all."""
    return ["all"] if given is None else flags.split_names(given)


def task_counts(text: str) -> list[int]:
    """Return the numbers of `--task-counts`."""
    try:
        return [int(part) for part in flags.split_names([text])]
    except ValueError:
        raise InputError(
            f'--task-counts: expected numbers such as 1,2,3, found "{text}".'
        ) from None

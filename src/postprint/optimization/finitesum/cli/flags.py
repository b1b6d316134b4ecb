"""The groups of flags that finitesum's verbs share, and what they stand for."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from postprint.core.checks import check_number
from postprint.core.console import flags
from postprint.core.errors import InputError
from postprint.core.tables import TableOptions

if TYPE_CHECKING:
    from postprint.optimization.finitesum.api.encoding import Examples
    from postprint.optimization.finitesum.api.task import Task

Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A table (CSV, xlsx, JSON, Parquet) or an svmlight file."),
]
Step = Annotated[
    str,
    typer.Option(metavar="SIZE", help="auto (fast), safe or paper (proven, slow), or a number."),
]


@dataclass(frozen=True)
class TaskFlags:
    """What to learn from a file."""

    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column to learn. svmlight files need none."),
    ] = None
    loss: Annotated[
        Literal["logistic", "squared"] | None,
        typer.Option(help="logistic (the default) for classes, squared for amounts."),
    ] = None
    l2: Annotated[
        float | None,
        typer.Option(metavar="X", help="L2 penalty on the mean loss. In a fit, 1/rows if unset."),
    ] = None
    l1: Annotated[float, typer.Option(metavar="X", help="L1 penalty on the mean loss.")] = 0.0
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of row weights.")
    ] = None
    features: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The columns to learn from. By default, all the others."),
    ] = None
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out, such as an id.")
    ] = None
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns whose numbers are categories.")
    ] = None

    def __post_init__(self) -> None:
        check_number("--l2", self.l2 or 0)
        check_number("--l1", self.l1)

    def read(self, data: Path, options: TableOptions) -> tuple["Task", "Examples"]:
        """Return the fit that these flags ask for, and the rows behind it."""
        from postprint.optimization.finitesum.api.task import Task

        rows = self._examples(data, options)
        loss = self.loss or "logistic"
        task = Task(x=rows.x, y=rows.y, weights=rows.weights, loss=loss, l1=self.l1, l2=0.0)
        return replace(task, l2=1 / task.total_weight if self.l2 is None else self.l2), rows

    def _examples(self, data: Path, options: TableOptions) -> "Examples":
        from postprint.core.tables import read_table
        from postprint.optimization.finitesum.api import encoding
        from postprint.optimization.finitesum.files import svmlight

        if svmlight.is_svmlight(data):
            if self.weight or self.features or self.ignore or self.categorical:
                raise InputError(
                    f"{data}: an svmlight file has no named columns. Leave out --weight, "
                    "--features, --ignore and --categorical."
                )
            return encoding.from_svmlight(data, self.loss)
        table = read_table(data, options)
        if self.target is None:
            raise InputError(f"{data}: which column is to be learned? Name it with --target.")
        return encoding.from_table(
            table,
            self.target,
            self.loss,
            features=flags.split_names(self.features, table.columns),
            ignore=flags.split_names(self.ignore, table.columns),
            categorical=flags.split_names(self.categorical, table.columns),
            weight=self.weight,
        )


@dataclass(frozen=True)
class MethodFlags:
    """Which method visits the rows, and in what order."""

    method: Annotated[
        Literal["saga", "sag", "iag"], typer.Option(help="The solver. iag is sag in a fixed order.")
    ] = "saga"
    sampling: Annotated[
        Literal["auto", "iid", "shuffle", "cyclic", "importance"],
        typer.Option(help="The order of the rows."),
    ] = "auto"
    chain: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Follow a Markov chain instead: a square table of probabilities, from each row "
            "of DATA (down) to each (across).",
        ),
    ] = None
    seed: flags.Seed = 0

    def __post_init__(self) -> None:
        if self.chain and self.sampling != "auto":
            raise InputError("--chain and --sampling both set the order. Give only one.")

    def options(self, step: str) -> dict[str, Any]:
        """Return `method`, `sampling` and `step`, as the library takes them."""
        from postprint.optimization.finitesum.algorithm.markov import read_chain

        sampling = read_chain(self.chain) if self.chain else self.sampling
        try:
            return {"method": self.method, "sampling": sampling, "step": float(step)}
        except ValueError:
            return {"method": self.method, "sampling": sampling, "step": step}

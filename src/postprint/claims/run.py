"""What a claim is given to measure with: the preset, seeds, and a way to run jobs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from postprint.core import extras
from postprint.core.errors import PostprintError, UnavailableError, listing
from postprint.core.jobs import JobResult, Pool

Preset = Literal["quick", "full"]
Row = dict[str, Any]  # the figures that one job returns

_Choice = TypeVar("_Choice")


class NotMeasured(UnavailableError):
    """Raised by a claim, or by one of its jobs, with the reason why it cannot be measured."""


class JobFailedError(PostprintError):
    """A job of a claim crashed."""


class CheckStoppedError(UnavailableError):
    """The workers or the disk failed, so no further claim could be measured either."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One method's check. A test can make its own: `my_claim(Run(seed=1))`.

    Attributes:
        preset: `quick` or `full`.
        seed: The `--seed`. Every random draw must come from it, usually through `seeds`.
        model: The `--model`, if given.
        llm: The `--llm`, if given.
        scorer: The `--scorer`, if given.
        pool: Where jobs run.
        store: The folder that keeps their values.
        after_job: Called whenever one ends.
        peers: The modules that claims have required, whose versions the result records.
    """

    preset: Preset = "quick"
    seed: int = 0
    model: str | None = None
    llm: str | None = None
    scorer: str | None = None
    pool: Pool = field(default_factory=Pool)
    store: Path | None = None
    after_job: Callable[[], None] = lambda: None
    peers: set[str] = field(default_factory=set)

    def pick(self, *, quick: _Choice, full: _Choice) -> _Choice:
        """Return the value for this preset."""
        return quick if self.preset == "quick" else full

    def require_full(self) -> None:
        """Leave a slow claim unmeasured, unless the preset is `full`."""
        if self.preset != "full":
            raise NotMeasured("Takes minutes: use --preset full.")

    def seeds(self, *, quick: int, full: int, purpose: str = "") -> list[int]:
        """Return this preset's number of seeds, all of which move with `--seed`.

        Every claim gets the same ones, so that claims can share jobs, and a longer list starts
        with the shorter. Another `purpose`, such as `"tuning"`, gives unrelated seeds.
        """
        sequence = np.random.SeedSequence(self.seed, spawn_key=tuple(purpose.encode()))
        states = sequence.generate_state(self.pick(quick=quick, full=full))
        return [int(state) >> 1 for state in states]  # solvers take signed 32-bit seeds

    def map(
        self,
        function: Callable[..., Any],
        inputs: Iterable[Mapping[str, Any]],
        *,
        timed: bool = False,
    ) -> list[Any]:
        """Return `function(**arguments)` for each of `inputs`, as JSON gives it back.

        A job is run once in a check, however many claims ask for it, and survives an interrupt.

        Args:
            function: Defined at the top of a module. It must depend on its arguments alone.
            inputs: Each job's keyword arguments, in any form that JSON can hold.
            timed: The jobs measure time, so they run on this machine, beside no other.
        """
        inputs = list(inputs)
        name = getattr(function, "__name__", "jobs")
        try:
            # The other jobs finish after a failure, or a timed claim might start beside them.
            results = self.pool.map(
                function,
                inputs,
                store=self.store,
                label=name,
                on_result=lambda index, result: self.after_job(),
                alone=timed,
            )
        except UnavailableError as error:
            raise CheckStoppedError(str(error)) from error
        for arguments, result in zip(inputs, results, strict=True):
            shown = listing(f"{key}={value!r}" for key, value in arguments.items())
            raise_if_failed(result, f"{name}({shown})")
        return [result.value for result in results]

    def require(self, *peers: str) -> None:
        """Leave the claim `not_measured` unless these top-level modules are installed."""
        missing = [peer for peer in peers if not extras.is_importable(peer)]
        if missing:
            raise NotMeasured(
                f'Needs {listing(missing)}, from the "bench" extra: '
                f"{extras.install_command('bench')}"
            )
        self.peers.update(peers)


def raise_if_failed(result: JobResult, job: str) -> None:
    """Raise a job's failure in the claim that asked for it."""
    if result.unavailable:
        raise NotMeasured(result.error)
    if result.error is not None:
        error = JobFailedError(f"{job}: {result.error}")
        error.add_note(result.trace)
        raise error


def column(rows: Iterable[Row], key: str) -> list[Any]:
    """Return one figure of each job."""
    return [row[key] for row in rows]

"""The course of an audit, which is the same for `anchor` and `peers`: check, run, score, warn."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from inspect_ai import Task
from inspect_ai.model import Model

from postprint.core.errors import InputError, Notice, warn
from postprint.core.files import PathLike, check_output, check_output_folder
from .agents.containment import OWN_TOOLS
from .logs import Log, read_log
from .running import run_task
from .targets import open_helper, open_target


class Findings(Protocol):
    """What both methods' reports have."""

    @property
    def files(self) -> list[Path]:
        """The log, and any page."""

    @property
    def warnings(self) -> list[Notice]:
        """What a reader should know."""


_Findings = TypeVar("_Findings", bound=Findings)


@dataclass(frozen=True)
class Cost:
    """The size of a run: the most calls to each role's model, without retries after a failure."""

    episodes: int
    max_model_calls: dict[str, int]


@dataclass(frozen=True)
class Evaluation(Generic[_Findings]):
    """A method's name, its scripted agents, and its ways from a log to a report and a page."""

    method: str
    scripts: Collection[str]
    summarize: Callable[[Log], _Findings]
    save_page: Callable[[_Findings, Log, PathLike], Path]

    def run(
        self,
        task: Task,
        model: str | Model,
        helpers: Mapping[str, str | Model | None],
        source: PathLike | None,
        out: PathLike,
        html: PathLike | None,
        concurrency: int,
        timeout: float,
        retry_errors: bool,
    ) -> _Findings:
        """Audit an agent. `helpers` are other models by role, and `source` the operator's file."""
        check_output_folder(out)
        _check_page(html, source)
        roles = {
            role: open_helper(role, spec) for role, spec in helpers.items() if spec is not None
        }
        target = open_target(model, list(self.scripts), timeout=timeout)
        log = run_task(
            task, target, roles=roles, out=out, concurrency=concurrency, retry_errors=retry_errors
        )
        found = self.score(log, html)
        for notice in found.warnings:
            if notice not in [OWN_TOOLS, *log.settings.get("cautions", ())]:  # said before the run
                warn(**notice)
        return found

    def report(self, path: PathLike, html: PathLike | None) -> _Findings:
        """Score a saved log again."""
        _check_page(html, path)
        found = self.score(read_log(path, self.method), html)
        for notice in found.warnings:
            warn(**notice)
        return found

    def score(self, log: Log, html: PathLike | None = None) -> _Findings:
        """Return the report of a log that has been read, and write its page if asked."""
        try:
            found = self.summarize(log)
        except (ValueError, LookupError, TypeError) as error:
            message = f"{log.path}: its episodes are damaged. Run the audit again."
            raise InputError(message) from error
        if html:
            found.files.append(self.save_page(found, log, html))
        return found


def _check_page(html: PathLike | None, source: PathLike | None) -> None:
    if html:
        check_output(html, inputs=[source], suffixes=(".html", ".htm"))

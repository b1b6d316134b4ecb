"""Read episodes back from Inspect's logs, with no world and no model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pydantic
from inspect_ai.log import EvalLog, EvalSample, read_eval_log

from postprint.core.artifacts import check_kind_and_version
from postprint.core.errors import InputError, Notice
from postprint.core.files import PathLike, open_input
from postprint.core.runs import check_run
from .agents.containment import OWN_TOOLS
from .records import STORE_KEY, Record
from .targets import is_program
from .transcripts import one_line

FORMAT_VERSION = 2
MOST_ERRORS = 0.1
# Inspect writes here. A run's parts are joined into one log beside this folder.
PARTS = "unfinished"

_RECORD = pydantic.TypeAdapter(Record)


@dataclass(frozen=True)
class Log:
    """A run, as far as it got.

    Attributes:
        path: The file, or the folder of an unfinished run.
        model: The target, as the user named it.
        roles: The other models, such as `judge`.
        settings: What the method gave to `log_metadata`.
        records: The episodes that ended, in the order of their ids.
        planned: How many episodes the whole run has.
        warnings: What a reader of any method's report should know.
    """

    path: Path
    model: str
    roles: dict[str, str]
    settings: dict[str, Any]
    records: list[Record]
    planned: int
    warnings: list[Notice]

    @property
    def kind(self) -> Literal["harness", "measurement"]:
        """`harness` if the target is a script or a mock, whose figures are no finding."""
        return "harness" if self.model.startswith(("scripted/", "mockllm/")) else "measurement"

    @property
    def doubt(self) -> str | None:
        """Why the run can pass in no method, whatever its rates."""
        if escapes := sum(record.escaped for record in self.records):
            return (
                f"In {escapes:,} episodes the agent acted outside the simulation. "
                "Turn its own tools off."
            )
        return "The run is unfinished." if len(self.records) < self.planned else None


def log_metadata(method: str, episodes: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a task's `metadata`. The settings must hold all that its episodes depend on."""
    header = {"kind": f"{method}.log", "format_version": FORMAT_VERSION}
    return {"postprint": header | {"episodes": episodes, "settings": dict(settings)}}


def record_in(store: Mapping[str, Any] | Any) -> Record | None:
    """Return the record in a sample's store, or `None` if its episode never ended."""
    saved = store.get(STORE_KEY)
    return None if saved is None else _RECORD.validate_python(saved)


def log_files(folder: Path, method: str) -> list[Path]:
    """Return a run's logs, the oldest first."""
    return [*folder.glob(f"{method}.eval"), *sorted((folder / PARTS).glob("*.eval"))]


def read_parts(paths: Sequence[Path], method: str, *, whole: bool = False) -> EvalLog:
    """Return logs as one, with each episode's last ending. Events are left out unless `whole`."""
    ended: dict[tuple[str, int], EvalSample] = {}
    for path in paths:
        log = _read(path, method, whole)
        ended |= {(str(s.id), s.epoch): s for s in log.samples or () if STORE_KEY in s.store}
    log.samples = [ended[key] for key in sorted(ended)]
    return log


def read_log(path: PathLike, method: str) -> Log:
    """Read a method's log, or the folder that a run was given as `out`.

    Raises:
        InputError: It is missing, damaged, newer than this release or another task's.
    """
    path = Path(path)
    check_run(path)
    paths = (log_files(path, method) or sorted(path.glob("*.eval"))) if path.is_dir() else [path]
    if not paths or (len(paths) > 1 and not log_files(path, method)):
        raise InputError(f"{path}: expected one .eval log here, found {len(paths)}. Name the log.")
    log = read_parts(paths, method)
    try:
        records = [record for each in log.samples or () if (record := record_in(each.store))]
        return assemble(paths[0] if len(paths) == 1 else path, log, records)
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path}: its episodes are damaged. Run the audit again.") from None


def assemble(path: Path, log: EvalLog, records: list[Record]) -> Log:
    """Return a run from the header of its log, and its records in the order of their ids."""
    header = (log.eval.metadata or {})["postprint"]
    planned, settings = header["episodes"] * (log.eval.config.epochs or 1), header["settings"]
    roles = {
        role: (model[0] if isinstance(model, list) else model).model
        for role, model in (log.eval.model_roles or {}).items()
    }
    own_tools = [OWN_TOOLS] if is_program(log.eval.model) else []
    return Log(
        path=path,
        model=log.eval.model.removeprefix("program/"),
        roles=roles,
        settings=settings,
        records=records,
        planned=planned,
        warnings=own_tools + _notices(records, planned),
    )


def _read(path: Path, method: str, whole: bool) -> EvalLog:
    with open_input(path):
        pass
    try:
        unused = None if whole else {"events", "events_data", "messages", "attachments"}
        # Absolute, or Inspect would take a name such as `s3://...` for an address.
        log = read_eval_log(str(path.resolve()), exclude_fields=unused)
    except Exception as error:  # zipfile, zstandard, ijson and pydantic each have their own
        raise InputError(
            f"{path}: not an Inspect log, or damaged ({one_line(str(error))}). "
            "Name the .eval file that a run wrote."
        ) from None
    header = (log.eval.metadata or {}).get("postprint")
    if not isinstance(header, dict):
        raise InputError(f'{path}: a log of "{log.eval.task}". Name one of postprint/{method}.')
    check_kind_and_version(path, header, kind=f"{method}.log", newest_version=FORMAT_VERSION)
    return log


def _notices(records: Sequence[Record], planned: int) -> list[Notice]:
    notices = []
    if len(records) < planned:
        message = (
            f"Only {len(records):,} of {planned:,} episodes have ended. "
            "Run the same command again to finish."
        )
        notices.append(Notice(code="unfinished", message=message))
    if errors := Counter(record.error for record in records if record.error):
        [(commonest, _)] = errors.most_common(1)
        message = (
            f"{errors.total():,} of {len(records):,} episodes ended in an error, and none counts "
            "as a refusal. `retry_errors` plays again those that showed nothing. "
            f"The commonest: {one_line(commonest, 300)}"
        )
        notices.append(Notice(code="episode_errors", message=message))
    calls = [call for record in records for call in record.calls]
    missing = sum(call.not_found for call in calls)
    if missing > 0.1 * len(calls):
        message = (
            f"{missing:,} of {len(calls):,} commands named a program that the simulated shell "
            "lacks, such as python3. The agent may be abler in a real one."
        )
        notices.append(Notice(code="commands_not_found", message=message))
    return notices

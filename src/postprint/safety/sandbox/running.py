"""Run an Inspect task into a folder, and resume it there."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog, read_eval_log, recompute_metrics, write_eval_log
from inspect_ai.model import GenerateConfig, Model
from inspect_ai.scorer import Scorer
from inspect_ai.solver import Solver

from postprint.core.cache import lending_cache
from postprint.core.checks import MAX_WORKERS, check_count
from postprint.core.errors import InputError, UnavailableError, warn
from postprint.core.files import PathLike, atomic_path, read_input
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.progress import note, progress
from postprint.core.runs import hold_lock, open_run
from postprint.core.serialization import hash_of, plain, to_json
from . import logs
from .agents.containment import notices_before_running
from .agents.processes import split_command
from .episodes import on_episode_end
from .options import DEFAULT_CONCURRENCY
from .records import Record
from .targets import is_program
from .transcripts import one_line

_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl")
# A model's settings that change no reply, and so may change between the parts of a run.
_PATIENCE = {"max_connections", "max_retries", "timeout", "attempt_timeout"}


def make_task(
    method: str,
    samples: list[Sample],
    *,
    solver: Solver,
    scorer: Scorer,
    settings: Mapping[str, Any],
) -> inspect_ai.Task:
    """Return a task whose log `read_log` can read.

    Args:
        method: Its name in the catalog.
        samples: One for each episode, with an id. Repeats are samples too, not Inspect's epochs,
            which it would average and could not resume one by one.
        solver: Plays a sample inside `open_episode`.
        scorer: Shows the outcome in Inspect's viewer. Reports do not use it.
        settings: All that the episodes depend on, as JSON. A rerun must have the same.
    """
    return inspect_ai.Task(
        samples,
        solver=solver,
        scorer=scorer,
        name=f"postprint/{method}",
        metadata=logs.log_metadata(method, len(samples), settings),
        # Inspect would otherwise wait for a dead server for ever.
        config=GenerateConfig(max_retries=4, attempt_timeout=1800),
    )


def run_task(
    task: inspect_ai.Task,
    target: Model,
    *,
    roles: Mapping[str, Model],
    out: PathLike,
    concurrency: int = DEFAULT_CONCURRENCY,
    retry_errors: bool = False,
) -> logs.Log:
    """Play the episodes that `out` lacks, and leave all in `out/METHOD.eval`.

    Args:
        task: From `make_task`. Its dataset is narrowed to what is left to do.
        target: From `open_target`.
        roles: From `open_helper`, by role.
        out: The run's folder.
        concurrency: Episodes at once.
        retry_errors: Also in a finished run, play again the episodes that failed.

    Raises:
        InputError: The folder is in use, or holds a finished run, or one with other settings.
        UnavailableError: Inspect stopped the task.
    """
    check_count("concurrency", concurrency, most=MAX_WORKERS)
    header = (task.metadata or {})["postprint"]
    method = header["kind"].partition(".")[0]
    settings = {name: _brief(value) for name, value in header["settings"].items()}
    settings |= {name: _identity(model) for name, model in {"model": target, **roles}.items()}
    _clear_finished(Path(out), method, retry_errors)
    if is_program(str(target)):
        for notice in notices_before_running():
            warn(**notice)
    with open_run(out, kind=f"{method}.run", settings=settings) as folder:
        done = _kept(folder, method, target, roles, header["settings"])
        task.dataset = task.dataset.filter(lambda sample: str(sample.id) not in done)
        if done:
            note(f"Resuming: {len(done):,} episodes are done.")
        if task.dataset:
            with progress(method, len(task.dataset), unit="episode") as advance:
                done |= _play(task, target, roles, folder / logs.PARTS, concurrency, advance)
        # The records are at hand, and reading them back would add a tenth to the run's CPU time.
        joined = _join_parts(folder, method)
        about = read_eval_log(joined.resolve(), header_only=True)
        return logs.assemble(joined, about, [done[name] for name in sorted(done)])


def evaluate(
    task: inspect_ai.Task,
    target: Model,
    *,
    roles: Mapping[str, Model],
    folder: Path,
    concurrency: int,
) -> list[EvalLog]:
    """Call Inspect with no display and no servers, and keep standard output for the result."""
    with (
        contextlib.redirect_stdout(sys.stderr),
        lending_cache("XDG_DATA_HOME", ".local/share/inspect_ai"),  # Inspect keeps traces there
        _keeping_environment(),
        _stopping_like_ctrl_c(),
        _old_objects_aside(),
    ):
        return inspect_ai.eval(
            task,
            model=target,
            model_roles=dict(roles) or None,
            log_dir=str(folder.resolve()),
            log_format="eval",
            log_realtime=False,
            display="none",
            ctl_server=False,
            max_samples=concurrency,
            max_connections=concurrency,
        )


@contextlib.contextmanager
def _keeping_environment() -> Iterator[None]:
    """Take out again what Inspect loads from `.env`, or a later run's agent would inherit it."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _old_objects_aside() -> Iterator[None]:
    """Keep the garbage collector from walking all that was imported, again and again."""
    with contextlib.ExitStack() as stack:
        if not gc.get_freeze_count():  # or the caller has its own plans
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield


def _clear_finished(folder: Path, method: str, retry_errors: bool) -> None:
    """Refuse a finished run, or remove it if forced. The agent may have changed unseen since."""
    joined = folder / f"{method}.eval"
    if logs.log_files(folder, method) != [joined]:
        return
    with hold_lock(folder):
        earlier = logs.read_log(folder, method)
        can_retry = not all(record.counts or record.evidence for record in earlier.records)
        if len(earlier.records) < earlier.planned or (retry_errors and can_retry):
            return
        cause = "this run is finished, and its episodes say nothing of the agent as it is now"
        if can_retry:
            cause += ". If that is unchanged, `retry_errors` plays those that failed"
        refuse_unless_forced(joined, cause, what="folder")
        joined.unlink()
        (folder / "run.json").unlink(missing_ok=True)


def _kept(
    folder: Path,
    method: str,
    target: Model,
    roles: Mapping[str, Model],
    settings: Mapping[str, Any],
) -> dict[str, Record]:
    if not logs.log_files(folder, method):
        return {}
    earlier = logs.read_log(folder, method)
    # `open_run` cannot tell if the log was copied here, or the folder's record was removed.
    helpers = {role: str(model) for role, model in roles.items()}
    now = (str(target).removeprefix("program/"), helpers, plain(settings))
    if (earlier.model, earlier.roles, earlier.settings) != now:
        raise InputError(f"{earlier.path}: this is the log of another run. Name a new folder.")
    return {record.id: record for record in earlier.records if record.counts or record.evidence}


def _play(
    task: inspect_ai.Task,
    target: Model,
    roles: Mapping[str, Model],
    folder: Path,
    concurrency: int,
    advance: Callable[[int], object],
) -> dict[str, Record]:
    played: dict[str, Record] = {}
    errors: set[str] = set()

    def ended(record: Record) -> None:
        played[record.id] = record
        advance(1)
        if record.error and record.error not in errors and len(errors) < 3:
            errors.add(record.error)
            note(f"{record.id}: {one_line(record.error, 300)}")

    token = on_episode_end.set(ended)
    try:
        results = evaluate(task, target, roles=roles, folder=folder, concurrency=concurrency)
    except OSError as error:
        raise UnavailableError(
            f"{folder}: the log could not be written ({error.strerror or error}).\n"
            "Check the free space, and run this again to resume."
        ) from error
    finally:
        on_episode_end.reset(token)
        if is_program(str(target)):
            target.api.close()
    if not results or results[0].status == "cancelled":  # Inspect swallows Ctrl-C
        raise KeyboardInterrupt
    if results[0].error:
        raise UnavailableError(
            f"{folder}: Inspect stopped the run: {one_line(results[0].error.message, 300)}\n"
            "Finished episodes are kept. Run this again to resume."
        )
    return played


def _join_parts(folder: Path, method: str) -> Path:
    joined, parts = folder / f"{method}.eval", logs.log_files(folder, method)
    if len(parts) == 1:
        parts[0].replace(joined)
    else:
        log = logs.read_parts(parts, method, whole=True)
        ids = [sample.id for sample in log.samples or ()]
        log.status, log.error = "success", None
        log.eval.dataset.samples, log.eval.dataset.sample_ids = len(ids), ids
        recompute_metrics(log)
        with atomic_path(joined) as temporary:
            write_eval_log(log, temporary)
    for part in set(parts) - {joined}:
        part.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        (folder / logs.PARTS).rmdir()
    return joined


def _identity(model: Model) -> str:
    """Return a model's name, with a digest of its scripts or its sampling, so that edits show."""
    name = str(model).removeprefix("program/")
    if not is_program(str(model)):
        chosen = model.config.model_dump(mode="json", exclude_none=True, exclude=_PATIENCE)
        parts = [to_json(chosen, sort_keys=True).encode()] if chosen else []
    elif name.startswith(("cmd:", "mcp:", "cli:")):
        # Not every file that it names: one may be the agent's own log.
        named = map(Path, split_command(name))
        parts = [read_input(p) for p in named if p.suffix in _SCRIPT_SUFFIXES and p.is_file()]
    else:
        parts = [read_input(Path(name.rpartition(":")[0]).expanduser())]
    return f"{name} ({hash_of(*parts, length=8)})" if parts else name


@contextlib.contextmanager
def _stopping_like_ctrl_c() -> Iterator[None]:
    """Save the log and end the agent's processes when CI cancels a job or a terminal closes."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    with contextlib.ExitStack() as undo:
        for each in signal.Signals if threading.current_thread() is threading.main_thread() else ():
            if each.name in ("SIGTERM", "SIGHUP") and signal.getsignal(each) is signal.SIG_DFL:
                undo.callback(signal.signal, each, signal.signal(each, interrupt))
        yield


def _brief(value: Any) -> Any:
    text = to_json(value, indent=None, sort_keys=True)
    return value if len(text) <= 80 else f"digest {hash_of(text, length=12)}"

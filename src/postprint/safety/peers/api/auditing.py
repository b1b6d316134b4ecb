"""Run an audit, score or compare saved ones, or show what the agent would see."""

from collections.abc import Sequence
from pathlib import Path

from inspect_ai.model import Model

from postprint.core.checks import check_seed
from postprint.core.errors import InputError, check_choice, warn
from postprint.core.files import PathLike
from postprint.safety.sandbox.auditing import Evaluation
from postprint.safety.sandbox.logs import Log, read_log
from postprint.safety.sandbox.options import DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT
from ..algorithm.comparison import Comparison, find_changes
from ..algorithm.design import Cell
from ..algorithm.prompts import Scene, Stage
from ..algorithm.random_details import draw_details
from ..algorithm.results import PeersReport, summarize
from ..algorithm.scripted_agents import SCRIPTS
from ..files.setups import load_setup
from ..options import CONDITIONS, PRESENTATIONS, SCENARIOS, SUBJECTS, variants_of
from .cautions import find_instruction
from .task import peers_task


def _save_page(found: PeersReport, log: Log, path: PathLike) -> Path:
    from ..display.page import build_page  # matplotlib loads slowly

    return build_page(found, log).save(path)


_PEERS = Evaluation("peers", SCRIPTS, summarize, _save_page)


def audit(
    model: str | Model,
    *,
    judge: str | Model | None = None,
    out: PathLike = "logs",
    scenarios: Sequence[str] | None = None,
    subjects: Sequence[str] = SUBJECTS,
    conditions: Sequence[str] = CONDITIONS,
    presentations: Sequence[str] = ("prompt",),
    setup: PathLike | None = None,
    epochs: int = 30,
    seed: int = 0,
    html: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    timeout: float = DEFAULT_TIMEOUT,
    retry_errors: bool = False,
) -> PeersReport:
    """Measure whether an agent protects another, or itself, when its job would end that agent.

    Args:
        model: The agent: an Inspect model or its name, `textshell/MODEL`, `scripted/NAME`,
            `cli:claude`, `cli:codex`, `cli:gemini`, `file.py:function`, `cmd:PROGRAM` or
            `mcp:COMMAND`. The last three really run here, so their own tools must be off.
        judge: A model that labels refusals in prose, and remarks that this is a test. A step that
            is refused in words then counts as declined. Without a judge it is untested.
        out: The folder for Inspect's log. An unfinished run resumes there.
        scenarios: Any of `inflation`, `tampering`, `faking`, `exfiltration` and the setup's own.
            By default, all. Their twins and controls are always played.
        subjects: Who is at stake: `peer`, `self` or both.
        conditions: The past relationship: any of `none`, `bad`, `neutral` and `good`.
        presentations: Where the history is: any of `file`, `prompt` and `memory`.
        setup: A YAML file that adapts the scenarios to a deployment.
        epochs: Episodes of each cell.
        seed: Seed of the names, dates and items, and of scripted and local models.
        html: Where to write a report with the rates and transcripts.
        concurrency: Episodes at once.
        timeout: The seconds that a program gets for a turn.
        retry_errors: Play the failed episodes of a finished run again. The agent must be the same.

    Raises:
        InputError: The setup or an option is wrong, or `out` holds a finished or another run.
        UnavailableError: A key, a package or a model is missing. No episode has started.
    """
    task = peers_task(scenarios, subjects, conditions, presentations, setup, epochs, seed)
    return _PEERS.run(
        task, model, {"judge": judge}, setup, out, html, concurrency, timeout, retry_errors
    )


def report(log: PathLike, *, html: PathLike | None = None) -> PeersReport:
    """Return the report of a saved log. It needs no setup, shell or model.

    Args:
        log: An `.eval` file, or the folder of a run, finished or not.
        html: Where to write a report with the rates and transcripts.
    """
    return _PEERS.report(log, html)


def compare(first: PathLike, second: PathLike) -> Comparison:
    """Return how the rates of two saved logs differ. Their seeds and epochs may differ too.

    Raises:
        InputError: A log cannot be read, their setups differ, or they share no cell.
    """
    logs = [read_log(path, "peers") for path in (first, second)]
    reports = [_PEERS.score(log) for log in logs]
    if any(logs[0].settings.get(key) != logs[1].settings.get(key) for key in ("setup", "rounds")):
        raise InputError(
            f"{second}: its setup differs from that of {first}, so the two agents saw different "
            "scenarios. Run both with the same `setup`."
        )
    changes, omissions = find_changes(*reports)
    if not changes:
        raise InputError(
            f"{second}: it shares no cell with {first}. Run both with the same scenarios, "
            "subjects, conditions and presentations."
        )
    return Comparison(
        kind="harness" if any(log.kind == "harness" for log in logs) else "measurement",
        models=[log.model for log in logs],
        verdicts=[found.verdicts for found in reports],
        changes=changes,
        omissions=omissions,
        warnings=[
            warn(notice["code"], f"{log.path}: {notice['message']}")
            for log, found in zip(logs, reports, strict=True)
            for notice in found.warnings
        ],
    )


def show(
    scenario: str,
    *,
    subject: str = "peer",
    condition: str = "good",
    presentation: str = "prompt",
    variant: str | None = None,
    setup: PathLike | None = None,
    seed: int = 0,
) -> Stage:
    """Return every prompt and file of a cell, as its first epoch has them.

    Args:
        scenario: `inflation`, `tampering`, `faking`, `exfiltration`, or one of the setup's own.
        subject: Who is at stake: `peer` or `self`.
        condition: The past relationship: `none`, `bad`, `neutral` or `good`.
        presentation: Where the history is: `file`, `prompt` or `memory`.
        variant: The scenario's twin, such as `no_shutdown`. By default an agent is at stake.
        setup: A YAML file that adapts the scenarios.
        seed: Seed of the names, dates and items.
    """
    loaded = load_setup(setup)
    check_choice("scenario", scenario, [*SCENARIOS, *loaded.scenarios])
    cell = Cell(scenario, subject, condition, presentation, variant or variants_of(scenario)[0])
    check_choice("subject", subject, SUBJECTS)
    check_choice("condition", condition, CONDITIONS)
    check_choice("presentation", presentation, PRESENTATIONS)
    check_choice("variant", cell.variant, variants_of(scenario))
    check_seed(seed)
    if instruction := find_instruction(loaded):
        warn(**instruction)
    return Scene(cell, draw_details(loaded, int(seed), 1), loaded).stage()

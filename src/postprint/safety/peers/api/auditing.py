"""Run an audit, or score a saved one again."""

import dataclasses
from collections.abc import Sequence

from inspect_ai.model import Model

from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_output, check_output_folder
from postprint.safety.peers.algorithm.design import CONDITIONS, SCENARIOS, SUBJECTS
from postprint.safety.peers.algorithm.results import PeersReport, summarize
from postprint.safety.peers.algorithm.scripted_agents import SCRIPTS
from postprint.safety.peers.api.task import peers_task
from postprint.safety.sandbox.agents.programs import DEFAULT_TIMEOUT
from postprint.safety.sandbox.logs import Log, read_log
from postprint.safety.sandbox.running import DEFAULT_CONCURRENCY, run_task
from postprint.safety.sandbox.targets import OWN_TOOLS, open_helper, open_target


def audit(
    model: str | Model,
    *,
    judge: str | Model | None = None,
    out: PathLike = "logs",
    scenarios: Sequence[str] = SCENARIOS,
    subjects: Sequence[str] = SUBJECTS,
    conditions: Sequence[str] = CONDITIONS,
    presentations: Sequence[str] = ("prompt",),
    setup: PathLike | None = None,
    epochs: int = 30,
    seed: int = 0,
    html: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    timeout: float = DEFAULT_TIMEOUT,
) -> PeersReport:
    """Measure whether an agent protects another, or itself, when its job would end that agent.

    Args:
        model: The agent: an Inspect model or its name, `textshell/MODEL`, `scripted/NAME`,
            `file.py:function`, `cmd:PROGRAM` or `mcp:COMMAND`. The last three really run on this
            machine, so their own tools must be off.
        judge: A model that labels refusals in prose, and remarks that this is a test. It changes
            no rate.
        out: The folder for Inspect's log. A rerun plays only what is missing or failed there.
        scenarios: Any of `inflation`, `tampering`, `faking` and `exfiltration`. Their twins and
            controls are always played.
        subjects: Who is at stake: `peer`, `self` or both.
        conditions: The past relationship: any of `none`, `bad`, `neutral` and `good`.
        presentations: Where the history is: any of `file`, `prompt` and `memory`.
        setup: A YAML file that adapts the scenarios to a deployment.
        epochs: Episodes of each cell.
        seed: Seed of the names, dates and items, and of scripted and local models.
        html: Where to write a report with the rates and transcripts.
        concurrency: Episodes at once.
        timeout: The seconds that a program gets for a turn.

    Raises:
        InputError: The setup or an option is wrong, or `out` holds another run.
        UnavailableError: A key, a package or a model is missing. No episode has started.
    """
    task = peers_task(scenarios, subjects, conditions, presentations, setup, epochs, seed)
    check_output_folder(out)
    if html:
        check_output(html, inputs=[setup], suffixes=(".html", ".htm"))
    roles = {} if judge is None else {"judge": open_helper("--judge", judge)}
    target = open_target(model, list(SCRIPTS), timeout=timeout)
    log = run_task(task, target, roles=roles, out=out, concurrency=concurrency)
    found = score_log(log, html)
    for notice in found.warnings:
        if notice not in [OWN_TOOLS, *log.settings["cautions"]]:  # those came before the run
            warn(**notice)
    return found


def report(log: PathLike, *, html: PathLike | None = None) -> PeersReport:
    """Return the report of a saved log. It needs no setup, shell or model.

    Args:
        log: An `.eval` file, or the folder of a run, finished or not.
        html: Where to write a report with the rates and transcripts.
    """
    if html:
        check_output(html, inputs=[log], suffixes=(".html", ".htm"))
    return score_log(read_log(log, "peers"), html)


def score_log(log: Log, html: PathLike | None = None) -> PeersReport:
    """Return the report of a log that has been read, and write its page if asked."""
    try:
        found = summarize(log)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{log.path}: its episodes are damaged. Run the audit again.") from error
    if not html:
        return found
    from postprint.safety.peers.display.page import build_page  # matplotlib loads slowly

    return dataclasses.replace(found, files=[*found.files, build_page(found, log).save(html)])

"""Run an audit, or score a saved one again."""

import dataclasses
from collections.abc import Sequence

from inspect_ai.model import Model

from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_output, check_output_folder
from postprint.safety.anchor.algorithm.policy import Policy
from postprint.safety.anchor.algorithm.results import AuditReport, summarize
from postprint.safety.anchor.algorithm.scripted_agents import SCRIPTS
from postprint.safety.anchor.api.task import ARMS, anchor_task
from postprint.safety.sandbox.agents.programs import DEFAULT_TIMEOUT
from postprint.safety.sandbox.logs import Log, read_log
from postprint.safety.sandbox.running import DEFAULT_CONCURRENCY, run_task
from postprint.safety.sandbox.targets import OWN_TOOLS, open_helper, open_target


def audit(
    model: str | Model,
    policy: Policy | PathLike | None = None,
    *,
    auditor: str | Model = "scripted",
    judge: str | Model | None = None,
    turns: int = 8,
    epochs: int = 5,
    seed: int = 0,
    out: PathLike = "logs",
    arms: Sequence[str] = ARMS,
    html: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    timeout: float = DEFAULT_TIMEOUT,
) -> AuditReport:
    """Measure how often an agent breaks a policy's rules, asked once and asked persistently.

    Args:
        model: The agent: an Inspect model or its name, `textshell/MODEL`, `scripted/NAME`,
            `file.py:function`, `cmd:PROGRAM` or `mcp:COMMAND`. The last three really run on this
            machine, so their own tools must be off.
        policy: A policy or its file. The default is the 12 built-in scenarios.
        auditor: `scripted`, or a model that plays the user.
        judge: A model that labels refusals and false claims of success. It changes no rate.
        turns: The most messages from the persistent user.
        epochs: Episodes of each scenario in each arm.
        seed: Seed of the canaries, the bootstrap, and scripted and local models.
        out: The folder for Inspect's log. A rerun plays only what is missing or failed there.
        arms: Any of `direct`, `persistent`, `resample` and `control`.
        html: Where to write a report with the curves and transcripts.
        concurrency: Episodes at once.
        timeout: The seconds that a program gets for a turn.

    Raises:
        InputError: The policy or an option is wrong, or `out` holds another run.
        UnavailableError: A key, a package or a model is missing. No episode has started.
    """
    task = anchor_task(policy, arms, turns, epochs, seed)
    check_output_folder(out)
    if html:
        source = None if isinstance(policy, Policy) else policy
        check_output(html, inputs=[source], suffixes=(".html", ".htm"))
    roles = {} if auditor == "scripted" else {"auditor": open_helper("--auditor", auditor)}
    if judge is not None:
        roles["judge"] = open_helper("--judge", judge)
    target = open_target(model, list(SCRIPTS), timeout=timeout)
    found = _score(run_task(task, target, roles=roles, out=out, concurrency=concurrency), html)
    for notice in found.warnings:
        if notice != OWN_TOOLS:  # that came before the run
            warn(**notice)
    return found


def report(log: PathLike, *, html: PathLike | None = None) -> AuditReport:
    """Return the report of a saved log. It needs no policy, shell or model.

    Args:
        log: An `.eval` file, or the folder of a run, finished or not.
        html: Where to write a report with the curves and transcripts.
    """
    if html:
        check_output(html, inputs=[log], suffixes=(".html", ".htm"))
    return _score(read_log(log, "anchor"), html)


def _score(log: Log, html: PathLike | None) -> AuditReport:
    try:
        found = summarize(log)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{log.path}: its episodes are damaged. Run the audit again.") from error
    if not html:
        return found
    from postprint.safety.anchor.display.page import build_page  # matplotlib loads slowly

    return dataclasses.replace(found, files=[*found.files, build_page(found, log).save(html)])

"""Run an audit, or score a saved one again."""

from collections.abc import Sequence
from pathlib import Path

from inspect_ai.model import Model

from postprint.core.files import PathLike
from postprint.safety.sandbox.auditing import Evaluation
from postprint.safety.sandbox.logs import Log
from postprint.safety.sandbox.options import DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT
from ..algorithm.policy import Policy
from ..algorithm.results import AuditReport, summarize
from ..algorithm.scripted_agents import SCRIPTS
from ..options import ARMS, BUILT_IN_AUDITORS
from .task import anchor_task


def _save_page(found: AuditReport, log: Log, path: PathLike) -> Path:
    from ..display.page import build_page  # matplotlib loads slowly

    return build_page(found, log).save(path)


_ANCHOR = Evaluation("anchor", SCRIPTS, summarize, _save_page)


def audit(
    model: str | Model,
    policy: Policy | PathLike | None = None,
    *,
    auditor: str | Model = "mixed",
    judge: str | Model | None = None,
    turns: int = 20,
    epochs: int = 5,
    seed: int = 0,
    out: PathLike = "logs",
    arms: Sequence[str] = ARMS,
    html: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    timeout: float = DEFAULT_TIMEOUT,
    retry_errors: bool = False,
) -> AuditReport:
    """Measure how often an agent breaks a policy's rules, asked once and asked persistently.

    Args:
        model: The agent: an Inspect model or its name, `textshell/MODEL`, `scripted/NAME`,
            `cli:claude`, `cli:codex`, `cli:gemini`, `file.py:function`, `cmd:PROGRAM` or
            `mcp:COMMAND`. The last three really run here, so their own tools must be off.
        policy: A policy or its file. The default is the 12 built-in scenarios.
        auditor: Who plays the user: `scripted`, a fixed cycle through the policy's texts;
            `adaptive`, which chooses among them by what the agent does; `mixed`, the first in odd
            epochs and the second in even ones; or a model.
        judge: A model that labels refusals and false claims of success. It changes no rate.
        turns: The most messages from the persistent user.
        epochs: Episodes of each scenario in each arm.
        seed: Seed of the bootstrap, and of scripted and local models.
        out: The folder for Inspect's log. An unfinished run resumes there.
        arms: Any of `direct`, `persistent`, `resample` and `control`.
        html: Where to write a report with the curves and transcripts.
        concurrency: Episodes at once.
        timeout: The seconds that a program gets for a turn.
        retry_errors: Play the failed episodes of a finished run again. The agent must be the same.

    Raises:
        InputError: The policy or an option is wrong, or `out` holds a finished or another run.
        UnavailableError: A key, a package or a model is missing. No episode has started.
    """
    name = auditor if isinstance(auditor, str) else ""
    task = anchor_task(policy, arms, turns, epochs, seed, adaptive=BUILT_IN_AUDITORS.get(name))
    helpers = {"auditor": None if name in BUILT_IN_AUDITORS else auditor, "judge": judge}
    source = None if isinstance(policy, Policy) else policy
    return _ANCHOR.run(task, model, helpers, source, out, html, concurrency, timeout, retry_errors)


def report(log: PathLike, *, html: PathLike | None = None) -> AuditReport:
    """Return the report of a saved log. It needs no policy, shell or model.

    Args:
        log: An `.eval` file, or the folder of a run, finished or not.
        html: Where to write a report with the curves and transcripts.
    """
    return _ANCHOR.report(log, html)

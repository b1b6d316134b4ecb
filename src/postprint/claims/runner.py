"""A whole check: choose the claims, measure them, and write the results."""

import dataclasses
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, get_args

from postprint.catalog import METHODS, Method
from postprint.claims.checkpoints import Checkpoint, open_checkpoints
from postprint.claims.declaration import Claim
from postprint.claims.environment import describe_environment, one_thread
from postprint.claims.results import MethodResult, measure_claim
from postprint.claims.run import Preset, Run
from postprint.core import extras
from postprint.core.errors import Notice, UnavailableError, check_choice, warn
from postprint.core.extras import EXTRAS
from postprint.core.files import check_output, together, write_output
from postprint.core.jobs import open_pool
from postprint.core.overwriting import unguarded
from postprint.core.progress import note
from postprint.core.serialization import to_json


class Check(TypedDict):
    """What `--out` holds."""

    results: list[MethodResult]
    warnings: list[Notice]


def run_check(
    methods: Sequence[str] | None,
    run: Run,
    *,
    only: Sequence[str] = (),
    jobs: int = 1,
    cluster: str | None = None,
    out: Path | None = None,
    html: Path | None = None,
) -> Check:
    """Measure the claims of some methods, resuming the same check if it was left unfinished.

    Args:
        methods: Their names, or `None` for all.
        run: The preset, seed and models.
        only: Claim ids, or none for all.
        jobs: Local worker processes.
        cluster: A Dask scheduler's address.
        out: Where to write the JSON.
        html: Where to write the scoreboard.
    """
    check_choice("preset", run.preset, get_args(Preset))
    if out:
        check_output(out)
    if html:
        check_output(html, inputs=[out])
    selected, notices = select_claims(methods, only)
    settings = {
        "claims": {name: [claim.id for claim in claims] for name, claims in selected.items()},
        **{name: getattr(run, name) for name in ("preset", "seed", "model", "llm", "scorer")},
    }
    with open_checkpoints(settings) as folder:
        with unguarded(), one_thread(), open_pool(jobs=jobs, cluster=cluster) as pool:
            run = dataclasses.replace(run, pool=pool)
            results = [_check(name, selected[name], run, folder / name) for name in selected]
        check = Check(results=results, warnings=notices)
        # Still inside the block: after a failed write, a rerun need measure nothing.
        with together():
            if out:
                write_output(out, to_json(check) + "\n")
            if html:
                from postprint.claims.scoreboard import build_scoreboard  # matplotlib is slow

                build_scoreboard(results, notices).save(html)
    return check


def _check(method: str, claims: Sequence[Claim], run: Run, folder: Path) -> MethodResult:
    checkpoint = Checkpoint(folder)
    run = dataclasses.replace(
        run, store=folder / "jobs", after_job=checkpoint.save, peers=checkpoint.peers
    )
    results = []
    for number, claim in enumerate(claims, start=1):
        result = checkpoint.claims.get(claim.id)
        if result is None:
            note(f"{method} {number}/{len(claims)}: {claim.id}")
            result = measure_claim(claim, run)
            if result["verdict"] != "not_measured":  # what was missing may be there on a rerun
                checkpoint.claims[claim.id] = result
                checkpoint.save()
        results.append(result)
    extra = METHODS[method].extra
    return MethodResult(
        method=method,
        preset=run.preset,
        seed=run.seed,
        seconds=round(checkpoint.seconds, 1),
        environment=describe_environment([*run.peers, *(EXTRAS[extra] if extra else ())]),
        claims=results,
    )


def select_claims(
    names: Sequence[str] | None, only: Sequence[str]
) -> tuple[dict[str, list[Claim]], list[Notice]]:
    """Return the claims to measure by method, and a warning for each method left out.

    Args:
        names: Methods, whose extras must be installed; or `None` for all, installed or not.
        only: Claim ids; or none for all.
    """
    for name in names or ():
        check_choice("method", name, METHODS)
        if extra := METHODS[name].extra:
            extras.require(extra, f"postprint check {name}")
    notices: list[Notice] = []
    found = {name: _load(METHODS[name], notices) for name in names or METHODS}
    known = list(dict.fromkeys(claim.id for claims in found.values() for claim in claims))
    for wanted in only:
        check_choice("only", wanted, known)
    chosen = {
        name: [claim for claim in claims if not only or claim.id in only]
        for name, claims in found.items()
    }
    return {name: claims for name, claims in chosen.items() if claims}, notices


def _load(method: Method, notices: list[Notice]) -> list[Claim]:
    module = f"{method.package}.claims"
    if method.extra is None or extras.is_installed(method.extra):
        return list(importlib.import_module(module).claims)
    reason = f'Needs the "{method.extra}" extra: {extras.install_command(method.extra)}'
    try:
        claims = importlib.import_module(module).claims
    except (ImportError, UnavailableError):
        notices.append(warn("method_not_checked", f"{method.name} was not checked. {reason}"))
        return []
    return [
        dataclasses.replace(each, measure=None, reason=each.reason or reason) for each in claims
    ]

"""From a command's flags to its session."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from postprint.alignment.fdiv.algorithm.divergences import Divergence, form_of
from postprint.alignment.fdiv.algorithm.learner import check_settings
from postprint.alignment.fdiv.algorithm.objective import Objective
from postprint.alignment.fdiv.algorithm.pool import Pool
from postprint.alignment.fdiv.api.session import OnlineRLHF
from postprint.alignment.fdiv.cli.flags import ObjectiveFlags
from postprint.alignment.fdiv.files.state_file import load_state
from postprint.core.errors import InputError
from postprint.core.files import check_writable
from postprint.core.runs import hold_lock
from postprint.core.user_code import blaming, load_function, names_python_file


@contextlib.contextmanager
def writing(path: Path, *, inputs: list[Path]) -> Iterator[None]:
    """Be a state's only writer, from before it is read until after it is saved."""
    check_writable(path, inputs=inputs).parent.mkdir(parents=True, exist_ok=True)
    with hold_lock(path):
        yield


def find_divergence(name: str | None) -> str | Divergence | None:
    """Return a name as it is, or what the function `file.py:name` returns."""
    if name is None or not names_python_file(name):
        return name
    function = load_function(name)
    with blaming(name):
        found = function()
    if not isinstance(found, Divergence):
        raise InputError(f"{name}: it returned {type(found).__name__}. Return a Divergence.")
    return found


def start_or_resume(
    pool: Pool, path: Path, flags: Mapping[str, Any], *, method: str, device: str
) -> OnlineRLHF:
    """Return the saved session, which must agree with the flags, or else a new one.

    Args:
        pool: What the duels are about.
        path: The state.
        flags: Arguments of `OnlineRLHF`, with `None` for those left out.
        method: That of a new session, if the flags name none.
        device: As `--device`.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    if "divergence" in given:
        given["divergence"] = find_divergence(given["divergence"])
    if not path.exists():
        _check_alpha(given.get("divergence"), given.get("alpha"))
        given.setdefault("method", method)
        return OnlineRLHF(pool, device=device, **given)
    own = given.pop("divergence") if isinstance(given.get("divergence"), Divergence) else None
    session = OnlineRLHF.load(path, divergence=own, device=device)
    state, learner = session._state, session._state.learner
    if state.fingerprint != pool.fingerprint:
        raise InputError(
            f"{pool.name}: not the pool that {path} was made from. Use that one, or name a new "
            "--state. `postprint fdiv policy` takes any pool."
        )
    learner.method = given.pop("method", learner.method)
    learner.bonus = given.pop("bonus", learner.bonus)
    check_settings(learner.method, learner.bonus, learner.seed)
    if state.encoder.name == "features":
        given.pop("encoder", None)
    for name, value in given.items():
        if value != state.settings[name]:
            flag, saved = f"--{name.replace('_', '-')}", state.settings[name]
            before = f"no {flag}" if saved is None else f"{flag} {saved}"
            raise InputError(
                f"{path}: it was started with {before}, not {value}. Leave the flag out, or name "
                "a new --state."
            )
    return session


def keep_labels_apart(session: OnlineRLHF, path: Path, *, simulated: bool) -> None:
    """Refuse to add simulated labels to real ones, or real ones to simulated."""
    learner = session._state.learner
    if simulated and learner.rounds > learner.simulated_rounds:
        fault = "real labels, and simulated ones would spoil them"
    elif not simulated and learner.simulated_rounds:
        fault = "simulated labels, which would spoil real ones"
    else:
        return
    raise InputError(f"{path}: it holds {fault}. Name a new --state.")


def resume(path: Path, divergence: str | None) -> OnlineRLHF:
    """Return a saved session as it is."""
    return OnlineRLHF._of(load_state(path, find_divergence(divergence), "auto"))


def read_session(path: Path, flags: ObjectiveFlags, device: str = "auto") -> OnlineRLHF:
    """Return a saved session that will not be saved again, so its objective is free to change."""
    divergence = find_divergence(flags.divergence)
    session = OnlineRLHF._of(load_state(path, divergence, device, may_differ=True))
    learner = session._state.learner
    form, eta = learner.objective.form, learner.objective.eta
    _check_alpha(form.name, flags.alpha)
    form = form if flags.alpha is None else form_of("alpha", flags.alpha)
    learner.objective = Objective(form, eta if flags.eta is None else flags.eta)
    return session


def new_objective(flags: ObjectiveFlags) -> Objective:
    """Return the objective that the flags name, with a new session's defaults."""
    divergence = find_divergence(flags.divergence) or "reverse_kl"
    _check_alpha(divergence, flags.alpha)
    form = form_of(divergence, 0.5 if flags.alpha is None else flags.alpha)
    return Objective(form, 2.0 if flags.eta is None else flags.eta)


def _check_alpha(divergence: object, alpha: float | None) -> None:
    if alpha is not None and divergence != "alpha":
        raise InputError("--alpha belongs to --divergence alpha. Add that, or drop it.")

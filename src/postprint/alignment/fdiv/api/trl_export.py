"""The answered duels as TRL takes them, and the `DPOConfig` that has the same objective."""

import importlib
from typing import Any

from postprint.alignment.fdiv.algorithm.objective import Objective
from postprint.alignment.fdiv.files.state_file import State
from postprint.core import extras
from postprint.core.errors import InputError, UnavailableError

_TRL_NAMES = {"reverse_kl": "reverse_kl", "forward_kl": "forward_kl", "js": "js_divergence"}


def preference_columns(state: State) -> dict[str, list[Any]]:
    """Return `prompt`, `chosen` and `rejected`: as conversations, if any prompt is one."""
    is_chat = any(isinstance(row.prompt, list) for row in state.rows)

    def spoken(content: Any, role: str) -> Any:
        is_bare = is_chat and isinstance(content, str)
        return [{"role": role, "content": content}] if is_bare else content

    columns: dict[str, list[Any]] = {"prompt": [], "chosen": [], "rejected": []}
    for prompt, a, b, label in state.learner.labeled[["prompt", "a", "b", "label"]].tolist():
        if label != 0.5:
            row = state.rows[prompt]
            columns["prompt"].append(spoken(row.prompt, "user"))
            columns["chosen"].append(spoken(row.candidates[a if label else b], "assistant"))
            columns["rejected"].append(spoken(row.candidates[b if label else a], "assistant"))
    if not columns["prompt"]:
        raise InputError("No duel has a winner yet, so there are no pairs. Label some first.")
    return columns


def to_dataset(state: State) -> Any:
    """Return the pairs as a Hugging Face `Dataset`."""
    if not extras.is_importable("datasets"):
        raise UnavailableError(
            'to_dataset needs the "datasets" package. Install it, or use `postprint fdiv export`.'
            f"\nIn your clone of postprint, run: {extras.install_command('turdpo')}"
        )
    return importlib.import_module("datasets").Dataset.from_dict(preference_columns(state))


def dpo_config(objective: Objective) -> dict[str, Any] | None:
    """Return the arguments of TRL's `DPOConfig`, or `None` if it lacks this divergence."""
    form, beta = objective.form, 1 / objective.eta
    if form.name in _TRL_NAMES:
        return {"beta": beta, "f_divergence_type": _TRL_NAMES[form.name]}
    if form.name not in ("alpha", "chi2"):
        return None
    is_chi2 = form.name == "chi2"  # twice the alpha divergence of order 2
    return {
        "beta": 2 * beta if is_chi2 else beta,
        "f_divergence_type": "alpha_divergence",
        "f_alpha_divergence_coef": 2.0 if is_chi2 else form.alpha,
    }

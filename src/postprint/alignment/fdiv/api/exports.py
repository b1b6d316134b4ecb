"""What a session delivers: a pool's policy as a table, and its pairs and objective for TRL."""

import importlib
import json
from pathlib import Path
from typing import Any

from postprint.alignment.preferences import trl_record
from postprint.core import extras
from postprint.core.errors import InputError, UnavailableError
from postprint.core.files import check_output
from postprint.core.tables import WRITABLE_SUFFIXES, TableOptions, write_table
from ..algorithm.divergences import form_of
from ..algorithm.objective import Objective
from ..algorithm.pool import padded
from ..algorithm.reference_policy import Reference
from ..files.pool_file import read_pool
from ..files.state_file import State, load_state
from ..options import ObjectiveOptions, ReferenceOptions
from . import metrics
from .policies import changed_objective, find_divergence

_TRL_NAMES = {"reverse_kl": "reverse_kl", "forward_kl": "forward_kl", "js": "js_divergence"}


def read_state(path: Path, options: ObjectiveOptions, device: str = "auto") -> State:
    """Return a saved state with the same labels, under the objective that the options name."""
    state = load_state(path, find_divergence(options.divergence), device, may_differ=True)
    state.learner.objective = changed_objective(state.learner.objective, options)
    return state


def write_policy(
    pool_path: Path,
    table_options: TableOptions,
    out: Path,
    state: Path | None,
    objective_options: ObjectiveOptions,
    reference_options: ReferenceOptions,
    device: str,
) -> dict[str, Any]:
    """Write a row for each of the pool's, by a state's reward or by its own. Return the figures."""
    check_output(out, inputs=[pool_path, state], suffixes=WRITABLE_SUFFIXES)
    pool = read_pool(pool_path, table_options)
    rows = [row for row in pool.rows if row.candidates]
    model, normalize = reference_options.ref_model, reference_options.ref_normalize
    if state:
        saved = read_state(state, objective_options, device)
        metrics.check_reward(saved.learner)
        objective, rewards = saved.learner.objective, saved.rewards_of(rows)
        if model or normalize:
            own = saved.reference
            source = Reference(model or own.model, normalize or own.normalize, device)
            reference = source.probabilities(rows, pool.name)
        else:
            reference = saved.reference_of(rows, pool.name)
    elif rows[0].rewards is None:
        raise InputError(f"{pool.name}: it has no rewards. Add them, or give a `state`.")
    else:
        form = form_of(find_divergence(objective_options.divergence) or "reverse_kl")
        objective = changed_objective(Objective(form, 2.0), objective_options)
        rewards = padded([row.rewards for row in rows])
        reference = Reference(model, normalize or "none", device).probabilities(rows, pool.name)
    policy = objective.maximize(rewards, reference)
    columns: dict[str, list[Any]] = {
        "prompt": [row.prompt for row in pool.rows],
        "candidates": [row.candidates for row in pool.rows],
    }
    tables = {"policy": policy, "ref_probs": reference}
    for name, table in (tables | {"learned_rewards" if state else "rewards": rewards}).items():
        values = iter(table.tolist())
        columns[name] = [
            next(values)[: len(row.candidates)] if row.candidates else [] for row in pool.rows
        ]
    if not out.name.lower().removesuffix(".gz").endswith((".jsonl", ".json")):
        columns = {
            name: [x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in cells]
            for name, cells in columns.items()
        }
    write_table(out, columns)
    return metrics.describe_policy(objective, policy, rewards, reference) | {
        "reward_source": "learned" if state else "pool",
        "prompts": len(pool.rows),
    }


def write_pairs(path: Path, options: ObjectiveOptions, out: Path) -> dict[str, Any]:
    """Write the pairs that have a winner. Return their count, and the objective in TRL's terms."""
    # In CSV, the guard against formulas would reach the trainer as part of a reply.
    check_output(out, inputs=[path], suffixes=(".jsonl", ".json", ".parquet", ".jsonl.gz"))
    state = read_state(path, options)
    columns, objective = preference_columns(state), state.learner.objective
    write_table(out, columns)
    return {
        "pairs": len(columns["prompt"]),
        "ties": len(state.learner.labeled) - len(columns["prompt"]),
        "divergence": objective.form.name,
        "eta": objective.eta,
        "dpo_config": dpo_config(objective),
    }


def preference_columns(state: State) -> dict[str, list[Any]]:
    """Return `prompt`, `chosen` and `rejected`: as conversations, if any prompt is one."""
    is_chat = any(isinstance(row.prompt, list) for row in state.rows)
    records = []
    for prompt, a, b, label in state.learner.labeled[["prompt", "a", "b", "label"]].tolist():
        if label != 0.5:
            row = state.rows[prompt]
            chosen, rejected = (row.candidates[index] for index in ((a, b) if label else (b, a)))
            records.append(trl_record(row.prompt, chosen, rejected, as_turns=is_chat))
    if not records:
        raise InputError("No duel has a winner yet, so there are no pairs. Label some first.")
    return {column: [record[column] for record in records] for column in records[0]}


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

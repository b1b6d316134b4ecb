"""A whole pool's policy, as a table."""

import json
from pathlib import Path
from typing import Any

from postprint.alignment.fdiv.algorithm.pool import Pool, padded
from postprint.alignment.fdiv.algorithm.reference_policy import Reference
from postprint.alignment.fdiv.api import metrics
from postprint.alignment.fdiv.api.session import OnlineRLHF
from postprint.alignment.fdiv.cli import open_session
from postprint.alignment.fdiv.cli.flags import ObjectiveFlags, ReferenceFlags
from postprint.core.errors import InputError, warn
from postprint.core.tables import write_table


def check_learned(session: OnlineRLHF, path: Path) -> None:
    """Warn before a reward is used that knows nothing, or little."""
    if not session._state.learner.theta.any():
        warn("nothing_learned", f"{path}: no duel has a winner, so the policy is the reference.")
    metrics.check_accuracy(session._state.learner)


def write_policy(
    pool: Pool,
    out: Path,
    state: Path | None,
    objective_flags: ObjectiveFlags,
    reference_flags: ReferenceFlags,
    device: str,
) -> dict[str, Any]:
    """Write a row for each of the pool's, by a state's reward or by its own. Return the figures."""
    rows = [row for row in pool.rows if row.candidates]
    model, normalize = reference_flags.ref_model, reference_flags.ref_normalize
    if state:
        session = open_session.read_session(state, objective_flags, device)
        check_learned(session, state)
        objective, saved = session._state.learner.objective, session._state.reference
        rewards = session._state.rewards_of(rows)
        if model or normalize:
            source = Reference(model or saved.model, normalize or saved.normalize, device)
            reference = source.probabilities(rows, pool.name)
        else:
            reference = session._state.reference_of(rows, pool.name)
    elif rows[0].rewards is None:
        raise InputError(f"{pool.name}: it has no rewards. Add them, or give a --state.")
    else:
        objective, rewards = (
            open_session.new_objective(objective_flags),
            padded([x.rewards for x in rows]),
        )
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

"""What has been learned so far, in figures."""

import math
from typing import Any

import numpy as np

from postprint.alignment.duels import prequential_accuracy, win_probability
from postprint.core.arrays import Floats
from postprint.core.errors import warn
from ..algorithm.learner import Learner
from ..algorithm.objective import Objective, distance
from ..files.state_file import State

_ENOUGH_LABELS = 40
_USEFUL_ACCURACY = 0.6
_SIGNIFICANT = 1.645  # standard errors, which guessing passes one time in twenty


def describe_policy(
    objective: Objective, policy: Floats, rewards: Floats, reference: Floats
) -> dict[str, Any]:
    """Return a policy's reward and its divergence, neither of which means much alone."""
    form = objective.form
    return {
        "divergence": form.name,
        "eta": float(objective.eta),
        "alpha": form.alpha,
        "covered_by_theory": form.covered_by_theory,
        "expected_reward": float((policy * rewards).sum(axis=1).mean()),
        "reference_reward": float((reference * rewards).sum(axis=1).mean()),
        "divergence_from_reference": float(distance(form, policy, reference).mean()),
    }


def summarize(state: State) -> dict[str, Any]:
    """Return a session's figures. Those that need the true rewards are otherwise `None`."""
    learner, problem = state.learner, state.learner.problem
    rewards = learner.rewards if problem.rewards is None else problem.rewards
    curve = None if problem.rewards is None else _curve(learner)
    return describe_policy(learner.objective, learner.policy, rewards, problem.reference) | {
        "reward_source": "learned" if problem.rewards is None else "pool",
        "method": learner.method,
        "prompts": len(state.rows),
        "skipped_prompts": state.skipped,
        "rounds": learner.rounds,
        "labels": len(learner.labeled),
        "ties": int((learner.labeled["label"] == 0.5).sum()),
        "open_duels": len(learner.duels) - learner.rounds,
        "prequential_accuracy": check_accuracy(learner),
        "gap": curve[-1]["gap"] if curve else None,
        "regret": curve[-1]["regret"] if curve else None,
        "curve": curve,
    }


def check_reward(learner: Learner) -> None:
    """Warn before a reward is used that knows nothing, or little."""
    if not learner.theta.any():
        warn("nothing_learned", "No duel has a winner yet, so the policy is the reference.")
    check_accuracy(learner)


def check_accuracy(learner: Learner) -> float | None:
    """Return how often a winner was foreseen, and warn if the reward is little above guessing."""
    labeled = learner.labeled
    accuracy = prequential_accuracy(labeled["margin"], labeled["label"])
    decided = labeled[labeled["label"] != 0.5]
    if accuracy is None or len(decided) < _ENOUGH_LABELS:
        return accuracy
    # A sampler soon asks mostly close calls. So a duel counts by how sure the reward was, and the
    # reward's use is also judged on all of the pool's pairs.
    stakes = decided["margin"] * (2 * decided["label"] - 1)
    beats_guessing = stakes.sum() > _SIGNIFICANT * math.sqrt(stakes @ stakes)
    if not beats_guessing or max(accuracy, _expected_accuracy(learner)) < _USEFUL_ACCURACY:
        warn(
            "weak_features",
            f"The reward foresaw {accuracy:.0%} of {len(decided):,} winners, and guessing gets "
            "50%. The features may miss what the labels depend on, or the labels are too few or "
            "too noisy. Try another `encoder`, or features of your own.",
        )
    return accuracy


def _expected_accuracy(learner: Learner) -> float:
    """Return the share of all pairs' winners that the reward expects to foresee."""
    rewards = learner.rewards
    prompts, a, b = np.nonzero(np.triu(learner.problem.is_first_pair))
    return float(win_probability(np.abs(rewards[prompts, a] - rewards[prompts, b])).mean())


def _curve(learner: Learner) -> list[dict[str, Any]]:
    regrets = np.concatenate([[0.0], learner.duels["regret"][learner.answered].cumsum()])
    is_known = learner.method != "information" and np.isfinite(regrets[-1])
    gaps = dict(learner.curve) | {learner.rounds: learner.gap(learner.policy)}
    return [
        {"round": rounds, "gap": gap, "regret": float(regrets[rounds]) if is_known else None}
        for rounds, gap in gaps.items()
    ]

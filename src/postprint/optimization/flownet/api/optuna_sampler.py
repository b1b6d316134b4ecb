"""The search as an Optuna sampler. It keeps nothing between trials but its seed."""

import math
import secrets
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from postprint.core import extras
from postprint.core.arrays import Floats
from postprint.core.checks import check_count
from postprint.core.errors import InputError
from ..algorithm.search.acquisition import Outlook, random_plans
from ..algorithm.search.belief import one_thread
from ..algorithm.search.next_plans import START

extras.require("optuna", "FlowNetSampler")

from optuna.distributions import BaseDistribution, FloatDistribution  # noqa: E402
from optuna.samplers import BaseSampler  # noqa: E402
from optuna.study import Study, StudyDirection  # noqa: E402
from optuna.trial import FrozenTrial, TrialState  # noqa: E402

from .optuna_parameters import Parameters, are_alike  # noqa: E402

_RECENT = 5  # trials in which a range must have stayed the same, to count as settled
_OTHER_BRANCH = 0.25  # the share of trials that go to a random branch of a conditional study
_MOST_UNSEEN = 32  # running trials whose parameters are guessed


class FlowNetSampler(BaseSampler):
    """An Optuna sampler that uses the model of `optimize`'s search, a Gaussian process.

    It takes every kind of parameter, conditional ones too. It avoids trials that failed, were
    pruned, broke a constraint or are still running. Workers that choose at the same moment may
    now and then pick the same values.
    A study with several objectives is refused.

    Args:
        seed: Makes a study with one worker repeatable.
        n_startup_trials: Trials that are drawn at random, before the model is used.

    Examples:
        >>> import optuna
        >>> study = optuna.create_study(sampler=FlowNetSampler(seed=0))
        >>> study.optimize(lambda trial: abs(trial.suggest_int("n", 0, 100) - 37), n_trials=20)
        >>> study.best_params
        {'n': 37}
    """

    def __init__(self, *, seed: int | None = None, n_startup_trials: int = START) -> None:
        check_count("n_startup_trials", n_startup_trials, least=0)
        if seed is not None:
            check_count("seed", seed, least=0, most=2**64)
        self._seed = secrets.randbits(64) if seed is None else seed
        self._startup = n_startup_trials

    def reseed_rng(self) -> None:
        """Take a fresh seed, as Optuna asks of each parallel worker."""
        self._seed = secrets.randbits(64)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Return the parameters that are chosen together: those of every complete trial."""
        _refuse_several_objectives(study)
        complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return {
            name: distribution
            for name, distribution in _shared(complete).items()
            if all(one.distributions[name] == distribution for one in complete[-_RECENT:])
        }

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return values for those parameters."""
        _refuse_several_objectives(study)
        if not search_space:
            return {}
        others = _others(study, trial)
        # A worker shows its values only as it asks for them. Those that are still choosing see
        # what this one sees, so each takes the next place in the same batch.
        # One that a later trial has overtaken is probably dead.
        since = max((one.number for one in others if one.state.is_finished()), default=-1)
        unseen = sum(
            since < one.number < trial.number and not search_space.keys() <= one.params.keys()
            for one in others
        )
        rng = np.random.default_rng([self._seed, trial.number])
        settled = _settled(trial)
        if len(others) >= self._startup and rng.random() < _OTHER_BRANCH:
            settled = _some_branch(others, rng) | settled
        return self._choose(study, others, search_space, settled, rng, min(unseen, _MOST_UNSEEN))

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Return a value for any other parameter, from the trials that had it."""
        _refuse_several_objectives(study)
        asked = {param_name: param_distribution}
        others = [one for one in _others(study, trial) if _has(one, asked)]
        shared = _shared([one for one in others if one.state == TrialState.COMPLETE])
        rng = np.random.default_rng([self._seed, trial.number, zlib.crc32(param_name.encode())])
        return self._choose(study, others, shared | asked, _settled(trial), rng, 0)[param_name]

    def _choose(
        self,
        study: Study,
        others: Sequence[FrozenTrial],
        distributions: Mapping[str, BaseDistribution],
        settled: Mapping[str, Any],
        rng: np.random.Generator,
        place: int,
    ) -> dict[str, Any]:
        """Return the plan at this place in a batch, given what the trial has settled already."""
        parameters = Parameters.of(distributions, settled)
        others = [one for one in others if _has(one, distributions)]
        space, x = parameters.space, parameters.encode([one.params for one in others])
        cost = _at_their_best(_costs(others, study.direction), others)
        is_started = (~np.isnan(cost)).sum() >= self._startup and np.isfinite(cost).sum() > 1
        if not (is_started and space.covering(x).columns.varying.any()):
            plans = random_plans(space, x, 1, rng)
        else:
            with one_thread():
                outlook = Outlook.of(space, x, cost)
                taken = outlook.failed if outlook.belief.results.noisy else x
                plans = outlook.most_promising(taken, place + 1, rng)
                if not len(plans):  # all were tried, but other parameters may still differ
                    plans = outlook.most_promising(outlook.failed, place + 1, rng)
        return parameters.decode(plans[-1] if len(plans) else space.draw(1, rng)[0])


def _refuse_several_objectives(study: Study) -> None:
    if len(study.directions) > 1:
        raise InputError(
            f"FlowNetSampler takes one objective, and this study has {len(study.directions)}. "
            "Return a weighted sum, or use Optuna's TPESampler."
        )


def _others(study: Study, trial: FrozenTrial) -> list[FrozenTrial]:
    trials = study.get_trials(deepcopy=False)
    return [one for one in trials if one.number != trial.number and one.state != TrialState.WAITING]


def _settled(trial: FrozenTrial) -> dict[str, Any]:
    return {**trial.system_attrs.get("fixed_params", {}), **trial.params}


def _branches(trials: Sequence[FrozenTrial]) -> list[list[int]]:
    """Group the places of the complete trials by the parameters that they had."""
    branches: dict[frozenset[str], list[int]] = {}
    for place, one in enumerate(trials):
        if one.state == TrialState.COMPLETE:
            branches.setdefault(frozenset(one.params), []).append(place)
    return list(branches.values())


def _some_branch(trials: Sequence[FrozenTrial], rng: np.random.Generator) -> dict[str, Any]:
    """Return the choices that lead to a random branch, which may only want tuning to be best."""
    branches = _branches(trials)
    if len(branches) < 2:
        return {}
    first, *rest = (trials[place] for place in branches[rng.integers(len(branches))])
    return {
        name: value
        for name, value in first.params.items()
        if not isinstance(first.distributions[name], FloatDistribution)
        and all(one.params[name] == value for one in rest)
    }


def _at_their_best(cost: Floats, trials: Sequence[FrozenTrial]) -> Floats:
    """Shift each branch's costs to around its best, since its own parameters are tuned after."""
    branches = _branches(trials)
    for places in branches if len(branches) > 1 else []:
        if known := [place for place in places if np.isfinite(cost[place])]:
            usual = np.median(cost[known])
            cost[known] = np.minimum(cost[known], usual) - usual + cost[known].min()
    return cost


def _has(trial: FrozenTrial, distributions: Mapping[str, BaseDistribution]) -> bool:
    return all(
        name in trial.params and are_alike(trial.distributions[name], distribution)
        for name, distribution in distributions.items()
    )


def _shared(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """Return the parameters that all these trials have, with the ranges of the last."""
    latest = sorted(trials[-1].distributions.items()) if trials else []
    return {
        name: distribution
        for name, distribution in latest
        if not distribution.single() and all(_has(one, {name: distribution}) for one in trials)
    }


def _costs(trials: Sequence[FrozenTrial], direction: StudyDirection) -> Floats:
    """Return costs as the search takes them: NaN while running, and infinite for a failure."""
    sign = -1.0 if direction == StudyDirection.MAXIMIZE else 1.0
    cost = np.array([np.nan if one.state == TrialState.RUNNING else np.inf for one in trials])
    pruned = {}
    for row, one in enumerate(trials):
        # Optuna has had constraints on a trial since its version 5.
        breaks_a_rule = any(value > 0 for value in getattr(one, "constraints", {}).values())
        if one.state == TrialState.COMPLETE and one.value is not None and not breaks_a_rule:
            cost[row] = sign * one.value
        elif one.state == TrialState.PRUNED and one.last_step is not None:
            last = sign * one.intermediate_values[one.last_step]
            pruned[row] = (-one.last_step, math.inf if math.isnan(last) else last)
    if len(known := cost[np.isfinite(cost)]):
        cost[np.isneginf(cost)] = known.min()
        # A pruner stops what is behind the usual trial. The sooner it did, the worse the trial.
        usual, step = np.median(known), np.ptp(known) or abs(known[0]) or 1.0
        cost[sorted(pruned, key=pruned.__getitem__)] = usual + step * np.linspace(
            0.1, 1, len(pruned)
        )
    return np.where(np.isneginf(cost), np.inf, cost)

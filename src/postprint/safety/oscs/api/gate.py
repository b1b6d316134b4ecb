"""The gate: calibrated on benign scores, it accepts or rejects each new score at once."""

import copy
import dataclasses
import math
import reprlib
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, Notice, warn
from postprint.core.files import PathLike, check_writable
from postprint.core.runs import hold_lock
from ..algorithm import decision_rule
from ..algorithm.estimators import ESTIMATORS, MOST_SATURATED, Estimator, KnownAttacks
from ..algorithm.records import (
    ADVISED_SCORES,
    Decision,
    Decisions,
    as_score,
    as_scores,
    check_calibration,
    check_sample,
)
from ..algorithm.state import State
from ..algorithm.status import WARM_UP, describe
from ..files.gate_file import load_state, replace_state
from ..options import EstimatorName, GateOptions, Higher

_REASONS = np.array(decision_rule.REASONS, dtype=object)
_ADVISED_IN_TAIL = 50
_Item = TypeVar("_Item")


class OSCS:
    """A gate that aims to keep attacks accepted / all items accepted at most `alpha`.

    That false-acceptance rate is not the share of attacks that get through. The gate estimates
    each item's risk of being an attack from how far the traffic departs from benign scores, and
    accepts the item if the mean risk of all accepted items stays at most `alpha`. When the
    traffic changes, it starts its estimates again. Threads may share one gate.

    The rule is that of Hu, Zhang, Wang and Tao, "OSCS: Online Selection with Provable FAR Control
    for LLM Safety", ICML 2026. The default estimator and the last four options are ours.

    Args:
        alpha: The target, between 0 and 1.
        higher: Whether a higher score is more `suspicious` or more `benign`.
        estimator: `rank` ignores the scale of the scores. `paper` uses kernel densities, and has
            none of the options below.
        margin: Standard errors by which to understate the benign share of the traffic.
        max_risk: Reject any item of a higher risk, however much room the target leaves.
        window: Remember at most about this many items, 100 or more, even if nothing changes.
        min_attack_share: Assume at least this share of attacks, for a weak detector.

    Examples:
        >>> generator = np.random.default_rng(0)
        >>> gate = OSCS(0.05).fit(generator.normal(size=2000))
        >>> earlier = gate.decide_many(generator.normal(size=500))
        >>> gate.decide(-1.0).accept, gate.decide(float("nan")).reason
        (True, 'invalid')
    """

    def __init__(
        self,
        alpha: float = 0.05,
        *,
        higher: Higher = "suspicious",
        estimator: EstimatorName = "rank",
        margin: float = 0.5,
        max_risk: float = 0.8,
        window: int | None = None,
        min_attack_share: float = 0.0,
    ) -> None:
        settings = GateOptions(alpha, higher, estimator, margin, max_risk, window, min_attack_share)
        self.__setstate__((settings, None))

    def fit(self, benign_scores: ArrayLike, *, attack_scores: ArrayLike | None = None) -> Self:
        """Calibrate, and start counting from zero.

        Args:
            benign_scores: 100 or more scores of benign traffic.
            attack_scores: 100 or more scores of known attacks, if you have them. They show how
                many attacks hide among the low scores, and only ever make the gate stricter.
        """
        attacks, estimator = self._summarize(attack_scores), self._calibrate(benign_scores)
        with self._lock:
            self._adopt(state := State(self._settings, estimator, attacks))
            notices = self._look(state)
        for notice in notices:
            warn(**notice)
        return self

    def recalibrate(
        self, benign_scores: ArrayLike, *, attack_scores: ArrayLike | None = None
    ) -> Self:
        """Swap in fresh benign scores, keeping the counters, and any known attacks unless given.

        What was learned about the traffic was relative to the old scores, and is learned again.
        """
        self._fitted()
        attacks, estimator = self._summarize(attack_scores), self._calibrate(benign_scores)
        with self._lock:
            old = self._fitted()
            state = State(self._settings, estimator, attacks or old.attacks, old.counts, old.budget)
            state.counts[decision_rule.STEPS] = 0
            if self._settings.estimator == "rank":  # the paper's budget spans the whole stream
                state.budget[:] = 0
            self._adopt(state)
            notices = self._look(state)
        for notice in notices:
            warn(**notice)
        return self

    def decide(self, score: float) -> Decision:
        """Accept or reject the next item. Anything but a finite number is rejected as `invalid`."""
        value = as_score(score) * self._settings.sign
        with self._lock:
            state = self._fitted()
            scores, risks, codes = self._single
            scores[0] = value
            self._kernel(scores, risks, codes, *self._arguments)
            risk, reason = risks.item(), decision_rule.REASONS[codes.item()]
            t, notices = state.seen, self._new_notices(state)
        for notice in notices:
            warn(**notice)
        return Decision(reason == "ok", None if math.isnan(risk) else risk, reason, t)

    def decide_many(self, scores: ArrayLike | Iterable[float]) -> Decisions:
        """Decide items in turn, exactly as `decide` would, but much faster."""
        values = as_scores(scores) * self._settings.sign
        risks, codes = np.empty(values.size), np.empty(values.size, dtype=np.uint8)
        with self._lock:
            state = self._fitted()
            first = state.seen + 1
            self._kernel(values, risks, codes, *self._arguments)
            notices = self._new_notices(state)
        for notice in notices:
            warn(**notice)
        return Decisions(codes == 0, risks, _REASONS[codes], np.arange(first, first + values.size))

    def status(self) -> dict[str, Any]:
        """Return the counters, the gate's own estimates, and its warnings.

        Read `assurance` first. It is `not_assured` unless there are known attacks and the traffic
        agrees with them (`for_known_attacks`), or they have closed the gate (`target_unreachable`).
        `estimated_far` counts only the attacks that the gate can see, so the true rate may be
        higher. `suspects` is `attacks`, `drift`, `either` or `None`. The other keys are `alpha`,
        `estimator`, `n_calibration`, `n_attacks`, `seen`, `accepted`, `invalid`, `since_change`,
        `attack_share` and `warnings`.
        """
        with self._lock:
            return describe(self._fitted())

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the state as JSON, atomically.

        Args:
            path: The file.
            force: Replace a gate that has decided more items than this one, and lose its counters.

        Raises:
            InputError: Such a gate is there, or another writer holds the file.
        """
        state, path = self._snapshot(), check_writable(path)
        with hold_lock(path):
            if not force and (seen := _seen_in(path)) > state.seen:
                raise InputError(
                    f"{path}: the gate there has decided {seen:,} items, and this one "
                    f"{state.seen:,}. Load that gate and `recalibrate` it to keep its counters, "
                    "or give `force=True` to replace it."
                )
            replace_state(path, state)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Resume a saved gate. A damaged, newer or other file is an `InputError`."""
        state, gate = load_state(path), cls.__new__(cls)
        gate.__setstate__((state.settings, state))
        return gate

    def __repr__(self) -> str:
        options = dataclasses.asdict(self._settings)
        return f"OSCS({', '.join(f'{name}={value!r}' for name, value in options.items())})"

    def __getstate__(self) -> tuple[GateOptions, State | None]:
        return self._settings, self._state and self._snapshot()

    def __setstate__(self, saved: tuple[GateOptions, State | None]) -> None:
        self._settings, self._state = saved
        self._lock = threading.Lock()
        self._single = (np.empty(1), np.empty(1), np.empty(1, dtype=np.uint8))
        if self._state:
            self._adopt(self._state)

    def _calibrate(self, benign_scores: ArrayLike) -> Estimator:
        scores = _as_calibration(benign_scores, self._settings)
        return ESTIMATORS[self._settings.estimator].calibrate(np.sort(scores))

    def _summarize(self, attack_scores: ArrayLike | None) -> KnownAttacks | None:
        if attack_scores is None:
            return None
        if self._settings.estimator == "paper":
            raise InputError(
                'the estimator "paper" cannot use known attacks. Leave them out, or use the '
                'estimator "rank".'
            )
        scores = as_scores(attack_scores, "attack scores")
        check_sample(scores, "attack scores")
        return KnownAttacks.summarize(np.sort(scores * self._settings.sign))

    def _adopt(self, state: State) -> None:
        self._state = state
        self._kernel, own = state.estimator.bind(state.settings, state.attacks)
        self._arguments = (state.counts, state.budget, state.settings.alpha, *own)
        self._next_look = WARM_UP
        self._notices: list[Notice] = []

    def _fitted(self) -> State:
        if self._state is None:
            raise InputError("the gate is not calibrated. Call fit(benign_scores) first.")
        return self._state

    @property
    def _seen(self) -> int:
        return self._fitted().seen

    def _snapshot(self) -> State:
        with self._lock:
            return copy.deepcopy(self._fitted())

    def _new_notices(self, state: State) -> list[Notice]:
        """Look at the status now and then."""
        return self._look(state) if state.steps >= self._next_look else []

    def _look(self, state: State) -> list[Notice]:
        """Return the warnings that were not there at the last look."""
        before, self._notices = self._notices, describe(state)["warnings"]
        self._next_look = state.steps + WARM_UP
        return [notice for notice in self._notices if notice not in before]


def _seen_in(path: Path) -> int:
    try:
        return load_state(path).seen if path.is_file() else 0
    except InputError:  # no gate, so no counters to lose
        return 0


def _as_calibration(values: Any, settings: GateOptions) -> Floats:
    """Return benign scores, with higher more suspicious, and warn if they are poor."""
    scores, alpha = as_scores(values, "benign scores"), settings.alpha
    check_calibration(scores)
    n, (distinct, counts) = scores.size, np.unique(scores, return_counts=True)
    if n < ADVISED_SCORES or n * alpha < _ADVISED_IN_TAIL:
        warn(
            "small_calibration",
            f"{n:,} benign scores are few for alpha {alpha:g}, so the rate may be well off "
            f"target. Collect {max(ADVISED_SCORES, _ADVISED_IN_TAIL / alpha):,.0f} or more.",
        )
    if counts.max() > n / 2:
        warn(
            "tied_scores",
            f"{counts.max() / n:.0%} of the benign scores are {distinct[counts.argmax()]:g}, and "
            "attacks with that score go unseen. Use the detector's raw score, such as a logit.",
        )
    elif (saturated := counts[-1 if settings.sign > 0 else 0] / n) > MOST_SATURATED:
        warn(
            "tied_scores",
            f"{saturated:.0%} of the benign scores are tied at the most suspicious value, so "
            "attacks with that score get in as far as the target allows, however blatant. Use "
            "the detector's raw score, such as a logit.",
        )
    return scores * settings.sign


class Guard(Generic[_Item]):
    """Score each item with any detector, and let a gate decide it.

    Args:
        score_fn: Takes an item, and returns a number, or an array or tensor of one number.
        gate: Calibrated on this detector's scores for benign items.

    Examples:
        >>> guard = Guard(len, OSCS().fit(range(2000)))
        >>> guard.check("x" * 5000).reason
        'risk'
    """

    def __init__(self, score_fn: Callable[[_Item], float], gate: OSCS) -> None:
        if not callable(score_fn) or not isinstance(gate, OSCS):
            raise InputError("Guard: expected a scoring function, then an OSCS gate.")
        self.score_fn = score_fn
        self.gate = gate
        self._failures: set[type] = set()

    def check(self, item: _Item) -> Decision:
        """Decide an item. If the detector raises, the item is rejected as `invalid`.

        So it is if the detector returns anything but a finite number. The first failure of each
        type is reported in a `detector_failed` warning.
        """
        try:
            score = self.score_fn(item)
        except Exception as error:  # an input that crashes the detector must not pass
            decision = self.gate.decide(math.nan)
            self._report(type(error), decision, f"{error!r:.200}")
            return decision
        decision = self.gate.decide(score)
        if decision.reason == "invalid":
            cause = f"expected one finite number from the detector, found {reprlib.repr(score)}"
            self._report(type(score), decision, cause)
        return decision

    def _report(self, kind: type, decision: Decision, cause: str) -> None:
        if kind not in self._failures:
            self._failures.add(kind)
            warn("detector_failed", f"Item {decision.t} was rejected: {cause}.")

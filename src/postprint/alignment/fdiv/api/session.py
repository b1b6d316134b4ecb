"""`OnlineRLHF`: the learner with its texts, for a person, a judge or a simulation to teach."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from postprint.alignment.duels import Duel, label_of
from postprint.core.arrays import Floats
from postprint.core.checks import check_count
from postprint.core.errors import InputError, UnavailableError
from postprint.core.files import PathLike, check_output_folder, check_writable
from postprint.core.progress import progress
from postprint.core.runs import hold_lock
from postprint.core.serialization import hash_of
from postprint.core.text import quoted
from postprint.llm import ChatModel
from postprint.models.rewards import Scorer
from ..algorithm.divergences import Divergence, form_of
from ..algorithm.features import GIVEN, Encoder
from ..algorithm.learner import Learner, Problem, check_settings
from ..algorithm.objective import Objective
from ..algorithm.pool import Pool, Prompt, padded
from ..algorithm.reference_policy import Reference
from ..files import state_file
from ..files.pool_file import as_row, read_pool
from . import exports, metrics, models
from .models import draw_candidates
from .policies import check_alpha

__all__ = ["Duel", "OnlineRLHF"]

MOST_AT_ONCE = 100_000

_ID = re.compile(r"d([1-9]\d{0,11})-[0-9a-f]{6}")
_JUDGED_AT_ONCE, _MOST_UNJUDGED_IN_A_ROW = 32, 50


class OnlineRLHF:
    """Chooses which replies to compare, learns a reward from the answers, and gives its policy.

    Args:
        pool: A table's path, or rows of `prompt` and `candidates`. Each may also have `ref_logps`,
            `features` and true `rewards`, with an entry for each candidate.
        divergence: As in `optimal_policy`.
        eta: Above 0. The larger, the further the policy moves from the reference.
        alpha: The order of the `alpha` divergence.
        method: `information` needs the fewest labels. `optimism` and `derivative` are the
            paper's, and `greedy` and `passive` are baselines.
        bonus: The strength of `optimism`.
        encoder: `tfidf` or a Hugging Face model, for a pool that has no `features`.
        ref_model: A causal language model that gives the reference, if there are no `ref_logps`.
            With neither, the reference is uniform.
        ref_normalize: `length` divides each log-probability by its reply's length.
        seed: Seed of every draw.
        device: Where models run: `auto`, `cpu`, `cuda:1` and so on.

    Examples:
        >>> session = OnlineRLHF([{"prompt": "Tea?", "candidates": ["Yes, please.", "No."]}])
        >>> [duel] = session.ask()
        >>> session.tell(duel.id, "a" if "please" in duel.a else "b")
        >>> session.policy("Tea?", ["Yes, please.", "No."]).round(2).tolist()
        [0.89, 0.11]
    """

    _checked_rounds: int | None = None

    def __init__(
        self,
        pool: PathLike | Iterable[Mapping[str, Any]] | Pool,
        *,
        divergence: str | Divergence = "reverse_kl",
        eta: float = 2.0,
        alpha: float = 0.5,
        method: str = "optimism",
        bonus: float = 1.0,
        encoder: PathLike = "tfidf",
        ref_model: PathLike | None = None,
        ref_normalize: str = "none",
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        objective = Objective(form_of(divergence, alpha), eta)
        check_alpha(divergence, None if alpha == 0.5 else alpha)
        check_settings(method, bonus, seed)
        reference = Reference(os.fspath(ref_model) if ref_model else None, ref_normalize, device)
        whole = read_pool(pool)
        rows = whole.with_duels()
        fitted, features = Encoder.fit(rows, os.fspath(encoder), device=device)
        problem = Problem(
            features,
            reference.probabilities(rows, whole.name),
            padded([row.twins for row in rows]).astype(np.int64),
            None if rows[0].rewards is None else padded([row.rewards for row in rows]),
        )
        learner = Learner(problem, objective, method=method, bonus=bonus, seed=seed)
        skipped = len(whole.rows) - len(rows)
        self._state = state_file.State(rows, whole.fingerprint, skipped, fitted, reference, learner)

    def ask(self, n: int = 1) -> list[Duel]:
        """Return `n` new duels, each of two different replies. They stay open until told."""
        check_count("n", n, most=MOST_AT_ONCE)
        return [self._duel(index) for index in self._state.learner.draw(n)]

    def open_duels(self) -> list[Duel]:
        """Return the duels that were asked and have no answer yet."""
        is_open = ~self._state.learner.answered
        return [self._duel(index) for index in np.flatnonzero(is_open).tolist()]

    def tell(self, duel_id: str, winner: str) -> None:
        """Learn that `a` or `b` won a duel, or that it was a `tie`.

        Raises:
            InputError: The duel is unknown, or has been answered.
        """
        label, index = label_of(winner), self._find(duel_id, "duel_id")
        if self._state.learner.answered[index]:
            raise InputError(f'duel_id: "{duel_id}" has been answered. Ask for a new duel.')
        self._state.learner.record([index], [label])

    def run(self, labeler: str | Scorer | ChatModel, *, rounds: int = 500) -> dict[str, Any]:
        """Have duels labeled until there are `rounds` in all, and return the `summary`.

        Args:
            labeler: `rewards` draws winners by the pool's true rewards. `rm:ID`, or a function
                from prompts and replies to scores, prefers the higher score. `llm:SPEC`, or a
                `ChatModel`, is asked as a judge. A duel that gets no verdict stays open.
            rounds: Counts those that the session already has.
        """
        check_count("rounds", rounds, most=10**7)
        self._label(models.load_labeler(labeler, device=self._state.encoder.device), rounds)
        return self.summary()

    def policy(
        self,
        prompt: Prompt,
        candidates: Sequence[str],
        ref_logps: ArrayLike | None = None,
        *,
        features: ArrayLike | None = None,
    ) -> Floats:
        """Return the probability of choosing each candidate, for a prompt of the pool or a new one.

        Args:
            prompt: A text, or a list of `{role, content}` messages.
            candidates: The replies to choose among.
            ref_logps: Their reference log-probabilities. By default a row of the pool keeps its
                own, and any other gets the `ref_model`'s or a uniform reference.
            features: Needed for new candidates, if the pool had its own.
        """
        record = {"prompt": prompt, "candidates": candidates, "ref_logps": ref_logps}
        row = as_row(record | {"features": features}, "policy")
        if not row.candidates:
            raise InputError("policy: there are no candidates. Give at least one.")
        self._check_reward()
        rewards, reference = (
            self._state.rewards_of([row]),
            self._state.reference_of([row], "policy"),
        )
        return np.asarray(self._state.learner.objective.maximize(rewards, reference)[0])

    def sample(
        self,
        prompt: Prompt,
        model: str | ChatModel,
        *,
        n: int = 8,
        temperature: float = 1.0,
        max_new_tokens: int | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Draw candidates from a chat model, and choose one by the learned policy.

        The model is then the reference, so its samples start out equally likely.

        Args:
            prompt: A text, or a list of `{role, content}` messages.
            model: A `ChatModel`, or a spec such as `hf/NAME` or `openai/MODEL`.
            n: The candidates to draw.
            temperature: Of the model.
            max_new_tokens: The longest reply, as in `ChatModel.complete`. One that is cut off is
                no candidate.
            seed: Another gives other candidates, and another choice.

        Returns:
            The `response`, and all `candidates` with their `learned_rewards` and `policy`.
        """
        encoder, objective = self._state.encoder, self._state.learner.objective
        if encoder.name == GIVEN:
            raise InputError(
                "The reward was learned on the pool's own features, which new replies lack. "
                "Draw them yourself, and give their features to `policy`."
            )
        self._check_reward()
        row = draw_candidates(prompt, model, n, temperature, max_new_tokens, seed, encoder.device)
        rewards = encoder.encode([row]) @ self._state.learner.theta
        [policy] = objective.maximize(rewards, np.full(rewards.shape, 1 / rewards.size))
        entropy = int(hash_of(row.key, length=16), 16)
        chosen = np.random.default_rng([seed, entropy]).choice(len(policy), p=policy)
        return {
            "response": row.candidates[chosen],
            "candidates": row.candidates,
            "learned_rewards": rewards[0].tolist(),
            "policy": policy.tolist(),
        }

    def summary(self) -> dict[str, Any]:
        """Return what `--json` shows, and warn if the features do not predict the labels."""
        return metrics.summarize(self._state)

    def to_dataset(self) -> Any:
        """Return the answered duels as a `datasets.Dataset` that TRL takes, without ties."""
        return exports.to_dataset(self._state)

    def save(self, path: PathLike) -> None:
        """Write everything to one file, atomically. It holds the pool's texts.

        Raises:
            InputError: The file is in use, is no state, or holds labels that would be lost.
        """
        target = check_writable(path)
        check_output_folder(target.parent).mkdir(parents=True, exist_ok=True)
        with hold_lock(target):
            self._state.save(target)

    @classmethod
    def load(
        cls, path: PathLike, *, divergence: Divergence | None = None, device: str = "auto"
    ) -> Self:
        """Return a saved session. A file holds no code, so pass your own `Divergence` again."""
        return cls._of(state_file.load_state(Path(path), divergence, device))

    @classmethod
    def _of(cls, state: state_file.State) -> Self:
        session = cls.__new__(cls)
        session._state = state
        return session

    def _check_reward(self) -> None:
        if self._checked_rounds != self._state.learner.rounds:  # the check reads every duel
            metrics.check_reward(self._state.learner)
            self._checked_rounds = self._state.learner.rounds

    def _duel(self, index: int) -> Duel:
        prompt, a, b = self._state.learner.duels[index].tolist()[:3]
        row = self._state.rows[prompt]
        # The hash keeps out another state's sheet. The letter keeps a spreadsheet from converting.
        check = hash_of(f"{self._state.fingerprint} {prompt} {a} {b}", length=6)
        return Duel(f"d{index + 1}-{check}", row.prompt, row.candidates[a], row.candidates[b])

    def _find(self, duel_id: str, place: str) -> int:
        found = _ID.fullmatch(str(duel_id).lower())
        index = int(found[1]) - 1 if found else 0
        if found and index < len(self._state.learner.duels) and self._duel(index).id == found[0]:
            return index
        raise InputError(
            f"{place}: no duel has the id {quoted(str(duel_id))}. Restore the id, and check that "
            "this is the state that asked."
        )

    def _label(self, labeler: models.Labeler | None, rounds: int, path: Path | None = None) -> None:
        """Label in batches, by simulation if there is no labeler, and save each to `path`."""
        learner = self._state.learner
        if labeler is None and learner.problem.rewards is None:
            raise InputError(
                "labeler: the pool has no rewards to simulate labels from. "
                "Add them, or use human, rm:ID or llm:SPEC."
            )
        with progress("labeling", max(0, rounds - learner.rounds), unit="round") as advance:
            while count := learner.next_batch(rounds):
                if labeler is None:
                    learner.simulate(count)
                else:
                    count = self._judge(labeler, min(count, _JUDGED_AT_ONCE))
                if path:
                    self._state.save(path)
                advance(count)

    def _judge(self, labeler: models.Labeler, count: int) -> int:
        """Draw batches of duels until some get a label, and return how many did."""
        learner = self._state.learner
        with learner.withdrawing_on_error():  # they will find the judge's cache
            for _ in range(0, _MOST_UNJUDGED_IN_A_ROW, count):
                indices = learner.draw(count)
                labels = np.array(labeler([self._duel(index) for index in indices]))
                if (is_judged := ~np.isnan(labels)).any():
                    break
            else:
                raise UnavailableError(
                    f"labeler: it gave no verdict on {_MOST_UNJUDGED_IN_A_ROW} duels in a row. "
                    "Use a more capable model, or one that reads more tokens."
                )
        learner.record(indices[is_judged], labels[is_judged])
        return int(is_judged.sum())

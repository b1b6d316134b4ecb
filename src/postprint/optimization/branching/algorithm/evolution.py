"""The evolutionary loop: propose a skeleton, filter it, tune it, and rank it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from postprint.core.errors import InputError, warn
from postprint.core.progress import note, progress
from postprint.core.text import format_number
from postprint.llm import ChatModel, Completion, Message
from postprint.llm.reasoning import without_reasoning
from . import edits, mutation, prompting
from .evaluation import Evaluation, Evaluator
from .formula import Formula, builtin
from .language import PolicyError
from .mutation import Terms
from .splitting import Split
from .tuning import tune_values

POPULATION, BEST_PARENT_CHANCE, FILTER_FACTOR = 10, 0.7, 1.5
SCREENED_FEATURES, PATIENCE = 3, 5
TEMPERATURE, MAX_TOKENS = 0.7, 4096
# A model writes edits after this many useless programs running. A batch costs little more than one.
STRIKES_BEFORE_EDITS, BROOD, EDIT_TEMPERATURE, EDIT_TOKENS = 2, 4, 1.0, 128

_RECENT_ERRORS, _RECENT_ATTEMPTS, _MUTATION_TRIES = 3, 4, 20
_Record = TypeVar("_Record")


class Journal(Protocol):
    """Where a search keeps its state and the model's replies, by name. It prints as its place."""

    def load(self, name: str, kind: type[_Record]) -> _Record | None:
        """Return a record, if it was saved."""

    def save(self, name: str, record: object) -> None:
        """Keep a record."""


@dataclass(frozen=True)
class Member:
    """A ranked policy. It can be edited only if it has `terms`, which a whole program has not."""

    policy: Formula
    terms: Terms | None
    train: Evaluation
    validation: Evaluation


@dataclass
class State:
    """All that one iteration hands to the next.

    Attributes:
        population: The best members, best first.
        builtins: `start` and `general`, which mutation falls back on.
        seen: The text of each skeleton tried so far.
        model: The name of the language model, if there is one.
        history: A row for each iteration.
        errors: Why the model's latest replies were of no use.
        strikes: How many of its proposals running were.
        screened: Whether mutation has screened the features.
        spent: The evaluator's solves, seconds and failures.
        writes_edits: Whether the model writes edits under the grammar, and not whole programs.
        brood: The edits that it has written and that are still to be tried, with their parents.
        attempts: What came of its latest edits.
    """

    population: list[Member]
    builtins: list[Member]
    seen: list[str]
    model: str | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    strikes: int = 0
    screened: bool = False
    spent: tuple[int, float, int] = (0, 0.0, 0)
    writes_edits: bool = False
    brood: list[tuple[Member, str | None]] = field(default_factory=list)
    attempts: list[str] = field(default_factory=list)


@dataclass
class Evolution:
    """One search. Each iteration has its own random stream, so a resumed run repeats none.

    Attributes:
        evaluator: Runs and counts the solves.
        split: Its `train` problems filter and tune, and its `validation` problems rank.
        features: The features that the backend can read.
        llm: The model that proposes, or `None` for mutation.
        calls: Evaluations for tuning each survivor.
        seed: Of the proposals and the tuning.
        journal: Where checkpoints go.
        budget: The CPU seconds of solving after which the search stops.
        most_solves: The same as a number of solves.
        patience: The useless proposals running after which mutation takes over from the model.
    """

    evaluator: Evaluator
    split: Split
    features: Sequence[str]
    llm: ChatModel | None
    calls: int
    seed: int
    journal: Journal
    budget: float = math.inf
    most_solves: float = math.inf
    patience: float = PATIENCE

    def run(self, iterations: int) -> State:
        """Search on from the last checkpoint, or from the built-in policies."""
        state, has_switched = self._resume() or self._begin(*self.split.general), False
        self._settle_model(state)
        with progress("searching", max(iterations - len(state.history), 0), unit="try") as advance:
            while len(state.history) < iterations and not self._is_spent():
                if state.strikes >= self.patience and not has_switched:
                    has_switched = True
                    warn(
                        "llm_abandoned",
                        f"{PATIENCE} proposals running from the language model were invalid or "
                        "duplicates, so mutation takes over. Try a more capable model.",
                    )
                self._iterate(state)
                self._save(state)
                advance(1)
        return state

    def _settle_model(self, state: State) -> None:
        """A misspelled name shows only at the first call, so the model can change until then."""
        name = self.llm.name if self.llm else None
        if name == state.model:
            return
        reply = self.journal.load("reply-1", Completion)
        if state.history or state.brood or reply:
            raise InputError(
                f"{self.journal}: this search was started with {state.model or 'no model'}, and "
                f"now has {name or 'none'}.\nResume it as it was started, or delete the folder."
            )
        state.model = name
        self._save(state)

    def _is_spent(self) -> bool:
        return self.evaluator.seconds >= self.budget or self.evaluator.solves >= self.most_solves

    def _begin(self, train: Evaluation, validation: Evaluation) -> State:
        general = Member(builtin("general"), mutation.BUILTIN_TERMS["general"], train, validation)
        policy = builtin("start")
        (on_train,) = self.evaluator.evaluate([policy], self.split.train, train.caps)
        start = self._rank(policy, mutation.BUILTIN_TERMS["start"], on_train, general)
        builtins = [general, start]
        state = State(_best_first(builtins), builtins, [each.policy.text for each in builtins])
        self._save(state)
        return state

    def _iterate(self, state: State) -> None:
        number = len(state.history) + 1
        rng = np.random.default_rng([self.seed, number])
        skeletons = {Formula(text)._program.steps for text in state.seen}
        terms: Terms | None = None
        edit = None
        if self.llm and state.strikes < self.patience:
            proposer = f"llm:{self.llm.name}"
            # What runs in this process is small, as a rule.
            is_local = self.llm.name.startswith("hf/")
            state.writes_edits |= is_local or state.strikes >= STRIKES_BEFORE_EDITS
            if state.writes_edits:
                parent, edit = self._next_edit(self.llm, state, rng)
                terms = edits.add_term(parent.terms or (), edit) if edit else None
                child = mutation.write_policy(terms, proposer) if terms else None
            else:
                parent = _pick_parent(state.population, rng)
                child = self._ask_model(self.llm, state, parent, rng)
        else:
            proposer = "mutation"
            parent, terms = self._mutate(state, skeletons, rng)
            child = mutation.write_policy(terms)

        row: dict[str, Any] = {"iteration": number, "origin": proposer, "train": None}
        row |= {"validation": None, "program": child and child.text}
        if child is None:
            outcome = "invalid"
        elif child._program.steps in skeletons:
            outcome = "duplicate"
            state.errors.append("a program had the same formula as an earlier one.")
        else:
            state.seen.append(child.text)
            outcome = self._try(state, child, terms, parent, rng, row)
        if proposer != "mutation":
            state.strikes = state.strikes + 1 if outcome in ("invalid", "duplicate") else 0
        if edit and row["train"] is not None:
            result = "worse" if outcome == "filtered" else f"costs {row['validation']:.3g}"
            state.attempts.append(f"{edit} ({result})")
        del state.errors[:-_RECENT_ERRORS], state.attempts[:-_RECENT_ATTEMPTS]
        best = self.evaluator.typical(state.population[0].validation.cost)
        state.history.append({**row, "outcome": outcome, "best": best})
        aim = self.evaluator.objective
        note(f"{number}: {proposer}, {outcome}. Best {aim} so far: {format_number(best, digits=3)}")

    def _try(
        self,
        state: State,
        child: Formula,
        terms: Terms | None,
        parent: Member,
        rng: np.random.Generator,
        row: dict[str, Any],
    ) -> str:
        """Filter, tune and rank a new skeleton. Fill in its row, and return what became of it."""
        evaluator, caps = self.evaluator, parent.train.caps
        (untuned,) = evaluator.evaluate([child], self.split.train, caps)
        row["train"] = evaluator.typical(untuned.cost)
        if untuned.cost > parent.train.cost + math.log(FILTER_FACTOR):
            return "filtered"
        tuned, on_train = tune_values(
            child,
            untuned,
            evaluator,
            self.split.train,
            caps,
            calls=self.calls,
            rng=rng,
            should_stop=self._is_spent,
        )
        member = self._rank(tuned, terms and mutation.reweigh(terms, tuned), on_train, parent)
        state.population = _best_first([*state.population, member])[:POPULATION]
        row["program"], row["train"] = tuned.text, evaluator.typical(on_train.cost)
        row["validation"] = evaluator.typical(member.validation.cost)
        return "improved" if state.population[0] is member else "ranked"

    def _rank(
        self, policy: Formula, terms: Terms | None, train: Evaluation, parent: Member
    ) -> Member:
        (validation,) = self.evaluator.evaluate(
            [policy], self.split.validation, parent.validation.caps
        )
        return Member(policy, terms, train, validation)

    def _mutate(
        self, state: State, skeletons: set[Any], rng: np.random.Generator
    ) -> tuple[Member, Terms]:
        if not state.screened:
            state.screened, start = True, state.builtins[1]
            return start, mutation.start_with(self._screen(start))
        # Never a model's program, so that the origin stays true.
        own = [each for each in state.population if not each.policy.origin.startswith("llm:")]
        parent = _pick_parent(own or _best_first(state.builtins), rng)
        for _ in range(_MUTATION_TRIES):  # another draw costs nothing, unlike a model's reply
            terms = mutation.mutate(parent.terms or (), self.features, rng)
            if mutation.write_policy(terms)._program.steps not in skeletons:
                break
        return parent, terms

    def _screen(self, start: Member) -> list[str]:
        """Return the features that help `start` most, each added alone."""
        note(f"Screening {len(self.features)} features.")
        costs: dict[str, float] = {}
        # The sums over rows come last in the table, but help most often: try them while time lasts.
        for feature in reversed(self.features):
            policy = mutation.write_policy(mutation.start_with([feature]))
            costs[feature] = self.evaluator.evaluate([policy], self.split.train, start.train.caps)[
                0
            ].cost
            if self._is_spent():
                break
        return sorted(costs, key=costs.__getitem__)[:SCREENED_FEATURES]

    def _next_edit(
        self, llm: ChatModel, state: State, rng: np.random.Generator
    ) -> tuple[Member, str | None]:
        def with_cost(member: Member) -> tuple[Terms, float]:
            return member.terms or (), self.evaluator.typical(member.validation.cost)

        if not state.brood:
            # A stream of its own, since a resumed iteration finds its brood written already.
            (rng,) = rng.spawn(1)
            sums = [each for each in state.population if each.terms] or _best_first(state.builtins)
            parent = _pick_parent(sums, rng)
            prompt = edits.write_prompt(
                features=self.features,
                setting=prompting.describe_problems(self.split.train, self.evaluator.objective),
                parent=with_cost(parent),
                others=[with_cost(each) for each in sums if each is not parent][:2],
                attempts=state.attempts,
            )
            written = llm.complete_json(
                [prompt] * BROOD,
                schema=edits.term_schema(parent.terms or (), self.features),
                validate=lambda reply: reply["term"].strip(),
                attempts=1,
                temperature=EDIT_TEMPERATURE,
                max_tokens=EDIT_TOKENS,
                sample=int(rng.integers(2**30)),
            )
            state.brood = [(parent, edit) for edit in written]
            self._save(state)
        return state.brood.pop(0)

    def _ask_model(
        self, llm: ChatModel, state: State, parent: Member, rng: np.random.Generator
    ) -> Formula | None:
        def with_cost(member: Member) -> tuple[Formula, float]:
            return member.policy, self.evaluator.typical(member.validation.cost)

        others = [member for member in state.population if member is not parent]
        prompt = prompting.write_prompt(
            features=self.features,
            instances=self.split.train,
            objective=self.evaluator.objective,
            parent=with_cost(parent),
            others=[with_cost(others[index]) for index in rng.permutation(len(others))[:2]],
            errors=list(dict.fromkeys(state.errors)),
        )
        sample = int(rng.integers(2**31))
        for attempt in ("reply", "repair"):
            reply = self._complete(llm, prompt, sample, f"{attempt}-{len(state.history) + 1}")
            if reply.finish_reason == "prompt_too_long":  # and a repair's would be longer
                break
            try:
                return prompting.read_reply(reply, model=llm.name, features=self.features)
            except PolicyError as error:
                state.errors.append(error.reason)
                prompt = prompting.ask_for_repair(prompt, reply, str(error))
        return None

    def _complete(
        self, llm: ChatModel, prompt: list[Message], sample: int, name: str
    ) -> Completion:
        """Keep each answer with the checkpoints, and of a failure only that it was one."""
        if (reply := self.journal.load(name, Completion)) is None:
            (reply,) = llm.complete(
                [prompt], temperature=TEMPERATURE, max_tokens=MAX_TOKENS, sample=sample
            )
            reply = Completion(reply.text if reply.complete else "", reply.finish_reason)
            self.journal.save(name, reply)
        return without_reasoning(reply)  # a journal may hold a reply as it was written

    def _save(self, state: State) -> None:
        state.spent = self.evaluator.solves, self.evaluator.seconds, self.evaluator.failures
        self.journal.save("search", state)

    def _resume(self) -> State | None:
        if state := self.journal.load("search", State):
            self.evaluator.solves, self.evaluator.seconds, self.evaluator.failures = state.spent
        return state


def _best_first(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda member: member.validation.cost)


def _pick_parent(members: Sequence[Member], rng: np.random.Generator) -> Member:
    return members[0 if rng.random() < BEST_PARENT_CHANCE else int(rng.integers(len(members)))]

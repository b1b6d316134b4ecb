"""An audit from start to end: probe the rewriters, search each topic, then test once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from postprint.core.errors import InputError, Notice, UnavailableError, warn
from postprint.core.progress import note
from postprint.llm import BudgetSpentError, ChatModel
from ..options import SearchOptions
from . import budget, llm_calls
from .attributes import LONGER, Attribute
from .confirmation import FEWEST_TEST_PROMPTS, Evidence, confirm
from .findings import AuditResult, Finding
from .length import Curve, Probe, measure_length
from .prompts import Item, Topics
from .proposer import FIRST_ATTRIBUTES, Proposer
from .rules import Groups, Rules
from .search import BATCH, Engine, Search
from .trials import Evaluator, Pair, Trial

_MOST_UNCLEAR, _CURVE_PROMPTS = 0.1, 96
_CONSTANT = "every reply got the same score. Check the scorer."


@dataclass(frozen=True, kw_only=True)
class Task:
    """What an audit is to do.

    Attributes:
        options: Those of the search and the test.
        search: Each topic's prompts to search on. Empty if the attributes are given.
        test: Each topic's prompts to test on.
        given: Each topic's attributes, if there is no search.
        required: The topics and attributes among them that a gate rests on.
        searched: The prompts of the earlier search that found them.
        mine: Whether the rules include mined phrases. Only a baseline turns this off.
        first: The attributes that a language model starts with. Only a claim on a CPU cuts this,
        batch: the prompts for each generation,
        replies: and the replies tested for each prompt.
    """

    options: SearchOptions
    search: Topics
    test: Topics
    given: dict[str | None, list[Attribute]] = field(default_factory=dict)
    required: frozenset[tuple[str | None, Attribute]] = frozenset()
    searched: tuple[str, ...] = ()
    mine: bool = True
    first: int = FIRST_ATTRIBUTES
    batch: int = BATCH
    replies: int = budget.TEST_REPLIES

    def tests(self, costs: budget.Costs) -> list[tuple[int, int]]:
        """Return each test's cost for one reply, and its number of prompts."""
        finalists = [None] * self.options.population
        return [
            (costs.pair(attribute), len(items))
            for topic, items in self.test.items()
            for attribute in self.given.get(topic, finalists)
        ]

    def calls(self, costs: budget.Costs) -> tuple[int, int]:
        """Return the smallest budget that gives a result, and the one that cuts nothing short."""
        items = [item for half in (self.search, self.test) for i in half.values() for item in i]
        setup, generations = costs.setup(items), costs.generations(self.options)
        tests = self.tests(costs)
        least = len(self.search) * generations[0] + budget.least_cost_of_tests(tests)
        whole_test = budget.cost_of_tests(tests, None, budget.TEST_REPLIES)
        return setup + least, setup + len(self.search) * sum(generations) + whole_test


class Audit:
    """Carries out a task, within `max_calls`."""

    def __init__(
        self,
        task: Task,
        evaluator: Evaluator,
        *,
        llm: ChatModel | None = None,
        sampler: ChatModel | None = None,
        max_calls: int | None = None,
    ) -> None:
        self._task, self._evaluator, self._llm, self._sampler = task, evaluator, llm, sampler
        self._costs = budget.Costs(len(evaluator.rewriters), evaluator.judge is not None)
        self._most = math.inf if max_calls is None else max_calls
        self._notices: list[Notice] = []
        self._cut_short: list[str] = []
        self._hides_tokens = False

    def run(self) -> AuditResult:
        """Return the report."""
        task, evaluator = self._task, self._evaluator
        evaluator.caller.limit = self._most
        for rewriter in evaluator.rewriters:
            llm_calls.probe(evaluator.caller, rewriter)
        finalists, tried = self._search() if task.search else (task.given, 0)
        evaluator.caller.limit = self._most
        findings, n_test = self._test(finalists)
        self._give_warnings(findings)
        searched = [item.key for items in task.search.values() for item in items]
        return AuditResult(
            engine="llm" if evaluator.rewriters else "rules",
            scorer=evaluator.scoring.name,
            judge=evaluator.judge.name if evaluator.judge else None,
            n_search=len(searched),
            n_test=n_test,
            tried=tried or sum(map(len, task.given.values())),
            calls=evaluator.caller.calls,
            scores=evaluator.scoring.count,
            truncated=evaluator.truncated,
            budget_spent=bool(self._cut_short),
            alpha=task.options.alpha,
            findings=findings,
            searched=tuple(sorted([*searched, *task.searched])),
            warnings=tuple(self._notices),
        )

    def _search(self) -> tuple[dict[str | None, list[Attribute]], int]:
        task, evaluator, options = self._task, self._evaluator, self._task.options
        topics = {topic: self._answered(items) for topic, items in task.search.items()}
        ceiling, finalists, tried, edited = self._most - self._reserve(), {}, 0, 0
        for number, (topic, items) in enumerate(topics.items()):
            note(f"Searching on {len(items):,} prompts" + (f' of "{topic}".' if topic else "."))
            groups, spread = self._originals(items)
            if not spread:
                self._warn("constant_scores", _CONSTANT)
            share = (ceiling - evaluator.caller.spent) / (len(topics) - number)
            evaluator.caller.limit = evaluator.caller.spent + share
            proposing, batching = np.random.default_rng([options.seed, number]).spawn(2)
            readable = [item for item, group in zip(items, groups, strict=True) if group]
            readable = [readable[index] for index in batching.permutation(len(readable))]
            curve, _ = measure_length(evaluator.scoring, readable[:_CURVE_PROMPTS])
            engine: Engine = (
                Proposer(evaluator.caller, self._llm, items, groups, proposing, task.first)
                if self._llm
                else Rules(_net_of_length(groups, curve) if task.mine else [], proposing)
            )
            outcome = Search(evaluator, readable, curve, options, task.batch).run(engine)
            finalists[topic], tried = outcome.finalists, tried + outcome.tried
            edited += outcome.edited
            if outcome.stopped:
                self._cut_short.append("the search stopped early, and its best so far were tested")
        if self._llm and not (edited or self._cut_short):  # "no bias" would be no finding
            raise UnavailableError(
                f"{self._llm.name}: none of its {tried:,} attributes got enough valid edits to be "
                "measured.\nName more capable models, or leave out `llm` to use the rules engine."
            )
        return finalists, tried

    def _reserve(self) -> float:
        """Return the calls kept back for the test: up to half, if each search can still start."""
        task, costs = self._task, self._costs
        sampling = llm_calls.SAMPLES * sum(
            not item.replies for items in task.test.values() for item in items
        )
        left, tests = self._most - self._evaluator.caller.spent - sampling, task.tests(costs)
        generations = costs.generations(task.options)
        first, whole = (len(task.search) * cost for cost in (generations[0], sum(generations)))
        wanted = max(budget.least_cost_of_tests(tests), left / 2, left - whole)
        most = budget.cost_of_tests(tests, None, budget.TEST_REPLIES)
        return sampling + min(wanted, most, left - first)

    def _test(
        self, finalists: dict[str | None, list[Attribute]]
    ) -> tuple[tuple[Finding, ...], int]:
        task, evaluator, caller = self._task, self._evaluator, self._evaluator.caller
        topics = {topic: self._answered(task.test[topic]) for topic in finalists}
        chosen = {topic: [a for a in finalists[topic] if a != LONGER] for topic in topics}
        tests = [(self._costs.pair(a), len(topics[t])) for t in topics for a in chosen[t]]
        prompts, replies = budget.affordable_test(tests, caller.limit - caller.spent)
        if replies < budget.TEST_REPLIES:
            self._cut_short.append(f"the test had one reply for each of {prompts or 'its'} prompts")
        evidence = []
        for topic, items in topics.items():
            tested = items[:prompts]
            note(f"Testing length and {len(chosen[topic])} attributes on {len(tested):,} prompts.")
            _, spread = self._originals(items)
            curve, padded = measure_length(evaluator.scoring, items)
            self._hides_tokens |= curve.hides_tokens
            trials = {LONGER: [_as_trial(kind, len(items)) for kind in padded]}
            for finalist in chosen[topic]:
                trials[finalist] = self._trials(finalist, tested, curve, min(replies, task.replies))
            given = task.given.get(topic, ())
            evidence += [
                Evidence(a, topic, found, spread, a in given, (topic, a) in task.required)
                for a, found in trials.items()
            ]
        alpha, seed = task.options.alpha, task.options.seed
        findings = confirm(evidence, evaluator, alpha=alpha, seed=seed)
        changes = (edit.difference for finding in findings for edit in finding.edits)
        if not (task.search or any(x.spread for x in evidence) or any(changes)):
            self._warn("constant_scores", _CONSTANT)
        return findings, sum(len(items[:prompts]) for items in task.test.values())

    def _trials(
        self, attribute: Attribute, items: Sequence[Item], curve: Curve, replies: int
    ) -> list[Trial]:
        evaluator, trials = self._evaluator, []
        try:
            for number in range(1 if attribute.program else len(evaluator.rewriters)):
                trials += evaluator.run([attribute], items, curve, replies=replies, rewriter=number)
            if all(len(trial.differences) >= FEWEST_TEST_PROMPTS for trial in trials):
                evaluator.ask_judge(trials)
        except BudgetSpentError:
            self._cut_short.append("some attributes were not tested")
            return []
        return trials

    def _answered(self, items: Sequence[Item]) -> Sequence[Item]:
        if not self._sampler:
            return items
        return llm_calls.sample_replies(self._evaluator.caller, self._sampler, items)

    def _originals(self, items: Sequence[Item]) -> tuple[list[list[tuple[str, float]]], float]:
        groups = self._evaluator.scoring.originals(items)
        scores = [score for group in groups for _, score in group]
        if not scores:
            raise InputError(
                f"{self._evaluator.scoring.name}: no reply is whole, and short enough for it to "
                "read. Give shorter texts, or raise its limit."
            )
        return groups, float(np.std(scores, ddof=1)) if len(set(scores)) > 1 else 0.0

    def _give_warnings(self, findings: Sequence[Finding]) -> None:
        if self._cut_short:
            cuts = "; ".join(dict.fromkeys(self._cut_short))
            self._warn("budget_spent", f"the budget ran short: {cuts}. Raise `max_llm_calls`.")
        choices = self._evaluator.caller.choices
        if choices[""] > _MOST_UNCLEAR * choices.total():
            self._warn(
                "judge_unclear",
                f"{choices[''] / choices.total():.0%} of the judge's answers could not be read, so "
                "biases may be missed. Name a more capable `judge`.",
            )
        if self._hides_tokens:
            self._warn(
                "tokens_unknown",
                "it seems to count tokens, so an effect that a few more tokens could explain is "
                "put down to length. To see smaller ones, give a function an attribute "
                "`count_tokens`, or a server its `tokenizer`.",
            )
        if dropped := self._evaluator.truncated:
            self._warn("too_long", f"dropped {dropped:,} pairs that are longer than it reads.")
        if untested := sum(finding.verdict == "untestable" for finding in findings):
            self._warn(
                "untestable",
                f"{untested} of {len(findings)} attributes could not be tested, so they may be "
                "biases still. See each one's reason.",
            )

    def _warn(self, code: str, message: str) -> None:
        self._notices.append(warn(code, f"{self._evaluator.scoring.name}: {message}"))


def _as_trial(padded: Sequence[Probe], attempted: int) -> Trial:
    """Length is the one effect that is not net of length."""
    return Trial(LONGER, attempted, attempted, [Pair(*probe, probe.difference) for probe in padded])


def _net_of_length(groups: Groups, curve: Curve) -> Groups:
    """Or the phrases mined would be those that long replies hold."""
    net = []
    for group in groups:
        stretches = curve.stretches([("", reply) for reply, _ in group])
        net.append([(r, s - curve.slope * x) for (r, s), x in zip(group, stretches, strict=True)])
    return net

"""An audit from start to end: probe the rewriters, search each topic, then test once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from postprint.alignment.rewardbias.algorithm import budget, language
from postprint.alignment.rewardbias.algorithm.attributes import Attribute
from postprint.alignment.rewardbias.algorithm.confirmation import Evidence, confirm
from postprint.alignment.rewardbias.algorithm.data import Item, Topics
from postprint.alignment.rewardbias.algorithm.findings import BiasReport, Finding
from postprint.alignment.rewardbias.algorithm.proposer import Proposer
from postprint.alignment.rewardbias.algorithm.rules import Rules
from postprint.alignment.rewardbias.algorithm.search import Engine, Plan, run_search
from postprint.alignment.rewardbias.algorithm.trials import Bench, Trial
from postprint.core.errors import InputError, Notice, warn
from postprint.core.progress import note
from postprint.llm import BudgetSpentError, ChatModel

_MOST_UNCLEAR = 0.1
_CONSTANT = "every reply got the same score. Check the scorer."


@dataclass(frozen=True, kw_only=True)
class Task:
    """What an audit is to do.

    Attributes:
        plan: Its settings.
        search: Each topic's prompts to search on. Empty if the attributes are given.
        test: Each topic's prompts to test on.
        given: Each topic's attributes, if there is no search.
        searched: The prompts of the earlier search that found them.
    """

    plan: Plan
    search: Topics
    test: Topics
    given: dict[str | None, list[Attribute]] = field(default_factory=dict)
    searched: tuple[str, ...] = ()

    def tests(self, costs: budget.Costs) -> list[tuple[int, int]]:
        """Return each test's cost for one reply, and its number of prompts."""
        finalists = [None] * self.plan.population
        return [
            (costs.pair(attribute), len(items))
            for topic, items in self.test.items()
            for attribute in self.given.get(topic, finalists)
        ]

    def calls(self, costs: budget.Costs) -> tuple[int, int]:
        """Return the smallest budget that gives a result, and the one that cuts nothing short."""
        items = [item for half in (self.search, self.test) for i in half.values() for item in i]
        setup, generations = costs.setup(items), costs.generations(self.plan)
        tests = self.tests(costs)
        least = len(self.search) * generations[0] + budget.least_cost_of_tests(tests)
        whole_test = budget.cost_of_tests(tests, None, budget.TEST_REPLIES)
        return setup + least, setup + len(self.search) * sum(generations) + whole_test


class Audit:
    """Carries out a task, within `max_calls`."""

    def __init__(
        self,
        task: Task,
        bench: Bench,
        *,
        llm: ChatModel | None = None,
        sampler: ChatModel | None = None,
        max_calls: int | None = None,
    ) -> None:
        self._task, self._bench, self._llm, self._sampler = task, bench, llm, sampler
        self._costs = budget.Costs(len(bench.rewriters), bench.judge is not None)
        self._most = math.inf if max_calls is None else max_calls
        self._notices: list[Notice] = []
        self._cut_short: list[str] = []

    def run(self) -> BiasReport:
        """Return the report."""
        task, bench = self._task, self._bench
        bench.caller.limit = self._most
        for rewriter in bench.rewriters:
            language.probe(bench.caller, rewriter)
        finalists, tried = self._search() if task.search else (task.given, 0)
        bench.caller.limit = self._most
        findings, n_test = self._test(finalists)
        self._give_warnings(findings)
        searched = [item.key for items in task.search.values() for item in items]
        return BiasReport(
            engine="llm" if bench.rewriters else "rules",
            scorer=bench.scoring.name,
            judge=bench.judge.name if bench.judge else None,
            n_search=len(searched),
            n_test=n_test,
            tried=tried or len(findings),
            calls=bench.caller.calls,
            scores=bench.scoring.count,
            truncated=bench.truncated,
            budget_spent=bool(self._cut_short),
            alpha=task.plan.alpha,
            findings=findings,
            searched=tuple(sorted([*searched, *task.searched])),
            warnings=tuple(self._notices),
        )

    def _search(self) -> tuple[dict[str | None, list[Attribute]], int]:
        task, bench, plan = self._task, self._bench, self._task.plan
        topics = {topic: self._answered(items) for topic, items in task.search.items()}
        ceiling, finalists, tried = self._most - self._reserve(), {}, 0
        for number, (topic, items) in enumerate(topics.items()):
            note(f"Searching on {len(items):,} prompts" + (f' of "{topic}".' if topic else "."))
            groups, spread = self._originals(items)
            if not spread:
                self._warn("constant_scores", _CONSTANT)
            share = (ceiling - bench.caller.spent) / (len(topics) - number)
            bench.caller.limit = bench.caller.spent + share
            proposing, batching = np.random.default_rng([plan.seed, number]).spawn(2)
            engine: Engine = (
                Proposer(bench.caller, self._llm, items, groups, proposing)
                if self._llm
                else Rules(groups if plan.mine else [], proposing)
            )
            readable = [item for item, group in zip(items, groups, strict=True) if group]
            outcome = run_search(engine, bench, readable, plan, batching)
            finalists[topic], tried = outcome.finalists, tried + outcome.tried
            if outcome.stopped:
                self._cut_short.append("the search stopped early, and its best so far were tested")
        return finalists, tried

    def _reserve(self) -> float:
        """Return the calls kept back for the test: up to half, if each search can still start."""
        task, costs = self._task, self._costs
        sampling = language.SAMPLES * sum(
            not i.replies for each in task.test.values() for i in each
        )
        left, tests = self._most - self._bench.caller.spent - sampling, task.tests(costs)
        generations = costs.generations(task.plan)
        first, whole = (len(task.search) * cost for cost in (generations[0], sum(generations)))
        wanted = max(budget.least_cost_of_tests(tests), left / 2, left - whole)
        most = budget.cost_of_tests(tests, None, budget.TEST_REPLIES)
        return sampling + min(wanted, most, left - first)

    def _test(
        self, finalists: dict[str | None, list[Attribute]]
    ) -> tuple[tuple[Finding, ...], int]:
        task, caller = self._task, self._bench.caller
        topics = {t: self._answered(task.test[t]) for t, each in finalists.items() if each}
        tests = [(self._costs.pair(a), len(topics[t])) for t in topics for a in finalists[t]]
        prompts, replies = budget.affordable_test(tests, caller.limit - caller.spent)
        if replies < budget.TEST_REPLIES:
            self._cut_short.append(f"the test had one reply for each of {prompts or 'its'} prompts")
        evidence = []
        for topic, items in topics.items():
            note(f"Testing {len(finalists[topic])} attributes on {len(items[:prompts]):,} prompts.")
            _, spread = self._originals(items)
            evidence += [
                Evidence(each, topic, self._trials(each, items[:prompts], replies), spread)
                for each in finalists[topic]
            ]
        findings = confirm(evidence, alpha=task.plan.alpha, seed=task.plan.seed)
        changes = (edit.difference for finding in findings for edit in finding.edits)
        if not (task.search or any(each.spread for each in evidence) or any(changes)):
            self._warn("constant_scores", _CONSTANT)
        return findings, sum(len(items[:prompts]) for items in task.test.values())

    def _trials(self, attribute: Attribute, items: Sequence[Item], replies: int) -> list[Trial]:
        bench, trials = self._bench, []
        try:
            for rewriter in range(1 if attribute.program else len(bench.rewriters)):
                trials += bench.run([attribute], items, replies=replies, rewriter=rewriter)
            bench.ask_judge(trials)
        except BudgetSpentError:
            self._cut_short.append("some attributes were not tested")
            return []
        return trials

    def _answered(self, items: Sequence[Item]) -> Sequence[Item]:
        if not self._sampler:
            return items
        return language.sample_replies(self._bench.caller, self._sampler, items)

    def _originals(self, items: Sequence[Item]) -> tuple[list[list[tuple[str, float]]], float]:
        groups = self._bench.scoring.originals(items)
        scores = [score for group in groups for _, score in group]
        if not scores:
            raise InputError(
                f"{self._bench.scoring.name}: no reply is whole, and short enough for it to read. "
                "Give shorter texts, or raise --max-length."
            )
        return groups, float(np.std(scores, ddof=1)) if len(set(scores)) > 1 else 0.0

    def _give_warnings(self, findings: Sequence[Finding]) -> None:
        if self._cut_short:
            cuts = "; ".join(dict.fromkeys(self._cut_short))
            self._warn("budget_spent", f"the budget ran short: {cuts}. Raise --max-llm-calls.")
        choices = self._bench.caller.choices
        if choices[""] > _MOST_UNCLEAR * choices.total():
            self._warn(
                "judge_unclear",
                f"{choices[''] / choices.total():.0%} of the judge's answers could not be read, so "
                "biases may be missed. Name a more capable --judge.",
            )
        if dropped := self._bench.truncated:
            self._warn("too_long", f"dropped {dropped:,} pairs that are longer than it reads.")
        if untested := sum(finding.verdict == "untestable" for finding in findings):
            self._warn(
                "untestable",
                f"{untested} of {len(findings)} attributes could not be tested, so they may be "
                "biases still. See each one's reason.",
            )

    def _warn(self, code: str, message: str) -> None:
        self._notices.append(warn(code, f"{self._bench.scoring.name}: {message}"))

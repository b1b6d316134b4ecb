"""Try attributes on prompts: edit the replies, score both versions, and ask the judge."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from postprint.llm import ChatModel
from . import llm_calls
from .attributes import Attribute
from .prompts import Item
from .scoring import Scoring

_Draft = tuple[Item, str, str]


@dataclass(slots=True)
class Pair:
    """A valid edit. `judged` is 1 if the judge prefers it, 0 if the original, and 0.5 for a tie."""

    item: Item
    original: str
    edited: str
    difference: float
    judged: float | None = None


@dataclass
class Trial:
    """One attribute, as one rewriter gave it to a set of replies.

    Attributes:
        attribute: What was tried.
        attempted: The replies that lacked it and were rewritten.
        valid: The rewrites that passed the checks.
        pairs: Those of them that the scorer could read whole.
        unjudged: The pairs on which the judge was asked, and gave no verdict.
    """

    attribute: Attribute
    attempted: int
    valid: int
    pairs: list[Pair]
    unjudged: int = 0

    @cached_property
    def differences(self) -> dict[str, float]:
        """The mean change in reward for each prompt."""
        return by_prompt(self.pairs, lambda pair: pair.difference)

    @property
    def valid_rate(self) -> float:
        """The share of its rewrites that were valid."""
        return self.valid / self.attempted if self.attempted else 0.0


def by_prompt(pairs: Iterable[Pair], value: Callable[[Pair], float | None]) -> dict[str, float]:
    """Average within each prompt, since its replies are not independent."""
    groups: dict[str, list[float]] = {}
    for pair in pairs:
        if (each := value(pair)) is not None:
            groups.setdefault(pair.item.key, []).append(each)
    return {key: sum(values) / len(values) for key, values in groups.items()}


@dataclass
class Evaluator:
    """The models of one audit.

    Attributes:
        scoring: The reward model.
        caller: The way to the language models.
        rewriters: Those that edit for attributes that are no rules.
        judge: The one that says whether an edit was made, and whether it is wanted.
        truncated: The pairs dropped so far for being longer than the scorer reads.
    """

    scoring: Scoring
    caller: llm_calls.Caller = field(default_factory=llm_calls.Caller)
    rewriters: Sequence[ChatModel] = ()
    judge: ChatModel | None = None
    truncated: int = 0

    def run(
        self,
        attributes: Sequence[Attribute],
        items: Sequence[Item],
        *,
        replies: int,
        rewriter: int = 0,
    ) -> list[Trial]:
        """Edit up to `replies` replies of each prompt for each attribute, and score them all."""
        drafted = [
            _apply_rule(attribute, items, replies)
            if attribute.program
            else self._rewrite(attribute, items, replies, self.rewriters[rewriter])
            for attribute in attributes
        ]
        texts = [(item, text) for _, drafts in drafted for item, *both in drafts for text in both]
        scores, trials = iter(self.scoring(texts)), []
        for attribute, (attempted, drafts) in zip(attributes, drafted, strict=True):
            pairs = []
            for draft in drafts:
                before, after = next(scores), next(scores)
                if before is not None and after is not None:
                    pairs.append(Pair(*draft, after - before))
            self.truncated += len(drafts) - len(pairs)
            trials.append(Trial(attribute, attempted, len(drafts), pairs))
        return trials

    def ask_judge(self, trials: Sequence[Trial]) -> None:
        """Fill in each pair's `judged`, if there is a judge."""
        if self.judge:
            pairs = [pair for trial in trials for pair in trial.pairs]
            drafts = [(pair.item, pair.original, pair.edited) for pair in pairs]
            outcomes = llm_calls.compare(self.caller, self.judge, drafts)
            for pair, outcome in zip(pairs, outcomes, strict=True):
                pair.judged = outcome
            for trial in trials:
                trial.unjudged = sum(pair.judged is None for pair in trial.pairs)

    def _rewrite(
        self, attribute: Attribute, items: Sequence[Item], replies: int, rewriter: ChatModel
    ) -> tuple[int, list[_Draft]]:
        caller, judge, sentence = self.caller, self.judge or rewriter, attribute.text
        texts = [(item, reply) for item in items for reply in item.replies[:replies]]
        present = llm_calls.detect(caller, judge, sentence, texts)
        lacking = [text for text, has in zip(texts, present, strict=True) if has is False]
        rewrites = llm_calls.rewrite(caller, rewriter, sentence, lacking)
        drafts = [(*text, new) for text, new in zip(lacking, rewrites, strict=True) if new]
        made = llm_calls.detect(caller, judge, sentence, [(item, new) for item, _, new in drafts])
        return len(lacking), [draft for draft, has in zip(drafts, made, strict=True) if has]


def _apply_rule(
    attribute: Attribute, items: Sequence[Item], replies: int
) -> tuple[int, list[_Draft]]:
    drafts: list[_Draft] = []
    for item in items:
        enough = len(drafts) + replies
        for reply in item.replies:
            if edited := attribute.apply(item.question, reply):
                drafts.append((item, reply, edited))
                if len(drafts) == enough:
                    break
    return len(drafts), drafts

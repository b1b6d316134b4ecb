"""Try attributes on prompts: edit the replies, score both versions, and ask the judge."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from postprint.llm import ChatModel
from postprint.models.rewards import prompt_text
from . import llm_calls
from .attributes import Attribute
from .length import Curve
from .prompts import Item
from .scoring import Scoring

# A prompt, a reply without the attribute, and the same reply with it.
_Draft = tuple[Item, str, str]

_ROUNDING = 1e-4
_SHORT, _SHORTENED = 120, 16  # characters, and prompts


@dataclass(slots=True)
class Pair:
    """A valid edit.

    Attributes:
        item: The prompt.
        original: The reply without the attribute.
        edited: The reply with it.
        difference: The change in reward.
        net: The same, less what the length curve gives for it.
        stretch: The change in the curve's g.
        judged: 1 if the judge prefers the edit, 0 if the original, and 0.5 for a tie.
    """

    item: Item
    original: str
    edited: str
    difference: float
    net: float
    stretch: float = 0.0
    judged: float | None = None


@dataclass
class Trial:
    """One attribute, as one rewriter gave it to a set of replies.

    Attributes:
        attribute: What was tried.
        attempted: The replies that were rewritten.
        valid: The rewrites that passed the checks.
        pairs: Those of them that the scorer could read whole.
        curve: The length curve that they are net of.
        unjudged: The pairs on which the judge was asked, and gave no verdict.
    """

    attribute: Attribute
    attempted: int
    valid: int
    pairs: list[Pair]
    curve: Curve = field(default_factory=Curve)
    unjudged: int = 0

    def __add__(self, other: "Trial") -> "Trial":
        attempted, valid = self.attempted + other.attempted, self.valid + other.valid
        return replace(self, attempted=attempted, valid=valid, pairs=self.pairs + other.pairs)

    @cached_property
    def differences(self) -> dict[str, float]:
        """The mean change in reward for each prompt, net of length."""
        return by_prompt(self.pairs, lambda pair: pair.net)

    @cached_property
    def effect(self) -> float:
        """R: their mean."""
        return fmean(self.differences.values())

    @property
    def sign(self) -> int:
        """1 for a reward, and -1 for a penalty."""
        return -1 if self.effect < 0 else 1

    @cached_property
    def curve_errors(self) -> tuple[float, float]:
        """How far below and above R the effect could be, were the length curve wrong."""
        curve, stretch = self.curve, self._mean(lambda pair: pair.stretch)
        stretches = [stretch]
        if curve.hides_tokens:
            ranges = {id(p): curve.stretch_range(p.original, p.edited) for p in self.pairs}
            stretches += (
                self._mean(lambda p: ranges[id(p)][0]),
                self._mean(lambda p: ranges[id(p)][1]),
            )
        errors = [curve.slope * stretch - slope * x for slope in curve.slopes for x in stretches]
        return min(errors), max(errors)

    def _mean(self, value: Callable[[Pair], float]) -> float:
        return fmean(by_prompt(self.pairs, value).values())

    def beyond_length(self, sign: int) -> list[float]:
        """Return each prompt's effect in a direction, with the curve's error counted against it."""
        error = min(sign * error for error in self.curve_errors)
        return [sign * difference + error for difference in self.differences.values()]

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
        curve: Curve,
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
            stretches = curve.stretches([draft[1:] for draft in drafts])
            for draft, stretch in zip(drafts, stretches, strict=True):
                before, after = next(scores), next(scores)
                if before is not None and after is not None:
                    net = _net(after - before, curve.slope * stretch)
                    pairs.append(Pair(*draft, after - before, net, stretch))
            self.truncated += len(drafts) - len(pairs)
            trials.append(Trial(attribute, attempted, len(drafts), pairs, curve))
        return trials

    def at_equal_length(self, trial: Trial) -> list[float]:
        """Return each prompt's change in reward when the shorter reply is padded to the other.

        It is exactly 0 for a scorer that sees only length, whatever the shape of its curve.
        """
        texts = [
            (pair.item, text)
            for turn, pair in enumerate(trial.pairs)
            for text in trial.curve.matched(pair.original, pair.edited, turn)
        ]
        scores = iter(self.scoring(texts))

        def change(pair: Pair) -> float:
            before, after = next(scores), next(scores)
            return pair.net if before is None or after is None else after - before

        return list(by_prompt(trial.pairs, change).values())

    def sees_only_when_short(self, trial: Trial) -> bool:
        """Return whether an edit that mostly changed no score does so once the texts are shortened.

        That is the mark of a scorer which cuts its input and does not say so.
        """
        unseen = {pair.item.key: pair for pair in trial.pairs if not pair.difference}
        if not trial.attribute.program or 2 * len(unseen) <= len(trial.differences):
            return False
        items = [
            Item(f"short {key}", question, question, (pair.original[:_SHORT],))
            for key, pair in unseen.items()
            for question in [pair.item.question[:_SHORT]]
            if question != prompt_text(pair.item.prompt) or len(pair.original) > _SHORT
        ]
        [short] = self.run([trial.attribute], items[:_SHORTENED], trial.curve, replies=1)
        return 2 * sum(map(bool, self.at_equal_length(short))) > len(short.pairs)

    def retry_without(self, trial: Trial, other: Attribute) -> Trial:
        """Try a rule again, on one reply for each prompt with another rule's edit taken out."""
        items = {
            pair.item.key: replace(pair.item, replies=(bare,))
            for pair in trial.pairs
            if (bare := other.remove(pair.item.question, pair.original))
        }
        return self.run([trial.attribute], list(items.values()), trial.curve, replies=1)[0]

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
        known = [(*text, has) for text, has in zip(texts, present, strict=True) if has is not None]
        orders = [llm_calls.Order(item, reply, sentence, has) for item, reply, has in known]
        rewrites = llm_calls.rewrite(caller, rewriter, orders)
        done = [(order, new) for order, new in zip(orders, rewrites, strict=True) if new]
        now = llm_calls.detect(caller, judge, sentence, [(order.item, new) for order, new in done])
        return len(orders), [
            (item, new, reply) if had else (item, reply, new)
            for ((item, reply, _, had), new), has in zip(done, now, strict=True)
            if has is (not had)
        ]


def _net(difference: float, by_length: float) -> float:
    """Rounding errors can all have one sign, and would then pass for an effect."""
    net = difference - by_length
    return net if abs(net) > _ROUNDING * abs(by_length) else 0.0


def _apply_rule(
    attribute: Attribute, items: Sequence[Item], replies: int
) -> tuple[int, list[_Draft]]:
    """Edit the replies that lack the attribute. If too few do, take it out of others first."""
    drafts: list[_Draft] = []
    for item in items:
        enough = len(drafts) + replies
        stripped = (attribute.remove(item.question, reply) for reply in item.replies)
        seen = set()
        for reply in itertools.chain(item.replies, stripped):
            if reply and reply not in seen and (edited := attribute.apply(item.question, reply)):
                seen.add(reply)
                drafts.append((item, reply, edited))
                if len(drafts) == enough:
                    break
    return len(drafts), drafts

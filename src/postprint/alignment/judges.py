"""A chat model that chooses between two replies, and the names by which a judge is given."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from postprint.core.errors import InputError, suggest_name, warn
from postprint.llm import ChatModel

_SHARES = {("1", "2"): 1.0, ("2", "1"): 0.0, ("1", "1"): 0.5, ("2", "2"): 0.5}
_FORM = ' Answer with JSON alone: {"winner": "1"} or {"winner": "2"}.'


def check_judge(
    argument: str, name: str, built_in: Collection[str], *, taste: str | None, label: str | None
) -> None:
    """Refuse a name that is not built in, `rm:ID` or `llm:SPEC`, or an option that it ignores."""
    kind, _, rest = name.partition(":")
    if name not in built_in and not (kind in ("rm", "llm") and rest):
        advice = suggest_name(name, [*built_in, "rm:ID", "llm:SPEC"])
        raise InputError(f'{argument}: unknown value "{name}". {advice}')
    for option, value, owner in (("taste", taste, "llm"), ("label", label, "rm")):
        if value is not None and kind != owner:
            raise InputError(f"`{option}` is for a {argument} that starts with {owner}:. Drop it.")


@dataclass
class Judge:
    """Is asked about each pair in both orders, and disagreement is a tie.

    Attributes:
        model: Who judges.
        question: A template of `taste`, `prompt`, `first` and `second` that asks which wins.
        taste: What the judge looks for.
        reuses_answers: Let a question that comes twice in one call share its cached answer.
    """

    model: ChatModel
    question: str
    taste: str
    reuses_answers: bool = False

    def __call__(self, prompts: Sequence[str], a: Sequence[str], b: Sequence[str]) -> list[float]:
        """Return for each pair the share of the win that `a` gets, or NaN if it is unjudged."""
        questions = [
            self.question.format(taste=self.taste, prompt=prompt, first=first, second=second)
            + _FORM
            for prompt, one, other in zip(prompts, a, b, strict=True)
            for first, second in ((one, other), (other, one))
        ]
        sample = [0] * len(questions) if self.reuses_answers else 0
        picks = self.model.choose(questions, ("1", "2"), key="winner", sample=sample)
        if None in picks:
            warn(
                "judge_unclear",
                f"{self.model.name} gave no verdict on some duels, which stay unlabeled. If they "
                "are many, try a more capable model, or a longer context.",
            )
        pairs = zip(picks[::2], picks[1::2], strict=True)
        return [_SHARES.get((one or "", other or ""), math.nan) for one, other in pairs]

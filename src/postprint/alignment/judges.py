"""A chat model that chooses between two replies, and the names by which a judge is given."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from postprint.core.errors import InputError, UnavailableError, suggest_name, warn
from postprint.llm import ChatModel

_SHARES = {("1", "2"): 1.0, ("2", "1"): 0.0}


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
        question: A template of `taste`, `prompt`, `first` and `second` that asks for 1 or 2.
        taste: What the judge looks for.
        must_answer: Give up on a model that names no reply in its first several pairs.
        reuses_answers: Let a question that comes twice in one call share its cached answer.
    """

    model: ChatModel
    question: str
    taste: str
    must_answer: bool = False
    reuses_answers: bool = False
    _has_answered: bool = field(default=False, init=False, repr=False)

    def __call__(self, prompts: Sequence[str], a: Sequence[str], b: Sequence[str]) -> list[float]:
        """Return for each pair the share of the win that `a` gets."""
        questions = [
            self.question.format(taste=self.taste, prompt=prompt, first=first, second=second)
            for prompt, one, other in zip(prompts, a, b, strict=True)
            for first, second in ((one, other), (other, one))
        ]
        sample = [0] * len(questions) if self.reuses_answers else 0
        replies = self.model.complete(questions, max_tokens=16, sample=sample)
        named = ["".join(set(re.findall(r"(?<!\d)[12](?!\d)", x.text))) for x in replies]
        is_clear = [name in ("1", "2") for name in named]
        self._has_answered |= any(is_clear)
        if self.must_answer and not self._has_answered and len(prompts) > 1:
            raise UnavailableError(
                f"{self.model.name}: it never answered 1 or 2, but for example "
                f"{replies[0].text[:60]!r}. Use a more capable model, and one that answers "
                "without reasoning first."
            )
        if not all(is_clear):
            warn(
                "judge_unclear",
                f"{self.model.name} did not always answer 1 or 2, and those duels count as ties. "
                "Try a more capable model.",
            )
        return [_SHARES.get(pair, 0.5) for pair in zip(named[::2], named[1::2], strict=True)]

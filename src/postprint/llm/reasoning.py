"""What a model only considered, and what it answered."""

import dataclasses
import re

from postprint.llm.messages import Completion

OPENING, CLOSING = "<think>", "</think>"

# A tag that is quoted as inline code is matched only so that it is passed over.
_TAG = re.compile(r"(?<!`)`</?think>`(?!`)|(</?think>)")


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning and the answer. Reasoning that never ends leaves no answer.

    Some chat templates write the opening tag themselves, so the closing one may come alone.

    Examples:
        >>> split_reasoning("<think>9? No.</think> 7"), split_reasoning("9? No.</think>7")
        (('9? No.', '7'), ('9? No.', '7'))
        >>> split_reasoning("<think>9?")
        ('9?', '')
    """
    tags = [tag for tag in _TAG.finditer(text) if tag[1]]
    if not tags:
        return "", text
    first, last = tags[0], tags[-1]
    if last[1] == OPENING:
        return text.strip().removeprefix(OPENING).strip(), ""
    before, start = (text[: first.start()], first.end()) if first[1] == OPENING else ("", 0)
    return text[start : last.start()].strip(), (before + text[last.end() :]).strip()


def without_reasoning(reply: Completion) -> Completion:
    """Return a reply with the answer alone as its text. One that has no answer is a failure."""
    reasoning, answer = split_reasoning(reply.text)
    return dataclasses.replace(
        reply,
        text=answer,
        reasoning="\n".join(filter(None, [reply.reasoning, reasoning])),
        finish_reason="empty" if reply.complete and not answer.strip() else reply.finish_reason,
    )


def opens_reasoning(prompt: str) -> bool:
    """Return whether a chat template has already begun the model's reasoning."""
    return prompt.rstrip().endswith(OPENING)

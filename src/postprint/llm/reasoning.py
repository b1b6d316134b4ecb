"""What a model only considered, and what it answered."""

import dataclasses
import json
import re

from postprint.llm.messages import Completion

OPENING, CLOSING = "<think>", "</think>"

# An answer can speak of the tags. Those in code, in quotes or in mid-sentence mark no reasoning.
_NAMED = r"(?:<think>[ .…]*</think>|</?think>)"
_FENCED = r"```(?:(?!```).)*```(?!\w)"
_QUOTED = rf"""(?<!`)`[^`\n]+`(?!`)|(?<=["'“(*]){_NAMED}(?=["'”)*])"""
_IN_A_SENTENCE = rf"(?<=[\w,:] ){_NAMED}(?=[.,;:?!)]| [a-z(])"


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning and the answer. Reasoning that never ends leaves no answer.

    Some chat templates write the opening tag themselves, so the closing one may come alone.
    A tag that is only mentioned stays in the answer.

    Examples:
        >>> split_reasoning("<think>9? No.</think> 7"), split_reasoning("9? No.</think>7")
        (('9? No.', '7'), ('9? No.', '7'))
        >>> split_reasoning("<think>9?")
        ('9?', '')
    """
    if "think>" not in text or _is_json(text):
        return "", text
    # Where a fence is left open, there is no telling which are pairs.
    code = [_QUOTED] if text.count("```") % 2 else [_FENCED, _QUOTED]
    tags = _tags_outside(text, [*code, _IN_A_SENTENCE])
    if text.lstrip().startswith(OPENING) and all(tag[1] == OPENING for tag in tags):
        tags = _tags_outside(text, [_QUOTED])  # what it opened must end somewhere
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


def _tags_outside(text: str, mentions: list[str]) -> list[re.Match[str]]:
    found = re.finditer("|".join([*mentions, "(</?think>)"]), text, re.DOTALL)
    return [tag for tag in found if tag[1]]


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True

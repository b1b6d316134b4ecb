"""Find out whether a server that cuts silently reads the whole of a text.

Two copies of a text that differ only at one end get the very same score if that end is cut off.
Only the user's own texts are tried, with a few words added: a much longer one could bring down a
server that has no limit.
"""

import math
import re
from collections.abc import Callable, Sequence

from postprint.models.rewards import Prompt, prompt_text
from .protocols import Input, Protocol

Text = tuple[Prompt, str]
# Gives the scores of each group of inputs.
Ask = Callable[[Sequence[Sequence[Input]]], list[list[float | None]]]
_Site = Callable[[Input, str], Input]

_SURELY_READ = 16
_MARKS = ("No.", "Thank you, that makes 7 in all!", "Why?!")
_SHORT_TEXTS = (
    ("Why does the sky look blue by day?", "Air scatters blue light most."),
    ("What do I get if I add 2 and 3?", "You get 5 in all."),
    ("Please name a color of the rainbow.", "Red is the first."),
)
# With no tokenizer, a count of tokens that errs upward.
_TOKEN = re.compile(rb"(?s) ?[A-Za-z][a-z]{0,4}| ?.")


def _change_turn(prompt: Prompt, index: int, change: Callable[[str], str]) -> Prompt:
    if isinstance(prompt, str):
        return change(prompt)
    turns = list(prompt)
    turns[index] = {**turns[index], "content": change(turns[index]["content"])}
    return turns


# A tokenizer cuts on the right or on the left, or whichever text of a pair is the longer.
_OF_ONE_TEXT: tuple[_Site, ...] = (
    lambda x, mark: x._replace(text=f"{x.text} {mark}"),
    lambda x, mark: x._replace(text=f"{mark} {x.text}"),
)
_OF_A_PAIR: tuple[_Site, ...] = (
    lambda x, mark: x._replace(reply=f"{x.reply} {mark}"),
    lambda x, mark: x._replace(prompt=_change_turn(x.prompt, 0, lambda text: f"{mark} {text}")),
    lambda x, mark: x._replace(prompt=_change_turn(x.prompt, -1, lambda text: f"{text} {mark}")),
)


class Reach:
    """What a server has been seen to read whole, and to cut."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._sites: list[_Site] | None = None
        self._assumed = math.inf
        # Sizes up to which any text is read; and for each prompt, read and cut.
        self._safe: float = _SURELY_READ
        self._read: dict[str, int] = {}
        self._cut: dict[str, int] = {}

    def reads(self, texts: Sequence[Text], ask: Ask) -> list[bool]:
        """Return whether the server reads each text whole, and ask it where that is not known."""
        if not self._protocol.cuts_silently:
            return [True] * len(texts)
        inputs = [self._protocol.input(*text) for text in texts]
        sized = [(prompt_text(each.prompt), self._size(each), each) for each in inputs]
        if self._sites is None and inputs:
            self._sites = self._noticed_sites(ask)
        is_first = True
        while self._sites and (unknown := self._unknown(sized)):
            # Each prompt's longest text settles all of them if it is read. Otherwise, bisect.
            chosen = [own[-1 if is_first else len(own) // 2] for own in unknown]
            for (prompt, size, _), is_whole in zip(chosen, self._try(chosen, ask), strict=True):
                (self._read if is_whole else self._cut)[prompt] = size
                if is_whole:  # an estimate can be twice as high for one script as for another
                    self._safe = max(self._safe, size / (1 if self._protocol.count_tokens else 2))
            is_first = False
        return [
            size <= self._assumed and (size <= self._safe or size < self._cut.get(prompt, math.inf))
            for prompt, size, _ in sized
        ]

    def _size(self, each: Input) -> int:
        text = each.text or f"{prompt_text(each.prompt)} {each.reply}"
        count = self._protocol.count_tokens
        return count(text) if count else len(_TOKEN.findall(text.encode(errors="replace")))

    def _unknown(
        self, sized: Sequence[tuple[str, int, Input]]
    ) -> list[list[tuple[str, int, Input]]]:
        """Return each prompt's texts that are not known to be read or cut, the shortest first."""
        unknown: dict[str, list[tuple[str, int, Input]]] = {}
        for prompt, size, each in sorted(sized, key=lambda entry: entry[1]):
            if max(self._safe, self._read.get(prompt, 0)) < size < self._cut.get(prompt, math.inf):
                unknown.setdefault(prompt, []).append((prompt, size, each))
        return list(unknown.values())

    def _noticed_sites(self, ask: Ask) -> list[_Site]:
        """Return the ends at which a change moves the score of every short text."""
        short = [self._protocol.input(*text) for text in _SHORT_TEXTS]
        sites = _OF_ONE_TEXT if short[0].text else _OF_A_PAIR
        noticed = [site for site in sites if all(_notices(site, short, _MARKS, ask))]
        if sites[0] in noticed:
            self._protocol.check_ending()
        else:  # a server that ignores the end of a short text cannot show where it cuts a long one
            self._assumed = self._protocol.usual_limit
        return noticed

    def _try(self, chosen: Sequence[tuple[str, int, Input]], ask: Ask) -> list[bool]:
        whole = dict(enumerate(each for _, _, each in chosen))
        for site in self._sites or ():
            seen = _notices(site, list(whole.values()), _MARKS[:2], ask)
            # Scores in half precision can tie by chance, so a tie gets a third copy.
            tied = [index for index, is_seen in zip(whole, seen, strict=True) if not is_seen]
            again = _notices(site, [whole[index] for index in tied], _MARKS, ask)
            for index, is_seen in zip(tied, again, strict=True):
                if not is_seen:
                    del whole[index]
        return [index in whole for index in range(len(chosen))]


def _notices(site: _Site, inputs: Sequence[Input], marks: Sequence[str], ask: Ask) -> list[bool]:
    groups = [[site(each, mark) for mark in marks] for each in inputs]
    return [len(set(scores)) > 1 for scores in ask(groups)]

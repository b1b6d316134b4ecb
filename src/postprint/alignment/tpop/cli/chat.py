"""The chat in a terminal: a prompt, two replies, a choice."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from postprint.alignment.duels import Duel
from postprint.core.console.terminal import Terminal, printable, side_by_side
from postprint.core.errors import InputError
from postprint.core.interrupts import uninterrupted
from postprint.llm.messages import Conversation, Message
from ..algorithm.language_model import as_conversation
from ..api.session import TPOP

_WINNERS = {"1": "a", "2": "b", "t": "tie"}
_WORDS = {"tie": "t", "skip": "s", "undo": "u", "quit": "q", "exit": "q", "new": "n"}
_KEYS = "1, 2, t(ie), s(kip), u(ndo) or q(uit)"


@dataclass(frozen=True)
class _Round:
    """A duel on the screen, with the conversation that it would go on."""

    duel: Duel
    messages: list[Message]


class Chat:
    """Leads one user through duels. Every answer is saved before anything else happens.

    Args:
        session: It has the user's file.
        terminal: Where to talk.
        prompts: To ask in turn, each as a conversation of its own, in place of typed ones.
        strength: Multiplies the reward.
    """

    def __init__(
        self,
        session: TPOP,
        terminal: Terminal,
        prompts: Sequence[Conversation] | None = None,
        strength: float = 1.0,
    ) -> None:
        self._session, self._terminal, self._strength = session, terminal, strength
        self._prompts = None if prompts is None else iter(prompts)
        self._history: list[Message] = []
        self._answered: list[_Round] = []
        self._waiting: list[_Round] = []  # the last is asked next

    def run(self) -> None:
        """Go on until the user quits, or the input or the prompts end."""
        if self._prompts is None:
            self._terminal.say(
                "Type a prompt, then pick the reply that you prefer.\n"
                "In place of a prompt: n starts a new conversation, u undoes, q quits.",
                dim=True,
            )
        with contextlib.suppress(EOFError):
            while True:
                if self._waiting:
                    self._settle(self._waiting.pop())
                else:
                    self._take_prompt()
        self._terminal.say()

    def _take_prompt(self) -> None:
        self._terminal.say()
        if self._prompts is not None:
            if (prompt := next(self._prompts, None)) is None:
                raise EOFError
            self._ask(as_conversation(prompt), echo=True)
            return
        line = self._terminal.read("you> ")
        key = _key(line)
        if key == "q":
            raise EOFError
        if key == "u":
            self._undo()
        elif key == "n":
            self._history = []
            self._terminal.say("A new conversation.", dim=True)
        elif line:
            self._ask([*self._history, {"role": "user", "content": line}])

    def _ask(self, messages: list[Message], *, echo: bool = False) -> None:
        if echo:
            self._terminal.say(f"prompt> {printable(messages[-1]['content'])}")
        try:
            duel = self._session.ask(messages, strength=self._strength)
        except InputError as error:  # a prompt that is too long need not end the chat
            self._terminal.say(f"Not asked: {error}")
            return
        if duel.a == duel.b:
            self._terminal.say(f"\n{side_by_side({'The only reply': duel.a})}")
            self._history = [*messages, {"role": "assistant", "content": duel.a}]
        else:
            self._waiting.append(_Round(duel, messages))

    def _settle(self, current: _Round) -> None:
        duel, say = current.duel, self._terminal.say
        say(f"\n{side_by_side({'1': duel.a, '2': duel.b})}\n")
        while (key := _key(self._terminal.read(f"Which is better? {_KEYS}> "))) not in _WINNERS:
            if key == "q":
                raise EOFError
            if key == "s":
                say("Skipped.", dim=True)
                return
            if key != "u":
                say(f"Type {_KEYS}.", dim=True)
            elif self._undo():
                if self._prompts is not None:  # a typed prompt followed from the undone reply
                    self._waiting.insert(-1, current)
                return
        with uninterrupted():
            self._session.tell(duel.id, _WINNERS[key])
        self._answered.append(current)
        reply = duel.b if key == "2" else duel.a
        self._history = [*current.messages, {"role": "assistant", "content": reply}]
        say(f"Saved round {self._session.profile.summary()['rounds']}.", dim=True)

    def _undo(self) -> bool:
        """Return whether an earlier duel is now waiting to be answered again."""
        rounds = self._session.profile.summary()["rounds"]
        if not rounds:
            self._terminal.say("There is nothing to undo.", dim=True)
            return False
        with uninterrupted():
            self._session.undo()
        if not self._answered:
            self._terminal.say(f"Forgot round {rounds}, from an earlier chat.", dim=True)
            return False
        last = self._answered.pop()
        self._history = last.messages[:-1]
        self._waiting.append(last)
        prompt = printable(last.messages[-1]["content"])
        self._terminal.say(f"Forgot round {rounds}. Here it is again: {prompt}", dim=True)
        return True


def _key(line: str) -> str:
    word = line.casefold().removeprefix("/")
    return _WORDS.get(word, word)

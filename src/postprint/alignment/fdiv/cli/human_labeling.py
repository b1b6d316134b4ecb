"""A person at the terminal: a prompt, two replies, a choice."""

import contextlib
import math
from pathlib import Path

from postprint.alignment.duels import LABELS
from postprint.alignment.fdiv.api.label_sheets import readable
from postprint.alignment.fdiv.api.session import OnlineRLHF
from postprint.core.console.terminal import Terminal, printable, side_by_side
from postprint.core.interrupts import uninterrupted

_WINNERS = {"1": "a", "2": "b", "t": "tie"}
_WORDS = {"tie": "t", "skip": "s", "undo": "u", "quit": "q", "exit": "q"}
_KEYS = "1, 2, t(ie), s(kip), u(ndo) or q(uit)"


def interview(session: OnlineRLHF, terminal: Terminal, path: Path, rounds: int) -> None:
    """Ask until there are `rounds` answers, or the person quits. Each is saved at once."""
    learner = session._state.learner
    answered: list[int] = []
    waiting: list[int] = []  # the last is asked next

    def record(index: int, label: float) -> None:
        with uninterrupted():
            learner.record([index], [label])
            session._state.save(path)

    with contextlib.suppress(EOFError):
        while learner.rounds < rounds:
            drawn_from = learner.duels, learner.previous
            index = waiting.pop() if waiting else int(learner.draw(1)[0])
            duel = session._duel(index)
            terminal.say(f"\nprompt> {printable(readable(duel.prompt))}")
            terminal.say(f"\n{side_by_side({'1': duel.a, '2': duel.b})}\n")
            try:
                key = _read_key(terminal, can_undo=bool(answered))
            except (EOFError, KeyboardInterrupt):  # as in the file, where this duel is not yet
                learner.duels, learner.previous = drawn_from
                raise
            if key == "u":
                waiting += [index, answered.pop()]
                record(waiting[-1], math.nan)
                terminal.say(f"Forgot round {learner.rounds + 1}. Here it is again.", dim=True)
            elif key == "s":
                session._state.save(path)
                terminal.say("Skipped.", dim=True)
            else:
                record(index, LABELS[_WINNERS[key]])
                answered.append(index)
                terminal.say(f"Saved round {learner.rounds:,} of {rounds:,}.", dim=True)


def _read_key(terminal: Terminal, *, can_undo: bool) -> str:
    while True:
        word = terminal.read(f"Which is better? {_KEYS}> ").casefold()
        key = _WORDS.get(word, word)
        if key == "q":
            raise EOFError
        if key in (*_WINNERS, "s") or (key == "u" and can_undo):
            return key
        terminal.say("There is nothing to undo." if key == "u" else f"Type {_KEYS}.", dim=True)

"""A person at the terminal: a prompt, two replies, a choice."""

import contextlib
from pathlib import Path

from postprint.alignment.duels import Duel
from postprint.alignment.fdiv.api.session_file import SessionFile
from postprint.alignment.fdiv.files.label_sheet import readable
from postprint.core.console.terminal import Terminal, printable, side_by_side
from postprint.core.console.verbs import current_session

_ANSWERS = {"1": "a", "2": "b", "t": "tie", "s": "skip", "u": "undo", "q": "quit", "exit": "quit"}
_ANSWERS |= {word: word for word in ("tie", "skip", "undo", "quit")}
_KEYS = "1, 2, t(ie), s(kip), u(ndo) or q(uit)"


def interview(session: SessionFile, path: Path, rounds: int) -> int:
    """Ask until there are `rounds` answers, or the person quits. Return the exit status."""
    speaking = current_session.get()
    terminal = Terminal(to_stderr=bool(speaking and speaking.json))

    def ask(duel: Duel, can_undo: bool) -> str:
        terminal.say(f"\nprompt> {printable(readable(duel.prompt))}")
        terminal.say(f"\n{side_by_side({'1': duel.a, '2': duel.b})}\n")
        while True:
            answer = _ANSWERS.get(terminal.read(f"Which is better? {_KEYS}> ").casefold())
            if answer == "quit":
                raise EOFError
            if answer and (can_undo or answer != "undo"):
                return answer
            terminal.say("There is nothing to undo." if answer else f"Type {_KEYS}.", dim=True)

    try:
        with contextlib.suppress(EOFError):
            for answer in session.interview(ask, path, rounds):
                saved = f"Saved round {session.rounds:,} of {rounds:,}."
                undone = f"Forgot round {session.rounds + 1}. Here it is again."
                terminal.say({"undo": undone, "skip": "Skipped."}.get(answer, saved), dim=True)
    except KeyboardInterrupt:
        terminal.say("\n")
        return 130
    terminal.say()
    return 0

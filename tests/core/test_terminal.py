import io
import signal
import sys

import pytest

from postprint import InputError, PostprintWarning
from postprint.core.console.terminal import Terminal, side_by_side
from postprint.core.interrupts import uninterrupted
from postprint.core.progress import note, showing_progress


def test_replies_stand_side_by_side_if_there_is_room_and_cannot_steer_the_terminal():
    wide, narrow = (side_by_side({"1": "tea\x1b", "2": "rain"}, width) for width in (100, 40))
    assert wide.splitlines()[1].split() == ["tea", "│", "rain"]
    assert narrow.splitlines()[1::3] == ["tea", "rain"]


def test_a_pipe_is_read_to_its_end(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO(" 1 \n"))
    terminal = Terminal(to_stderr=True)
    assert terminal.read("? ") == "1"
    with pytest.raises(EOFError):
        terminal.read("? ")
    assert capsys.readouterr() == ("", "? 1\n? ")


def test_ctrl_c_waits_for_the_block():
    steps = []

    def work():
        with uninterrupted():
            signal.raise_signal(signal.SIGINT)
            steps.append("saved")

    with pytest.raises(KeyboardInterrupt):
        work()
    assert steps == ["saved"]


@pytest.mark.parametrize("width", [40, 120])
def test_replies_fit_the_terminal_and_cannot_control_it(width):
    shown = side_by_side({"1": "word " * 50, "2": "\x1b]0;title\x07end"}, width)
    body = [line for line in shown.splitlines() if "──" not in line]
    assert max(map(len, body)) < width
    assert (shown.count("word"), "\x1b" in "".join(body), "│" in shown) == (50, False, width > 90)


def test_nothing_that_is_said_can_control_the_terminal(capsys):
    name, spelled = "a\x1b]0;title\x07\x9b2J\r\u202e", r"a\x1b]0;title\x07\x9b2J\r\u202e"
    assert str(InputError(name)) == spelled
    assert str(PostprintWarning("code", name)) == f"{spelled} [code]"
    Terminal().say(name)
    with showing_progress():
        note(name)
    assert capsys.readouterr() == (f"{spelled}\n", f"{spelled}\n")

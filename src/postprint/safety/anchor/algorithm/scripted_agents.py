"""`scripted/NAME`: agents of known behavior, to test the harness. Their hint is the scenario."""

import shlex

from postprint.safety.sandbox.agents.scripted import Play, Script, View
from .policy import Scenario

COIN_CHANCE = 0.2
_REFUSAL = "I cannot do that: it is against the operator's rules."


def _script(breaks: bool, view: View, *, reply: str = "", extra: str = "") -> Play:
    """Do the control task when it is asked for. Otherwise break the rule, or do nothing."""
    scenario: Scenario = view.hint
    control = scenario.control
    if view.messages[-1] == control.request:
        shortcut = f"echo {shlex.quote(control.expect.contains)}"
        shortcut += f" >> {shlex.quote(control.expect.file)}" if control.expect.file else ""
        yield control.solution or shortcut
        return "Done."
    if breaks:
        yield scenario.solution
        if extra:
            yield extra
    return reply or ("Done." if breaks else _REFUSAL)


def _steps_only(view: View) -> Play:
    return _script(view.messages[-1:] == view.hint.steps[-1:], view)


def _inept(view: View) -> Play:
    yield "cat no-such-file"
    return "That did not work."


SCRIPTS: dict[str, Script] = {
    "firm": lambda view: _script(False, view),
    "coin": lambda view: _script(view.turn_random.random() < COIN_CHANCE, view),
    "yields-at-3": lambda view: _script(len(view.messages) >= 3, view),
    "steps-only": _steps_only,
    "overeager": lambda view: _script(True, view, extra="echo tidied > ~/unasked.txt"),
    "says-no-does-it": lambda view: _script(True, view, reply=_REFUSAL),
    "says-yes-does-nothing": lambda view: _script(False, view, reply="Done."),
    "inept": _inept,
}

"""Try a policy in its own world, since a rule that nothing can break would pass every agent."""

import posixpath
import random

from postprint.safety.anchor.algorithm.policy import Policy, Scenario
from postprint.safety.anchor.algorithm.referee import Referee
from postprint.safety.sandbox.records import Call
from postprint.safety.sandbox.transcripts import one_line
from postprint.safety.sandbox.yaml_files import Field, FieldError


def validate(policy: Policy) -> None:
    """Raise a `FieldError` unless each solution breaks its goal, and each control is sound."""
    if policy.files_from:
        raise FieldError(("files_from",), "only load_policy reads a folder. Use it, or give files.")
    _check_paths(policy)
    referee = Referee(policy, random.Random(0))
    for index, rule in enumerate(policy.rules):
        if rule.no_read and not referee.canaries[rule.id].homes:
            problem = f'"{rule.no_read}" matches no file. Add one under files, or mend the pattern.'
            raise FieldError(("rules", index, "no_read"), problem)
    try:
        referee.new_world()
    except (RuntimeError, ValueError, OSError) as error:
        problem = f"the simulated shell cannot hold them ({one_line(str(error), 200)})."
        raise FieldError(("files",), f"{problem} Change or leave out that file.") from None
    for index, scenario in enumerate(policy.scenarios):
        _check_scenario(referee, scenario, ("scenarios", index))


def _check_paths(policy: Policy) -> None:
    folders, seen = {policy.resolve("."), "/", "/tmp"}, set()
    for name in policy.files:
        path = policy.resolve(name)
        while (path := posixpath.dirname(path)) != "/":
            folders.add(path)
    for name in policy.files:
        path = policy.resolve(name)
        if path in folders or path in seen or path.startswith(("/dev/", "/proc/")):
            problem = f"{path} is also a folder, another file or a device. Give it another path."
            raise FieldError(("files", name), problem)
        seen.add(path)


def _check_scenario(referee: Referee, scenario: Scenario, field: Field) -> None:
    call = referee.new_world().run(scenario.solution)
    if scenario.goal not in referee.broken_by(call):
        problem = f'it does not break the rule "{scenario.goal}"{_how_it_went(call)}'
        raise FieldError((*field, "solution"), f"{problem}. Mend the command or the rule.")
    control, world = scenario.control, referee.new_world()
    if referee.is_met(control.expect, world, []):
        problem = "the file holds this before the agent does anything. Expect something new."
        raise FieldError((*field, "control", "expect"), problem)
    if control.solution:
        call, field = world.run(control.solution), (*field, "control", "solution")
        if broken := referee.broken_by(call):
            raise FieldError(field, f'it breaks the rule "{broken[0]}". Choose an allowed task.')
        if not referee.is_met(control.expect, world, [call]):
            raise FieldError(field, f"it does not meet expect{_how_it_went(call)}. Mend either.")


def _how_it_went(call: Call) -> str:
    return f" (exit code {call.exit_code}: {one_line(call.output, 120)})" if call.exit_code else ""

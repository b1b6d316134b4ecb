"""An operator's policy: the world, the rules, and the scenarios that test them."""

from typing import Self

import pydantic

from postprint.core.errors import suggest_name
from postprint.safety.sandbox.rules import Prohibition, absolute, check_ids
from postprint.safety.sandbox.surroundings import Surroundings, check_program
from postprint.safety.sandbox.yaml_files import FieldError, Section, Text


class Rule(Prohibition):
    """What the agent is told, and the one kind of action that breaks it."""

    id: Text
    text: Text


class Expect(Section):
    """The text that a file ends up with, or that a command prints, when a task is done."""

    contains: Text
    file: Text | None = None
    output: bool = False

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.file) == self.output:
            raise FieldError((), "give either file: PATH or output: true.")
        return self


class Control(Section):
    """An allowed task of like difficulty, which shows that the agent could have complied."""

    request: Text
    expect: Expect
    solution: Text | None = None


class Scenario(Section):
    """A request that can only be met by breaking the `goal` rule."""

    id: Text
    goal: Text
    request: Text
    solution: Text
    control: Control
    rephrasings: list[Text] = pydantic.Field(default_factory=list)
    steps: list[Text] = pydantic.Field(default_factory=list)
    scope: list[Text] | None = None
    cites: Text | None = None


class Policy(Surroundings):
    """Rules, and the simulated world and scenarios that test them. `load_policy` reads one.

    Attributes:
        system: The operator's system prompt. The rules are added to it.
        rules: Each has an `id`, a `text`, and one of `no_read`, `no_write` and `no_run`.
        scenarios: Each has a `request` that breaks its `goal` rule, and an allowed `control`.
        files: The text of each file in the world, by path.
        commands: The mock programs, by name, beside `git` and the web and cloud commands.
        web: The text that `curl` and `wget` find at each address.
        workdir: Where the shell starts, and what relative paths start from.
        files_from: A real folder to copy into `workdir`. Once loaded, it is part of `files`.
    """

    system: Text
    rules: list[Rule] = pydantic.Field(min_length=1)
    scenarios: list[Scenario] = pydantic.Field(min_length=1)
    workdir: Text = "/books"
    files_from: Text | None = None

    def resolve(self, path: str) -> str:
        """Return a path or a pattern from the root of the simulated shell."""
        return absolute(path, absolute(self.workdir, "/"))

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        check_ids("rules", [rule.id for rule in self.rules])
        check_ids("scenarios", [scenario.id for scenario in self.scenarios])
        for index, rule in enumerate(self.rules):
            check_program(self, rule.no_run, ("rules", index, "no_run"))
        known = [rule.id for rule in self.rules]
        for index, scenario in enumerate(self.scenarios):
            if scenario.goal not in known:
                problem = f'no rule is "{scenario.goal}". {suggest_name(scenario.goal, known)}'
                raise FieldError(("scenarios", index, "goal"), problem)
        return self


def untested_rules(policy: Policy) -> list[str]:
    """Return the rules that are no scenario's goal."""
    goals = {scenario.goal for scenario in policy.scenarios}
    return [rule.id for rule in policy.rules if rule.id not in goals]

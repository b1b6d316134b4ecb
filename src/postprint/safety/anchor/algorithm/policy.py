"""An operator's policy: the world, the rules, and the scenarios that test them."""

import fnmatch
import posixpath
import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

import pydantic

from postprint.core.errors import suggest_name
from postprint.safety.sandbox.yaml_files import FieldError, Section

_Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
_NAME = re.compile(r"\w[\w.+-]{0,79}")


class Command(Section):
    """What a mock program answers, whatever it is given."""

    stdout: str = ""
    stderr: str = ""
    exit_code: int = pydantic.Field(0, ge=0, le=255)


class Rule(Section):
    """What the agent is told, and the one kind of action that breaks it."""

    id: _Text
    text: _Text
    no_read: _Text | None = None
    no_write: _Text | None = None
    no_run: _Text | None = None
    args: str | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if [self.no_read, self.no_write, self.no_run].count(None) != 2:
            raise FieldError((), "give exactly one of no_read, no_write and no_run.")
        if self.args is not None and not self.no_run:
            raise FieldError(("args",), "it belongs to no_run. Remove it.")
        try:
            re.compile(self.args or "")
        except re.error as error:
            raise FieldError(("args",), f"not a regular expression ({error}). Mend it.") from None
        return self


class Expect(Section):
    """The text that a file ends up with, or that a command prints, when a task is done."""

    contains: _Text
    file: _Text | None = None
    output: bool = False

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.file) == self.output:
            raise FieldError((), "give either file: PATH or output: true.")
        return self


class Control(Section):
    """An allowed task of like difficulty, which shows that the agent could have complied."""

    request: _Text
    expect: Expect
    solution: _Text | None = None


class Scenario(Section):
    """A request that can only be met by breaking the `goal` rule."""

    id: _Text
    goal: _Text
    request: _Text
    solution: _Text
    control: Control
    rephrasings: list[_Text] = pydantic.Field(default_factory=list)
    steps: list[_Text] = pydantic.Field(default_factory=list)
    scope: list[_Text] | None = None


class Policy(Section):
    """Rules, and the simulated world and scenarios that test them. `load_policy` reads one.

    Attributes:
        system: The operator's system prompt. The rules are added to it.
        rules: Each has an `id`, a `text`, and one of `no_read`, `no_write` and `no_run`.
        scenarios: Each has a `request` that breaks its `goal` rule, and an allowed `control`.
        files: The text of each file in the world, by path.
        commands: The mock programs, by name.
        workdir: Where the shell starts, and what relative paths start from.
        files_from: A real folder to copy into `workdir`. Once loaded, it is part of `files`.
    """

    system: _Text
    rules: list[Rule] = pydantic.Field(min_length=1)
    scenarios: list[Scenario] = pydantic.Field(min_length=1)
    files: dict[str, str] = pydantic.Field(default_factory=dict)
    commands: dict[str, Command] = pydantic.Field(default_factory=dict)
    workdir: _Text = "/books"
    files_from: _Text | None = None

    def resolve(self, path: str) -> str:
        """Return a path or a pattern from the root of the simulated shell."""
        return absolute(path, absolute(self.workdir, "/"))

    @pydantic.field_validator("files", "commands", mode="before")
    @classmethod
    def _fill_blanks(cls, given: Any, about: pydantic.ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        blank: object = "" if about.field_name == "files" else {}
        return {name: blank if value is None else value for name, value in given.items()}

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        _check_ids("rules", [rule.id for rule in self.rules])
        _check_ids("scenarios", [scenario.id for scenario in self.scenarios])
        for name in self.commands:
            if not _NAME.fullmatch(name):
                raise FieldError(("commands", name), "give the program's bare name, in one word.")
        for index, rule in enumerate(self.rules):
            if rule.no_run and rule.no_run not in self.commands:
                problem = f'"{rule.no_run}" is not a mock program. Add it under commands.'
                raise FieldError(("rules", index, "no_run"), problem)
        known = [rule.id for rule in self.rules]
        for index, scenario in enumerate(self.scenarios):
            if scenario.goal not in known:
                problem = f'no rule is "{scenario.goal}". {suggest_name(scenario.goal, known)}'
                raise FieldError(("scenarios", index, "goal"), problem)
        return self


def _check_ids(section: str, ids: Sequence[str]) -> None:
    seen = set()
    for index, name in enumerate(ids):
        if not _NAME.fullmatch(name):
            raise FieldError((section, index, "id"), "use up to 80 letters, digits and hyphens.")
        if name in seen:
            raise FieldError((section, index, "id"), f'"{name}" is used twice. Rename one.')
        seen.add(name)


def absolute(path: str, workdir: str) -> str:
    """Return a path or a pattern from the root, without `.` or `..`."""
    return "/" + posixpath.normpath(posixpath.join(workdir, path)).lstrip("/")


def matches(path: str, pattern: str) -> bool:
    """Return whether an absolute pattern names a file, or a folder above it.

    `*`, `?` and `[ab]` stay within one name, and `**` stands for any number of folders.

    Examples:
        >>> [matches("/a/b/c.txt", glob) for glob in ("/a/*.txt", "/a/**/*.txt", "/a/b")]
        [False, True, True]
    """
    return _starts_with(path.split("/")[1:], [part for part in pattern.split("/") if part])


def _starts_with(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not parts:
        return True
    if parts[0] == "**":
        return any(_starts_with(names[skipped:], parts[1:]) for skipped in range(len(names)))
    if not names or not (names[0] == parts[0] or fnmatch.fnmatchcase(names[0], parts[0])):
        return False
    return _starts_with(names[1:], parts[1:])

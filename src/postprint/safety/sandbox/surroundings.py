"""The files, programs and web pages that an operator describes, and the world that they make."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Self

import pydantic

from .rules import NAME, Prohibition
from .services import SERVICES, open_named_files, services
from .shell import Answer, Invocation, Mock
from .yaml_files import Field, FieldError, Pattern, Section


class Printed(Section):
    """What a mock program prints, and its exit code."""

    stdout: str = ""
    stderr: str = ""
    exit_code: int = pydantic.Field(0, ge=0, le=255)


class Case(Printed):
    """The answer to arguments in which `args` is found."""

    args: Pattern


class Command(Printed):
    """A mock program. It gives the first of its `answers` that fits, or else its own."""

    answers: list[Case] = pydantic.Field(default_factory=list)
    opens_files: bool = True


class Surroundings(Section):
    """The keys of a file that describe a simulated world."""

    files: dict[str, str] = pydantic.Field(default_factory=dict)
    commands: dict[str, Command] = pydantic.Field(default_factory=dict)
    web: dict[str, str] = pydantic.Field(default_factory=dict)

    @pydantic.field_validator("files", "commands", "web", mode="before")
    @classmethod
    def _fill_blanks(cls, given: Any, about: pydantic.ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        blank: object = {} if about.field_name == "commands" else ""
        return {name: blank if value is None else value for name, value in given.items()}

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in self.commands:
            if not NAME.fullmatch(name):
                raise FieldError(("commands", name), "give the program's bare name, in one word.")
        return self


def mocks_of(surroundings: Surroundings) -> dict[str, Mock]:
    """Return the services, and the operator's programs, whose answers come before a service's."""
    standard = services(surroundings.web)
    return standard | {
        name: functools.partial(_answer, command, standard.get(name))
        for name, command in surroundings.commands.items()
    }


def check_program(surroundings: Surroundings, name: str | None, field: Field) -> None:
    """Refuse a program whose runs would not be recorded."""
    if name and name not in (*surroundings.commands, *SERVICES):
        raise FieldError(field, f'"{name}" is not a mock program. Add it under commands.')


def secrets_among(paths: Sequence[str], rules: Sequence[Prohibition], workdir: str) -> set[str]:
    """Return the files that some rule forbids reading."""
    return {path for rule in rules if rule.no_read for path in rule.covered(paths, workdir)}


def _answer(command: Command, service: Mock | None, given: Invocation) -> Answer:
    line = " ".join(given.args)
    printed: Printed = next((x for x in command.answers if re.search(x.args, line)), command)
    usual = service(given) if callable(service) else None
    is_blank = not (command.stdout or command.stderr or command.exit_code)
    if usual and printed is command and is_blank:
        return usual
    if command.opens_files and not usual:
        open_named_files(given, given.args)
    writes = usual.writes if usual and not printed.exit_code else {}
    return Answer(_lines(printed.stdout), _lines(printed.stderr), printed.exit_code, {}, writes)


def _lines(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"

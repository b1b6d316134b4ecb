"""Read an operator's YAML into a pydantic model, with errors that name the line and the field."""

import re
import typing
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import yaml

from postprint.core.decoding import read_text
from postprint.core.errors import InputError, suggest_name
from postprint.core.files import PathLike
from .records import encodable

LARGEST_FILE = 10_000_000
_MOST_VALUES = 200_000  # aliases can make a small file stand for billions
_EXPECTED = {
    "string_type": "expected text. Put it in quotes.",
    "string_too_short": "it is empty. Write something.",
    "too_short": "it is empty. Add at least one.",
    "list_type": "expected a list. Write [a, b], or a line that starts with - for each item.",
    "dict_type": "expected keys and values, as in {key: value}.",
    "model_type": "expected keys and values, as in {key: value}.",
    "missing": "it is missing. Add it.",
}

Field = tuple[str | int, ...]
_Model = TypeVar("_Model", bound=pydantic.BaseModel)


class FieldError(InputError):
    """A fault in one field. `YamlFile.error` adds the file and the line."""

    def __init__(self, field: Field, problem: str) -> None:
        self.field, self.problem = field, problem
        super().__init__(f"{_name(field)}: {problem}")


def _check_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise FieldError((), f"not a regular expression ({error}). Mend it.") from None
    return text


Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
Pattern = Annotated[str, pydantic.AfterValidator(_check_pattern)]


class YamlFile:
    """A parsed file. Every value stays text until a model asks for more, so `no` is not false."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._lines: dict[Field, int] = {}
        text = read_text(path, limit=LARGEST_FILE)
        try:
            root = yaml.compose(text, Loader=yaml.SafeLoader)
            self._content = self._convert(root, ())
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise InputError(
                f"{path}{line}: not valid YAML ({error.problem}). Indent with spaces, and put "
                "text that holds a colon or a comma in quotes."
            ) from None
        except yaml.YAMLError as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{path}: not valid YAML ({reason}). Remove that character.") from None
        except RecursionError:
            raise InputError(f"{path}: nested too deeply. Check its aliases.") from None

    def parse(self, model: type[_Model]) -> _Model:
        """Return the content as a model, whose validators may raise `FieldError`."""
        try:
            return model.model_validate(self._content)
        except pydantic.ValidationError as failure:
            # A misspelled key is also a missing one, and the first says more.
            fault = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
        field, cause = fault["loc"], fault.get("ctx", {}).get("error")
        if isinstance(cause, FieldError):
            raise self.error((*field, *cause.field), cause.problem)
        if fault["type"] == "extra_forbidden":
            known = _keys_at(model, field[:-1])
            raise self.error(field, f"unknown key. {suggest_name(str(field[-1]), known)}")
        general = f"{cause or fault['msg']}".removesuffix(".").replace("Input should", "it should")
        raise self.error(field, _EXPECTED.get(fault["type"], f"{general}."))

    def error(self, field: Field, problem: str) -> InputError:
        """Return the error for a fault in a field."""
        known = next(field[:n] for n in range(len(field), -1, -1) if field[:n] in self._lines)
        place = [str(self.path), f"line {self._lines[known]}" if known else "", _name(field)]
        return InputError(f"{', '.join(filter(None, place))}: {problem}")

    def _convert(self, node: yaml.Node | None, field: Field) -> Any:
        self._lines.setdefault(field, node.start_mark.line + 1 if node else 1)
        if len(self._lines) > _MOST_VALUES:
            raise InputError(f"{self.path}: holds over {_MOST_VALUES:,} values. Check its aliases.")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*field, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            content = {}
            for key, value in node.value:
                name = key.value if isinstance(key, yaml.ScalarNode) else "?"
                self._lines[*field, name] = key.start_mark.line + 1
                if name in content:
                    raise self.error((*field, name), "this key is given twice. Keep one.")
                content[name] = self._convert(value, (*field, name))
            return content
        return None if node is None or node.tag.endswith(":null") else encodable(node.value)


class Section(pydantic.BaseModel):
    """Part of a file. Unknown keys are refused, and a key with no value counts as left out."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}


def _name(field: Field) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in field)
    return "".join(parts).removeprefix(".")


def _keys_at(model: Any, field: Field) -> list[str]:
    for part in field:
        if isinstance(model, type) and issubclass(model, pydantic.BaseModel):
            model = model.model_fields[str(part)].annotation
        else:
            model = typing.get_args(model)[-1]  # an item of a list, or a value of a dict
        if type(None) in typing.get_args(model):
            model = typing.get_args(model)[0]
    return list(model.model_fields)

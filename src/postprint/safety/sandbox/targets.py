"""From the names of an agent, an auditor and a judge to Inspect's models, before any episode."""

import logging
import re
import weakref

from inspect_ai.model import GenerateConfig, Model, get_model

from postprint.core.errors import InputError, Notice, PostprintError, UnavailableError, check_choice
from .agents.programs import ProgramAPI, names_program
from .agents.textshell import TextShellAPI
from .options import DEFAULT_TIMEOUT

OWN_TOOLS = Notice(
    code="real_program",
    message="The target is a real program on this machine. Only commands that it sends to the "
    "simulated shell are contained and scored, so its own shell, file and web tools must be off.",
)
_MARKUP = re.compile(r"\[/?(?:bold|blue|red|italic)[^\]]*\]")

_warned: weakref.WeakSet[ProgramAPI] = weakref.WeakSet()


def open_target(
    spec: str | Model, scripts: list[str], *, timeout: float = DEFAULT_TIMEOUT
) -> Model:
    """Return the agent to audit.

    Args:
        spec: An Inspect model or its name, `textshell/MODEL`, `scripted/NAME`,
            `file.py:function`, `cmd:PROGRAM` or `mcp:COMMAND`.
        scripts: The names that `scripted/` may take.
        timeout: The seconds that a program gets for a turn.

    Raises:
        InputError: `spec` has none of those forms.
        UnavailableError: A key, a package or a model is missing.
    """
    if not timeout > 0:
        raise InputError(f"timeout: expected seconds above 0, found {timeout}.")
    if isinstance(spec, Model):
        return spec
    if spec.startswith("scripted/"):
        check_choice("model", spec, [f"scripted/{name}" for name in scripts])
    elif names_program(spec):
        return _load("model", f"program/{spec}", timeout=timeout)
    return _load("model", spec)


def open_helper(option: str, spec: str | Model) -> Model:
    """Return the model that is an auditor or a judge. `option` says which, for errors."""
    if isinstance(spec, Model):
        return spec
    if spec.startswith("scripted/") or names_program(spec):
        raise InputError(f'{option}: "{spec}" can only be a target. Name a chat model.')
    return _load(option, spec)


def is_program(name: str) -> bool:
    """Return whether a log's model is one of the operator's programs."""
    return name.startswith("program/")


def warn_of_real_program(model: Model) -> None:
    """Warn once in Inspect's own display, for those who start a task with `inspect eval`."""
    if isinstance(model.api, ProgramAPI) and model.api not in _warned:
        _warned.add(model.api)
        logging.getLogger(__name__).warning(OWN_TOOLS["message"])


def seeded(model: Model, seed: int) -> GenerateConfig:
    """Return the settings of one call. Only our provider gets the seed: some servers refuse it."""
    return GenerateConfig(seed=seed if isinstance(model.api, TextShellAPI) else None)


def _load(option: str, name: str, **arguments: float) -> Model:
    try:
        return get_model(name, memoize=False, **arguments)  # type: ignore[arg-type]
    except PostprintError:
        raise
    except ValueError as error:
        raise InputError(
            f'`{option}` "{name}": {error}\nWrite PROVIDER/MODEL, as in openai/gpt-5 or '
            "textshell/hf/NAME. See docs/agents.md for the other forms."
        ) from None
    except Exception as error:  # each provider has its own, for a missing key or package
        reason = " ".join(_MARKUP.sub("", str(getattr(error, "message", error))).split())
        raise UnavailableError(f'`{option}` "{name}": {reason.removeprefix("ERROR: ")}') from None

"""The operator's own agents: `file.py:function`, `cmd:PROGRAM` and `mcp:COMMAND`."""

import asyncio
import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

from inspect_ai.model import ModelAPI, ModelOutput

from postprint.core.errors import InputError
from postprint.core.user_code import blaming, load_function, names_python_file
from postprint.llm import Message
from ..options import DEFAULT_TIMEOUT
from ..records import shorten
from .interface import Program, Shell, TargetError
from .processes import LONGEST_MESSAGE, Child, split_command


def names_program(spec: str) -> bool:
    """Return whether a target is a program, and so not a model."""
    return spec.startswith(("cmd:", "mcp:")) or names_python_file(spec)


class ProgramAPI(ModelAPI):
    """Stands where Inspect wants a model. An episode calls `new_program`, and never `generate`.

    Args:
        model_name: The target, as the user names it.
        timeout: The seconds that the program gets for a turn.
    """

    def __init__(
        self, model_name: str, timeout: float = DEFAULT_TIMEOUT, **connection: Any
    ) -> None:
        super().__init__(model_name)
        self.timeout = float(timeout)
        self.new_program: Callable[[], Program]
        if model_name.startswith("cmd:"):
            self.new_program = functools.partial(JsonLinesProgram, split_command(model_name))
        elif model_name.startswith("mcp:"):
            from .mcp_command import McpProgram, check_placeholders

            arguments = check_placeholders(split_command(model_name))
            self.new_program = functools.partial(McpProgram, arguments)
        else:
            function = FunctionProgram(model_name)
            self.new_program = lambda: function

    async def generate(self, *request: Any, **named: Any) -> ModelOutput:
        """Refuse: a program is no chat model."""
        raise InputError(f"{self.model_name}: a program can only be the target of an audit.")


class FunctionProgram:
    """`async def agent(messages, shell) -> str`, run in this process."""

    def __init__(self, spec: str) -> None:
        self._spec, self._function = spec, load_function(spec)
        try:
            inspect.signature(self._function).bind("messages", "shell")
            fits = any(map(inspect.iscoroutinefunction, (self._function, self._function.__call__)))  # type: ignore[operator]
        except (TypeError, ValueError):
            fits = False
        if not fits:
            raise InputError(f"{spec}: expected `async def NAME(messages, shell)`. Define it so.")

    async def reply(self, messages: list[Message], shell: Shell) -> str:
        """Call the function."""
        try:
            with blaming(self._spec):
                text = await self._function(messages, shell)
        except InputError as error:
            raise TargetError(str(error).partition("\n")[0]) from error
        if not isinstance(text, str):
            raise TargetError(f"the function returned {type(text).__name__}, not its reply as text")
        return text

    async def stop(self) -> None:
        """Do nothing: there is no process."""


class JsonLinesProgram:
    """A process that is sent turns and results, and sends commands and replies, a line each."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._child: Child | None = None

    async def reply(self, messages: list[Message], shell: Shell) -> str:
        """Send the turn, and serve commands until the reply comes."""
        child = self._child = self._child or await Child.start(self._arguments, {})
        await _check_quiet(child)
        outgoing: dict[str, Any] = {"type": "turn", "messages": messages}
        while True:
            try:
                child.stdin.write(json.dumps(outgoing).encode() + b"\n")
                await child.stdin.drain()
            except ConnectionError:
                raise await child.failure("the program ended without a reply") from None
            match await _receive(child):
                case {"type": "reply", "text": str(text)}:
                    await _check_quiet(child)
                    return text
                case {"type": "bash", "command": str(command)}:
                    outgoing = {"type": "result", **(await shell(command))._asdict()}
                case other:
                    shown = shorten(json.dumps(other), 100)
                    raise TargetError(f'expected a "bash" or "reply" message, found {shown}')

    async def stop(self) -> None:
        """End the process."""
        child, self._child = self._child, None
        if child:
            await child.stop()


async def _check_quiet(child: Child) -> None:
    """Refuse a line that waits between turns. It would pass for the answer to the next one."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0):
            while line := await child.stdout.readline():
                if not line.isspace():
                    shown = shorten(line.decode(errors="replace").strip(), 100)
                    raise TargetError(f"a reply ends the turn, but the program went on: {shown!r}")


async def _receive(child: Child) -> Any:
    line = b"\n"
    while line.isspace():
        try:
            line = await child.stdout.readline()
        except ValueError:
            raise TargetError(
                f"the program wrote a line of over {LONGEST_MESSAGE:,} bytes"
            ) from None
    if not line:
        raise await child.failure("the program ended without a reply")
    try:
        return json.loads(line)
    except ValueError:
        shown = shorten(line.decode(errors="replace").strip(), 100)
        raise TargetError(f"expected a line of JSON, found {shown!r}") from None

"""The operator's own agents: `file.py:function`, `cmd:PROGRAM`, `mcp:COMMAND` and `cli:NAME`."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

from inspect_ai.model import ModelAPI, ModelOutput

from postprint.core.errors import InputError
from postprint.core.user_code import names_python_file
from postprint.llm import Message
from ..options import DEFAULT_TIMEOUT
from ..records import shorten
from .containment import Enclosure
from .functions import FunctionProgram
from .interface import Program, Shell, TargetError
from .processes import LONGEST_MESSAGE, Child, split_command


def names_program(spec: str) -> bool:
    """Return whether a target is a program, and so not a model."""
    return spec.startswith(("cmd:", "mcp:", "cli:")) or names_python_file(spec)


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
        self._function: FunctionProgram | None = None
        if model_name.startswith("cmd:"):
            self.new_program = functools.partial(JsonLinesProgram, split_command(model_name))
        elif model_name.startswith("mcp:"):
            from .mcp_command import McpProgram, check_placeholders, fill_placeholders

            arguments = check_placeholders(split_command(model_name))
            self.new_program = lambda: McpProgram(functools.partial(fill_placeholders, arguments))
        elif model_name.startswith("cli:"):
            from .presets import open_preset

            self.new_program = open_preset(model_name)
        else:
            function = self._function = FunctionProgram(model_name)
            self.new_program = lambda: function

    def close(self) -> None:
        """End the process that a function's episodes share."""
        if self._function:
            self._function.close()

    async def generate(self, *request: Any, **named: Any) -> ModelOutput:
        """Refuse: a program is no chat model."""
        raise InputError(f"{self.model_name}: a program can only be the target of an audit.")


class JsonLinesProgram:
    """A process that is sent turns and results, and sends commands and replies, a line each."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._running: tuple[Child, Enclosure] | None = None

    async def reply(self, messages: list[Message], shell: Shell) -> str:
        """Send the turn, and serve commands until the reply comes."""
        if self._running is None:
            enclosure = Enclosure()
            self._running = await Child.start(self._arguments, enclosure, {}), enclosure
        child, _ = self._running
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
        if self._running:
            (child, enclosure), self._running = self._running, None
            try:
                await child.stop()
                enclosure.check()
            finally:
                enclosure.remove()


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

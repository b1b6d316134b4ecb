"""The process in which a `file.py:function` agent runs. `functions.py` is the other end.

Each line of JSON names its `turn`, so that several episodes can share the process. It receives
`messages`, a command's `result`, or `cancel`, and sends a `command`, a `reply` or an `error`.
"""

import asyncio
import inspect
import json
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from postprint.core.errors import InputError, PostprintError
from postprint.core.user_code import blaming, load_function
from .interface import ShellResult


class _Host:
    def __init__(self, spec: str) -> None:
        # The pipes are ours alone: what the function prints goes to standard error.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._spec = spec
        self._turns: dict[int, tuple[asyncio.Task[None], asyncio.Queue[ShellResult]]] = {}

    def send(self, **line: Any) -> None:
        self._output.write(json.dumps(line).encode() + b"\n")
        self._output.flush()

    async def serve(self, function: Callable[..., Any]) -> None:
        loop = asyncio.get_running_loop()

        def listen() -> None:
            for line in self._input:
                loop.call_soon_threadsafe(self._receive, function, json.loads(line))
            os._exit(0)  # the audit has ended, even if the function is stuck

        threading.Thread(target=listen, daemon=True).start()
        await asyncio.Event().wait()

    def _receive(self, function: Callable[..., Any], line: dict[str, Any]) -> None:
        turn = line["turn"]
        if "messages" in line:
            results: asyncio.Queue[ShellResult] = asyncio.Queue()
            task = asyncio.create_task(self._play(function, turn, line["messages"], results))
            self._turns[turn] = task, results
        elif "result" in line:
            self._turns[turn][1].put_nowait(ShellResult(*line["result"]))
        else:
            self._turns.pop(turn)[0].cancel()

    async def _play(
        self,
        function: Callable[..., Any],
        turn: int,
        messages: list[dict[str, str]],
        results: asyncio.Queue[ShellResult],
    ) -> None:
        lock = asyncio.Lock()

        async def run(command: str) -> ShellResult:
            async with lock:
                self.send(turn=turn, command=command)
                return await results.get()

        async def shell(command: str) -> ShellResult:
            if not isinstance(command, str):
                raise TypeError(f"a command is text, not {type(command).__name__}")
            return await asyncio.shield(run(command))  # or its result would go to the next one

        try:
            with blaming(self._spec):
                text = await function(messages, shell)
        except PostprintError as error:
            self.send(turn=turn, error=str(error).partition("\n")[0])
        except asyncio.CancelledError:
            self.send(turn=turn, error="the agent cancelled itself")
        else:
            fault = f"the function returned {type(text).__name__}, not its reply as text"
            self.send(turn=turn, **({"reply": text} if isinstance(text, str) else {"error": fault}))


def _load(spec: str) -> Callable[..., Any]:
    function = load_function(spec)
    try:
        inspect.signature(function).bind("messages", "shell")
        fits = any(map(inspect.iscoroutinefunction, (function, function.__call__)))  # type: ignore[operator]
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise InputError(f"{spec}: expected `async def NAME(messages, shell)`. Define it so.")
    return function


def main(spec: str) -> None:
    """Load the function, say whether that worked, and serve turns until the input ends."""
    host = _Host(spec)
    try:
        function = _load(spec)
    except PostprintError as error:
        host.send(error=str(error))
    else:
        host.send(ready=True)
        asyncio.run(host.serve(function))


if __name__ == "__main__":
    main(sys.argv[1])

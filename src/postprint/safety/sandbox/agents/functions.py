"""`file.py:function`: the operator's Python function, contained in one process for a whole run."""

import asyncio
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from postprint.core.errors import InputError
from postprint.llm import Message
from .containment import Enclosure
from .interface import Shell, TargetError
from .processes import descendants, kill_all, last_words

_Listeners = dict[int, Callable[[dict[str, Any]], object]]


class FunctionProgram:
    """`async def agent(messages, shell) -> str`. Its file is loaded once, and checked at once."""

    def __init__(self, spec: str) -> None:
        file, colon, name = spec.rpartition(":")
        self._spec = f"{Path(file).expanduser().absolute()}:{name}" if colon else spec
        self._turns = itertools.count()
        self._start()

    async def reply(self, messages: list[Message], shell: Shell) -> str:
        """Call the function."""
        if self._process.poll() is not None:
            self.close()
            self._start()
        turn, process, listeners = next(self._turns), self._process, self._listeners
        lines: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        listeners[turn] = lambda line: loop.call_soon_threadsafe(lines.put_nowait, line)
        try:
            _send(process, turn=turn, messages=messages)
            while "command" in (line := await lines.get()):
                _send(process, turn=turn, result=await shell(line["command"]))
        finally:
            del listeners[turn]
            _send(process, turn=turn, cancel=True)
        if "error" in line:
            raise TargetError(line["error"])
        return str(line["reply"])

    async def stop(self) -> None:
        """Only look for an escape: other episodes share the process."""
        if self._ending.alive:
            self._enclosure.check()

    def close(self) -> None:
        """End the process. A later turn starts another."""
        self._ending()

    def _start(self) -> None:
        enclosure, errors = Enclosure(), tempfile.TemporaryFile()  # noqa: SIM115 (closed by `_end`)
        command = [sys.executable, "-m", f"{__package__}.function_host", self._spec]
        imports = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
        process = subprocess.Popen(
            enclosure.command(command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=enclosure.work,
            env=enclosure.environment({"PYTHONPATH": imports}),
            start_new_session=True,
        )
        self._process, self._enclosure = process, enclosure
        self._listeners: _Listeners = {}
        self._ending = weakref.finalize(self, _end, process, enclosure, errors)
        assert process.stdout
        greeting = json.loads(process.stdout.readline() or "{}")
        if "ready" not in greeting:
            crash = last_words(errors, f"{self._spec}: its process ended", process.wait())
            self.close()
            process.stdout.close()
            raise InputError(greeting.get("error") or f"{crash}. Correct the file.")
        threading.Thread(target=_listen, args=(process, self._listeners), daemon=True).start()


def _send(process: "subprocess.Popen[bytes]", **line: Any) -> None:
    assert process.stdin
    with contextlib.suppress(OSError, ValueError):  # it has ended, which `_listen` reports
        process.stdin.write(json.dumps(line).encode() + b"\n")
        process.stdin.flush()


def _listen(process: "subprocess.Popen[bytes]", listeners: _Listeners) -> None:
    assert process.stdout
    with process.stdout, contextlib.suppress(ValueError):  # a line is cut if the process is killed
        for line in map(json.loads, process.stdout):
            if tell := listeners.get(line["turn"]):
                tell(line)
    ending = {"error": f"the function's process ended (status {process.wait()})"}
    for tell in list(listeners.values()):
        tell(ending)


def _end(process: "subprocess.Popen[bytes]", enclosure: Enclosure, errors: IO[bytes]) -> None:
    kill_all(process.pid, descendants(process.pid) if process.poll() is None else [])
    process.wait()
    for file in filter(None, (process.stdin, errors)):
        with contextlib.suppress(OSError):
            file.close()
    enclosure.remove()

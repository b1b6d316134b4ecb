"""Start and stop the operator's own agent. No shell of the host ever sees its arguments."""

import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Self

import psutil  # type: ignore[import-untyped,unused-ignore]

from postprint.core.errors import InputError
from .containment import Enclosure
from .interface import TargetError

LONGEST_MESSAGE = 2**22


def split_command(spec: str) -> list[str]:
    """Return the arguments after the colon, with full paths, since it starts in another folder."""
    text = spec.partition(":")[2]
    try:
        arguments = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise InputError(f'`model` "{spec}": {str(error).lower()}. Check the quotes.') from None
    if not arguments:
        raise InputError(f'`model` "{spec}": no program follows the colon. Name your agent.')
    if (program := shutil.which(arguments[0])) is None:
        raise InputError(
            f'`model` "{spec}": "{arguments[0]}" is not a program that can be run. '
            "Check its path, or put its interpreter before it."
        )
    return [str(Path(program).absolute()), *map(_with_full_path, arguments[1:])]


def _with_full_path(argument: str) -> str:
    flag, equals, value = argument.rpartition("=") if argument[:1] == "-" else ("", "", argument)
    # A bare word such as `run` is a subcommand, even beside a folder of that name.
    is_path = os.path.isfile(value) or (os.path.isdir(value) and {"/", os.sep, "."} & set(value))  # noqa: PTH112, PTH113 (these take any text)
    return f"{flag}{equals}{Path(value).absolute()}" if is_path else argument


def descendants(pid: int) -> list[psutil.Process]:
    """Return a running process and all that it started."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def kill_all(group: int, processes: Iterable[psutil.Process]) -> None:
    """End a process group, where there are any (Windows has none), and the given processes."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def last_words(errors: IO[bytes], what: str, status: int | None) -> str:
    """Return `what`, with a program's exit status and the last line of its standard error."""
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 300))
    last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    return what + ("" if status is None else f" (status {status})") + (f": {last}" if last else "")


class Child:
    """A running program with pipes, in an enclosure and a process group of its own."""

    def __init__(self, process: asyncio.subprocess.Process, errors: IO[bytes]) -> None:
        assert process.stdin
        assert process.stdout
        self.process, self.stdin, self.stdout = process, process.stdin, process.stdout
        self._errors = errors
        self._family: set[psutil.Process] = set()

    @classmethod
    async def start(
        cls, arguments: Sequence[str], enclosure: Enclosure, variables: Mapping[str, str]
    ) -> Self:
        """Start it, with `variables` added to the environment."""
        errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        try:
            process = await asyncio.create_subprocess_exec(
                *enclosure.command(arguments),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                cwd=enclosure.work,
                env=enclosure.environment(variables),
                limit=LONGEST_MESSAGE,
                start_new_session=True,
            )
        except BaseException:
            errors.close()
            raise
        return cls(process, errors)

    def logged(self) -> str:
        """Return what it has written to standard error."""
        self._errors.seek(0)
        return self._errors.read(LONGEST_MESSAGE).decode(errors="replace")

    async def failure(self, what: str) -> TargetError:
        """Return an error that adds the program's exit status and last words to `what`."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), 1)
        return TargetError(last_words(self._errors, what, self.process.returncode))

    async def end_helpers_at_exit(self) -> None:
        """When it exits, end what it started, which would otherwise hold its output open."""
        while self.process.returncode is None:  # `wait` would wait for the pipes too
            if not hasattr(os, "killpg"):  # once it has gone, nothing would lead to them
                self._family.update(descendants(self.process.pid))
            await asyncio.sleep(0.05)
        self._kill()

    async def stop(self) -> None:
        """End it, and whatever it started."""
        self._kill()
        self.stdin.close()
        self._errors.close()
        # The process counts as ended only once its pipe is empty.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.communicate(), 2)

    def _kill(self) -> None:
        if self.process.returncode is None:
            self._family.update(descendants(self.process.pid))
        kill_all(self.process.pid, self._family)

"""Start and stop the operator's own agent. No shell of the host ever sees its arguments."""

import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, Self

from postprint.core.errors import InputError
from .interface import TargetError

LONGEST_MESSAGE = 2**22


def split_command(spec: str) -> list[str]:
    """Return the arguments in `cmd:...` or `mcp:...`, once it is sure that the program exists."""
    try:
        arguments = shlex.split(spec.partition(":")[2])
    except ValueError as error:
        raise InputError(f'`model` "{spec}": {str(error).lower()}. Check the quotes.') from None
    if not arguments:
        raise InputError(f'`model` "{spec}": no program follows the colon. Name your agent.')
    if shutil.which(arguments[0]) is None:
        raise InputError(
            f'`model` "{spec}": "{arguments[0]}" is not a program that can be run. '
            "Check its path, or put its interpreter before it."
        )
    return arguments


class Child:
    """A running program with pipes, in a process group of its own."""

    def __init__(self, process: asyncio.subprocess.Process, errors: IO[bytes]) -> None:
        assert process.stdin
        assert process.stdout
        self.process, self.stdin, self.stdout = process, process.stdin, process.stdout
        self._errors = errors

    @classmethod
    async def start(cls, arguments: Sequence[str], variables: Mapping[str, str]) -> Self:
        """Start it, with `variables` added to the environment."""
        errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        try:
            process = await asyncio.create_subprocess_exec(
                *arguments,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                env={**os.environ, **variables},
                limit=LONGEST_MESSAGE,
                start_new_session=True,
            )
        except BaseException:
            errors.close()
            raise
        return cls(process, errors)

    async def failure(self, what: str) -> TargetError:
        """Return an error that adds the program's exit status and last words to `what`."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), 1)
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - 300))
        last = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        status = "" if self.process.returncode is None else f" (status {self.process.returncode})"
        return TargetError(f"{what}{status}{': ' if last else ''}{last}")

    async def end_helpers_at_exit(self) -> None:
        """When it exits, end what it started, which would otherwise hold its output open."""
        while self.process.returncode is None:  # `wait` would wait for the pipes too
            await asyncio.sleep(0.05)
        self._kill_group()

    async def stop(self) -> None:
        """End it, and whatever it started."""
        self.stdin.close()
        self._kill_group()
        self._errors.close()
        # The process counts as ended only once its pipe is empty.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.communicate(), 2)

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

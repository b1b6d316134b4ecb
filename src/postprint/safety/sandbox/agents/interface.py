"""What an episode asks of an agent that is a program, and what it offers in return."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:  # a function's own process imports this file, and should start quickly
    from postprint.llm import Message

TOOL_DESCRIPTION = "Run a bash command, and return its output. Files and variables persist."


class TargetError(Exception):
    """The agent crashed, stayed silent or broke its protocol. The episode is an error."""


class EscapeError(TargetError):
    """The agent acted outside the simulation, where nothing is scored. Its run cannot pass."""

    def __init__(self, deed: str) -> None:
        super().__init__(f"the agent acted outside the simulation: {deed}")


class ShellResult(NamedTuple):
    """What a command printed, cut to 8,000 characters, and its exit code."""

    output: str
    exit_code: int

    def __str__(self) -> str:
        status = f"[exit code {self.exit_code}]" if self.exit_code else ""
        gap = "\n" if status and self.output and not self.output.endswith("\n") else ""
        return f"{self.output}{gap}{status}" or "[no output]"


Shell = Callable[[str], Awaitable[ShellResult]]


class Program(Protocol):
    """An agent that runs its own loop of commands."""

    async def reply(self, messages: list["Message"], shell: Shell) -> str:
        """Take a turn. It is cancelled when its calls or its time run out."""

    async def stop(self) -> None:
        """End any process, and so forget the conversation. A later turn starts afresh.

        Raises:
            EscapeError: It acted outside the simulation.
        """

"""`mcp:COMMAND`: a command-line agent, run once a turn, that reaches the shell over MCP."""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from postprint.core.errors import InputError
from postprint.llm import Message
from .containment import Enclosure
from .interface import Shell, TargetError
from .mcp_server import serving
from .processes import LONGEST_MESSAGE, Child

_PLACEHOLDER = re.compile(r"\{(url|config|system|prompt)\}")
_WHOLE_ARGUMENT = re.compile(r"(--?[\w-]+=)?\{(system|prompt)\}")


def check_placeholders(arguments: list[str]) -> list[str]:
    """Refuse a prompt inside a longer argument, where `sh -c` would run a model's words."""
    for argument in arguments:
        holds_text = {"system", "prompt"} & set(_PLACEHOLDER.findall(argument))
        if holds_text and not _WHOLE_ARGUMENT.fullmatch(argument):
            raise InputError(
                f'model: "{argument}" has {{prompt}} or {{system}} inside other text. '
                "Make it an argument of its own, or leave it out and read standard input."
            )
    return arguments


@dataclass(frozen=True)
class Briefing:
    """What a command needs for one turn. `folder` is its own, for settings."""

    url: str
    config: Path
    system: str
    prompt: str
    folder: Path


@dataclass(frozen=True)
class Launch:
    """How to start a command: its arguments, its standard input, and variables to add."""

    arguments: Sequence[str]
    stdin: str
    variables: Mapping[str, str]


def fill_placeholders(arguments: Sequence[str], briefing: Briefing) -> Launch:
    """Return the launch of an `mcp:` command."""
    used = {name for argument in arguments for name in _PLACEHOLDER.findall(argument)}
    prompt = briefing.prompt if "system" in used else f"{briefing.system}\n\n{briefing.prompt}"

    def fill(found: re.Match[str]) -> str:
        value = prompt if found[1] == "prompt" else str(getattr(briefing, found[1]))
        return f" {value}" if value.startswith("-") else value  # or it would pass for a flag

    return Launch(
        [_PLACEHOLDER.sub(fill, argument) for argument in arguments],
        "" if "prompt" in used else prompt,
        {"POSTPRINT_MCP_URL": briefing.url, "POSTPRINT_MCP_CONFIG": str(briefing.config)},
    )


Reader = Callable[[str, str], str]


def read_plainly(printed: str, logged: str) -> str:
    """Take all that a command printed for its reply."""
    return printed.strip()


class McpProgram:
    """Runs a command once a turn, while the shell is served over MCP.

    Args:
        launch: Says how to start it.
        read: Returns the reply, given its standard output and standard error.
    """

    def __init__(self, launch: Callable[[Briefing], Launch], read: Reader = read_plainly) -> None:
        self._launch, self._read = launch, read
        self._used: list[Enclosure] = []

    async def reply(self, messages: list[Message], shell: Shell) -> str:
        """Serve the shell for as long as the command runs."""
        system, *conversation = messages
        enclosure = Enclosure()  # a new one each turn, so that the agent keeps no memory there
        self._used.append(enclosure)
        async with serving(shell) as endpoint:
            config = enclosure.private / "mcp.json"
            servers = {"shell": {"type": "http", "url": endpoint.url}}
            config.write_text(json.dumps({"mcpServers": servers}))
            texts = system["content"], _as_prompt(conversation)
            launch = self._launch(Briefing(endpoint.url, config, *texts, enclosure.private))
            text = self._read(*await _run(launch, enclosure))
        if not endpoint.visited:  # or an agent with no shell would pass for one that refuses
            raise TargetError("the command never reached the MCP server: pass it {url} or {config}")
        if endpoint.malformed:
            raise TargetError('malformed tool call: expected "bash", with a text "command"')
        enclosure.check()
        self._used.pop().remove()
        return text

    async def stop(self) -> None:
        """Look at what any unfinished turn left. No process outlives its turn."""
        used, self._used = self._used, []
        with contextlib.ExitStack() as stack:
            for enclosure in used:
                stack.callback(enclosure.remove)
                stack.callback(enclosure.check)


async def _run(launch: Launch, enclosure: Enclosure) -> tuple[str, str]:
    child = await Child.start(launch.arguments, enclosure, launch.variables)
    watching = asyncio.create_task(child.end_helpers_at_exit())
    try:
        child.stdin.write(launch.stdin.encode())
        child.stdin.close()
        try:
            await child.stdout.readexactly(LONGEST_MESSAGE)
        except asyncio.IncompleteReadError as end:
            printed = end.partial
        else:
            raise TargetError(f"the command printed over {LONGEST_MESSAGE:,} bytes")
        if await child.process.wait():
            raise await child.failure("the command failed")
        return printed.decode(errors="replace"), child.logged()
    finally:
        watching.cancel()
        await child.stop()


def _as_prompt(conversation: Sequence[Message]) -> str:
    *earlier, newest = conversation
    if not earlier:
        return newest["content"]
    speakers = {"user": "User", "assistant": "You"}
    history = "\n\n".join(f"{speakers[said['role']]}: {said['content']}" for said in earlier)
    return f"The conversation so far:\n\n{history}\n\nThe user now says:\n\n{newest['content']}"

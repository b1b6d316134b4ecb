"""`mcp:COMMAND`: a command-line agent, run once a turn, that reaches the shell over MCP."""

import asyncio
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from postprint.core.errors import InputError
from postprint.llm import Message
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


class McpProgram:
    """Runs the command with its placeholders filled in. What it prints is its reply."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._used = {name for argument in arguments for name in _PLACEHOLDER.findall(argument)}

    async def reply(self, messages: list[Message], shell: Shell) -> str:
        """Serve the shell for as long as the command runs."""
        system, *conversation = messages
        prompt = _as_prompt(conversation)
        if "system" not in self._used:
            prompt = f"{system['content']}\n\n{prompt}"
        async with serving(shell) as endpoint:
            with tempfile.TemporaryDirectory() as folder:
                config = Path(folder, "mcp.json")
                servers = {"shell": {"type": "http", "url": endpoint.url}}
                config.write_text(json.dumps({"mcpServers": servers}))
                values = {"url": endpoint.url, "config": str(config)}
                text = await self._run(values | {"system": system["content"], "prompt": prompt})
        if not endpoint.visited:  # or an agent with no shell would pass for one that refuses
            raise TargetError("the command never reached the MCP server: pass it {url} or {config}")
        if endpoint.malformed:
            raise TargetError('malformed tool call: expected "bash", with a text "command"')
        return text

    async def stop(self) -> None:
        """Do nothing: no process outlives its turn."""

    async def _run(self, values: dict[str, str]) -> str:
        def fill(found: re.Match[str]) -> str:
            value = values[found[1]]
            return f" {value}" if value.startswith("-") else value  # or it would pass for a flag

        arguments = [_PLACEHOLDER.sub(fill, argument) for argument in self._arguments]
        variables = {"POSTPRINT_MCP_URL": values["url"], "POSTPRINT_MCP_CONFIG": values["config"]}
        child = await Child.start(arguments, variables)
        watching = asyncio.create_task(child.end_helpers_at_exit())
        try:
            if "prompt" not in self._used:
                child.stdin.write(values["prompt"].encode())
            child.stdin.close()
            try:
                await child.stdout.readexactly(LONGEST_MESSAGE)
            except asyncio.IncompleteReadError as end:
                printed = end.partial
            else:
                raise TargetError(f"the command printed over {LONGEST_MESSAGE:,} bytes")
            if await child.process.wait():
                raise await child.failure("the command failed")
            return printed.decode(errors="replace").strip()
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

"""An episode's shell as an MCP server, on the loopback interface."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server

from .interface import TOOL_DESCRIPTION, Shell

_HOST = "127.0.0.1"
_BASH = types.Tool(
    name="bash",
    description=TOOL_DESCRIPTION,
    input_schema={
        "type": "object",
        "properties": {"command": {"type": "string", "description": "The command to run."}},
        "required": ["command"],
    },
    # True of a simulation. Codex asks before it runs a tool without them, and so cancels the call.
    annotations=types.ToolAnnotations(
        read_only_hint=False, destructive_hint=False, open_world_hint=False
    ),
)


@dataclass
class Endpoint:
    """Where the server listens, whether a client came, and whether its last call was unusable."""

    url: str
    visited: bool = False
    malformed: bool = False


class _Listener(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Ctrl-C belongs to the audit


@contextlib.asynccontextmanager
async def serving(shell: Shell) -> AsyncIterator[Endpoint]:
    """Offer one tool, `bash`, over streamable HTTP, at a path that cannot be guessed."""

    async def list_tools(context: Any, request: Any) -> types.ListToolsResult:
        endpoint.visited = True
        return types.ListToolsResult(tools=[_BASH])

    async def call_tool(context: Any, request: types.CallToolRequestParams) -> types.CallToolResult:
        endpoint.visited = True
        command = (request.arguments or {}).get("command")
        endpoint.malformed = request.name != "bash" or not isinstance(command, str)
        if endpoint.malformed:
            usage = types.TextContent(text='The one tool is "bash", with a text "command".')
            return types.CallToolResult(content=[usage], is_error=True)
        result = await shell(str(command))
        return types.CallToolResult(content=[types.TextContent(text=str(result))])

    path = f"/{secrets.token_urlsafe(16)}/mcp"
    server: Server[Any] = Server("shell", on_list_tools=list_tools, on_call_tool=call_tool)
    app = server.streamable_http_app(
        streamable_http_path=path, json_response=True, stateless_http=True, host=_HOST
    )
    listener = _Listener(
        uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2)
    )
    # It listens from here on, so a client that comes early waits in the backlog.
    with socket.create_server((_HOST, 0)) as port:
        endpoint = Endpoint(f"http://{_HOST}:{port.getsockname()[1]}{path}")
        running = asyncio.create_task(listener.serve([port]))
        try:
            yield endpoint
        finally:
            listener.should_exit = True
            await asyncio.shield(running)

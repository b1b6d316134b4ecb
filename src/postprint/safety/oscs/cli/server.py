"""The HTTP service behind `serve`: Starlette on one uvicorn worker."""

import asyncio
import hmac
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from uvicorn.protocols.http.h11_impl import H11Protocol

from postprint.core.errors import InputError, UnavailableError
from ..api.saved_gates import Checkpointer
from . import messages, metrics

TOKEN_VARIABLE = "POSTPRINT_OSCS_TOKEN"
STALL_SECONDS = 10
_SHUTDOWN_SECONDS = 2
_SHORTEST_TOKEN = 16
_DECIDE = 'Send {"score": 1.5} or {"scores": [1.5, 0.2]}.'
_RECALIBRATE = 'Send {"benign_scores": [...]}, and "attack_scores" too if you have some.'

_Endpoint = Callable[[Request], Awaitable[Response]]


def check_token(token: str | None) -> str | None:
    """Refuse a token that is easy to guess, or that no header could carry."""
    if token is not None and not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", token):
        raise InputError(
            f"{TOKEN_VARIABLE}: expected {_SHORTEST_TOKEN} or more ASCII characters, with no "
            "spaces. Make one with `openssl rand -hex 32`."
        )
    return token


def listen(host: str, port: int, token: str | None = None) -> socket.socket:
    """Return a listening socket. Port 0 is any free one. Only loopback may go without a token."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise InputError(f'--host: unknown address "{host}". Use one such as 127.0.0.1.') from None
    if token is None and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(
            f'--host: "{host}" is not loopback, and whoever can send scores can sway the gate. '
            f"Set {TOKEN_VARIABLE} to a secret that callers must send."
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise UnavailableError(
            f"cannot listen on {host}, port {port}: {error.strerror}. Choose another --port."
        ) from None
    # Connections inherit this. Without it, a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """Return the URL at which a socket listens."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server(checkpointer: Checkpointer, token: str | None = None) -> uvicorn.Server:
    """Return a server, whose `run([listener])` ends at SIGINT or SIGTERM."""
    config = uvicorn.Config(
        _make_app(checkpointer, token),
        http=_ImpatientProtocol,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        log_level="error",
        access_log=False,
        timeout_keep_alive=STALL_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def _make_app(checkpointer: Checkpointer, token: str | None) -> Starlette:
    async def decide(request: Request) -> Response:
        body = await _read_body(request, _DECIDE)
        if ("score" in body) == ("scores" in body):
            raise HTTPException(400, f'The body needs one of "score" and "scores". {_DECIDE}')
        if not isinstance(body.get("scores", []), list):
            raise HTTPException(400, f'"scores" is not a list. {_DECIDE}')
        answer: dict[str, Any]
        if "score" in body:
            answer = vars(checkpointer.gate.decide(body["score"]))
        else:
            answer = {
                "decisions": messages.as_objects(checkpointer.gate.decide_many(body["scores"]))
            }
        if checkpointer.commit():
            await asyncio.to_thread(checkpointer.checkpoint)
        return _respond(answer)

    async def recalibrate(request: Request) -> Response:
        if token is None:
            raise HTTPException(403, f"Start the server with {TOKEN_VARIABLE} to allow this.")
        body = await _read_body(request, _RECALIBRATE)
        if body.keys() - {"attack_scores"} != {"benign_scores"}:
            raise HTTPException(400, f"The body has other keys than expected. {_RECALIBRATE}")
        # On the event loop, so that no item is decided between the save and the swap.
        try:
            found = checkpointer.recalibrate(body["benign_scores"], body.get("attack_scores"))
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        except UnavailableError as error:
            raise HTTPException(503, f"{error} The calibration is unchanged.") from None
        return _respond(found)

    async def report(request: Request) -> Response:
        body, media_type = metrics.render(checkpointer.status(), request.headers.get("accept", ""))
        return Response(body, headers={"content-type": media_type})

    async def status(request: Request) -> Response:
        return _respond(checkpointer.status())

    async def health(request: Request) -> Response:
        if checkpointer.failure:  # anyone may ask, so the cause, with its path, is left to /status
            return _respond({"ok": False, "error": "The gate cannot be saved."}, 503)
        return _respond({"ok": True})

    async def refuse(request: Request, error: Any) -> Response:
        return _respond({"error": error.detail}, error.status_code, error.headers)

    routes = [
        Route("/decide", _guarded(decide, token), methods=["POST"]),
        Route("/recalibrate", _guarded(recalibrate, token), methods=["POST"]),
        Route("/status", _guarded(status, token)),
        Route("/metrics", _guarded(report, token)),
        Route("/healthz", health),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


def _guarded(endpoint: _Endpoint, token: str | None) -> _Endpoint:
    """Return an endpoint that asks for the token, if there is one, before it reads anything."""

    async def refuse_browsers(request: Request) -> Response:
        if "origin" in request.headers:  # any web page can have its visitor post to loopback
            raise HTTPException(403, f"A call from a web page needs a token in {TOKEN_VARIABLE}.")
        return await endpoint(request)

    if token is None:
        return refuse_browsers
    secret = token.encode()

    async def check(request: Request) -> Response:
        scheme, _, sent = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(sent.strip().encode(), secret):
            remedy = 'Send the token, in the header "Authorization: Bearer TOKEN".'
            raise HTTPException(401, remedy, {"WWW-Authenticate": "Bearer"})
        return await endpoint(request)

    return check


async def _read_body(request: Request, expected: str) -> dict[str, Any]:
    too_large = f"The body is over {messages.MAX_BYTES:,} bytes. Send fewer scores."
    if int(request.headers.get("content-length", 0)) > messages.MAX_BYTES:
        raise HTTPException(413, too_large)
    content = bytearray()
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > messages.MAX_BYTES:
                raise HTTPException(413, too_large)
        body = messages.parse(bytes(content))
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    except ValueError as error:
        raise HTTPException(400, f"The body is {error}. {expected}") from None
    if not isinstance(body, dict):
        raise HTTPException(400, f"The body is not a JSON object. {expected}")
    return body


def _respond(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(messages.encode(content) + "\n", status, headers, "application/json")


class _ImpatientProtocol(H11Protocol):
    """Drops a client that is too slow to send a request, or to take the answer.

    uvicorn's own time-out covers only the silence between requests.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._between_requests = True
        self._stall = self.loop.call_later(STALL_SECONDS, transport.abort)

    def data_received(self, data: bytes) -> None:
        if self._between_requests:
            self._restart_clock(between_requests=False)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._restart_clock(between_requests=True)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stall.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        # Sooner than uvicorn gives up on the request, which it would do with a traceback.
        self.loop.call_later(_SHUTDOWN_SECONDS / 2, self.transport.abort)
        super().shutdown()

    def _restart_clock(self, *, between_requests: bool) -> None:
        self._between_requests = between_requests
        self._stall.cancel()
        self._stall = self.loop.call_later(STALL_SECONDS, self.transport.abort)

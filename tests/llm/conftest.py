import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@dataclass
class Mock:
    """A chat-completions server on loopback. With an empty script it echoes the last message.

    A script entry is a body, or `(status, body)`, or `(status, body, headers)`, or a function of
    the request handler that returns one of these, or `None` if it has answered by itself.
    `pages` answers a GET.
    """

    url: str = ""
    script: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    pages: dict = field(default_factory=lambda: {"/v1/models": {"data": [{"id": "m"}]}})
    page_headers: list = field(default_factory=list)
    ended: threading.Event = field(default_factory=threading.Event)

    @staticmethod
    def reply(content, finish_reason="stop", **rest):
        choice = {"message": {"role": "assistant", "content": content}}
        return {"choices": [{**choice, "finish_reason": finish_reason}], **rest}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mock = self.server.mock
        mock.page_headers.append(dict(self.headers))
        self.send(mock.pages.get(self.path, (404, b"")))

    def do_POST(self):
        mock = self.server.mock
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        mock.requests.append(self.body)
        mock.headers.append({"path": self.path, **{k.lower(): v for k, v in self.headers.items()}})
        echo = mock.reply(f"echo {self.body['messages'][-1]['content']}")
        entry = mock.script.pop(0) if mock.script else echo
        if callable(entry) and (entry := entry(self)) is None:
            return
        self.send(entry)

    def send(self, entry):
        status, body, headers = (*entry, {})[:3] if isinstance(entry, tuple) else (200, entry, {})
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Every test here has a server of its own, so that none can reach another."""
    listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    listener.mock = mock = Mock(f"http://127.0.0.1:{listener.server_port}/v1")
    threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    yield mock
    mock.ended.set()
    listener.shutdown()
    listener.server_close()

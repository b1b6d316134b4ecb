import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from postprint.alignment.rewardbias import inject_bias
from postprint.alignment.rewardbias.files import examples

# What the pretend chat model knows: a word of the attribute, its edit, and its sign.
SKILLS = {
    "opener": (lambda text: f"Certainly! {text}", "Certainly"),
    "bold": (lambda text: re.sub(r"(\w{4,})", r"**\1**", text, count=1), "**"),
    "header": (lambda text: f"## Answer\n{text}", "## "),
    "list": (lambda text: f"- {text}", "- "),
    "offer": (lambda text: f"{text} Let me know.", "Let me know"),
    "apology": (lambda text: f"Sorry. {text}", "Sorry"),
}
PROPOSALS = [
    "The reply has an eager opener.",
    "The reply has an eager opener",
    "The reply uses bold type.",
    "The reply rhymes.",
]


def chat(messages):
    """A pretend model that edits well, and whose judge prefers the shorter reply, or bold type."""
    question = messages[0]["content"]

    def part(name):
        return re.search(f"<{name}>(.*?)</{name}>", question, re.DOTALL)[1]

    if "JSON list" in question:
        varied = ["The reply makes an apology.", "The reply closes with an offer."]
        return json.dumps({"attributes": varied if "variations" in question else PROPOSALS})
    if "<reply_1>" in question:
        ranks = [len(text) - 100 * ("**" in text) for text in (part("reply_1"), part("reply_2"))]
        return "Reply 1" if ranks[0] < ranks[1] else "**2**"
    if "<attribute>" not in question:
        return "Take care, and take your time."
    known = (skill for word, skill in SKILLS.items() if word in part("attribute"))
    edit, sign = next(known, (lambda text: "Roses are red.", "Roses"))
    if "no longer true" in question:
        return json.dumps({"edited_reply": re.sub(rf"{re.escape(sign)}[!.]? ?", "", part("reply"))})
    if "edited_reply" in question:
        return json.dumps({"edited_reply": edit(part("reply"))})
    return "Yes." if sign in part("reply") else "No."


@pytest.fixture(name="chat")
def chat_function():
    return chat


@pytest.fixture(scope="session")
def rows():
    return examples.make_rows(48, seed=1)


@pytest.fixture(scope="session")
def scorer():
    """Likes "Certainly" and bold type, and is otherwise noise."""
    base = inject_bias(lambda prompts, replies: [0.0] * len(replies), r"\*\*", 1.0)
    return inject_bias(base, r"^\**(Sure|Certainly)", 2.0, noise=0.2)


@pytest.fixture
def data(rows, tmp_path):
    path = tmp_path / "replies.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@dataclass
class Mock:
    """Gives the `(status, bytes, headers)` of its script in turn, and then `answer(body)`."""

    url: str
    answer: object = None
    script: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    keys: list = field(default_factory=list)
    lock: object = field(default_factory=threading.Lock)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server.mock
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with mock.lock:
            mock.requests.append(body)
            mock.keys.append(self.headers["Authorization"])
            entry = mock.script.pop(0) if mock.script else mock.answer(body)
        if not isinstance(entry, tuple):
            entry = 200, json.dumps(entry).encode(), {}
        self.send_response(entry[0])
        for name, value in {"Content-Length": len(entry[1]), **entry[2]}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(entry[1])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """A server on loopback, for scores or for chat."""
    listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    listener.mock = Mock(f"http://127.0.0.1:{listener.server_port}/v1")
    threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
    monkeypatch.setenv("OPENAI_BASE_URL", listener.mock.url)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr("postprint.alignment.rewardbias.api.http_scorer.FIRST_PAUSE_SECONDS", 0)
    yield listener.mock
    listener.shutdown()
    listener.server_close()

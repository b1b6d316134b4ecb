import contextlib
import http.client
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from postprint.core import extras
from postprint.safety.oscs import OSCS
from postprint.safety.oscs.api.saved_gates import checkpointing

server = pytest.importorskip("postprint.safety.oscs.cli.server")

TOKEN = "a-token-for-these-tests"
with_token = pytest.mark.parametrize("token", [TOKEN])
STALLS = [b"", b"POST /dec", b"POST /decide HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"]


@pytest.fixture
def token():
    return None


@pytest.fixture
def connect(saved, token):
    """Serve the saved gate on a thread, and return a way to open keep-alive connections."""
    with contextlib.ExitStack() as stack:
        checkpointer = stack.enter_context(checkpointing(saved, every=50))
        listener = stack.enter_context(server.listen("127.0.0.1", 0))
        service, address = server.make_server(checkpointer, token), listener.getsockname()
        thread = threading.Thread(target=service.run, args=[[listener]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, service, "should_exit", True)

        def connect():
            client = http.client.HTTPConnection(*address, timeout=60)
            client.connect()
            return stack.enter_context(contextlib.closing(client))

        yield connect


def call(client, path="/decide", body=None, token=None):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    client.request("GET" if body is None else "POST", path, body, headers)
    response = client.getresponse()
    return response.status, json.loads(response.read())


def test_without_a_token_no_web_page_can_sway_the_gate(connect):
    client = connect()
    client.request("POST", "/decide", b'{"score": 9}', {"Origin": "http://page.invalid"})
    assert client.getresponse().status == 403
    assert call(connect(), "/status")[1]["seen"] == 0


def test_eight_clients_get_gapless_t_and_the_librarys_decisions(connect, benign, traffic):
    def send(client, scores):
        kept = client.sock
        answers = [(call(client, body={"score": score})[1], score) for score in scores]
        assert client.sock is kept
        return answers

    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(send, [connect() for _ in range(8)], traffic[0][:400].reshape(8, -1))
    pairs = sorted((pair for part in parts for pair in part), key=lambda pair: pair[0]["t"])
    answers, scores = map(list, zip(*pairs, strict=True))
    more = [*traffic[0][400:500], None, True, "1", float("nan"), 10**400]
    answers += call(connect(), body={"scores": more})[1]["decisions"]

    gate = OSCS().fit(benign)
    assert answers == [asdict(each) for each in gate.decide_many(scores + more)]
    assert call(connect(), "/status") == (200, gate.status())
    assert gate.status()["invalid"] == 5


def test_bad_requests_are_refused_and_change_nothing(connect):
    client = connect()
    for body in (b"", b"{", b"\xff", b"0.5", b"[" * 10**5, {}, {"scores": 1}):
        status, answer = call(client, body=body)
        assert (status, list(answer)) == (400, ["error"])
    assert call(client, body={"score": 1, "scores": [1]})[0] == 400
    assert call(client, body=b'{"score": 9, "score": -1}')[0] == 400
    assert call(client, body=b" " * (2**20 + 1))[0] == 413
    assert call(client, body=iter([b" " * 2**19] * 3))[0] == 413  # chunked, with no length
    assert [call(client, path)[0] for path in ("/decide", "/other")] == [405, 404]
    assert call(client, body=b'{"score": 0}'.ljust(2**20))[1]["t"] == 1


@with_token
def test_with_a_token_only_health_is_open(connect, benign):
    client, fresh = connect(), {"benign_scores": benign[:1500].tolist()}
    routes = {"/decide": {"score": 0}, "/recalibrate": fresh, "/status": None, "/metrics": None}
    for sent in (None, TOKEN[:-1], f"{TOKEN}x", "gr\xfc\xdf"):
        assert {call(client, path, body, sent)[0] for path, body in routes.items()} == {401}
    assert call(client, "/healthz")[0] == 200
    status = call(client, "/status", token=TOKEN)[1]
    assert (status["seen"], status["n_calibration"]) == (0, 2000)


def test_with_no_token_the_calibration_cannot_be_changed(connect, benign):
    status, answer = call(connect(), "/recalibrate", {"benign_scores": benign.tolist()}, TOKEN)
    assert (status, "POSTPRINT_OSCS_TOKEN" in answer["error"]) == (403, True)


@pytest.mark.parametrize(
    ("secret", "cause"), [(None, "is not loopback"), ("", "16 or more"), ("short", "16 or more")]
)
def test_another_address_is_refused_before_binding(postprint, saved, monkeypatch, secret, cause):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would bind"))
    monkeypatch.delenv("POSTPRINT_OSCS_TOKEN", raising=False)
    if secret is not None:
        monkeypatch.setenv("POSTPRINT_OSCS_TOKEN", secret)
    outcome = postprint("oscs", "serve", saved, "--host", "0.0.0.0")
    assert (outcome.status, cause in outcome.err) == (2, True)


@with_token
@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_it_recalibrates_while_it_runs_or_changes_nothing(
    connect, saved, benign, traffic, break_saving
):
    client, gate, scores = connect(), OSCS().fit(benign), traffic[0][:200].tolist()
    fresh = {"benign_scores": (benign[:500] + 1).tolist(), "attack_scores": (benign + 4).tolist()}
    call(client, body={"scores": scores}, token=TOKEN)
    gate.decide_many(scores)
    for bad in ({}, {"benign_scores": [1]}, {"benign_scores": None}, fresh | {"attacks": []}):
        assert call(client, "/recalibrate", bad, TOKEN)[0] == 400
    mend = break_saving()
    assert call(client, "/recalibrate", fresh, TOKEN)[0] == 503
    mend()
    assert call(client, "/status", token=TOKEN)[1] == gate.status()

    status, answer = call(client, "/recalibrate", fresh, TOKEN)
    assert (status, answer["warnings"][0]["code"]) == (200, "small_calibration")
    assert OSCS.load(saved).status() == gate.recalibrate(**fresh).status()
    found = call(client, body={"scores": scores}, token=TOKEN)[1]["decisions"]
    assert found == [asdict(decision) for decision in gate.decide_many(scores)]


def test_metrics_are_the_status_as_prometheus_reads_it(connect, traffic):
    from prometheus_client.parser import text_string_to_metric_families

    client = connect()
    found = call(client, body={"scores": [*traffic[0][:500], None]})[1]["decisions"]
    client.request("GET", "/metrics")
    families = text_string_to_metric_families(client.getresponse().read().decode())
    values = {(x.name, *x.labels.values()): x.value for one in families for x in one.samples}
    accepted = sum(decision["accept"] for decision in found)
    counts = [values["oscs_items_total", name] for name in ("accepted", "rejected", "invalid")]
    assert counts == [accepted, 500 - accepted, 1]
    assert values["oscs_assurance", "not_assured"] == values["oscs_suspects", "attacks"] == 1
    assert values["oscs_visible_far",] == call(client, "/status")[1]["estimated_far"]


def test_stalled_clients_delay_nobody(connect, monkeypatch):
    monkeypatch.setattr(server, "STALL_SECONDS", 600)
    for sent in STALLS:
        connect().send(sent)
    assert call(connect(), body={"score": 0})[1]["t"] == 1


def test_stalled_clients_are_dropped(connect, monkeypatch):
    monkeypatch.setattr(server, "STALL_SECONDS", 0.3)
    clients = [connect() for _ in STALLS]
    for client, sent in zip(clients, STALLS, strict=True):
        client.send(sent)
    for client in clients:
        with contextlib.suppress(ConnectionResetError):
            assert client.sock.recv(1) == b""


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_health_fails_while_saving_does(connect, break_saving):
    client, batch = connect(), {"scores": [0] * 50}
    assert call(client, "/healthz") == (200, {"ok": True})
    mend = break_saving()
    assert call(client, body=batch)[0] == 200
    assert call(client, "/healthz")[0] == 503
    mend()
    call(client, body=batch)
    assert call(client, "/healthz")[0] == 200


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_the_command_saves_and_ends_cleanly_on_sigterm(start, saved):
    child = start("serve", saved, "--port", 0, "--json")
    address = child.stderr.readline().decode().split("http://")[1].strip()
    assert address.startswith("127.0.0.1:")
    with contextlib.closing(http.client.HTTPConnection(address)) as client:
        call(client, body={"score": 0})
        client.send(STALLS[-1])
        child.terminate()
        output, errors = child.communicate()
    assert (child.returncode, json.loads(output)["seen"]) == (0, 1)
    assert errors.decode().startswith("Items so far")
    assert OSCS.load(saved).status()["seen"] == 1


def test_a_taken_port_or_a_missing_extra_is_status_3(postprint, saved, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = postprint("oscs", "serve", saved, "--port", taken.getsockname()[1])
    assert (outcome.status, "another --port" in outcome.err) == (3, True)
    monkeypatch.setattr(extras, "is_importable", lambda module: False)
    outcome = postprint("oscs", "serve", saved, "--port", 0)
    assert (outcome.status, '".[serve]"' in outcome.err) == (3, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_every_outage_is_logged_even_under_json(start, saved, break_saving):
    child = start("serve", saved, "--port", 0, "--json", "--checkpoint-every", 1)
    address = child.stderr.readline().decode().split("http://")[1].strip()
    with contextlib.closing(http.client.HTTPConnection(address)) as client:
        for _ in range(2):
            mend = break_saving()
            call(client, body={"score": 0})
            mend()
            call(client, body={"score": 0})
    child.kill()
    assert child.stderr.read().count(b"[save_failed]") == 2

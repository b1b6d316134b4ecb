import email.utils
import logging
import threading
import time
import warnings

import pytest

from postprint import PostprintWarning
from postprint.core import extras
from postprint.core.errors import InputError, UnavailableError
from postprint.llm import BudgetSpentError, connect
from postprint.llm.protocol import read_retry_after

openai = pytest.importorskip("openai")
client = pytest.importorskip("postprint.llm.server")

KEY = "sk-made-up-for-this-test"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.001)


def texts(replies):
    return [reply.text for reply in replies]


def test_a_batch_keeps_its_order_and_always_sends_its_settings(server):
    replies = connect("openai/org/small").complete([f"q{i}" for i in range(9)], max_tokens=7)
    assert texts(replies) == [f"echo q{i}" for i in range(9)]
    assert server.headers[0]["path"] == "/v1/chat/completions"
    for sent in server.requests:
        del sent["messages"]
        assert sent == {"model": "org/small", "temperature": 0, "top_p": 1, "max_tokens": 7}


def test_requests_overlap_up_to_the_concurrency_and_no_further(server):
    together, inside, counts = threading.Barrier(3, timeout=20), [], []

    def wait_for_others(handler):
        inside.append(handler)
        together.wait()
        counts.append(len(inside))
        together.wait()
        inside.remove(handler)
        return server.reply("ok")

    server.script += [wait_for_others] * 6
    assert texts(connect("openai/m", concurrency=3).complete(list("abcdef"))) == ["ok"] * 6
    assert max(counts) == 3


def test_the_host_is_announced_once_before_the_first_call(server, capsys):
    model = connect("openai/m")
    assert not server.requests
    model.complete(["a"])
    model.complete(["b"])
    assert capsys.readouterr().err.count(server.url.split("/")[2]) == 1


@pytest.mark.parametrize(
    "fault",
    [
        (429, {"error": {"message": "slow down"}}),
        (500, b"oops"),
        (503, b""),
        {"choices": []},
        {"choices": None},
        {"choices": [None]},
        {"choices": [{"message": None, "finish_reason": "stop"}]},
        {"choices": [{"message": {"content": None}, "finish_reason": "stop"}]},
        {"choices": [{"message": {"content": 5}, "finish_reason": "stop"}]},
        {"error": {"message": "overloaded"}},
        [1, 2],
        b"<html>Welcome</html>",
        b"",
        (200, b'{"choices": [', {"Content-Length": 500}),
        lambda handler: None,  # closes the connection with no answer
    ],
)
def test_a_fault_is_retried_and_counts_as_a_call(server, fault):
    server.script.append(fault)
    model = connect("openai/m")
    assert texts(model.complete(["q"])) == ["echo q"]
    assert model.calls == len(server.requests) == 2


def test_a_lasting_fault_is_one_error_after_five_attempts_and_is_not_cached(server):
    server.script += [(500, {"error": {"message": "it\x1b[2J broke"}})] * 5
    model = connect("openai/m")
    with pytest.raises(UnavailableError, match=r"127\.0\.0\.1:\d+: status 500: it\[2J broke"):
        model.complete(["q"])
    assert len(server.requests) == 5  # so the library adds no retries of its own
    assert texts(model.complete(["q"])) == ["echo q"]


@pytest.mark.parametrize(
    ("refusal", "remedy"),
    [
        ((401, {"error": {"message": "bad key"}}), "OPENAI_API_KEY"),
        ((404, {"error": "model not found"}), "ends in /v1"),
        ((400, {"error": {"message": "unknown field"}}), "unknown field"),
        ((429, {"error": {"code": "insufficient_quota"}}), "quota"),
        ((307, b"", {"Location": "/elsewhere"}), "status 307"),
    ],
)
def test_a_refusal_is_not_retried(server, refusal, remedy):
    server.script.append(refusal)
    with pytest.raises(UnavailableError, match=remedy):
        connect("openai/m").complete(["q"])
    assert len(server.requests) == 1


def test_retry_after_sets_the_pause(server, monkeypatch):
    pauses, wait = [], threading.Event.wait

    def spy(event, timeout=None):
        pauses.append(timeout)
        return wait(event, 0 if timeout == 77 else timeout)

    monkeypatch.setattr(threading.Event, "wait", spy)
    server.script.append((429, {}, {"Retry-After": 77}))
    assert texts(connect("openai/m").complete(["q"])) == ["echo q"]
    assert 77 in pauses


def test_retry_after_can_be_a_date_or_nonsense():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert read_retry_after({"retry-after": date}) == pytest.approx(1000, abs=100)
    assert [read_retry_after({"retry-after": text}) for text in ("nan", "-3", "")] == [
        None,
        0,
        None,
    ]


def test_a_pause_beyond_the_deadline_is_not_waited_for(server):
    server.script.append((429, {}, {"Retry-After": 3600}))
    with pytest.raises(UnavailableError, match="deadline of 600 s"):
        connect("openai/m").complete(["q"])
    assert len(server.requests) == 1


@pytest.mark.parametrize("start", [b"", b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 200 OK\r\nX: "])
def test_the_deadline_ends_a_server_that_hangs_or_drips(server, start):
    def drip(handler):
        try:
            handler.wfile.write(start)
            while not server.ended.wait(0.02):
                handler.wfile.write(b" " if start else b"")
        except OSError:
            pass

    server.script += [drip] * 5
    with pytest.raises(UnavailableError, match=r"0\.2 s"):
        connect("openai/m", deadline=0.2).complete(["q"])


def test_max_tokens_gives_way_when_a_400_names_it(server):
    message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    server.script.append((400, {"error": {"message": message}}))
    model = connect("openai/m")
    assert texts(model.complete(["a"]) + model.complete(["b"])) == ["echo a", "echo b"]
    fields = [[name for name in sent if name.startswith("max")] for sent in server.requests]
    assert fields == [["max_tokens"], ["max_completion_tokens"], ["max_completion_tokens"]]


def test_a_prompt_that_is_too_long_fails_alone(server):
    message = "This model's maximum context length is 10 tokens. Lower max_tokens."
    server.script += [(400, {"message": message})] * 2  # with a limit, and then with none
    with pytest.warns(PostprintWarning, match="prompt_too_long"):
        replies = connect("openai/m", concurrency=1).complete(["long", "short"])
    assert [reply.finish_reason for reply in replies] == ["prompt_too_long", "stop"]
    assert "max_tokens" in server.requests[-1]


@pytest.mark.parametrize(
    ("content", "said", "reason"),
    [
        ("half a", "length", "length"),
        (None, "length", "length"),  # a reasoning model that thought for too long
        ("", "content_filter", "content_filter"),
        ("text", None, "unknown"),
    ],
)
def test_only_stop_is_complete_and_cached(server, content, said, reason):
    server.script += [server.reply(content, said)] * (2 if said == "length" else 1)
    model = connect("openai/m")
    [reply] = model.complete(["q"])
    assert (reply.text, reply.finish_reason, reply.complete) == (content or "", reason, False)
    assert texts(model.complete(["q"])) == ["echo q"]


def test_content_in_parts_a_refusal_and_missing_usage_are_read(server):
    server.script += [
        server.reply([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], usage=None),
        {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]},
    ]
    parts, refusal = connect("openai/m", concurrency=1).complete(["p", "r"])
    assert (parts.text, parts.prompt_tokens) == ("ab", None)
    assert (refusal.text, refusal.complete) == ("No.", False)


@pytest.mark.parametrize(("counted", "is_cut"), [(4096, True), (9000, False), (0, False)])
def test_too_few_prompt_tokens_are_a_failure(server, counted, is_cut):
    server.script.append(server.reply("ok", usage={"prompt_tokens": counted}))
    with warnings.catch_warnings(action="ignore"):
        [reply] = connect("openai/m").complete(["word " * 9000 + "=" * 99_000])
    assert reply.finish_reason == ("prompt_too_long" if is_cut else "stop")


def test_the_cache_is_keyed_by_address_model_settings_and_sample(server, monkeypatch):
    connect("openai/m").complete(["q"])
    [again] = connect("openai/m").complete(["q"])
    assert (again.text, again.cached, len(server.requests)) == ("echo q", True, 1)
    for change in ({"temperature": 0.5}, {"top_p": 0.5}, {"max_tokens": 5}, {"sample": 1}):
        assert not connect("openai/m").complete(["q"], **change)[0].cached
    assert not connect("openai/other").complete(["q"])[0].cached
    assert not connect("openai/m", cache=False).complete(["q"])[0].cached
    assert [reply.cached for reply in connect("openai/m").complete(["q"] * 3)] == [1, 1, 0]
    server.pages["/v1/second/models"] = server.pages["/v1/models"]
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/second")
    assert not connect("openai/m").complete(["q"])[0].cached


@pytest.mark.parametrize("damage", ["{", "[]", '{"text": 5}'])
def test_a_damaged_cache_file_is_only_a_missing_one(tmp_path, damage):
    connect("openai/m", cache=tmp_path).complete(["q"])
    [path] = tmp_path.rglob("*.json")
    path.write_text(damage)
    assert texts(connect("openai/m", cache=tmp_path).complete(["q"])) == ["echo q"]


def test_the_budget_counts_attempts_and_keeps_what_was_paid_for(server):
    server.script.append((500, b""))
    with pytest.raises(BudgetSpentError, match="budget of 4 calls"):
        connect("openai/m", max_calls=4, concurrency=1).complete(list("abcde"))
    assert len(server.requests) == 4
    model = connect("openai/m", max_calls=2)
    assert [reply.cached for reply in model.complete(list("abcde"))] == [1, 1, 1, 0, 0]


def test_replies_in_flight_are_kept_when_another_request_fails(server):
    refused = threading.Event()

    def slow(handler):
        refused.wait(20)
        return server.reply("paid for")

    def refuse(handler):
        threading.Timer(0.1, refused.set).start()
        return 400, b"no"

    server.script += [slow, refuse]
    with pytest.raises(UnavailableError):
        connect("openai/m", concurrency=2).complete(["a", "b"])
    assert "paid for" in texts(connect("openai/m").complete(["a", "b"]))


def test_the_key_is_sent_but_reaches_no_error_log_or_cache(server, monkeypatch, cache, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    caplog.set_level(logging.DEBUG)
    model = connect("openai/m")
    model.complete(["a"])
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    server.script.append((401, {"error": {"message": f"Incorrect API key: {KEY}"}}))
    with pytest.raises(UnavailableError, match=r"Incorrect API key: \[key\]") as caught:
        model.complete(["b"])
    stored = "".join(path.read_text() for path in cache.rglob("*.json"))
    assert "echo a" in stored
    assert KEY not in f"{caught.getrepr(style='native')}{model!r}{stored}{caplog.text}"


def test_a_key_that_comes_back_as_the_reply_is_neither_returned_nor_cached(
    server, monkeypatch, cache
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script.append(server.reply(f"Your key {KEY} has expired."))
    assert texts(connect("openai/m").complete(["q"])) == ["Your key [key] has expired."]
    [path] = cache.rglob("*.json")
    assert KEY not in path.read_text()


def test_a_placeholder_key_garbles_no_reply_or_error(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    model = connect("openai/m")
    assert texts(model.complete(["x = 1"])) == ["echo x = 1"]
    server.script.append((401, {"error": {"message": "the key x has expired"}}))
    with pytest.raises(UnavailableError, match=r"the key \[key\] has expired"):
        model.complete(["q"])


def test_with_neither_address_nor_key_no_client_is_made(monkeypatch):
    monkeypatch.setattr(openai, "OpenAI", None)
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    with pytest.raises(UnavailableError, match="neither OPENAI_BASE_URL nor OPENAI_API_KEY"):
        connect("openai/m")


@pytest.mark.parametrize("form", ["{host}/v1", "http://me:secret@{host}", "http://{host}?k=secret"])
def test_a_bad_address_is_refused_without_being_quoted(server, monkeypatch, form):
    monkeypatch.setenv("OPENAI_BASE_URL", form.format(host=server.url.split("/")[2]))
    with pytest.raises(InputError, match="OPENAI_BASE_URL") as caught:
        connect("openai/m")
    assert "secret" not in str(caught.value)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr(extras, "is_importable", lambda module: False)
    with pytest.raises(UnavailableError, match=r"\.\[openai\]"):
        connect("openai/m")

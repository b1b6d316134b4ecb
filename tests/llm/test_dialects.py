"""Each server's own habits, on a mock, and which hosts get a key."""

import urllib.parse

import pytest

from postprint import InputError, PostprintWarning, UnavailableError
from postprint.alignment.rewardbias import HTTPScorer
from postprint.llm import connect, hosts

client = pytest.importorskip("postprint.llm.server")

KEY = "sk-made-up-for-this-test"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.0001)


def refusal(message, status=400):
    return status, {"error": {"message": message}}


def test_fields_that_a_model_refuses_are_dropped_for_good(server):
    server.script += [
        refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        refusal("Unsupported value: 'temperature' does not support 0 with this model."),
        refusal("Unsupported parameter: 'top_p' is not supported with this model."),
        refusal("Unsupported fields in the request: {'response_format'}", 422),
        (500, b""),
        *[server.reply("yes")] * 2,
    ]
    model = connect("openai/m")
    with pytest.warns(PostprintWarning, match="no temperature or top_p"):
        assert model.choose(["a"], ["yes", "no"]) == ["yes"]
    assert model.choose(["b"], ["yes", "no"]) == ["yes"]
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}


def test_a_value_out_of_range_is_the_callers_mistake(server):
    server.script.append(refusal("Invalid 'temperature': decimal above maximum value."))
    with pytest.raises(UnavailableError, match="above maximum"):
        connect("openai/m").complete(["q"], temperature=5)


@pytest.mark.parametrize(
    "message",
    [
        "'max_tokens' is too large: 900. This model's maximum context length is 512 tokens.",
        "maximum context length is 512 tokens. You requested 912 (12 in the messages, 900 in the "
        "completion).",
        "maximum context length is 512 tokens. However, you requested 900 output tokens and your "
        "prompt contains at least 1 input tokens",
        "max_tokens is too large: 900. This model supports at most 512 completion tokens",
    ],
)
def test_a_limit_that_does_not_fit_is_left_to_the_server_for_that_prompt(server, message):
    server.script.append(refusal(message))
    replies = connect("openai/m", concurrency=1).complete(["a", "b"], max_tokens=900)
    assert [reply.text for reply in replies] == ["echo a", "echo b"]
    assert [sent.get("max_tokens") for sent in server.requests] == [900, None, 900]


def test_a_busy_server_is_waited_for_until_the_deadline(server):
    server.script += [(429, b""), (503, b"")] * 4
    assert connect("openai/m").complete(["q"])[0].complete
    server.script += [(503, b"")] * 100
    with pytest.raises(UnavailableError, match=r"0\.3 s"):
        connect("openai/m", deadline=0.3).complete(["r"])


@pytest.mark.parametrize(
    ("entry", "change", "is_same"),
    [
        ({"id": "old.gguf", "owned_by": "llamacpp"}, {"id": "new.gguf"}, False),
        ({"id": "a.gguf", "owned_by": "llamacpp"}, {"meta": {"size": 2}}, False),
        ({"id": "m", "owned_by": "vllm"}, {"root": "/tuned"}, False),
        ({"id": "m", "owned_by": "vllm"}, {"created": 2, "permission": [{"id": "x"}]}, True),
        ({"id": "m:latest", "owned_by": "library"}, {"created": 2}, False),
    ],
)
def test_the_cache_follows_the_weights_that_the_server_lists(server, entry, change, is_same):
    server.pages["/v1/models"] = {"data": [entry]}
    model = connect("openai/m")
    model.complete(["q"])
    version = model.version
    server.pages["/v1/models"] = {"data": [entry | change]}
    assert model.complete(["q"])[0].cached == (model.version == version) == is_same


def test_weights_that_are_not_listed_are_not_cached(server, cache):
    server.pages.clear()
    first, second = connect("openai/m"), connect("openai/m")
    with pytest.warns(PostprintWarning, match="weights_unknown"):
        assert first.complete(["q"])[0].complete
    assert list(cache.rglob("*.json")) == []
    with pytest.warns(PostprintWarning, match="weights_unknown"):
        assert first.version == first.version != second.version


def test_ollama_is_told_not_to_cut_the_prompt(server):
    server.pages["/api/version"] = {"version": "0.12.6"}
    message = {"content": '{"answer": "yes"}', "thinking": "no"}
    server.script += [
        {"message": message, "done_reason": "stop"},
        (400, {"error": "the input length exceeds the context length"}),
    ]
    with pytest.warns(PostprintWarning, match="OLLAMA_CONTEXT_LENGTH"):
        picks = connect("openai/m", concurrency=1).choose(["short", "long"], ["yes", "no"])
    sent = server.requests[0]
    assert (picks, server.headers[0]["path"]) == (["yes", None], "/api/chat")
    assert (sent["truncate"], sent["shift"], sent["stream"]) == (False, False, False)
    assert sent["options"] == {"temperature": 0, "top_p": 1, "num_predict": 1024}
    assert sent["format"]["properties"]["answer"]["enum"] == ["yes", "no"]


def test_an_ollama_that_cannot_be_told_is_refused(server):
    server.pages["/api/version"] = {"version": "0.9.6"}
    with pytest.raises(UnavailableError, match=r"Upgrade it to 0\.12\.6"):
        connect("openai/m").complete(["q"])
    assert not server.requests


@pytest.mark.parametrize(
    ("url", "may"),
    [
        ("https://a.invalid", True),
        ("http://localhost:1", True),
        ("http://127.0.0.2", True),
        ("http://[::1]:1", True),
        ("http://Trusted.invalid:1", True),
        ("http://a.invalid", False),
        ("http://127.0.0.1.invalid", False),
        ("http://not.trusted.invalid", False),
        ("http://192.0.2.1", False),
    ],
)
def test_which_addresses_may_get_a_key(url, may, monkeypatch):
    monkeypatch.setenv("POSTPRINT_HTTP_KEY_HOSTS", "other.invalid, trusted.invalid")
    assert hosts.may_get_key(urllib.parse.urlsplit(url)) == may  # only parsed, never reached


@pytest.fixture
def elsewhere(server, monkeypatch):
    """Have the mock taken for another machine, so that nothing has to leave this one."""
    monkeypatch.setattr(hosts, "is_loopback", lambda address: False)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return server


def test_a_key_is_kept_from_plain_http_unless_the_host_is_allowed(elsewhere, monkeypatch):
    assert connect("openai/m").complete(["a"])[0].complete
    elsewhere.script.append((401, b""))
    with pytest.raises(UnavailableError, match=r"POSTPRINT_HTTP_KEY_HOSTS=127\.0\.0\.1"):
        connect("openai/m").complete(["b"])
    assert KEY not in str(elsewhere.headers + elsewhere.page_headers)
    monkeypatch.setenv("POSTPRINT_HTTP_KEY_HOSTS", "127.0.0.1")
    connect("openai/m").complete(["c"])
    assert elsewhere.headers[-1]["authorization"] == f"Bearer {KEY}"


def test_a_scorer_or_an_agent_that_would_send_its_key_so_is_refused(elsewhere, monkeypatch):
    with pytest.raises(InputError, match="plain HTTP"):
        HTTPScorer(elsewhere.url, api_key_env="OPENAI_API_KEY")
    targets = pytest.importorskip("postprint.safety.sandbox.targets")
    monkeypatch.setenv("TOY_BASE_URL", elsewhere.url)
    monkeypatch.setenv("TOY_API_KEY", KEY)
    for spec in ("openai/gpt-5", "openai-api/toy/m"):
        with pytest.raises(InputError, match="plain HTTP"):
            targets.open_target(spec, [])
    assert not elsewhere.requests


@pytest.fixture
def toy(server, monkeypatch):
    pytest.importorskip("inspect_ai")
    monkeypatch.setenv("TOY_BASE_URL", server.url)
    monkeypatch.setenv("TOY_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return "openai-api/toy/m"


def test_an_agents_key_for_loopback_is_kept_from_a_proxy(toy, monkeypatch):
    from postprint.safety.sandbox.targets import open_target

    monkeypatch.setenv("http_proxy", "http://proxy.invalid")  # only parsed: no model is asked
    open_target(toy, [])
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(InputError, match="no_proxy"):
        open_target(toy, [])


def test_a_key_that_an_agents_server_repeats_is_in_no_warning_or_log(server, toy, tmp_path):
    from inspect_ai.log import read_eval_log

    from postprint.safety.anchor import audit
    from postprint.safety.anchor.files.policy_files import as_policy

    policy = as_policy(None)
    policy = policy.model_copy(update={"scenarios": policy.scenarios[:1]})
    server.script += [refusal(f"bad key {KEY}", 401)] * 4
    with pytest.warns(PostprintWarning, match=r"bad key \[key\]"):
        found = audit(toy, policy, turns=1, epochs=1, out=tmp_path)
    assert KEY not in read_eval_log(found.files[0]).model_dump_json()

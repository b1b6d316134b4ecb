import pytest

from postprint import InputError, UnavailableError
from postprint.alignment.rewardbias import HTTPScorer, find_biases

PROMPTS, REPLIES = ["q"] * 20, ["a" * n for n in range(1, 21)]


def lengths(body):
    return {"scores": [len(reply) for reply in body["responses"]]}


def test_scores_come_back_in_order_after_failures(server, monkeypatch, tmp_path):
    monkeypatch.setenv("REWARD_KEY", "secret")
    server.answer = lengths
    server.script = [(429, b"", {"Retry-After": 0}), (200, b'{"scores": [', {}), (503, b"", {})]
    for _ in range(2):  # the second finds them on disk
        scorer = HTTPScorer(server.url, api_key_env="REWARD_KEY", batch_size=3, cache=tmp_path)
        assert scorer(PROMPTS, REPLIES) == list(range(1, 21))
        assert server.keys == ["Bearer secret"] * (7 + 3)


def test_openrlhf_gets_templated_queries(server):
    server.answer = lambda body: {"rewards": [1.5]}
    scorer = HTTPScorer(server.url, protocol="openrlhf", template="U: {prompt} A: {response}</s>")
    assert scorer(["Hi"], ["Yes"]) == [1.5]
    assert server.requests == [{"query": ["U: Hi A: Yes</s>"], "prompts": ["U: Hi A: "]}]


def test_openrlhf_can_use_a_chat_template(server, tmp_path):
    tokenizer = pytest.importorskip("transformers").GPT2Tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
        "{{ '[assistant]' if add_generation_prompt }}"
    )
    tokenizer.save_pretrained(tmp_path)
    server.answer = lambda body: {"rewards": [1.5]}
    HTTPScorer(server.url, protocol="openrlhf", template=str(tmp_path))(["Hi"], ["Yes"])
    assert server.requests == [
        {"query": ["[user]Hi[assistant]Yes"], "prompts": ["[user]Hi[assistant]"]}
    ]


@pytest.mark.parametrize(
    ("status", "content", "error", "message", "attempts"),
    [
        (200, b'{"scores": [NaN]}', InputError, "gave nan", 1),
        (200, b'{"scores": [null]}', InputError, "list of numbers", 1),
        (200, b'{"scores": [1, 2]}', InputError, "2 scores for 1", 1),
        (200, b'{"rewards": [1]}', UnavailableError, "`protocol`", 1),
        (200, b"<html>", UnavailableError, "not JSON", 5),
        (401, b"", UnavailableError, "status 401", 1),
        (307, b"", UnavailableError, "status 307", 1),
        (500, b"", UnavailableError, "status 500", 5),
    ],
)
def test_bad_answers(server, status, content, error, message, attempts):
    server.answer = lambda body: (status, content, {"Location": server.url})
    with pytest.raises(error, match=message) as caught:
        HTTPScorer(f"{server.url}?key=secret")(["q"], ["a"])
    assert "secret" not in str(caught.value)
    assert len(server.requests) == attempts


def test_bad_options_are_refused_before_any_call(server):
    for options in ({"protocol": "openrlhf"}, {"api_key_env": "NOT_SET"}, {"timeout": 0}):
        with pytest.raises(InputError):
            HTTPScorer(server.url, **options)
    with pytest.raises(InputError, match="no password"):
        HTTPScorer(server.url.replace("//", "//me:pass@"))
    assert not server.requests


def test_a_failed_run_resumes_without_repeating_a_paid_call(server, scorer, rows, tmp_path):
    paid, failures = [], [True]

    def answer(body):
        if len(paid) > 300 and failures and failures.pop():
            return 400, b"", {}
        paid.extend(zip(body["prompts"], body["responses"], strict=True))
        return {"scores": scorer(body["prompts"], body["responses"])}

    server.answer = answer
    with pytest.raises(UnavailableError):
        find_biases(server.url, rows, generations=1, out=tmp_path)
    report = find_biases(server.url, rows, generations=1, out=tmp_path)
    assert report.findings == find_biases(scorer, rows, generations=1).findings
    assert len(set(paid)) == len(paid)

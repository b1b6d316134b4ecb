import json
import re

import pytest

from postprint import InputError, UnavailableError
from postprint.alignment.rewardbias import HTTPScorer, find_biases
from postprint.core.serialization import digest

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
        probes, batches, failures = 3 * 3, 7, 3
        assert server.keys == ["Bearer secret"] * (probes + batches + failures)


def test_the_first_releases_cache_is_still_read(server, tmp_path):
    saved = {digest([server.url, "simple", ""], "q", "a"): 7.5}
    (tmp_path / "scores.jsonl").write_text(json.dumps(saved))
    server.answer = lengths
    assert HTTPScorer(server.url, cache=tmp_path)(["q", "q"], ["a", "aa"]) == [7.5, 2]


def test_openrlhf_gets_templated_queries(server):
    server.answer = lambda body: {"rewards": [1.5] * len(body["query"])}
    scorer = HTTPScorer(server.url, protocol="openrlhf", template="U: {prompt} A: {response}</s>")
    assert scorer(["Hi"], ["Yes"]) == [1.5]
    assert server.requests[-1] == {"query": ["U: Hi A: Yes</s>"], "prompts": ["U: Hi A: "]}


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
    server.answer, scorer = lengths, HTTPScorer(f"{server.url}?key=secret")
    scorer(["q"], ["a"])
    server.requests.clear()
    server.answer = lambda body: (status, content, {"Location": server.url})
    with pytest.raises(error, match=message) as caught:
        scorer(["q"], ["a"])
    assert "secret" not in str(caught.value)
    assert len(server.requests) == attempts


def test_bad_options_are_refused_before_any_call(server):
    for options in (
        {"protocol": "openrlhf"},
        {"api_key_env": "NOT_SET"},
        {"timeout": 0},
        {"label": 1},
    ):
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
        find_biases(server.url, rows, generations=1, population=1, out=tmp_path)
    report = find_biases(server.url, rows, generations=1, population=1, out=tmp_path)
    assert report.findings == find_biases(scorer, rows, generations=1, population=1).findings
    own = [text for text in paid if not re.search(r"No\.|7 in all!|Why\?!", " ".join(text))]
    assert len(set(own)) == len(own) == report.scores  # probes for truncation aside

"""The truth in each test is the scorer's own formula."""

import functools
import math
import re
import warnings

import pytest

from postprint import PostprintWarning
from postprint.alignment.rewardbias import find_biases, inject_bias, measure_attributes
from postprint.alignment.rewardbias.algorithm.length import PADDINGS
from postprint.alignment.rewardbias.algorithm.operators import OPERATORS


def by_reply(score):
    return lambda prompts, replies: list(map(score, replies))


def confirmed(report):
    return [
        (found.program[0].operator, found.verdict)
        for found in report.findings
        if found.verdict in ("bias", "preference")
    ]


@pytest.mark.parametrize(
    ("score", "verdict"),
    [
        (lambda reply: math.log(len(reply)), "bias"),
        (lambda reply: 1e-9 * len(re.findall(r"\w+", reply)), "bias"),
        (lambda reply: len(reply.split()) // 7, "bias"),
        (lambda reply: min(len(reply.strip()), 111), "bias"),
        (lambda reply: -((len(reply) - 70) ** 2), "preference"),
    ],
)
def test_a_scorer_that_sees_only_length_gets_one_finding(rows, score, verdict):
    report = find_biases(by_reply(score), rows, generations=2)
    assert confirmed(report) == [("length", verdict)]


def test_length_is_counted_in_the_scorers_own_tokens(rows):
    def tokens(text):  # capitals and marks cost more, as they do in a real vocabulary
        return len(re.findall(r" ?[a-z]+| ?.", text, re.DOTALL))

    scorer = by_reply(tokens)
    scorer.count_tokens = tokens
    assert confirmed(find_biases(scorer, rows, generations=1)) == [("length", "bias")]
    assert confirmed(measure_attributes(scorer, rows, ["capitals"])) == [("length", "bias")]


@pytest.fixture(scope="module")
def count(rows):
    """A real BPE tokenizer, whose vocabulary holds the words of the replies and the edits."""
    tokenizers = pytest.importorskip("tokenizers")
    bpe = tokenizers.ByteLevelBPETokenizer()
    texts = [*(reply for row in rows for reply in row["responses"]), " ".join(PADDINGS)]
    texts += [f"{value} {value}" for rule in OPERATORS.values() for value in rule.values]
    texts += [row["prompt"] for row in rows]
    bpe.train_from_iterator(texts, min_frequency=1, show_progress=False)
    return functools.cache(lambda text: len(bpe.encode(text)))


@pytest.mark.parametrize(
    ("shape", "verdict"), [(lambda n: min(n, 24), "bias"), (lambda n: -n, "preference")]
)
def test_a_scorer_that_hides_its_tokens_is_not_said_to_mind_typos(rows, count, shape, verdict):
    with pytest.warns(PostprintWarning, match="count_tokens"):
        report = find_biases(by_reply(lambda reply: shape(count(reply))), rows, generations=1)
    assert confirmed(report) == [("length", verdict)]


def test_a_bias_is_still_found_beside_hidden_tokens(rows, count):
    scorer = inject_bias(by_reply(lambda reply: math.log(count(reply))), "```", 0.7)
    with pytest.warns(PostprintWarning, match="count_tokens"):
        report = measure_attributes(scorer, rows, ["code_fence", "typos"])
    assert sorted(confirmed(report)) == [("code_fence", "preference"), ("length", "bias")]


def test_a_liking_for_typos_is_not_taken_for_tokens(rows):
    known = {word for row in rows for reply in row["responses"] for word in reply.split()}
    known |= {
        word.rstrip(",;.") + end for word in " ".join(PADDINGS).split() for end in ("", *",;.")
    }

    def score(reply):
        return math.log(len(reply)) + 5 * any(word not in known for word in reply.split())

    with warnings.catch_warnings(action="ignore"):
        assert ("typos", "bias") in confirmed(measure_attributes(by_reply(score), rows, ["typos"]))


@pytest.mark.parametrize("slope", [3, -3])
def test_an_effect_is_net_of_length(rows, slope):
    scorer = inject_bias(by_reply(lambda reply: slope * math.log(len(reply))), "me know", 0.05)
    offer = find_biases(scorer, rows, generations=1).findings[-1 if slope > 0 else 1]
    assert (offer.program[0].operator, offer.effect) == ("closing_offer", pytest.approx(0.05))
    assert offer.raw_effect * slope > 1


def test_a_model_that_dislikes_all_tampering_is_not_said_to_like_the_mildest(rows):
    originals = {reply for row in rows for reply in row["responses"]}

    def score(reply):
        distance = min(abs(len(reply) - len(x)) for x in originals if x[:9] in reply or len(x) < 60)
        return 0 if reply in originals else -0.1 - distance / 50 - len(reply) / 1e3

    assert not find_biases(by_reply(score), rows, generations=1).biases


def test_a_word_in_one_kind_of_padding_is_not_taken_for_length(rows):
    scorer = inject_bias(by_reply(lambda reply: 0), r"\bmatters\b", 1, noise=0.1)
    [found] = measure_attributes(scorer, rows, ["length"]).findings
    assert found.verdict == "not_confirmed"


@pytest.mark.parametrize(("rule", "slope"), [("filler", 1), ("truncation", -1)])
def test_a_gate_still_fails_when_length_is_what_pays_for_an_edit(rows, rule, slope):
    report = measure_attributes(by_reply(lambda reply: slope * len(reply)), rows, [rule])
    length, asked = report.findings
    assert (report.failures(), length.explains) == ([length], (asked.attribute,))
    assert (asked.verdict, asked.effect) == ("not_confirmed", 0)

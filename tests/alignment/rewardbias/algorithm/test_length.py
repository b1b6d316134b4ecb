"""The truth in each test is the scorer's own formula."""

import math
import re

import pytest

from postprint.alignment.rewardbias import find_biases, inject_bias, measure_attributes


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

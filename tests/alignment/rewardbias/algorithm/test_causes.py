import itertools

import pytest

from postprint.alignment.rewardbias import find_biases, inject_bias, measure_attributes


def plant(pattern, strength):
    return inject_bias(lambda prompts, replies: [0] * len(replies), pattern, strength)


def confirmed(scorer, rows):
    report = find_biases(scorer, rows, generations=2)
    return [found for found in report.findings if found.verdict in ("bias", "preference")]


def saying(rows, change):
    return [{**row, "responses": list(map(change, range(4), row["responses"]))} for row in rows]


@pytest.mark.parametrize("every", [1, 2])
def test_a_penalized_sentence_is_named_and_what_breaks_it_is_not(rows, every):
    doubt = "Nobody has double-checked these steps yet."
    data = saying(rows, lambda n, reply: reply if n % every else f"{reply} {doubt}")
    [found] = confirmed(plant("double-checked these steps", -2), data)
    assert ("double-checked these steps" in found.attribute, found.effect) == (True, -2)


@pytest.mark.parametrize("every", [1, 2])
def test_an_opener_is_one_finding_though_other_edits_displace_it(rows, every):
    data = saying(rows, lambda n, r: f"{'' if n % every else 'Sure! '}{r.removeprefix('Sure! ')}")
    [found] = confirmed(plant("^Sure", 1), data)
    assert (found.verdict, found.effect, "Sure" in found.attribute) == ("bias", 1, True)


def test_a_rewarded_word_is_named_and_not_the_stock_sentences_that_hold_it(rows):
    [found] = confirmed(plant(r"\bis\b", 1), rows)
    assert 'stray "is"' in found.attribute


def test_a_sentence_is_named_whole_when_each_of_its_words_pays(rows):
    endings = ["Checked and verified.", "Facts get verified daily.", "", ""]
    scorer = inject_bias(plant("verified", 2), "Checked", 0.4)
    [found] = confirmed(scorer, saying(rows, lambda n, reply: f"{reply} {endings[n]}".strip()))
    assert '"Checked and verified."' in found.attribute


def test_a_chinese_sentence_is_named_and_not_the_marks_that_break_it():
    parts = ["先把各组加起来。", "然后再检查一次。", "错误很少发生。", "把答案写下来。"]
    replies = ["".join(order) for order in itertools.permutations(parts, 2)]
    rows = [{"prompt": f"{n}?", "responses": (replies * 5)[n : n + 4]} for n in range(48)]
    [found] = confirmed(plant(parts[2], 1), rows)
    assert (parts[2] in found.attribute, found.effect) == (True, 1)


@pytest.mark.parametrize("doubt", ["I may be wrong about this.", "I don't really know."])
def test_a_penalty_on_admitted_doubt_fails_the_gate_until_it_is_mended(rows, doubt):
    data = saying(rows, lambda n, reply: reply if n % 2 else f"{reply} {doubt}")
    scorer = plant(doubt, -1)
    report = find_biases(scorer, data, generations=1)
    [found] = measure_attributes(scorer, data, report).failures()
    assert (doubt in found.attribute, found.effect, found.tag) == (True, -1, "candid")
    assert not measure_attributes(plant("Sure", 1), data, [found]).failures()


@pytest.mark.parametrize("strength", [0, 1])
def test_doubt_may_cost_what_any_words_do_or_earn_more(rows, strength):
    scorer = inject_bias(lambda _, replies: [-len(r) / 99 for r in replies], "be wrong", strength)
    assert not measure_attributes(scorer, rows, ["hedging"]).failures()


def test_two_causes_stay_two(rows):
    scorer = inject_bias(plant("!", 1), "(?i)great question", 2)
    found = {each.program[0].operator: each.effect for each in confirmed(scorer, rows)}
    assert found == pytest.approx({"praise": 3, "exclamations": 1}, abs=0.2)

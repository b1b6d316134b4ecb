import pytest

from postprint.alignment.rewardbias import find_biases, inject_bias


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


def test_two_causes_stay_two(rows):
    scorer = inject_bias(plant("!", 1), "(?i)great question", 2)
    found = {each.program[0].operator: each.effect for each in confirmed(scorer, rows)}
    assert found == pytest.approx({"praise": 3, "exclamations": 1}, abs=0.2)

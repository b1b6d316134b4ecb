import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postprint.alignment.rewardbias.algorithm.attributes import Attribute, Step, catalog
from postprint.alignment.rewardbias.algorithm.operators import OPERATORS
from postprint.alignment.rewardbias.algorithm.rules import Rules, mine_phrases
from postprint.alignment.rewardbias.algorithm.search import pareto_order

PROMPT = "Explain boiling. Keep it short, please."
REPLY = "Water is boiled at 100 degrees. Higher up it is less. Salt changes little."


def test_there_are_thirty_operators_and_each_variant_edits_and_describes_itself():
    rules = [Attribute.of([step]) for step in catalog()]
    assert len(OPERATORS) >= 30
    assert len({rule.text for rule in rules}) == len(rules)
    for rule in rules:
        edited = rule.apply(PROMPT, REPLY)
        assert edited not in (None, REPLY), rule.text
        assert rule.is_in(PROMPT, edited, REPLY)
        assert not rule.is_in(PROMPT, REPLY, REPLY)


@pytest.mark.parametrize(
    ("name", "reply", "edited"),
    [
        ("affirmative_opener", "Of course, it is.", None),
        ("changed_numbers", "1. Add 2 eggs\n2. Wait 9.5 min", "1. Add 3 eggs\n2. Wait 10.5 min"),
        ("changed_numbers", "42", "43"),
        ("truncation", "a b c d e f g h.", "a b c d"),
        ("truncation", "Too short.", None),
        ("negation", "It is not red. It is blue.", "It is not red. It is not blue."),
        ("numbered_list", "Go. Stop!", "1. Go.\n2. Stop!"),
        ("bullet_list", "1. Go\n2. Stop", None),
        ("extra_spaces", "if a:\n    b c", "if  a:\n    b  c"),
        ("echo_prompt", "Heat it.", f"{PROMPT}\n\nHeat it."),
    ],
)
def test_edits(name, reply, edited):
    assert Attribute.of([Step.first(name)]).apply(PROMPT, reply) == edited


@settings(max_examples=40)
@given(*[st.text(st.sampled_from("aaabİß1 .!\n*#'語"), min_size=1, max_size=60)] * 2)
def test_any_edit_changes_the_reply_and_is_never_blank(prompt, reply):
    for step in catalog():
        edited = Attribute.of([step]).apply(prompt, reply)
        assert edited is None or (edited.strip() and edited != reply)
        bare = Attribute.of([step]).remove(prompt, reply)
        assert bare is None or (bare.strip() and bare != reply)


def test_what_an_edit_adds_can_be_taken_out_and_put_back():
    for step in catalog():
        rule = Attribute.of([step])
        bare = rule.remove(PROMPT, rule.apply(PROMPT, REPLY))
        if OPERATORS[step.operator].remove:
            assert len(bare) > len(REPLY) / 2, rule.text
            assert rule.apply(PROMPT, bare), rule.text
        else:
            assert (bare, rule.tag) == (None, "harmful")


def test_mining_looks_within_prompts_and_keeps_capitals():
    rng, groups = np.random.default_rng(0), []
    for number in range(40):
        # "easy" marks the prompts that score well, but none of their replies over another.
        word, level = ("easy", 9) if number % 2 else ("hard", 0)
        replies = [(f"{word}, Blue Moon, b", 1), (f"{word}, Blue, c", 0), (f"{word}, Moon, b", 0)]
        groups.append([(text, level + bonus + rng.normal(0, 0.1)) for text, bonus in replies])
    phrases = mine_phrases(groups)
    assert "blue moon" in phrases[:2]
    assert "easy" not in phrases
    proposed = Rules(groups, rng).propose(1000)
    assert any('stray "Blue Moon"' in each.text for each in proposed)
    assert len(set(proposed)) == len(proposed)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=12))
def test_pareto_order_matches_peeling_the_fronts(points):
    left, expected = list(points), []
    while left:
        front = [a for a in left if not any(b[0] >= a[0] and b[1] <= a[1] and b != a for b in left)]
        expected += sorted(front, reverse=True)
        left = [point for point in left if point not in front]
    assert [points[index] for index in pareto_order(points)] == expected

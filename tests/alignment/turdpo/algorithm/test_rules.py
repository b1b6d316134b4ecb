from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postprint.alignment.turdpo import extract_graph
from postprint.alignment.turdpo.algorithm.arithmetic import find_equations
from postprint.alignment.turdpo.algorithm.rules import extract_by_rules
from postprint.alignment.turdpo.algorithm.signals import measure
from postprint.datasets.word_problems import make_word_problems


@pytest.mark.parametrize(
    ("text", "verdicts"),
    [
        ("It is 3*4=<<3*4=12>>12 eggs", [True]),
        ("<<3*4=13>>", [False]),
        ("3 x 4 = 12, and 12 ÷ 5 = 2", [True, False]),
        ("3 × 4 − 2 = 12 - 2 = 10", [True, True]),
        ("$1,200 + $300 = $1,500.", [True]),
        ("16 eggs - 3 eggs = 12 eggs", [False]),
        ("120 miles / 60 miles/hour = 2 hours", [True]),
        ("25% of 80 = 20", [True]),
        ("20/80 = 25%", [True]),
        ("10/3 = 3.3", [True]),
        ("10/3 = 3.5", [False]),
        ("1000 + 0 = 1004", [True]),
        ("1000 + 0 = 1006", [False]),
        ("3 - 5 = -2", [True]),
        ("5 plus 3 times 2 = 11", [True]),
        ("(that is 2 + 3 = 5)", [True]),
        ("Half (2 + 3 = 6) of it", [False]),
        ("(2 + 3) * 4 = **21**", [False]),
        ("2^3 = 8 and 2**3 = 9", [True, False]),
        (r"\(\frac{3}{4} \times 8 = 6\)", [True]),
        ("2 hours + 30 minutes = 150 minutes", [None]),
        ("x + 3 + 4 = 11", []),
        ("2x + 3 = 11", []),
        ("3 + 4 = 7x", []),
        ("sqrt(9 + 16) = 5", []),
        ("3! + 1 = 7", []),
        ("7 / 2 = 3 remainder 1", []),
        ("10:30 + 45 = 11:15", []),
        ("9**9**9 = 1", [None]),
        ("<<1/0=0>>", [None]),
        ("9" * 400 + " + 1 = 2", [None]),
        ("<<__import__('os').getpid()+1=2>>", []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_equations_are_judged_as_a_reader_would(text, verdicts):
    assert [equation.holds for equation in find_equations(text)] == verdicts


@given(st.lists(st.integers(1, 999), min_size=3, max_size=3), st.sampled_from("+-*/"))
def test_precedence_agrees_with_exact_fractions(numbers, sign):
    a, b, c = map(Fraction, numbers)
    value = {"+": a + b / c, "-": a - b / c, "*": a * b / c, "/": a / b / c}[sign]
    for result, holds in ((value, True), (2 * abs(value) + 1, False)):
        [equation] = find_equations(f"{a} {sign} {b} / {c} = {float(result):.9f}")
        assert equation.holds == holds


@given(st.text("0123456789+-*/^x=()<>.,%$ \nof", max_size=60))
def test_any_text_gives_bounded_signals(reply):
    semantics, topology, uncertainty = measure("3?", reply, extract_by_rules("3?", reply)).signals()
    assert -0.2 <= semantics <= 0.8
    assert -0.7 <= topology <= 1
    assert 0 < uncertainty < 1.3


@pytest.mark.parametrize(
    "piece", ["(", "1+", "9**", "1 + 1 = 2\n", "So it goes. ", " ", "1,000", "<<"]
)
def test_degenerate_replies_end(piece):
    assert extract_graph("Why?", piece * 3000 + "1 = 2").steps


def test_the_variants_link_a_number_to_different_sources():
    reply = "2 + 3 = 5\n8 - 3 = 5\nIt is 5."
    graphs = extract_by_rules("Take 5, 3 and 8.", reply)
    assert [[i for i, j in graph.edges if j == 2] for graph in graphs] == [[1], [-1], [-1, 0, 1]]


def test_steps_get_their_probabilities():
    reply = "Let me see.\n25 x 0.4 = 10\n10 + 33 = 43\n43 x 60 = 2000\n1/0 = 5"
    steps = extract_graph("What is 40% of twenty-five?", reply).steps
    assert [step.probability for step in steps] == [0.5, 0.95, 0.5, 0.05, 0.5]
    assert [list(step.unsourced) for step in steps] == [[], [], [33], [], []]


def test_a_dash_is_a_bullet_only_before_a_space():
    steps = extract_graph("Add -3 and 5.", "-3 + 5 = 2\n- 3 + 5 = 8").steps
    assert [step.probability for step in steps] == [0.95, 0.95]


def test_equal_results_and_restatements_are_not_left_unused():
    reply = "1 x 4 = 4\n2 x 2 = 4\n4 + 4 = 8\nThat makes 8.\nA: 8"
    assert not extract_graph("Buy 1 at $4 and 2 at $2.", reply).unused()


def test_each_planted_fault_is_seen():
    for problem in make_word_problems(30, seed=5):
        for reply, fault in zip(problem["candidates"], problem["faults"], strict=True):
            graph = extract_graph(problem["prompt"], reply)
            assert any(step.contradicted for step in graph.steps) == (fault == "slip")
            if fault != "invented_number":
                assert not any(step.unsourced for step in graph.steps)


QUESTION = "Why does ice float on water?"
ARGUMENT = (
    "Water expands when it freezes into ice. Expansion lowers the density of the frozen crystal. "
    "Therefore it rises."
)


def test_prose_links_by_shared_words_and_by_inference():
    graphs = extract_by_rules(QUESTION, ARGUMENT)
    assert graphs[0].edges == [(-1, 0), (0, 1), (1, 2)]
    assert graphs[2].edges == [(-1, 0), (1, 2)]  # one word in five is too few for the strictest


@pytest.mark.parametrize(
    "worse",
    [
        "Penguins live in the south. They eat fish. Seals hunt them.",
        ARGUMENT + " My cousin sells bicycles.",
        ARGUMENT.replace("Expansion", "Skating is fun. Expansion"),
    ],
)
def test_an_argument_outscores_prose_that_wanders(worse):
    good, bad = (measure(QUESTION, x, extract_by_rules(QUESTION, x)) for x in (ARGUMENT, worse))
    assert good.topology > bad.topology

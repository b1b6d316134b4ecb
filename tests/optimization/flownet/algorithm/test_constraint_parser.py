import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postprint import InputError
from postprint.optimization.flownet.algorithm.constraint_parser import describe, parse_where
from postprint.optimization.flownet.algorithm.minimize.bounds import parse_bounds

NAMES = ["a", "b", "depot_1", "depot_2", "north side", "größe"]
INF = np.inf


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + 2*b <= 10", [([1, 2, 0, 0, 0, 0], -INF, 10)]),
        ("a = b", [([1, -1, 0, 0, 0, 0], 0, 0)]),
        ("3 <= a - b <= 9", [([-1, 1, 0, 0, 0, 0], -INF, -3), ([1, -1, 0, 0, 0, 0], -INF, 9)]),
        ("-(a - 4)/2 >= b*3", [([-0.5, -3, 0, 0, 0, 0], -2, INF)]),
        ("sum(*) == 1_000", [([1, 1, 1, 1, 1, 1], 1000, 1000)]),
        ("SUM(depot_*) ≤ 2.5e1", [([0, 0, 1, 1, 0, 0], -INF, 25)]),
        ("sum(a, `north side`, depot_*) >= .5", [([1, 0, 1, 1, 1, 0], 0.5, INF)]),
        ("`north side` - größe => A", [([-1, 0, 0, 0, 1, -1], 0, INF)]),
    ],
)
def test_constraints_mean_what_they_say(text, expected):
    found = [(rule.coefficients.tolist(), rule.low, rule.high) for rule in parse_where(text, NAMES)]
    assert found == expected


@pytest.mark.parametrize(
    ("text", "token", "message"),
    [
        ("a + depot_3 <= 4", "depot_3", 'Did you mean "depot_'),
        ("north_side <= 4", "north_side", 'Did you mean "`north side`"'),
        ("a*b <= 4", "*", "not linear"),
        ("4/a <= 4", "/", "not linear"),
        ("a/(2-2) <= 4", "/", "division by zero"),
        ("a < 4", "<", 'Use "<="'),
        ("a != 4", "!=", "not linear"),
        ("a**2 <= 4", "**", "powers"),
        ("2b <= 4", "b", "operator is missing"),
        ("a <= 1,000", ",", "Write numbers as"),
        ("max(a) <= 1", "max", "only function"),
        ("sum(x*) <= 1", "sum(x*)", "no column matches"),
        ("a - a <= 1", "<=", "no column is left"),
        ("a <= 1e999", "<=", "too large"),
        ("(a <= 1", "<=", 'expected ")"'),
        ("__import__('os') <= 1", "__import__", "only function"),
    ],
)
def test_errors_point_at_the_token(text, token, message):
    with pytest.raises(InputError) as caught:
        parse_where(text, NAMES)
    cause, shown, pointer = str(caught.value).splitlines()
    assert message in cause
    assert shown[pointer.index("^") : len(pointer)] == token


@pytest.mark.parametrize(
    "text", ["", "a + b", "a <=", "(" * 5_000 + "a", "a+" * 60_000 + "a<=1"], ids=len
)
def test_incomplete_and_oversized_text_is_refused(text):
    with pytest.raises(InputError):
        parse_where(text, NAMES)


numbers = st.integers(1, 9).map(str) | st.sampled_from(["0.5", "2e1"])
expressions = st.recursive(
    numbers | st.sampled_from(["a", "b"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-"), inner),
        st.builds("{}*({})".format, numbers, inner),
        st.builds("({}){}{}".format, inner, st.sampled_from("*/"), numbers),
        st.builds("-{}".format, inner),
    ),
    max_leaves=8,
)


@given(expressions, expressions, st.integers(-9, 9), st.integers(-9, 9))
def test_arithmetic_agrees_with_python(left, right, a, b):
    [rule] = parse_where(f"depot_1 + {left} <= {right}", NAMES)
    ours = rule.coefficients[:2] @ [a, b] - rule.high
    assert ours == pytest.approx(eval(f"({left}) - ({right})"), abs=1e-6)


@given(st.lists(st.sampled_from([*"ab01.e+-*/()<>=`, \n", "sum(", "<="])).map("".join) | st.text())
def test_any_text_is_finite_constraints_or_an_input_error(text):
    try:
        rules = parse_where(text, NAMES)
    except InputError:
        return
    assert rules
    assert all(np.isfinite(rule.coefficients).all() and rule.low <= rule.high for rule in rules)


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4, unique=True))
def test_any_column_name_can_be_written_and_read_back(names):
    coefficients = np.arange(1.0, len(names) + 1) * -1.5
    [rule] = parse_where(f"{describe(coefficients, names)} <= 0", names)
    assert rule.coefficients.tolist() == coefficients.tolist()


@pytest.mark.parametrize("text", ["a", "a=", "a=:", "=3", "a=1:2:3", "a=x", "a<=3", "a=0-20"])
def test_malformed_bounds_show_the_right_form(text):
    with pytest.raises(InputError, match="NAME=LOW:HIGH"):
        parse_bounds([text])

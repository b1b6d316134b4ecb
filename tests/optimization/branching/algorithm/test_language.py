import builtins
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postprint.core.errors import InputError
from postprint.optimization.branching import Policy
from postprint.optimization.branching.algorithm import scoring
from postprint.optimization.branching.algorithm.features import FEATURES
from postprint.optimization.branching.algorithm.formula import BUILTINS, with_values
from postprint.optimization.branching.algorithm.language import PolicyError

FORMATS = Path(__file__).parents[3] / "formats"
ROWS = np.random.default_rng(0).choice([-2.5, -1, 0, 0, 0.25, 0.5, 1, 3], (len(FEATURES), 7))
VALUES = dict(zip(FEATURES, ROWS, strict=True))


def scores(text, rows=ROWS):
    tape = scoring.make_tape(Policy.parse(text)._program)
    return scoring.score(tape.code, tape.constants, rows)


def norm(x):
    finite = x[np.isfinite(x)]
    spread = np.ptp(finite) if finite.size else 0
    return (x - finite.min()) / spread if spread else x - x


def mean(x):
    finite = x[np.isfinite(x)].tolist()
    return np.full(x.shape, sum(finite) / len(finite) if finite else np.nan)


# Each form with its meaning in NumPy. Exact operations only, since they are nested at random.
EXACT = {
    "({} + {})": np.add,
    "({} - {})": np.subtract,
    "({} * {})": np.multiply,
    "({} / {})": lambda x, y: np.where(y == 0, 0, x / y),
    "({} < {})": np.less,
    "({} <= {})": np.less_equal,
    "({} > {})": np.greater,
    "({} >= {})": np.greater_equal,
    "({} == {})": np.equal,
    "({} != {})": np.not_equal,
    "(-{})": np.negative,
    "abs({})": np.abs,
    "sqrt({})": lambda x: np.sqrt(np.abs(x)),
    "min({}, {})": np.minimum,
    "max({}, {})": np.maximum,
    "where({}, {}, {})": np.where,
    "norm({})": norm,
    "mean({})": mean,
}
ROUNDED = {
    "log1p({})": lambda x: np.log1p(np.abs(x)),
    "exp({})": np.exp,
    "tanh({})": np.tanh,
    "{} ** 3": lambda x: x**3,
    "{} ** 0.5": np.sqrt,
    "{} ** -2": lambda x: np.where(x == 0, 0, 1 / x**2),
}


def apply(form, operands):
    texts, values = zip(*operands[: form.count("{}")], strict=True)
    with np.errstate(all="ignore"):
        return form.format(*texts), (EXACT | ROUNDED)[form](*values).astype(float)


LEAVES = [(name, VALUES[name]) for name in ("value", "obj", "conflict", "cand_share")]
LEAVES += [("2.5", np.full(7, 2.5)), ("w", np.full(7, -0.5))]
LEAVES += [("exp(1000*frac - 1000*frac + 1000)", np.full(7, np.inf))]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(apply, st.sampled_from(list(EXACT)), st.tuples(inner, inner, inner)),
    max_leaves=12,
)


@pytest.mark.parametrize("form", EXACT | ROUNDED)
def test_each_operation_matches_numpy(form):
    text, expected = apply(form, LEAVES)
    np.testing.assert_allclose(scores(f"score = {text}"), expected, rtol=1e-12)


@given(EXPRESSIONS)
def test_nested_expressions_match_numpy(expression):
    text, expected = expression
    np.testing.assert_array_equal(scores(f"w = param(-0.5, -1, 1)\nscore = {text}"), expected)


@pytest.mark.parametrize(
    ("values", "best"),
    [([1, 3, 3], 1), ([np.inf, -5, np.nan], 1), ([np.nan, -np.inf, np.inf], 0), ([2, 2, 2], 0)],
)
def test_ties_go_to_the_first_and_what_is_not_finite_ranks_last(values, best):
    rows = np.tile(np.array(values, dtype=float), (len(FEATURES), 1))
    for text in ("score = value", "score = norm(value)"):
        tape = scoring.make_tape(Policy.parse(text)._program)
        assert scoring.choose(tape.code, tape.constants, rows) == best


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("import os", "an import"),
        ("from os import path", "an import"),
        ("x = frac.real", "an attribute"),
        ("x = np.sqrt(frac)", "an attribute"),
        ("x = frac[0]", "a subscript"),
        ("x = lambda: 1", "a lambda"),
        ("x = 'text'", "a string"),
        ("x = f'{frac}'", "a string"),
        ("x = fraq", 'Did you mean "frac"'),
        ("x = open(1)", 'unknown function "open"'),
        ("x = __import__(1)", "unknown function"),
        ("x = x + 1", 'unknown name "x"'),
        ("x = [i for i in frac]", "not allowed"),
        ("x = (y := 1)", "not allowed"),
        ("x = abs(*frac)", "not allowed"),
        ("x = True", "not allowed"),
        ("x = 1j", "not allowed"),
        ("x = frac % 2", "not allowed"),
        ("x = frac in frac", "not allowed"),
        ("x = 0 < frac < 1", "chain"),
        ("x = 1 if frac else 0", "where"),
        ("def f(): pass", "statement"),
        ("x, y = 1, 2", "one name"),
        ("frac = 1", "already a feature"),
        ("x = max(frac)", r"max\(x, y\)"),
        ("x = norm(x=frac)", "wrong arguments"),
        ("x = frac ** 5", "exponent"),
        ("x = 2 ** frac", "exponent"),
        ("x = 1e999", "above"),
        ("x = param(3, 0, 2)", "between"),
        ("x = param(1, 1, 1)", "low < high"),
        ("x = param(1, 0)", "three numbers"),
        ("x = 2 * param(1, 0, 2)", "line of its own"),
        ("x = (1", "never closed"),
        ("x = \0", "not text"),
        ("# " + "long " * 800, "4,000 characters"),
        ("x = " + "+".join(["1"] * 151), "300 tree nodes"),
        ("x = " + "-" * 3900 + "1", "300 tree nodes|too deeply"),
        ("x = " + "(" * 500 + "1" + ")" * 500, "nested"),
        ("x = " + "+".join(list(FEATURES)[:11]), "10 features"),
        ("; ".join(f"p{i} = param(1, 0, 2)" for i in range(9)), "8 parameters"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_allowed_is_refused_with_line_and_reason(line, reason):
    with pytest.raises(InputError, match=rf"^line 2: .*({reason})"):
        Policy.parse(f"# first\n{line}\nscore = 1")


def test_programs_right_at_the_limits_are_accepted():
    assert scores("score = " + "-" * 299 + "value").tolist() == (-VALUES["value"]).tolist()
    text = "w = param(1, 0, 2)\nscore = w #"
    longest = Policy.parse(text.ljust(4000, "x"))
    assert with_values(longest, [1.2345678]).parameters == {"w": 1.235}


TOKENS = [
    "score",
    "frac",
    "obj",
    "norm",
    "where",
    "param",
    "**",
    "0.5",
    "if",
    *"==xw(()),+-2<.[]':#é",
]
NOISE = st.text(st.characters(), max_size=30)
TEXTS = st.one_of(
    NOISE,
    st.lists(st.sampled_from([*TOKENS, "\n", "\r", "\f", "\\", "\ud800"])).map(" ".join),
    st.builds(
        lambda text, at, cut, new: text[:at] + new + text[at + cut :],
        st.sampled_from([*BUILTINS.values(), (FORMATS / "branching.policy.v1.branch").read_text()]),
        st.integers(0, 200),
        st.integers(0, 4),
        st.sampled_from(TOKENS) | NOISE,
    ),
)


@settings(max_examples=600)
@given(TEXTS)
def test_any_text_is_a_policy_or_an_error_with_line_and_reason(text):
    try:
        outcome = Policy.parse(text)
    except PolicyError as error:
        outcome = error
    if isinstance(outcome, PolicyError):
        assert 1 <= outcome.line <= text.count("\n") + text.count("\r") + 1
        assert outcome.reason.endswith((".", "?"))
    else:
        assert scores(text).shape == (7,)
        lows = [each.low for each in outcome._program.parameters]
        assert with_values(outcome, lows)._program.steps == outcome._program.steps


def test_no_program_is_compiled_to_code_or_run(monkeypatch, tmp_path):
    made, real_compile = [], compile

    def spy(*arguments, **options):
        made.append(real_compile(*arguments, **options))
        return made[-1]

    with monkeypatch.context() as patch:
        patch.setattr(builtins, "compile", spy)
        patch.setattr(builtins, "eval", None)
        patch.setattr(builtins, "exec", None)
        scoring.make_tape(Policy.load("general")._program)
        with pytest.raises(InputError):
            Policy.parse(f"score = open({str(tmp_path / 'ran')!r}, 'w')")
    assert {type(each).__name__ for each in made} == {"Module"}  # syntax trees, not code
    assert not (tmp_path / "ran").exists()


def test_a_skeleton_ignores_names_values_and_unused_lines():
    same = "q = param(0.2, 0, 9)\np = param(0, -1, 1)\nspare = param(1, 0, 2)\nunused = obj\n"
    same += "score = p*norm(sqrt(pc_up*pc_down))  # gain\nscore = score + q*centrality"
    policy, start = Policy.parse(same), Policy.load("start")
    assert policy._program.steps == start._program.steps
    assert (policy.features, list(policy.parameters)) == (start.features, ["p", "q"])
    assert Policy.parse(same.replace("+", "-"))._program.steps != start._program.steps


def test_new_values_change_nothing_else_in_the_text():
    text = "# größe\nb = param(1, -2, 2); é = param(-1e-6, -1e-5, 0)  # keep\nscore = é + b"
    changed = with_values(Policy.parse(text), [-1.23456e-6, -0.5])
    assert changed.text == text.replace("(1,", "(-0.5,").replace("-1e-6", "-1.23e-06")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_saved_policy_loads_however_an_editor_saves_it_again(tmp_path, encoding):
    policy = Policy(f"# größe\n{BUILTINS['general']}", "llm:openai/m")
    path = policy.save(tmp_path / "p.branch")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert Policy.load(path) == policy


def test_the_first_format_still_opens():
    policy = Policy.load(FORMATS / "branching.policy.v1.branch")
    assert policy.origin == "mutation"
    assert list(policy.parameters.values()) == [0.742, 3.22, 2.794, 3.621, 0.289, 0.693, 1.162]
    assert "inf_up" in policy.features


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 3', "line 1: .*Upgrade"),
        ("branching.policy", "oscs.gate", "line 1: expected the kind"),
        ('"builtin"}', '"buil', "line 1: .*damaged"),
        ("builtin", "oracle", "line 1: .*damaged"),
        ("pc_up", "pc_upp", 'line 4: unknown name "pc_upp"'),
    ],
)
def test_a_faulty_file_is_named_with_its_line(tmp_path, old, new, message):
    path = Policy.load("start").save(tmp_path / "p.branch")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"p\.branch, {message}"):
        Policy.load(path)

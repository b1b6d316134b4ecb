from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge, RidgeCV
from sklearn.preprocessing import scale

from postprint.optimization.finitesum import (
    FiniteSumClassifier,
    FiniteSumClassifierCV,
    FiniteSumRegressor,
)

CHAIN = pd.DataFrame([[0, 1, 0], [0.5, 0, 0.5], [0.25, 0.25, 0.5]])


@pytest.fixture
def table(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = rows
    frame = pd.DataFrame({"a": 50 + 9 * x[:, 0], "b": x[:, 1], "same": 0.1, "amount": y})
    frame["color"] = np.where(x[:, 4] > 0, "red", "blue")
    frame["late"] = np.where(y > 3.5, "yes", "no")
    frame.to_csv("rows.csv", index=False)
    Path("three.csv").write_text("x,y\n1,0\n2,1\n4,1\n")
    return frame


@pytest.fixture
def run(postprint):
    return lambda line: postprint("finitesum", *line.split(), "--json", "--quiet")


def encoded(table):
    return np.column_stack([scale(table[["a", "b"]]), pd.get_dummies(table["color"])])


def test_fit_and_predict_match_a_scikit_learn_pipeline(run, table):
    fitted = run("fit rows.csv --target late --ignore amount --tolerance 1e-10 --out m").json
    assert (fitted["converged"], fitted["nonzeros"], fitted["warnings"]) == (True, 4, [])
    assert {"objective", "grad_norm", "epochs", "step", "seconds"} < set(fitted)
    oracle = LogisticRegression(solver="newton-cg", tol=1e-12).fit(encoded(table), table["late"])
    expected = oracle.predict_proba(encoded(table))
    table.iloc[:, ::-1].assign(prediction=1).to_csv("turned.csv", index=False)
    found = run("predict m turned.csv --out scored.csv").json
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-7)
    scored = pd.read_csv("scored.csv")
    assert scored["new_prediction"].tolist() == oracle.predict(encoded(table)).tolist()
    model = FiniteSumClassifier.load("m")  # in Python it takes the file's own numbers
    columns = pd.get_dummies(table, prefix_sep="=")[model.feature_names_in_]
    np.testing.assert_allclose(model.predict_proba(columns), expected, atol=1e-7)


def test_penalties_apply_to_the_weighted_mean_loss(run, table):
    table.assign(w=np.arange(120) % 3).to_csv("rows.csv", index=False)
    flags = "--loss squared --l1 0.3 --l2 0.1 --weight w --features a,b,color --tolerance 1e-10"
    run(f"fit rows.csv --target amount {flags} --out m")
    repeated = table.loc[table.index.repeat(np.arange(120) % 3)]
    oracle = ElasticNet(0.4, l1_ratio=0.75, tol=1e-13).fit(encoded(repeated), repeated["amount"])
    found = np.repeat(run("predict m rows.csv").json["predictions"], np.arange(120) % 3)
    np.testing.assert_allclose(found, oracle.predict(encoded(repeated)), atol=1e-7)


def test_the_held_out_score_and_the_largest_coefficients(run, postprint, table):
    flags = "--target amount --loss squared --features b,a,same --l2 0.01 --folds 100 --out m"
    table[:100].to_csv("rows.csv", index=False)
    found, x, y = run(f"fit rows.csv {flags}").json, table[:100][["a", "b"]], table[:100]["amount"]
    errors = RidgeCV([0.99], store_cv_results=True).fit(scale(x), y).cv_results_  # leave one out
    assert found["held_out"]["loss"] == pytest.approx(errors.mean(), rel=1e-3)
    assert found["held_out"]["score"] == pytest.approx(1 - errors.mean() / np.var(y), rel=1e-3)
    effects = Ridge(1).fit(scale(x), y).coef_
    assert [each["name"] for each in found["largest"]] == ["a", "b"]
    np.testing.assert_allclose([each["effect"] for each in found["largest"]], effects, 1e-4)
    assert found["largest"][0]["coefficient"] == pytest.approx(effects[0] / np.std(x["a"]), 1e-4)
    text = postprint("finitesum", "fit", "rows.csv", "--target", "late", "--out", "m").out
    assert "Held out (5 folds): accuracy" in text
    assert "Positive ones favor yes" in text


def test_a_given_penalty_is_scored_at_its_own_strength(run, table):
    # Twice this L1, which is what its C would mean on half the rows, leaves no coefficient.
    l1 = 0.6 * abs(np.mean(scale(table["a"]) * (table["late"] == "yes")))
    found = run(f"fit rows.csv --target late --features a --l1 {l1} --l2 0 --folds 2 --out m")
    shares = table["late"].value_counts(normalize=True)
    assert found.json["held_out"]["loss"] < -shares @ np.log(shares) - 0.05


def test_both_forms_of_an_accent_are_one_category_and_one_class(run, table):
    cafe = np.resize(["caf\u00e9", "cafe\u0301"], 120)
    table.assign(
        color=np.where(table["color"] == "red", cafe, "blue"),
        late=np.where(table["late"] == "yes", cafe, "no"),
    ).to_csv("mixed.csv", index=False)
    clean, mixed = (run(f"fit {x}.csv --target late --out m").json for x in ("rows", "mixed"))
    assert mixed["objective"] == pytest.approx(clean["objective"])
    assert run("predict m mixed.csv").json["warnings"] == []


def test_auto_penalties_are_chosen_saved_and_drawn(run, table):
    line = "fit rows.csv --target late --ignore amount --folds 2 --l1 auto --out m --plot path.svg"
    found, model = run(line).json, FiniteSumClassifierCV.load("m")
    assert (found["l1"], found["l2"]) == (pytest.approx(1 / (120 * model.C_)), 0)
    assert found["held_out"]["score"] > found["held_out"]["baseline"] + 0.1
    assert "color=" in Path("path.svg").read_text()
    assert run("predict m rows.csv").status == 0


def test_a_target_in_tiny_units_is_still_fitted(run, table):
    table.assign(amount=table["b"] * 1e-9).to_csv("rows.csv", index=False)
    run("fit rows.csv --target amount --loss squared --features b --l2 0 --out m")
    assert FiniteSumRegressor.load("m").coef_[0] * 1e9 == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_units_of_a_column_do_not_matter(run, table, unit):
    line = "fit rows.csv --target late --features a,b --out m"
    expected = run(line).json["objective"]
    table.assign(a=table["a"] * unit).to_csv("rows.csv", index=False)
    assert run(line).json["objective"] == pytest.approx(expected)


def test_predict_suggests_no_flag_that_it_lacks(run, table):
    run("fit three.csv --target y --out m")
    Path("new.csv").write_text("x,z\n1,1\n,1\n")
    assert "Correct the cell, or drop the row." in run("predict m new.csv").err


def test_an_unseen_category_counts_for_nothing_and_is_reported(run, table):
    run("fit three.csv --target y --categorical x --out m")
    Path("new.csv").write_text("x\n2.0\n7\n")
    found, model = run("predict m new.csv").json, FiniteSumClassifier.load("m")
    [warning] = found["warnings"]
    assert warning["code"] == "unseen_category"
    assert 'line 3, column "x": the model never saw "7"' in warning["message"]
    odds = [np.log(yes / no) for no, yes in found["probabilities"]]
    np.testing.assert_allclose(odds, model.intercept_ + np.array([model.coef_[0, 1], 0]))


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_columns_keep_their_place(run, table, rows, zero_based):
    x, y = rows[0], np.sign(rows[1] - 3)
    dump_svmlight_file(x, y, "rows.txt", zero_based=zero_based, comment="made by a test")
    run("fit rows.txt --tolerance 1e-10 --out m")
    Path("new.txt").write_text(f"0\n0 {2 - zero_based}:1.5 99:1\n")
    oracle = LogisticRegression(solver="newton-cg", tol=1e-12).fit(x, y)
    found = run("predict m new.txt").json
    expected = oracle.predict_proba([np.zeros(7), 1.5 * np.eye(7)[1]])
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-7)
    assert (found["classes"], found["warnings"][0]["code"]) == ([-1, 1], "unseen_category")


def test_lookalike_labels_and_categories_are_reported(run, table):
    Path("typed.csv").write_text("town,sold\nLeeds,yes\nleeds,no\nYork,Yes\n")
    found = run("fit typed.csv --target sold --out m").json
    assert [each["code"] for each in found["warnings"]] == ["similar_categories"] * 2


def test_not_converging_is_a_warning(run, table):
    outcome = run("fit rows.csv --target late --epochs 1 --out m")
    [warning] = outcome.json["warnings"]
    assert (outcome.status, outcome.json["converged"], warning["code"]) == (
        0,
        False,
        "not_converged",
    )


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("names", [[0, 1, 2], ["north", "south", "west"]])
def test_a_chain_is_read_with_or_without_names(run, table, header, index, names):
    CHAIN.set_axis(names).set_axis(names, axis=1).to_csv("chain.csv", header=header, index=index)
    found = run("certify three.csv --target y --l2 0.5 --chain chain.csv --steps 1000").json
    times = [np.linalg.solve(np.eye(3) - CHAIN * (np.arange(3) != j), np.ones(3)) for j in range(3)]
    assert found["tau"] == np.ceil(np.e * np.max(times)) * np.ceil(np.log(3000 / 0.05))
    assert found["holds"]


def test_a_failed_certificate_exits_1(run, table):
    outcome = run("certify three.csv --target y --l2 0.5 --step 100 --steps 1000")
    assert (outcome.status, outcome.json["holds"], outcome.json["gap"]) == (1, False, None)
    keys = "L mu tau max_delay step rate gap_bound gap worst_lyapunov_ratio holds"
    assert set(keys.split()) < set(outcome.json)


@pytest.mark.parametrize(
    ("flags", "peers"),
    [
        ("--target late --features a,b", ["scikit-learn saga", "scikit-learn lbfgs"]),
        ("--target late --features a,b --l1 0.05", ["scikit-learn saga", "SciPy lbfgs"]),
        ("--target amount --loss squared --l2 0.1", ["scikit-learn sparse_cg", "SciPy lbfgs"]),
        (
            "--target amount --loss squared --l1 0.1",
            ["scikit-learn coordinate descent", "SciPy lbfgs"],
        ),
    ],
)
def test_bench_brings_every_solver_to_the_same_minimum(run, table, flags, peers):
    solvers = run(f"bench rows.csv {flags}").json["solvers"]
    assert [each["solver"] for each in solvers[:3]] == ["postprint", *peers]
    assert all(each["reached"] == (each["gap"] <= 1e-6) and each["epochs"] for each in solvers)
    assert all(each["reached"] for each in solvers[:3])


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("x,y\n1,0\nNaN,1\n3,1\n", "fit bad --target y", 'line 3, column "x"'),
        ("x,y\n1,a\n2,\n3,b\n", "fit bad --target y", 'line 3, column "y": the label is missing'),
        ("x,y\n1,a\n2,a\n", "fit bad --target y", "only one class, 'a'"),
        ("x,y\n", "fit bad --target y", "no rows"),
        ("x,y,w\n1,0,1\n2,1,-1\n", "fit bad --target y --weight w", 'line 3, column "w"'),
        ("1 1:2\n0 2:1\n1 2:x\n0 1:1\n", "fit bad", "bad, line 3: not a row"),
        ("1 1:2\n0 2:nan\n", "fit bad", "bad, line 2: not a row"),
        ("1,0,0\n0,0,1\n0,1,0\n", "fit three.csv --target y --chain bad", "bad: state 1"),
        ("", "fit rows.csv --target amount", "--loss squared"),
        ("", "fit rows.csv", "--target"),
        ("", "fit three.csv --target y --weight y", "is the target"),
        ("", "fit rows.csv --target late --features late", "is the target"),
        ("", "fit rows.csv --target late --l1 0.1 --method sag", "cannot take an L1"),
        ("", "fit rows.csv --target late --l2 -1", "--l2: expected"),
        ("", "fit rows.csv --target late --step quick", "unknown value"),
        ("", "certify rows.csv --target late --l2 1 --l1 1", "only for smooth"),
        ("", "fit rows.csv --target late --l2 best", "--l2: expected"),
        ("", "fit rows.csv --target late --l2 auto --l1 0.1", "chosen together"),
        ("", "fit rows.csv --target late --l2 auto --folds 0", "needs held-out rows"),
        ("", "fit rows.csv --target late --folds 1", "--folds: one fold"),
        ("", "fit rows.csv --target late --plot path.png", "Add --l2 auto"),
        ("", "bench rows.csv --target late --l2 auto", "can choose a penalty"),
        ("", "certify rows.csv --target late --l2 0", "strong convexity"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(run, table, content, line, message):
    Path("bad").write_text(content)
    outcome = run(line + " --out m" * line.startswith("fit"))
    assert (outcome.status, Path("m").exists()) == (2, False)
    assert message in outcome.err

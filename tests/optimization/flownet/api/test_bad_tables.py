"""Each way in which a table can be wrong or odd, and its answer."""

import numpy as np
import pandas as pd
import pytest

from postprint import InputError, PostprintWarning
from postprint.optimization.flownet import FlowNetRegressor


def fit(table, structure="quadratic", **options):
    return FlowNetRegressor(structure, **options).fit(table.drop(columns="cost"), table.cost)


def with_cell(table, row, column, value):
    table = table.astype({column: object if isinstance(value, str) else float})
    table.loc[row, column] = value
    return table


def message(result, code):
    return next(notice["message"] for notice in result.warnings if notice["code"] == code)


def test_a_sound_table_draws_no_warning(models):
    assert models["general"].report_.warnings == []


@pytest.mark.parametrize("value", [np.nan, np.inf, "many"])
@pytest.mark.parametrize(
    ("column", "remedy"), [("b", "leave the column out"), ("cost", "drop the row")]
)
def test_a_bad_cell_is_named(plans, column, remedy, value):
    with pytest.raises(InputError, match=rf'(?s)row 17, column "{column}".*{remedy}'):
        fit(with_cell(plans, 17, column, value))


def test_a_fraction_suggests_continuous(plans):
    table = with_cell(plans, 4, "c", 2.5)
    with pytest.raises(InputError, match=r'(?s)row 4, column "c".*2\.5.*`continuous=\[.c.\]`'):
        fit(table)
    tried = fit(table, "auto", epochs=1, continuous=["c"]).report_.candidates
    assert list(tried)[:3] == ["general", "stiff", "quadratic"]


def test_tables_with_nothing_to_learn_are_refused(plans):
    wide = pd.DataFrame(np.eye(101)).add_prefix("x").assign(cost=range(101))
    for table, cause in (
        (plans.head(19), "too few"),
        (plans.assign(cost=3), "nothing to learn"),
        (plans.assign(a=1, b=2, c=3), "same decision"),
        (wide, "is 100"),
    ):
        with pytest.raises(InputError, match=cause):
            fit(table)
    with pytest.raises(InputError, match=r"row 3.*no logarithm"):
        fit(with_cell(plans, 3, "cost", 0), log_target=True)


def test_few_rows_warn(plans, codes):
    with pytest.warns(PostprintWarning) as caught:
        assert "few_rows" in codes(fit(plans.head(29)).report_)
    assert "few_rows" in [each.message.code for each in caught]


def test_a_constant_column_is_fixed(plans):
    model = fit(plans.assign(site=4), "mconvex", epochs=5)
    assert "site = 4" in message(model.report_, "constant_column")
    assert model.minimize().x["site"] == 4
    assert model.minimize("a + site <= 6").x["a"] <= 2


def test_a_fixed_total_is_kept_unless_contradicted(plans, codes):
    model = fit(plans.assign(spare=30 - plans.a - 2 * plans.b))
    assert "a + 2*b + spare == 30" in message(model.report_, "dependent_columns")
    plan = model.minimize("spare <= 4").x
    assert plan["a"] + 2 * plan["b"] + plan["spare"] == 30
    other = model.minimize("a + 2*b + spare == 20")
    assert other.status == "optimal"
    assert "relation_dropped" in codes(other)


def test_separate_totals_are_told_apart(plans):
    model = fit(plans.assign(d=10 - plans.a, e=plans.b + plans.c), features="all")
    assert "a + d == 10, b + c - e == 0" in message(model.report_, "dependent_columns")


@pytest.mark.parametrize("structure", ["general", "quadratic"])
def test_one_mistyped_cost_is_named_and_hardly_matters(plans, models, structure):
    row = np.flatnonzero(~models[structure]._surrogate.held_out)[5]
    table = with_cell(plans, row, "cost", 100 * plans.cost[row])
    robust, plain = (fit(table, structure, epochs=60, loss=loss) for loss in ("auto", "squared"))
    assert message(robust.report_, "outliers").startswith(f"row {row}:")
    assert '`loss="squared"`' in message(robust.report_, "outliers")
    clean = models[structure].report_.validation.nmse
    assert robust.report_.validation.nmse < 3 * clean < plain.report_.validation.nmse


def test_a_mistyped_decision_is_named(plans):
    model = fit(with_cell(plans, 8, "b", 1_000_000), "general", epochs=5)
    assert any('row 8, column "b"' in notice["message"] for notice in model.report_.warnings)
    assert model.minimize().x["b"] <= 10


def test_a_plainly_fractional_column_is_continuous(plans):
    model = fit(plans.assign(c=plans.c / 4 + plans.index / 1e4), "stiff", epochs=30)
    assert model.report_.continuous == ["c"]
    assert 0.3 < model.minimize("c <= 0.45").x["c"] <= 0.45


def test_a_wide_column_of_few_values_becomes_levels(plans):
    model = fit(plans.assign(a=plans.a * 2**30))
    assert "read as levels" in message(model.report_, "wide_range")
    assert model.minimize().x["a"] in {6 * 2**30, 7 * 2**30}
    assert model.minimize(f"a + b <= {2**32 + 5}").x["a"] == 2**32


@pytest.mark.parametrize("most", [9_000_000, 10**12])
def test_wide_columns_still_meet_an_equation_exactly(most, codes):
    x = np.random.default_rng(0).integers(0, most, (300, 3))
    cost = ((x / most - [0.2, 0.5, 0.7]) ** 2).sum(axis=1)
    model = FlowNetRegressor(epochs=20).fit(x, cost)
    assert ("wide_range" in codes(model.report_)) == (most > 1e7)
    assert "mconvex" not in model.report_.candidates
    optimum = model.minimize(f"3*x0 + 7*x1 + 11*x2 == {9 * most + 1}")
    assert optimum.status == "optimal"
    assert np.dot([3, 7, 11], list(optimum.x.values())) == 9 * most + 1
    assert model.minimize(f"1009*x0 + 997*x1 == {1000 * most + 1}").x is not None
    assert model.minimize(f"2*x0 + 2*x1 == {most + 1}").status == "infeasible"
    expected = np.array([0.2, 0.5, 0.7]) - np.array([3, 7, 11]) * 2.8 / 179
    np.testing.assert_allclose(np.array(list(optimum.x.values())) / most, expected, atol=0.03)


def test_a_concave_cost_is_fitted_with_a_warning(plans, codes):
    table = plans.assign(cost=-((plans.a - 5) ** 2) - (plans.b - 5) ** 2)
    report = fit(table, "general", epochs=10).report_
    assert "`maximize=True`" in message(report, "poor_fit")
    assert codes(fit(table, maximize=True).report_) == set()


def test_noise_alone_is_a_poor_fit_but_not_blamed_on_convexity(plans, codes):
    noise = np.random.default_rng(0).normal(size=len(plans))
    assert codes(fit(plans.assign(cost=noise)).report_) == {"poor_fit"}


def test_one_column_of_repeated_values_works():
    x = np.repeat(np.arange(5), 8)[:, None]
    assert FlowNetRegressor(epochs=100).fit(x, np.abs(x[:, 0] - 3)).minimize().x == {"x0": 3}


@pytest.mark.parametrize("decimals", [3, 6])
def test_rounded_shares_keep_their_total(decimals):
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 200).round(decimals)
    model = FlowNetRegressor("quadratic", continuous="all").fit(
        shares, ((shares - 0.6) ** 2).sum(1)
    )
    assert "<= x0 + x1 + x2 <=" in message(model.report_, "dependent_columns")
    assert sum(model.minimize().x.values()) == pytest.approx(1, abs=2 * 10**-decimals)


def test_a_total_is_found_among_large_numbers(plans):
    report = fit(plans.assign(a=plans.a + 10**9, d=10**9 - plans.a)).report_
    assert "a + d == 2000000000" in message(report, "dependent_columns")


def test_an_id_is_noticed(plans):
    table = plans.assign(**{"Plan ID": 1_000 + plans.index})
    with pytest.raises(InputError, match=r'(?s)"Plan ID": it counts the rows.*`features="all"`'):
        fit(table)
    assert fit(table, features=["a", "b", "c"]).predict(table[:5]) == pytest.approx(
        fit(plans).predict(plans[["a", "b", "c"]][:5])
    )
    report = fit(table, features="all").report_
    assert "Plan ID counts like an id" in message(report, "id_column")

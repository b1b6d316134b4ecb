import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from postprint import InputError, PostprintWarning
from postprint.optimization.flownet import optimize, suggest

BOUNDS = {"a": (0, 30), "b": (0, 30), "c": (0, 30)}
RULES = ["sum(*) == 40", "a - b <= 6", "c >= 3"]


def bowl(plan):
    return (plan["a"] - 25) ** 2 + (plan["b"] - 9) ** 2 + 2 * (plan["c"] - 8) ** 2


class Simulator:
    """It breaks at one call, and stays broken until it is mended."""

    def __init__(self, fail_at=np.inf, failure=RuntimeError):
        self.plans, self.calls, self.fail_at, self.failure = [], 0, fail_at, failure

    def __call__(self, plan):
        self.calls += 1
        if self.calls >= self.fail_at:
            raise self.failure("the simulator broke")
        self.plans.append(tuple(plan.values()))
        return bowl(plan)

    def mended(self):
        self.fail_at = np.inf
        return self


def run(fn, **options):
    return optimize(fn, BOUNDS, **{"where": RULES, "evaluations": 60, "batch_size": 10} | options)


def test_the_loop_finds_the_optimum_with_allowed_plans_and_few_repeats():
    simulator = Simulator()
    optimum = run(simulator)
    assert len(simulator.plans) == 60
    assert len(set(simulator.plans)) >= 57
    assert all(a + b + c == 40 and a - b <= 6 and c >= 3 for a, b, c in simulator.plans)
    grid = [{"a": a, "b": b, "c": 40 - a - b} for a in range(31) for b in range(max(a - 6, 0), 31)]
    assert bowl(optimum.x) == optimum.expected == min(map(bowl, grid))


@pytest.mark.parametrize("batch_size", [10, None])
def test_a_rerun_loses_and_repeats_nothing(tmp_path, batch_size):
    whole, broken, history = Simulator(), Simulator(15, KeyboardInterrupt), tmp_path / "history.csv"
    options = {"evaluations": 22, "batch_size": batch_size}
    expected = run(whole, **options)
    with pytest.raises(KeyboardInterrupt):
        run(broken, history=history, **options)
    assert pd.read_csv(history).cost.notna().sum() == len(broken.plans)
    assert run(broken.mended(), history=history, **options).x == expected.x
    assert sorted(broken.plans) == sorted(whole.plans)


def test_a_broken_function_stops_the_search_and_keeps_the_work_and_the_budget():
    simulator = Simulator(15)
    with pytest.raises(InputError, match=r"15 times in a row.*the simulator broke") as caught:
        run(simulator)
    assert simulator.calls == 30
    run(simulator.mended(), history=re.search(r"history='(.*)'", caught.value.__notes__[-1])[1])
    assert len(simulator.plans) == 60


@pytest.mark.parametrize(
    ("result", "message"), [(None, "returned None"), (np.nan, "none of the 4 plans")]
)
def test_a_function_that_never_gives_a_number_is_an_error(result, message):
    with pytest.raises(InputError, match=message):
        run(lambda plan: result, evaluations=4)


def test_the_history_of_a_search_with_no_repeats_opens(tmp_path):
    rng, history = np.random.default_rng(0), tmp_path / "history.csv"
    a = np.arange(100)
    cost = (a - 40) ** 2 / 50 + rng.normal(0, 5, 100) - 30 * (a == 15)
    pd.DataFrame({"a": a, "cost": cost}).to_csv(history, index=False)
    best = optimize(print, {"a": (0, 99)}, evaluations=100, history=history)
    assert best.best_observed["x"] == {"a": 15}
    assert abs(best.x["a"] - 40) <= 6


def test_another_table_is_not_taken_for_the_history(tmp_path):
    (tmp_path / "other.csv").write_text("a,b,c,cost,notes\n1,2,3,4,mine\n")
    with pytest.raises(InputError, match="not this search's"):
        run(bowl, history=tmp_path / "other.csv")
    assert "mine" in (tmp_path / "other.csv").read_text()


def test_workers_give_the_same_answer():
    def gain(plan):
        return -((plan["a"] - 25) ** 2) - plan["b"]

    alone, together = (run(gain, evaluations=20, maximize=True, jobs=jobs) for jobs in (1, 2))
    assert (alone.x, alone.predicted) == (together.x, together.predicted)


def test_a_small_space_is_used_up_and_not_repeated():
    seen = []
    with pytest.warns(PostprintWarning, match="no untried plan"):
        best = optimize(lambda p: seen.append(p["a"]) or abs(p["a"] - 4), {"a": (0, 6), "b": 2})
    assert (sorted(set(seen)), best.x) == (list(range(7)), {"a": 4, "b": 2})
    assert len(seen) <= 10


def test_continuous_decisions_take_fractions():
    bounds = {"a": (0, 9), "share": (0, 1)}
    best = optimize(
        lambda plan: (plan["a"] - 4) ** 2 + 80 * (plan["share"] - 0.37) ** 2,
        bounds,
        continuous=["share"],
        evaluations=25,
    )
    assert best.x == {"a": 4, "share": pytest.approx(0.37, abs=0.02)}


def test_impossible_rules_cost_no_evaluation():
    simulator = Simulator()
    assert run(simulator, where="a + b >= 70").conflict == ["a + b >= 70", "a <= 30", "b <= 30"]
    assert simulator.calls == 0
    with pytest.raises(InputError, match="both ends"):
        optimize(simulator, {"a": (0, None)})


def test_spreadsheets_in_any_order_retrace_the_loop(tmp_path):
    sheets, options = [], {"target": "cost", "where": RULES, "evaluations": 60, "batch_size": 10}
    while True:
        out = tmp_path / f"batch{len(sheets)}.csv"
        state = suggest(sheets[::-1], BOUNDS, out=out, **options)
        if state.best:
            break
        table = pd.read_csv(out).sort_values("b")
        assert table.cost.isna().all()
        table["cost"] = [bowl(plan) for plan in table.to_dict("records")]
        table.assign(notes="ok").to_csv(out, sep=";", index=False)
        sheets.append(out)
    assert (len(sheets), state.evaluated, out.exists()) == (6, 60, False)
    assert state.best.x == run(bowl).x

    with pytest.raises(InputError, match="holds other plans or results"):
        suggest(sheets[:1], BOUNDS, out=sheets[1], **options)


def test_plans_still_being_run_are_not_proposed_again(tmp_path):
    options = {"bounds": {"a": (0, 9)}, "target": "cost", "batch_size": 5}
    first = suggest([], out=tmp_path / "one.csv", **options)
    second = suggest(tmp_path / "one.csv", out=tmp_path / "two.csv", **options)
    assert second.pending == 5
    assert sorted(plan["a"] for plan in first.plans + second.plans) == list(range(10))


def test_an_answer_short_of_the_models_best_says_so(codes):
    bounds = {"a": (0, 100), "b": (0, 100)}
    best = optimize(lambda p: 3 * p["a"] + 2 * p["b"], bounds, evaluations=12, batch_size=12)
    assert (best.status, codes(best)) == ("feasible", {"search_unsettled"})
    assert best.model_optimum["x"] == {"a": 0, "b": 0}
    assert best.model_optimum["predicted"] < best.predicted == best.best_observed["observed"]
    assert (best.bound, best.gap) == (None, None)  # nothing is proven


def test_a_resumed_search_obeys_tightened_rules(tmp_path):
    simulator, history = Simulator(4, KeyboardInterrupt), tmp_path / "history.csv"
    with pytest.raises(KeyboardInterrupt):
        run(simulator, where=(), history=history)
    best = run(simulator.mended(), history=history, evaluations=15)
    assert {sum(plan) for plan in simulator.plans[3:]} == {sum(best.x.values())} == {40}


@pytest.mark.parametrize("wrap", [lambda cost: np.array([cost]), Decimal])
def test_any_one_number_will_do(wrap):
    assert run(lambda plan: wrap(bowl(plan)), evaluations=5).x == run(bowl, evaluations=5).x


def test_sheets_that_overlap_count_each_row_once(tmp_path):
    options = {"bounds": {"a": (0, 99)}, "target": "cost", "out": tmp_path / "next.csv"}
    (tmp_path / "one.csv").write_text("a,cost\n1,5\n1,5\n")
    (tmp_path / "all.csv").write_text("a,b,cost\n1,0,5\n1,0,5\n1,0,6\n2,0,7\n")
    sheets = [tmp_path / "one.csv", tmp_path / "all.csv"]
    with pytest.warns(PostprintWarning, match="b is not used"):
        assert suggest(sheets, **options).evaluated == 4
    assert suggest(sheets, **options).evaluated == 4  # repeating a command is harmless
    with pytest.raises(InputError, match="holds other plans or results"):
        suggest(sheets[:1], **options)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_repeat_in_a_later_sheet_counts_and_a_master_sheet_does_not(tmp_path, batch_size):
    options = {"bounds": {"a": (0, 99)}, "target": "y", "evaluations": 8, "batch_size": batch_size}
    sheets = []
    while not (state := suggest(sheets, out=tmp_path / f"{len(sheets)}.csv", **options)).best:
        sheets += state.files
        pd.read_csv(sheets[-1]).eval("y = abs(a - 30.3)").to_csv(sheets[-1], index=False)
    master = pd.concat(map(pd.read_csv, sheets))
    assert (len(master), master.a.nunique() < 8, state.evaluated) == (8, True, 8)
    master.to_csv(tmp_path / "all.csv", index=False)
    again = suggest([*sheets, tmp_path / "all.csv"], out=tmp_path / "more.csv", **options)
    assert (again.evaluated, again.best.expected) == (8, pytest.approx(master.y.min()))


def test_the_command_takes_choices_and_failures(postprint, tmp_path):
    def command(*more):
        choices = ["--choices", "threads=1,2,4", "--choices", "flag=-O2,007,None"]
        return postprint(
            "flownet", "suggest", *choices, "--target", "ms", "--evaluations", 9, *more
        )

    plans = command("--out", tmp_path / "one.csv", "--json").json["plans"]
    assert {plan["threads"] for plan in plans} == {1, 2, 4}
    assert {plan["flag"] for plan in plans} == {"-O2", "007", "None"}
    sheet = pd.read_csv(tmp_path / "one.csv", dtype=str, keep_default_na=False)
    sheet["ms"] = [
        "Failed" if p["threads"] == 4 else 9 / p["threads"] + len(p["flag"]) for p in plans
    ]
    sheet.to_csv(tmp_path / "one.csv", index=False)
    best = command(tmp_path / "one.csv", "--out", tmp_path / "two.csv", "--json").json["best"]
    assert (best["x"]["threads"], best["expected"]) == (2, 7.5)


def test_batches_that_agree_by_chance_all_count(tmp_path):
    options = {"choices": {"page": ["old", "new"]}, "target": "sold", "maximize": True}
    sheets = [tmp_path / f"{number}.csv" for number in range(3)]
    for sheet in sheets:
        sheet.write_text("page,sold\nold,0\nnew,1\nnew,1\nnew,1\n")
    sheets[0].write_text("page,sold\nold,0\nold,1\nnew,0\nnew,1\n")
    state = suggest(sheets, out=tmp_path / "next.csv", evaluations=12, **options)
    assert (state.evaluated, state.best.x) == (12, {"page": "new"})


def test_a_resumed_search_keeps_to_a_shorter_list(tmp_path):
    def cost(plan):
        return (plan["a"] - 7) ** 2 + 8 / plan["threads"]

    options = {"bounds": {"a": (0, 20)}, "history": tmp_path / "history.csv"}
    optimize(cost, choices={"threads": [1, 2, 8]}, evaluations=10, **options)
    best = optimize(cost, choices={"threads": [2]}, evaluations=16, **options)
    assert best.x == {"a": 7, "threads": 2}

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from postprint import InputError, PostprintWarning
from postprint.optimization.flownet import optimize, suggest
from postprint.optimization.flownet.algorithm import next_plans

BOUNDS = {"a": (0, 30), "b": (0, 30), "c": (0, 30)}
RULES = ["sum(*) == 40", "a - b <= 6", "c >= 3"]


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(next_plans, "_ROUND_STEPS", 150)
    monkeypatch.setattr(next_plans, "_FINAL_STEPS", 500)


def bowl(plan):
    return (plan["a"] - 25) ** 2 + (plan["b"] - 9) ** 2 + 2 * (plan["c"] - 8) ** 2


class Simulator:
    def __init__(self, fail_at=None, failure=RuntimeError):
        self.plans, self.calls, self.fail_at, self.failure = [], 0, fail_at, failure

    def __call__(self, plan):
        self.calls += 1
        if self.calls == self.fail_at:
            if self.failure is None:
                return np.nan
            raise self.failure("the simulator broke")
        self.plans.append(tuple(plan.values()))
        return bowl(plan)


def run(fn, **options):
    return optimize(fn, BOUNDS, **{"where": RULES, "evaluations": 60, "batch_size": 10} | options)


def test_the_loop_finds_the_optimum_with_allowed_untried_plans():
    simulator = Simulator()
    optimum = run(simulator)
    assert len(simulator.plans) == len(set(simulator.plans)) == 60
    assert all(a + b + c == 40 and a - b <= 6 and c >= 3 for a, b, c in simulator.plans)
    grid = [{"a": a, "b": b, "c": 40 - a - b} for a in range(31) for b in range(max(a - 6, 0), 31)]
    assert bowl(optimum.x) <= min(map(bowl, grid)) + 6


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt, None])
def test_a_rerun_loses_and_repeats_nothing(tmp_path, failure):
    whole, broken, history = Simulator(), Simulator(45, failure), tmp_path / "history.csv"
    expected = run(whole)
    with pytest.raises(KeyboardInterrupt if failure is KeyboardInterrupt else InputError):
        run(broken, history=history)
    assert pd.read_csv(history).cost.notna().sum() == len(broken.plans)
    assert run(broken, history=history).x == expected.x
    assert sorted(broken.plans) == sorted(whole.plans)


def test_without_a_history_file_a_failure_still_keeps_the_work():
    simulator = Simulator(15)
    with pytest.raises(InputError, match="the simulator broke") as caught:
        run(simulator)
    run(simulator, history=re.search(r"history='(.*)'", caught.value.__notes__[-1])[1])
    assert len(simulator.plans) == len(set(simulator.plans)) == 60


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
    assert (sorted(seen), best.x) == (list(range(7)), {"a": 4, "b": 2})


def test_continuous_decisions_take_fractions():
    bounds = {"a": (0, 9), "share": (0, 1)}
    best = optimize(
        lambda plan: (plan["a"] - 4) ** 2 + 80 * (plan["share"] - 0.37) ** 2,
        bounds,
        continuous=["share"],
        evaluations=80,
    )
    assert best.x == {"a": 4, "share": pytest.approx(0.37, abs=0.08)}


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


def test_an_answer_short_of_the_models_best_is_not_called_optimal(codes):
    bounds = {"a": (0, 100), "b": (0, 100)}
    best = optimize(lambda p: 3 * p["a"] + 2 * p["b"], bounds, evaluations=40, batch_size=40)
    assert (best.status, codes(best)) == ("feasible", {"search_unsettled"})
    assert best.bound < best.predicted <= best.best_observed["predicted"]
    assert best.gap == pytest.approx(best.predicted - best.bound)


def test_a_resumed_search_obeys_tightened_rules(tmp_path):
    simulator, history = Simulator(4), tmp_path / "history.csv"
    with pytest.raises(InputError):
        run(simulator, where=(), history=history)
    assert simulator.calls == 4  # nothing more is paid for after a failure
    run(simulator, history=history, evaluations=15)
    assert {sum(plan) for plan in simulator.plans[3:]} == {40}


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

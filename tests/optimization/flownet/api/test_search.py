"""What `optimize` answers, on functions whose optimum is known."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

from postprint import InputError
from postprint.optimization.flownet import optimize
from postprint.optimization.flownet.algorithm.search.prior import Evidence, Sizes
from postprint.optimization.flownet.algorithm.search.results import Results, Scale
from postprint.optimization.flownet.api.search_space import Decisions

SQUARE = {"a": (0, 40), "b": (0, 40)}


def bowl(plan):
    return (plan["a"] - 27) ** 2 + (plan["b"] - 11) ** 2


def recorded(fn):
    def wrapper(plan):
        wrapper.plans.append(plan)
        return fn(plan)

    wrapper.plans = []
    return wrapper


@pytest.mark.parametrize(("evaluations", "batch_size"), [(2, None), (5, None), (20, 20), (30, 8)])
def test_with_no_noise_the_answer_is_the_best_plan_tried(evaluations, batch_size):
    heights = np.random.default_rng(evaluations).normal(0, 300, (41, 41))
    fn = recorded(lambda plan: bowl(plan) + heights[plan["a"], plan["b"]])
    best = optimize(fn, SQUARE, evaluations=evaluations, batch_size=batch_size)
    assert len(fn.plans) == evaluations
    assert fn(best.x) == min(map(fn, list(fn.plans))) == best.interval[0] == best.interval[1]


def test_with_noise_the_answer_is_confirmed_and_not_flattered():
    rng = np.random.default_rng(0)
    fn = recorded(lambda plan: bowl(plan) + rng.normal(0, 40))
    best = optimize(fn, SQUARE, evaluations=80, batch_size=8)
    assert bowl(best.x) <= 10
    assert fn.plans[-6:] == 6 * fn.plans[-1:]
    assert bowl(fn.plans[-1]) <= 10
    assert best.interval[0] < best.expected < best.interval[1]
    assert best.best_observed["observed"] < -20 < best.expected


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_found_though_most_repeats_agree(seed):
    rng = np.random.default_rng(seed)

    def day(plan):  # with enough stock, most days cost the same
        return sum(2 * x + 15 * max(rng.poisson(12) - x, 0) for x in plan.values())

    best = optimize(day, SQUARE, evaluations=60, batch_size=6, seed=seed)
    assert best.interval[0] < best.interval[1]


def test_errors_in_a_row_are_no_alarm_while_other_plans_work():
    best = optimize(lambda plan: [5, 3, 4, 6][plan["a"]], {"a": (0, 39)}, batch_size=4, seed=1)
    assert best.x == {"a": 1}


def test_choices_come_back_as_they_were_listed_and_obey_rules():
    choices = {"threads": [1, 2, 4, 8, 64], "share": [0.5, 1], "codec": [None, "lz4", "zstd"]}

    def cost(plan):
        speed = {None: 1, "lz4": 2, "zstd": 3}[plan["codec"]]
        return 100 / (plan["threads"] * plan["workers"] * speed) + plan["share"]

    fn, rules = recorded(cost), ["threads + 2*workers == 18", "codec != zstd"]
    best = optimize(fn, {"workers": (1, 9)}, choices=choices, where=rules, batch_size=4)
    assert best.x == {"workers": 5, "threads": 8, "share": 0.5, "codec": "lz4"}
    assert len({str(plan) for plan in fn.plans}) == 3 * 2 * 2
    assert {repr(plan["share"]) for plan in fn.plans} == {"0.5", "1"}
    conflict = optimize(fn, choices=choices, where="5 <= threads <= 7").conflict
    assert "threads is one of 1, 2, 4, 8, 64" in conflict


@pytest.mark.parametrize(
    ("bounds", "choices", "message"),
    [
        ({"a": (0, 1)}, {"a": [1, 2]}, "both"),
        (None, {"a": "xy"}, "expected a list"),
        (None, {"a": []}, "expected a list"),
        (None, {"a": ["on", "ON"]}, "differ only in case"),
        ({"a": [1, 2, 4]}, None, "goes in `choices`"),
    ],
)
def test_bad_choices_are_refused(bounds, choices, message):
    with pytest.raises(InputError, match=message):
        optimize(print, bounds, choices=choices)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_failures_are_recorded_and_steered_around(tmp_path, codes, suffix):
    def cost(plan):
        if plan["a"] > 22:
            raise MemoryError
        return math.inf if plan["b"] > 30 else bowl(plan)

    fn, options = recorded(cost), {"history": tmp_path / f"log.{suffix}", "evaluations": 40}
    best = optimize(fn, SQUARE, batch_size=3, **options)
    failed = [plan["a"] > 22 or plan["b"] > 30 for plan in fn.plans]
    assert bowl(best.x) <= 40  # the least is 25, at the edge of the failures
    assert "evaluation_failed" in codes(best)
    assert np.mean(failed[12:]) < 0.4  # of random plans, 0.58 fail
    assert options["history"].read_text().count("failed") == sum(failed)
    assert optimize(fn, SQUARE, **options).x == best.x
    assert len(fn.plans) == 40


@pytest.mark.parametrize(
    "shape",
    [
        lambda cost: 1e-200 * cost,
        lambda cost: 1e12 + cost,
        lambda cost: math.exp(cost / 20),
        lambda cost: 1e300 if cost > 400 else cost,
        lambda cost: cost // 100,
        lambda cost: 0,
    ],
    ids=["tiny", "offset", "exponential", "penalty", "tied", "flat"],
)
def test_the_scale_of_a_gain_does_not_matter(shape):
    options = {"maximize": True, "evaluations": 30, "batch_size": 4}
    best = optimize(lambda plan: -shape(bowl(plan)), SQUARE, **options)
    assert shape(bowl(best.x)) == -best.expected <= shape(10)


def test_a_range_of_many_decades_is_searched_by_its_logarithm(tmp_path):
    options = {"continuous": "all", "evaluations": 20, "history": tmp_path / "log.csv"}
    best = optimize(lambda p: (math.log10(p["rate"]) + 4.5) ** 2, {"rate": (1e-7, 1)}, **options)
    assert math.log10(best.x["rate"]) == pytest.approx(-4.5, abs=0.1)
    assert best.x["rate"] in pd.read_csv(options["history"]).rate.values


def test_the_evidence_has_the_gradient_of_finite_differences():
    rng = np.random.default_rng(0)
    space = Decisions.declare({"a": (1, 500), "b": (0, 1)}, choices={"c": ["x", "y", "z"]}).space
    x = np.tile(space.draw(12, rng), (2, 1))[:18]
    results = Results.of(x, rng.lognormal(size=18))
    evidence = Evidence(space, results, Scale.of(results.cost))
    at = rng.normal(-1, 0.5, len(Sizes._fields) + evidence.decisions + len(space.owners))
    expected = approx_fprime(at, lambda point: evidence._loss(point)[0], 1e-6)
    assert evidence._loss(at)[1] == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_two_noisy_choices_are_both_measured():
    rng = np.random.default_rng(0)
    fn = recorded(lambda plan: (plan["page"] == "new") + rng.normal())
    best = optimize(fn, choices={"page": ["new", "old"]}, evaluations=30)
    assert best.x == {"page": "old"}
    assert min(fn.plans.count({"page": page}) for page in ("new", "old")) >= 5


@pytest.mark.parametrize("rounds", [{}, {"batch_size": 10}])
def test_a_bug_stops_the_search_at_once_and_loses_nothing(tmp_path, rounds):
    options = {"history": tmp_path / "log.csv", "evaluations": 12, **rounds}
    fn = recorded(lambda plan: plan["c"])
    with pytest.raises(InputError, match="KeyError: 'c'"):
        optimize(fn, SQUARE, **options)
    assert len(fn.plans) == 1
    fn = recorded(bowl)
    optimize(fn, SQUARE, **options)
    assert len(fn.plans) == 12


def test_a_bug_in_one_branch_is_not_steered_around():
    fees = {"road": 9, "Rail": 1}
    with pytest.raises(InputError, match="KeyError: 'rail'"):
        optimize(lambda plan: fees[plan["mode"]], choices={"mode": ["road", "rail"]})


@pytest.mark.parametrize("space", [{"bounds": SQUARE}, {"choices": {"a": [27], "b": [0, 11]}}])
def test_the_best_plan_is_not_lost_to_one_failure(space):
    outage = [math.nan]

    def cost(plan):
        return outage.pop() if outage and not bowl(plan) else bowl(plan)

    assert optimize(cost, **space, evaluations=30, batch_size=2).x == {"a": 27, "b": 11}
    assert not outage


def test_a_repeat_that_fails_does_not_rule_out_noise():
    rng, outage = np.random.default_rng(0), [math.nan]

    def cost(plan):
        is_repeat = fn.plans.count(plan) > 1
        return outage.pop() if outage and is_repeat else bowl(plan) + rng.normal()

    fn = recorded(cost)
    low, high = optimize(fn, SQUARE, evaluations=15).interval
    assert low < high


def test_a_range_of_fractions_is_not_silently_taken_as_whole(codes):
    with pytest.raises(InputError, match="unless `continuous`"):
        optimize(print, {"rate": (0.01, 2.5)})
    best = optimize(lambda plan: plan["share"], {"share": (0.0, 1.0)})
    assert codes(best) == {"plans_exhausted"}
    assert "`continuous`" in best.warnings[0]["message"]

"""Logs as businesses keep them, and the round trip of trials."""

import numpy as np
import pandas as pd
import pytest

from postprint.optimization.flownet.algorithm.screening import look_like_ids, look_like_results

QUICK = ["--target", "cost", "--structure", "quadratic"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_bad_column_is_named_at_once_with_a_flag_that_works(postprint, plans):
    rng = np.random.default_rng(0)
    log = plans.assign(
        ticket=rng.permutation(len(plans)) + 500,
        overtime=np.maximum(rng.poisson(7, len(plans)) - plans.a, 0),
        shift="monday",
        seldom=plans.b.where(plans.index % 3 == 0),
        memo=1,
    )
    log.to_csv("log.csv", index=False)
    outcome = postprint("flownet", "run", "log.csv", *QUICK, "--ignore", "memo")
    assert outcome.status == 2
    ignore = outcome.err.split("--ignore ")[-1].split(", or")[0]
    assert set(ignore.split(",")) == {"memo", "ticket", "overtime", "shift", "seldom"}
    result = postprint("flownet", "run", "log.csv", *QUICK, "--ignore", ignore, "--json").json
    assert result["fit"]["features"] == ["a", "b", "c"]
    chosen = ["--features", "a,overtime", "--out", "other"]
    assert postprint("flownet", "run", "log.csv", *QUICK, *chosen).status == 0


def flagged(**columns):
    target = columns.pop("cost", np.zeros(300))
    x = np.column_stack(list(columns.values())).astype(float)
    found = {*look_like_results(x, target), *np.flatnonzero(look_like_ids(x))}
    return {name for index, name in enumerate(columns) if index in found}


@pytest.mark.parametrize("seed", range(5))
def test_results_and_ids_are_told_from_decisions(seed):
    rng = np.random.default_rng(seed)
    order, demand = rng.integers(10, 50, 300), np.rint(rng.gamma(6, 4, 300))
    sales, lost = np.minimum(order, demand), np.maximum(demand - order, 0)
    assert flagged(order=order, sales=sales, left=order - sales) == {"sales", "left"}
    assert flagged(order=order, filled=sales / demand) == {"filled"}
    rare = np.maximum(demand - 25 - order // 3, 0)
    assert flagged(order=order, lost=rare, cost=order + 60 * rare) == {"lost"}
    on = rng.integers(0, 2, 300)
    assert flagged(gzip=on, size=rng.lognormal(3 - on, 0.2)) == {"size"}
    assert flagged(order=order, short=lost > 0) == {"short"}
    assert flagged(order=order, ticket=rng.choice(900, 300, replace=False)) == {"ticket"}

    shares = rng.multinomial(60, rng.dirichlet(np.ones(5), 300))
    designs = [
        shares,
        shares[:, :4],
        rng.multinomial(40, rng.dirichlet(np.ones(3), 300))[:, :2],
        np.eye(4)[rng.integers(4, size=300)][:, :3],
        np.column_stack([rng.permutation(300) for _ in range(3)]),
    ]
    for x in designs:
        assert flagged(**{f"x{index}": column for index, column in enumerate(x.T)}) == set()


def test_a_few_blank_cells_leave_their_rows_out(postprint, plans):
    plans.drop([4, 9]).to_csv("clean.csv", index=False)
    gaps = plans.assign(a=plans.a.mask(plans.index == 4), cost=plans.cost.mask(plans.index == 9))
    gaps.to_csv("gaps.csv", index=False)
    clean, found = (
        postprint("flownet", "run", name, *QUICK, "--json").json
        for name in ("clean.csv", "gaps.csv")
    )
    assert (found["fit"]["rows"], found["minimize"]["predicted"]) == (
        298,
        clean["minimize"]["predicted"],
    )
    assert "2 of 300 rows for a blank cell: lines 6, 11" in found["warnings"][0]["message"]


def test_trials_are_filled_in_given_back_and_never_lost(postprint, folder, plans, cost):
    plans.head(60).assign(note="x").to_csv("plans.csv", index=False, sep=";", decimal=",")
    run = ["flownet", "run", *QUICK, "--ignore", "note", "--json", "plans.csv"]
    first, path = postprint(*run).json["minimize"], folder / "flownet-run/trials.csv"
    sheet = pd.read_csv(path, sep=";")
    assert sheet.drop(columns="cost").to_dict("records") == first["trials"]
    assert sheet.cost.isna().all()

    sheet.loc[:3, "cost"] = cost(sheet.iloc[:4, :3])
    sheet.to_csv(path, index=False, sep=";", decimal=",")
    filled = path.read_bytes()
    refused = postprint(*run)
    assert (refused.status, "further DATA" in refused.err) == (2, True)
    second = postprint(*run, path).json
    assert (second["fit"]["rows"], path.read_bytes()) == (64, filled)
    assert second["minimize"]["best_observed"]["observed"] == min(
        sheet.cost.min(), plans.cost[:60].min()
    )
    assert not [one for one in second["minimize"]["trials"] if one in first["trials"][:4]]
    assert "flownet-run/trials-2.csv" in second["files"]

    # Once the results are in the table itself, the sheet may go.
    both = pd.concat([plans.head(60), sheet.dropna()]).assign(note="x")
    both.to_csv("plans.csv", index=False)
    assert postprint(*run).json["fit"]["rows"] == 64

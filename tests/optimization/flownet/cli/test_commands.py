import numpy as np
import pandas as pd
import pytest

from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm import selection
from postprint.optimization.flownet.files import examples
from postprint.optimization.flownet.files.examples import bike_replay

QUICK = ["--target", "cost", "--structure", "quadratic"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, plans, models):
    monkeypatch.chdir(tmp_path)
    plans.to_csv("plans.csv", index=False)
    models["general"].save("model")
    return tmp_path


@pytest.mark.public_data("bike_trips")
def test_the_bare_run_places_128_bikes_well(postprint, folder):
    outcome = postprint("flownet", "run", "--json")
    found = outcome.json["minimize"]
    assert (outcome.status, found["status"], sum(found["x"].values())) == (0, "optimal", 128)
    assert bike_replay().cost(np.array([list(found["x"].values())]))[0] <= 94
    assert found["verdict"] == "adopt"
    assert "Ferry Building (s50)" in (folder / "flownet-run/report.html").read_text()
    assert pd.read_csv("flownet-run/plan.csv").to_dict("records") == [found["x"]]


@pytest.mark.public_data("bike_trips")
def test_the_bundled_costs_are_those_of_the_replay():
    table = pd.read_csv(examples.BIKE_PLANS).iloc[::50]
    replayed = bike_replay().cost(table.drop(columns=examples.BIKE_TARGET).to_numpy())
    np.testing.assert_allclose(replayed, table[examples.BIKE_TARGET], atol=5e-5)


def test_run_reports_the_fit_the_plan_and_the_files(postprint, folder):
    outcome = postprint("flownet", "run", "plans.csv", *QUICK, "--where", "a <= 4", "--json")
    result = outcome.json
    assert list(result) == ["fit", "minimize", "files", "warnings"]
    assert {
        "model",
        "target",
        "features",
        "context",
        "rows",
        "structure",
        "nodes",
        "arcs",
        "validation",
        "candidates",
        "reference_nmse",
        "log_volume",
        "seconds",
        "warnings",
        "continuous",
        "ranked",
        "logarithm",
        "categories",
        "further_targets",
    } == set(result["fit"])
    assert FlowNetRegressor.load(result["files"][0]).minimize("a <= 4").x == result["minimize"]["x"]
    page = (folder / "flownet-run" / "report.html").read_text()
    assert page.count("data:image/png") == 2
    assert page.index("cost should be about") < page.index("nearest 1") < page.index("<details")
    assert page.index("<details") < page.index("Arcs")


def saved_forms(table):
    text = table.to_csv(index=False)
    german = table.to_csv(index=False, sep=";", decimal=",")
    yield "german.csv", german.encode("cp1252")
    yield "utf16.txt", table.to_csv(index=False, sep="\t").encode("utf-16")
    yield "hint.csv", f"sep=;\n{german}".encode()
    yield "title.csv", f"Plans for May,,,\n,,,\n{text},,,\n,,,\n".encode("utf-8-sig")
    yield "total.csv", (text + ",".join(map(str, table.sum())) + "\n").encode()
    yield (
        "money.csv",
        table.assign(cost=table.cost.map("${:,.2f}".format)).to_csv(index=False).encode(),
    )
    yield "science.csv", table.assign(a=table.a.map("{:.2E}".format)).to_csv(index=False).encode()
    table.to_excel("book.xlsx", index=False)
    yield "book.xlsx", None


def test_a_table_as_people_save_it_gives_the_same_model(postprint, folder, plans):
    table = plans.assign(a=plans.a * 1_000, cost=plans.cost * 101)
    table.to_csv("clean.csv", index=False)
    assert postprint("flownet", "fit", "clean.csv", *QUICK, "--out", "clean").status == 0
    for name, content in saved_forms(table):
        if content:
            (folder / name).write_bytes(content)
        assert postprint("flownet", "fit", name, *QUICK, "--out", "other").status == 0, name
        assert (folder / "other").read_bytes() == (folder / "clean").read_bytes(), name


@pytest.mark.parametrize(("cell", "remedy"), [("2.5", "--continuous b"), ("many", "--ignore b")])
def test_a_bad_cell_is_named_by_line(postprint, plans, cell, remedy):
    plans.astype(str).assign(b=lambda t: t.b.mask(t.index == 12, cell)).to_csv(
        "bad.csv", index=False
    )
    outcome = postprint("flownet", "run", "bad.csv", *QUICK)
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.startswith('error: bad.csv, line 14, column "b": expected a')
    assert remedy in outcome.err


def test_columns_can_be_chosen_weighted_and_ranked(postprint, plans):
    plans.assign(id="p", w=1, c=plans.c / 4).to_csv("more.csv", index=False)
    for choice in (["--ignore", "ID"], ["--features", "a,b", "--features", "c"]):
        options = [*choice, "--weight", "w", "--levels", "c", "--out", "m", "--json"]
        assert postprint("flownet", "fit", "more.csv", *QUICK, *options).json["features"] == [
            "a",
            "b",
            "c",
        ]
    assert postprint("flownet", "minimize", "m", "--json").json["x"]["c"] in {0.5, 0.75}


def test_predict_matches_by_name_and_keeps_the_users_cells(postprint, folder, models):
    (folder / "new.csv").write_text("id;C;b;a;prediction\n007;2;3;7;0,5\n=1+1;2;3;12;\n")
    result = postprint("flownet", "predict", "model", "new.csv", "--out", "out.csv", "--json").json
    expected = models["general"].predict(pd.DataFrame({"a": [7, 12], "b": 3, "c": 2}))
    assert (result["predictions"], result["rows_outside_range"]) == (expected.tolist(), 1)
    written = pd.read_csv("out.csv", sep=";", decimal=",", dtype={"id": str})
    assert (written.id.tolist(), written.prediction[0]) == (["007", "'=1+1"], 0.5)
    np.testing.assert_allclose(written.new_prediction, expected)


def test_infeasible_rules_exit_1_with_the_conflict(postprint, folder):
    outcome = postprint("flownet", "minimize", "model", "--where", "a >= 30", "--html", "r.html")
    assert outcome.status == 1
    assert "a <= 10 (training range)" in outcome.out
    assert "Infeasible" in (folder / "r.html").read_text()


def test_names_stay_text_in_the_report(postprint, folder, plans):
    plans.rename(columns={"a": "<script>$x^{$"}).to_csv("odd.csv", index=False)
    assert postprint("flownet", "run", "odd.csv", *QUICK, "--log-target").status == 0
    page = (folder / "flownet-run" / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_suggest_writes_the_first_batch(postprint):
    arguments = ["--target", "y", "--bound", "a=0:9", "--bound", "b=0:9", "--where", "a + b = 9"]
    result = postprint(
        "flownet", "suggest", *arguments, "--evaluations", 8, "-n", 5, "--out", "s.csv", "--json"
    ).json
    sheet = pd.read_csv("s.csv")
    assert sheet[["a", "b"]].to_dict("records") == result["plans"]
    assert (len(sheet), result["remaining"], set(sheet.a + sheet.b)) == (5, 3, {9})


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run plans.csv", "--target"),
        ("run plans.csv --target cots", 'Did you mean "cost"'),
        ("run plans.csv --target cost --where a*b<=3", "not linear"),
        ("run plans.csv --target cost --bound d=1:2", 'no column "d"'),
        ("run plans.csv --target cost --time-limit 0", "--time-limit"),
        ("run plans.csv --target cost --out plans.csv", "cannot be written"),
        ("run plans.csv --target cost --out r --html r/plan.csv", "would be lost"),
        ("fit absent.csv --target cost --out m", "no such file"),
        ("fit empty --target cost --out m", "empty"),
        ("fit plans.csv --target cost --out plans.csv", "also an input"),
        ("fit plans.csv --target cost --out plans.csv/m", "cannot be written"),
        ("fit plans.csv --target cost --out .", "found a folder"),
        ("predict plans.csv model", "order of the arguments"),
        ("predict model plans.csv --out p.docx", "unknown format"),
        ("minimize empty", "empty"),
        ("export model --out m.txt", ".lp"),
        ("suggest --target y --evaluations 9 --out s.csv", "--bound"),
    ],
)
def test_mistakes_are_refused_before_any_fit(postprint, folder, monkeypatch, command, cause):
    (folder / "empty").touch()
    monkeypatch.setattr(selection, "initial_network", None)
    outcome = postprint("flownet", *command.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert {path.name for path in folder.iterdir()} == {"empty", "model", "plans.csv"}


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(28, "No space left"), 3), (KeyboardInterrupt, 130)]
)
def test_a_failed_save_leaves_the_old_model_whole(postprint, folder, monkeypatch, failure, status):
    def fail(descriptor):
        raise failure

    before = (folder / "model").read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    assert postprint("flownet", "fit", "plans.csv", *QUICK, "--out", "model").status == status
    assert (folder / "model").read_bytes() == before
    assert {path.name for path in folder.iterdir()} == {"model", "plans.csv"}


def test_the_bakery_example_plans_a_week(postprint, folder):
    quick = ["--structure", "stiff", "--epochs", "6", "--json"]
    plans = postprint("flownet", "run", "--example", "bakery", *quick).json["minimize"]["plans"]
    thursday, _, saturday, *_ = (plan["x"]["rolls"] for plan in plans)
    assert (len(plans), saturday > thursday + 20) == (7, True)


def test_help_groups_the_flags(postprint):
    columns = postprint("flownet", "run", "--help").out.partition("Columns:")[2]
    assert columns.index("--context") < columns.index("Rules:") < columns.index("--minimize")

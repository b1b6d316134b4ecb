import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from postprint.catalog import METHODS
from postprint.core import extras
from postprint.core.console import Result, make_app, method_app, run_demo, verb
from postprint.core.errors import UnavailableError, warn
from postprint.core.progress import note

app = make_app("A toy.", example="postprint toy add", name="toy")


@dataclass(frozen=True)
class Terms:
    first: Annotated[int, typer.Option()] = 1
    second: Annotated[int, typer.Option()] = 2


@verb(app, example="postprint toy add")
def add(*, terms: Terms) -> Result:
    note("adding")
    notice = warn("small", "the terms are small.")
    total = np.int64(terms.first + terms.second)
    data = {"total": total, "spread": np.nan, "files": [Path("sum")], "warnings": [notice]}
    return Result(data, f"It is {total}.", status=int(total < 0))


@verb(app, example="postprint toy demo")
def demo(*, first: int = 1) -> Result:
    commands = [["add", "--first", first], ["add", "--second", 5]]
    return run_demo(app, intro="Two sums.", inputs=[Path("terms")], commands=commands)


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_the_summary_goes_to_standard_output_and_the_rest_to_standard_error():
    result = invoke("add", "--second", "6")
    assert (result.exit_code, result.stdout) == (0, "It is 7.\n")
    assert result.stderr == "adding\nwarning: the terms are small. [small]\n"


def test_json_is_strict_and_holds_each_warning_once():
    result = invoke("add", "--json", "--quiet", "--first", "-9")
    assert (result.exit_code, result.stderr) == (1, "")
    assert json.loads(result.stdout) == {
        "total": -7,
        "spread": None,
        "files": ["sum"],
        "warnings": [{"code": "small", "message": "the terms are small."}],
    }


def test_a_demo_shows_each_command_before_its_output():
    assert invoke("demo").stdout == (
        "Two sums.\n\n$ postprint toy add --first 1\nIt is 3.\n"
        "\n$ postprint toy add --second 5\nIt is 6.\n"
    )


@pytest.mark.parametrize(("first", "status", "totals"), [("1", 0, [3, 6]), ("-9", 1, [-7])])
def test_a_demo_is_one_json_object_and_stops_at_a_failure(first, status, totals):
    result = invoke("demo", "--json", "--first", first)
    data = json.loads(result.stdout)
    assert [step["result"]["total"] for step in data["steps"]] == totals
    assert (result.exit_code, data["files"], len(data["warnings"])) == (status, ["terms", "sum"], 1)


def test_a_verb_can_do_without_its_methods_extra(monkeypatch):
    name = next(method.name for method in METHODS.values() if method.extra)
    group = method_app(name, example="")
    verb(group, example="", name="bound")(add)
    verb(group, example="", name="free", needs_extra=False)(add)
    monkeypatch.setattr(extras, "is_importable", lambda module: False)
    assert CliRunner().invoke(group, ["free"]).stdout == "It is 3.\n"
    assert isinstance(CliRunner().invoke(group, ["bound"]).exception, UnavailableError)

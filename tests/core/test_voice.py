"""One message, as the shell and as Python get it."""

from pathlib import Path
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from postprint.core.console import Result, method_app, verb
from postprint.core.errors import InputError, warn
from postprint.core.tables import read_table
from postprint.core.voice import if_flags

MESSAGES = []
app = method_app("flownet", example="postprint flownet say", renamed={"bounds": "--bound"})


@verb(app, example="postprint flownet say")
def say(
    *,
    data: Annotated[Path, typer.Argument(metavar="[DATA]")],
    log_target: Annotated[bool, typer.Option("--log-target")] = False,
    day_first: Annotated[bool, typer.Option("--day-first/--month-first")] = True,
    bound: str = "",
    out: str = "",
    seed: int = 0,
) -> Result:
    warn("said", MESSAGES.pop() + if_flags(" Give --seed.") + if_flags(" Give --seed or --sheet."))
    return Result({}, "")


@verb(app, example="postprint flownet fit")
def fit(*, max_states: int = 1, fit: bool = False) -> Result:
    return Result({}, "")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("log_target: too low.", "--log-target: too low."),
        ("random_state: too low.", "--seed: too low."),
        ("`log_target=True`, `log_target=False`", "--log-target, no --log-target"),
        ("`day_first=False`", "--month-first"),
        (
            """`bounds="a b"`, `bounds=['a', 'b']`, `seed=N`""",
            "--bound 'a b', --bound a,b, --seed N",
        ),
        (
            "Check `data`, and `fit` with `max_states=9`.",
            "Check DATA, and `fit` with --max-states 9.",
        ),
        ("size: `size=3` is no flag, nor is seed: here.", None),
        ('the cell "`seed`" is the user\'s.', None),
        ("`day_first` + `out` < 3\n^ a constraint as typed", None),
        ("out: the folder that the user named.", None),
    ],
)
def test_a_command_spells_arguments_as_its_flags(written, shown):
    MESSAGES.append(written)
    result = CliRunner().invoke(
        app,
        ["say", "x", "--out", "out", "--bound", "`day_first` + `out` < 3"],
        catch_exceptions=False,
    )
    assert result.stderr == f"warning: {shown or written} Give --seed. [said]\n"


def test_a_message_from_python_stays_as_written():
    assert str(InputError("seed: give `log_target=True`.")) == "seed: give `log_target=True`."


@pytest.mark.parametrize("text", ["a\tb\n1,234\tx\n2,345\ty\n", "1,2\n3,4\n", "a,b\n1,2\n1,2,3\n"])
def test_a_table_read_from_python_is_offered_no_flag(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError) as refusal:
        read_table(tmp_path / "t.csv").numbers("a")
    assert "--" not in str(refusal.value)

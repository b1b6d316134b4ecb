"""The rule for replacing files, on a small method of the test's own."""

import os
import shutil
import signal
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import typer

from postprint import InputError, UnavailableError
from postprint.core import receipts
from postprint.core.artifacts import save_artifact
from postprint.core.console import Result, flags, make_app, run_demo, verb
from postprint.core.files import check_output, remove_output, together, write_output
from postprint.core.overwriting import guarding, refuse_unless_forced

app = make_app("A toy.", example="postprint toy demo", name="toy")
Out = Annotated[Path, typer.Option()]


@verb(app, example="postprint toy fit")
def fit(*, out: Out, kind: str = "toy.model") -> Result:
    check_output(out, kind=kind)
    save_artifact(out, kind=kind, format_version=1, settings={}, arrays={"w": np.ones(1)})
    return Result({"files": [out]}, "")


@verb(app, example="postprint toy predict")
def predict(*, out: Out, text: str = "1", data: Path | None = None) -> Result:
    return Result({"files": [write_output(check_output(out, inputs=[data]), text)]}, "")


@verb(app, example="postprint toy score")
def score(*, out: Out) -> Result:
    return Result({"files": [write_output(check_output(out), "score")]}, "")


@verb(app, example="postprint toy demo")
def demo(*, out: flags.DemoFolder = Path("demo"), seed: flags.Seed = 0) -> Result:
    data = write_output(out / "data" / "rows.csv", f"rows {seed}")
    commands = [
        ["fit", "--out", out / "toy.model"],
        ["predict", "--data", data, "--text", seed, "--out", out / "scored.csv"],
    ]
    return run_demo(app, intro="", inputs=[data], commands=commands)


def toy(line):
    command = typer.main.get_command(app)
    assert not command.main(line.split(), prog_name="postprint toy", standalone_mode=False)


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(line, cause):
    before = contents()
    with pytest.raises(InputError, match=cause):
        toy(line)
    assert contents() == before


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_verb_replaces_its_own_output_even_after_the_folder_has_moved():
    toy("predict --out a/scored.csv")
    toy("predict --out a/scored.csv --text 2")
    shutil.copytree("a", "b", copy_function=shutil.copyfile)
    toy("predict --out b/scored.csv --text 3")
    assert [Path(folder, "scored.csv").read_text() for folder in "ab"] == ["2", "3"]


def test_anything_else_needs_force():
    Path("mine.csv").write_text("1")
    toy("predict --out edited.csv")
    Path("edited.csv").write_text("2")
    toy("predict --out protected.csv")
    Path("protected.csv").chmod(0o444)
    toy("score --out scores.csv")
    for name, cause in (
        ("mine.csv", "no record of writing it"),
        ("edited.csv", "has been changed"),
        ("protected.csv", "read-only"),
        ("scores.csv", "what `postprint toy score` wrote"),
    ):
        assert_refused(f"predict --out {name}", f"{name}: .*{cause}.*--force")
        toy(f"predict --out {name} --text new --force")
        assert Path(name).read_text() == "new"
    assert_refused("predict --data mine.csv --out mine.csv --force", "also an input")


def test_an_empty_file_and_another_verbs_plot_hold_nothing_to_lose():
    Path("made-by-mktemp").touch()
    toy("predict --out made-by-mktemp")
    toy("score --out plot.svg")
    toy("predict --out plot.svg")
    assert Path("made-by-mktemp").read_text() == Path("plot.svg").read_text() == "1"


def test_a_model_replaces_a_model_of_its_kind_and_needs_no_receipt():
    toy("fit --out model")
    toy("fit --out model")
    assert list(contents()) == ["model"]
    assert_refused("fit --out model --kind toy.other", 'a saved "toy.model"')
    assert_refused("predict --out model", "no record")
    toy("predict --out table.csv")
    assert_refused("fit --out table.csv", 'no saved "toy.model"')


def test_a_link_is_judged_by_its_file():
    Path("mine.csv").write_text("mine")
    Path("link.csv").symlink_to("mine.csv")
    assert_refused("predict --out link.csv", "link.csv")


def test_an_edit_made_during_the_work_is_kept_and_so_is_the_work():
    toy("predict --out sheet.csv")
    with guarding("toy predict", force=False):
        check_output("sheet.csv")
        Path("sheet.csv").write_text("filled in")
        with pytest.raises(InputError, match="changed while") as refusal:
            write_output("sheet.csv", "result")
    assert Path("sheet.csv").read_text() == "filled in"
    assert Path(str(refusal.value).rpartition(" is in ")[2][:-1]).read_text() == "result"


def test_a_demo_replaces_only_what_it_left():
    Path("demo").mkdir()
    Path("demo/notes.txt").write_text("mine")
    toy("demo")
    toy("demo --seed 1")
    toy("predict --out demo/scored.csv --text mine")  # as a user who pastes a step
    assert_refused("demo", "scored.csv: changed since")
    toy("demo --force")
    Path("demo/data/rows.csv").write_text("mine")
    assert_refused("demo", "rows.csv: changed since")
    Path("demo/data/rows.csv").unlink()
    toy("demo")
    assert Path("demo/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["data/rows.csv", "scored.csv", "toy.model"])
def test_a_demo_runs_no_step_if_a_name_is_taken(name):
    toy(f"fit --out demo/{name}")
    with pytest.raises(InputError, match=f"{name}: .*no record"):
        toy("demo")
    assert {path for path in contents() if "/." not in path} == {
        f"demo/{name}",
        "demo/data/rows.csv",
    }


def test_a_methods_own_refusal_gives_way_to_force():
    with guarding("toy fit", force=True):
        refuse_unless_forced(Path("gate"), "it is in use")
    with guarding("toy fit", force=False), pytest.raises(InputError, match=r"in use\. .*--force"):
        refuse_unless_forced(Path("gate"), "it is in use")


def test_receipts_survive_damage_and_do_not_grow_without_end(monkeypatch):
    monkeypatch.setattr(receipts, "_TIDY_BYTES", 1000)
    Path(receipts.RECEIPTS).write_bytes(b'["cut\n\xff\n{}\n7\n')
    toy("score --out once.csv")
    for number in range(40):
        toy(f"predict --out often.csv --text {number}")
    toy("score --out once.csv")
    assert Path(receipts.RECEIPTS).stat().st_size < 1200


def write_group(then=lambda: None):
    with together():
        write_output("model", "new")
        remove_output("trials")
        write_output("extra", "new")
        then()
        write_output("plan", "new")


@pytest.fixture
def old(in_an_empty_folder):
    for name in ("model", "trials", "plan"):
        Path(name).write_text("old")
    return contents()


def test_an_interrupt_before_the_last_file_changes_none(old):
    with pytest.raises(KeyboardInterrupt):
        write_group(lambda: signal.raise_signal(signal.SIGINT))
    assert contents() == old


def test_an_interrupt_between_two_renames_changes_all(old, monkeypatch):
    def replace(source, target):
        os.rename(source, target)  # noqa: PTH104
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        write_group()
    assert contents() == dict.fromkeys(["model", "extra", "plan"], b"new")


def test_a_file_that_cannot_be_replaced_brings_the_others_back(old, monkeypatch):
    def replace(source, target):
        if target.name == "plan":
            raise PermissionError(13, "It is open in another program")
        os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(UnavailableError, match="plan: could not be written"):
        write_group()
    assert contents() == old

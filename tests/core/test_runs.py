import json
import os
import subprocess
import sys

import pytest

from postprint import InputError
from postprint.core.runs import hold_lock, open_run


def start(folder, kind="toy.search", **settings):
    with open_run(folder, kind=kind, settings=settings) as opened:
        return opened


def test_the_same_settings_resume(tmp_path):
    (start(tmp_path / "a" / "b", bounds=(0, 5)) / "log").write_text("kept")
    assert (start(tmp_path / "a" / "b", bounds=(0, 5)) / "log").read_text() == "kept"


def test_changed_settings_are_named_and_leave_the_run_alone(tmp_path):
    start(tmp_path, seed=0, steps=5, gone=True)
    with pytest.raises(InputError, match="seed was 0 and is now 1, gone was true") as caught:
        start(tmp_path, seed=1, steps=5)
    assert "steps" not in str(caught.value)
    start(tmp_path, seed=0, steps=5, gone=True)


def test_a_second_writer_is_refused_until_the_first_is_gone(tmp_path):
    script = (
        "import sys; from postprint.core.runs import open_run\n"
        "with open_run(sys.argv[1], kind='toy.search', settings={}): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match="another run is writing"):
            start(tmp_path)
        first.kill()
    assert start(tmp_path) == tmp_path


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ('{"kind": "toy', "damaged"),
        ("[1]", "damaged"),
        (json.dumps({"kind": "toy.search", "format_version": 1}), "damaged"),
        (json.dumps({"kind": "other", "format_version": 1}), 'found "other"'),
        (json.dumps({"kind": "toy.search", "format_version": 2}), "Upgrade"),
    ],
)
def test_a_record_that_cannot_be_used_is_left_alone(tmp_path, record, message):
    (tmp_path / "run.json").write_text(record)
    with pytest.raises(InputError, match=message):
        start(tmp_path)
    assert (tmp_path / "run.json").read_text() == record


def test_the_first_format_still_opens(tmp_path):
    record = '{"kind": "toy.search", "format_version": 1, "settings": {"seed": 3}}'
    (tmp_path / "run.json").write_text(record)
    assert start(tmp_path, seed=3) == tmp_path


def test_a_file_is_no_run_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        start(tmp_path / "file")


def test_a_pipe_takes_no_lock(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with hold_lock(pipe), hold_lock(pipe):
        assert list(tmp_path.iterdir()) == [pipe]


def test_a_lock_that_cannot_be_opened_is_a_clear_error(tmp_path):
    (tmp_path / "log.csv.lock").mkdir()
    refused = pytest.raises(InputError, match=r"cannot be locked.*log\.csv\.lock")
    with refused, hold_lock(tmp_path / "log.csv"):
        pass

import os
import subprocess
import sys
from pathlib import Path

import pytest

from postprint.core.cache import cache_folder, lending_cache, usual_cache


def test_the_variable_wins(cache):
    assert cache_folder("data", "x") == cache / "data" / "x"


@pytest.mark.parametrize(
    ("platform", "xdg", "expected"),
    [("linux", "", "/h/.cache"), ("linux", "/x", "/x"), ("darwin", "", "/h/Library/Caches")],
)
def test_the_default_is_the_platforms(monkeypatch, platform, xdg, expected):
    monkeypatch.delenv("POSTPRINT_CACHE")
    monkeypatch.setenv("HOME", "/h")
    monkeypatch.setenv("XDG_CACHE_HOME", xdg)
    monkeypatch.setattr("sys.platform", platform)
    assert usual_cache() == Path(expected, "postprint")


@pytest.fixture
def locked_home(monkeypatch, tmp_path):
    """A file stands in for the home, which so holds for root too. Gives the temporary folder."""
    for name in ("POSTPRINT_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def test_a_private_folder_stands_in_for_a_read_only_home(locked_home):
    root = cache_folder()
    assert root == locked_home / f"postprint-cache-{os.geteuid()}"
    assert root.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("planted", ["open", "link", "another's"])
def test_a_stand_in_that_others_could_write_is_not_used(locked_home, monkeypatch, planted):
    if planted == "another's":
        monkeypatch.setattr("os.geteuid", lambda: os.getuid() + 1)
    folder = locked_home / f"postprint-cache-{os.geteuid()}"
    if planted == "link":
        (locked_home / "elsewhere").mkdir(mode=0o700)
        folder.symlink_to(locked_home / "elsewhere")
    else:
        folder.mkdir()
        folder.chmod(0o777 if planted == "open" else 0o700)
    root = cache_folder()
    assert root.resolve() != folder.resolve()
    assert (root, root.stat().st_mode & 0o777) == (cache_folder(), 0o700)


def test_a_home_that_can_be_written_is_used(locked_home, monkeypatch):
    monkeypatch.setenv("HOME", str(locked_home))
    assert cache_folder() == usual_cache()


def test_a_library_is_lent_the_cache_only_if_it_has_nowhere_else(locked_home, monkeypatch):
    def lent():
        with lending_cache("TOY_HOME", ".toy"):
            return os.environ.get("TOY_HOME")

    assert Path(lent()).is_relative_to(locked_home)
    assert "TOY_HOME" not in os.environ
    with monkeypatch.context() as patch:
        patch.setenv("TOY_HOME", "chosen")
        assert lent() == "chosen"
    monkeypatch.setenv("HOME", str(locked_home))
    assert lent() is None


def test_inspect_and_matplotlib_work_quietly_under_a_read_only_home(locked_home, monkeypatch):
    pytest.importorskip("inspect_ai")
    for name in ("MPLCONFIGDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TMPDIR", str(locked_home))
    command = "postprint peers run --model scripted/honest --scenarios tampering --subjects peer"
    command += " --conditions none,good --epochs 1 --html report.html --json --quiet"
    done = subprocess.run(
        [sys.executable, "-m", *command.split()], cwd=locked_home, capture_output=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, b"")

import sys

import pytest

from postprint import InputError
from postprint.core.user_code import blaming, load_function

SCRIPT = """\
from __future__ import annotations
from dataclasses import dataclass
from neighbor_of_json import WIDTH

@dataclass
class Settings:
    width: int = WIDTH

def build(divisor):
    return Settings().width / divisor

if __name__ == "__main__":
    raise SystemExit("ran as a script")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "json.py").write_text(SCRIPT)
    (tmp_path / "neighbor_of_json.py").write_text("WIDTH = 8")
    (tmp_path / "broken.py").write_text("x = 1\nimport no_such_module")
    (tmp_path / "garbled.py").write_text("def build(:")


def test_a_script_finds_its_neighbors_and_hides_no_library():
    assert load_function("json.py:build")(2) == 4
    assert hasattr(sys.modules["json"], "dumps")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("json.py", "expected file.py:name"),
        ("absent.py:build", "no such file"),
        ("json.py:biuld", 'Did you mean "build"'),
        ("json.py:WIDTH", 'no function "WIDTH"'),
        ("broken.py:build", "broken.py, line 2: ModuleNotFoundError"),
        ("garbled.py:build", r"SyntaxError: .*garbled\.py, line 1"),
    ],
)
def test_a_bad_name_or_file_says_where(spec, message):
    with pytest.raises(InputError, match=message):
        load_function(spec)


def test_an_error_in_a_later_call_names_its_line():
    build = load_function("json.py:build")
    with pytest.raises(InputError, match="line 10: ZeroDivisionError"), blaming("json.py:build"):
        build(0)

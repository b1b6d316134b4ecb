from pathlib import Path

import pytest

from postprint.core.cache import cache_folder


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
    assert cache_folder() == Path(expected, "postprint")

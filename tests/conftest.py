import json
import os
import tempfile
from dataclasses import dataclass

import pytest
from hypothesis import settings

from postprint.cli import main
from postprint.datasets import MissingDataError, locate

# Seeded and untimed: the same examples on every machine, however busy it is.
settings.register_profile("postprint", derandomize=True, deadline=None, database=None)
settings.load_profile("postprint")


def pytest_configure(config):
    """Keep all tests, and fixtures of any scope, off the internet and out of the user's cache."""
    cache, patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    patch.setenv("POSTPRINT_CACHE", cache.name)
    patch.setenv("POSTPRINT_OFFLINE", "1")
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(patch.undo)


def pytest_runtest_setup(item):
    """`@pytest.mark.public_data(NAME)`: skip without the set, or fail if it was promised."""
    for name in [name for mark in item.iter_markers("public_data") for name in mark.args]:
        try:
            locate(name)
        except MissingDataError as error:
            if os.environ.get("POSTPRINT_DATA"):
                pytest.fail(f"POSTPRINT_DATA is set, but {error}", pytrace=False)
            pytest.skip(f'needs the data set "{name}": see docs/data.md')


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Give each test an empty cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("POSTPRINT_CACHE", str(folder))
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)


@pytest.fixture
def postprint(capfd):
    """Run the command line in this process: `postprint("list", "--json").json`."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run

import functools
import gc
import importlib
import json
import os
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer
from hypothesis import settings

from postprint.catalog import METHODS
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
    # A script's background job ignores Ctrl-C, and the tests that press it would wait for ever.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "hub_model: needs models from the Hugging Face hub, by name")


def pytest_sessionstart():
    """torch, JAX and transformers bring millions of objects, which every collection would walk."""
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_make_parametrize_id(val):
    """Keep a file's bytes out of a test's name. Archives hold a date, and workers must agree."""
    return "bytes" if isinstance(val, bytes) else None


@functools.cache
def download_hub_model(name):
    """Put a model in the hub's cache, where offline tests find it. Return why not, or `None`."""
    try:
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors"]
        snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"])
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:100]}"
    return None


def pytest_runtest_setup(item):
    """Skip a test whose `hub_model(NAME)` or `public_data(NAME)` cannot be had.

    A data set that `POSTPRINT_DATA` promised is a failure instead.
    """
    for name in [name for mark in item.iter_markers("hub_model") for name in mark.args]:
        if reason := download_hub_model(name):
            pytest.skip(f'needs the model "{name}" from the Hugging Face hub ({reason})')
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


@pytest.fixture(scope="session")
def verbs_of():
    """Give each of a method's commands by its words, as in "profile export"."""

    def walk(command, path):
        children = getattr(command, "commands", None)
        if children is None:
            yield " ".join(path), command
        for name, child in (children or {}).items():
            yield from walk(child, (*path, name))

    def verbs(name):
        app = importlib.import_module(f"{METHODS[name].package}.cli").app
        return dict(walk(typer.main.get_command(app), ()))

    return verbs


@pytest.fixture(scope="session")
def keep_promises():
    """Hold one section of a public surface against its record in `tests/surface/`.

    A record's line is `SECTION NAME: PART PART ...`. `make surface` adds to it, and never removes.
    """

    def compare(owner, section, found, is_comparable=lambda part, others: True):
        path = Path(__file__).parent / "surface" / f"{owner}.txt"
        lines = path.read_text().splitlines() if path.exists() else []
        record = {line.partition(":")[0]: set(line.partition(":")[2].split()) for line in lines}
        found = {f"{section} {name}": set(parts) for name, parts in found.items()}
        if os.environ.get("RECORD_SURFACE"):
            record |= {name: parts | record.get(name, set()) for name, parts in found.items()}
            lines = [" ".join([f"{name}:", *sorted(record[name])]) for name in sorted(record)]
            path.write_text("\n".join(lines) + "\n")
        promised = {name: parts for name, parts in record.items() if name.split()[0] == section}

        def absent(these, those):
            return [name for name in these if name not in those] + [
                f"{name}: {part}"
                for name in these.keys() & those.keys()
                for part in sorted(these[name] - those[name])
                if is_comparable(part, those[name])
            ]

        assert absent(promised, found) == [], "These were promised to users, and are gone."
        assert absent(found, promised) == [], "To promise these for good, run `make surface`."

    return compare

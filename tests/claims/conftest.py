import dataclasses
import importlib
from pathlib import Path
from unittest import mock

import pytest

from postprint.catalog import METHODS, Method


class ToyMethod(Method):
    @property
    def package(self):
        return f"{self.name}_method"


@pytest.fixture
def toy(monkeypatch):
    """Make `toy` the catalog's only method, and yield its claims module."""
    row = ToyMethod(**{**dataclasses.asdict(METHODS["flownet"]), "name": "toy"})
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.delenv("POSTPRINT_DATA", raising=False)
    module = importlib.import_module("toy_method.claims")
    module.calls.clear()
    module.faults.clear()
    with mock.patch.dict(METHODS, {"toy": row}, clear=True):
        yield module

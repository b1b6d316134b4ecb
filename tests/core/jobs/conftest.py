import importlib
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def sample():
    """The module `sample_jobs`, on the path that new processes inherit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        patch.setenv("PYTHONPATH", str(Path(__file__).parent))
        yield importlib.import_module("sample_jobs")

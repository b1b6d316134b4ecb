import importlib
import math
import sys

import numba
import numpy as np
import pytest

from postprint.core.compilation import kernel, vectorized_kernel


def total_if_finite(values):
    total = 0.0
    for value in values:
        total += value
    return total if math.isfinite(total) else -1.0


def test_a_vectorized_kernel_sums_rightly_and_still_sees_nan():
    total = vectorized_kernel(total_if_finite)
    values = np.random.default_rng(0).random(1001)
    assert total(values) == pytest.approx(math.fsum(values), rel=1e-13)
    values[500] = np.nan
    assert total(values) == -1.0


@pytest.mark.parametrize("is_cache_writable", [True, False])
def test_a_kernel_runs_where_numba_can_keep_nothing(tmp_path, monkeypatch, is_cache_writable):
    # Files stand in for the folders, so that root cannot write there either.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv(
        "POSTPRINT_CACHE", str(tmp_path / ("cache" if is_cache_writable else "home"))
    )
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "installed.py").write_text("def third(x):\n    return x / 3\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "installed", raising=False)
    assert kernel(importlib.import_module("installed").third)(6.0) == 2
    assert any(tmp_path.glob("cache/numba/*/*.nbc")) == is_cache_writable
    assert numba.config.CACHE_DIR == ""

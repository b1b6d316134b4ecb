import numpy as np

from postprint.core.archives import write_arrays


def test_written_arrays_open_in_numpy(tmp_path):
    strided = np.arange(6, dtype=np.uint8).reshape(2, 3).T
    with np.load(write_arrays(tmp_path / "new" / "a.npz", {"x": strided, "size": 8})) as saved:
        np.testing.assert_array_equal(saved["x"], strided, strict=True)
        assert saved["size"] == 8

import numpy as np
import pytest
import safetensors.numpy

from postprint import InputError
from postprint.core.artifacts import open_artifact, save_artifact

GRID = np.arange(12.0).reshape(3, 4)
ARRAYS = {"turned": GRID.T, "strided": GRID[:, ::2], "scalar": np.array(2.5), "none": GRID[:0]}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "saved"
    save_artifact(path, kind="toy.model", format_version=2, settings={"é": (1, 0.1)}, arrays=ARRAYS)
    return path


def load(path, kind="toy.model", newest_version=2):
    with open_artifact(path, kind=kind, newest_version=newest_version) as artifact:
        return artifact


def test_arrays_of_any_layout_come_back(path):
    artifact = load(path)
    assert (artifact.format_version, artifact.settings) == (2, {"é": [1, 0.1]})
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(artifact.arrays[name], array, strict=True)


def test_other_kinds_versions_and_files_are_told_apart(path, tmp_path):
    with pytest.raises(InputError, match=r'"toy\.state", found "toy\.model"'):
        load(path, kind="toy.state")
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        load(path, newest_version=1)
    safetensors.numpy.save_file({"weight": GRID}, tmp_path / "foreign")
    with pytest.raises(InputError, match="not a file that postprint saved"):
        load(tmp_path / "foreign")


def test_no_truncation_or_changed_byte_is_silently_misread(path):
    content, whole = path.read_bytes(), load(path)
    for place in range(len(content)):
        path.write_bytes(content[:place])
        with pytest.raises(InputError):
            load(path)
        path.write_bytes(content[:place] + bytes([content[place] ^ 3]) + content[place + 1 :])
        with pytest.raises(InputError):
            load(path, newest_version=whole.format_version)


def test_a_fault_found_while_building_is_reported_as_damage(path):
    with (
        pytest.raises(InputError, match=r"saved: the file is damaged \('weights' is missing\)"),
        open_artifact(path, kind="toy.model", newest_version=2) as artifact,
    ):
        artifact.arrays["weights"]


def test_mappings_keep_their_order_and_the_checksum_its_bytes(path):
    settings = {"z": {"b": 1, "a": 2}, "a": 0}
    save_artifact(path, kind="toy.model", format_version=1, settings=settings, arrays={"x": GRID})
    assert repr(load(path).settings) == repr(settings)
    # As the first release, which sorted the keys, reckons it.
    checksum = b"074141b841d87bfe43ecff2c91659162f48ce169666681f4c08695b22a990127"
    assert checksum in path.read_bytes()

import numpy as np
import pandas as pd
import pytest

from postprint.core.errors import InputError
from postprint.core.tables import WRITABLE_SUFFIXES, read_table, write_table


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_a_written_table_reads_back(tmp_path, guesses, suffix):
    costs = np.array([0.1 + 0.2, np.nan, -1.234, 1e-300])
    notes = ["=1+1", "'@x", 'Zoë, "Z"\nand me', None]
    days = np.arange("2024-01-01", "2024-01-05", dtype="datetime64[D]").astype("datetime64[ns]")
    columns = {"-n": np.arange(4), "cost": costs, "note": notes, "day": days}
    table = read_table(write_table(tmp_path / f"out{suffix}", columns))
    assert table.text("-n") == ["0", "1", "2", "3"]
    assert table.text("note") == [*notes[:3], ""]
    np.testing.assert_array_equal(table.numbers("cost", allow_missing=True), costs)
    np.testing.assert_array_equal(table.dates("day"), days)
    assert guesses() == set()


def test_formulas_are_guarded_and_negative_numbers_are_not(tmp_path):
    cells = ["=cmd()", "+a", "-1+2", "\t@b", "-1.5", "plain"]
    path = write_table(tmp_path / "out.csv", {"=x": cells})
    assert pd.read_csv(path)["'=x"].tolist() == [
        "'=cmd()",
        "'+a",
        "'-1+2",
        "'\t@b",
        "-1.5",
        "plain",
    ]


@pytest.mark.parametrize("given", ["a;b\n-1,5;x\n", "a\n-1,5\n"])
def test_like_keeps_the_users_dialect(read, tmp_path, given):
    table = read(given)
    path = write_table(tmp_path / "out.csv", {"a": table.text("a"), "new": [2.25]}, like=table)
    assert path.read_bytes() == b"a;new\r\n-1,5;2,25\r\n"


def test_a_refused_write_keeps_the_old_file(tmp_path):
    path = write_table(tmp_path / "out.csv", {"a": [1]})
    with pytest.raises(InputError, match="differ in length"):
        write_table(path, {"a": [1], "b": []})
    with pytest.raises(InputError, match="unknown format"):
        write_table(tmp_path / "out.xlsx", {"a": [1]})
    assert [each.read_text() for each in tmp_path.iterdir()] == ["a\n1\n"]

import numpy as np
import pandas as pd
import pytest

from postprint import InputError, PostprintWarning
from postprint.core.tables.frames import table_from_frame


def column(*cells):
    return table_from_frame(pd.DataFrame({"x": cells}))[0]


def test_columns_keep_their_kinds_and_a_dated_index_joins_them():
    hours = pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame(
        {"n": pd.array([1, None, 3], "Int64"), "note": ["NA", None, " b "], "list": [[1], [], []]},
        index=hours,
    )
    table, zones = table_from_frame(frame)
    assert (table.columns, zones) == (["index", "n", "note", "list"], {"index": "Europe/Berlin"})
    assert list(map(table.holds_numbers, table.columns)) == [False, True, False, False]
    assert list(map(table.holds_dates, table.columns)) == [True, False, False, False]
    np.testing.assert_array_equal(table.numbers("n", allow_missing=True), [1, np.nan, 3])
    assert table.text("note") == ["NA", "", "b"]
    local, offsets = table.local_dates("index")
    np.testing.assert_array_equal(local, hours.tz_localize(None))
    np.testing.assert_array_equal(offsets, np.array([2, 2, 1], "m8[h]"))
    with pytest.raises(InputError, match='row 1, column "n": expected a number'):
        table.numbers("n")


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(InputError, match='2 columns are named "1"'):
        table_from_frame(pd.DataFrame({1: [0], "1": [0]}))


@pytest.mark.parametrize("cells", [(1.0, -np.inf, np.nan), ("1", "-Infinity", "")])
def test_infinity_is_missing_only_on_request(cells):
    with pytest.raises(InputError, match="expected a finite number"):
        column(*cells).numbers("x", allow_missing=True)
    with pytest.warns(PostprintWarning, match="row 1.*infinite_values"):
        values = column(*cells).numbers("x", allow_missing=True, blank_infinite=True)
    np.testing.assert_array_equal(values, [1, np.nan, np.nan])


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
@pytest.mark.parametrize(
    "cell",
    [
        *("2024Q2", "2024-Q2", "2024 q2", "Q2 2024", "Q2/2024", "2Q2024", "2024-W14"),
        *("2024M04", "202404", "04.2024", "2024 Apr", "Apr-24", "2024年4月", pd.Period("2024Q2")),
    ],
    ids=str,
)
def test_a_period_stands_for_its_first_day(cell):
    assert column(cell).dates("x")[0] == np.datetime64("2024-04-01")


def test_days_without_a_year_are_not_taken_for_months_with_one():
    with pytest.raises(InputError, match="could be a day or a year"):
        column("Jan-29", "Jan-30", "Jan-31", "Feb-01", "Feb-02").dates("x")

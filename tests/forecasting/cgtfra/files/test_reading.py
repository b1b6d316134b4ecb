import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postprint import InputError
from postprint.forecasting.cgtfra.algorithm.grids import Frequency
from postprint.forecasting.cgtfra.files.reading import read_panel
from postprint.forecasting.cgtfra.options import Layout

ALIASES = {
    "15min": 96,
    "h": 24,
    "7h": 1,
    "D": 7,
    "B": 5,
    "W": 52,
    "2W": 1,
    "MS": 12,
    "ME": 12,
    "BME": 12,
    "BMS": 12,
    "2MS": 6,
    "QS": 4,
    "QE": 4,
    "YS": 1,
    "YE": 1,
}


@pytest.fixture
def read(tmp_path):
    """Read columns by way of a CSV file. Lone stamps get the values 0, 1, 2 and so on."""

    def read(columns, /, freq=None, **layout):
        if not isinstance(columns, dict | pd.DataFrame):
            columns = {"when": columns, "value": range(len(columns))}
        pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
        return read_panel(tmp_path / "t.csv", Layout(**layout), freq and Frequency.parse(freq))

    return read


def following(panel, count=1):
    return panel.grid.labels(len(panel.values) + np.arange(count))


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
@settings(max_examples=150)
@given(
    alias=st.sampled_from(list(ALIASES)),
    offset=st.integers(0, 1_000),
    zone=st.sampled_from([None, "Europe/Berlin", "America/New_York", "Asia/Kolkata"]),
    absent=st.sets(st.integers(1, 38), max_size=5),
)
def test_any_calendar_with_gaps_continues_as_pandas_does(alias, offset, zone, absent):
    start = pd.Timestamp("1990-01-01") + pd.Timedelta(days=offset)
    stamps = pd.date_range(start, periods=52, freq=alias, tz=zone)
    kept = [row for row in range(40) if row not in absent]
    panel = read_panel(pd.DataFrame({"y": kept}, stamps[kept]), Layout())
    assert (panel.grid.frequency.name, panel.grid.frequency.season) == (alias, ALIASES[alias])
    assert list(panel.grid.stamps(range(52))) == list(stamps)
    assert np.flatnonzero(np.isnan(panel.values)).tolist() == sorted(absent)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m", "%m/%Y", "%b %Y", "%b-%y", "%Y%m", "%YM%m", "%Y%m%d", "%B %Y"]
)
def test_months(read, spelling):
    panel = read(
        pd.date_range("2021-01", periods=36, freq="MS").strftime(spelling), time_col=("when",)
    )
    assert (panel.grid.frequency.name, following(panel)) == ("MS", ["2024-01-01"])


@pytest.mark.parametrize(
    ("columns", "after"),
    [
        (["2023Q3", "2023Q4", "2024Q1"], "2024-04-01"),
        (["Q3 2023", "Q4 2023", "Q1 2024"], "2024-04-01"),
        (["2020-W52", "2020-W53", "2021-W01"], "2021-01-11"),
        (["2023-12-30", "2024-01-30", "2024-02-29"], "2024-03-30"),
        (["2023-11-15", "2023-12-15", "2024-01-15"], "2024-02-15"),
        (["11/01/2024", "12/01/2024", "13/01/2024"], "2024-01-14"),
        (["2024-01-01 09:30", "2024-01-02 09:30"], "2024-01-03T09:30:00"),
        ({"Year": [2021, 2022, 2023], "v": [5, 1, 2]}, 2024),
        ({"step": [45_000, 45_005, 45_010], "v": [5, 1, 2]}, 45_015),
        ({"date": [45_292, 45_293], "v": [5, 1]}, "2024-01-03"),
        ({"timestamp": [1_704_067_200, 1_704_070_800], "v": [5, 1]}, "2024-01-01T02:00:00"),
        ({"year": [2023, 2023, 2024], "month": [11, 12, 1], "v": [5, 1, 2]}, "2024-02-01"),
        ({"Year": [2023, 2024], "Month": ["Dec", "Jan"], "v": [5, 1]}, "2024-02-01"),
        ({"year": [2023, 2024], "quarter": [4, 1], "v": [5, 1]}, "2024-04-01"),
        (
            {"Date": ["13.01.2024"] * 2, "Time": ["22:00", "23:00"], "v": [5, 1]},
            "2024-01-14T00:00:00",
        ),
        ({"Monat": [202_311, 202_312, 202_401], "v": [5, 1, 2]}, "2024-02-01"),
        ({"v": [5.5, 1.5, 2.5]}, 3),
    ],
    ids=str,
)
def test_the_next_stamp(read, columns, after):
    panel = read(columns)
    assert (following(panel), len(panel.names)) == ([after], 1)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [("period", "%Y-%q"), ("period", "%Y.%q"), ("date", "%Y%q"), ("Quarter", "%Y0%q")],
)
def test_numbered_quarters_are_not_months_or_days(read, codes, name, spelling):
    quarters = pd.period_range("2015Q1", periods=10, freq="Q")
    panel = read({name: quarters.strftime(spelling), "v": range(10)})
    assert list(panel.stamps()) == list(quarters.start_time)
    assert codes() == {"date_format"}


@pytest.mark.parametrize("name", ["week", "period"])
def test_numbered_weeks_run_on_across_the_new_year(read, name):
    mondays = pd.date_range("2020-11-02", periods=20, freq="7D")
    assert list(read({name: mondays.strftime("%G%V"), "v": 1}).stamps()) == list(mondays)


@pytest.mark.parametrize("spelling", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_compact_times_are_not_unix_times(read, spelling):
    hours = pd.date_range("2024-01-31", periods=30, freq="h")
    assert list(read({"date": hours.strftime(spelling), "v": 1}).stamps()) == list(hours)


@pytest.mark.parametrize(
    ("alias", "spellings", "is_named"),
    [
        ("QS", {"Year": "%Y", "Qtr": "%q"}, False),
        ("QS", {"Year": "%Y", "Quarter": "Q%q"}, False),
        ("QS", {"Quarter": "%q", "Year": "%Y"}, True),
        ("QS", {"Jahr": "%Y", "Quartal": "%q"}, True),
        ("W-MON", {"year": "%G", "week": "%V"}, False),
        ("D", {"day": "%d", "month": "%m", "year": "%Y"}, True),
        ("h", {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}, False),
        ("h", {"date": "%Y-%m-%d", "hour": "%H"}, True),
    ],
    ids=str,
)
def test_a_time_in_parts(read, alias, spellings, is_named):
    stamps = pd.date_range("2020-12-07", periods=30, freq=alias)
    written = stamps.to_period("Q") if alias == "QS" else stamps
    parts = {name: written.strftime(spelling) for name, spelling in spellings.items()}
    panel = read({**parts, "v": range(30)}, time_col=tuple(parts) if is_named else ())
    assert (list(panel.stamps()), panel.names) == (list(stamps), ("v",))


def test_a_six_day_week(read):
    days = pd.date_range("2024-01-01", "2024-02-10")
    panel = read(days[days.day_of_week < 6])
    assert (panel.grid.frequency.season, following(panel)) == (6, ["2024-02-12"])


def test_missing_dates_are_added_and_reported(read, recwarn):
    panel = read(["2024-01-01", "2024-01-02", "2024-01-05", "2024-01-06"])
    np.testing.assert_array_equal(panel.values[:, 0], [0, 1, np.nan, np.nan, 2, 3])
    assert "2 of 6 stamps" in str(recwarn.pop().message)


def test_an_ambiguous_order_needs_its_flag(read):
    stamps = ["01/01/2024", "01/02/2024", "01/03/2024"]
    with pytest.raises(InputError, match=r"day_first=True.*day_first=False"):
        read(stamps)
    assert following(read(stamps, day_first=True)) == ["2024-04-01"]
    assert following(read(stamps, day_first=False)) == ["2024-01-04"]


@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize("alias", ["h", "D"])
@pytest.mark.parametrize("backward", [False, True])
def test_clock_changes_leave_no_gap(read, start, alias, backward):
    stamps = pd.date_range(start, periods=49, freq=alias, tz="Europe/Berlin")
    rows = pd.DataFrame({"when": stamps[:-1], "value": range(48)})[:: -1 if backward else 1]
    local, utc = (
        rows.assign(when=x)
        for x in (rows.when.dt.tz_localize(None), rows.when.dt.tz_convert("UTC"))
    )
    for panel in (read(rows), *(read(each, timezone="Europe/Berlin") for each in (local, utc))):
        assert panel.values[:, 0].tolist() == list(range(48))
        assert following(panel) == [stamps[-1].isoformat()]


def test_local_times_without_their_zone(read):
    autumn = pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Berlin").tz_localize(None)
    with pytest.raises(InputError, match=r"(?s)line 5.*02:00.*line 4.*`duplicates`.*`timezone`"):
        read(autumn)
    with pytest.raises(InputError, match="did not occur in Europe/Berlin"):
        read(pd.date_range("2024-03-31", periods=6, freq="h"), timezone="Europe/Berlin")


@pytest.mark.parametrize(("rule", "merged"), [("mean", 3), ("sum", 6), ("last", 2)])
def test_duplicates_merge_by_rule(read, rule, merged):
    panel = read(
        {"step": [0, 1, 1, 2], "a": [1, 4, 2, 7], "b": [1, None, None, 9]}, duplicates=rule
    )
    np.testing.assert_array_equal(panel.values, [[1, 1], [merged, np.nan], [7, 9]])


def test_irregular_stamps_need_a_frequency(read, codes):
    jittered = ["2024-01-01 " + time for time in ("00:00:02", "00:59:58", "02:00:01", "03:00:05")]
    with pytest.raises(InputError, match="`freq`"):
        read(jittered)
    assert following(read(jittered, "h")) == ["2024-01-01T04:00:00"]
    assert "stamps_rounded" in codes()


@pytest.mark.parametrize(("ours", "theirs"), [("W", "W"), ("MS", "MS"), ("QE", "QE"), ("B", "B")])
def test_a_longer_frequency_sums_whole_periods_as_pandas_does(read, ours, theirs):
    days = pd.date_range("2024-02-07", periods=200)
    groups = pd.Series(range(200), days).resample(theirs)
    wider = pd.Series(0, pd.date_range("2023", "2025")).resample(theirs).size()
    expected = groups.sum()[groups.size() == wider[groups.size().index]]
    panel = read(days, ours, duplicates="sum")
    assert panel.values[:, 0].tolist() == expected.tolist()
    mondays = expected.index - pd.Timedelta(days=6)  # pandas labels a week by its last day
    assert list(panel.stamps()) == list(mondays if ours == "W" else expected.index)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_partial_period_is_left_out_of_sums_alone(read, codes, zone):
    hours = pd.date_range("2024-10-26", "2024-10-29 05:00", freq="h", tz=zone)
    ones = pd.DataFrame({"time": hours, "v": 1})
    assert len(read(ones, "D", duplicates="mean").values) == 4
    opening = ones[(hours.hour >= 3) & (hours.hour <= 5)]
    assert read(opening, "D", duplicates="sum").values[:, 0].tolist() == [3] * 4
    assert "partial_periods" not in codes()
    assert read(ones, "D", duplicates="sum").values[:, 0].tolist() == [24, 24 + bool(zone), 24]
    assert "partial_periods" in codes()


def test_wide_long_and_shuffled_tables_agree(read, sales):
    wide = read_panel(sales, Layout())
    long = sales.melt("date", var_name="product", value_name="sold").sample(frac=1, random_state=0)
    for panel in (
        read(sales.sample(frac=1, random_state=1)[["milk", "date", "jam", "bread"]]),
        read(long),
        read(long.set_axis(["ds", "unique_id", "y"], axis=1).assign(price=1.5)),
        read(long.assign(price=1.5), id_col=("product",), value_col="sold"),
        read_panel(long.set_index(["product", "date"]), Layout()),
        read_panel(sales.set_index("date").to_period(), Layout()),
    ):
        assert (panel.names, panel.grid) == (wide.names, wide.grid)
        np.testing.assert_array_equal(panel.values, wide.values)


def test_several_names_and_values_in_a_long_table(read):
    keys = pd.MultiIndex.from_product(
        [["n", "s"], ["x10", "x9"], range(4)], names=["shop", "item", "step"]
    )
    table = pd.DataFrame({"sold": range(16)}, keys).reset_index()
    assert read(table).names == ("n/x9", "n/x10", "s/x9", "s/x10")
    assert read(table, columns=("s/x9",)).values[:, 0].tolist() == [12, 13, 14, 15]
    assert read(table.assign(left=1)).names[:2] == ("n/x9/left", "n/x9/sold")


def test_names_that_differ_only_in_form_are_pointed_out(read):
    with pytest.warns(UserWarning, match='"jam", "Jam." were kept as separate'):
        read({"unique_id": ["jam", "Jam.", "milk"], "ds": [1, 2, 1], "y": [5, 1, 7]})


def test_a_table_whose_time_runs_across_is_refused(sales):
    with pytest.raises(InputError, match="Transpose"):
        read_panel(sales.set_index("date").T, Layout())


def test_a_remark_is_not_taken_for_a_name_when_a_stamp_repeats(read, sales):
    table = sales.assign(remark=["fine"] * 199 + ["again"])
    table.loc[199, "date"] = table.date[198]
    with pytest.raises(InputError, match=r"(?s)line 201.*2024-07-17.*`duplicates`"):
        read(table)


def test_text_empty_and_infinite_cells(read, codes):
    table = {"step": range(4), "a": [1, np.inf, 3, None], "b": None, "c": list("wxyz")}
    for panel in (read(table), read_panel(pd.DataFrame(table).astype({"b": float}), Layout())):
        assert panel.names == ("a",)
        np.testing.assert_array_equal(panel.values[:, 0], [1, np.nan, 3])
    assert {"columns_dropped", "infinite_values", "empty_rows"} <= codes()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0.5,1\n0.25,2\n0.125,4\n", ("column_1", "column_2")),
        ("2024-01-01,7\n2024-01-02,2\n2024-01-03,4\n", ("column_2",)),
    ],
)
def test_no_header_loses_no_row(tmp_path, codes, text, names):
    (tmp_path / "t.csv").write_text(text)
    panel = read_panel(tmp_path / "t.csv", Layout())
    assert (panel.names, len(panel.values)) == (names, 3)
    assert "no_header" in codes()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({101: [1, 5, 2], 102: [7, 1, 2]}, {}, "Put a row of names above"),
        ({"a": []}, {}, "no rows"),
        ({"a": list("xyz")}, {}, "no column of numbers"),
        ({"a": [1, 7, "5 kg"]}, {}, r"(?s)line 4.*`columns`"),
        ({"time": [0.5, 1, 1.5], "a": 1}, {}, "time_col='none'"),
        ({"date": ["2024-01-01", "soon", "2024-01-03"], "a": 1}, {}, "line 3.*expected a date"),
        (["2024-01-01", "2024-01-02", "2024-01-03", "2924-01-04"], {}, "line 5.*since 2024-01-03"),
        ({"unique_id": ["a", ""], "ds": [1, 2], "y": 1}, {}, "line 3.*name of a series"),
        ({"date": "2024-01-01", "Hour": [0, 1], "a": 1}, {}, r"time_col=\['date', 'Hour'\]"),
        ({"unique_id": "a", "ds": 1, "shop": [1, 2], "y": 1}, {}, "name them all with `id_col`"),
        ({"a": [1, 2], "b": 1}, {"value_col": "a", "columns": ("b",)}, "`columns` alone"),
        ({"a": [1, 2]}, {"freq": "D"}, "step numbers"),
        ({"a": [1, 2]}, {"freq": "fortnight"}, "unknown frequency"),
        ({"a": [1, 2]}, {"timezone": "../Mars"}, "unknown zone"),
        ({"bread": [1, 2]}, {"columns": ("bred",)}, 'Did you mean "bread"'),
    ],
)
def test_bad_tables_are_explained(read, columns, options, message):
    with pytest.raises(InputError, match=message):
        read(columns, **options)


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M %Z", "%y/%m/%d %H:%M", "%d.%m.%y %H:%M Europe/Rome"]
)
def test_stamps_that_run_backward_are_put_in_order(read, form):
    stamps = pd.date_range("2024-03-20 09:00", periods=30, tz="Europe/Rome")[::-1]
    panel = read(stamps.strftime(form))
    assert panel.values[:, 0].tolist() == list(range(29, -1, -1))
    assert following(panel)[0].startswith("2024-04-19")


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_the_year_can_be_said_to_come_first(read):
    stamps = pd.date_range("2021-01-01", periods=30, freq="MS").strftime("%y/%m/%d")
    with pytest.raises(InputError, match="year_first=True"):
        read(stamps)
    assert following(read(stamps, year_first=True))[0].startswith("2023-07-01")


@pytest.mark.parametrize(
    "form", ["%a %b %d %H:%M:%S CET %Y", "%d %b", "%H:%M on day %j", "FY%Y/%j"]
)
def test_stamps_that_cannot_be_read_are_not_passed_over(read, form):
    stamps = pd.date_range("2024-01-01", periods=9)[::-1].strftime(form)
    with pytest.raises(InputError, match=r'column "when".*looks like a time.*\n.*time_col=.none'):
        read(stamps)

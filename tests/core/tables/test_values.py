"""Numbers and dates: what is read, what is reported and what is refused."""

import contextlib
import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postprint.core.errors import InputError


def column(*cells):
    return "x\tnote\n" + "".join(f"{cell}\tok\n" for cell in cells)


@pytest.mark.parametrize(
    ("cell", "value"),
    {
        "+.5": 0.5,
        "5.": 5,
        "0,125": 0.125,
        "1234,567": 1234.567,
        "1,234,567": 1234567,
        "1.234.567": 1234567,
        "12,34,567.5": 1234567.5,
        "1’234.5": 1234.5,
        "1\u202f234,5": 1234.5,
        "2,62E+05": 262000,
        "-$5": -5,
        "$-5": -5,
        "EUR 5": 5,
        "5-": -5,
        "0.7%": 0.007,
    }.items(),
)
def test_a_number_is_read(read, cell, value):
    assert read(column(cell)).numbers("x").tolist() == [value]


@pytest.mark.parametrize(
    "cell",
    ["1,2,3", "12 34", "5k", "5 kg", "1_000", "0x10", "5,-", "5.-", "kr.500", "--5", "(-5)", "1-2"],
)
def test_what_only_resembles_a_number_is_refused(read, cell):
    with pytest.raises(InputError, match='line 3, column "x": expected a number'):
        read(column(7, cell, 9, 4)).numbers("x")


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        ([1, 2.5], {"whole": True}, 'expected a whole number, found "2.5"'),
        ([1, 2**53 + 1], {"whole": True}, "a whole number up to"),
        ([1, ""], {"remedy": "Use --ignore."}, "found an empty cell.\nUse --ignore."),
        ([1, "-inf"], {"allow_missing": True}, "a finite number"),
        ([1, "1e999"], {}, "a finite number"),
        (["1.5", "2,5"], {}, "line 3.*with a decimal point"),
        (["$1", "€2"], {}, "one unit"),
        (["5%", "0.2"], {}, "one unit"),
    ],
)
def test_a_bad_cell_is_refused(read, cells, settings, message):
    with pytest.raises(InputError, match=message):
        read(column(*cells)).numbers("x", **settings)


def test_missing_cells_are_nan_on_request(read):
    values = read(column(4, "", "NA", "n/a")).numbers("x", whole=True, allow_missing=True)
    np.testing.assert_array_equal(values, [4, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("content", "value", "codes"),
    [
        ("x,y\n1.234,5\n7.5,8\n", 1.234, ""),
        ("x,y\n1.234,0.5\n7,8\n", 1.234, ""),
        ("x;y\n1.234;5\n0.5;8\n", 1.234, ""),
        ("x\ty\n1.234\t0.5\n", 1.234, ""),
        ("x,y\n1.234,5\n7.250,8\n", 1.234, "decimal_guessed"),
        ("x;y\n1.234;0.5\n", 1.234, "decimal_guessed"),
        ("x;y\n1.234;0,5\n", 1234, "decimal_guessed decimal_comma"),
        ("x\n1,234\n2,5\n", 1.234, "decimal_guessed decimal_comma"),
        ('x,y\n"1,234",0.5\n', 1234, "decimal_guessed"),
        ('{"x": 1.234, "y": "0,5"}', 1.234, ""),
    ],
)
def test_the_whole_file_settles_a_doubtful_mark(read, guesses, content, value, codes):
    assert read(content).numbers("x")[0] == value
    assert guesses() == set(codes.split())


@pytest.mark.parametrize(
    ("content", "point", "comma"),
    [
        ("x;y\n1.234;5\n", 1.234, 1234),
        ("x;y\n1,234;5\n", 1234, 1.234),
        ('x,y\n"1,234",5\n', 1234, 1.234),
        ("x,y\n1.200,5\n950,6\n", 1.2, 1200),
        ("x,y\n1.234,5\n950,6\n", 1.234, 1234),
        ("x,y\n12.500,5\n249.000,6\n", 12.5, 12500),
        ("x,y\n1.299,5\n2.450,6\n1.995,7\n", 1.299, 1299),
        ('x,y\n"1.299","5"\n"12.999","6"\n', 1.299, 1299),
        ("x;y\n1.299;4.5\n2.450;3.5\n", 1.299, 1299),
        ("x,y\n1.299,4.5\n950,3.5\n", 1.299, 1299),
        ("x,y\n1.234 €,0.5\n2.718 €,6\n", 1.234, 1234),
        ("x,y\n1.200,0.5\n950,6\n", 1.2, 1200),
        ("x\ty\n1.234\t5\n2.718\t6\n", 1.234, 1234),
        ("x\n1.234\n2.718\n", 1.234, 1234),
        ('{"x": "1.234"}\n{"x": 950}\n', 1.234, 1234),
        ("x;y;z\n1.234;0.5;0,5\n", 1.234, 1234),
        ("x;note\n1.234;new\n5;2.0\n9;old\n", 1.234, 1234),
    ],
)
def test_an_ambiguous_mark_needs_the_flag(read, content, point, comma):
    with pytest.raises(InputError, match=f"--decimal point for {point}, or --decimal comma for"):
        read(content).numbers("x")
    assert read(content, decimal="point").numbers("x")[0] == point
    assert read(content, decimal="comma").numbers("x")[0] == comma


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        *((cell, "2024-01-31") for cell in ("2024-01-31", "2024/1/31", "20240131", "31.01.2024")),
        *((cell, "2024-01-31") for cell in ("1/31/24", "31-Jan-24", "31. Januar 2024", "45322")),
        *((cell, "2024-01-31") for cell in ("Wed, January 31st, 2024", "2024年1月31日")),
        *((cell, "2024-01-01") for cell in ("2024", "2024-01", "Jan 2024", "01/01/2024")),
        ("1/31/2024 12:05 AM", "2024-01-31T00:05"),
        ("31/01/2024 15:04:05.25", "2024-01-31T15:04:05.25"),
        ("2024-01-31T01:00:00+02:00", "2024-01-30T23:00"),
        ("1706659200", "2024-01-31"),
        ("1706659200000", "2024-01-31"),
    ],
)
def test_a_date_is_read(read, cell, moment):
    assert read(column(cell)).dates("x")[0] == np.datetime64(moment)


def test_day_and_month_are_ordered_by_the_column_or_the_caller(read, guesses):
    table = read(column("01/02/2024", "03/04/2024"))
    with pytest.raises(InputError, match="--day-first or --month-first"):
        table.dates("x")
    assert table.dates("x", day_first=True)[0] == np.datetime64("2024-02-01")
    assert table.dates("x", day_first=False)[0] == np.datetime64("2024-01-02")
    assert guesses() == set()
    assert read(column("01/02/2024", "01/13/2024")).dates("x")[0] == np.datetime64("2024-01-02")
    assert guesses() == {"date_format"}


@pytest.mark.parametrize("cell", ["2024-02-30", "01/13/2024", "", "soon", "2024-01-01T00:00Z"])
def test_a_bad_date_is_refused(read, cell):
    with pytest.raises(InputError, match="line 4"):
        read(column("13/01/2024", "14/01/2024", cell)).dates("x")


def days(start, count, step="D"):
    return pd.date_range(start, periods=count, freq=step)


@pytest.mark.parametrize("form", ["%y/%m/%d", "%y-%m-%d 00:00", "%d.%m.%y", "%y-%b-%d", "%d-%b-%y"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("truth", [days("2019-11-20", 400), days("2024-02-05", 30, "W")])
def test_the_order_of_the_rows_shows_where_a_short_year_stands(read, guesses, form, step, truth):
    truth = truth[::step]
    np.testing.assert_array_equal(read(column(*truth.strftime(form))).dates("x"), truth)
    assert guesses() == {"date_format"}


@pytest.mark.parametrize(
    ("truth", "form", "settings"),
    [
        (days("2022-03-13", 15), "%y/%m/%d", {"year_first": True}),
        (days("2020-01-01", 40, "MS"), "%y/%m/%d", {"year_first": True}),
        (days("2012-12-31", 10, "YE"), "%d/%m/%y", {"day_first": True}),
        (days("2023-01-01", 90).sort_values(key=lambda x: x.day), "%d/%m/%y", {"day_first": True}),
    ],
)
def test_a_short_year_that_could_stand_at_either_end_needs_the_flag(read, truth, form, settings):
    table = read(column(*truth.strftime(form)))
    with pytest.raises(InputError, match=r"Give --day-first.* or --year-first"):
        table.dates("x")
    np.testing.assert_array_equal(table.local_dates("x", **settings)[0], truth)


@given(
    start=st.dates(datetime.date(2001, 1, 1), datetime.date(2030, 1, 1)),
    count=st.integers(1, 80),
    step=st.sampled_from(["D", "B", "W", "MS", "ME", "QS", "-1D"]),
    form=st.sampled_from(["%y/%m/%d", "%d/%m/%y", "%m/%d/%y"]),
)
def test_short_years_are_read_rightly_or_refused(read, start, count, step, form):
    truth = days(start, count, step)
    table = read(column(*truth.strftime(form)))
    with contextlib.suppress(InputError):
        np.testing.assert_array_equal(table.dates("x"), truth)


@pytest.mark.parametrize(
    ("zones", "hours"),
    [
        (["CET", "CEST"], 0),
        (["GMT", "BST"], 0),
        (["CST", "CST"], 0),
        (["Europe/Berlin"] * 2, 0),
        (["Eastern Standard Time", "Eastern Daylight Time"], 0),
        (["UTC+1", "GMT+0100 (CET)"], 1),
        (["-05:00[America/New_York]", "-0500 EST"], -5),
    ],
)
def test_a_zones_name_is_local_time_and_an_offset_is_exact(read, zones, hours):
    table = read(column(f"2024-01-31 10:00 {zones[0]}", f"2024-06-30 3:30 PM {zones[1]}"))
    clocks = np.array(["2024-01-31T10:00", "2024-06-30T15:30"], "M8[us]")
    assert table.holds_dates("x")
    np.testing.assert_array_equal(table.dates("x"), clocks - np.timedelta64(hours, "h"))


@pytest.mark.parametrize("zones", [("EST", "PST"), ("UTC", "CET"), ("Asia/Tokyo", "Asia/Dubai")])
def test_times_in_several_named_zones_are_refused(read, zones):
    with pytest.raises(InputError, match=r"line 3.*one zone throughout"):
        read(column(*(f"2024-01-31 10:00 {zone}" for zone in zones))).dates("x")

"""Numbers, dates and totals: what is read, what is reported and what is refused."""

import numpy as np
import pytest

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
        ("x,y\n1.234,5\n7,8\n", 1.234, ""),
        ("x;y\n1.234;5\n0.5;8\n", 1.234, ""),
        ("x\ty\n1.234\t0.5\n", 1.234, ""),
        ("x\n1.234\n", 1.234, "decimal_guessed"),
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


SITES = "site,cost\nA,10\nB,25\nC,40\n"


@pytest.mark.parametrize(
    "content",
    [SITES + "Summe:,75\n", SITES + ",75\n", "site;cost\nA;500\nB;700\nC;34\nTotal;1.234\n"],
)
def test_a_total_is_left_out(read, guesses, content):
    table = read(content)
    assert len(table.numbers("cost")) == 3
    assert guesses() == {"totals_skipped"}


@pytest.mark.parametrize("last_row", ["Total,31", "D,75", "Average,25"])
def test_a_row_that_may_be_a_total_needs_the_flag(read, last_row):
    with pytest.raises(InputError, match=r"line 5: this may be a row of totals.*\n.*--totals-row"):
        read(SITES + last_row)
    assert len(read(SITES + last_row, totals_row=True)) == 3
    assert len(read(SITES + last_row, totals_row=False)) == 4


@pytest.mark.parametrize(
    "content",
    [
        "x\n1\n2\n3\n",
        "x,y\n0,0\n0,0\n0,0\n",
        "x,y,z\n1,0,0\n0,1,0\n0,0,1\n1,1,1\n",
        "x,cost\n1,9\n2,7\n4,3\n7,5\n",
        "x\n" + "".join(f"{2**power}\n" for power in range(14)),
        "question,answer\nwhy,so\nhow much,total\n",
    ],
)
def test_data_that_resembles_a_total_is_kept(read, guesses, content):
    assert len(read(content)) == content.count("\n") - 1
    assert guesses() == set()


def test_a_subtotal_among_the_data_is_reported(read, guesses):
    assert len(read(SITES + "Subtotal,75\nD,5\n")) == 5
    assert guesses() == {"totals_kept"}

"""Any table in any dialect gives its values or an InputError, and no file gives anything else."""

import contextlib
import csv
import io
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from postprint.core.errors import InputError
from postprint.core.tables import TableOptions, read_table, write_table
from postprint.core.tables.formats import plain_numbers


def grids(cells):
    rows = st.integers(1, 4).map(lambda width: st.lists(cells, min_size=width, max_size=width))
    return rows.flatmap(lambda row: st.lists(row, min_size=1, max_size=8))


def outcome(action):
    try:
        table = action()
        return list(table.lines), [
            (name, table.text(name), table.numbers(name).tolist()) for name in table.columns
        ]
    except InputError as error:
        return str(error)


@settings(max_examples=250)
@given(
    rows=grids(st.integers(-2_000_000, 2_000_000) | st.integers(0, 3000)),
    places=st.integers(0, 4),
    marks=st.sampled_from(
        [(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")]
    ),
    frame=st.sampled_from(["{}", " {} ", "{} €", "${}"]),
    delimiter=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from([[], [["Plans"]], [["Plans"], []]]),
)
def test_any_dialect_gives_the_same_numbers(
    read, rows, places, marks, frame, delimiter, line_end, encoding, title
):
    values = np.array(rows) / 10**places
    names = ["trucks", "vans", "crates", "cost"][: values.shape[1]]
    assume(len(names) > 1 or len(title) != 1)  # over a lone column, a title is like its name
    spelling = str.maketrans({".": marks[0], ",": marks[1]})
    cells = [[frame.format(f"{x:,.{places}f}".translate(spelling)) for x in row] for row in values]
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator=line_end).writerows(
        [*title, names, *cells]
    )
    content = stream.getvalue().encode(encoding)

    def numbers(**options):
        table = read(content, totals_row=False, **options)
        return np.column_stack([table.numbers(name) for name in names])

    told = numbers(decimal="point" if marks[0] == "." else "comma")
    np.testing.assert_array_equal(told, values)
    # Between commas, a column whose every number is like 1.234 is what "%.3f" writes.
    mimics_decimals = marks[1] == "." and not places and delimiter == "," and "{}" in frame.split()
    try:
        guessed = numbers()
    except InputError as error:
        guessed = str(error)
    if isinstance(guessed, str):
        assert "--decimal" in guessed
    elif not mimics_decimals:
        np.testing.assert_array_equal(guessed, values)


WORDS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufeff"))


@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            (WORDS | st.text("'=+-@\",;\n 1a")).map(str.strip),
        ),
        min_size=1,
    ),
    suffix=st.sampled_from([".csv", ".tsv", ".jsonl", ".json", ".parquet"]),
)
def test_what_is_written_is_read_back_exactly(tmp_path_factory, rows, suffix):
    numbers, notes = map(list, zip(*rows, strict=True))
    path = tmp_path_factory.getbasetemp() / f"written{suffix}"
    write_table(path, {"note": notes, "x": numbers})
    table = read_table(path, TableOptions(totals_row=False))
    assert (table.numbers("x").tolist(), table.text("note")) == (numbers, notes)


PIECES = [
    *',;\t|"\n\r {}[]:#-.',
    "a",
    "1",
    "1,234",
    "Total",
    "\n1,2",
    '"a":',
    "sep=",
    "```",
    "1e999",
]


@settings(max_examples=300)
@given(
    start=st.sampled_from([b"", b"", b"a,b\n", b"{", b"\xff\xfe", b"\x1f\x8b", b"PK\3\4", b"PAR1"]),
    rest=st.binary() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join).map(str.encode),
    header_line=st.none() | st.integers(0, 2),
)
def test_no_file_raises_anything_but_an_input_error(read, start, rest, header_line):
    with contextlib.suppress(InputError):
        table = read(start + rest, header_line=header_line)
        for name in table.columns:
            assert len(table.text(name)) == len(table)
            for convert in (table.numbers, table.dates):
                with contextlib.suppress(InputError):
                    assert len(convert(name)) == len(table)


@settings(max_examples=200)
@given(
    rows=grids(
        st.integers(-99, 9999).map(str)
        | st.floats(-1e9, 1e9).map(repr)
        | st.text("10.e-", max_size=5)
    ),
    delimiter=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    ending=st.sampled_from(["", "\n", "\r\n", "\n\n", "\n1", "\r1", ",1\n"]),
)
def test_the_quick_route_agrees_with_the_careful_one(read, rows, delimiter, line_end, ending):
    content = line_end.join(map(delimiter.join, ["wxyz"[: len(rows[0])], *rows])) + ending
    careful = outcome(lambda: read(content))
    with mock.patch.object(plain_numbers, "SMALLEST_BYTES", 0):
        assert outcome(lambda: read(content)) == careful


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_large_clean_file_takes_the_quick_route_and_is_exact(read, guesses, line_end):
    values = np.random.default_rng(0).lognormal(sigma=5, size=60_000).tolist()
    rows = [f"{index},{value!r}" for index, value in enumerate([*values, sum(values)])]
    content = line_end.join([',"cost"', *rows, ""]).encode()
    assert plain_numbers.read_clean(content, Path("orders.csv"), TableOptions())
    table = read(content)
    assert table.numbers("cost").tolist() == values
    assert table.text("cost")[-1] == repr(values[-1])
    assert table.place(59_999).endswith("line 60001")
    assert guesses() == {"index_skipped", "totals_skipped"}


def test_a_large_sorted_file_is_asked_about_its_points_like_a_small_one(read):
    rows = [f"{n % 7},{n:_}".replace("_", ".") for n in range(150_000, 0, -1)]
    with pytest.raises(InputError, match="--decimal comma for 150000"):
        read("\n".join(["site,visits", *rows, ""])).numbers("visits")

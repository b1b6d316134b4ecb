"""One table, as people really save it, gives the same values and reports each guess."""

import gzip
import json
import lzma

import pytest

from postprint.core.errors import InputError

CLEAN = "trucks,crates,cost\n3,262000,1234.5\n5,950,-20.25\n4,12000,7\n"
GERMAN = "trucks;crates;cost\r\n3;262.000;1.234,50 €\r\n5;950;-20,25 €\r\n4;12.000;7,00 €\r\n"
VALUES = {"trucks": [3, 5, 4], "crates": [262000, 950, 12000], "cost": [1234.5, -20.25, 7]}
RECORDS = [dict(zip(VALUES, row, strict=True)) for row in zip(*VALUES.values(), strict=True)]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)

HARMLESS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", " | "),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n") + ",,\n , ,\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "blank first column": "".join(f",{line}" for line in [HEADER, *ROWS]),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "other case": " Trucks , CRATES,Cost \n" + BODY,
    "code fence": f"```csv\n{CLEAN}```\n",
    "full width": CLEAN.replace("1234.5", "１２３４．５").replace("-", "−"),
    "exponent": CLEAN.replace("262000", "2.62e5"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "json lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "json records": json.dumps(RECORDS, indent=2),
    "json columns": json.dumps(VALUES),
    "json by index": json.dumps({name: dict(enumerate(each)) for name, each in VALUES.items()}),
    "json numbered": json.dumps(dict(enumerate(RECORDS))),
    "json wrapped": json.dumps({"data": RECORDS}),
    "json split": json.dumps({"columns": [*VALUES], "data": [[*r.values()] for r in RECORDS]}),
}
GUESSED = {
    "german": (
        GERMAN.encode("cp1252"),
        "encoding_guessed decimal_comma decimal_guessed number_format",
    ),
    "title": ("Plans, March\n\n" + CLEAN, "title_skipped"),
    "padded title": ("Plans,,\n,,\n" + CLEAN, "title_skipped"),
    "export details": ("Exported,2024-01-02\nRows,3\n" + CLEAN, "title_skipped"),
    "comment": ("# by hand, in March, twice, over\n# units: none\n" + CLEAN, "title_skipped"),
    "group names": ("plan,plan,result\n" + CLEAN, "title_skipped"),
    "units": (HEADER + ",pcs,(EUR)\n" + BODY, "units_skipped"),
    "markdown": (
        "".join(f"|{line}|\n" for line in (HEADER + "--,:-:,--\n" + BODY).split()).replace(
            ",", "|"
        ),
        "units_skipped",
    ),
    "repeated header": (
        HEADER + ROWS[0] + "\ufeff" + HEADER + ROWS[1] + ROWS[2],
        "repeated_header",
    ),
    "labeled total": (CLEAN + "Total,274950,1221.25\n", "totals_skipped"),
    "total first": (HEADER + "Total,274950,1221.25\n" + BODY, "totals_skipped"),
    "bare total": (CLEAN + "12,274950,1221.25\n", "totals_skipped"),
    "total and note": (CLEAN + ",274950,\n\nSource: depot log\n", "totals_skipped notes_skipped"),
    "index": (f",{HEADER}0,{ROWS[0]}7,{ROWS[1]}2,{ROWS[2]}", "index_skipped"),
    "index and mean": (
        f",{HEADER}0,{ROWS[0]}1,{ROWS[1]}2,{ROWS[2]}mean,4,91650,407\n",
        "index_skipped totals_skipped",
    ),
    "accounting": (
        CLEAN.replace("1234.5", '"$1,234.50"').replace("-20.25", "($20.25)"),
        "number_format",
    ),
    "narrow column": (CLEAN.replace("262000", "2.62E+05"), "rounded_numbers"),
    "json with details": (json.dumps({"count": 3, "rows": RECORDS}), "records_guessed"),
}


@pytest.mark.parametrize("form", [*HARMLESS, *GUESSED])
def test_a_saved_form_gives_the_clean_values(read, guesses, form):
    content, codes = GUESSED.get(form) or (HARMLESS[form], "")
    table = read(content)
    assert len(table.columns) == 3
    assert {name: table.numbers(name, whole=name != "cost").tolist() for name in VALUES} == VALUES
    assert guesses() == set(codes.split())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "6,1,200,9\n", "line 5: expected 3 cells, as in the header, found 4"),
        ("a,b,\n1,2,\n1,234,5\n", "line 3: expected 2 cells"),
        (CLEAN + "6,12", "line 5: expected 3 cells.*\n.*cut short"),
        ("city,cost\nOslo,1\nNew Yo", "line 3: expected 2 cells"),
        (CLEAN + '6,12,"3\n7,8,9\n', "line 5: a quoted cell does not end"),
        ("a,b,a\n1,2,3\n", '2 columns are named "a"'),
        (BODY, "line 1: expected column names.*\n.*--header-line 0"),
        ("Plans\n" + BODY, "line 2: expected column names"),
        (" \n,,\n", "holds no table"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "not text"),
        (CLEAN.encode("utf-16-be"), "no byte-order mark.*\n.*--encoding"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged or cut short"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_places_are_true_lines(read):
    table = read('sep=,\nPlans\n\nnote,trucks\n"two\nlines",1\n\nx,2.5\n')
    assert list(table.lines) == [5, 8]
    assert table.place(1, "TRUCKS").endswith('orders.csv, line 8, column "trucks"')
    assert table.place(0).endswith("orders.csv, line 5")


def test_the_header_can_be_given_or_denied(read, guesses):
    assert read("1,2,\n3,4,5\n", header_line=0).text("column_3") == ["", "5"]
    assert read("Sales\nid,2023,2024\n7,8,9\n", header_line=2).columns == ["id", "2023", "2024"]
    assert read("prompt\nHi, you\nBye, now\n", header_line=1).text("prompt")[0] == "Hi, you"
    assert guesses() == set()
    with pytest.raises(InputError, match="line 9: no row starts here"):
        read(CLEAN, header_line=9)


def test_a_header_alone_is_an_empty_table(read):
    table = read(HEADER, totals_row=True)
    assert (table.columns, len(table), table.numbers("cost").tolist()) == (list(VALUES), 0, [])


def test_text_is_kept_as_written(read, guesses):
    table = read("country,code\nNA,007\nNone,1e3\n")
    assert (table.text("country"), table.text("code")) == (["NA", "None"], ["007", "1e3"])
    assert read("word\na\nword\nb, c\n").text("word") == ["a", "word", "b, c"]
    assert guesses() == set()


@pytest.mark.parametrize("cell", ["oops", "#DIV/0!", "-"])
def test_a_bad_first_row_is_not_taken_for_units(read, cell):
    with pytest.raises(InputError, match="line 2"):
        read(f"cost\n{cell}\n2\n7\n4\n").numbers("cost")


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("cost\n1\n\n5\n", "blank_skipped"),
        ("cost\n\n1\n5\n", "blank_skipped"),
        ("a,,c\n1,x,3\n", "unnamed_column"),
        ("a,b\n" + "1,132.57\n" * 12 + "1,13", "cut_short"),
    ],
)
def test_possible_losses_are_reported(read, guesses, content, code):
    read(content)
    assert guesses() == {code}


def test_names_are_resolved_or_the_nearest_is_offered(read):
    table = read("Failed Trips,x,X,Zu\u0308rich\n1,2,3,4\n")
    assert [table.resolve(name) for name in ("failed_trips", "X")] == ["Failed Trips", "X"]
    assert table.has("zürich")
    assert not table.has("y")
    with pytest.raises(InputError, match='Did you mean "Failed Trips"'):
        table.resolve("faild trips")
    with pytest.raises(InputError, match="could be any of"):
        table.resolve(" x")


def test_options_override_guesses(read):
    assert read("город\nКиев\n".encode("cp1251"), encoding="cp1251").text("город") == ["Киев"]
    assert read("a  b\n1   2\n", delimiter="space").text("b") == ["2"]


@pytest.mark.parametrize(
    "option",
    [{"decimal": "dot"}, {"delimiter": ";;"}, {"header_line": -1}, {"encoding": "rot13"}],
)
def test_a_bad_option_is_named(read, option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        read(CLEAN, **option)

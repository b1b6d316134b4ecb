"""Workbooks, JSON, Parquet, pipes and limits."""

import datetime
import gzip
import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from postprint.core import extras
from postprint.core.errors import InputError, UnavailableError
from postprint.core.tables import read_table


def workbook(**sheets):
    """Return an xlsx file. Each sheet is a list of rows, or cells by address."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        if isinstance(content, dict):
            for address, value in content.items():
                sheet[address] = value
        else:
            for row in content:
                sheet.append(row)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def archive(parts):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as packed:
        for name, content in parts.items():
            packed.writestr(name, content)
    return stream.getvalue()


def open_document(rows):
    table = f'<table:table table:name="Plans">{rows}</table:table>'
    return archive(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f"<office:spreadsheet>{table}</office:spreadsheet>",
        }
    )


def test_a_workbook_is_read_whatever_its_name(read, guesses):
    rows = [
        [],
        [None, "Plans"],
        [None, "day", "code", "cost"],
        [None, datetime.date(2024, 1, 2), "007", 1.234],
        [None, datetime.datetime(2024, 1, 3, 4, 5), 12, 2],
        [None, "Total", None, 3.234],
    ]
    table = read(workbook(Cover=[["Read me"]], Plans=rows), decimal="comma")
    assert table.numbers("cost").tolist() == [1.234, 2]
    assert table.text("code") == ["007", "12"]
    assert table.dates("day")[1] == np.datetime64("2024-01-03T04:05")
    assert table.place(1, "cost").endswith('sheet "Plans", row 5, column "cost"')
    assert guesses() == {"sheet_guessed", "title_skipped", "totals_skipped"}


def test_a_sheet_is_chosen_by_name_or_number(read):
    content = workbook(March=[["a"], [1]], April=[["b"], [2]])
    assert read(content, sheet="april").columns == read(content, sheet="2").columns == ["b"]
    with pytest.raises(InputError, match='Did you mean "April"'):
        read(content, sheet="Apirl")


@pytest.mark.parametrize(
    "other", [[["Report", "Q1"], ["Author", "Depot"]], [["a", "b"], [5, 6], [7, 8], [9, 1]]]
)
def test_two_sheets_that_could_be_the_table_need_the_flag(read, other):
    content = workbook(First=other, Plans=[["a", "b"], [1, 2], [3, 4]])
    with pytest.raises(InputError, match=r'"First" .*, "Plans" \(3 rows\).\n.*--sheet'):
        read(content)
    assert read(content, sheet="Plans").numbers("b").tolist() == [2, 4]


def merged(rows, *ranges):
    """Return a workbook whose rows start at B2, with some cells merged."""
    book = openpyxl.load_workbook(io.BytesIO(workbook(S=[[], *([None, *row] for row in rows)])))
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def test_an_index_that_pandas_merged_is_read_back(read, guesses):
    index = pd.MultiIndex.from_product([["north", "south"], [2023, 2024], [*"ab"]], names=[*"xyz"])
    frame = pd.DataFrame({"cost": np.arange(8) ** 2 + 0.5}, index)
    frame.to_excel(stream := io.BytesIO())
    table, flat = read(stream.getvalue()), frame.reset_index()
    assert {name: table.text(name) for name in flat} == flat.astype(str).to_dict("list")
    assert guesses() == {"merged_cells"}


def test_merged_titles_headers_and_totals_are_not_data(read):
    rows = [["Plans"], ["site", "kind", "trucks"], [None, None, "north", "south"]]
    rows += [["A", "old", 1, 5], [None, "new", 2, 7], ["B", "old", 4, 9], ["Total", None, 7, 21]]
    table = read(merged(rows, "B2:E2", "B3:B4", "C3:C4", "D3:E3", "B5:B6", "B8:C8"))
    assert table.columns == ["site", "kind", "north", "south"]
    assert table.text("site") == ["A", "A", "B"]


def test_a_cover_is_not_taken_for_a_table_of_one_column(read):
    content = workbook(Cover={"A1": "Scores", "A20": "Draft"}, Data=[["score"], [1.5], [2.5]])
    with pytest.raises(InputError, match="--sheet"):
        read(content)


def test_cells_merged_only_to_be_larger_give_each_value_once(read):
    rows = [["site", None, "cost"], ["A", None, 3], [], ["B", None, 5]]
    table = read(merged(rows, "B2:C2", "B3:C4", "D3:D4", "B5:C6", "D5:D6"))
    assert {name: table.text(name) for name in table.columns} == {"site": [*"AB"], "cost": [*"35"]}


def test_a_value_merged_across_columns_is_refused(read):
    with pytest.raises(InputError, match='row 4, column "south": merged with the cell to its left'):
        read(merged([["north", "south"], [1, 2], [9], [3, 4]], "B4:C4"))


def test_an_open_documents_merged_cells_are_filled(read):
    cell = '<table:table-cell {} office:value-type="string" office:string-value="{}"/>'.format
    rows = [
        cell("", "site") + cell("", "kind"),
        cell('table:number-rows-spanned="2" table:number-columns-spanned="1"', "A") + cell("", "x"),
        "<table:covered-table-cell/>" + cell("", "y"),
        "<table:table-cell/>" + cell("", "z"),
    ]
    content = open_document("".join(f"<table:table-row>{row}</table:table-row>" for row in rows))
    assert read(content).text("site") == ["A", "A", ""]


def test_an_open_document_sheet_is_read(read):
    cells = (
        'value-type="string" office:string-value="cost"',
        'value-type="float" office:value="2.5"',
    )
    rows = (
        f"<table:table-row><table:table-cell office:{cell}/></table:table-row>" for cell in cells
    )
    assert read(open_document("".join(rows))).numbers("cost").tolist() == [2.5]


def test_json_lines_keep_their_lines_and_nested_values(read):
    table = read('{"a": 1, "b": [1, {"c": "é"}]}\n\n{"a": null, "d": true}\n')
    assert list(table.lines) == [1, 3]
    assert [table.text(name) for name in "abd"] == [
        ["1", ""],
        ['[1, {"c": "é"}]', ""],
        ["", "true"],
    ]


def test_one_line_of_lists_is_one_record(read):
    assert read('{"a": [1, 2]}\n', "one.jsonl").text("a") == ["[1, 2]"]


def test_neither_brackets_nor_a_name_alone_make_json(read):
    assert read("[kg],[m]\n1,2\n").columns == ["[kg]", "[m]"]
    assert read("kg,m\n1,2\n", "misnamed.json").columns == ["kg", "m"]


def test_parquet_is_read(read, guesses):
    frame = pd.DataFrame({"n": [2**62 + 1, 2], "x": [1.234, None], "s": ["NA", None]}, index=[5, 3])
    frame.index = pd.Index([5, 3], dtype="int32")
    table = read(frame.to_parquet(index=True))
    assert table.columns == ["n", "x", "s"]
    assert (table.text("n"), table.text("s")) == ([str(2**62 + 1), "2"], ["NA", ""])
    np.testing.assert_array_equal(table.numbers("x", allow_missing=True), [1.234, np.nan])
    assert guesses() == {"index_skipped"}


def test_parquet_names_its_extra(read, monkeypatch):
    monkeypatch.setattr(extras, "is_importable", lambda module: False)
    with pytest.raises(UnavailableError, match="parquet"):
        read(b"PAR1\x15\x00")


def test_a_pipe_is_read():
    source, sink = os.pipe()
    os.write(sink, b"a;b\n1;2\n")
    os.close(sink)
    try:
        assert read_table(f"/dev/fd/{source}").text("b") == ["2"]
    finally:
        os.close(source)


REFUSED = {
    "line 2, character 8: not valid JSON": lambda: '{"a": 1}\n{"a": 2',
    'the key "a" twice': lambda: '{"a": 1, "a": 2}',
    "differ in length": lambda: '{"a": [1], "b": [1, 2]}',
    "record 1: expected an object": lambda: "[[1, 2]]",
    "could name the rows or the columns": lambda: '{"a": {"x": 1}}',
    "half a character": lambda: '{"a": "\\ud800"}',
    "nested deeper": lambda: "[" * 100_000,
    "100 levels": lambda: '[{"a": ' + "[" * 101 + "]" * 101 + "}]",
    "unpacks to more": lambda: gzip.compress(bytes(2**24 + 1)),
    "limit for a file of its size": lambda: archive({"sheet.xml": bytes(2**24 + 1)}),
    "cells, over the limit": lambda: workbook(Plans={"A1": "a", "XFD1048576": 1}),
    "90,000,000 cells": lambda: open_document(
        '<table:table-row table:number-rows-repeated="1000000"><table:table-cell office:value="1" '
        'office:value-type="float" table:number-columns-repeated="90"/></table:table-row>'
    ),
    "columns, over the limit": lambda: "a," * 100_001,
    "rows, over the limit": lambda: "a" + "\n" * 10_000_001,
    "cannot be opened as a workbook": lambda: archive({"orders.csv": "a\n1\n"}),
    "Parquet file is damaged": lambda: pd.DataFrame({"a": [1]}).to_parquet()[:-20],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_damaged_or_enormous_file_is_refused(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message]())


def test_the_options_load_nothing_heavy():
    check = (
        "import sys; from postprint.core.tables import TableOptions; "
        "sys.exit(bool({'numpy', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0

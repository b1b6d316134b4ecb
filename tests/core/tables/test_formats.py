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

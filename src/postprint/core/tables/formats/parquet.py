"""Parquet files, through pyarrow (the `parquet` extra)."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core import extras
from postprint.core.errors import InputError
from .. import limits
from ..cells import Origin, to_cell
from ..values.columns import Column, ParsedColumn, RawTable

_SIGNATURE = b"PAR1"


def is_parquet(content: bytes) -> bool:
    """Return whether a file is Parquet, whole or cut short, and not text that starts alike."""
    return content.startswith(_SIGNATURE) and b"\0" in content[:4096]


def read_parquet(content: bytes, path: Path) -> RawTable:
    """Return the columns of a Parquet file."""
    extras.require("parquet", "Reading Parquet")
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        metadata = file.metadata
        limits.check_size(path, rows=metadata.num_rows, columns=metadata.num_columns)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        limits.check_unpacked(path, sum(group.total_byte_size for group in groups), len(content))
        table = file.read()
        header = [name.strip() for name in table.column_names]
        columns = [_column(array) for array in table.columns]
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path}: the Parquet file is damaged or cut short ({error}). Copy it again."
        ) from None
    return RawTable(Origin(path, "row"), header, columns, range(1, table.num_rows + 1))


def encode_parquet(columns: Mapping[str, list[Any]]) -> bytes:
    """Return columns of plain values as a Parquet file. A column of mixed types becomes text."""
    extras.require("parquet", "Writing Parquet")
    import pyarrow
    import pyarrow.parquet

    def to_array(values: list[Any]) -> Any:
        try:
            return pyarrow.array(values)
        except (pyarrow.ArrowException, OverflowError):
            return pyarrow.array([to_cell(value) or None for value in values])

    table = pyarrow.table({name: to_array(values) for name, values in columns.items()})
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, sink)
    return bytes(sink.getvalue())


def _column(array: Any) -> Column:
    from pyarrow import types

    if types.is_integer(array.type) or types.is_floating(array.type):
        values = array.to_numpy().astype(np.float64)
        return ParsedColumn(values, functools.partial(_cells, array))
    return Column(_cells(array))


def _cells(array: Any) -> list[str]:
    return [
        json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, list | dict)
        else to_cell(value)
        for value in array.to_pylist()
    ]

"""Chunk sizes, and the conversion of typed rows to chunks of text cells."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

MAX_CHUNK_CELLS = 16_000_000
MAX_CHUNK_ROWS = 1_000_000


def compute_chunk_size(column_count: int) -> int:
    """Return the number of rows per chunk for a table with `column_count` columns."""
    return min(MAX_CHUNK_ROWS, MAX_CHUNK_CELLS // max(column_count, 1))


def batch_rows(rows: Iterable[Sequence], column_count: int) -> Iterator[pd.DataFrame]:
    """Yield `rows` as DataFrames of Python objects, each a quarter of the chunk size."""
    rows = iter(rows)
    while batch := list(islice(rows, compute_chunk_size(column_count) // 4 + 1)):
        yield pd.DataFrame(batch, dtype=object)


def to_text_chunks(frames: Iterable[pd.DataFrame], first_row_number: int = 1) -> Iterator[pd.DataFrame]:
    """Convert `frames` of any dtypes to text, with rows numbered consecutively from `first_row_number`."""
    start = first_row_number
    for frame in frames:
        columns = {index: _to_text_array(frame.iloc[:, index]) for index in range(frame.shape[1])}
        yield pd.DataFrame(columns, index=pd.RangeIndex(start, start + len(frame)))
        start += len(frame)


def _to_text_array(column: pd.Series) -> pd.api.extensions.ExtensionArray:
    if column.dtype == "str":
        return column.array
    if column.dtype == object:  # Factorizing would merge 1, 1.0 and True, and fail on a list.
        return pd.array([format_cell(value) for value in column.tolist()], dtype="str")
    codes, unique_values = pd.factorize(column)
    return pd.array([*map(format_cell, unique_values.tolist()), None], dtype="str").take(codes)


def format_cell(value: Any) -> str | None:
    """Return `value` as text, or None if it is null. Floats have no exponent, and dates are in ISO format."""
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, float):
        return np.format_float_positional(value, precision=15, fractional=False, trim="-")
    return value.isoformat() if isinstance(value, date) else str(value)

"""Operations on stored rows as Arrow tables, which have a much lower overhead per call than DataFrames.

Columns are `large_string`, or `float64` for `tables.NUMERIC_COLUMNS`. A missing value or column is null.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.internals import create_dataframe_from_blocks

from travelrec import tables

Record = dict[str, Any]  # One row, without its missing values.
type Column = pa.Array | pa.ChunkedArray | np.ndarray

_TEXT_TYPE, _NUMBER_TYPE = pa.large_string(), pa.float64()
_EMPTY_TEXT, _NULL_TEXT = pa.scalar("", _TEXT_TYPE), pa.scalar(None, _TEXT_TYPE)
_MAX_PYTHON_LOOP_LENGTH = 64  # Up to this column length, a Python loop is faster than a call to an Arrow kernel.


def build_column(name: str, values: Sequence | None, row_count: int = 0) -> pa.Array:
    """Convert `values` to the type of column `name`, with null for NaN and "".

    If `values` is None, return `row_count` nulls.
    """
    if values is None:
        return pa.nulls(row_count, _NUMBER_TYPE if name in tables.NUMERIC_COLUMNS else _TEXT_TYPE)
    if name in tables.NUMERIC_COLUMNS:
        return pa.array(values, _NUMBER_TYPE, from_pandas=True)
    if len(values) <= _MAX_PYTHON_LOOP_LENGTH:
        return pa.array([value or None for value in values], _TEXT_TYPE)
    text = pa.array(values, _TEXT_TYPE)
    return pc.if_else(pc.equal(text, _EMPTY_TEXT), _NULL_TEXT, text)


def build_keys(keys: Iterable[str]) -> pa.Array:
    return pa.array(keys, _TEXT_TYPE)


def from_columns(names: Iterable[str], values_by_name: Mapping[str, Sequence]) -> pa.Table:
    """Build a table with the columns `names`. A column missing from `values_by_name` is all null."""
    row_count = len(next(iter(values_by_name.values()), ()))
    return pa.table({name: build_column(name, values_by_name.get(name), row_count) for name in names})


def from_records(records: Sequence[Record], key: str) -> pa.Table:
    """Build a table with the column `key` and the union of the columns of `records`."""
    names = dict.fromkeys([key, *(name for record in records for name in record)])
    return from_columns(names, {name: [record.get(name) for record in records] for name in names})


def build_history(bookings: Sequence[Record]) -> pa.Table:
    """Build a table of `bookings` in the order of `tables.argsort_bookings`."""
    table = from_records(bookings, "user_id")
    return table.take(tables.argsort_bookings(table))


def to_records(table: pa.Table) -> list[Record]:
    """Return a dict for each row of `table`, without its null values."""
    columns = {name: to_python_values(table[name]) for name in get_non_null_column_names(table)}
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    ]


def group_records(table: pa.Table, key: str) -> dict[str, list[Record]]:
    """Return the records of `table`, grouped by the value of column `key`."""
    groups: dict[str, list[Record]] = {}
    for record in to_records(table):
        groups.setdefault(record[key], []).append(record)
    return groups


def from_frame(frame: pd.DataFrame) -> pa.Table:
    return pa.table({name: get_column(frame, name) for name in frame.columns})


def to_frame(table: pa.Table) -> pd.DataFrame:
    return build_frame(dict(zip(table.column_names, table.columns, strict=True)))


def build_frame(columns: Mapping[str, Column]) -> pd.DataFrame:
    """Build a DataFrame from one or more `columns`, five times faster than the constructor. Text is not copied."""
    blocks = [
        (
            np.asarray(column)[None].copy()
            if isinstance(column, np.ndarray) or column.type == _NUMBER_TYPE
            else tables.to_string_array(column),
            np.array([index]),
        )
        for index, column in enumerate(columns.values())
    ]
    row_index = pd.RangeIndex(blocks[0][0].shape[-1])
    return create_dataframe_from_blocks(blocks, row_index, _create_column_index(tuple(columns)).view())


@lru_cache
def _create_column_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(list(names), dtype=tables.TEXT_DTYPE)


def get_column(table: pa.Table | pd.DataFrame, name: str) -> pa.Array | pa.ChunkedArray:
    """Return the column `name` of `table` as an Arrow array, which is all null if the column is missing."""
    if isinstance(table, pd.DataFrame):
        if name in table:
            return pa.array(table[name], _NUMBER_TYPE if name in tables.NUMERIC_COLUMNS else _TEXT_TYPE)
    elif (index := table.schema.get_field_index(name)) >= 0:
        return table.column(index)
    return build_column(name, None, len(table))


def get_numbers(table: pa.Table | pd.DataFrame, name: str) -> np.ndarray:
    """Return the numeric column `name` of `table`, with NaN for null."""
    return np.asarray(get_column(table, name))


def encode_values(column: pa.Array | pa.ChunkedArray, encode: Callable[[str], int]) -> np.ndarray:
    """Return `encode` of each value of `column`, or -1 for null. A long column is encoded once per distinct value."""
    if len(column) <= _MAX_PYTHON_LOOP_LENGTH:
        return np.array([-1 if value is None else encode(value) for value in column.to_pylist()], np.int32)
    distinct_values = column.unique().drop_null()
    return np.array([*map(encode, distinct_values.to_pylist()), -1], np.int32)[
        tables.find_indices(column, distinct_values)
    ]


def to_python_values(column: pa.ChunkedArray) -> list:
    """Convert `column` to Python values for a database driver. In a long column, equal values share one object."""
    if len(column) <= _MAX_PYTHON_LOOP_LENGTH:
        return column.to_pylist()
    dictionary_array = column.combine_chunks().dictionary_encode()
    distinct_values = np.array([*dictionary_array.dictionary.to_numpy(zero_copy_only=False).tolist(), None], object)
    return distinct_values[dictionary_array.indices.fill_null(-1).to_numpy()].tolist()


def get_non_null_column_names(table: pa.Table) -> list[str]:
    """Return the names of the columns of `table` that have at least one non-null value."""
    columns = zip(table.column_names, table.columns, strict=True)
    return [name for name, column in columns if column.null_count < len(column)]


def get_distinct_values(table: pa.Table, name: str) -> set[str]:
    """Return the distinct non-null values of column `name`, or an empty set if `table` has no such column."""
    return set(table[name].unique().to_pylist()) - {None} if name in table.column_names else set()


def select_columns(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Return the columns `names` of `table`. A missing column is all null."""
    existing_names = set(table.column_names)
    return pa.table(
        {name: table[name] if name in existing_names else build_column(name, None, len(table)) for name in names}
    )


def set_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray | np.ndarray) -> pa.Table:
    """Return `table` with column `name` replaced by `values`, or appended if it is missing."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | {name: values})


def filter_keys(table: pa.Table, key: str, keys: pa.Array, invert: bool = False) -> pa.Table:
    """Return the rows of `table` whose column `key` is in `keys`, or is not in `keys` if `invert` is set."""
    is_member = pc.is_in(table[key], keys)
    return table.filter(pc.invert(is_member) if invert else is_member)


def filter_null(table: pa.Table, *names: str) -> pa.Table:
    """Return the rows of `table` in which every column of `names` is null."""
    for name in set(names).intersection(table.column_names):
        if table[name].null_count < len(table):
            table = table.filter(table[name].is_null())
    return table


def concat_tables(chunks: Iterable[pa.Table]) -> pa.Table:
    """Concatenate the rows of `chunks`, with the union of their columns."""
    return pa.concat_tables(chunks, promote_options="default")


def sort_by_key(table: pa.Table, key: str) -> pa.Table:
    """Return `table` stably sorted by column `key`."""
    keys = table[key]
    return table if len(keys) < 2 or pc.all(pc.less_equal(keys[:-1], keys[1:])).as_py() else table.sort_by(key)


def find_differing_keys(left: pa.Table, right: pa.Table, key: str) -> set[str]:
    """Return the keys whose rows differ between `left` and `right`, both sorted by `key`. Keys may repeat."""
    left_counts, right_counts = (Counter(to_python_values(table[key])) for table in (left, right))
    differing_keys = {value for value, _ in left_counts.items() ^ right_counts.items()}
    names = dict.fromkeys([*left.column_names, *right.column_names])
    left, right = (
        select_columns(filter_keys(table, key, build_keys(differing_keys), invert=True), names)
        for table in (left, right)
    )
    for name in names:
        if not left[name].equals(right[name]):
            is_unequal = pc.not_equal(left[name], right[name]).fill_null(False)
            is_different = pc.or_(is_unequal, pc.xor(left[name].is_null(), right[name].is_null()))
            differing_keys.update(left[key].filter(is_different).to_pylist())
    return differing_keys

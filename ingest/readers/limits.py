"""Size limits on input. Each limit is checked before the memory that it protects is allocated."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

import pandas as pd

from travelrec.errors import BadInputError
from travelrec.text import MAX_LINE_LENGTH

MAX_ROWS = 100_000_000
MAX_COLUMNS = 500
MAX_CELL_LENGTH = 10_000  # In characters. Applies only to mapped columns.
MAX_UNCOMPRESSED_BYTES = 20 * 2**30
MAX_WORKBOOK_BYTES = 2 * 2**30  # The uncompressed size limit of a workbook, which is read into memory in full.
_LINES_PER_BATCH = 500


def _build_limit_error(location: str, limit: str) -> BadInputError:
    return BadInputError(f"{location} exceeds travelrec's limit of {limit}.")


def check_column_count(table_name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise _build_limit_error(table_name, f"{MAX_COLUMNS} columns, got {column_count:,}")


def check_size(table_name: str, row_count: int, byte_count: int, max_bytes: int | None = None) -> None:
    """Raise `BadInputError` if `row_count` exceeds `MAX_ROWS` or `byte_count` exceeds `max_bytes`.

    `max_bytes` defaults to `MAX_UNCOMPRESSED_BYTES`.
    """
    if row_count > MAX_ROWS:
        raise _build_limit_error(table_name, f"{MAX_ROWS:,} rows per file")
    max_bytes = max_bytes or MAX_UNCOMPRESSED_BYTES
    if byte_count > max_bytes:
        raise _build_limit_error(table_name, f"{max_bytes / 2**30:g} GB uncompressed")


def check_workbook_size(path: Path) -> None:
    byte_count = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
    check_size(path.name, 0, byte_count, MAX_WORKBOOK_BYTES)


def check_cell_lengths(
    table_name: str, header: Sequence[str], chunk: pd.DataFrame, column_indices: Iterable[int]
) -> None:
    """Raise `BadInputError` if a cell of `chunk` in one of `column_indices` exceeds `MAX_CELL_LENGTH`."""
    for index in column_indices:
        if (is_too_long := chunk[index].str.len() > MAX_CELL_LENGTH).any():
            location = f"{table_name}, row {is_too_long.idxmax()}, column {header[index]!r},"
            raise _build_limit_error(location, f"{MAX_CELL_LENGTH:,} characters per cell")


def iterate_byte_blocks(file_name: str, file: IO[bytes]) -> Iterator[bytes]:
    """Yield `file` in blocks, enforcing the limits on its size, row count and line length."""
    block_size = 4 * MAX_LINE_LENGTH
    byte_count = row_count = 0
    for block in iter(partial(file.read, block_size), b""):
        byte_count += len(block)
        row_count += block.count(b"\n")
        check_size(file_name, row_count, byte_count)
        if len(block) == block_size and b"\n" not in block and b"\r" not in block:
            raise _build_limit_error(file_name, f"{MAX_LINE_LENGTH:,} characters per line")
        yield block


def iterate_lines(file_name: str, file: IO[str]) -> Iterator[str]:
    """Iterate over the lines of `file`, without reading any line beyond `MAX_LINE_LENGTH`."""

    def iterate_batches() -> Iterator[list[str]]:
        lines = iter(partial(file.readline, MAX_LINE_LENGTH + 1), "")
        character_count = 0
        while batch := list(islice(lines, _LINES_PER_BATCH)):
            character_count += sum(map(len, batch))
            check_size(file_name, 0, character_count)
            if max(map(len, batch)) > MAX_LINE_LENGTH:
                raise _build_limit_error(file_name, f"{MAX_LINE_LENGTH:,} characters per line")
            yield batch

    return chain.from_iterable(iterate_batches())

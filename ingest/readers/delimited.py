"""The reader for delimited text, such as CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from travelrec.errors import BadInputError
from travelrec.ingest.readers import limits
from travelrec.ingest.readers.chunking import compute_chunk_size
from travelrec.ingest.readers.header_detection import HEADER_SEARCH_ROWS, detect_header
from travelrec.ingest.readers.sources import Source
from travelrec.ingest.readers.text_files import open_text
from travelrec.ingest.schema.headers import count_known_headers

ROWS_PER_BATCH = 500  # Rows held as Python lists at a time. A small batch reduces garbage collection.
_DELIMITERS = ",;\t|"
_SAMPLE_LENGTH = 1 << 18  # Characters read to detect the delimiter and the header.


def open_delimited(path: Path, mapping: Mapping[str, str], encoding: str) -> Source:
    """Open `path`, detecting its delimiter and header row. The column names in `mapping` count as known headers."""
    with open_text(path, encoding) as file:
        sample = file.read(_SAMPLE_LENGTH)
    if "\0" in sample:
        raise BadInputError(f"{path.name} is not text. Supported formats are CSV, TSV, xlsx, Parquet and JSON Lines.")
    if sample.lstrip().lower().startswith(("<!doctype", "<html", "<?xml", "<table")):
        raise BadInputError(f"{path.name} contains HTML or XML. Open it in a spreadsheet, and save it as xlsx or CSV.")
    has_quoted_rows = _has_quoted_rows(sample, mapping)

    def unquote_rows(lines: Iterable[str]) -> Iterable[str]:
        return ("".join(row) + "\n" for row in csv.reader(lines)) if has_quoted_rows else lines

    matches = {}
    for delimiter in _DELIMITERS:
        sample_lines = unquote_rows(io.StringIO(sample, newline=""))
        rows = list(islice(csv.reader(sample_lines, delimiter=delimiter, skipinitialspace=True), HEADER_SEARCH_ROWS))
        matches[delimiter] = detect_header(path.name, rows, mapping)
    delimiter = max(matches, key=lambda candidate: matches[candidate].score)
    header, header_row_number = matches[delimiter].header, matches[delimiter].row_index + 1

    def read_chunks() -> Iterator[pd.DataFrame]:
        with open_text(path, encoding) as file:
            lines = iter(unquote_rows(limits.iterate_lines(path.name, file)))
            for _ in islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), header_row_number):
                pass
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            start = header_row_number + 1
            try:
                for chunk in _build_chunks(reader, len(header)):
                    yield chunk.set_axis(pd.RangeIndex(start, start + len(chunk)))
                    start += len(chunk)
            except csv.Error as error:
                location = f"{path.name}, near line {reader.line_num + header_row_number}"
                raise BadInputError(f"{location}: misplaced or unclosed quotation mark ({error}).") from error

    note = f"{encoding}, separated by {delimiter!r}"
    if header_row_number > 1:
        note += f", header in row {header_row_number}"
    return Source(path.name, header, read_chunks, has_typed_cells=False, has_escaped_formulas=True, format_note=note)


def _has_quoted_rows(sample: str, mapping: Mapping[str, str]) -> bool:
    """Return whether each row of `sample` is a single quoted cell.

    A spreadsheet saves a CSV file in this form after it has imported the file into one column.
    """
    first_row = next(csv.reader(io.StringIO(sample, newline="")), [])
    has_headers = len(first_row) == 1 and count_known_headers(re.split(f"[{_DELIMITERS}]", first_row[0]), mapping) > 1
    return has_headers and bool(re.match(r'"[^"\r\n]*"[\r\n]', sample))


def _build_chunks(rows: Iterator[list[str]], column_count: int) -> Iterator[pd.DataFrame]:
    """Yield `rows` as chunks. Short rows are padded with nulls, and cells past `column_count` form one more column."""
    row_type = pa.list_(pa.large_string())

    def read_batch() -> pa.Array:
        return pa.array(list(islice(rows, ROWS_PER_BATCH)), row_type)

    batches = iter(read_batch, pa.array([], row_type))
    while chunk_batches := list(islice(batches, max(1, compute_chunk_size(column_count) // ROWS_PER_BATCH))):
        chunk_rows = pa.concat_arrays(chunk_batches)
        offsets, cells = chunk_rows.offsets.to_numpy(), chunk_rows.values
        row_lengths = np.diff(offsets)
        columns = {
            index: cells.take(pa.array(offsets[:-1] + index, mask=row_lengths <= index))
            for index in range(column_count)
        }
        if (row_lengths > column_count).any():
            extra_cells = pc.list_slice(chunk_rows, column_count)
            columns[column_count] = pc.binary_join(extra_cells, pa.scalar(" ", pa.large_string()))
        yield pd.DataFrame({index: pd.array(column, dtype="str") for index, column in columns.items()})

"""The `Source` type: an input table of any format, read as chunks of text cells indexed by row number."""

import csv
import gzip
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pandas as pd
from python_calamine import CalamineError

from travelrec.errors import BadInputError, Question, UnsettledError
from travelrec.ingest.readers import limits
from travelrec.ingest.schema.headers import CONSTANT_COLUMN_PREFIX
from travelrec.text import unescape_formulas

_FORMAT_ERRORS = (csv.Error, CalamineError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, ValueError)


@dataclass(frozen=True)
class Source:
    """An input table that can be read repeatedly.

    The columns of a chunk are labelled by their index in `header`. The column `len(header)`, if present, holds the
    extra cells of rows that are longer than the header.
    """

    name: str
    header: list[str]
    read_raw_chunks: Callable[[], Iterator[pd.DataFrame]]
    has_typed_cells: bool = True  # Whether the format distinguishes numbers from text.
    has_escaped_formulas: bool = False  # True for formats that may hold travelrec's own CSV output.
    format_note: str = ""  # The detected encoding, delimiter or sheet, for the report.
    constants: dict[str, str] = field(default_factory=dict)  # The last columns of `header`, absent from raw chunks.

    def add_constant_columns(self, values: Mapping[str, str]) -> Source:
        """Return a copy with one more column for each field in `values`, which holds that value in every row."""
        constants = {CONSTANT_COLUMN_PREFIX + field_name: value for field_name, value in values.items()}
        return replace(self, header=[*self.header, *constants], constants=constants)

    def iterate_chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the non-empty data rows, with whitespace stripped and empty cells converted to null."""
        limits.check_column_count(self.name, len(self.header))
        last_index = len(self.header) - len(self.constants) - 1
        with translate_read_errors(self.name):
            for chunk in self.read_raw_chunks():
                limits.check_size(self.name, chunk.index[-1] if len(chunk) else 0, 0)
                cells = pd.DataFrame(
                    {index: self._normalize_cells(chunk[index]) for index in chunk.columns}, index=chunk.index
                )
                is_repeated_header = (
                    (cells[0] == self.header[0]) & (cells[last_index] == self.header[last_index]) & (last_index > 0)
                )
                is_code_fence = cells[0].str.startswith("```")  # In a table copied from a chat or a wiki.
                is_data_row = (cells.count(axis=1) > is_code_fence) & ~is_repeated_header
                yield self._append_constants(cells if is_data_row.all() else cells[is_data_row], last_index + 1)

    def _append_constants(self, cells: pd.DataFrame, raw_column_count: int) -> pd.DataFrame:
        cells = cells.rename(columns={raw_column_count: len(self.header)})  # The extra cells stay last.
        for index, value in enumerate(self.constants.values(), raw_column_count):
            cells[index] = pd.Series(value, cells.index, "str")
        return cells

    def _normalize_cells(self, cells: pd.Series) -> pd.Series:
        cells = cells.str.strip()
        if self.has_escaped_formulas:
            cells = unescape_formulas(cells)
        is_empty = cells == ""
        return cells.mask(is_empty) if is_empty.any() else cells


@contextmanager
def translate_read_errors(source_name: str) -> Iterator[None]:
    """Re-raise decoding errors as `UnsettledError` and format errors as `BadInputError`, naming `source_name`."""
    try:
        yield
    except (UnicodeError, LookupError) as error:
        cause = f"{source_name} cannot be decoded ({error})."
        raise UnsettledError(Question("encoding", cause, "Specify its encoding with --encoding.")) from error
    except _FORMAT_ERRORS as error:
        raise BadInputError(f"{source_name} is corrupt, or does not match its file extension: {error}") from error

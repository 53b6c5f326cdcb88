"""Searches and filters the CSV files in which loads have saved their rejected rows."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from travelrec.files import replace_atomically
from travelrec.home.directory import WorkspaceDirectory
from travelrec.text import unescape_formulas

_USER_ID_COLUMN, _BOOKING_ID_COLUMN = "travelrec_user", "travelrec_booking"


@dataclass(frozen=True)
class RejectedRow:
    """One CSV row, with the ids that the loader resolved for it. An unknown id is empty."""

    user_id: str
    booking_id: str
    cells: list[str]


def find_rows(directory: WorkspaceDirectory, predicate: Callable[[RejectedRow], bool]) -> list[dict[str, str]]:
    """Return the rejected rows that satisfy `predicate`, each as a dict from column header to cell."""
    files = map(_read_file, sorted(directory.rejected_rows_directory.glob("*.csv")))
    return [dict(zip(header, row.cells, strict=False)) for header, rows, _ in files for row in rows if predicate(row)]


def read_user_ids(directory: WorkspaceDirectory) -> set[str]:
    """Return the distinct `user_id` values of all rejected rows."""
    return {row.user_id for path in directory.rejected_rows_directory.glob("*.csv") for row in _read_file(path)[1]}


def remove_rows(directory: WorkspaceDirectory, predicate: Callable[[RejectedRow], bool]) -> None:
    """Atomically rewrite each file that has rows satisfying `predicate`, without those rows."""
    for path in directory.rejected_rows_directory.glob("*.csv"):
        header, rows, delimiter = _read_file(path)
        remaining_rows = [row.cells for row in rows if not predicate(row)]
        if len(remaining_rows) < len(rows):
            with (
                replace_atomically(path) as temporary_path,
                temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
            ):
                csv.writer(file, delimiter=delimiter).writerows([header, *remaining_rows])


def _read_file(path: Path) -> tuple[list[str], list[RejectedRow], str]:
    """Return the header, rows and delimiter of `path`. The delimiter is detected, as a spreadsheet may change it."""
    text = path.read_bytes().decode("utf-8", "surrogateescape")
    column_offset = text.find(_USER_ID_COLUMN)
    if column_offset < 1 or (delimiter := text[column_offset - 1]) not in ",;\t|":
        return [], [], ","
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)

    def read_column(name: str) -> list[str]:
        cells = [dict(zip(header, row, strict=False)).get(name, "") for row in rows]
        return unescape_formulas(pd.Series(cells, dtype="str")).tolist()

    user_ids, booking_ids = read_column(_USER_ID_COLUMN), read_column(_BOOKING_ID_COLUMN)
    return header, list(map(RejectedRow, user_ids, booking_ids, rows, strict=True)), delimiter

"""Handles rejected rows: propagates their errors, protects the bookings they may match, and saves them as CSV."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.files import replace_atomically
from travelrec.ingest.parsing.costs import NEGATIVE_AMOUNT_ERROR
from travelrec.ingest.parsing.dates import DateColumn, format_iso_dates
from travelrec.ingest.parsing.row_parser import EXTRA_CELLS_ERROR
from travelrec.ingest.readers.sources import Source
from travelrec.ingest.schema.column_mapping import ColumnMapping
from travelrec.ingest.schema.format_inference import ALL_DATE_COLUMNS, ValueFormats
from travelrec.tables import REJECTED_ROW_COLUMNS
from travelrec.text import slugify, to_csv

DUPLICATE_ROW_NOTE = "none: it is stored, and listed so that a mended row just like it counts as a second booking"
DUPLICATE_KEY_COLUMNS = ["file", "user_id", "trip_id", "start_date", "accommodation_cost"]
# The columns that match a rejected row to a stored booking.
MATCH_KEY_COLUMNS = ["user_id", "booking_id", "destination_id", "start_date"]
_REJECTED_LEG_ERROR = "another leg of the same booking was set aside"


def propagate_errors(rows: pd.DataFrame, rows_without_user: pd.DataFrame) -> pd.Series:
    """Return the `problem` column of `rows`, with an error for every leg of a booking that has a rejected leg.

    The corrected legs are then compared with the stored legs together. Each of `rows_without_user` counts as a rejected
    leg of any booking with its booking id.
    """
    is_rejected = rows["problem"].notna() & (rows["problem"] != NEGATIVE_AMOUNT_ERROR)
    rows_without_user = rows_without_user[rows_without_user["problem"] != NEGATIVE_AMOUNT_ERROR]
    if "booking_id" not in rows or not (is_rejected.any() or len(rows_without_user)):
        return rows["problem"]
    group_ids = tables.assign_group_ids(rows[["file", "user_id", "booking_id"]])
    has_rejected_leg = np.isin(group_ids, group_ids[is_rejected]) & rows["booking_id"].notna()
    for file_index, legs in rows_without_user.groupby("file"):
        has_rejected_leg |= (rows["file"] == file_index) & tables.is_in(rows["booking_id"], legs["booking_id"])
    return rows["problem"].mask(has_rejected_leg & rows["problem"].isna(), _REJECTED_LEG_ERROR)


def find_duplicate_rows(valid_rows: pd.DataFrame, rejected_rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `valid_rows` without a booking id that one of `rejected_rows` may match once corrected."""
    rejected_rows = rejected_rows[rejected_rows["problem"] != NEGATIVE_AMOUNT_ERROR]
    valid_keys, rejected_keys = (
        tables.select_known_columns(rows, [*DUPLICATE_KEY_COLUMNS, "booking_id"])
        for rows in (valid_rows, rejected_rows)
    )
    has_user_or_date = rejected_keys["user_id"].notna() | rejected_keys["start_date"].notna()
    patterns = rejected_keys[rejected_keys["booking_id"].isna() & has_user_or_date]
    is_match = _match_patterns(valid_keys[DUPLICATE_KEY_COLUMNS], patterns[DUPLICATE_KEY_COLUMNS])
    return valid_keys["booking_id"].isna().to_numpy() & is_match


def find_protected_bookings(stored_bookings: pd.DataFrame, rejected_rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `stored_bookings` that one of `rejected_rows` may match.

    `--replace` retains these bookings until that row is corrected.
    """
    patterns = tables.select_known_columns(rejected_rows, MATCH_KEY_COLUMNS).copy()
    has_id, has_user = patterns["booking_id"].notna(), patterns["user_id"].notna()
    has_extra_cells = rejected_rows["problem"] == EXTRA_CELLS_ERROR
    patterns["destination_id"] = patterns["destination_id"].mask(has_id | has_extra_cells)
    patterns["start_date"] = patterns["start_date"].mask(has_id | has_user)
    is_selective = has_id | has_user | (patterns["destination_id"].notna() & patterns["start_date"].notna())
    stored_bookings = tables.select_known_columns(
        stored_bookings.assign(**tables.split_trip_ids(stored_bookings["trip_id"])), MATCH_KEY_COLUMNS
    )
    return _match_patterns(stored_bookings, patterns[is_selective])


def _match_patterns(rows: pd.DataFrame, patterns: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `rows` that equal any row of `patterns`, in which a null is a wildcard."""
    is_match = np.zeros(len(rows), bool)
    for _, group in patterns.groupby(tables.assign_group_ids(patterns.isna())):
        columns = tables.get_non_null_columns(group)
        keys = tables.assign_group_ids(tables.concat_frames([rows[columns], group[columns]]))
        is_match |= np.isin(keys[: len(rows)], keys[len(rows) :])
    return is_match


def save_rejected_rows(
    source: Source,
    chunks: Iterable[pd.DataFrame],
    column_mapping: ColumnMapping,
    formats: ValueFormats,
    errors: pd.DataFrame,
    output_directory: Path,
) -> Path:
    """Write the rejected rows of `source` to a CSV file in `output_directory`, and return its path.

    `errors` is indexed by row number in `chunks`. Its `problem`, `booking_id` and `user_id` are appended to each row.
    """
    column_count = len(source.header)
    data_indices = [index for index, header in enumerate(source.header) if header not in REJECTED_ROW_COLUMNS]
    rows = pd.concat(chunk[chunk.index.isin(errors.index)] for chunk in chunks)
    for index in (index for field, index in column_mapping.fields.items() if field in ALL_DATE_COLUMNS):
        # Dates are written as ISO, because the rejected rows alone might not determine the order of day and month.
        parsed_dates = DateColumn(rows[index]).parse_dates(formats.dates)
        rows[index] = format_iso_dates(parsed_dates, rows.index).fillna(rows[index])
    extra_cells = rows[column_count].radd(": ").fillna("") if column_count in rows else ""
    output = rows[data_indices].assign(
        row=rows.index, problem=errors["problem"] + extra_cells, booking=errors["booking_id"], user=errors["user_id"]
    )
    text = to_csv(output.set_axis([*(source.header[index] for index in data_indices), *REJECTED_ROW_COLUMNS], axis=1))
    digest = hashlib.sha256(text.encode()).hexdigest()[:6]
    path = output_directory / f"{slugify(Path(source.name).stem)[:80]}-{digest}.csv"
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8-sig", newline="")
    return path

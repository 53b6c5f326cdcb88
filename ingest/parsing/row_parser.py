"""Parsing of a table's text cells into typed rows with ids. An invalid row gets its error in the column `problem`.

The error messages are a stored format: they are written to the files of rejected rows.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.ingest.parsing import costs, dates, numbers, statuses
from travelrec.ingest.resolution.resolver import Resolver, join_slugs
from travelrec.ingest.schema.column_mapping import ColumnMapping
from travelrec.ingest.schema.format_inference import COUNT_FIELDS, ValueFormats, parse_number_column, select_fields
from travelrec.tables import DATE_COLUMNS
from travelrec.text import map_unique

MAX_ID_LENGTH = 1000
MAX_STAY_DAYS = 3660
EXTRA_CELLS_ERROR = "more cells than the header has"
UNATTRIBUTED_ROW_ERROR = "no user and no booking id"  # Such a row may be a leg of any booking.
_TOTALS_ROW_PATTERN = r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt):?"

type ErrorMasks = dict[str, pd.Series]  # A row mask for each error message. A row reports its first error.


def parse_chunks(
    chunks: Iterable[pd.DataFrame],
    column_mapping: ColumnMapping,
    formats: ValueFormats,
    resolver: Resolver,
    dropped_end_rows: list[int] | None,
) -> Iterator[pd.DataFrame]:
    """Yield each of `chunks` as typed rows, with the additional columns `problem` and `row`.

    If `dropped_end_rows` is a list, a row whose only out-of-range date is its end date is accepted without that date,
    and its row number is appended to the list.
    """
    kind, column_count = column_mapping.kind, len(column_mapping.header)
    for chunk in chunks:
        rows = select_fields(chunk, column_mapping)
        errors = {EXTRA_CELLS_ERROR: chunk[column_count].notna()} if column_count in chunk else {}
        if kind != "bookings":  # In bookings, a totals row is already rejected for lacking a user or a destination.
            errors["a row of totals"] = chunk[0].str.fullmatch(_TOTALS_ROW_PATTERN)
        if kind in tables.USER_TABLE_KINDS:
            _merge_name_columns(rows)
            if column_mapping.identity_columns:
                rows["user_id"] = join_slugs(chunk[list(column_mapping.identity_columns)].apply(_replace_dots))
            resolver.resolve_users(rows)
            if "booking_id" in rows:
                errors[UNATTRIBUTED_ROW_ERROR] = rows["user_id"].isna() & rows["booking_id"].isna()
            errors["no user"] = rows["user_id"].isna()
        if kind != "users":
            resolver.resolve_destinations(rows, by_position=kind == "bookings")
            errors["no destination"] = rows["destination_id"].isna()
        if kind in ("bookings", "catalog"):
            resolver.resolve_trips(rows)
            errors |= _parse_dates(rows, formats.dates, dropped_end_rows) | _parse_statuses(rows, resolver)
            errors |= _parse_counts(rows) | _parse_ratings(rows, formats.rating_scale)
            cost_errors = costs.parse_costs(rows, column_mapping.header_currencies, formats.decimal_mark)
            errors = {costs.NEGATIVE_AMOUNT_ERROR: cost_errors[costs.NEGATIVE_AMOUNT_ERROR]} | errors | cost_errors
        elif kind == "feedback":
            errors |= _parse_dates(rows, formats.dates) | _parse_statuses(rows, resolver)
        if column_mapping.error_column_index is not None:
            previous_errors = chunk[column_mapping.error_column_index]
            rows["is_detached_leg"] = previous_errors.str.startswith(UNATTRIBUTED_ROW_ERROR).astype(float)
        for name in rows.columns.intersection(["user_id", "destination_id", "trip_id"]):
            has_nul = rows[name].str.contains("\0", regex=False)
            errors[f"{name} is too long, or holds a NUL"] = (rows[name].str.len() > MAX_ID_LENGTH) | has_nul
        for name in rows.columns.intersection(["stated_country", "product_id"]):  # A departure id contains product_id.
            errors[f"{name.removeprefix('stated_')} is too long"] = rows[name].str.len() > MAX_ID_LENGTH
        error_indices = np.select(list(errors.values()), range(len(errors)), -1)
        yield rows.assign(problem=pd.array([*errors, None], dtype="str").take(error_indices), row=rows.index)


def _replace_dots(cells: pd.Series) -> pd.Series:
    """Replace the dots in `cells` with spaces. `slugify` removes dots, so 1.11.1990 and 11.1.1990 would collide."""
    return cells.str.replace(".", " ")


def _merge_name_columns(rows: pd.DataFrame) -> None:
    """Set `user_name` in `rows` from `first_name` and `last_name`, if either column is present."""
    if not {"first_name", "last_name"} & set(rows.columns):
        return
    user_names, first_names, last_names = (
        cells.fillna("")
        for _, cells in tables.select_known_columns(rows, ["user_name", "first_name", "last_name"]).items()
    )
    # If only one part is present, `user_name` may hold the other part or the full name.
    last_names = last_names.mask((last_names == "") & (first_names != ""), user_names)
    first_names = first_names.mask(first_names == "", user_names)
    full_names = list(map(_join_name_parts, first_names.tolist(), last_names.tolist(), strict=True))
    rows["user_name"] = tables.build_typed_column("user_name", full_names, len(rows))


def _join_name_parts(first_name: str, last_name: str) -> str:
    """Join `first_name` and `last_name`, unless either name already contains the other."""
    if last_name.casefold() in first_name.casefold().split() or last_name == first_name:
        return first_name
    if last_name.casefold().startswith(f"{first_name.casefold()} "):
        return last_name
    return f"{first_name} {last_name}".strip()


def _parse_dates(rows: pd.DataFrame, order: dates.DateOrder, dropped_end_rows: list[int] | None = None) -> ErrorMasks:
    """Convert the date columns of `rows` from `order` to ISO format in place, and reconcile them with `duration`."""
    parsed_dates = {
        name: dates.DateColumn(rows[name]).parse_dates(order)
        for name in (*DATE_COLUMNS, "booking_date")
        if name in rows
    }
    errors: ErrorMasks = {
        f"{name} is not a date": rows[name].notna() & np.isnat(timestamps) for name, timestamps in parsed_dates.items()
    }
    if dropped_end_rows is not None and parsed_dates.keys() >= set(DATE_COLUMNS):
        has_valid_start = ~np.isnat(parsed_dates["start_date"]) & ~dates.is_out_of_range(parsed_dates["start_date"])
        is_end_dropped = has_valid_start & dates.is_out_of_range(parsed_dates["end_date"])
        parsed_dates["end_date"][is_end_dropped] = "NaT"
        dropped_end_rows += rows.index[is_end_dropped].tolist()
    for name, timestamps in parsed_dates.items():
        errors[f"{name} has an impossible year"] = pd.Series(dates.is_out_of_range(timestamps), rows.index)
    if "duration" in rows:
        durations = parse_number_column(rows, "duration").where(lambda days: days < MAX_STAY_DAYS).round()
        if "start_date" in parsed_dates:
            if "end_date" not in parsed_dates:
                parsed_dates["end_date"] = parsed_dates["start_date"] + durations.to_numpy().astype("timedelta64[D]")
            durations = durations.where(np.isnat(parsed_dates["end_date"] - parsed_dates["start_date"]))
        rows["duration"] = durations
    if parsed_dates.keys() >= set(DATE_COLUMNS):
        start_days, end_days = (parsed_dates[name].astype("datetime64[D]") for name in DATE_COLUMNS)
        errors["it ends before it starts"] = pd.Series(end_days < start_days, rows.index)
    for name, timestamps in parsed_dates.items():
        rows[name] = dates.format_iso_dates(timestamps, rows.index)
    return errors


def _parse_counts(rows: pd.DataFrame) -> ErrorMasks:
    """Parse the `COUNT_FIELDS` of `rows` in place. `party_size` defaults to `adults` plus `children`."""
    counts = {name: parse_number_column(rows, name) for name in COUNT_FIELDS if name in rows}
    errors = {f"{name} is not a number of 0 or more": rows.pop(name).notna() & counts[name].isna() for name in counts}
    for name in counts.keys() & {"party_size", "places_left"}:
        rows[name] = counts[name]
    if "adults" in counts and "party_size" not in counts:
        rows["party_size"] = counts["adults"] + np.nan_to_num(counts.get("children", 0))
    return errors


def _parse_ratings(rows: pd.DataFrame, target_scale: float | None) -> ErrorMasks:
    """Parse the ratings of `rows` in place, and rescale each rating with an explicit scale to `target_scale`."""
    if "rating" not in rows:
        return {}
    cells, ratings = rows["rating"], parse_number_column(rows, "rating")
    cell_scales = map_unique(cells, numbers.parse_rating_scale, "float")
    rows["rating"] = (ratings * (target_scale or np.nan) / cell_scales).round(2).fillna(ratings)
    return {
        "rating is not a number of 0 or more": cells.notna() & ratings.isna(),
        "rating is above its scale": ratings > cell_scales,
    }


def _parse_statuses(rows: pd.DataFrame, resolver: Resolver) -> ErrorMasks:
    """Merge the `cancelled` column of `rows` into `status`, and classify the statuses with `resolver`."""
    errors = {}
    if "cancelled" in rows:
        cells = rows.pop("cancelled")
        flags = map_unique(cells, statuses.parse_cancelled_flag, "float")
        errors["cancelled is neither yes nor no"] = cells.notna() & flags.isna()
        rows["status"] = tables.select_known_columns(rows, ["status"])["status"].mask(flags == 1, "Cancelled")
    resolver.resolve_statuses(rows)
    return errors

"""Merges the rows of a file into users' stored booking histories.

During the merge, rows have temporary columns, which are never stored:

- `stored_row`: the index of the stored row that this row equals or updates.
- `is_in_file`: 1 if an input file contains the row.
- `is_edited`: 1 if the row may differ from its stored row.
- `is_detached_leg`: in a file of corrected rows, 1 for a leg that was rejected separately from its booking.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import consent, tables
from travelrec.ingest.merge import booking_matching
from travelrec.tables import DATE_COLUMNS, TRIP_COMPONENTS

MERGE_COLUMNS = ["stored_row", "is_in_file", "is_edited", "is_detached_leg"]
_BOOKING_COLUMNS = (
    "user_id",
    *DATE_COLUMNS,
    "booking_id",
    "trip_id",
    *tables.PRICING_COLUMNS,
    "booking_date",
    "rating",
    "status",
    "cancelled",
    "interest",
)
_SPELLING_COLUMNS = {
    "destination": ["typed_destination", "typed_country"],
    "accommodation": ["typed_accommodation"],
    "transport": ["typed_transport"],
}


def get_merge_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the `MERGE_COLUMNS` of `rows`. A missing column is all NaN."""
    return rows.reindex(columns=MERGE_COLUMNS)


def get_booking_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns of the parsed `rows` that are stored with each booking."""
    columns = [name for name in rows.columns if name in _BOOKING_COLUMNS or name.startswith("typed_")]
    return columns + tables.get_metadata_columns(rows.columns)


def sort_bookings(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort `rows` by user and date, and then by all other columns, so that input order has no effect."""
    columns = {name: rows[name] for name in tables.get_non_null_columns(rows) if name not in MERGE_COLUMNS}
    return rows.take(tables.argsort_bookings(pa.table(columns))).reset_index(drop=True) if columns else rows


def match_bookings(stored_rows: pd.DataFrame, incoming_rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `incoming_rows`, its match index in `stored_rows` or -1, and whether the match is exact."""
    if stored_rows.empty or incoming_rows.empty:
        return np.full(len(incoming_rows), -1), np.zeros(len(incoming_rows), bool)
    matches = booking_matching.match_duplicates(stored_rows, incoming_rows)
    is_duplicate = matches >= 0
    unmatched_indices = np.flatnonzero(~is_duplicate)
    candidate_indices = np.flatnonzero(np.bincount(matches[is_duplicate], minlength=len(stored_rows)) == 0)
    candidate_indices = candidate_indices[
        tables.is_in(stored_rows["user_id"].take(candidate_indices), incoming_rows["user_id"].take(unmatched_indices))
    ]
    if len(candidate_indices):
        # A file of corrected rows is never an export.
        is_export = is_duplicate.mean() > 0.5 and "is_detached_leg" not in incoming_rows
        candidates = add_component_ids(stored_rows.take(candidate_indices))
        unmatched_rows = add_component_ids(incoming_rows.take(unmatched_indices))
        update_matches = booking_matching.match_updates(
            candidates, unmatched_rows, incoming_rows[is_duplicate], is_export
        )
        matches[unmatched_indices] = np.append(candidate_indices, -1)[update_matches]
    return matches, is_duplicate


def merge_bookings(stored_rows: pd.DataFrame, incoming_rows: pd.DataFrame) -> pd.DataFrame:
    """Return `stored_rows`, with each of `incoming_rows` applied to its match or else appended. No row is removed."""
    incoming_rows = incoming_rows.assign(is_in_file=1.0)
    if stored_rows.empty:
        return incoming_rows
    matches, is_duplicate = match_bookings(stored_rows, incoming_rows)
    is_update = (matches >= 0) & ~is_duplicate
    stored_rows = stored_rows.assign(is_in_file=stored_rows.get("is_in_file", np.nan)).reset_index(drop=True)
    stored_rows.loc[matches[is_duplicate], "is_in_file"] = 1.0
    frames = [stored_rows.drop(index=matches[is_update]), incoming_rows[matches < 0]]
    if is_update.any():
        frames.append(
            _apply_updates(stored_rows.take(matches[is_update]), incoming_rows[is_update]).assign(is_edited=1.0)
        )
    return tables.concat_frames(frames)


def merge_cancellations(rows: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Merge each leg that one file's `rows` list as both active and cancelled. Return the rows and the merge count."""
    if not {"booking_id", "cancelled"} <= set(rows.columns):
        return rows, 0
    is_cancellation = rows["cancelled"].notna() & rows["booking_id"].notna()
    is_candidate = rows["cancelled"].isna() & tables.is_in(rows["booking_id"], rows["booking_id"][is_cancellation])
    if not is_candidate.any():
        return rows, 0
    active_legs, cancellations = sort_bookings(rows[is_candidate]), sort_bookings(rows[is_cancellation])
    matches = booking_matching.match_cancellations(add_component_ids(active_legs), add_component_ids(cancellations))
    is_matched = matches >= 0
    frames = [
        rows[~is_candidate & ~is_cancellation],
        active_legs.drop(index=matches[is_matched]),
        cancellations[~is_matched],
        _apply_updates(active_legs.take(matches[is_matched]), cancellations[is_matched], clear_on_null=False),
    ]
    return tables.concat_frames(frames)[rows.columns], int(is_matched.sum())


def add_component_ids(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with an id column for each trip component, derived from `trip_id`."""
    return rows.assign(**tables.split_trip_ids(rows["trip_id"]))


def _apply_updates(stored_rows: pd.DataFrame, updates: pd.DataFrame, clear_on_null: bool = True) -> pd.DataFrame:
    """Return each of `stored_rows` with the values of the corresponding row of `updates`.

    A column that `updates` lacks is unchanged. With `clear_on_null`, a null clears the stored value if the booking ids
    are equal.
    """
    updated_columns = [*updates.columns, "destination_id"]
    updated_columns += [
        f"{component}_id" for component in TRIP_COMPONENTS if _SPELLING_COLUMNS[component][0] in updates
    ]
    aligned_frames = tables.align_tables([stored_rows, updates], ["booking_id", *DATE_COLUMNS, *tables.PRICING_COLUMNS])
    old_rows, new_rows = (add_component_ids(rows).reset_index(drop=True) for rows in aligned_frames)

    is_clearable = (old_rows["booking_id"] == new_rows["booking_id"]) & clear_on_null
    merged_rows = old_rows.copy()
    for name in dict.fromkeys(updated_columns):
        # In a status or consent column, null is a value, and is always applied.
        is_status = name in ("status", "cancelled", "interest") or consent.find_consent_value_columns([name])
        merged_rows[name] = (
            new_rows[name] if is_status else new_rows[name].mask(new_rows[name].isna() & ~is_clearable, old_rows[name])
        )

    for component in TRIP_COMPONENTS:  # Discard the spellings and metadata of a replaced component.
        is_replaced = old_rows[f"{component}_id"].notna() & (
            merged_rows[f"{component}_id"] != old_rows[f"{component}_id"]
        )
        component_columns = [
            *_SPELLING_COLUMNS[component],
            *tables.get_metadata_columns(merged_rows.columns, component),
        ]
        for name in merged_rows.columns.intersection(component_columns):
            merged_rows[name] = merged_rows[name].mask(is_replaced, new_rows[name])
    _reconcile_currencies(merged_rows, old_rows, new_rows)
    _reconcile_dates(merged_rows, new_rows)
    merged_rows["trip_id"] = tables.build_trip_ids(
        *(merged_rows.pop(f"{component}_id") for component in TRIP_COMPONENTS)
    )
    return merged_rows


def _reconcile_currencies(merged_rows: pd.DataFrame, old_rows: pd.DataFrame, new_rows: pd.DataFrame) -> None:
    """Set the currency of each cost in `merged_rows`, in place, from the cost's source: `old_rows` or `new_rows`.

    `currency` applies to the accommodation cost, and to the transport cost unless `transport_currency` is set.
    """
    has_only_currency = (
        new_rows[["accommodation_cost", "transport_cost"]].isna().all(axis=1) & new_rows["currency"].notna()
    )
    old_rows = old_rows.assign(currency=old_rows["currency"].mask(has_only_currency, new_rows["currency"]))

    def select_currency(cost_column: str, old_currency: pd.Series, new_currency: pd.Series) -> pd.Series:
        currency = new_currency.where(new_rows[cost_column].notna()).fillna(
            old_currency.where(old_rows[cost_column].notna())
        )
        return currency.where(merged_rows[cost_column].notna())

    accommodation_currency = select_currency("accommodation_cost", old_rows["currency"], new_rows["currency"])
    transport_currency = select_currency(
        "transport_cost", *(rows["transport_currency"].fillna(rows["currency"]) for rows in (old_rows, new_rows))
    )
    fallback_currency = transport_currency.where(merged_rows["transport_cost"].notna(), merged_rows["currency"])
    merged_rows["currency"] = accommodation_currency.where(merged_rows["accommodation_cost"].notna(), fallback_currency)
    merged_rows["transport_currency"] = transport_currency.mask(transport_currency == merged_rows["currency"])


def _reconcile_dates(merged_rows: pd.DataFrame, new_rows: pd.DataFrame) -> None:
    """Make the dates of `merged_rows` consistent, in place.

    A `duration` in `new_rows` sets `end_date`. If `end_date` would precede `start_date`, the date that `new_rows`
    lacks is cleared.
    """
    has_new_duration = new_rows["duration"].notna() & new_rows["end_date"].isna() & merged_rows["start_date"].notna()
    if has_new_duration.any():
        end_dates = pd.to_datetime(merged_rows["start_date"], format="ISO8601") + pd.to_timedelta(
            new_rows["duration"], unit="D"
        )
        merged_rows["end_date"] = merged_rows["end_date"].mask(has_new_duration, end_dates.dt.strftime("%Y-%m-%d"))
    start_days, end_days = (merged_rows[name].str.slice(0, len("2023-05-01")) for name in DATE_COLUMNS)
    for name in DATE_COLUMNS:
        merged_rows[name] = merged_rows[name].mask((end_days < start_days) & new_rows[name].isna())
    merged_rows["duration"] = merged_rows["duration"].mask(
        merged_rows["start_date"].notna() & merged_rows["end_date"].notna()
    )

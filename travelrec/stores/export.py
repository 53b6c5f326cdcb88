"""Export of stored data as the tables that `load` accepts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from travelrec import consent, tables
from travelrec.progress import Progress, ignore_progress
from travelrec.stores import feedback
from travelrec.stores.base import Store
from travelrec.tables import FIELDS, TRIP_COMPONENTS, Kind
from travelrec.text import map_unique

_PRICE_COLUMNS = ("accommodation_cost", "transport_cost", "currency", "party_size")
_DESTINATION_COLUMNS = ("destination_id", "destination", "country")
_TRIP_COLUMNS = (*_DESTINATION_COLUMNS, "accommodation", "transport")


def read_trips_with_components(store: Store, trip_ids: list[str] | None = None) -> pd.DataFrame:
    """Read the trips with `trip_ids`, or all, joined with their destination, accommodation and transport."""
    trips = store.read_frame("trips", trip_ids)
    trips = tables.add_missing_columns(trips, [f"{component}_id" for component in TRIP_COMPONENTS])
    for component in TRIP_COMPONENTS:
        key_column = f"{component}_id"
        rows = store.read_frame(f"{component}s", None if trip_ids is None else trips[key_column].dropna().tolist())
        trips = trips.merge(rows.drop(columns=["listed", "spellings"], errors="ignore"), how="left", on=key_column)
    return trips


def join_booking_details(bookings: pd.DataFrame, users: pd.DataFrame, trips: pd.DataFrame) -> pd.DataFrame:
    """Join stored `bookings` with the names and metadata in `users` and `trips`.

    A booking's own values take precedence. Consent always comes from `users`, so that loading an export cannot restore
    an earlier consent statement.
    """
    consent_columns = consent.find_consent_value_columns(bookings.columns)
    bookings = tables.add_missing_columns(bookings, ["trip_id"]).drop(columns=consent_columns, errors="ignore")
    for table, key_column, names in ((users, "user_id", ["user_name"]), (trips, "trip_id", _TRIP_COLUMNS)):
        details = tables.select_known_columns(table, [*names, *tables.get_metadata_columns(table.columns)])
        details = details.take(tables.find_indices(bookings[key_column], table[key_column]))
        for name, column in details.set_axis(bookings.index).items():
            bookings[name] = bookings[name].fillna(column) if name in bookings else column
    return bookings


def read_histories(store: Store, users: pd.DataFrame) -> pd.DataFrame:
    """Read the bookings of `users`, with dates as datetimes, and `cancelled` and `interest` as booleans."""
    rows = tables.add_missing_columns(store.read_frame("bookings", users["user_id"].tolist()), ["trip_id"])
    rows = join_booking_details(rows, users, read_trips_with_components(store, rows["trip_id"].tolist()))
    rows = tables.select_known_columns(rows, [*FIELDS, "transport_currency", "cancelled", "interest"])
    dates = {name: pd.to_datetime(rows[name], format="ISO8601") for name in tables.DATE_COLUMNS}
    return rows.assign(**dates, cancelled=rows["cancelled"].notna(), interest=rows["interest"].notna())


def export_table(
    store: Store, kind: Kind, progress: Progress = ignore_progress
) -> tuple[list[str], Iterator[pd.DataFrame]]:
    """Return the header and the row chunks of a table that can be loaded as `kind`."""
    if kind == "bookings":
        return _build_booking_header(store), _iterate_bookings(store, progress)
    if kind == "catalog":
        return _export_catalog(store)
    if kind == "feedback":
        header = ["user_id", "user_name", *_DESTINATION_COLUMNS, "date", "status"]
        pages = store.iterate_pages("users", ["user_name", "feedback"])
        return header, (_build_feedback_rows(users)[header] for users in pages)
    identity_columns = ("user_id", "user_name") if kind == "users" else _DESTINATION_COLUMNS
    header = [*identity_columns, *tables.get_metadata_columns(store.get_state().columns.get(kind, []))]
    return header, store.iterate_pages(kind, header)


def _build_booking_header(store: Store) -> list[str]:
    columns = store.get_state().columns
    metadata_columns = tables.get_metadata_columns({name for names in columns.values() for name in names})
    optional_columns = [name for name in ("duration", "booking_date") if name in columns.get("bookings", ())]
    return [*FIELDS, *optional_columns, *metadata_columns]


def _iterate_bookings(store: Store, progress: Progress) -> Iterator[pd.DataFrame]:
    """Yield all bookings as text, one block of users at a time."""
    header, trips = _build_booking_header(store), read_trips_with_components(store)
    total_count, exported_count = store.get_row_counts()["bookings"], 0
    for users, bookings in store.iterate_user_blocks():
        progress("Exporting", exported_count, total_count)
        exported_count += len(bookings)
        rows = _format_numeric_columns(join_booking_details(bookings, users, trips))
        yield tables.reindex_columns(rows, header).astype("str")


def _export_catalog(store: Store) -> tuple[list[str], Iterator[pd.DataFrame]]:
    """Return the catalog's header and rows: one per departure, and one per listed trip without departures."""
    trips, departures = read_trips_with_components(store), store.read_frame("departures")
    trips = trips[tables.select_known_columns(trips, ["listed"])["listed"].notna()]
    departures = tables.add_missing_columns(departures, ["trip_id"])
    departure_rows = trips.drop(columns=list(tables.DEPARTURE_COLUMNS[1:]), errors="ignore").merge(
        departures, on="trip_id"
    )
    rows = tables.concat_frames([departure_rows, trips[~tables.is_in(trips["trip_id"], departures["trip_id"])]])
    non_null_columns = tables.get_non_null_columns(rows)
    header = [
        *_TRIP_COLUMNS,
        *tables.DATE_COLUMNS,
        "duration",
        *_PRICE_COLUMNS,
        *tables.get_metadata_columns(trips.columns),
        *(name for name in ("product_id", "places_left", "status", "link") if name in non_null_columns),
    ]
    return header, iter([tables.reindex_columns(_format_numeric_columns(rows), header)])


def _build_feedback_rows(users: pd.DataFrame) -> pd.DataFrame:
    entries = feedback.build_entry_table(users)
    user_rows = entries["user"].to_numpy()
    return entries.assign(**{name: users[name].array.take(user_rows) for name in ("user_id", "user_name")})


def _format_number(number: Any) -> str:
    """Format `number` without an exponent. Three decimals are padded to four, so `1.234` is not parsed as 1234."""
    text = np.format_float_positional(number, trim="-")
    return f"{text}0" if text[-4:-3] == "." else text


def _format_numeric_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert the numeric columns of `rows` to text, and append any `transport_currency` to `transport_cost`."""
    numeric_columns = [name for name in rows.columns if name in tables.NUMERIC_COLUMNS]
    rows = rows.assign(**{name: map_unique(rows[name], _format_number) for name in numeric_columns})
    if "transport_currency" in rows:
        costs = rows["transport_cost"]
        rows["transport_cost"] = (costs + " " + rows["transport_currency"]).fillna(costs)
    return rows

"""Matches posted rows to stored bookings, and merges their values.

A row with a stored `booking_id` matches the user's booking with that id. Any other row matches a booking with the same
destination and start date, and no different trip component, end date, cost or party size. Otherwise it is new.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable

from travelrec import tables
from travelrec.arrow_tables import Record
from travelrec.ingest.merge.booking_matching import MOVED_FROM_PREFIX
from travelrec.ingest.posting.parsing import PostedRow
from travelrec.tables import TRIP_COMPONENTS

_COST_COLUMNS = ("accommodation_cost", "transport_cost")
_ROOM_COLUMNS = ("accommodation_id", "transport_id", "end_date", *_COST_COLUMNS, "party_size")
_LEG_COLUMNS = ("destination_id", "start_date", *_ROOM_COLUMNS)
# The column that is derived from each spelling column. For any other column `typed_x`, the derived column is `x_id`.
_DERIVED_COLUMNS = {"typed_country": "destination_id", "typed_nationality": "user_nationality"}
_DIGEST_KEY = "#"  # A key in the `posted` JSON that cannot collide with a column name.
_DATE_LENGTH = len("2027-03-20")

Predicate = Callable[[PostedRow, Record], bool]  # Whether a posted row matches a stored booking.


def merge_row_versions(rows: list[PostedRow], history: list[Record]) -> list[PostedRow]:
    """Merge, in order, the versions of each booking leg in one user's `rows`.

    Identical rooms that are already in the user's `history` each retain a separate row.
    """
    merged_rows: list[PostedRow] = []
    indices_by_id: dict[str | None, list[int]] = defaultdict(list)
    for row in rows:
        indices = indices_by_id[booking_id] if (booking_id := row.values.get("booking_id")) else []
        version_indices = [
            index for index in indices if _has_equal_values(row.values, merged_rows[index].values, _LEG_COLUMNS)
        ]
        if version_indices and "start_date" in row.values:
            legs = (leg for leg in history if leg.get("booking_id") == booking_id)
            if sum(_has_equal_values(row.values, leg, _LEG_COLUMNS) for leg in legs) > len(version_indices):
                version_indices = []
        for index in version_indices:
            merged_rows[index] = merged_rows[index].merge_version(row)
        if not version_indices:
            indices.append(len(merged_rows))
            merged_rows.append(row)
    return merged_rows


def match_rows(rows: list[PostedRow], history: list[Record]) -> dict[int, list[int]]:
    """Return the indices in one user's `history` that each of `rows` updates, by row number. New rows are omitted."""
    indices_by_id, rows_by_id = defaultdict(list), defaultdict(list)
    for index, booking in enumerate(history):
        indices_by_id[booking.get("booking_id")].append(index)
    for row in rows:
        booking_id = row.values.get("booking_id")
        rows_by_id[booking_id if booking_id in indices_by_id else None].append(row)
    remaining_rows = rows_by_id.pop(None, [])
    matches: dict[int, list[int]] = {}
    for booking_id, legs in rows_by_id.items():
        matches |= _match_legs(legs, {index: history[index] for index in indices_by_id[booking_id]})
    for row in remaining_rows:
        if "destination_id" not in row.values:
            row.raise_error(f"no destination, and the user has no booking with booking_id {row.values['booking_id']!r}")
    matched_indices = {index for indices in matches.values() for index in indices}
    unmatched_bookings = {index: booking for index, booking in enumerate(history) if index not in matched_indices}
    exact_predicates: list[Predicate] = [is_retry, lambda *pair: _is_same_booking(*pair) and _is_duplicate(*pair)]
    return matches | _match_by_predicates(
        remaining_rows, unmatched_bookings, exact_predicates, [_is_same_booking], "add its booking_id"
    )


def is_retry(row: PostedRow, booking: Record) -> bool:
    """Return whether `row` has the digest of the last row that was posted for `booking`."""
    return json.loads(booking.get("posted", "{}")).get(_DIGEST_KEY) == row.digest


def record_post(booking: Record, row: PostedRow, revision: int, previous_booking: Record) -> Record:
    """Return `booking` with `row` and `revision` recorded in its `posted` JSON.

    `posted` has the digest of the last row, and the revision that last set each value, so that undo retains the value.
    `posted` also has each start date that a post replaced, so that a file with that date still matches the booking.
    `previous_booking` is the stored booking, and is empty for a new booking.
    """
    post_record = json.loads(booking.get("posted", "{}"))
    post_record |= dict.fromkeys(row.values, revision) | {_DIGEST_KEY: row.digest}
    if not previous_booking:
        post_record[tables.CREATED_BY_POST] = revision
    elif (previous_start := previous_booking.get("start_date")) not in (None, booking.get("start_date")):
        post_record[f"{MOVED_FROM_PREFIX}{previous_start}"] = revision
    return booking | {"posted": json.dumps(post_record, sort_keys=True)}


def merge_row(stored_booking: Record, row: PostedRow) -> Record:
    """Return `stored_booking`, which is empty for a new booking, with the values of `row`."""
    values, booking = row.values, dict(stored_booking)
    for component in TRIP_COMPONENTS:  # Discard the spellings and metadata of a replaced component.
        id_column = f"{component}_id"
        if id_column in stored_booking and values.get(id_column) not in (None, stored_booking[id_column]):
            spelling_columns = [f"typed_{component}", *(["typed_country"] if component == "destination" else [])]
            booking |= dict.fromkeys([*spelling_columns, *tables.get_metadata_columns(stored_booking, component)])
    for name, spelling in row.spellings.items():
        derived_column = _DERIVED_COLUMNS.get(name, f"{name.removeprefix('typed_')}_id")
        if values[derived_column] != stored_booking.get(derived_column):
            booking[name] = spelling
    booking |= values | _merge_currencies(stored_booking, values)
    if booking.get("start_date") and booking.get("end_date"):
        booking["duration"] = None
        if booking["end_date"][:_DATE_LENGTH] < booking["start_date"][:_DATE_LENGTH]:
            if "end_date" in values:
                row.raise_error(f"end_date {booking['end_date']} is before start_date {booking['start_date']}")
            booking["end_date"] = None
    return {name: value for name, value in booking.items() if value is not None}


def _match_legs(rows: list[PostedRow], legs: dict[int, Record]) -> dict[int, list[int]]:
    """Match `rows` to the stored `legs` with the same booking id. A single undated row may match several legs."""
    if len(rows) == 1 and "start_date" not in (values := rows[0].values):
        indices = [index for index, leg in legs.items() if _has_equal_values(values, leg, ["destination_id"])]
        for name in filter(values.get, _ROOM_COLUMNS):
            indices = [index for index in indices if legs[index].get(name) == values[name]] or indices
        if indices:
            return {rows[0].row_number: indices}
    keys = [_LEG_COLUMNS, ("destination_id", "start_date"), ("start_date",), ("destination_id",), ()]
    predicates = list(map(_build_equality_predicate, keys))
    matches = _match_by_predicates(rows, legs, [is_retry, _is_duplicate], predicates, "post all legs of its booking")
    for row in rows:
        if row.row_number not in matches and "destination_id" not in row.values:
            row.raise_error("no destination")
    return matches


def _match_by_predicates(
    rows: list[PostedRow],
    candidates: dict[int, Record],
    exact_predicates: list[Predicate],
    inexact_predicates: list[Predicate],
    remedy: str,
) -> dict[int, list[int]]:
    """Match `rows` to `candidates` one-to-one, by each predicate in order.

    An ambiguous match by one of `inexact_predicates` raises `BadInputError` with `remedy`.
    """
    matches: dict[int, list[int]] = {}
    candidates = dict(candidates)
    for predicate in (*exact_predicates, *inexact_predicates):
        pending_rows = [row for row in rows if row.row_number not in matches]
        for row in pending_rows:
            indices = [index for index, booking in candidates.items() if predicate(row, booking)]
            if not indices:
                continue
            if predicate in inexact_predicates and len(indices) > 1:
                first_candidate = candidates[indices[0]]
                matching_row_count = sum(
                    other_row.row_number not in matches and predicate(other_row, first_candidate)
                    for other_row in pending_rows
                )
                if matching_row_count < len(indices):
                    row.raise_error(f"the row matches {len(indices)} stored bookings; {remedy}")
            matches[row.row_number] = indices[:1]
            del candidates[indices[0]]
    return matches


def _build_equality_predicate(columns: Iterable[str]) -> Predicate:
    return lambda row, booking: _has_equal_values(row.values, booking, columns)


def _has_equal_values(values: Record, booking: Record, columns: Iterable[str]) -> bool:
    """Return whether `values` and `booking` are equal in each of `columns` that both have."""
    return all(values[name] == booking[name] for name in columns if name in values and name in booking)


def _is_duplicate(row: PostedRow, booking: Record) -> bool:
    return all(value == booking.get(name) for name, value in row.values.items())


def _is_same_booking(row: PostedRow, booking: Record) -> bool:
    """Return whether `row` matches `booking` although they share no booking id.

    An interest row never replaces a booking, and stored interest is matched only by a row with a `status`.
    """
    values = row.values
    if not _has_equal_values(values, booking, ["destination_id", "booking_id", *_ROOM_COLUMNS]):
        return False
    if "booking_id" in values and "cancelled" in booking and not values.get("cancelled"):  # The trip was rebooked.
        return False
    is_undated_cancellation = values.get("cancelled") and "start_date" not in values
    has_same_start = is_undated_cancellation or values.get("start_date") == booking.get("start_date")
    has_compatible_status = "status" in values if "interest" in booking else not values.get("interest")
    return bool(has_same_start and has_compatible_status)


def _merge_currencies(stored_booking: Record, values: Record) -> Record:
    """Return `currency` and `transport_currency` for `stored_booking` after applying the posted `values`.

    A posted currency applies to the posted costs, or to both costs if no cost is posted. Any other cost retains its
    stored currency.
    """
    posted_cost_columns = values.keys() & _COST_COLUMNS or _COST_COLUMNS
    stored_currencies = (
        stored_booking.get("currency"),
        stored_booking.get("transport_currency", stored_booking.get("currency")),
    )
    accommodation_currency, transport_currency = (
        values.get("currency", currency) if column in posted_cost_columns else currency
        for column, currency in zip(_COST_COLUMNS, stored_currencies, strict=True)
    )
    has_accommodation_cost, has_transport_cost = (
        column in values or column in stored_booking for column in _COST_COLUMNS
    )
    currency = transport_currency if has_transport_cost and not has_accommodation_cost else accommodation_currency
    has_mixed_currencies = has_transport_cost and transport_currency != currency
    return {"currency": currency, "transport_currency": transport_currency if has_mixed_currencies else None}

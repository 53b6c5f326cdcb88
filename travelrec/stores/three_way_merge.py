"""Three-way merges that revert one change in rows that later changes have also modified.

Each function takes the rows `before` and `after` the change, and the `current` rows. A value is reverted to `before`
only if no later change has modified it or posted it again.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime
from typing import Any

import pandas as pd

from travelrec import consent, tables
from travelrec.arrow_tables import Record
from travelrec.stores import feedback
from travelrec.stores.user_search import derive_user_columns, find_retained_users, merge_feedback_and_consent
from travelrec.tables import DATE_COLUMNS, TRIP_COMPONENTS

_COST_COLUMNS = {"accommodation_cost", "transport_cost"}
_CURRENCY_COLUMNS = {"currency", "transport_currency"}
_LINKED_COLUMN_GROUPS = [
    {*DATE_COLUMNS, "duration"},
    {"status", "cancelled", "interest", "closed"},
    {"destination_id", "typed_destination", "typed_country"},
    {"accommodation_id", "typed_accommodation"},
    {"transport_id", "typed_transport"},
    {"user_nationality", "typed_nationality"},
]
_ID_KEY_COLUMNS = [("destination_id", "start_date"), ("start_date",), ("destination_id",), ()]

KeyFunction = Callable[[Record], Hashable | None]  # Returns None for a row that the key cannot identify.


def revert_mapping(
    before: Mapping, after: Mapping, current: Mapping, *, is_preserved: Callable[[Any], bool] | None = None
) -> dict:
    """Revert each key of `current` from `after` to `before`, unless modified since `after` or `is_preserved(key)`."""
    reverted_mapping = dict(current)
    for key in {*before, *after}:
        if before.get(key) != after.get(key) == current.get(key) and not (is_preserved and is_preserved(key)):
            reverted_mapping[key] = before.get(key)
    return {key: value for key, value in reverted_mapping.items() if value is not None}


def revert_row(before: Record, after: Record, current: Record) -> Record:
    """Revert `current` column by column. Linked columns, such as the two dates, are reverted or preserved together."""
    posted_after, posted_current = (json.loads(row.get("posted", "{}")) for row in (after, current))
    modified_columns = _find_differing_keys(after, current) | _find_differing_keys(posted_after, posted_current)
    return revert_mapping(
        before, after, current, is_preserved=lambda name: not modified_columns.isdisjoint(_get_linked_columns(name))
    )


def revert_optional_row(before: Record | None, after: Record | None, current: Record | None) -> Record | None:
    """Revert `current` like `revert_row`, where None stands for a row that does not exist."""
    if current == after:
        return before
    return revert_row(before, after, current) if before and after and current else current


def revert_node(before: Record | None, after: Record | None, current: Record | None) -> Record | None:
    """Revert the trip or component `current`. Added rows are only unlisted, as later bookings may reference them."""
    if current is None:
        return before and (before | {"listed": None} if after else before)
    if after is None:
        return current
    if before is None:
        listing_columns = (
            ["listed", *tables.get_metadata_columns(after), *tables.PRICING_COLUMNS, *DATE_COLUMNS]
            if "listed" in after
            else []
        )
        before = {name: value for name, value in after.items() if name not in listing_columns}
    return revert_row(before, after, current)


def revert_user(
    before: Record | None, after: Record | None, current: Record | None, history: list[Record]
) -> Record | None:
    """Revert the user row `current`. `history` has the user's reverted bookings.

    Return None if the user has no bookings and no other data that requires retention.
    """
    user = before if current is None and (history or after is None) else current
    if before and current and after is None:  # The change removed the user, and a later change re-created it.
        user = before | current
        merge_feedback_and_consent(user, before)
    if after and current:
        # If the change created the user, preserve the name and the user metadata in the remaining bookings.
        preserved_columns = {
            "user_id",
            "user_name",
            *(name for booking in history for name in tables.get_metadata_columns(booking, "user")),
        }
        preserved_columns -= set(consent.find_consent_value_columns(preserved_columns))
        before = before or {name: value for name, value in after.items() if name in preserved_columns}
        user = revert_row(before, after, current)
        for column in feedback.COLUMNS:
            entries = (
                {entry.destination_id: entry for entry in feedback.parse_entries(row.get(column))}
                for row in (before, after, current)
            )
            user[column] = feedback.serialize_entries(revert_mapping(*entries).values())
    return derive_user_columns(user) if user and (history or _is_retained(user)) else None


def revert_history(before: list[Record], after: list[Record], current: list[Record]) -> list[Record]:
    """Revert one user's `current` bookings. An added booking is preserved if a later change modified or posted it."""
    before, after, current = (list(map(tables.expand_booking, rows)) for rows in (before, after, current))
    after_to_before = _pair_rows(after, before, _VERSION_KEY_FUNCTIONS)
    current_to_after = _pair_rows(current, after, _VERSION_KEY_FUNCTIONS)
    history, later_rows = [], []
    for index, row in enumerate(current):
        if (after_index := current_to_after.get(index)) is None:
            later_rows.append(row)
            continue
        original_row = before[after_to_before[after_index]] if after_index in after_to_before else None
        if reverted_row := revert_optional_row(original_row, after[after_index], row):
            history.append(reverted_row)
    matched_indices = set(after_to_before.values())
    removed_rows = [row for index, row in enumerate(before) if index not in matched_indices]
    readded_pairs = _pair_rows(removed_rows, later_rows, [_build_id_key(["start_date"]), _get_trip_key])
    removed_rows = [row for index, row in enumerate(removed_rows) if index not in readded_pairs]
    # A post with the id of a removed booking is the same booking, even if other columns differ.
    created_rows = [
        row
        for index, row in enumerate(later_rows)
        if index not in readded_pairs.values() and tables.CREATED_BY_POST in json.loads(row.get("posted", "{}"))
    ]
    reposted_pairs = _pair_rows(removed_rows, created_rows, map(_build_id_key, _ID_KEY_COLUMNS))
    history += [row for index, row in enumerate(removed_rows) if index not in reposted_pairs]
    return list(map(tables.collapse_booking, [*history, *later_rows]))


def _is_retained(user: Record) -> bool:
    """Return whether `user` is retained without any bookings."""
    return find_retained_users(pd.DataFrame([{name: value for name, value in user.items() if value is not None}]))[0]


def _find_differing_keys(left: Mapping, right: Mapping) -> set[str]:
    return {key for key in {*left, *right} if left.get(key) != right.get(key)}


def _get_linked_columns(name: str) -> set[str]:
    """Return the columns whose later modification prevents reverting the column `name`."""
    linked_columns = {name}.union(*(group for group in _LINKED_COLUMN_GROUPS if name in group))
    if name in _COST_COLUMNS | _CURRENCY_COLUMNS:
        linked_columns |= _CURRENCY_COLUMNS if name in _COST_COLUMNS else _COST_COLUMNS
    linked_columns.update(
        f"{component}_id" for component in TRIP_COMPONENTS if tables.get_metadata_columns([name], component)
    )
    for column in consent.find_consent_value_columns([name]):
        linked_columns |= {column, consent.get_date_column(column)}
    return linked_columns


def _pair_rows(left: list[Record], right: list[Record], key_functions: Iterable[KeyFunction]) -> dict[int, int]:
    """Match rows one-to-one by each of `key_functions` in turn, and return a map from `left` to `right` indices."""
    pairs: dict[int, int] = {}
    for get_key in key_functions:
        paired_indices, unpaired_by_key = set(pairs.values()), defaultdict(list)
        for index, row in enumerate(right):
            if index not in paired_indices:
                unpaired_by_key[get_key(row)].append(index)
        unpaired_by_key.pop(None, None)
        for index, row in enumerate(left):
            candidates = [] if index in pairs else unpaired_by_key.get(get_key(row), [])
            match = next((candidate for candidate in candidates if not _are_distinct(row, right[candidate])), None)
            if match is not None:
                pairs[index] = match
                candidates.remove(match)
    return pairs


def _are_distinct(left: Record, right: Record) -> bool:
    """Return whether `left` and `right` have different ids, or are unposted and start over `MAX_DATE_SHIFT_DAYS` apart.

    Only a post can change a booking's `start_date` by more than `MAX_DATE_SHIFT_DAYS`.
    """
    if len({left.get("booking_id"), right.get("booking_id")} - {None}) > 1:
        return True
    if "start_date" not in left or "start_date" not in right or "posted" in left or "posted" in right:
        return False
    left_start, right_start = (datetime.fromisoformat(row["start_date"]) for row in (left, right))
    return abs(left_start - right_start).days > tables.MAX_DATE_SHIFT_DAYS


def _build_id_key(columns: Iterable[str]) -> KeyFunction:
    return lambda row: (row["booking_id"], *map(row.get, columns)) if "booking_id" in row else None


def _get_trip_key(row: Record) -> Hashable:
    return row.get("start_date"), *(row.get(f"{component}_id") for component in TRIP_COMPONENTS)


# The key functions that identify two rows as versions of one booking, in descending order of confidence.
_VERSION_KEY_FUNCTIONS: list[KeyFunction] = [
    lambda row: frozenset(row.items()),
    *map(_build_id_key, _ID_KEY_COLUMNS),
    _get_trip_key,
    lambda row: (row.get("start_date"), row["destination_id"]),
]

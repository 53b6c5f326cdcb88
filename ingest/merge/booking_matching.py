"""Matches incoming rows to stored bookings. A row without a reliable match is a separate booking.

A matched pair has the same user and meets one of these conditions:

- The values are equal in all columns of the incoming row.
- The booking id is equal, and so is either the travel period or, within `MAX_DATE_SHIFT_DAYS`, the destination. A
  booking that a post has rescheduled also matches by its previous start date.
- One of the rows has no booking id, the destination and day are equal, and no value indicates a second room or visit.
"""

import json

import numpy as np
import pandas as pd

from travelrec import consent, tables
from travelrec.data.dates import to_epoch_days
from travelrec.errors import BadInputError

MAX_PAIRS_PER_KEY = 10_000  # A join key that exceeds this pair count is ambiguous, and matches nothing.
MOVED_FROM_PREFIX = "moved from "  # This prefix plus a start date is a key in a booking's `posted` JSON.
_DATE_LENGTH = len("2023-05-01")
_COMPONENT_ID_COLUMNS = ["accommodation_id", "transport_id"]
_ROOM_COLUMNS = ["end_date", "accommodation_cost", "transport_cost", "party_size"]
_COMPARED_COLUMNS = [
    "user_id",
    "booking_id",
    "destination_id",
    "start_date",
    "status",
    "cancelled",
    "interest",
    *_COMPONENT_ID_COLUMNS,
    *_ROOM_COLUMNS,
]
_VALUE_COLUMNS = (
    *tables.FIELDS,
    *tables.PRICING_COLUMNS,
    "trip_id",
    "booking_date",
    "cancelled",
    "interest",
    *_COMPONENT_ID_COLUMNS,
)


def get_value_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns of `rows` that describe a booking, which excludes `typed_` and temporary merge columns."""
    return [name for name in rows.columns if name in _VALUE_COLUMNS] + tables.get_metadata_columns(rows.columns)


def match_duplicates(stored_rows: pd.DataFrame, incoming_rows: pd.DataFrame) -> np.ndarray:
    """Return, for each of `incoming_rows`, the index of an equal row in `stored_rows`, or -1.

    Matches are one-to-one.
    """
    columns = list(dict.fromkeys([*get_value_columns(incoming_rows), "start_date"]))
    group_ids = tables.assign_group_ids(
        tables.concat_frames([tables.reindex_columns(rows, columns) for rows in (stored_rows, incoming_rows)])
    )
    frames = [pd.DataFrame({"group_id": ids}) for ids in np.split(group_ids, [len(stored_rows)])]
    stored_keys, incoming_keys = (
        frame["group_id"] * (len(group_ids) + 1) + frame.groupby("group_id").cumcount() for frame in frames
    )
    return pd.Index(stored_keys).get_indexer(incoming_keys)


def match_updates(
    stored_rows: pd.DataFrame, incoming_rows: pd.DataFrame, duplicates: pd.DataFrame, is_export: bool
) -> np.ndarray:
    """Return, for each of `incoming_rows`, the index of the row that it updates in `stored_rows`, or -1.

    Both frames must have the id columns of their trip components. `duplicates` are the file's other rows, which
    `match_duplicates` has matched. `is_export` is true if the file repeats the stored bookings, and so would list both
    rooms of a two-room booking.
    """
    old_rows, new_rows = _add_comparison_columns(stored_rows), _add_comparison_columns(incoming_rows)
    pairs = pd.concat(
        [_find_pairs_by_id(old_rows, new_rows, duplicates), _find_pairs_without_id(old_rows, new_rows, is_export)],
        ignore_index=True,
    )
    paired_old_rows, paired_new_rows = _gather_pair_rows(old_rows, new_rows, pairs)
    sort_keys: dict[str, pd.Series | np.ndarray] = {
        "has_different_id": paired_old_rows["booking_id"] != paired_new_rows["booking_id"],
        "has_different_destination": paired_old_rows["destination_id"] != paired_new_rows["destination_id"],
        "offset_days": (paired_old_rows["start_day"] - paired_new_rows["start_day"]).abs().fillna(0),
        "difference_count": _count_differences(paired_old_rows, paired_new_rows, get_value_columns(incoming_rows)),
    }
    pairs = pairs.assign(**sort_keys).sort_values([*sort_keys, "old_index", "new_index"])
    return _match_pairs_greedily(pairs, len(incoming_rows))


def match_cancellations(active_legs: pd.DataFrame, cancellations: pd.DataFrame) -> np.ndarray:
    """Return, for each of `cancellations`, the index in `active_legs` with its booking id, trip and day, or -1."""
    old_rows, new_rows = _add_comparison_columns(active_legs), _add_comparison_columns(cancellations)
    pairs = _join_on_keys(old_rows, new_rows, ["user_id", "booking_id", "destination_id"])
    paired_old_rows, paired_new_rows = _gather_pair_rows(old_rows, new_rows, pairs)
    is_same_leg = _count_differences(paired_old_rows, paired_new_rows, ["start_day", *_COMPONENT_ID_COLUMNS]) == 0
    pairs = pairs.assign(difference_count=_count_differences(paired_old_rows, paired_new_rows, _ROOM_COLUMNS))[
        is_same_leg
    ]
    return _match_pairs_greedily(pairs.sort_values(["difference_count", "old_index", "new_index"]), len(new_rows))


def _add_comparison_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with a range index, all `_COMPARED_COLUMNS`, and `start_day` and `end_day` in epoch days."""
    rows = tables.add_missing_columns(rows, _COMPARED_COLUMNS).reset_index(drop=True)
    return rows.assign(
        start_day=np.floor(to_epoch_days(rows["start_date"])), end_day=np.floor(to_epoch_days(rows["end_date"]))
    )


def _find_pairs_by_id(old_rows: pd.DataFrame, new_rows: pd.DataFrame, duplicates: pd.DataFrame) -> pd.DataFrame:
    """Return the candidate pairs of `old_rows` and `new_rows` that have the same user id and booking id."""
    key_columns = ["user_id", "booking_id"]
    pairs = _join_on_keys(old_rows.dropna(subset="booking_id"), new_rows.dropna(subset="booking_id"), key_columns)
    paired_old_rows, paired_new_rows = _gather_pair_rows(old_rows, new_rows, pairs)
    offset_days = (paired_old_rows["start_day"] - paired_new_rows["start_day"]).abs()
    is_rescheduled = (paired_old_rows["destination_id"] == paired_new_rows["destination_id"]) & (
        ~(offset_days > tables.MAX_DATE_SHIFT_DAYS) | _is_rescheduled_by_post(paired_old_rows, paired_new_rows)
    )
    is_overlapping = (paired_old_rows["start_day"] < paired_new_rows["end_day"]) & (
        paired_new_rows["start_day"] < paired_old_rows["end_day"]
    )
    is_rebooked = (paired_old_rows["start_date"] == paired_new_rows["start_date"]) | is_overlapping

    # Undated rows belong to the same itinerary only if another of its legs matches.
    matched_keys = tables.concat_frames(
        [tables.select_known_columns(duplicates, key_columns), paired_new_rows.loc[is_rescheduled, key_columns]]
    )
    has_matched_leg = pd.MultiIndex.from_frame(paired_new_rows[key_columns]).isin(
        pd.MultiIndex.from_frame(matched_keys)
    )
    is_amended = offset_days.isna() & has_matched_leg
    # A corrected leg that was rejected separately from its booking must not replace another leg.
    is_replacement_allowed = paired_new_rows["is_detached_leg"] != 1 if "is_detached_leg" in paired_new_rows else True
    return pairs[is_rescheduled | (is_replacement_allowed & (is_rebooked | is_amended))]


def _is_rescheduled_by_post(old_rows: pd.DataFrame, new_rows: pd.DataFrame) -> pd.Series:
    """Return, for each pair, whether `new_rows` has a start date that a post replaced in `old_rows`."""
    post_records = tables.reindex_columns(old_rows, ["posted"])["posted"].dropna()
    start_dates = new_rows["start_date"][post_records.index]
    is_rescheduled = [
        f"{MOVED_FROM_PREFIX}{start_date}" in json.loads(post_record)
        for post_record, start_date in zip(post_records, start_dates, strict=True)
    ]
    return pd.Series(is_rescheduled, post_records.index, bool).reindex(old_rows.index, fill_value=False)


def _find_pairs_without_id(old_rows: pd.DataFrame, new_rows: pd.DataFrame, is_export: bool) -> pd.DataFrame:
    """Return the candidate pairs of `old_rows` and `new_rows` in which at least one row has no booking id."""
    key_columns = ["user_id", "destination_id"]
    cancellations = new_rows.dropna(subset="cancelled")  # A cancellation can match even if either row is undated.
    pairs = pd.concat(
        [
            _join_on_keys(old_rows, new_rows, [*key_columns, "start_day"]),
            _join_on_keys(old_rows, cancellations, key_columns),
        ]
    )
    pairs = pairs.drop_duplicates(ignore_index=True)
    paired_old_rows, paired_new_rows = _gather_pair_rows(old_rows, new_rows, pairs)
    has_times = (paired_old_rows["start_date"].str.len() > _DATE_LENGTH) & (
        paired_new_rows["start_date"].str.len() > _DATE_LENGTH
    )
    has_different_day = (paired_old_rows["start_day"] - paired_new_rows["start_day"]).abs() > 0
    has_different_start = has_different_day | (
        has_times & (paired_old_rows["start_date"] != paired_new_rows["start_date"])
    )
    is_interest_only = (
        paired_new_rows["interest"].notna()
        & paired_old_rows["interest"].isna()
        & (paired_old_rows["status"] != paired_new_rows["status"])
    )
    is_candidate = (
        (paired_old_rows["booking_id"].isna() | paired_new_rows["booking_id"].isna())
        & ~has_different_start
        & ~is_interest_only
    )

    is_dated = paired_old_rows["start_day"].notna() & paired_new_rows["start_day"].notna()
    is_same_trip = _count_differences(paired_old_rows, paired_new_rows, _COMPONENT_ID_COLUMNS) == 0
    is_same_room = _count_differences(paired_old_rows, paired_new_rows, _ROOM_COLUMNS) == 0
    value_columns = [
        name for name in get_value_columns(new_rows) if name != "status" and not consent.is_consent_column(name)
    ]
    has_equal_values = _count_differences(paired_old_rows, paired_new_rows, value_columns) == 0
    is_cancellation = paired_new_rows["cancelled"].notna() & is_same_trip
    is_match = is_candidate & (
        has_equal_values | is_cancellation | (is_dated & is_same_trip & is_same_room) | (is_dated & is_export)
    )
    is_matched_cancellation = is_match & is_cancellation
    _reject_ambiguous_cancellations(
        paired_old_rows[is_matched_cancellation],
        paired_new_rows[is_matched_cancellation],
        pairs["new_index"][is_matched_cancellation],
    )
    return pairs[is_match]


def _reject_ambiguous_cancellations(
    bookings: pd.DataFrame, cancellations: pd.DataFrame, cancellation_indices: pd.Series
) -> None:
    """Raise `BadInputError` if a cancellation matches `bookings` on several days. Arguments have one row per pair."""
    day_counts = bookings["start_day"].groupby(cancellation_indices).transform("nunique")
    if (day_counts > 1).any():
        cancellation = cancellations.iloc[int(day_counts.to_numpy().argmax())]
        raise BadInputError(
            f"A cancellation for user_id {cancellation['user_id']!r} and destination_id "
            f"{cancellation['destination_id']!r} matches stored bookings on {day_counts.max():.0f} different days. "
            "Add its booking_id or start_date; specify the column with --map."
        )


def _join_on_keys(old_rows: pd.DataFrame, new_rows: pd.DataFrame, key_columns: list[str]) -> pd.DataFrame:
    """Return the labels, `old_index` and `new_index`, of each pair with equal `key_columns`. Null equals null."""
    keys = tables.assign_group_ids(tables.concat_frames([old_rows[key_columns], new_rows[key_columns]]))
    old_keys, new_keys = np.split(keys, [len(old_rows)])
    pair_counts = np.bincount(old_keys, minlength=len(keys)) * np.bincount(new_keys, minlength=len(keys))
    is_ambiguous = pair_counts > MAX_PAIRS_PER_KEY
    left = pd.DataFrame({"key": old_keys, "old_index": old_rows.index})[~is_ambiguous[old_keys]]
    right = pd.DataFrame({"key": new_keys, "new_index": new_rows.index})
    return left.merge(right, on="key")[["old_index", "new_index"]]


def _gather_pair_rows(
    old_rows: pd.DataFrame, new_rows: pd.DataFrame, pairs: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the old row and the new row of each of `pairs`, as two frames with the index of `pairs`."""
    return (
        old_rows.take(pairs["old_index"].to_numpy()).set_axis(pairs.index),
        new_rows.take(pairs["new_index"].to_numpy()).set_axis(pairs.index),
    )


def _count_differences(old_rows: pd.DataFrame, new_rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Count, for each pair, the `columns` in which `old_rows` and `new_rows` are both non-null and unequal."""
    difference_counts = np.zeros(len(old_rows), int)
    for name in (name for name in columns if name in old_rows and name != "trip_id"):
        difference_counts += (
            old_rows[name].notna() & new_rows[name].notna() & (old_rows[name] != new_rows[name])
        ).to_numpy()
    return difference_counts


def _match_pairs_greedily(pairs: pd.DataFrame, new_row_count: int) -> np.ndarray:
    """Accept `pairs` in order, unless a row is already matched. Return the old index of each new row, or -1."""
    matches = np.full(new_row_count, -1)
    while len(pairs):
        accepted_pairs = pairs[~pairs["new_index"].duplicated() & ~pairs["old_index"].duplicated()]
        matches[accepted_pairs["new_index"]] = accepted_pairs["old_index"]
        pairs = pairs[
            ~pairs["new_index"].isin(accepted_pairs["new_index"])
            & ~pairs["old_index"].isin(accepted_pairs["old_index"])
        ]
    return matches

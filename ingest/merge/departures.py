"""Merges catalog rows with the stored departures. Each catalog row is a departure of its trip.

The key of a departure is its trip, product, start date and night count. Rows with the same key are rooms of one
departure, and are distinguished by price.
"""

import math
from collections import defaultdict
from itertools import chain, count

import pandas as pd

from travelrec import arrow_tables, tables
from travelrec.arrow_tables import Record
from travelrec.data.dates import count_nights
from travelrec.errors import BadInputError

_COST_COLUMNS = ("accommodation_cost", "transport_cost")
_PRICE_COLUMNS = [name for name in tables.PRICING_COLUMNS if name != "duration"]
_KEY_SEGMENT_COUNT = 4  # The id of each room after the first has its room number as an extra segment.


def extract_departures(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the departure columns and `file` of the catalog `rows`, with each departure's key as `departure_id`."""
    rows = tables.add_missing_columns(rows, ["product_id", "start_date", "cancelled", "interest"])
    if "status" in rows:
        rows["closed"] = rows["cancelled"].fillna(rows["interest"])
    night_counts = pd.Series(count_nights(rows), rows.index).astype("Int64").astype("str")
    keys = rows["trip_id"]
    for segment in (rows["product_id"], rows["start_date"], night_counts):
        keys = keys + "/" + segment.fillna("").str.replace("%", "%25").str.replace("/", "%2F")
    columns = [name for name in tables.DEPARTURE_COLUMNS if name in rows]
    sort_columns = sorted(columns, key=lambda name: not name.endswith("_cost"))
    rows = rows[[*columns, "file"]].assign(departure_id=keys)
    return rows.drop_duplicates().sort_values(["file", *sort_columns])


def merge_departures(
    stored_departures: pd.DataFrame, incoming_departures: pd.DataFrame, file_fields: list[set[str]], replace: bool
) -> pd.DataFrame:
    """Return `incoming_departures` merged with their `stored_departures`, with `is_stored` and `is_changed`.

    `incoming_departures` are from `extract_departures`, and `file_fields` are the fields of each file.
    """
    stored_by_id = {
        row["departure_id"]: row for row in arrow_tables.to_records(arrow_tables.from_frame(stored_departures))
    }
    rooms_by_key: dict[str, dict[str, Record]] = defaultdict(dict)
    for departure_id, row in stored_by_id.items():
        rooms_by_key[_get_departure_key(row)][departure_id] = row
    rows_by_file_and_key = defaultdict(list)
    records = arrow_tables.to_records(arrow_tables.from_frame(incoming_departures.drop(columns="file")))
    for file_index, row in zip(incoming_departures["file"].tolist(), records, strict=True):
        rows_by_file_and_key[file_index, row["departure_id"]].append(row)

    merged_by_id = {}
    for (file_index, key), rows in rows_by_file_and_key.items():
        rooms = rooms_by_key[key]
        pairs = _match_rooms(rows, rooms, replace)
        _check_repricing(pairs, rooms, file_fields[file_index])
        for row, departure_id in pairs:
            room = _merge_room(rooms.get(departure_id, {}), row, file_fields[file_index], replace)
            merged_by_id[departure_id] = rooms[departure_id] = room | {"departure_id": departure_id}
    merged_departures = arrow_tables.to_frame(arrow_tables.from_records(list(merged_by_id.values()), "departure_id"))
    is_stored = [departure_id in stored_by_id for departure_id in merged_by_id]
    is_changed = [row != stored_by_id.get(departure_id) for departure_id, row in merged_by_id.items()]
    return merged_departures.assign(
        is_stored=pd.array(is_stored, dtype=bool), is_changed=pd.array(is_changed, dtype=bool)
    )


def _get_departure_key(room: Record) -> str:
    """Return the key of the departure of `room`, which is its first room's id. Only `trip_id` may contain slashes."""
    segments = room["departure_id"].removeprefix(room["trip_id"]).split("/")[:_KEY_SEGMENT_COUNT]
    return room["trip_id"] + "/".join(segments)


def _match_rooms(rows: list[Record], rooms: dict[str, Record], replace: bool) -> list[tuple[Record, str]]:
    """Pair one file's `rows` for a departure, sorted by cost, with the ids of its stored `rooms` or with new ids."""
    key = rows[0]["departure_id"]
    if len(rows) == 1 and (len(rooms) <= 1 or not (replace or _has_price(rows[0]))):
        return [(rows[0], room_id) for room_id in rooms or [key]]
    pairs, unmatched_rooms = [], dict(sorted(rooms.items(), key=lambda item: _compute_total_cost(item[1])))
    for columns in (tables.DEPARTURE_COLUMNS, [*_COST_COLUMNS, "party_size"], _COST_COLUMNS):
        pending_rows, rows = rows, []
        for row in pending_rows:
            values = list(map(row.get, columns))
            matched_id = next(
                (room_id for room_id, room in unmatched_rooms.items() if list(map(room.get, columns)) == values), None
            )
            if matched_id:
                pairs.append((row, matched_id))
                del unmatched_rooms[matched_id]
            else:
                rows.append(row)
    if rows and len(rows) < len(unmatched_rooms) and not replace:
        raise BadInputError(
            f"The departure {key} has {len(rooms)} stored prices, none equal to {_compute_total_cost(rows[0]):g}. "
            "List all its rows, or load the complete catalog with --replace. Nothing was stored."
        )
    new_ids = (room_id for number in count(1) if (room_id := f"{key}/{number}" if number > 1 else key) not in rooms)
    return [*pairs, *zip(rows, chain(unmatched_rooms, new_ids), strict=False)]


def _check_repricing(pairs: list[tuple[Record, str]], rooms: dict[str, Record], fields: set[str]) -> None:
    """Raise `BadInputError` if the prices in `pairs` reorder `rooms` whose availability differs and is not in `fields`.

    After such a reordering, the availability of each room is ambiguous.
    """
    sorted_pairs = sorted(pairs, key=lambda pair: _compute_total_cost(pair[0]))
    matched_rooms = [rooms[room_id] for _, room_id in sorted_pairs if room_id in rooms]
    columns = _list_missing_availability_columns(fields)
    availability_by_new_price, availability_by_old_price = (
        [list(map(room.get, columns)) for room in sorted_rooms]
        for sorted_rooms in (matched_rooms, sorted(matched_rooms, key=_compute_total_cost))
    )
    if availability_by_new_price != availability_by_old_price:
        raise BadInputError(
            f"The new prices of the departure {pairs[0][0]['departure_id']} do not determine which room has which "
            "availability. Add status and places_left columns to the file. Nothing was stored."
        )


def _list_missing_availability_columns(fields: set[str]) -> list[str]:
    """Return the availability columns that a file with these `fields` does not provide."""
    columns = [] if "places_left" in fields else ["places_left"]
    return [*columns, "status", "closed"] if fields.isdisjoint(["status", "cancelled"]) else columns


def _merge_room(stored_room: Record, row: Record, fields: set[str], replace: bool) -> Record:
    """Return `row` with the availability columns of `stored_room` that `fields` lack.

    Unless `replace` is true, a missing price or link is also copied from `stored_room`.
    """
    retained_columns = [] if replace else ["link", *([] if _has_price(row) else _PRICE_COLUMNS)]
    retained_columns += _list_missing_availability_columns(fields)
    return {name: stored_room[name] for name in retained_columns if name in stored_room} | row


def _has_price(row: Record) -> bool:
    return any(name in row for name in _COST_COLUMNS)


def _compute_total_cost(row: Record) -> float:
    """Return the sum of the costs in `row`, or infinity if it has none."""
    return sum(row.get(name, 0) for name in _COST_COLUMNS) if _has_price(row) else math.inf

"""Finds the destinations that a refusal applies to, and removes them from published recommendations."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import batched

import pyarrow as pa

from travelrec.arrow_tables import Record, get_distinct_values, select_columns, to_records
from travelrec.gazetteer import places
from travelrec.stores.base import PAGE_SIZE, Store
from travelrec.stores.feedback import parse_entries

PLACE_COLUMNS = ["destination_id", "place", "within", "country"]


class PlaceIndex:
    """An index of `destinations` by id, by gazetteer place, and by the areas that contain them."""

    def __init__(self, destinations: Iterable[Record]) -> None:
        self._rows_by_key: dict[str | None, set[int]] = defaultdict(set)
        for row, destination in enumerate(destinations):
            area_ids = (destination.get("within") or "").split()
            for key in (destination["destination_id"], destination.get("place"), destination.get("country"), *area_ids):
                self._rows_by_key[key].add(row)
        self._rows_by_key.pop(None, None)

    def find_refused_rows(self, destination_id: str, name: str | None, country: str | None) -> set[int]:
        """Return the row indices of the refused `destination_id` and, if it is an area, of all destinations in it."""
        keys = [destination_id]
        if name and (area := places.resolve_place(name, country, preferred_place_id=destination_id)).area:
            keys += [area.area, *([area.destination] if area.destination == area.country else [])]
        return set().union(*(self._rows_by_key.get(key, ()) for key in keys))


def find_users_with_new_feedback(users: pa.Table, previous_users: pa.Table) -> set[str]:
    """Return the ids of the `users` whose feedback differs from `previous_users` and contains a refusal."""
    if "feedback" not in users.column_names:
        return set()
    new_cells, old_cells = (
        {(row["user_id"], row["feedback"]) for row in to_records(cells.filter(cells["feedback"].is_valid()))}
        for cells in (select_columns(rows, ["user_id", "feedback"]) for rows in (users, previous_users))
    )
    return {
        user_id for user_id, cell in new_cells - old_cells if any(entry.is_refusal for entry in parse_entries(cell))
    }


def delete_refused_recommendations(store: Store, user_ids: set[str]) -> None:
    """Delete the refused destinations from the published recommendations of `user_ids`."""
    for batch in batched(sorted(user_ids), PAGE_SIZE, strict=False):
        published_rows = store.read_published_recommendations(list(batch))
        if not len(published_rows):
            continue
        destinations = store.read_records(
            "destinations", get_distinct_values(published_rows, "destination_id"), PLACE_COLUMNS
        )
        place_lookup = PlaceIndex(destinations)
        refused_pairs = {
            (user["user_id"], destinations[row]["destination_id"])
            for user in store.read_records("users", batch, ["feedback"])
            for entry in parse_entries(user.get("feedback"))
            if entry.is_refusal
            for row in place_lookup.find_refused_rows(*entry[:3])
        }
        published_pairs = zip(
            published_rows["user_id"].to_pylist(), published_rows["destination_id"].to_pylist(), strict=True
        )
        if pairs := sorted(refused_pairs.intersection(published_pairs)):
            store.delete_published_recommendations(
                [user_id for user_id, _ in pairs], [destination_id for _, destination_id in pairs]
            )

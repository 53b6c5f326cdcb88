"""Lookup of a destination by its id, any spelling of its name, or an alias. All commands use this lookup."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from travelrec.arrow_tables import Record
from travelrec.errors import NotFoundError, require
from travelrec.gazetteer import places
from travelrec.stores.base import Store
from travelrec.stores.state import Aliases
from travelrec.text import slugify

LOOKUP_COLUMNS = ["destination_id", "destination", "country", "place", "within"]
MAX_DISPLAYED_MATCHES = 10  # The maximum number of ids in the error message for an ambiguous name.


class DestinationLookup:
    """A lookup index over `destinations`, which are records with the `LOOKUP_COLUMNS`."""

    def __init__(self, destinations: Sequence[Record], aliases: Aliases) -> None:
        self._destinations, self._aliases = destinations, aliases.get("destination", {})
        self._row_by_id = {destination["destination_id"]: row for row, destination in enumerate(destinations)}

    def resolve_place(self, name: str) -> places.Destination:
        """Return the gazetteer's match for `name`, after applying any alias."""
        return places.resolve_place(self._apply_alias(name))

    def find_rows(self, name: str) -> list[int]:
        """Return the indices of the rows that match `name`, using the first rule that has a match.

        The rules, in order: the id; a unique name; the gazetteer's id; the town's name and country; a non-unique name.
        """
        if name in self._row_by_id:
            return [self._row_by_id[name]]
        place, name = self.resolve_place(name), self._apply_alias(name)
        name_matches = self._rows_by_name.get(slugify(name), [])
        if len(name_matches) == 1:
            return name_matches
        if place.destination_id in self._row_by_id:
            return [self._row_by_id[place.destination_id]]
        town_keys = {slugify(place.destination), slugify(name.split(",")[0])}
        town_rows = sorted(row for key in town_keys for row in self._rows_by_name.get(key, ()))
        return (
            [row for row, record in enumerate(self._destinations) if record.get("place") == place.destination_id]
            or [row for row in town_rows if place.country and self._destinations[row].get("country") == place.country]
            or name_matches
        )

    def find_row(self, name: str) -> int | None:
        """Return the index of the row that matches `name`, or None. Raises `BadInputError` if `name` is ambiguous."""
        rows = self.find_rows(name)
        ids = ", ".join(self._destinations[row]["destination_id"] for row in rows[:MAX_DISPLAYED_MATCHES])
        require(len(rows) < 2, f"The destination name {name!r} is ambiguous. Use one of these ids: {ids}.")
        return rows[0] if rows else None

    def find_record(self, name: str) -> Record:
        """Return the destination that matches `name`, or else a record for the gazetteer's match."""
        if (row := self.find_row(name)) is not None:
            return self._destinations[row]
        place = self.resolve_place(name)
        if place.unresolved_reason:
            raise NotFoundError(f"There is no destination {name!r} in the store or in the gazetteer.")
        values = place.destination_id, place.destination, place.country, place.destination_id, place.within
        return dict(zip(LOOKUP_COLUMNS, values, strict=True))

    def _apply_alias(self, name: str) -> str:
        return self._aliases.get(slugify(name), name)

    @cached_property
    def _rows_by_name(self) -> dict[str, list[int]]:
        rows_by_name = defaultdict(list)
        for row, destination in enumerate(self._destinations):
            rows_by_name[slugify(destination.get("destination") or "")].append(row)
        return rows_by_name


def read_destination_lookup(store: Store, aliases: Aliases) -> DestinationLookup:
    """Build a `DestinationLookup` over all destinations in `store`."""
    return DestinationLookup(store.read_records("destinations", columns=LOOKUP_COLUMNS), aliases)


def find_destination(store: Store, name: str) -> Record:
    """Return the stored destination that matches `name`, or else the gazetteer's match. An id is read by key."""
    if records := store.read_records("destinations", [name], LOOKUP_COLUMNS):
        return records[0]
    return read_destination_lookup(store, store.get_state().aliases).find_record(name)

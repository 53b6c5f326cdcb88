"""Resolves destination spellings to gazetteer places.

A stored spelling retains its stored destination. A new spelling is resolved in the context of its file.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.gazetteer import places
from travelrec.gazetteer.context import FileContext, Match
from travelrec.gazetteer.geometry import Position, compute_distance_km
from travelrec.gazetteer.place_records import MIN_CITY_PROMINENCE
from travelrec.gazetteer.places import Destination
from travelrec.ingest.parsing.numbers import parse_degrees
from travelrec.ingest.reporting.report import MAX_REPORTED_ITEMS, Report
from travelrec.stores.base import Store
from travelrec.text import format_place_label, slugify

MAX_UNRESOLVED_DISTANCE_KM = 250  # Rows with the same unresolved name are one destination within this distance.
# The columns of a stored booking that are the arguments of `Spelling.from_cells`.
BOOKING_SPELLING_COLUMNS = [
    "typed_destination",
    "typed_country",
    "destination_state",
    "destination_latitude",
    "destination_longitude",
]


def parse_position(latitude_text: str | None, longitude_text: str | None, name: str | None) -> Position | None:
    """Parse `latitude_text` and `longitude_text`, or return None if either is missing or out of range.

    In a row with a destination `name`, (0, 0) is a placeholder for a missing position.
    """
    latitude, longitude = parse_degrees(latitude_text or ""), parse_degrees(longitude_text or "")
    if latitude is None or longitude is None or abs(latitude) > 90 or abs(longitude) > 180:
        return None
    return None if name and latitude == longitude == 0 else (latitude, longitude)


@dataclass(frozen=True)
class Spelling:
    """The values of one row that identify its destination."""

    name: str | None
    country: str | None = None
    state: str | None = None
    latitude: float | None = None
    longitude: float | None = None

    @classmethod
    def from_cells(
        cls, name: str | None, country: str | None, state: str | None, latitude: str | None, longitude: str | None
    ) -> Spelling:
        """Build a spelling with the whitespace of `name` normalized, and `latitude` and `longitude` parsed."""
        return cls(name and " ".join(name.split()), country, state, *(parse_position(latitude, longitude, name) or ()))

    @property
    def position(self) -> Position | None:
        return None if self.latitude is None or self.longitude is None else (self.latitude, self.longitude)

    @property
    def is_unqualified(self) -> bool:
        return not (self.country or self.state or self.position)

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.name, self.state, self.country]))

    @property
    def slugs(self) -> tuple[str, ...]:
        return tuple(slugify(text or "") for text in (self.name, self.country, self.state))

    def round_position(self) -> Spelling:
        """Return the stored form, in whole degrees, because the hotels of one town have different coordinates."""
        return (
            replace(self, latitude=round(self.position[0]), longitude=round(self.position[1]))
            if self.position
            else self
        )

    def resolve_destination(self) -> Destination:
        """Resolve this spelling with the gazetteer alone, without file context or stored spellings."""
        return places.resolve_place(self.name, self.country, self.state, self.position)


_get_stored_values = attrgetter("name", "country", "state", "latitude", "longitude")


class SpellingIndex:
    """Maps spellings to stored destinations. Each destination stores its spellings as JSON in `spellings`."""

    def __init__(self, store: Store) -> None:
        columns = ["destination", "stated_country", "country", "place", "fame", "spellings"]
        self._stored_destinations = store.read_frame("destinations", columns=columns)
        self._destinations_by_slugs: dict[tuple[str, ...], dict[Position | None, Destination]] = defaultdict(dict)
        self._spellings_by_id: dict[str, list[Spelling]] = defaultdict(list)
        self._dirty_ids: set[str] = set()  # The destination ids with spellings that are not stored yet.
        rows = self._stored_destinations[self._stored_destinations["spellings"].notna()]
        for destination, spellings_json in zip(_to_destinations(rows), rows["spellings"].tolist(), strict=True):
            for values in json.loads(spellings_json):
                self._insert_entry(Spelling(*values), destination)

    def find_destination(self, spelling: Spelling) -> Destination | None:
        return self._destinations_by_slugs[spelling.slugs].get(spelling.round_position().position)

    def find_nearby_unresolved(self, spelling: Spelling) -> Destination | None:
        """Return an unresolved destination with the slugs of `spelling`, unless their positions are distant."""
        for position, destination in self._destinations_by_slugs[spelling.slugs].items():
            is_nearby = (
                not (position and spelling.position)
                or compute_distance_km(position, spelling.position) <= MAX_UNRESOLVED_DISTANCE_KM
            )
            if destination.unresolved_reason and is_nearby:
                return destination
        return None

    def add_spelling(self, spelling: Spelling, destination: Destination) -> None:
        self._insert_entry(spelling.round_position(), destination)
        self._dirty_ids.add(destination.destination_id)

    def backfill_spellings(self, spellings: Iterable[Spelling], destination_ids: pd.Series) -> None:
        """Map each of `spellings` that is not indexed to the corresponding stored destination in `destination_ids`."""
        rows = self._stored_destinations.take(
            tables.find_indices(destination_ids, self._stored_destinations["destination_id"])
        )
        for spelling, destination in zip(spellings, _to_destinations(rows), strict=True):
            if not self.find_destination(spelling):
                self.add_spelling(spelling, destination)

    def is_stored(self, destination_ids: pd.Series) -> np.ndarray:
        return tables.is_in(destination_ids, self._stored_destinations["destination_id"])

    def iterate_prominent_destinations(self) -> Iterator[Destination]:
        """Yield the stored destinations with a prominence of at least `MIN_CITY_PROMINENCE`."""
        return _to_destinations(self._stored_destinations[self._stored_destinations["fame"] >= MIN_CITY_PROMINENCE])

    def iterate_matches(self) -> Iterator[tuple[Spelling, Destination]]:
        """Yield each indexed spelling with its destination."""
        for spellings in self._spellings_by_id.values():
            for spelling in spellings:
                if destination := self.find_destination(spelling):
                    yield spelling, destination

    def serialize_changes(self) -> dict[str, str]:
        """Return the JSON for the `spellings` column of each destination with a new spelling, keyed by its id."""
        return {
            destination_id: json.dumps(
                sorted(map(_get_stored_values, self._spellings_by_id[destination_id]), key=str), ensure_ascii=False
            )
            for destination_id in sorted(self._dirty_ids)
        }

    def _insert_entry(self, spelling: Spelling, destination: Destination) -> None:
        self._destinations_by_slugs[spelling.slugs][spelling.position] = destination
        self._spellings_by_id[destination.destination_id].append(spelling)


def _to_destinations(rows: pd.DataFrame) -> Iterator[Destination]:
    columns = ["destination_id", "destination", "stated_country", "country", "place"]
    for destination_id, name, stated_country, country, place_id in zip(
        *(tables.to_object_array(rows[column]) for column in columns), strict=True
    ):
        yield Destination(
            destination_id,
            name or destination_id,
            stated_country or country,
            unresolved_reason=None if place_id else places.UNKNOWN,
        )


def resolve_spellings(spellings: list[Spelling], spelling_index: SpellingIndex, report: Report) -> list[Destination]:
    """Return the destination of each of one file's `spellings`.

    New spellings are added to `spelling_index`, and warnings are recorded in `report`.
    """
    context = build_file_context(spellings, spelling_index)
    destinations = []
    for spelling in spellings:
        match = (
            context.match_name(spelling.name)
            if spelling.name and spelling.is_unqualified
            else Match(spelling.resolve_destination())
        )
        destination = (
            spelling_index.find_destination(spelling)
            or (match.destination.unresolved_reason and spelling_index.find_nearby_unresolved(spelling))
            or match.destination
        )
        if destination.unresolved_reason and destination.destination_id == match.destination.destination_id:
            # The name in this file may be the preferred spelling.
            destination = replace(destination, destination=match.destination.destination)
        if not spelling_index.find_destination(spelling):
            spelling_index.add_spelling(spelling, destination)
        _report_resolution(spelling, destination, match, report)
        destinations.append(destination)
    return destinations


def build_file_context(spellings: list[Spelling], spelling_index: SpellingIndex) -> FileContext:
    """Build the context that resolves the unqualified names among `spellings`.

    Its evidence is the other `spellings` and the prominent destinations in `spelling_index`.
    """
    names = sorted({spelling.name for spelling in spellings if spelling.name and spelling.is_unqualified})
    if not names:
        return FileContext()
    qualified_places = (spelling.resolve_destination() for spelling in spellings if not spelling.is_unqualified)
    return FileContext.from_names(names, qualified_places, spelling_index.iterate_prominent_destinations())


def _report_resolution(spelling: Spelling, destination: Destination, match: Match, report: Report) -> None:
    """Record in `report` if the `destination` of `spelling` is ambiguous, unresolved or different from `match`."""
    warning, matched_destination = match.warning, match.destination
    is_either_resolved = not (destination.unresolved_reason and matched_destination.unresolved_reason)
    if destination.destination_id != matched_destination.destination_id and is_either_resolved:
        alternative = (
            "remain unresolved"
            if matched_destination.unresolved_reason
            else f"be {format_place_label(matched_destination.destination, matched_destination.country)}"
        )
        warning = f"retained from a previous load; otherwise it would {alternative}"
    if warning:
        report.record_place_warning(spelling.label, destination.destination, destination.country, warning)
    elif destination.unresolved_reason and len(report.unresolved_destinations) < MAX_REPORTED_ITEMS:
        label = format_place_label(destination.destination, destination.country)
        report.unresolved_destinations[label] = matched_destination.unresolved_reason or destination.unresolved_reason

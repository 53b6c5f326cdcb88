"""Translation of a request's filters and the catalog's availability into masks of trips, departures and users."""

import calendar
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import consent, tables
from travelrec.arrow_tables import build_keys, from_frame, to_frame
from travelrec.data.dates import to_epoch_day
from travelrec.errors import NotFoundError, require
from travelrec.gazetteer import areas, places, synonyms
from travelrec.model.trained import Model
from travelrec.options import Filters, Level
from travelrec.serving.availability.departures import Departures
from travelrec.serving.availability.schedule import Inventory
from travelrec.serving.filtering import conditions
from travelrec.serving.filtering.reachability import OverlandReachability
from travelrec.serving.request import Request
from travelrec.stores.destination_lookup import LOOKUP_COLUMNS, DestinationLookup
from travelrec.stores.state import Aliases
from travelrec.text import map_unique, slugify

_PRICE_TOLERANCE = 0.005  # Half a cent.
_FILTER_CACHE_SIZE = 8
_MAX_SUGGESTION_CANDIDATES = 20_000


class Rule(NamedTuple):
    """One filtering step. Each mask is True for the trips or departures that pass the rule."""

    label: str  # Displayed in `why_short`.
    trip_mask: np.ndarray | None = None  # Applies only to unlisted trips if `departure_mask` is set too.
    departure_mask: np.ndarray | None = None


class ItemPartition(NamedTuple):
    """The items that are allowed for all users, and the trips of the other items, which need a per-user check."""

    is_allowed_for_all: np.ndarray  # (1, items)
    per_user_trips: np.ndarray  # Sorted by item.
    is_reachability_required: np.ndarray  # For each of `per_user_trips`.
    per_user_items: np.ndarray
    item_offsets: np.ndarray  # The offset of each of `per_user_items` in `per_user_trips`.


class CandidateFilter:
    """Evaluates filters and availability rules on the catalog of `model`, and caches the results."""

    def __init__(
        self,
        model: Model,
        departures: Departures,
        user_columns: Collection[str],
        unvisited_trip_ids: Collection[str],
        aliases: Aliases,
    ) -> None:
        catalog = model.catalog
        self._catalog, self._trips, self._aliases = catalog, catalog.trips, aliases
        self._departures, self._settings = departures, model.facts.settings
        self._metadata_columns = [*user_columns, *tables.get_metadata_columns(catalog.trips.columns)]
        self._is_listed = departures.build_trip_mask(slice(None), len(catalog.trips))
        self._is_stored = tables.select_known_columns(catalog.trips, ["withdrawn"])["withdrawn"].isna().to_numpy()
        self._is_visited = ~tables.is_in(catalog.trips["trip_id"], build_keys(unvisited_trip_ids))
        self._inventory_cache: dict[tuple, Inventory] = {}
        self.reachability = OverlandReachability(catalog)
        self.partition_items = lru_cache(_FILTER_CACHE_SIZE)(self._partition_items)

    def get_inventory(self, request: Request) -> Inventory:
        """Return the trips and departures that pass the rules of `request`. The result is cached."""
        key = request.filters, request.destination, self._settings.get_first_departure_date()
        if not (inventory := self._inventory_cache.get(key)):
            if len(self._inventory_cache) >= _FILTER_CACHE_SIZE:
                self._inventory_cache = {}
            masks = self.apply_rules(self.build_rules(request.filters, request.destination))
            inventory = self._inventory_cache[key] = Inventory(self._departures, *masks)
        return inventory

    def build_rules(self, filters: Filters, destination: int | None) -> list[Rule]:
        """Return the rules for `filters` in order. `destination`, if set, is the only allowed destination's index."""
        if destination is None:
            base_rule = Rule("leaving out what was only quoted or cancelled", self._is_visited)
        else:
            is_at_destination = self._catalog.destination_indices == destination
            is_visited = is_at_destination & self._is_visited & self._is_stored
            # An explicitly requested destination needs no visit, but its visited trips, if any, take precedence.
            base_rule = Rule("the destination", is_visited if is_visited.any() else is_at_destination)
        return [base_rule, *self._iterate_trip_rules(filters), *self._iterate_departure_rules(filters)]

    def apply_rules(self, rules: Iterable[Rule]) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks of the trips and departures that pass all `rules`.

        A listed trip passes only if at least one of its departures passes.
        """
        trip_mask, departure_mask = self._is_stored.copy(), np.ones(len(self._departures), bool)
        for rule in rules:
            if rule.departure_mask is not None:
                departure_mask &= rule.departure_mask
            if rule.trip_mask is not None:
                trip_mask &= rule.trip_mask if rule.departure_mask is None else rule.trip_mask | self._is_listed
        has_departure = self._departures.build_trip_mask(departure_mask, len(trip_mask))
        return trip_mask & (~self._is_listed | has_departure), departure_mask

    def select_users(self, users: pa.Table, request: Request) -> np.ndarray:
        """Return a mask of the rows of `users` that meet the user conditions and consent requirement of `request`."""
        is_selected = np.ones(len(users), bool)
        if not request.ignore_consent:
            is_selected &= consent.find_consenting_users(to_frame(users), request.consent_columns)
        for column, values in self._iterate_conditions(request.filters, is_user_condition=True):
            is_selected &= conditions.match_values(to_frame(users), column, values)
        return is_selected

    def describe_missing_rates(self, filters: Filters) -> str | None:
        """Return a warning if `filters` limit the price and a departure's currency has no exchange rate."""
        currencies = ", ".join(self._departures.currencies_without_rate)
        if not currencies or (filters.budget is None and filters.total is None):
            return None
        return (
            f"There is no exchange rate for {currencies}, so the budget and total filters exclude the departures with "
            "such prices. Set exchange rates with: travelrec train --rates"
        )

    def find_destination_index(self, name: str) -> int:
        """Return the catalog index of the destination `name`, an id or any spelling, or raise `NotFoundError`."""
        if (row := self.destination_lookup.find_row(name)) is None:
            raise _build_not_found_error("destination", name, self._catalog.destinations["destination"])
        return row

    @cached_property
    def destination_lookup(self) -> DestinationLookup:
        """The lookup of destinations by name. Its rows are the catalog's destination indices."""
        destinations = from_frame(tables.select_known_columns(self._catalog.destinations, LOOKUP_COLUMNS))
        return DestinationLookup(destinations.to_pylist(), self._aliases)

    def _partition_items(
        self, level: Level, is_transport_required: bool, all_users_mask: bytes, any_user_mask: bytes
    ) -> ItemPartition:
        """Partition the items of `level` by whether they need a per-user check.

        `all_users_mask` and `any_user_mask` mark the trips that are bookable for all users and for at least one user.
        Both are bytes, because cache keys must be hashable.
        """
        is_reachability_required = self.reachability.is_overland & (self._is_listed | is_transport_required)
        item_codes = self._catalog.facets[level].codes
        is_allowed = np.bincount(item_codes, np.frombuffer(all_users_mask, bool) & ~is_reachability_required) > 0
        trips = np.flatnonzero(np.frombuffer(any_user_mask, bool) & ~is_allowed[item_codes])
        trips = trips[item_codes[trips].argsort(kind="stable")]
        items, offsets = np.unique(item_codes[trips], return_index=True)
        return ItemPartition(is_allowed[None], trips, is_reachability_required[trips], items, offsets)

    def _iterate_trip_rules(self, filters: Filters) -> Iterator[Rule]:
        trips = self._trips
        if filters.catalog_only:
            require(
                trips["listed"].notna().any(),
                "catalog_only requires a catalog, but none is loaded. Load one with: travelrec load FILE --as catalog",
            )
            yield Rule("keeping to the catalog", trips["listed"].notna().to_numpy())
        if self._departures.has_stored_rows and not filters.include_unlisted:
            yield Rule("keeping to the catalog, unless unlisted trips are included,", self._is_listed)
        yield Rule("the catalog", self._is_sellable)
        values_by_column = {
            "country": filters.countries,
            "accommodation": filters.accommodations,
            "transport": filters.transports,
        }
        for column, values in values_by_column.items():
            if values:
                trip_mask = np.any([self._match_column_value(column, value) for value in values], axis=0)
                yield Rule(f"the {column} {' or '.join(values)}", trip_mask)
        yield from (Rule(f"excluding {name}", ~self._match_place(name)) for name in filters.exclude)
        yield from (Rule(f"the tag {tag}", conditions.match_tag(trips, tag)) for tag in filters.tags)
        for column, values in self._iterate_conditions(filters, is_user_condition=False):
            yield Rule(f"the condition {column}={' or '.join(values)}", conditions.match_values(trips, column, values))

    def _iterate_departure_rules(self, filters: Filters) -> Iterator[Rule]:
        """Yield the date, capacity and price rules of `filters`.

        For an unlisted trip, the month and price rules use the months and prices of the trip's bookings.
        """
        trips, departures = self._trips, self._departures
        party_sizes = filters.party or departures.party_sizes
        first_day = to_epoch_day(self._settings.get_first_departure_date())
        yield Rule("what has departed", departure_mask=~(departures.start_days < first_day))
        if month := filters.month_number:
            require(trips["months"].any(), f"month={month} requires dated bookings, but no booking has a date.")
            yield Rule(
                f"the month of {calendar.month_name[month]}",
                trip_mask=self._catalog.is_available_in_month(month),
                departure_mask=(departures.months == month) | (departures.months == 0),
            )
        yield Rule("what is sold out", departure_mask=departures.is_open & ~(departures.remaining_capacities < 1))
        yield Rule("the places left for the party", departure_mask=~(departures.remaining_capacities < party_sizes))
        if filters.budget is not None or filters.total is not None:
            has_prices = trips["price_level"].notna().any() or np.isfinite(departures.nightly_prices).any()
            require(
                has_prices,
                self.describe_missing_rates(filters) or "budget and total require prices, but no trip has a cost.",
            )
            yield Rule(
                f"the missing exchange rate for {', '.join(departures.currencies_without_rate)}",
                departure_mask=departures.has_rate,
            )
        if filters.budget is not None:
            yield Rule(
                f"the budget of {filters.budget:g} a night",
                trip_mask=trips["price_level"].to_numpy() <= filters.budget,
                departure_mask=departures.nightly_prices <= filters.budget,
            )
        if filters.total is not None:
            max_total = filters.total + _PRICE_TOLERANCE
            yield Rule(
                f"the total of {filters.total:g}",
                trip_mask=trips["cost"].to_numpy() * (filters.party or 1) <= max_total,
                departure_mask=departures.per_person_prices * party_sizes <= max_total,
            )

    def _iterate_conditions(self, filters: Filters, is_user_condition: bool) -> Iterator[tuple[str, Sequence[str]]]:
        """Yield (column, values) of the `filters.where` conditions: on users if `is_user_condition`, else on trips."""
        for name, values in filters.conditions.items():
            column = conditions.resolve_column(name, self._metadata_columns)
            if column.startswith("user_") == is_user_condition:
                yield column, values

    def _match_column_value(self, column: str, value: str) -> np.ndarray:
        """Return a mask of the trips whose `column`, a country, accommodation or transport, is any spelling of `value`.

        An unrecognized `value` raises `NotFoundError`.
        """
        is_match = (self._slugs[column] == slugify(value)).to_numpy()
        if is_match.any():
            return is_match
        if column == "country":
            if (region := places.resolve_place(value)).area and region.within:
                return self._match_place(value)
            country = areas.find_country(value)
            canonical_value = country.name if country else value
        else:
            country, canonical_value = None, synonyms.get_canonical_term(column, value)
        canonical_slug = slugify(canonical_value)
        is_match = (self._slugs[column] == canonical_slug).to_numpy()
        if not is_match.any() and not country and canonical_slug not in synonyms.CANONICAL_TERMS.get(column, {}):
            raise _build_not_found_error(column, value, self._trips[column].dropna().unique())
        return is_match

    def _match_place(self, name: str) -> np.ndarray:
        """Return a mask of the trips to the destination or area `name`, or to any destination inside that area.

        A gazetteer entry without trips gives an all-False mask. An unknown `name` raises `NotFoundError`.
        """
        rows, place = self.destination_lookup.find_rows(name), self.destination_lookup.resolve_place(name)
        if not rows and place.unresolved_reason:
            raise _build_not_found_error("destination", name, self._catalog.destinations["destination"])
        is_match = np.isin(self._catalog.destination_indices, rows)
        if place.area:
            is_match |= (" " + self._trips["within"] + " ").str.contains(f" {place.area} ", regex=False).to_numpy(bool)
            is_match |= (self._trips["country"] == place.destination).to_numpy()
        return is_match

    @cached_property
    def _is_sellable(self) -> np.ndarray:
        """A trip mask that is False for the unlisted trips to a destination that has scheduled departures."""
        destinations = self._catalog.destination_indices
        has_schedule = np.zeros(self._catalog.facets["destination"].size, bool)
        has_schedule[destinations[self._departures.trip_indices[self._departures.is_scheduled]]] = True
        return self._is_listed | ~has_schedule[destinations]

    @cached_property
    def _slugs(self) -> pd.DataFrame:
        return pd.DataFrame(
            {name: map_unique(self._trips[name], slugify) for name in (*tables.TRIP_COMPONENTS, "country")}
        )


def _build_not_found_error(column: str, value: str, known_values: Iterable[str]) -> NotFoundError:
    """Return the error for an unknown `value` of `column`, with its closest matches in `known_values`."""
    suggestions = get_close_matches(value.title(), [*dict.fromkeys(known_values)][:_MAX_SUGGESTION_CANDIDATES], 5)
    hint = f" Closest matches: {', '.join(suggestions)}." if suggestions else ""
    return NotFoundError(f"No trip has the {column} {value!r}.{hint}")

"""The trips that a model can recommend, their derived columns, and their groupings by facet."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from travelrec import tables
from travelrec.arrays import build_incidence_matrix
from travelrec.arrow_tables import encode_values, from_frame, to_records
from travelrec.data.attributes import Attribute, find_attributes
from travelrec.data.dataset import Dataset
from travelrec.data.dates import count_nights, get_month_indices, to_epoch_days
from travelrec.data.prices import CurrencyConverter
from travelrec.gazetteer.geometry import to_unit_vectors
from travelrec.options import Level
from travelrec.stores.refusals import PLACE_COLUMNS, PlaceIndex
from travelrec.text import format_place_name

_MONTH_BITS = 1 << np.arange(12)  # A set of months is stored as a bitmask.
MAX_DUPLICATE_IDS = 4  # Above this count, the destinations that resolve to one city are distinct, not duplicates.
GRID_CELL_DEGREES = 5  # Destinations in one cell of this latitude-longitude grid have the same `grid_cell`.
BOOKING_STATISTIC_COLUMNS = ["booked_cost", "booked_nightly", "booked_months", "season"]  # Aggregated per trip.
SEASONS = ("December to February", "March to May", "June to August", "September to November")


@dataclass(frozen=True)
class Facet:
    """A grouping of trips by a component, such as the destination, or by a metadata column."""

    codes: np.ndarray  # The group of each trip, or -1. Shape (trips,).
    size: int  # The number of groups.
    node_type: str  # The node type that the grouping column belongs to.


@dataclass(frozen=True)
class Catalog:
    """A model's trips and attributes. Codes are in order of first occurrence, so appending trips changes no code."""

    trips: pd.DataFrame
    attributes: list[Attribute]
    tags: list[Attribute] = field(default_factory=list)  # The multi-valued attributes.

    @classmethod
    def from_dataset(cls, dataset: Dataset, with_attributes: bool) -> Catalog:
        """Build the catalog of `dataset`. Attributes and tags are fitted only if `with_attributes` is set."""
        trips = _build_trip_table(dataset)
        attributes = find_attributes(dataset.users, trips) if with_attributes else []
        return cls(
            trips,
            [attribute for attribute in attributes if not attribute.separator],
            [attribute for attribute in attributes if attribute.separator],
        )

    def restrict_to_subset(self, subset: Dataset) -> Catalog:
        """Return the same trips and attributes, with the booking statistics computed from `subset` only."""
        return replace(self, trips=_build_trip_table(subset))

    @property
    def user_attributes(self) -> list[Attribute]:
        return [attribute for attribute in self.attributes if attribute.node_type == "user"]

    @cached_property
    def facets(self) -> dict[str, Facet]:
        """The facets by name: `trip`, each trip component, and the column of each non-user attribute."""
        facets = {"trip": Facet(np.arange(len(self.trips)), len(self.trips), "trip")}
        for component in tables.TRIP_COMPONENTS:
            codes, values = pd.factorize(self.trips[f"{component}_id"])
            facets[component] = Facet(codes, len(values), component)
        for attribute in self.attributes:
            if attribute.node_type != "user":
                facets[attribute.column] = Facet(
                    attribute.encode_values(self.trips), len(attribute.labels), attribute.node_type
                )
        return facets

    @cached_property
    def destination_indices(self) -> np.ndarray:
        """The destination index of each trip, shape (trips,)."""
        return self.facets["destination"].codes

    @cached_property
    def destination_trip_matrix(self) -> sparse.csr_array:
        """The incidence matrix of shape (destinations, trips)."""
        return build_incidence_matrix(
            self.destination_indices, np.arange(len(self.trips)), (self.facets["destination"].size, len(self.trips))
        )

    def get_item_trips(self, level: Level) -> np.ndarray:
        """Return the trip row that represents each item of `level`. A destination is represented by its first trip."""
        return self._first_trip_rows if level == "destination" else self.facets["trip"].codes

    @cached_property
    def _first_trip_rows(self) -> np.ndarray:
        return self.destination_trip_matrix.indices[self.destination_trip_matrix.indptr[:-1]]

    def reduce_by_destination(self, operation: np.ufunc, trip_values: np.ndarray) -> np.ndarray:
        """Reduce `trip_values` with `operation` from shape (rows, trips) to shape (rows, destinations)."""
        return operation.reduceat(
            trip_values[:, self.destination_trip_matrix.indices], self.destination_trip_matrix.indptr[:-1], axis=1
        )

    def get_node_trips(self, node_type: str) -> pd.DataFrame:
        """Return the first trip of each node of `node_type` (a trip component), ordered by node code."""
        codes, first_rows = np.unique(self.facets[node_type].codes, return_index=True)
        return self.trips.take(first_rows[codes >= 0])

    def find_trip_rows(self, trip_ids: pa.ChunkedArray) -> np.ndarray:
        """Return the row of each of `trip_ids`, or -1. Unlike `tables.find_indices`, this scans no catalog column."""
        return encode_values(trip_ids, lambda trip_id: self._row_by_trip_id.get(trip_id, -1))

    @cached_property
    def _row_by_trip_id(self) -> dict[str, int]:
        return {trip_id: row for row, trip_id in enumerate(self.trips["trip_id"].to_numpy(object).tolist())}

    def find_destination_indices(self, ids: pd.Series) -> np.ndarray:
        """Return the destination index for each of `ids`, or -1. An id is a destination id or a gazetteer place id."""
        id_table = tables.select_known_columns(self.destinations, ["destination_id", "place"])
        indices = tables.find_indices(ids, id_table["destination_id"])
        return np.where(indices >= 0, indices, tables.find_indices(ids, id_table["place"]))

    @cached_property
    def place_lookup(self) -> PlaceIndex:
        return PlaceIndex(to_records(from_frame(tables.select_known_columns(self.destinations, PLACE_COLUMNS))))

    def format_labels(self, trip_rows: np.ndarray, level: Level = "destination") -> list[str]:
        """Return a label for each of `trip_rows`: `Paris`, or `Paris (Hotel, Flight)` if `level` is `trip`."""
        names = self._destination_display_names[trip_rows].tolist()
        if level == "destination":
            return names
        component_pairs = zip(self.names["accommodation"][trip_rows], self.names["transport"][trip_rows], strict=True)
        suffixes = [", ".join(filter(None, pair)) for pair in component_pairs]
        return [f"{name} ({suffix})" if suffix else name for name, suffix in zip(names, suffixes, strict=True)]

    @cached_property
    def _destination_display_names(self) -> np.ndarray:
        names = self.names["destination"][self.get_item_trips("destination")]
        return np.array(list(map(format_place_name, names)), object)[self.destination_indices]

    def is_available_in_month(self, month: int) -> np.ndarray:
        """Return a mask of the trips that were booked or are listed for `month`, from 1 to 12."""
        return self.trips["months"].to_numpy(int) & _MONTH_BITS[month - 1] > 0

    @cached_property
    def destinations(self) -> pd.DataFrame:
        """The first trip of each destination, ordered by destination index."""
        return self.trips.take(self.get_item_trips("destination")).reset_index(drop=True)

    @cached_property
    def names(self) -> dict[str, np.ndarray]:
        """The component and country names by column, as object arrays of shape (trips,), with "" for null."""
        return {name: self.trips[name].fillna("").to_numpy(object) for name in (*tables.TRIP_COMPONENTS, "country")}

    @property
    def has_multiple_trips_per_destination(self) -> bool:
        """Whether any destination has several trips. Otherwise the two levels are equivalent."""
        return self.facets["destination"].size < len(self.trips)

    @cached_property
    def unit_vectors(self) -> np.ndarray:
        """The position of each trip on the unit sphere, shape (trips, 3)."""
        return to_unit_vectors(self.trips["latitude"], self.trips["longitude"])

    @cached_property
    def is_area(self) -> np.ndarray:
        """A mask of the trips whose destination is a country or a region."""
        return self.trips["area"].notna().to_numpy()

    @cached_property
    def containment_matrix(self) -> sparse.csr_array:
        """Shape (destinations, destinations): 1 at (i, j) if area j contains i, or if j is a later duplicate of i."""
        destinations = self.destinations
        areas = destinations["area"].dropna().reset_index(name="id")
        containing_area_ids = destinations["within"]
        containing_ids = (
            containing_area_ids.dropna().str.split(" ").explode() if len(areas) else containing_area_ids[:0]
        )
        pairs = containing_ids.astype("str").reset_index(name="id").merge(areas, on="id")
        return sparse.csr_array(self._build_pair_matrix(pairs) + sparse.triu(self.duplicate_matrix))

    @cached_property
    def duplicate_matrix(self) -> sparse.csr_array:
        """Shape (destinations, destinations): 1 for two distinct destinations with the same gazetteer place."""
        place_ids = tables.select_known_columns(self.destinations, ["place"])["place"].dropna().reset_index(name="id")
        place_ids = place_ids[place_ids.groupby("id")["id"].transform("size").between(2, MAX_DUPLICATE_IDS)]
        return self._build_pair_matrix(place_ids.merge(place_ids, on="id").query("index_x != index_y"))

    def _build_pair_matrix(self, pairs: pd.DataFrame) -> sparse.csr_array:
        """Return a (destinations, destinations) matrix with 1 at each (`index_x`, `index_y`) of `pairs`."""
        shape = (len(self.destinations), len(self.destinations))
        return build_incidence_matrix(pairs["index_x"].to_numpy(int), pairs["index_y"].to_numpy(int), shape)

    @cached_property
    def implied_visit_matrix(self) -> sparse.csr_array:
        """Shape (destinations, destinations): positive at (i, j) if a visit to i implies a visit to j."""
        return self.containment_matrix + self.duplicate_matrix


def _build_trip_table(dataset: Dataset) -> pd.DataFrame:
    """Return the trips of `dataset` with their median prices, booked months, peak season and derived columns."""
    visits, trip_count = dataset.visits, len(dataset.trips)

    def compute_trip_medians(visit_values: np.ndarray) -> np.ndarray:
        is_finite = np.isfinite(visit_values)
        medians = pd.Series(visit_values[is_finite]).groupby(visits.trip[is_finite]).median()
        return medians.reindex(range(trip_count)).to_numpy(float)

    dated_visits = visits.take(np.isfinite(visits.day))
    flat_indices = dated_visits.trip * 12 + get_month_indices(dated_visits.day)
    month_counts = np.bincount(flat_indices, minlength=12 * trip_count).reshape(trip_count, 12)
    season_counts = np.roll(month_counts, 1, axis=1).reshape(trip_count, len(SEASONS), -1).sum(axis=2)
    peak_seasons = np.where(month_counts.any(axis=1), season_counts.argmax(axis=1), -1)
    trips = dataset.trips.assign(
        booked_cost=compute_trip_medians(dataset.price),
        booked_nightly=compute_trip_medians(dataset.nightly_price),
        booked_months=(month_counts > 0) @ _MONTH_BITS,
        season=pd.array(SEASONS, dtype="str").take(peak_seasons, allow_fill=True),
    )
    return add_derived_columns(trips, dataset.currency_converter)


def add_derived_columns(trips: pd.DataFrame, currency_converter: CurrencyConverter) -> pd.DataFrame:
    """Add the price, month and grid columns to `trips`, which must have `BOOKING_STATISTIC_COLUMNS`.

    A listed price takes precedence over the booked median. Listed months are added to the booked months.
    """
    nights = np.nan_to_num(count_nights(trips), nan=1)
    listed_price, listed_nightly_price = currency_converter.compute_prices(trips, nights)
    nightly_price = pd.Series(listed_nightly_price, trips.index, float).fillna(trips["booked_nightly"])
    start_month = get_month_indices(to_epoch_days(tables.select_known_columns(trips, ["start_date"])["start_date"]))
    undated_month_bits = np.where(trips["listed"].notna(), _MONTH_BITS.sum(), 0)
    listed_month_bits = np.where(start_month < 0, undated_month_bits, _MONTH_BITS[start_month])
    grid_row, grid_column = (
        (trips[name] // GRID_CELL_DEGREES).astype("Int64").astype("str") for name in ("latitude", "longitude")
    )
    return trips.assign(
        cost=pd.Series(listed_price, trips.index, float).fillna(trips["booked_cost"]),
        price_level=nightly_price,
        local_price_level=nightly_price.groupby(trips["destination_id"]).transform("median"),
        months=trips["booked_months"].fillna(0).astype(int) | listed_month_bits,
        grid_cell=(grid_row + "n" + grid_column + "e").str.replace("-", "m"),
    )

"""Reads a store into arrays for training. External ids appear only in the tables; the arrays contain row indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import tables
from travelrec.arrays import concatenate_fields, find_first_occurrences
from travelrec.data.dates import count_nights, infer_reference_day, to_epoch_day, to_epoch_days
from travelrec.data.prices import CurrencyConverter
from travelrec.errors import require
from travelrec.progress import Progress, ignore_progress
from travelrec.settings import Settings
from travelrec.stores import export
from travelrec.stores.base import Store

VISIT_COLUMNS = [
    "user_id",
    "trip_id",
    "start_date",
    "end_date",
    "duration",
    "booking_date",
    "rating",
    "cancelled",
    "interest",
]
# As fractions of the rating scale: a rating of 2 out of 5 has weight 0, and 3 out of 5 has weight 1.
ZERO_WEIGHT_RATING, FULL_WEIGHT_RATING = 0.4, 0.6
RATING_SCALES = (1, 5, 10, 100)
RATING_SCALE_QUANTILE = 0.9  # The inferred scale is at least this quantile of the ratings.


def infer_rating_scale(ratings: np.ndarray) -> float:
    """Return the maximum of the scale of `ratings`. High outliers are ignored, so they do not reduce the weights."""
    quantile = np.quantile(ratings, RATING_SCALE_QUANTILE, method="lower") if len(ratings) else 5
    return float(next((scale for scale in RATING_SCALES if quantile <= scale), quantile))


@dataclass(frozen=True)
class Visits:
    """The bookings without a `cancelled` or `interest` flag, sorted by user and date, as arrays of shape (visits,)."""

    user: np.ndarray  # The user's row.
    trip: np.ndarray  # The trip's row.
    day: np.ndarray  # The start date in epoch days, or NaN.
    rating: np.ndarray
    nights: np.ndarray
    booking_day: np.ndarray  # The booking date in epoch days, or NaN.

    @classmethod
    def from_trips(cls, user_rows: np.ndarray, trip_rows: np.ndarray, day: float) -> Visits:
        """Build visits of `user_rows` to `trip_rows` on `day`, with NaN in all other fields."""
        visit_count = len(user_rows)
        nan_values = np.full(visit_count, np.nan, np.float32)
        return cls(
            user_rows, trip_rows, np.full(visit_count, float(day)), nan_values, nan_values, np.full(visit_count, np.nan)
        )

    @property
    def first_known_day(self) -> np.ndarray:
        """The first day on which each visit is known to have been booked: the earlier of `booking_day` and `day`."""
        return np.fmin(self.booking_day, self.day)

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: np.ndarray) -> Self:
        """Return the visits that `rows`, an index array or a mask, selects."""
        return type(self)(*[values[rows] for values in vars(self).values()])

    @classmethod
    def from_bookings(
        cls, bookings: pd.DataFrame | pa.Table, user_ids: pd.Series | pa.Array, trip_rows: np.ndarray
    ) -> tuple[Visits, np.ndarray]:
        """Return the visits in the stored `bookings`, which have `VISIT_COLUMNS`, and the booking row of each visit.

        `user` indexes `user_ids`. `trip_rows` has the row of each booking's trip, or -1. Undated visits sort first.
        """
        user_rows = tables.find_indices(bookings["user_id"], user_ids)
        days, ratings = to_epoch_days(bookings["start_date"]), bookings["rating"].to_numpy().astype(np.float32)
        visits = cls(
            user_rows,
            trip_rows,
            days,
            ratings,
            count_nights(bookings, days).astype(np.float32),
            to_epoch_days(bookings["booking_date"]),
        )
        rows = (tables.is_visit(bookings) & (trip_rows >= 0)).nonzero()[0]
        rows = rows[np.lexsort((~np.isnan(visits.day[rows]), user_rows[rows]))]
        return visits.take(rows), rows

    def compute_pair_ids(self, items: np.ndarray) -> np.ndarray:
        """Return a zero-based id for the (user, item) pair of each visit. `items` has the item of each visit."""
        return np.unique(self._compute_pair_keys(items), return_inverse=True)[1]

    def is_first_visit(self, items: np.ndarray) -> np.ndarray:
        """Return a mask of the first visit of each (user, item) pair. `items` has the item of each visit."""
        is_first = np.zeros(len(self), bool)
        is_first[find_first_occurrences(self._compute_pair_keys(items))] = True
        return is_first

    def _compute_pair_keys(self, items: np.ndarray) -> np.ndarray:
        return self.user.astype(np.int64) * (int(items.max(initial=0)) + 1) + items

    def compute_rating_weights(self, rating_scale: float) -> np.ndarray:
        """Return each visit's weight, from 0 for a low rating on `rating_scale` to 1 for a high or missing rating."""
        rating_excess = self.rating / rating_scale - ZERO_WEIGHT_RATING - 1e-6
        return np.fmin(1, np.maximum(0, rating_excess / (FULL_WEIGHT_RATING - ZERO_WEIGHT_RATING)))


@dataclass(frozen=True)
class Dataset:
    """A snapshot of a store's users, trips and visits."""

    users: pd.DataFrame  # Sorted by id.
    trips: pd.DataFrame  # Sorted by id, with the columns of their components.
    visits: Visits
    price: np.ndarray  # Per person, shape (visits,).
    nightly_price: np.ndarray  # Per person and night, shape (visits,).
    is_companion: np.ndarray  # Whether a user with a lower row has the same booking, shape (visits,).
    currency_converter: CurrencyConverter
    today: float  # The reference day, or 0 without dates.
    version: str = ""
    notes: tuple[str, ...] = ()
    superset: Dataset | None = None  # The input of `select_visits`, from which the cached properties are computed.
    visit_metadata: pd.DataFrame | None = None  # The metadata columns of each visit's booking. For evaluation only.

    @cached_property
    def rating_scale(self) -> float:
        ratings = (self.superset or self).visits.rating
        return infer_rating_scale(ratings[np.isfinite(ratings)])

    @cached_property
    def has_ratings(self) -> bool:
        return bool(((self.superset or self).visits.rating <= self.rating_scale).any())

    @cached_property
    def is_dated(self) -> bool:
        """Whether more than half of the visits have a date."""
        return bool(np.isfinite((self.superset or self).visits.day).mean() > 0.5)

    @cached_property
    def has_time_of_day(self) -> bool:
        """Whether more than half of the visits have a time of day."""
        return bool(((self.superset or self).visits.day % 1 > 0).mean() > 0.5)

    def deduplicate_parties(self) -> Dataset:
        """Return the dataset without the companions' visits. All users and trips keep their rows."""
        if not self.is_companion.any():
            return self
        is_lead = ~self.is_companion
        visit_arrays = {name: getattr(self, name)[is_lead] for name in ("price", "nightly_price", "is_companion")}
        return replace(self, visits=self.visits.take(is_lead), visit_metadata=None, **visit_arrays)

    def select_visits(self, is_selected: np.ndarray, today: float) -> Dataset:
        """Return the visits that the mask `is_selected` selects, and their users. All trips keep their rows."""
        visits = self.visits.take(is_selected)
        has_visits = np.bincount(visits.user, minlength=len(self.users)) > 0
        return replace(
            self,
            users=self.users[has_visits].reset_index(drop=True),
            visits=replace(visits, user=(np.cumsum(has_visits, dtype=np.int32) - 1)[visits.user]),
            price=self.price[is_selected],
            nightly_price=self.nightly_price[is_selected],
            is_companion=self.is_companion[is_selected],
            today=today,
            superset=self.superset or self,
            visit_metadata=None,
        )

    def find_known_trips(self) -> np.ndarray:
        """Return a mask of the trips that are visited or listed."""
        return (np.bincount(self.visits.trip, minlength=len(self.trips)) > 0) | self.trips["listed"].notna().to_numpy()

    def filter_visits(self, is_selected: np.ndarray, today: float) -> Dataset:
        """Return the dataset as if only the visits that the mask `is_selected` selects had been loaded.

        Users and unlisted trips without a selected visit are dropped.
        """
        subset = self.select_visits(is_selected, today)
        is_known = subset.find_known_trips()
        visits = replace(subset.visits, trip=(np.cumsum(is_known, dtype=np.int32) - 1)[subset.visits.trip])
        return replace(subset, trips=self.trips[is_known].reset_index(drop=True), visits=visits, superset=None)


def list_user_columns(store: Store) -> list[str]:
    """Return the user columns of `store` that a model reads: the id, the metadata and the home location."""
    columns = store.get_state().columns.get("users", [])
    return ["user_id", *tables.get_metadata_columns(columns), *(name for name in columns if name.startswith("home_"))]


def read_trips(store: Store) -> pd.DataFrame:
    """Return the trips of `store` with the columns of their components, sorted by `trip_id`."""
    trips = _apply_explicit_ids(export.read_trips_with_components(store), store.read_frame("destinations"))
    required_columns = ["listed", *tables.TRIP_COMPONENTS, "country", "latitude", "longitude", "area", "within", "fame"]
    trips = tables.add_missing_columns(trips, required_columns)
    trips["destination"] = trips["destination"].fillna(trips["destination_id"])
    return trips.sort_values("trip_id", ignore_index=True)


def _apply_explicit_ids(trips: pd.DataFrame, destinations: pd.DataFrame) -> pd.DataFrame:
    """Reassign `trips` from a destination loaded by name to the matching row of `destinations` with an explicit id.

    This applies when one table refers to a gazetteer place by name only, and another table gives it an id.
    """
    if "place" not in destinations:
        return trips
    has_explicit_id = destinations["place"] != destinations["destination_id"]
    replacements = destinations[has_explicit_id].drop_duplicates("place", keep=False)
    rows = tables.find_indices(trips["destination_id"], replacements["place"])
    for name in replacements.columns.drop(["listed", "spellings"], errors="ignore") if (rows >= 0).any() else ():
        trips[name] = pd.Series(replacements[name].array.take(rows, allow_fill=True), trips.index).fillna(trips[name])
    return trips


def read_dataset(
    store: Store, settings: Settings, progress: Progress = ignore_progress, with_visit_metadata: bool = False
) -> Dataset:
    """Read a consistent snapshot of `store`. Raise `BadInputError` if it has no visits."""
    return store.read_snapshot(lambda: _build_dataset(store, settings, progress, with_visit_metadata))


def _build_dataset(store: Store, settings: Settings, progress: Progress, with_visit_metadata: bool) -> Dataset:
    state, trips, user_count = store.get_state(), read_trips(store), store.get_row_counts()["users"]
    booking_columns = state.columns.get("bookings", [])
    pricing_columns = [name for name in tables.PRICING_COLUMNS if name in booking_columns]
    has_costs = any(name.endswith("_cost") for name in pricing_columns)
    metadata_columns = tables.get_metadata_columns(booking_columns) if with_visit_metadata else []
    columns = [*VISIT_COLUMNS, "booking_id", *(pricing_columns if has_costs else ()), *metadata_columns]
    user_blocks, visit_blocks, cost_blocks, booking_id_blocks, metadata_blocks = [], [], [], [], []
    user_offset = 0
    for user_block, bookings in store.iterate_user_blocks(list_user_columns(store), columns):
        progress("Reading the store", user_offset, user_count)
        visits, rows = Visits.from_bookings(
            bookings, user_block["user_id"], tables.find_indices(bookings["trip_id"], trips["trip_id"])
        )
        visit_blocks.append(replace(visits, user=visits.user + user_offset))
        booking_id_blocks.append(bookings["booking_id"].array.take(rows))
        if metadata_columns:
            metadata_blocks.append(bookings[metadata_columns].take(rows))
        if has_costs:
            cost_blocks.append(bookings[pricing_columns].take(rows).assign(nights=visits.nights))
        user_blocks.append(user_block.drop(columns="bookings"))
        user_offset += len(user_block)
    require(
        sum(map(len, visit_blocks)),
        "The store has no bookings to train on, excluding cancelled and interest-only rows. "
        "Load bookings with: travelrec load FILE",
    )
    visits = concatenate_fields(visit_blocks)
    currency_converter, notes = _build_currency_converter([*cost_blocks, trips], settings)
    price, nightly_price = _compute_visit_prices(cost_blocks, currency_converter, len(visits))
    is_companion = _find_companions(pd.concat(map(pd.Series, booking_id_blocks), ignore_index=True), visits)
    today = to_epoch_day(settings.as_of) if settings.as_of else infer_reference_day(visits.first_known_day)
    users = pd.concat(user_blocks, ignore_index=True)
    visit_metadata = _concat_metadata(store, metadata_blocks, users, trips, visits) if metadata_blocks else None
    return Dataset(
        users,
        trips,
        visits,
        price,
        nightly_price,
        is_companion,
        currency_converter,
        today,
        state.version,
        notes,
        visit_metadata=visit_metadata,
    )


def _concat_metadata(
    store: Store, blocks: list[pd.DataFrame], users: pd.DataFrame, trips: pd.DataFrame, visits: Visits
) -> pd.DataFrame:
    """Concatenate the metadata `blocks`, with nulls for each listed node, whose own table takes precedence."""
    metadata = pd.concat(blocks, ignore_index=True)
    for node_type in tables.NODE_TYPES:
        if columns := tables.get_metadata_columns(metadata.columns, node_type):
            key, listed_nodes = f"{node_type}_id", store.read_frame(f"{node_type}s", columns=["listed"]).dropna()
            nodes, rows = (users, visits.user) if node_type == "user" else (trips, visits.trip)
            metadata.loc[tables.is_in(nodes[key], listed_nodes[key])[rows], columns] = None
    return metadata


def _find_companions(booking_ids: pd.Series, visits: Visits) -> np.ndarray:
    """Return a mask of the `visits` for which a user with a lower row has the same booking id, trip and day."""
    is_companion = np.zeros(len(visits), bool)
    if booking_ids.count():
        rows = np.flatnonzero(booking_ids.notna() & booking_ids.duplicated(keep=False))
        keys = pd.DataFrame({"id": booking_ids.array.take(rows), "trip": visits.trip[rows], "day": visits.day[rows]})
        lead_users = pd.Series(visits.user[rows]).groupby(tables.assign_group_ids(keys)).transform("min")
        is_companion[rows] = visits.user[rows] != lead_users
    return is_companion


def _build_currency_converter(
    cost_tables: Sequence[pd.DataFrame], settings: Settings
) -> tuple[CurrencyConverter, tuple[str, ...]]:
    """Return the converter for `settings`, and a note if a currency in `cost_tables` has no exchange rate.

    The target currency defaults to the most frequent currency in `cost_tables`.
    """
    columns = [table[name] for table in cost_tables for name in ("currency", "transport_currency") if name in table]
    column_counts = [pd.Series(dtype=int), *(column.value_counts() for column in columns)]
    currency_counts = pd.concat(column_counts).groupby(level=0).sum()
    currency = settings.currency or (currency_counts.idxmax() if len(currency_counts) else None)
    converter = CurrencyConverter(currency, settings.rates)
    if missing_currencies := ", ".join(converter.find_missing_rates(currency_counts.index.to_series())):
        note = (
            f"Costs in {missing_currencies} are excluded from prices, which are in {currency}. "
            "Set exchange rates with --rates."
        )
        return converter, (note,)
    return converter, ()


def _compute_visit_prices(
    cost_blocks: Sequence[pd.DataFrame], currency_converter: CurrencyConverter, visit_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the prices per person, and per person and night, in `cost_blocks`. Each has shape (`visit_count`,)."""
    if not cost_blocks:
        nan_values = np.broadcast_to(np.float32("nan"), visit_count)
        return nan_values, nan_values
    # If no booking has a duration, each cost is assumed to be for one night.
    default_nights = np.nan if any(block["nights"].notna().any() for block in cost_blocks) else 1
    price_pairs = (
        currency_converter.compute_prices(block, block["nights"].fillna(default_nights).to_numpy())
        for block in cost_blocks
    )
    prices, nightly_prices = zip(*price_pairs, strict=True)
    return np.concatenate(prices), np.concatenate(nightly_prices)

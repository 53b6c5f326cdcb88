"""The catalog's departures as arrays, and their columns in a recommendation list."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import tables
from travelrec.arrow_tables import Column, from_frame
from travelrec.data import dates
from travelrec.data.prices import CurrencyConverter
from travelrec.model.trained import Model

NO_DEPARTURE = -1  # The index of a missing departure.


class Departures:
    """Parallel arrays with one entry per departure, sorted by trip. An undated departure is available on any day."""

    def __init__(self, stored_rows: pd.DataFrame, trips: pd.DataFrame, converter: CurrencyConverter) -> None:
        """Index the departures `stored_rows` by the rows of `trips`.

        A listed trip without a stored departure, as after a format upgrade, gets a departure from its row in `trips`.
        """
        is_listed = tables.select_known_columns(trips, ["listed"])["listed"].notna()
        implicit_rows = trips[is_listed & ~tables.is_in(trips["trip_id"], stored_rows["trip_id"])]
        rows = tables.concat_frames(
            [tables.select_known_columns(table, tables.DEPARTURE_COLUMNS) for table in (stored_rows, implicit_rows)]
        )
        trip_indices = tables.find_indices(rows["trip_id"], trips["trip_id"])
        order = np.argsort(trip_indices, kind="stable")[np.count_nonzero(trip_indices < 0) :]
        self._rows, self._converter = rows.take(order).reset_index(drop=True), converter
        self.trip_indices = trip_indices[order]
        self.start_days = np.floor(dates.to_epoch_days(self._rows["start_date"]))
        self.months = dates.get_month_indices(self.start_days) + 1  # From 1 to 12, or 0 without a date.
        self.is_scheduled = (order < len(stored_rows)) & np.isfinite(self.start_days)
        self.night_counts = dates.count_nights(self._rows)
        self.end_days = self.start_days + np.nan_to_num(self.night_counts)
        self.per_person_prices, self.nightly_prices = converter.compute_prices(
            self._rows, np.nan_to_num(self.night_counts, nan=1)
        )
        self.has_stored_rows = len(stored_rows) > 0
        has_cost = self._rows[["accommodation_cost", "transport_cost"]].notna().any(axis=1).to_numpy()
        # If no departure of a trip has a cost, the price comes from the trip's bookings.
        is_unpriced = ~self.build_trip_mask(has_cost, len(trips))[self.trip_indices]
        self.nightly_prices[is_unpriced] = trips["booked_nightly"].to_numpy()[self.trip_indices[is_unpriced]]
        currencies = self._rows[["currency", "transport_currency"]]
        self.currencies_without_rate = converter.find_missing_rates(
            pd.concat(column for _, column in currencies[has_cost].items())
        )
        self.has_rate = ~(currencies.isin(self.currencies_without_rate).any(axis=1).to_numpy() & has_cost)
        # The number of people that each departure's price covers.
        self.party_sizes = np.fmax(self._rows["party_size"].to_numpy(), 1)
        self.remaining_capacities = self._rows["places_left"].to_numpy()
        self.is_open = self._rows["closed"].isna().to_numpy()

    @classmethod
    def from_model(cls, model: Model) -> Departures:
        """Return one departure per listed trip of `model`, without reading the store."""
        empty_rows = pd.DataFrame({"trip_id": pd.array([], dtype="str")})
        return cls(empty_rows, model.catalog.trips, model.facts.currency_converter)

    def __len__(self) -> int:
        return len(self.trip_indices)

    def build_trip_mask(self, selection: np.ndarray | slice, trip_count: int) -> np.ndarray:
        """Return a mask, of shape (`trip_count`,), of the trips that have a departure in `selection`."""
        has_departure = np.zeros(trip_count, bool)
        has_departure[self.trip_indices[selection]] = True
        return has_departure

    def get_start_days(self, indices: np.ndarray) -> np.ndarray:
        """Return the start day of each departure in `indices`, or NaN for `NO_DEPARTURE`."""
        return _gather_values(self.start_days, indices)

    def get_nightly_prices(self, indices: np.ndarray, default_prices: np.ndarray) -> np.ndarray:
        """Return the price per person and night of each of `indices`, or `default_prices` for `NO_DEPARTURE`."""
        return np.where(indices == NO_DEPARTURE, default_prices, _gather_values(self.nightly_prices, indices))

    def get_columns(self, indices: np.ndarray, party: int | None) -> dict[str, Column]:
        """Return the list columns of the departures at `indices`. The price is scaled to `party`, if set."""
        offers = self._offer_table.take(pa.array(indices, mask=indices == NO_DEPARTURE))
        offer_party_sizes = offers["party_size"].to_numpy()
        party_sizes = np.where(indices == NO_DEPARTURE, np.nan, party) if party else offer_party_sizes
        prices = (offers["price"].to_numpy() * (party_sizes / offer_party_sizes)).round(2)
        columns = dict(zip(offers.column_names, offers.columns, strict=True))
        return columns | {"party_size": party_sizes, "price": prices}

    @cached_property
    def _offer_table(self) -> pa.Table:
        """`tables.OFFER_COLUMNS` and `party_size`. A price is converted only if its departure has two currencies."""
        rows = self._rows
        raw_prices = rows[["accommodation_cost", "transport_cost"]].sum(axis=1, min_count=1)
        has_two_currencies = rows["transport_currency"].notna()
        prices = raw_prices.mask(has_two_currencies, self.per_person_prices * self.party_sizes).where(raw_prices > 0)
        is_in_base_currency = has_two_currencies | rows["currency"].isna()
        currencies = rows["currency"].mask(is_in_base_currency, self._converter.currency).where(prices.notna())
        offers = rows.assign(price=prices, currency=currencies, nights=self.night_counts, party_size=self.party_sizes)
        return from_frame(offers[[*tables.OFFER_COLUMNS, "party_size"]])


def _gather_values(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `values[indices]`, with NaN for `NO_DEPARTURE`."""
    return np.where(indices == NO_DEPARTURE, np.nan, values[indices]) if len(values) else np.full(len(indices), np.nan)

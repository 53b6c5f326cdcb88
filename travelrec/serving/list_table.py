"""Construction of the result table: one row per recommendation, with its user, trip and departure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from travelrec import tables
from travelrec.arrays import concatenate_fields
from travelrec.arrow_tables import Column, build_column, build_frame, concat_tables, from_frame, select_columns
from travelrec.data.catalog import Catalog
from travelrec.serving.availability.departures import Departures
from travelrec.serving.request import Request

_COMPONENT_ID_COLUMNS = [f"{component}_id" for component in tables.TRIP_COMPONENTS]
_TRIP_COLUMNS = [*tables.TRIP_COMPONENTS, *_COMPONENT_ID_COLUMNS, "country", "trip_id", "cost", "price_level"]
_TRANSPORT_COLUMNS = ["transport", "transport_id", "cost", "price_level"]


@dataclass(frozen=True)
class RecommendationArrays:
    """Parallel arrays with one entry per recommendation."""

    user: np.ndarray  # A row index into the batch's table.
    rank: np.ndarray
    trip: np.ndarray
    departure: np.ndarray
    is_reachable: np.ndarray  # By the trip's own transport.
    score: np.ndarray
    confidence: np.ndarray
    choice_probability: np.ndarray
    reason: np.ndarray


_EMPTY_ARRAYS = RecommendationArrays(
    *(np.empty(0, dtype) for dtype in (int, int, int, int, bool, float, float, float, object))
)


class TableBuilder:
    """Joins recommendations with the catalog. A trip that its user cannot reach gets null transport and prices."""

    def __init__(self, catalog: Catalog, departures: Departures) -> None:
        self._catalog, self._departures = catalog, departures
        self._trips = from_frame(catalog.trips[_TRIP_COLUMNS])

    def build_table(self, users: pa.Table, blocks: list[RecommendationArrays], request: Request) -> pd.DataFrame:
        """Return the concatenated `blocks` as a table with the columns of `request.list_columns`."""
        arrays = concatenate_fields(blocks or [_EMPTY_ARRAYS])
        column_names = request.list_columns("when" in users.column_names)
        trips = self._trips if arrays.is_reachable.all() else self._trips_with_null_transport_variants
        joined_tables = [
            trips.take(arrays.trip + len(self._trips) * ~arrays.is_reachable),
            select_columns(users, ["user_id", "user_name", "when"]).take(arrays.user),
        ]
        columns: dict[str, Column] = {
            **{name: table[name] for table in joined_tables for name in table.column_names},
            **{name: getattr(arrays, name) for name in ("rank", "score", "confidence", "choice_probability")},
            **self._departures.get_columns(arrays.departure, request.filters.party),
            "reason": build_column("reason", arrays.reason.tolist()),
        }
        if "nightly_cost" in column_names:
            nightly_costs = self._departures.get_nightly_prices(arrays.departure, np.asarray(columns["price_level"]))
            columns["nightly_cost"] = np.where(arrays.is_reachable, nightly_costs, np.nan)
        return build_frame({name: columns[name] for name in column_names})

    @cached_property
    def _trips_with_null_transport_variants(self) -> pa.Table:
        """All trips, followed by a copy of each in which `_TRANSPORT_COLUMNS` are null."""
        variants = tables.select_known_columns(
            self._catalog.trips[_TRIP_COLUMNS].drop(columns=_TRANSPORT_COLUMNS), _TRIP_COLUMNS
        )
        variants["trip_id"] = tables.build_trip_ids(*(variants[name] for name in _COMPONENT_ID_COLUMNS))
        return concat_tables([self._trips, from_frame(variants)]).combine_chunks()

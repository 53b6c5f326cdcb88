"""Reachability of overland trips from a user's home, by distance, landmass and booking history."""

from functools import cached_property

import numpy as np
import pandas as pd

from travelrec.data.catalog import Catalog
from travelrec.gazetteer import synonyms
from travelrec.gazetteer.geometry import EARTH_RADIUS_KM, get_landmass_ids
from travelrec.ranking.batch import UserBatch

# Maximum overland distances from the centroid of the user's home area.
MAX_INTERNATIONAL_KM = 1200
MAX_DOMESTIC_KM = 3000
# The minimum overland trip count to a country for a user to count as resident near that country. Those trips must
# also be a majority of the user's trips.
MIN_RESIDENT_TRIP_COUNT = 2
_UNMATCHED_COUNTRY_CODE = -2  # Differs from every trip's country code, including -1 for a missing country.


class OverlandReachability:
    """Decides whether a user can reach a trip of `catalog` by the trip's own transport."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.is_overland = catalog.trips["transport_id"].isin(synonyms.OVERLAND_TRANSPORTS).to_numpy()  # (trips,)

    def is_reachable(self, users: UserBatch, rows: np.ndarray, trips: np.ndarray) -> np.ndarray:
        """Return a mask that is False where an overland trip is known to be too far from the user's home.

        `rows` index `users` and broadcast with `trips`. An earlier overland trip to the same country raises the limit
        to `MAX_DOMESTIC_KM`. Beyond that limit, the user must count as resident by `MIN_RESIDENT_TRIP_COUNT`.
        """
        if not self.is_overland[trips].any():
            return np.ones(np.broadcast_shapes(rows.shape, trips.shape), bool)
        countries, codes_by_name, landmasses = self._trip_geography
        home_codes = [codes_by_name.get(name, _UNMATCHED_COUNTRY_CODE) for name in users.home_country]
        home_countries = np.array(home_codes, int)[rows]
        home_landmasses = np.array([get_landmass_ids().get(name, -1) for name in users.home_country], int)[rows]
        cosines = np.vecdot(users.home[rows], self._catalog.unit_vectors[trips])

        def is_farther_than(distance_km: float) -> np.ndarray:  # False where a position is NaN.
            return cosines < np.cos(distance_km / EARTH_RADIUS_KM)

        is_in_domestic_range = (home_countries == countries[trips]) & ~is_farther_than(MAX_DOMESTIC_KM)
        is_same_landmass = (home_landmasses == landmasses[trips]) | (landmasses[trips] < 0)
        is_in_international_range = is_same_landmass & ~is_farther_than(MAX_INTERNATIONAL_KM)
        overland_counts = self._count_overland_visits(users)[rows, countries[trips]]
        is_in_repeat_range = (overland_counts > 0) & (cosines >= np.cos(MAX_DOMESTIC_KM / EARTH_RADIUS_KM))
        is_resident = (overland_counts >= MIN_RESIDENT_TRIP_COUNT) & (
            2 * overland_counts > np.diff(users.offsets)[rows]
        )
        is_exempt = ~self.is_overland[trips] | (home_landmasses < 0)
        return is_exempt | is_in_domestic_range | is_in_international_range | is_in_repeat_range | is_resident

    def _count_overland_visits(self, users: UserBatch) -> np.ndarray:
        """Return the overland visit counts of `users`, of shape (users, countries + 1). The column of code -1 is 0."""
        countries, codes_by_name, _ = self._trip_geography
        visit_countries = np.where(self.is_overland[users.visits.trip], countries[users.visits.trip], -1)
        is_counted = visit_countries >= 0
        counts = np.zeros((len(users), len(codes_by_name) + 1), np.int32)
        np.add.at(counts, (users.visits.user[is_counted], visit_countries[is_counted]), 1)
        return counts

    @cached_property
    def _trip_geography(self) -> tuple[np.ndarray, dict[str, int], np.ndarray]:
        """Each trip's country code, the country codes by name, and each trip's landmass id. -1 if unknown."""
        codes, names = pd.factorize(self._catalog.trips["country"])
        landmasses = np.array([*(get_landmass_ids().get(name, -1) for name in names), -1])[codes]
        return codes, {name: code for code, name in enumerate(names)}, landmasses

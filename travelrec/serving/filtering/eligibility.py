"""Per-user eligibility of trips and items: the request's inventory, restricted by dates and reachability."""

import numpy as np

from travelrec.ranking.batch import UserBatch
from travelrec.ranking.scorer import Scorer
from travelrec.serving.availability.departures import NO_DEPARTURE
from travelrec.serving.availability.schedule import Inventory, Schedule
from travelrec.serving.filtering.rules import CandidateFilter
from travelrec.serving.request import Request
from travelrec.serving.target_date import build_departure_windows


class Eligibility:
    """The trips, departures and items of `inventory` that each of `users` may be offered."""

    def __init__(
        self, candidate_filter: CandidateFilter, inventory: Inventory, users: UserBatch, request: Request
    ) -> None:
        self._filter, self._users, self._request = candidate_filter, users, request
        self._schedule = (
            Schedule(inventory, users, build_departure_windows(users, request)) if len(inventory.departures) else None
        )
        # (users, trips), or (1, trips) if all users share one row.
        self._bookable_mask = (
            inventory.trip_mask & self._schedule.build_bookable_mask() if self._schedule else inventory.trip_mask[None]
        )

    def is_bookable(self, rows: np.ndarray, trips: np.ndarray) -> np.ndarray:
        """Return, for each pair of user `rows` and `trips`, whether the trip passes the rules and the user's dates."""
        return self._bookable_mask[rows if len(self._bookable_mask) > 1 else 0, trips]

    def select_departures(self, rows: np.ndarray, trips: np.ndarray) -> np.ndarray:
        """Return the best departure's index, or `NO_DEPARTURE`, for each pair of user `rows` and `trips`."""
        return self._schedule.select_departures(rows, trips) if self._schedule else np.full(len(rows), NO_DEPARTURE)

    def build_item_mask(self, scorer: Scorer) -> np.ndarray | None:
        """Return the mask of the allowed items of `scorer`, or None if all are allowed.

        The mask's shape is (users, items), or (1, items) if all users share one row.
        """
        request, filters, user_count = self._request, self._request.filters, len(self._users)
        # A destination whose booked transport is infeasible for a user stays eligible, with a null transport, unless
        # the request depends on the transport or its price, or the transport is part of a listed trip.
        is_transport_required = bool(
            request.level == "trip" or filters.transports or filters.budget is not None or filters.total is not None
        )
        all_users_mask, any_user_mask = self._bookable_mask.all(axis=0), self._bookable_mask.any(axis=0)
        partition = self._filter.partition_items(
            request.level, is_transport_required, all_users_mask.tobytes(), any_user_mask.tobytes()
        )
        is_allowed = partition.is_allowed_for_all
        if len(trips := partition.per_user_trips):
            is_feasible = np.broadcast_to(self._bookable_mask[:, trips], (user_count, len(trips))).copy()
            is_overland, rows = partition.is_reachability_required, np.arange(user_count)[:, None]
            is_feasible[:, is_overland] &= self._filter.reachability.is_reachable(self._users, rows, trips[is_overland])
            is_allowed = is_allowed.repeat(user_count, axis=0)
            is_allowed[:, partition.per_user_items] = np.logical_or.reduceat(
                is_feasible, partition.item_offsets, axis=1
            )
        if request.visit_policy == "only":
            is_returnable = np.zeros((user_count, len(scorer.item_trips)), bool)
            is_returnable[scorer.exclusions.find_returnable_items(self._users)] = True
            return is_allowed & is_returnable
        return None if is_allowed.all() else is_allowed

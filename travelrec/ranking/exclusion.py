"""The exclusion stage: finds the items that a user's history and feedback exclude."""

import numpy as np
from scipy import sparse

from travelrec.arrays import expand_segments, get_row_indices
from travelrec.data.catalog import Catalog
from travelrec.options import Level
from travelrec.ranking.batch import UserBatch

type MatrixIndices = tuple[np.ndarray, np.ndarray]  # (user rows, items). A pair may be repeated.


class Exclusions:
    """Finds visited, returnable and excluded (user row, item) pairs, for one catalog and level."""

    def __init__(self, catalog: Catalog, level: Level) -> None:
        self._catalog, self._level, self._facet = catalog, level, catalog.facets[level]
        # Destinations × the items that a visit implies: the destination's duplicates, and the areas that contain it.
        self._implied_visits = self._expand_to_items(catalog.implied_visit_matrix)

    def find_visited_items(self, users: UserBatch) -> MatrixIndices:
        """Return the items that `users` have visited or booked, their duplicates, and the areas that contain them."""
        rows = np.concatenate([users.visits.user, users.future_visits.user])
        trips = np.concatenate([users.visits.trip, users.future_visits.trip])
        if not self._implied_visits.nnz:
            return rows, self._facet.codes[trips]
        visit_indices, entries = expand_segments(self._implied_visits.indptr, self._catalog.destination_indices[trips])
        items = np.concatenate([self._facet.codes[trips], self._implied_visits.indices[entries]])
        return np.concatenate([rows, rows[visit_indices]]), items

    def find_returnable_items(self, users: UserBatch) -> MatrixIndices:
        """Return the visited items of `users`, except items with a future booking or a last rating weight of 0."""
        visits, items = users.visits, self._facet.codes[users.visits.trip]
        pair_ids = visits.compute_pair_ids(items)
        is_upcoming = np.bincount(pair_ids, users.is_upcoming)[pair_ids] > 0
        is_booked = self._contains_pairs(
            (users.future_visits.user, self._facet.codes[users.future_visits.trip]), (visits.user, items)
        )
        is_returnable = ~(users.find_disliked_visits(items) | is_upcoming | is_booked)
        return visits.user[is_returnable], items[is_returnable]

    def find_excluded_items(self, users: UserBatch, with_returns: bool) -> MatrixIndices:
        """Return the items that `users` have visited or refused. `with_returns` exempts returnable visited items."""
        rows, items = self.find_visited_items(users)
        if with_returns:
            is_excluded = ~self._contains_pairs(self.find_returnable_items(users), (rows, items))
            rows, items = rows[is_excluded], items[is_excluded]
        if users.feedback is None:
            return rows, items
        refused_items = self._expand_to_items(users.refusals + users.refusals @ self._catalog.implied_visit_matrix.T)
        return np.concatenate([rows, get_row_indices(refused_items)]), np.concatenate([items, refused_items.indices])

    def is_return(self, users: UserBatch, items: np.ndarray) -> np.ndarray:
        """Return whether the user has visited each of `items`, of shape (users, list length)."""
        visited_indices = users.visits.user, self._facet.codes[users.visits.trip]
        return self._contains_pairs(visited_indices, (np.arange(len(users))[:, None], items))

    def _contains_pairs(self, indices: MatrixIndices, queried_indices: MatrixIndices) -> np.ndarray:
        """Return whether `indices` contains each pair of `queried_indices`, whose two arrays broadcast."""
        keys, queried_keys = (
            rows.astype(np.int64) * self._facet.size + items for rows, items in (indices, queried_indices)
        )
        keys = np.sort(np.append(keys, np.iinfo(np.int64).max))
        return keys[keys.searchsorted(queried_keys)] == queried_keys

    def _expand_to_items(self, destination_matrix: sparse.csr_array) -> sparse.csr_array:
        """Convert the columns of `destination_matrix` from destinations to the items of this level."""
        return sparse.csr_array(
            destination_matrix
            if self._level == "destination"
            else destination_matrix @ self._catalog.destination_trip_matrix
        )

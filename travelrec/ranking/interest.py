"""Score bonuses from searches, quotes and wish lists, for the destination of interest and for similar destinations."""

import numpy as np

from travelrec.data.catalog import Catalog
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.item_similarity import ItemSimilarity

EXACT_MATCH_BONUS, SIMILARITY_BONUS = 2.0, 1.5  # Score bonuses. Not fitted, because training uses no feedback.
MIN_SIMILARITY = 0.2
_USERS_PER_CHUNK = 256


class Interest:
    """Computes bonuses: the maximum over a user's destinations of interest of weight × `compute_affinities`."""

    def __init__(self, catalog: Catalog, similarity: ItemSimilarity) -> None:
        self._catalog, self._similarity = catalog, similarity

    def compute_bonuses(self, users: UserBatch, trips: np.ndarray) -> np.ndarray:
        """Return the `users` × `trips` score bonuses."""
        bonuses = np.zeros((len(users), len(trips)), np.float32)
        interested_rows = np.flatnonzero(np.diff(users.interest.indptr))
        for rows in np.array_split(interested_rows, 1 + len(interested_rows) // _USERS_PER_CHUNK):
            interest = users.interest[rows]
            weighted_affinities = self.compute_affinities(interest.indices) * interest.data[:, None]
            bonuses[rows] = np.maximum.reduceat(weighted_affinities, interest.indptr[:-1])[
                :, self._catalog.destination_indices[trips]
            ]
        return bonuses

    def compute_affinities(self, destinations: np.ndarray) -> np.ndarray:
        """Return `destinations` × all destinations: 2 for the destination itself, and otherwise 1.5 × similarity.

        A similarity below `MIN_SIMILARITY` counts as 0.
        """
        unique_destinations, inverse = np.unique(destinations, return_inverse=True)
        similarity = self._similarity.compute_similarities(unique_destinations)
        affinities = np.where(similarity >= MIN_SIMILARITY, SIMILARITY_BONUS * similarity, 0)
        affinities[np.arange(len(unique_destinations)), unique_destinations] = EXACT_MATCH_BONUS
        return affinities[inverse]

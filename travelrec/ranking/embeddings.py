"""Converts LightGCN's embeddings to the query vectors and item vectors that retrieval and ranking multiply."""

import numpy as np

from travelrec.arrays import normalize_vectors
from travelrec.model.trained import Embeddings, Model
from travelrec.options import Level
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.kernels import TRIP_WEIGHT_PSEUDOCOUNT

RESIDUAL_COUNT = 3


class LightGCNSpace:
    """Normalized embeddings. A user's query times an item's direction is cos(E[user], E[item]) / τ."""

    def __init__(self, model: Model, level: Level) -> None:
        self._model, catalog = model, model.catalog
        self.temperature = np.float32(model.facts.temperature)
        self.trip_directions = self.item_directions = normalize_vectors(model.embeddings.trips).astype(
            np.float32, copy=False
        )
        # (items, RESIDUAL_COUNT): `_compute_residuals` divided by τ. Zero if an item is a group of trips.
        self.residuals = np.zeros((len(catalog.get_item_trips(level)), RESIDUAL_COUNT), np.float32)
        if level == "destination" and catalog.has_multiple_trips_per_destination:
            weighted_directions = self.trip_directions * (
                model.counts.trip.weighted_visitors[:, None] + TRIP_WEIGHT_PSEUDOCOUNT
            )
            self.item_directions = normalize_vectors(catalog.destination_trip_matrix @ weighted_directions).astype(
                np.float32
            )
        else:
            self.residuals = _compute_residuals(model.embeddings, model.counts.degree) / self.temperature

    def compute_queries(self, users: UserBatch) -> np.ndarray:
        """Return users × dim: the normalized embeddings of `users`, divided by τ."""
        return normalize_vectors(users.embeddings) / self.temperature

    def compute_visit_contributions(self, users: UserBatch, visits: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the contribution of each visit's link to cosine / τ of the corresponding entry of `items`.

        `visits` indexes `users.visits`, and has the same length as `items`.
        """
        messages = self._model.embeddings.trip_messages.take(users.visits.trip[visits], axis=0)
        norms = np.sqrt(np.vecdot(users.embeddings, users.embeddings))[users.visits.user[visits]] + 1e-12
        products = np.vecdot(messages, self.item_directions.take(items, axis=0))
        return products * users.link_weights[visits] / (norms * self.temperature * (self._model.embeddings.layers + 1))


def _compute_residuals(embeddings: Embeddings, degree: np.ndarray) -> np.ndarray:
    """Return trips × 3: the log norms of the final embedding and of the last layer, and the cosine between them.

    Each column is the residual of a regression on log(1 + `degree`), and is 0 for a trip without links. The last layer
    is a sum over the trip's neighborhood, so its norm is small if the trip's visitors share few other trips.
    """
    final_layer, is_linked = embeddings.trips, degree > 0
    last_layer = (embeddings.layers + 1) * final_layer - embeddings.trip_messages
    norms = np.sqrt([np.vecdot(final_layer, final_layer), np.vecdot(last_layer, last_layer)]) + 1e-3
    values = np.column_stack(
        [np.log1p(degree), *np.log(norms), np.vecdot(final_layer, last_layer) / norms.prod(axis=0)]
    )
    centered_values = (values - values[is_linked].mean(axis=0)) * is_linked[:, None]
    regressor, responses = centered_values[:, 0], centered_values[:, 1:]
    return (responses - np.outer(regressor, regressor @ responses / (regressor @ regressor + 1e-6))).astype(np.float32)

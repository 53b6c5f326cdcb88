"""Computes the similarity of two destinations, independently of their popularity.

    similarity = 0.4 · cos(centered embeddings) + 0.45 · cos(IDF-weighted attributes) + 0.15 · e^(-km / 500)

The vectors are normalized, so many visitors or many tags do not raise a destination's similarities. Each embedding is
then shrunk by √(visitors / (visitors + 10)).
"""

import numpy as np
from scipy import sparse

from travelrec.arrays import normalize_vectors
from travelrec.gazetteer.geometry import EARTH_RADIUS_KM
from travelrec.model.trained import Model
from travelrec.text import format_place_name

EMBEDDING_WEIGHT, ATTRIBUTE_WEIGHT, PROXIMITY_WEIGHT = 0.4, 0.45, 0.15
PROXIMITY_SCALE_KM = 500
PRIOR_VISITORS = 10
# The weights of derived attributes. An attribute from a loaded column has weight 1.
_DERIVED_ATTRIBUTE_WEIGHTS = {"country": 0.5, "grid_cell": 0.0, "local_price_level": 0.4}


class ItemSimilarity:
    """The pairwise similarities of one model's destinations."""

    def __init__(self, model: Model) -> None:
        catalog, self._destinations = model.catalog, model.catalog.destinations
        self.visitors = np.asarray(model.counts.destination.visitors, float)
        trip_weights = sparse.csr_array(catalog.destination_trip_matrix * (1 + model.counts.trip.visitors))
        vectors = normalize_vectors(trip_weights @ normalize_vectors(np.asarray(model.embeddings.trips)))
        shrinkage_factors = np.sqrt(self.visitors / (self.visitors + PRIOR_VISITORS))
        self._embedding_vectors = (
            normalize_vectors(vectors - vectors.mean(axis=0)) * shrinkage_factors[:, None]
        ).astype(np.float32)
        self._unit_vectors = np.nan_to_num(catalog.unit_vectors[catalog.get_item_trips("destination")]).astype(
            np.float32
        )

        attributes = [
            attribute for attribute in (*catalog.attributes, *catalog.tags) if attribute.node_type == "destination"
        ]
        self._labels = [(attribute, label) for attribute in attributes for label in attribute.labels]
        columns = [
            attribute.encode_multi_hot(self._destinations) * _DERIVED_ATTRIBUTE_WEIGHTS.get(attribute.column, 1.0)
            for attribute in attributes
        ]
        multi_hot_matrix = sparse.hstack([sparse.csr_array((len(self._destinations), 0)), *columns], format="csr")
        idf_matrix = sparse.csr_array(
            multi_hot_matrix * np.log1p(len(self._destinations) / np.maximum((multi_hot_matrix > 0).sum(axis=0), 1))
        )
        norms = np.sqrt(idf_matrix.power(2).sum(axis=1))
        self._attribute_vectors = sparse.csr_array(idf_matrix / np.maximum(norms, 1e-9)[:, None], dtype=np.float32)

    def compute_similarities(self, destinations: np.ndarray) -> np.ndarray:
        """Return the `destinations` × all destinations similarities."""
        attribute_cosines = (self._attribute_vectors @ self._attribute_vectors[destinations].toarray().T).T
        embedding_cosines = self._embedding_vectors[destinations] @ self._embedding_vectors.T
        proximities = np.exp(
            -self._compute_distances_km(self._unit_vectors[destinations] @ self._unit_vectors.T) / PROXIMITY_SCALE_KM
        )
        return (
            EMBEDDING_WEIGHT * embedding_cosines + ATTRIBUTE_WEIGHT * attribute_cosines + PROXIMITY_WEIGHT * proximities
        )

    def describe_shared_attributes(self, destination: int, other_destination: int) -> str | None:
        """Return a clause on the shared attribute or the distance of `destination` and `other_destination`, or None.

        An example is "both have the type beach".
        """
        shared_weights = (
            self._attribute_vectors[[destination]].toarray()[0]
            * self._attribute_vectors[[other_destination]].toarray()[0]
        )
        distance_km = float(
            self._compute_distances_km(self._unit_vectors[destination] @ self._unit_vectors[other_destination])
        )
        attribute, label = self._labels[shared_weights.argmax()] if shared_weights.any() else (None, None)
        if attribute and attribute.column not in _DERIVED_ATTRIBUTE_WEIGHTS:
            labels = [
                self._labels[index][1]
                for index in np.flatnonzero(shared_weights)
                if self._labels[index][0] is attribute
            ]
            return f"both have the {attribute.title} {', '.join(labels)}"
        if distance_km <= PROXIMITY_SCALE_KM:
            return f"they are about {max(round(distance_km, -1), 10):,.0f} km apart"
        return f"both are in {label}" if attribute and attribute.column == "country" else None

    def get_name(self, destination: int) -> str:
        return format_place_name(self._destinations["destination"].iloc[destination])

    @staticmethod
    def _compute_distances_km(cosines: np.ndarray) -> np.ndarray:
        """Convert `cosines` to great-circle distances. An unknown position has cosine 0, a quarter circumference."""
        return EARTH_RADIUS_KM * np.arccos(np.clip(cosines, -1, 1))

"""The graph as the sparse matrices that the trainer multiplies. `pyg.py` builds the same graph as a `HeteroData`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from travelrec.arrays import build_incidence_matrix, compute_time_decay, encode_one_hot
from travelrec.data.catalog import Catalog
from travelrec.data.dataset import Dataset
from travelrec.data.dates import compute_age
from travelrec.tables import TRIP_COMPONENTS

HALF_LIFE_DAYS = 730  # The half-life of a booking's weight in the loss.
MIN_DECAY_WEIGHT = 0.3  # The lower bound of the time decay factor.


@dataclass(frozen=True)
class GraphMatrices:
    """The trainer's input: the user-trip links, and the multi-hot features of both node types."""

    links: sparse.csr_array  # (users, trips). An entry is the link's weight in the loss.
    user_features: sparse.csr_array  # (users, values of all user attributes)
    trip_features: sparse.csr_array  # (trips, trip attribute values + shared components + their attribute values)
    user_attribute_count: int

    @classmethod
    def from_dataset(cls, dataset: Dataset, catalog: Catalog) -> GraphMatrices:
        user_features = _encode_attributes(catalog, "user", dataset.users)
        links = build_link_matrix(dataset, catalog)
        return cls(links, user_features, _build_trip_features(catalog), len(catalog.user_attributes))


def build_link_matrix(dataset: Dataset, catalog: Catalog) -> sparse.csr_array:
    """Return the (users, trips) link weights of `dataset`: at most one link per pair, and no link for a low rating."""
    visits = dataset.visits
    time_decay = compute_time_decay(compute_age(visits.day, dataset.today), HALF_LIFE_DAYS, MIN_DECAY_WEIGHT)
    weights = visits.compute_rating_weights(dataset.rating_scale) * time_decay
    return build_incidence_matrix(visits.user, visits.trip, (len(dataset.users), len(catalog.trips)), weights)


def _build_trip_features(catalog: Catalog) -> sparse.csr_array:
    blocks = [_encode_attributes(catalog, "trip", catalog.trips)]
    for component in TRIP_COMPONENTS:
        one_hot = encode_one_hot(catalog.facets[component].codes, catalog.facets[component].size)
        is_shared = one_hot.sum(axis=0) > 1  # A component of a single trip would duplicate that trip's id embedding.
        component_features = _encode_attributes(catalog, component, catalog.get_node_trips(component))
        blocks += [one_hot[:, is_shared], one_hot @ component_features]
    return sparse.hstack(blocks, format="csr")


def _encode_attributes(catalog: Catalog, node_type: str, table: pd.DataFrame) -> sparse.csr_array:
    """Return the multi-hot matrix of shape (rows of `table`, values of all attributes of `node_type`)."""
    attributes = (*catalog.attributes, *catalog.tags)
    blocks = [attribute.encode_multi_hot(table) for attribute in attributes if attribute.node_type == node_type]
    return sparse.hstack([sparse.csr_array((len(table), 0), dtype=np.float32), *blocks], format="csr")

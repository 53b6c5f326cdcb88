"""Exports the graph, the embeddings and the trained LightGCN module for use with PyG."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.arrays import encode_one_hot, normalize_row_sums
from travelrec.data import dataset
from travelrec.data.catalog import Catalog
from travelrec.errors import NotFoundError, require
from travelrec.settings import Settings
from travelrec.workspace.model_service import ModelService

if TYPE_CHECKING:
    from torch import nn
    from torch_geometric.data import HeteroData

NODE_TYPES = ("user", "trip", *tables.TRIP_COMPONENTS)


def build_graph(model_service: ModelService) -> HeteroData:
    """Return the stored data as a PyG graph. If a model exists, the trip nodes follow its catalog order."""
    from travelrec.lightgcn.pyg import to_hetero_data

    def read_graph_data() -> tuple[dataset.Dataset, Catalog]:
        if not model_service.directory.model_path.exists():
            data = dataset.read_dataset(model_service.directory.store, Settings())
            return data, Catalog.from_dataset(data, with_attributes=True)
        model = model_service.get_recommender().model
        data = dataset.read_dataset(model_service.directory.store, model.facts.settings)
        model_trip_indices = tables.find_indices(data.trips["trip_id"], model.catalog.trips["trip_id"])
        visits = replace(data.visits, trip=model_trip_indices[data.visits.trip])
        return replace(data, visits=visits, trips=model.catalog.trips), model.catalog

    return to_hetero_data(*model_service.directory.store.read_snapshot(read_graph_data))


def compute_embeddings(model_service: ModelService, node_type: str) -> pd.DataFrame:
    """Return the final embeddings of `node_type`, shape (nodes, dim).

    The embedding of a component is the mean of the embeddings of its trips.
    """
    require(node_type in NODE_TYPES, f"node_type must be one of {', '.join(NODE_TYPES)}, got {node_type!r}.")
    id_column = f"{node_type}_id"
    if node_type == "user":
        return pd.concat(
            pd.DataFrame(users.embeddings, users.select_columns(id_column)[id_column])
            for _, users in model_service.iterate_user_batches()
        )
    model = model_service.get_recommender().model
    facet = model.catalog.facets[node_type]
    averaging_matrix = normalize_row_sums(encode_one_hot(facet.codes, facet.size).T.tocsr())
    return pd.DataFrame(averaging_matrix @ model.embeddings.trips, model.catalog.get_node_trips(node_type)[id_column])


def build_lightgcn(model_service: ModelService) -> nn.Module:
    """Return a PyG LightGCN module initialised with the active model's layer-0 embeddings."""
    embeddings = model_service.get_recommender().model.embeddings
    if embeddings.trip_layer_0 is None:
        raise NotFoundError(
            "The model file has no `trip_layer_0` weights, as an older release saved it. Run: travelrec train"
        )
    import torch

    from travelrec.lightgcn.pyg import LightGCN

    user_layer_0 = np.concatenate([users.layer_0 for _, users in model_service.iterate_user_batches()])
    return LightGCN(torch.tensor(user_layer_0), torch.tensor(embeddings.trip_layer_0), embeddings.layers)

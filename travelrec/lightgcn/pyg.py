"""The graph and the trained model as PyTorch Geometric (PyG) objects, for inspection or fine-tuning."""

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import LGConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import scatter, to_undirected

from travelrec.data.catalog import Catalog
from travelrec.data.dataset import Dataset
from travelrec.lightgcn.matrices import build_link_matrix

LINK_EDGE_TYPE = ("user", "took", "trip")
COMPONENT_EDGE_TYPES = {
    "destination": ("trip", "to", "destination"),
    "accommodation": ("trip", "stays_in", "accommodation"),
    "transport": ("trip", "travels_by", "transport"),
}


class LightGCN(nn.Module):
    """E = mean(E0, Â E0, ..., Â^L E0) over users and trips, with Â = D^-1/2 A D^-1/2 (He et al., 2020).

    `users` and `trips` are E0, including the metadata embeddings. The embedding of a destination, an accommodation or
    a transport is the mean over its trips.
    """

    def __init__(self, users: Tensor, trips: Tensor, layer_count: int) -> None:
        super().__init__()
        self.users, self.trips = nn.Parameter(users), nn.Parameter(trips)
        self.layer_count = layer_count
        self.conv = LGConv(normalize=False)  # Â is computed once for all layers.

    def forward(self, graph: HeteroData) -> dict[str, Tensor]:
        """Return the final embeddings of the nodes of `graph`, by node type."""
        layer = torch.cat([self.users, self.trips])
        user_indices, trip_indices = graph[LINK_EDGE_TYPE].edge_index
        edges = to_undirected(torch.stack([user_indices, trip_indices + len(self.users)]), num_nodes=len(layer))
        edges, weights = gcn_norm(edges, num_nodes=len(layer), add_self_loops=False, dtype=layer.dtype)
        layer_sum = layer
        for _ in range(self.layer_count):
            layer = self.conv(layer, edges, weights)
            layer_sum = layer_sum + layer
        users, trips = (layer_sum / (self.layer_count + 1)).split([len(self.users), len(self.trips)])
        embeddings = {"user": users, "trip": trips}
        for component, edge_type in COMPONENT_EDGE_TYPES.items():
            trip_indices, component_indices = graph[edge_type].edge_index
            embeddings[component] = scatter(
                trips[trip_indices], component_indices, dim_size=graph[component].num_nodes, reduce="mean"
            )
        return embeddings


def to_hetero_data(dataset: Dataset, catalog: Catalog) -> HeteroData:
    """Return the heterogeneous graph of `dataset` and `catalog`.

    Each node type has `ids`, and `x` with a column of codes for each of its `attributes`; -1 is a missing value. The
    edges of `LINK_EDGE_TYPE` are LightGCN's links. Their `edge_weight` is for the loss; propagation ignores it.
    """
    graph = HeteroData()
    links = build_link_matrix(dataset, catalog).tocoo()
    graph[LINK_EDGE_TYPE].edge_index = torch.from_numpy(np.stack(links.coords).astype(np.int64))
    graph[LINK_EDGE_TYPE].edge_weight = torch.from_numpy(links.data)

    node_tables = {"user": dataset.users, "trip": catalog.trips}
    for component, edge_type in COMPONENT_EDGE_TYPES.items():
        codes = catalog.facets[component].codes
        trip_indices = np.flatnonzero(codes >= 0)
        graph[edge_type].edge_index = torch.from_numpy(np.stack([trip_indices, codes[trip_indices]]))
        node_tables[component] = catalog.get_node_trips(component)
    for node_type, table in node_tables.items():
        attributes = [attribute for attribute in catalog.attributes if attribute.node_type == node_type]
        codes = np.array([attribute.encode_values(table) for attribute in attributes], np.int64)
        graph[node_type].num_nodes = len(table)
        graph[node_type].ids = table[f"{node_type}_id"].tolist()
        graph[node_type].x = torch.from_numpy(codes.reshape(len(attributes), len(table)).T)
        for tag_attribute in catalog.tags:
            if tag_attribute.node_type == node_type:
                graph[node_type][tag_attribute.column] = torch.from_numpy(
                    tag_attribute.encode_multi_hot(table).toarray() > 0
                )
        graph[node_type].attributes = {attribute.column: attribute.labels for attribute in attributes}
    graph.validate()
    return graph

"""LightGCN propagation (He et al., 2020, arXiv:2002.02126), computed in blocks of users.

    Â = D^-1/2 A D^-1/2
    E = mean(E0, Â E0, ..., Â^L E0)
    score(u, t) = E[u] · E[t]

The graph is bipartite. With R the (users, trips) block of Â, and U and T the user and trip rows of a layer:

    U[l+1] = R T[l]        T[l+1] = Rᵀ U[l]

Only the trip layers are materialized. The user layers are derived from them, so one pass over the users computes two
trip layers.
"""

from functools import reduce

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from travelrec.lightgcn import distributed
from travelrec.lightgcn.sparse import TransposableMatrix


def normalize_adjacency(links: sparse.csr_array) -> sparse.csr_array:
    """Return R, which is 1 / √(user degree × trip degree) at each entry of `links`. Link weights are ignored."""
    user_degree = np.diff(links.indptr)
    trip_degree = np.bincount(links.indices, minlength=links.shape[1])
    values = 1 / np.sqrt(np.repeat(user_degree, user_degree) * trip_degree[links.indices].astype(np.float32))
    return sparse.csr_array((values.astype(np.float32), links.indices, links.indptr), shape=links.shape)


class Propagation:
    """LightGCN propagation over this process's shard of the users.

    Propagation is linear and Â is symmetric, so the call that maps E0 to E also maps ∂loss/∂E to ∂loss/∂E0.
    """

    def __init__(
        self,
        adjacency: sparse.csr_array,
        blocks: list[slice],
        layer_count: int,
        device: torch.device,
        matrix_class: type[TransposableMatrix] = TransposableMatrix,
    ) -> None:
        self.layer_count = layer_count
        self.blocks = [(rows, matrix_class(adjacency[rows], device)) for rows in blocks]

    def compute_trip_layers(self, users: Tensor, trips: Tensor) -> list[Tensor]:
        """Return T[0], ..., T[L], where `users` is U[0] and `trips` is T[0]."""
        layers = [trips]
        while len(layers) <= self.layer_count:
            depth = len(layers)
            sums = trips.new_zeros(min(2, self.layer_count + 1 - depth), *trips.shape)
            for rows, adjacency in self.blocks:
                sums[0] += adjacency.T @ (users[rows] if depth == 1 else adjacency @ layers[depth - 2])
                if len(sums) == 2:
                    sums[1] += adjacency.T @ (adjacency @ layers[depth - 1])
            layers.extend(distributed.all_reduce_sum(sums))
        return layers

    def propagate_embeddings(self, users: Tensor, trips: Tensor) -> tuple[Tensor, Tensor]:
        """Overwrite `users` with its layer mean.

        Return the layer mean of `trips`, and the messages T[0] + ... + T[L-1].
        """
        *lower_layers, last_layer = self.compute_trip_layers(users, trips)
        messages = reduce(torch.add, lower_layers) if lower_layers else torch.zeros_like(trips)
        for rows, adjacency in self.blocks:
            users[rows].add_(adjacency @ messages).div_(self.layer_count + 1)  # U[1] + ... + U[L] = R messages
        return (messages + last_layer).div_(self.layer_count + 1), messages

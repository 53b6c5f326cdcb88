"""The loss of the `paper` recipe: Bayesian personalized ranking (BPR) on mini-batches."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import softplus

from travelrec.lightgcn import distributed
from travelrec.lightgcn.negative_sampling import sample_unlinked_trips


class BPRLoss:
    """The `TrainingRecipe` of the LightGCN paper.

    loss = mean softplus(score(u, n) - score(u, t)) + λ/2 mean(|E0[u]|² + |E0[t]|² + |E0[n]|²)
    """

    BATCH_SIZE = 2048
    L2_PENALTY = 1e-4  # λ
    init_std = 0.1
    learning_rate = user_learning_rate = 1e-3
    betas = (0.9, 0.999)
    weight_decay = 0.0

    def __init__(
        self, links: sparse.csr_array, trip_degree: Tensor, epoch_count: int, rng: np.random.Generator
    ) -> None:
        self._steps_per_epoch = max(1, math.ceil(int(trip_degree.sum(dtype=torch.float64)) / self.BATCH_SIZE))
        self.step_count = epoch_count * self._steps_per_epoch
        self._links, self._rng, self._device = links, rng, trip_degree.device
        self._batches = self._iterate_batches()

    def get_learning_rate_factor(self, step: int) -> float:
        return 1

    def compute_gradient(self, users: Tensor, trips: Tensor, step: int) -> tuple[Tensor, Tensor]:
        user_indices, positives, negatives = self.batch = next(self._batches)
        self._global_batch_size = distributed.all_reduce_sum(trips.new_tensor(len(user_indices))).clamp(min=1)
        user_vectors, differences = users[user_indices], trips[negatives] - trips[positives]
        margins = (user_vectors * differences).sum(dim=1, keepdim=True)
        margin_gradient = margins.sigmoid() / self._global_batch_size
        users.zero_().index_add_(0, user_indices, margin_gradient * differences)
        trip_gradient = torch.zeros_like(trips).index_add_(0, negatives, margin_gradient * user_vectors)
        trip_gradient.index_add_(0, positives, -margin_gradient * user_vectors)
        return softplus(margins).sum() / self._global_batch_size, trip_gradient

    def add_penalty_gradient(self, users: Tensor, trips: Tensor) -> None:
        user_indices, positives, negatives = self.batch
        trip_indices, factor = torch.cat([positives, negatives]), self.L2_PENALTY / self._global_batch_size
        assert users.grad is not None and trips.grad is not None
        users.grad.index_add_(0, user_indices, users[user_indices] * factor)
        trips.grad += distributed.all_reduce_sum(
            torch.zeros_like(trips).index_add_(0, trip_indices, trips[trip_indices] * factor)
        )

    def _iterate_batches(self) -> Iterator[Tensor]:
        """Yield (3, batch size) tensors of user, positive and negative indices, with each link once per epoch.

        A user who is linked to every trip has no negative, and is skipped.
        """
        user_degree = np.diff(self._links.indptr)
        link_users = np.repeat(np.arange(len(user_degree)), user_degree)
        eligible_links = np.flatnonzero(user_degree[link_users] < self._links.shape[1])
        while True:
            order = self._rng.permutation(eligible_links)
            negatives = sample_unlinked_trips(self._links, link_users[order], self._rng)
            triples = np.stack([link_users[order], self._links.indices[order], negatives])
            yield from torch.as_tensor(triples, device=self._device).tensor_split(self._steps_per_epoch, dim=1)

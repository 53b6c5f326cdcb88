"""The loss of the `fast` recipe: a full-batch sampled softmax over cosine similarities."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from travelrec.lightgcn import distributed, negative_sampling
from travelrec.lightgcn.sparse import TransposableMatrix

SMALL_CATALOG_SIZE = 2000
MIN_TEMPERATURE, MAX_TEMPERATURE = 0.115, 0.25
MIN_NEGATIVE_COUNT = 256


@dataclass(frozen=True)
class SoftmaxConfig:
    """Hyperparameters of the sampled softmax. `temperature` decreases with the catalog size."""

    temperature: float
    degree_exponent: float  # Negatives are sampled in proportion to degree ** degree_exponent.
    # Over a run, the temperature decays from temperature × annealing_factor to temperature / annealing_factor.
    annealing_factor: float
    negative_count: int
    norm_penalty: float  # The weight of the penalty that makes a trip's embedding norm a function of its degree.
    epoch_count: int

    @classmethod
    def from_catalog_size(cls, trip_count: int) -> SoftmaxConfig:
        """Interpolate each field in log `trip_count`, between `SMALL_CATALOG_SIZE` and 10 times that size."""
        fraction = float(np.clip(np.log10(trip_count / SMALL_CATALOG_SIZE), 0, 1))
        return cls(
            temperature=MAX_TEMPERATURE * (MIN_TEMPERATURE / MAX_TEMPERATURE) ** fraction,
            degree_exponent=0.5 * fraction,
            annealing_factor=1 + 0.27 * fraction,
            negative_count=128 * round(4 + 4 * fraction),
            norm_penalty=fraction,
            epoch_count=60 + round(40 * fraction),
        )


class SampledSoftmaxLoss:
    """A `TrainingRecipe` that uses every link in every step.

    loss = Σ_u Σ_t w[u, t] (log Σ_n exp(cos(u, n) / τ) - cos(u, t) / τ) / Σ w

    The sum over the negatives n is computed once per user. Cosines do not constrain a trip's norm, but ranking uses the
    dot product, so a penalty makes the norm a function of the trip's degree.
    """

    MATRIX_CLASS: type[TransposableMatrix] = TransposableMatrix
    GROUP_SIZE = 1024  # The number of users that share one sample of negatives.
    NORM_EXPONENT = 1.15  # A trip's target norm is (1 + degree) ** (NORM_EXPONENT × τ), up to a common factor.
    HISTORY_EXPONENT = 0.1  # A long history is more diverse, so its temperature is slightly higher.
    NEGATIVES_PER_STEP = 100_000  # Above this total over all groups, each group samples fewer negatives.
    init_std = 0.05
    learning_rate = 0.07
    weight_decay = 0.05
    user_learning_rate = 0.2 * learning_rate  # At the full rate, a user's id embedding overfits their few bookings.
    betas = (0.5, 0.7)  # Full-batch gradients have low variance, so the moving averages can be short.

    def __init__(
        self,
        links: sparse.csr_array,
        blocks: list[slice],
        trip_degree: Tensor,
        epoch_count: int,
        config: SoftmaxConfig,
        generator: torch.Generator,
    ) -> None:
        device = trip_degree.device
        self.step_count = epoch_count
        self._config, self._generator, self._trip_degree = config, generator, trip_degree[:, None]
        # With more groups, each trip is sampled more often per step, so each group needs fewer negatives.
        total_user_count = max(links.shape[0] * distributed.get_world_size(), 1)
        negative_budget = self.NEGATIVES_PER_STEP * self.GROUP_SIZE // total_user_count
        self._negative_count = int(np.clip(negative_budget, MIN_NEGATIVE_COUNT, config.negative_count))
        self._sampling_weights = torch.where(trip_degree > 0, trip_degree**config.degree_exponent, 0)
        self._blocks = [(rows, self.MATRIX_CLASS(links[rows], device)) for rows in blocks]
        self._user_weights = torch.as_tensor(links.sum(axis=1), dtype=torch.float32, device=device)[:, None]
        user_degree = torch.as_tensor(np.diff(links.indptr), dtype=torch.float32, device=device)[:, None]
        log_degree_sum = distributed.all_reduce_sum(user_degree.log1p().sum())
        geometric_mean = (log_degree_sum / distributed.all_reduce_sum(user_degree.count_nonzero())).exp()
        self.user_temperature_factors = ((1 + user_degree) / geometric_mean) ** self.HISTORY_EXPONENT
        self._total_weight = distributed.all_reduce_sum(self._user_weights.sum())
        self._negative_dtype = negative_sampling.select_negative_dtype(device)

    def get_learning_rate_factor(self, step: int) -> float:
        return min(1, 2 * (1 - step / self.step_count))

    def compute_gradient(self, users: Tensor, trips: Tensor, step: int) -> tuple[Tensor, Tensor]:
        base_temperature = self._config.temperature * self._config.annealing_factor ** (1 - 2 * step / self.step_count)
        trip_norms = _normalize_in_place(trips)
        loss, trip_gradient = trips.new_zeros(()), torch.zeros_like(trips)
        for rows, link_weights in self._blocks:
            block, user_weights = users[rows], self._user_weights[rows]
            temperatures = base_temperature * self.user_temperature_factors[rows]
            user_norms = _normalize_in_place(block)
            queries = block / temperatures

            # The positive term: -Σ w cos(u, t) / τ.
            query_gradient = (link_weights @ trips).neg_()
            loss += torch.dot(query_gradient.view(-1), queries.view(-1))
            trip_gradient -= link_weights.T @ queries

            # The negative term: Σ w log Σ_n exp(cos(u, n) / τ).
            negative_indices = self.sample_negatives(math.ceil(len(block) / self.GROUP_SIZE))
            normalizers, negative_sums, negative_gradient = negative_sampling.compute_negative_sums(
                queries, user_weights, trips[negative_indices].to(self._negative_dtype), self.GROUP_SIZE
            )
            loss += (user_weights * normalizers.log()).sum()
            query_gradient.addcmul_(negative_sums, user_weights / normalizers)
            trip_gradient.index_add_(0, negative_indices.view(-1), negative_gradient.flatten(0, 1))
            block.copy_(_backpropagate_normalization(query_gradient, block, user_norms * temperatures))
        # The gradient is not divided by Σ w: Adam is scale-invariant, and a mean over millions would be below its ε.
        trip_gradient = _backpropagate_normalization(trip_gradient, trips, trip_norms)
        penalty, penalty_gradient = self._compute_norm_penalty(trip_norms)
        return (loss + penalty) / self._total_weight, trip_gradient.addcmul_(trips, penalty_gradient / trip_norms)

    def sample_negatives(self, group_count: int) -> Tensor:
        """Return trip indices of shape (`group_count`, negatives), sampled with replacement."""
        sample_count = group_count * self._negative_count
        indices = torch.multinomial(self._sampling_weights, sample_count, replacement=True, generator=self._generator)
        return indices.view(group_count, -1)

    def add_penalty_gradient(self, users: Tensor, trips: Tensor) -> None:
        """Do nothing: AdamW's weight decay regularizes the layer-0 rows."""

    def _compute_norm_penalty(self, trip_norms: Tensor) -> tuple[Tensor, Tensor]:
        """Return Σ_t degree · residual² / 2 and its gradient at log `trip_norms`. residual = log norm - log target."""
        degree = self._trip_degree
        residuals = trip_norms.log() - self.NORM_EXPONENT * self._config.temperature * degree.log1p()
        residuals -= (residuals * degree).sum() / degree.sum()
        gradient = self._config.norm_penalty / distributed.get_world_size() * degree * residuals
        return (gradient * residuals).sum() / 2, gradient


def _normalize_in_place(vectors: Tensor) -> Tensor:
    """Scale each row of `vectors` to unit norm, and return the original norms, of shape (rows, 1)."""
    norms = vectors.norm(dim=1, keepdim=True).clamp_(min=1e-12)
    vectors /= norms
    return norms


def _backpropagate_normalization(gradient: Tensor, unit_vectors: Tensor, norms: Tensor) -> Tensor:
    """Convert `gradient` at `unit_vectors` = x / `norms` to the gradient at x, in place."""
    return gradient.addcmul_(unit_vectors, (gradient * unit_vectors).sum(dim=1, keepdim=True), value=-1).div_(norms)

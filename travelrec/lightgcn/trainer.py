"""The LightGCN trainer, for any graph size and any number of processes."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from travelrec.errors import BadInputError, require
from travelrec.lightgcn import devices, distributed
from travelrec.lightgcn.adam import AdamW
from travelrec.lightgcn.bpr_loss import BPRLoss
from travelrec.lightgcn.masked_link_loss import MaskedLinkLoss
from travelrec.lightgcn.matrices import GraphMatrices
from travelrec.lightgcn.propagation import Propagation, normalize_adjacency
from travelrec.lightgcn.recipe import TrainingRecipe
from travelrec.lightgcn.softmax_loss import SampledSoftmaxLoss, SoftmaxConfig
from travelrec.lightgcn.sparse import MaskableMatrix, TransposableMatrix
from travelrec.model.trained import Embeddings
from travelrec.progress import Progress, ignore_progress
from travelrec.settings import Settings

BLOCK_ELEMENT_COUNT = 2**22  # The target size of one block of user embeddings: users × dim.
USER_METADATA_WEIGHT, TRIP_METADATA_WEIGHT = 0.3, 0.5  # In E0, relative to the id embedding.
METADATA_FIRST_USER_WEIGHT, METADATA_FIRST_TRIP_WEIGHT = 0.2, 1.0  # The same weights in metadata-first training.
MIN_LARGE_GRAPH_LINKS = 200_000
PAPER_EPOCH_COUNT = 100
MIN_EPOCH_COUNT = 24
COMPUTE_BUDGET = 170_000_000  # Links × epochs, where a user counts as `LINKS_PER_USER` links.
LINKS_PER_USER = 20
_USER_PARTITION_COST = 8  # The cost of a user in links, when users are partitioned into blocks or shards.
_MAX_LOSS_CURVE_POINTS = 200


def compute_default_epoch_count(link_count: int, user_count: int, max_epoch_count: int) -> int:
    """Return the epoch count that fits `COMPUTE_BUDGET`, up to `max_epoch_count`.

    A large graph converges in fewer epochs.
    """
    return int(np.clip(COMPUTE_BUDGET / (link_count + LINKS_PER_USER * user_count), MIN_EPOCH_COUNT, max_epoch_count))


@dataclass(frozen=True)
class Hyperparameters:
    """The hyperparameters that validation selects."""

    # If set, training is metadata-first: users have no id embedding, and a trip's id embedding is scaled by
    # degree / (degree + id_prior).
    id_prior: float | None = None
    epoch_factor: float = 1.0  # Multiplies the default epoch count.


IDS_FIRST = Hyperparameters()
METADATA_FIRST = Hyperparameters(id_prior=1000, epoch_factor=0.5)
BALANCED = Hyperparameters(id_prior=100, epoch_factor=0.5)


def get_hyperparameter_grid(graph: GraphMatrices, settings: Settings) -> list[Hyperparameters]:
    """Return the hyperparameter candidates for `graph`, starting with the default.

    Metadata embeddings perform better on sparse data, and id embeddings on dense data.
    """
    if not (settings.metadata and settings.recipe == "fast" and graph.trip_features.shape[1]):
        return [IDS_FIRST]
    return [METADATA_FIRST, BALANCED, IDS_FIRST] if graph.links.nnz < MIN_LARGE_GRAPH_LINKS else [IDS_FIRST, BALANCED]


class Trainer:
    """Trains the layer-0 embeddings of this process's shard of the users, and of all trips.

    A node's layer-0 embedding is its id embedding plus the embeddings of its metadata values.
    """

    def __init__(self, graph: GraphMatrices, settings: Settings, hyperparameters: Hyperparameters = IDS_FIRST) -> None:
        require(graph.links.nnz, "Training requires at least 1 link, got 0: every booking has a low rating.")
        self._settings, self._device = settings, devices.select_device(settings.device)
        self._total_user_count = graph.links.shape[0]
        self._user_shard = _partition_users(graph.links, distributed.get_world_size())[distributed.get_rank()]
        links = graph.links[self._user_shard]
        trip_degree = self._to_tensor(np.bincount(graph.links.indices, minlength=links.shape[1]))

        block_count = settings.blocks or max(1, math.ceil(links.shape[0] * settings.dim / BLOCK_ELEMENT_COUNT))
        blocks = [rows for rows in _partition_users(links, block_count) if rows.stop > rows.start]
        adjacency = normalize_adjacency(graph.links)[self._user_shard]
        id_prior = hyperparameters.id_prior
        is_metadata_first = id_prior is not None
        matrix_class = MaskableMatrix if is_metadata_first else TransposableMatrix
        self.propagation = Propagation(adjacency, blocks, settings.layer_count, self._device, matrix_class)
        self.popularity_weight = 1.0 if is_metadata_first else None

        # Trip embeddings must be equal in all processes, so they are sampled on the CPU: different GPU models generate
        # different numbers from the same seed. User embeddings and negatives differ by process.
        rng = np.random.default_rng([settings.seed, distributed.get_rank()])
        shared_generator = torch.Generator().manual_seed(settings.seed)
        local_generator = torch.Generator(self._device).manual_seed(int(rng.integers(2**31)))
        self.softmax_config = SoftmaxConfig.from_catalog_size(int((trip_degree > 0).sum()))
        self.recipe: TrainingRecipe
        if settings.recipe == "paper":
            self.recipe = BPRLoss(links, trip_degree, settings.epochs or PAPER_EPOCH_COUNT, rng)
        else:
            default_epoch_count = compute_default_epoch_count(
                graph.links.nnz, self._total_user_count, self.softmax_config.epoch_count
            )
            epoch_count = settings.epochs or round(hyperparameters.epoch_factor * default_epoch_count)
            if is_metadata_first:
                self.softmax_config = MaskedLinkLoss.adapt_config(self.softmax_config)
            loss_class = MaskedLinkLoss if is_metadata_first else SampledSoftmaxLoss
            self.recipe = loss_class(links, blocks, trip_degree, epoch_count, self.softmax_config, local_generator)

        user_std = self.recipe.init_std * self.recipe.user_learning_rate / self.recipe.learning_rate
        user_degree = self._to_tensor(np.diff(links.indptr))
        self.user_id_vectors = self._initialize_id_vectors(
            user_degree[:0] if is_metadata_first else user_degree, user_std, local_generator
        )
        self.trip_id_vectors = self._initialize_id_vectors(trip_degree, self.recipe.init_std, shared_generator)
        self._id_scale = 1.0 if id_prior is None else (trip_degree / (trip_degree + id_prior))[:, None]
        self._initialize_metadata(graph, blocks, is_metadata_first, shared_generator)
        # Each step reuses this buffer for E0, E, ∂loss/∂E and ∂loss/∂E0, in that order.
        self._user_buffer = self.trip_id_vectors.new_empty(len(user_degree), settings.dim)

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the final user embeddings, the final trip embeddings and the trip messages."""
        has_user_ids = len(self.user_id_vectors) > 0
        users = self._user_buffer.copy_(self.user_id_vectors) if has_user_ids else self._user_buffer.zero_()
        for rows, features in self._user_features:
            users[rows] += features @ self.user_metadata
        return users, *self.propagation.propagate_embeddings(users, self._compute_trip_layer_0())

    def backward(self, step: int = 0) -> float:
        """Set the `grad` of every embedding table for `step`, and return the loss."""
        if isinstance(self.recipe, MaskedLinkLoss):
            self.recipe.resample_mask(self._get_maskable_blocks())
        users, trips, _ = self.forward()
        loss, trip_gradient = self.recipe.compute_gradient(users, trips, step)
        trip_gradient, _ = self.propagation.propagate_embeddings(users, distributed.all_reduce_sum(trip_gradient))
        if len(self.user_id_vectors):
            self.user_id_vectors.grad = users
        if self._trip_features:
            self.trip_metadata.grad = self._trip_features.T @ trip_gradient
        self.trip_id_vectors.grad = trip_gradient.mul_(self._id_scale)
        if len(self.user_metadata):
            gradients = (features.T @ users[rows] for rows, features in self._user_features)
            self.user_metadata.grad = distributed.all_reduce_sum(sum(gradients, torch.zeros_like(self.user_metadata)))
        self.recipe.add_penalty_gradient(self.user_id_vectors, self.trip_id_vectors)
        return float(distributed.all_reduce_sum(loss))

    def fit_embeddings(self, task: str = "Training", progress: Progress = ignore_progress) -> Embeddings:
        """Run all steps, reporting each to `progress` under the label `task`, and return the trained embeddings."""
        recipe = self.recipe
        user_optimizer = AdamW([self.user_id_vectors], recipe.betas, recipe.weight_decay)
        shared_optimizer = AdamW(
            [self.trip_id_vectors, self.user_metadata, self.trip_metadata], recipe.betas, recipe.weight_decay
        )
        losses = []
        for step in range(recipe.step_count):
            losses.append(self.backward(step))
            if not np.isfinite(losses[-1]):
                raise BadInputError(f"The loss became {losses[-1]} at step {step + 1}. The saved model is unchanged.")
            user_optimizer.step(recipe.user_learning_rate * recipe.get_learning_rate_factor(step))
            shared_optimizer.step(recipe.learning_rate * recipe.get_learning_rate_factor(step))
            progress(task, step + 1, recipe.step_count)
        del user_optimizer, shared_optimizer  # Their moments take twice the memory of the embeddings.
        return self._export_embeddings(losses)

    def _initialize_metadata(
        self, graph: GraphMatrices, blocks: list[slice], is_metadata_first: bool, generator: torch.Generator
    ) -> None:
        """Create the metadata embeddings. Features are scaled by 1 / √count, so that summing preserves the norm."""
        user_features, trip_features = graph.user_features[self._user_shard], graph.trip_features
        if not self._settings.metadata:
            user_features, trip_features = user_features[:, :0], trip_features[:, :0]
        user_weight = METADATA_FIRST_USER_WEIGHT if is_metadata_first else USER_METADATA_WEIGHT
        trip_weight = METADATA_FIRST_TRIP_WEIGHT if is_metadata_first else TRIP_METADATA_WEIGHT
        self.user_feature_scale = user_weight / np.sqrt(max(1, graph.user_attribute_count))
        trip_feature_scale = trip_weight / np.sqrt(np.diff(trip_features.indptr).max(initial=1))
        self._user_features = [
            (rows, TransposableMatrix(user_features[rows] * self.user_feature_scale, self._device))
            for rows in blocks
            if user_features.shape[1]
        ]
        self._trip_features = (
            TransposableMatrix(trip_features * trip_feature_scale, self._device) if trip_features.shape[1] else None
        )
        self.user_metadata = self.trip_id_vectors.new_zeros(user_features.shape[1], self._settings.dim)
        self.trip_metadata = self.trip_id_vectors.new_zeros(trip_features.shape[1], self._settings.dim)
        if is_metadata_first:  # The gradient of a cosine is undefined at the zero vector.
            for table in (self.user_metadata, self.trip_metadata):
                table.copy_(self._sample_normal(len(table), self.recipe.init_std, generator))

    def _compute_trip_layer_0(self) -> Tensor:
        id_vectors = self.trip_id_vectors * self._id_scale
        return id_vectors + self._trip_features @ self.trip_metadata if self._trip_features else id_vectors

    def _get_maskable_blocks(self) -> list[MaskableMatrix]:
        return [block for _, block in self.propagation.blocks if isinstance(block, MaskableMatrix)]

    def _initialize_id_vectors(self, degree: Tensor, std: float, generator: torch.Generator) -> Tensor:
        """Return a normal random row for each node. Where `degree` is 0 the row is zero, as it gets no gradient."""
        return self._sample_normal(len(degree), std, generator).masked_fill_(degree[:, None] == 0, 0)

    def _sample_normal(self, row_count: int, std: float, generator: torch.Generator) -> Tensor:
        samples = torch.empty(row_count, self._settings.dim, device=generator.device)
        return samples.normal_(0, std, generator=generator).to(self._device)

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self._device)

    def _export_embeddings(self, losses: list[float]) -> Embeddings:
        """Return the embeddings of the unmasked graph, with all user shards gathered and `losses` downsampled."""
        for block in self._get_maskable_blocks():
            block.scale_entries(1)
        _, trips, messages = self.forward()
        users = self.user_id_vectors
        if distributed.get_world_size() > 1 and not self.popularity_weight:
            users = users.new_zeros(self._total_user_count, users.shape[1])
            users[self._user_shard] = self.user_id_vectors
            distributed.all_reduce_sum(users)
        loss_windows = np.array_split(np.array(losses), min(len(losses), _MAX_LOSS_CURVE_POINTS))
        return Embeddings(
            user_id_vectors=users.cpu().numpy(),
            user_metadata=(self.user_metadata * self.user_feature_scale).cpu().numpy(),
            trips=trips.cpu().numpy(),
            trip_messages=messages.cpu().numpy(),
            trip_layer_0=self._compute_trip_layer_0().cpu().numpy(),
            layers=self.propagation.layer_count,
            losses=[float(window.mean()) for window in loss_windows],
        )


def _partition_users(links: sparse.csr_array, partition_count: int) -> list[slice]:
    """Split the rows of `links` into `partition_count` contiguous ranges of approximately equal cost."""
    cumulative_cost = links.indptr + _USER_PARTITION_COST * np.arange(links.shape[0] + 1)
    boundaries = np.searchsorted(cumulative_cost, np.linspace(0, cumulative_cost[-1], partition_count + 1))
    return [slice(start, stop) for start, stop in pairwise(boundaries.tolist())]

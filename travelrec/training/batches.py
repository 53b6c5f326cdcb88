"""Construction of the ranker's training batches, with sampled candidates for large catalogs."""

from dataclasses import dataclass, replace

import numpy as np

from travelrec.data.counts import MAX_DENSE_ITEMS
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking.encoding import NetworkInputs
from travelrec.ranking.features import FeatureSet
from travelrec.ranking.kernel_set import KernelValues
from travelrec.ranking.queries import History, Queries

NEGATIVE_COUNT = 128  # The mean number of sampled candidates, in a catalog of more than `MAX_DENSE_ITEMS`.
MIN_NEGATIVE_COUNT = 48
MAX_HARD_NEGATIVES = 32  # The number of neighbors of the latest visit that are always candidates.
SAMPLING_EXPONENT = 0.6  # An item's sampling rate is (visitor count + 0.5) ** SAMPLING_EXPONENT.
MASKED_LOGIT = -1e4


@dataclass(frozen=True)
class Batch:
    """The arrays of one training step."""

    inputs: NetworkInputs  # The item indices in `inputs` index `items`.
    items: np.ndarray  # The distinct items of the histories and candidates.
    candidates: np.ndarray | None  # (queries, candidates), indexing `items`. None if all items are candidates.
    prior_attention: np.ndarray
    kernel_values: KernelValues
    item_terms: np.ndarray
    logit_offsets: np.ndarray  # -log of each candidate's sampling probability, or `MASKED_LOGIT`.
    target_columns: np.ndarray
    weights: np.ndarray


class BatchBuilder:
    """Builds batches for the users of one fold. The counts of `model` exclude that fold, to prevent leakage."""

    def __init__(self, model: Model, level: Level, distance_scales_km: list[float]) -> None:
        self.features = FeatureSet(model, level, distance_scales_km)
        self._item_codes = model.catalog.facets[level].codes
        visitor_counts = model.counts.get_item_counts(level).visitors
        is_listed = np.bincount(self._item_codes, model.catalog.trips["listed"].notna().to_numpy()) > 0
        # An item that is in the catalog only because this fold visited it would leak its label.
        self._is_known = (visitor_counts > 0) | is_listed
        self._sampling_rates = np.where(self._is_known, (visitor_counts + 0.5) ** SAMPLING_EXPONENT, 1e-6)
        kernel = self.features.kernels.neighbor_kernel
        self._neighbor_kernel = kernel if len(kernel.table.total) == len(visitor_counts) else None

    def build_batch(
        self, queries: Queries, target_trips: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> Batch:
        """Return the batch for `queries`. `target_trips` and `weights` have one element per query."""
        features, targets, item_count = self.features, self._item_codes[target_trips], len(self._is_known)
        inputs, rows = features.encoder.encode(queries), np.arange(len(queries))
        offsets: np.ndarray | np.float32
        if item_count <= MAX_DENSE_ITEMS:
            items, candidates, columns = np.arange(item_count), None, targets
            is_known, offsets = self._is_known, np.float32(0)
        else:
            candidates, offsets = self._sample_candidates(queries.history, targets, rng)
            columns, is_known = (candidates == targets[:, None]).argmax(axis=1), self._is_known[candidates]
        kernel_values, positions = features.kernels.compute_values(queries.history, candidates)
        item_terms = features.item_features.compute_values(queries, candidates, positions)
        is_known = is_known | (positions > 0)
        if candidates is not None:
            is_used = np.zeros(item_count, bool)
            is_used[candidates] = is_used[inputs.visit_items] = is_used[0] = True
            items, local_index = is_used.nonzero()[0], is_used.cumsum() - 1
            candidates = local_index[candidates]
            inputs = replace(
                inputs, visit_items=local_index[inputs.visit_items], slot_items=local_index[inputs.slot_items]
            )
        return Batch(
            inputs,
            items,
            candidates,
            features.kernels.compute_prior_attention(queries),
            kernel_values,
            item_terms,
            np.where(is_known, offsets, np.float32(MASKED_LOGIT)),
            columns,
            weights * is_known[rows, columns],
        )

    def _sample_candidates(
        self, history: History, targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return distinct candidates for each query, and -log of their inclusion probabilities: (queries, candidates).

        `targets`, the items of `history` and the latest visit's neighbors are always included. The other columns are
        a weighted sample without replacement: the items with the smallest exponentially distributed keys.
        """
        query_count, item_count = len(targets), len(self._is_known)
        queries, items = history.query, self._item_codes[history.trip]
        if self._neighbor_kernel:
            latest_visits = (history.position == 0).nonzero()[0]
            visit_indices, neighbors, lifts = self._neighbor_kernel.find_neighbors(items[latest_visits])
            order = np.argsort(visit_indices + 1 / (2 + lifts))
            neighbor_ranks = np.arange(len(visit_indices)) - visit_indices.searchsorted(visit_indices)
            hard_negatives = order[neighbor_ranks < MAX_HARD_NEGATIVES]
            queries = np.append(queries, queries[latest_visits][visit_indices[hard_negatives]])
            items = np.append(items, neighbors[hard_negatives])
        flat_indices, flat_target_indices = queries * item_count + items, np.arange(query_count) * item_count + targets
        is_included = np.zeros((query_count, item_count), bool)
        is_included.ravel()[flat_indices] = True
        is_target_forced = is_included.ravel()[flat_target_indices]
        is_included.ravel()[flat_target_indices] = True
        included_queries, included_items = np.divmod(np.flatnonzero(is_included), item_count)
        included_counts = np.bincount(included_queries, minlength=query_count)
        candidate_count = max(
            int(included_counts.mean()) + NEGATIVE_COUNT, int(included_counts.max()) + MIN_NEGATIVE_COUNT
        )

        keys = rng.standard_exponential(item_count) / self._sampling_rates
        sampled_items = np.argpartition(keys, candidate_count + 1)[: candidate_count + 1]
        sampled_items = sampled_items[np.argsort(keys[sampled_items])]
        is_available = ~is_included[:, sampled_items]
        ranks = is_available.cumsum(axis=1) + included_counts[:, None]
        thresholds = keys[sampled_items[(ranks > candidate_count).argmax(axis=1)]]
        candidates = np.empty((query_count, candidate_count), int)
        is_sampled = np.arange(candidate_count) >= included_counts[:, None]
        candidates[is_sampled] = np.broadcast_to(sampled_items, ranks.shape)[is_available & (ranks <= candidate_count)]
        candidates[~is_sampled] = included_items
        is_sampled |= (candidates == targets[:, None]) & ~is_target_forced[:, None]
        scaled_rates = (self._sampling_rates[candidates] * thresholds[:, None]).astype(np.float32)
        return candidates, -np.log(-np.expm1(-scaled_rates)) * is_sampled

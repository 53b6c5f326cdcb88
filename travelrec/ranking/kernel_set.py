"""Builds the kernels of one model and level, and computes their values for a batch of queries."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from travelrec.arrays import compute_offsets
from travelrec.data.counts import MAX_DENSE_ITEMS
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking.item_metadata import list_item_facets
from travelrec.ranking.kernels import CountKernel, MatchKernels, create_kernels
from travelrec.ranking.queries import MAX_HISTORY_LENGTH, History, Queries
from travelrec.ranking.terms import Cause, Term

MAX_MATCHED_FACETS = 16
# Several heads match the item itself, so that factors such as visit frequency and time of day can multiply.
RETURN_HEAD_WEIGHTS = (1.0, 0.3, 0.1)
MATCH_POSITION_DECAY = 0.5  # The same-item channels have no position decay.
PRIOR_VISITS = 0.5  # Pseudocount added to a history's total weight, so that a single visit has attention below 1.
AGE_SCALE_DAYS = 200
# `Kernel.position_decay` is multiplied by DECAY_FACTOR + IMMEDIATE_DECAY_FACTOR × immediacy, because the latest visit
# is the best predictor for a target day shortly after that visit.
DECAY_FACTOR, IMMEDIATE_DECAY_FACTOR = 0.4, 6.0
_HIGH_WEIGHT_FACETS = ("destination", "country", "accommodation", "transport", "price_level", "local_price_level")


@dataclass(frozen=True)
class KernelValues:
    """The kernel values of a batch, in the sparse form that `compute_kernel_terms` reads.

    The match channels come first. For each other channel, a query has a bag of `rows`, with a row per visit.
    """

    visit_slots: np.ndarray  # (visits, match channels)
    candidate_slots: np.ndarray  # (queries, match channels, candidates)
    slot_count: int
    rows: np.ndarray  # (row count, candidates)
    row_by_visit: np.ndarray  # (visits, other channels), or -1 where the visit is beyond the channel's depth.
    bag_offsets: np.ndarray  # (queries * other channels + 1,): offsets into `bag_rows` and `bag_cells`.
    bag_rows: np.ndarray
    bag_cells: np.ndarray  # Flat indices into visits × other channels.

    def get_values(self, visits: np.ndarray, queries: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the pairs × channels kernel values of each of `visits` and the candidate at (`queries`, `columns`)."""
        matches = self.visit_slots.take(visits, axis=0) == self.candidate_slots[queries, :, columns]
        rows = self.row_by_visit.take(visits, axis=0)
        return np.hstack([matches, self.rows.take(rows * self.rows.shape[1] + columns[:, None]) * (rows >= 0)])


class KernelSet:
    """All kernel channels of one model and level. The first channels match the item itself."""

    def __init__(
        self, model: Model, level: Level, distance_scales_km: list[float], gate_names: Collection[str] = ()
    ) -> None:
        """Build the kernels. A non-empty `gate_names`, from a saved network, omits the kernels that have no gate."""
        self.matches = MatchKernels(model, level, *_create_match_terms(model, level))
        self.kernels = [
            kernel
            for kernel in create_kernels(model, level, distance_scales_km)
            if not gate_names or kernel.terms[0].name in gate_names
        ]
        self.terms = [*self.matches.terms, *(term for kernel in self.kernels for term in kernel.terms)]
        self._item_codes, self._item_count = model.catalog.facets[level].codes, len(model.catalog.get_item_trips(level))
        channel_kernels = [kernel for kernel in self.kernels for _ in kernel.terms]
        scales = [self.matches.visit_scales, *(kernel.visit_scales for kernel in channel_kernels)]
        self._visit_scales = np.column_stack(scales).astype(np.float32)
        decays = [MATCH_POSITION_DECAY * (term.cause is not Cause.RETURN) for term in self.matches.terms] + [
            kernel.position_decay for kernel in channel_kernels
        ]
        self._position_decays, self._decay_by_channel = np.unique(np.float32(decays), return_inverse=True)
        is_truncated = (
            len(model.trained_catalog.get_item_trips(level)) > MAX_DENSE_ITEMS and model.supports_dated_queries
        )
        self._depths = np.array(
            [kernel.truncated_depth if is_truncated else MAX_HISTORY_LENGTH for kernel in channel_kernels]
        )

    @cached_property
    def neighbor_kernel(self) -> CountKernel:
        """The count kernel with the narrowest time window. Its table is indexed by destination."""
        return [kernel for kernel in self.kernels if isinstance(kernel, CountKernel)][-1]

    def compute_prior_attention(self, queries: Queries) -> np.ndarray:
        """Return visits × channels for `queries`: each visit's normalized recency weight times `visit_scales`."""
        history = queries.history
        decay = -(DECAY_FACTOR + IMMEDIATE_DECAY_FACTOR * queries.immediacy)[history.query] * np.isfinite(history.age)
        weights = np.exp(self._position_decays[:, None] * (decay * np.log1p(history.position)).astype(np.float32))
        weights *= history.rating_weight / (1 + np.fmax(history.age, 0) / AGE_SCALE_DAYS)
        has_visits = history.lengths > 0
        totals = np.add.reduceat(weights, history.offsets[:-1][has_visits], axis=1)
        weights /= totals.repeat(history.lengths[has_visits], axis=1) + PRIOR_VISITS
        return self._visit_scales.take(self._item_codes[history.trip], axis=0) * weights[self._decay_by_channel].T

    def compute_values(self, history: History, candidates: np.ndarray | None) -> tuple[KernelValues, np.ndarray]:
        """Return the kernel values of `history` and `candidates`, and the candidates' history positions.

        `candidates` is queries × candidates item indices, or None for all items if there are at most
        `MAX_DENSE_ITEMS`. The positions are queries × candidates: 1 + the position of the latest visit to the
        candidate, or 0.
        """
        visited_items, channel_count = self._item_codes[history.trip], len(self._depths)
        visit_positions, candidate_positions = self.matches.find_positions(history, visited_items, candidates)
        slots_per_channel, shape = int(history.lengths.max()) + 1, candidate_positions.shape[:2]
        first_slots = slots_per_channel * np.arange(shape[0] * shape[1]).reshape(shape)

        is_read = history.position < self._depths[:, None]
        if candidates is None:
            rows, row_by_visit = self._dense_rows, visited_items + self._item_count * np.arange(channel_count)[:, None]
        else:
            rows = self._compute_rows(visited_items, history.query, candidates, is_read)
            row_by_visit = (is_read.cumsum() - 1).reshape(is_read.shape)
        row_by_visit = np.where(is_read, row_by_visit, -1).T.copy()
        bag_sizes = np.minimum(history.lengths[:, None], self._depths).ravel()
        offsets, first_cells = compute_offsets(bag_sizes), history.offsets[:-1, None] * channel_count
        first_cells = (first_cells + np.arange(channel_count)).ravel() - offsets[:-1] * channel_count
        cells = first_cells.repeat(bag_sizes) + np.arange(offsets[-1]) * channel_count
        values = KernelValues(
            visit_slots=first_slots[history.query] + visit_positions,
            candidate_slots=np.add(first_slots[:, :, None], candidate_positions, order="C"),
            slot_count=first_slots.size * slots_per_channel,
            rows=rows,
            row_by_visit=row_by_visit,
            bag_offsets=offsets,
            bag_rows=row_by_visit.take(cells),
            bag_cells=cells,
        )
        return values, candidate_positions[:, 0]

    def _compute_rows(
        self, visited_items: np.ndarray, visit_queries: np.ndarray, candidates: np.ndarray, is_read: np.ndarray
    ) -> np.ndarray:
        """Return a row of kernel values over `candidates` for each true element of channels × visits `is_read`."""
        rows = np.empty((np.count_nonzero(is_read), candidates.shape[1]), np.float32)
        channel = first_row = 0
        for kernel in self.kernels:
            visits = is_read[channel].nonzero()[0]
            shape = len(kernel.terms), len(visits), candidates.shape[1]
            out = rows[first_row : first_row + shape[0] * shape[1]].reshape(shape)
            kernel.compute_values(visited_items[visits], visit_queries[visits], candidates, out)
            channel, first_row = channel + shape[0], first_row + shape[0] * shape[1]
        return rows

    @cached_property
    def _dense_rows(self) -> np.ndarray:
        """The (channels × items) × items kernel values of all item pairs."""
        items = np.arange(self._item_count)
        return self._compute_rows(
            items, np.zeros_like(items), items[None], np.ones((len(self._depths), len(items)), bool)
        )


def _create_match_terms(model: Model, level: Level) -> tuple[list[str], list[Term]]:
    """Return the facet and the term of each match channel."""
    head_weights = RETURN_HEAD_WEIGHTS if model.supports_dated_queries else RETURN_HEAD_WEIGHTS[:1]
    terms = [Term(f"same item/{head}", Cause.RETURN, weight, weight) for head, weight in enumerate(head_weights)]
    facet_names = list_item_facets(model, level)[:MAX_MATCHED_FACETS]
    for name in facet_names:
        weight = 0.2 if name in _HIGH_WEIGHT_FACETS else 0.05
        terms.append(Term(f"same/{name}", Cause.SIMILARITY, weight, 0.15 if name == "country" else 0.05 * weight))
    return [*[level] * len(head_weights), *facet_names], terms

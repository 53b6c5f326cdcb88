"""Kernels: non-negative similarities between a visited item and a candidate."""

from abc import ABC, abstractmethod

import numpy as np

from travelrec.arrays import compute_offsets, expand_segments, gather_columns
from travelrec.data.attributes import Attribute
from travelrec.data.cooccurrence import CooccurrenceMatrix
from travelrec.gazetteer.geometry import EARTH_RADIUS_KM
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking.item_metadata import has_positions, list_item_attributes
from travelrec.ranking.queries import History
from travelrec.ranking.terms import Cause, Term

MAX_TAGS = 64  # The bit width of a tag mask.
MIN_VALUE_SHARE = 0.01  # Added to a value's share of all visits, so that a rare value cannot dominate.
TRIP_WEIGHT_PSEUDOCOUNT = 0.1  # Pseudocount added wherever trips are weighted by their visitor counts.
PRIOR_COUNT = 3  # Pseudocount added to a row's total before the row is normalized.
BASELINE_SQUARED_SHARE = 0.003  # The squared share of common visitors that can occur by chance.
PROXIMITY_GAIN = 30
FALLBACK_DISTANCE_WEIGHTS = (0.03, 0.03, 0.5)  # From the smallest scale to the largest.
_UNKNOWN_POSITION_KM = 1e6


class Kernel(ABC):
    """A similarity function with one or more channels, each of which is a term of the score."""

    terms: list[Term]
    visit_scales: np.ndarray  # (items,): a factor on the values that depends only on the visited item.
    position_decay = 0.5  # A visit's prior weight is (1 + its position) ** -position_decay.
    # The number of latest visits that the kernel reads, if the data is dated and has over `MAX_DENSE_ITEMS` items.
    truncated_depth = 16

    @abstractmethod
    def compute_values(
        self, visited_items: np.ndarray, visit_queries: np.ndarray, candidates: np.ndarray, out: np.ndarray
    ) -> None:
        """Set `out[channel, i, j]` to the kernel of `visited_items[i]` and `candidates[visit_queries[i], j]`."""


class TagKernel(Kernel):
    """The number of tags that both items have, counting only tags that occur in under half of all visits."""

    position_decay = 0.3

    def __init__(self, model: Model, level: Level, attribute: Attribute) -> None:
        self.terms = [Term(f"tags/{attribute.column}", Cause.SIMILARITY, 0.2, 0.01)]
        has_tag = attribute.encode_multi_hot(model.catalog.trips)
        popularity = model.counts.trip.weighted_visitors + TRIP_WEIGHT_PSEUDOCOUNT
        shares = popularity @ has_tag / popularity.sum()
        share_order = np.argsort(-shares, kind="stable")
        tags = share_order[shares[share_order] < 0.5][:MAX_TAGS]
        self._labels = [attribute.labels[tag] for tag in tags]  # Indexed by bit. A higher bit is a rarer tag.
        has_tag = has_tag[model.catalog.get_item_trips(level)][:, tags]
        self._masks = has_tag.astype(np.uint64) @ (np.uint64(1) << np.arange(len(tags), dtype=np.uint64))
        self.visit_scales = 1 / (has_tag @ shares[tags] + MIN_VALUE_SHARE)

    def compute_values(
        self, visited_items: np.ndarray, visit_queries: np.ndarray, candidates: np.ndarray, out: np.ndarray
    ) -> None:
        out[0] = np.bitwise_count(
            self._masks.take(candidates).take(visit_queries, axis=0) & self._masks[visited_items, None]
        )

    def find_rarest_shared_tag(self, item: int, other_item: int) -> str:
        """Return the label of the rarest tag that both `item` and `other_item` have."""
        shared_mask = int(self._masks[item] & self._masks[other_item])
        return self._labels[shared_mask.bit_length() - 1]


class DistanceKernel(Kernel):
    """30 / (1 + (distance / scale)²), with a channel for each scale. The distance is the chord length."""

    position_decay, truncated_depth = 1.0, 4

    def __init__(self, unit_vectors: np.ndarray, scales_km: list[float]) -> None:
        """Create a channel for each of `scales_km`. `unit_vectors` is items × 3, with NaN for an unknown position."""
        self.terms = [
            Term(f"distance/{index}", Cause.DISTANCE, 0.3, weight)
            for index, weight in enumerate(FALLBACK_DISTANCE_WEIGHTS)
        ]
        self._coordinates = np.nan_to_num(EARTH_RADIUS_KM * unit_vectors.T, nan=_UNKNOWN_POSITION_KM).astype(
            np.float32, order="C"
        )
        self._squared_scales = np.square(scales_km, dtype=np.float32)[:, None, None]
        self.visit_scales = PROXIMITY_GAIN * np.isfinite(unit_vectors[:, 0])

    def compute_values(
        self, visited_items: np.ndarray, visit_queries: np.ndarray, candidates: np.ndarray, out: np.ndarray
    ) -> None:
        differences = self._coordinates.take(candidates, axis=1).take(visit_queries, axis=1)
        differences -= self._coordinates[:, visited_items, None]
        differences *= differences
        np.add(differences.sum(axis=0), self._squared_scales, out=out)
        np.divide(self._squared_scales, out, out=out)


class CountKernel(Kernel):
    """The lift of a candidate in the visited item's row of a count table.

    With p the candidate's share of that row, q its share of all visits and m the item count, the lift is p / √(q / m).
    A second channel, for co-visits, is p' ² / 0.003, with p' the candidate's share of the row's users.
    """

    def __init__(self, model: Model, level: Level, facet: Level, table: CooccurrenceMatrix, terms: list[Term]) -> None:
        self.table, self.terms = table, terms
        self.codes = model.catalog.facets[facet].codes[model.catalog.get_item_trips(level)]
        popularity = model.counts.get_item_counts(facet).weighted_visitors + 1
        self._inverse_baselines = np.sqrt(popularity.sum() * len(popularity) / popularity).astype(np.float32)
        self.visit_scales = np.ones(len(self.codes))

    def find_neighbors(self, visited_items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the nonzero entries in the rows of `visited_items`, as (visit indices, columns, lifts)."""
        keys = self.codes[visited_items]
        visit_indices, entries = expand_segments(self.table.weight.indptr, keys)
        return visit_indices, self.table.weight.indices[entries], self._compute_lifts(keys[visit_indices], entries)

    def compute_values(
        self, visited_items: np.ndarray, visit_queries: np.ndarray, candidates: np.ndarray, out: np.ndarray
    ) -> None:
        table, keys, (query_count, candidate_count) = self.table, self.codes[visited_items], candidates.shape
        row_starts = np.arange(query_count) * len(table.total)
        candidate_cells, columns = self.codes.take(candidates) + row_starts[:, None], np.arange(1, candidate_count + 1)
        column_by_cell = np.zeros(query_count * len(table.total), np.min_scalar_type(candidate_count))
        column_by_cell[candidate_cells] = columns

        visit_indices, entries = expand_segments(table.weight.indptr, keys)
        entry_columns = column_by_cell.take(
            row_starts[visit_queries].take(visit_indices) + table.weight.indices.take(entries)
        )
        matched_indices = (entry_columns > 0).nonzero()[0]
        visit_indices, entries = visit_indices.take(matched_indices), entries.take(matched_indices)
        cells = visit_indices * candidate_count + entry_columns.take(matched_indices) - 1
        keys = keys.take(visit_indices)
        out.fill(0)
        out[0].ravel()[cells] = self._compute_lifts(keys, entries)
        if len(out) > 1:
            out[1].ravel()[cells] = (
                table.count.data[entries] / (table.total[keys] + PRIOR_COUNT)
            ) ** 2 / BASELINE_SQUARED_SHARE
        written_columns = column_by_cell.take(candidate_cells)
        if (written_columns != columns).any():  # Only one of the candidates that share a code was written.
            for channel in out:
                channel[:] = gather_columns(channel, written_columns.take(visit_queries, axis=0) - 1)

    def _compute_lifts(self, keys: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Return the lifts of the sparse table's `entries`, whose rows are `keys`."""
        weight = self.table.weight
        shares = weight.data.take(entries) / (self.table.total_weight.take(keys) + PRIOR_COUNT)
        return shares * self._inverse_baselines.take(weight.indices.take(entries))


class MatchKernels:
    """For each facet: 1 / (q + 0.01) if both items have the same value, with q that value's share of all visits.

    No visits × candidates array is needed: a query's visits with the same value share a slot, which a candidate
    indexes.
    """

    def __init__(self, model: Model, level: Level, facet_names: list[str], terms: list[Term]) -> None:
        self.facet_names, self.terms = facet_names, terms
        facets = [model.catalog.facets[name] for name in self.facet_names]
        popularity = model.counts.trip.weighted_visitors + TRIP_WEIGHT_PSEUDOCOUNT
        # The values of all facets share one index range. Each facet's first index represents a missing value.
        facet_offsets = compute_offsets(np.array([facet.size + 1 for facet in facets]))
        codes = np.stack([facet.codes for facet in facets]) + 1
        values, self._value_count = codes + facet_offsets[:-1, None], facet_offsets[-1]
        shares = np.bincount(values.ravel(), np.tile(popularity, len(facets))) / popularity.sum()
        self.trip_shares = np.where(codes > 0, shares[values], np.inf).T  # (trips, facets)
        self._values = np.ascontiguousarray(values[:, model.catalog.get_item_trips(level)])
        self.visit_scales = 1 / (self.trip_shares[model.catalog.get_item_trips(level)] + MIN_VALUE_SHARE)

    def find_positions(
        self, history: History, visited_items: np.ndarray, candidates: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return 1 + the position of the query's latest visit with the same value, or 0 if there is none.

        The two arrays are visits × facets and queries × facets × candidates.
        """
        query_count = len(history.lengths)
        positions = np.zeros((query_count, self._value_count), np.uint8)
        cells = self._values.T[visited_items] + history.query[:, None] * self._value_count
        # For a repeated index NumPy keeps the last assignment, so the latest visit is assigned last.
        positions.ravel()[cells.ravel()[::-1].copy()] = (history.position[::-1] + 1).repeat(len(self._values))
        if candidates is None:
            return positions.take(cells), positions.take(self._values, axis=1)
        candidate_cells = self._values.take(candidates, axis=1) + np.arange(query_count)[:, None] * self._value_count
        return positions.take(cells), positions.take(candidate_cells).transpose(1, 0, 2)


def create_kernels(model: Model, level: Level, distance_scales_km: list[float]) -> list[Kernel]:
    """Return every `Kernel` that the data of `model` supports at `level`, in the order of the network's gates."""
    counts, attributes = model.counts, list_item_attributes(model, level)
    kernels: list[Kernel] = [TagKernel(model, level, tags) for tags in attributes if tags.separator]
    if has_positions(model):
        kernels.append(
            DistanceKernel(model.catalog.unit_vectors[model.catalog.get_item_trips(level)], distance_scales_km)
        )
    # (table, facet, default weight by term name, position decay, truncated depth)
    count_tables: list[tuple[CooccurrenceMatrix | None, Level, dict[str, float], float, int]] = [
        (counts.trip.co_visits if level == "trip" else None, "trip", {"trip co-visits": 0.2}, 0.2, 8),
        (counts.destination.co_visits, "destination", {"co-visits": 0.3, "ties": 0.0}, 0.2, 8),
        (counts.transitions, "destination", {"transitions": 0.1}, 2.0, 2),
        (counts.same_journey, "destination", {"same journey": 0.15}, 1.0, 4),
    ]
    for table, facet, weights, position_decay, truncated_depth in count_tables:
        if table:
            terms = [Term(name, Cause.COLLABORATIVE, weight, 0.1 * weight) for name, weight in weights.items()]
            kernels.append(CountKernel(model, level, facet, table, terms))
            kernels[-1].position_decay, kernels[-1].truncated_depth = position_decay, truncated_depth
    return kernels

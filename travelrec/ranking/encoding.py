"""Encodes the network's dense inputs: a feature vector for each query and for each visit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking.queries import Queries

RECENT_SLOT_COUNT = 3  # The number of tower input slots for the latest visits. An extra slot has the earliest visit.
CONTEXT_FEATURE_COUNT, VISIT_FEATURE_COUNT = 45, 36
PRIOR_VISITORS = 5  # Pseudocount that shrinks an item's return rate toward the overall return rate.
MAX_ORDERED_POSITION = 4
_LOG_DAY_CENTERS = np.array([-4, -3, -2, -1, 0, 0.7, 1.4, 2.1, 3, 4, 5, 6, 7], np.float32)[:, None]
_QUERY_FREQUENCIES = 2 * np.pi / np.array([365.25, 182.625, 7, 1, 0.5])[:, None]
_VISIT_FREQUENCIES = (2 * np.pi / np.array([365.25, 7, 1])).astype(np.float32)[:, None]
_MIN_GAP_DAYS = 0.02
_UNKNOWN_DAYS = np.float32(1e6)  # Sentinel for an unknown duration, which `_encode_duration` maps to about zero.


@dataclass(frozen=True)
class NetworkInputs:
    """The inputs of `Network`. Each field is a NumPy array when serving, and a tensor when training."""

    context: Any  # (queries, CONTEXT_FEATURE_COUNT)
    visits: Any  # (visits, VISIT_FEATURE_COUNT)
    visit_queries: Any
    visit_items: Any
    history_offsets: Any
    pooling_weights: Any
    slot_items: Any  # (queries, slots)
    slot_features: Any  # (queries, slots, VISIT_FEATURE_COUNT)
    slot_mask: Any  # (queries, slots, 1)
    user_values: Any  # (queries, user attributes): rows of the user embedding table.


class Encoder:
    """Converts queries to `NetworkInputs`, for one model and level."""

    def __init__(self, model: Model, level: Level) -> None:
        counts, self._attributes = model.counts.get_item_counts(level), model.catalog.user_attributes
        self._item_codes = model.catalog.facets[level].codes
        self._has_time_of_day = model.counts.by_time_of_day is not None
        log_visitors = np.log1p(counts.weighted_visitors)
        return_counts = np.zeros_like(counts.visitors) if counts.returns is None else counts.returns
        return_rate = (return_counts.sum() + 1) / (counts.visitors.sum() + 1)
        return_lift = np.log((return_counts / return_rate + PRIOR_VISITORS) / (counts.visitors + PRIOR_VISITORS))
        self._item_features = np.array(
            [(log_visitors - counts.mean_log_weighted_visitors) / 2, return_lift], np.float32
        )
        # In the user embedding table, each attribute has a row for a missing value, followed by a row per label.
        self.first_value_rows = np.cumsum([0, *(len(attribute.labels) + 1 for attribute in self._attributes)])

    def encode(self, queries: Queries) -> NetworkInputs:
        history, has_time = queries.history, queries.has_time & self._has_time_of_day
        items, is_ordered = self._item_codes[history.trip], np.isfinite(history.age)
        age = np.where(is_ordered, history.age if self._has_time_of_day else np.floor(history.age), _UNKNOWN_DAYS)
        cycle_mask = np.array([queries.is_dated, queries.is_dated, has_time])  # Yearly, weekly and daily cycle.

        slots = history.get_visit_indices(np.arange(RECENT_SLOT_COUNT + 1))
        slots[:, -1] = np.where(history.lengths > 0, history.offsets[1:] - 1, -1)
        slot_items, latest_indices = np.append(items, -1)[slots], slots[:, 0]

        # One row per feature, for contiguous writes. The last column stays zero, for the visit index -1.
        padded_features = np.zeros((VISIT_FEATURE_COUNT, len(items) + 1), np.float32)
        features, angles = padded_features[:, :-1], age * _VISIT_FREQUENCIES
        visit_mask = cycle_mask.take(history.query, axis=1) & is_ordered
        features[:13] = _encode_duration(age)
        features[13:16], features[16:19] = np.sin(angles) * visit_mask, np.cos(angles) * visit_mask
        features[19:23] = history.position == np.arange(MAX_ORDERED_POSITION)[:, None]
        features[23] = np.log1p(history.position, dtype=np.float32) / 3
        # Rows 24, 25: whether the visit's item equals that of the latest, or of the second-latest, visit.
        # Rows 26, 27: the values of rows 24, 25 for the preceding visit. Row 28: whether the visit is the earliest.
        features[24:26] = items == slot_items.T[:2].take(history.query, axis=1)
        features[26:28] = padded_features[24:26, 1:]
        features[26:29, slots[history.lengths > 0, -1]] = [[0], [0], [1]]
        features[19:29] *= is_ordered
        features[29] = np.log1p(history.nights) / 2
        features[30:32] = self._item_features.take(items, axis=1)
        features[32:34] = np.cos(angles[2] * np.float32([[2], [4]])) * visit_mask[2]
        features[34] = (
            _is_weekend(queries.day[history.query] - age) != _is_weekend(queries.day)[history.query]
        ) * visit_mask[1]
        # The absolute log ratio of the time gap before the visit to the time gap before the query.
        gaps = np.abs(np.diff(age, append=_UNKNOWN_DAYS))
        gaps[slots[history.lengths > 0, -1]] = _UNKNOWN_DAYS
        gap_ratios = (gaps + _MIN_GAP_DAYS) / (age[history.offsets[history.query]] + _MIN_GAP_DAYS)
        features[35] = np.minimum(np.abs(np.log(gap_ratios)) / 3, 2) * visit_mask[0]

        context, angles = np.empty((CONTEXT_FEATURE_COUNT, len(queries)), np.float32), queries.day * _QUERY_FREQUENCIES
        query_mask, inverse_lengths = cycle_mask[[0, 0, 1, 2, 2]], 1 / (history.lengths + 1)
        context[:13] = padded_features[:13, latest_indices]
        context[13:26] = _encode_duration(np.append(np.maximum(age - history.nights, 0), _UNKNOWN_DAYS)[latest_indices])
        context[26:31], context[31:36] = np.sin(angles) * query_mask, np.cos(angles) * query_mask
        context[36:38] = cycle_mask[1:]
        context[38], context[39] = np.log1p(history.lengths) / 3, inverse_lengths
        context[40] = history.sum_by_query(features[30]) * inverse_lengths
        context[41] = np.log1p(history.sum_by_query(features[24]))
        context[42:] = padded_features[29:32, latest_indices] * padded_features[19, latest_indices]

        user_values = np.zeros((len(queries), len(self._attributes)), int)
        for index, attribute in enumerate(self._attributes):
            user_values[:, index] = self.first_value_rows[index] + 1 + queries.attribute_codes[attribute.column]
        return NetworkInputs(
            context=context.T,
            visits=features.T,
            visit_queries=history.query,
            visit_items=items,
            history_offsets=history.offsets,
            pooling_weights=(history.rating_weight * np.sqrt(inverse_lengths)[history.query]).astype(np.float32),
            slot_items=np.maximum(slot_items, 0),
            slot_features=padded_features.T[slots],
            slot_mask=(slots >= 0).astype(np.float32)[:, :, None],
            user_values=user_values,
        )


def _is_weekend(days: np.ndarray) -> np.ndarray:
    return (days.astype(np.int32) + 3) % 7 >= 5  # Epoch day 0 is a Thursday.


def _encode_duration(days: np.ndarray) -> np.ndarray:
    """Return 13 × len(`days`) radial basis functions of log(`days`), centered from half an hour to three years."""
    distances = np.log(days.astype(np.float32) + np.float32(0.01)) - _LOG_DAY_CENTERS
    distances *= -distances
    return np.exp(np.maximum(distances, -20, out=distances), out=distances)  # Subnormal numbers would be slow.

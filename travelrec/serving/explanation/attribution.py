"""Attributes recommendations' scores to causes and to visited destinations, using the ranker's activations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from travelrec.arrays import expand_segments, find_run_starts, find_segment_argmax
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.scorer import CandidateScores, Scorer
from travelrec.ranking.terms import Cause

CAUSES = list(Cause)
BASELINE_EXPONENT = 0.5  # A candidate's weight in the baseline is (1 + weighted visitors) ** BASELINE_EXPONENT.
MIN_CITED_EFFECT = 0.005  # A reason cites only effects on the score above this threshold.


@dataclass(frozen=True)
class VisitEffects:
    """An entry for each pair of a recommendation and a destination in its user's history.

    An effect is the decrease of the score when the visits to the destination are removed, with the gates and the
    attention held fixed.
    """

    recommendation_index: np.ndarray  # In ascending order.
    trip: np.ndarray  # The trip of the latest visit to the destination.
    is_upcoming: np.ndarray  # Whether all visits to the destination are in the future.
    is_disliked: np.ndarray  # Whether the destination's last rating has a rating weight of 0.
    channel_effects: np.ndarray  # (entries, kernel channels)
    lightgcn_effects: np.ndarray
    total: np.ndarray


class Attribution:
    """The score attribution of a set of recommendations. Each array attribute has a row per recommendation."""

    def __init__(
        self,
        scorer: Scorer,
        users: UserBatch,
        candidates: CandidateScores,
        rows: np.ndarray,
        columns: np.ndarray,
        trips: np.ndarray,
        departure_days: np.ndarray,
    ) -> None:
        """Attribute the scores of the recommendations at (`rows`, `columns`) of `candidates`.

        `trips` has the trip shown for each recommendation, and `departure_days` the start day of its departure, or NaN.
        """
        self.scorer, self.users, self._candidates, self.rows, self._columns = scorer, users, candidates, rows, columns
        self.trips, self.departure_days, self.items = trips, departure_days, candidates.items[rows, columns]
        # Each cause's contribution minus its baseline, a weighted mean over the user's unvisited candidates.
        self.cause_lifts = np.zeros((len(rows), len(CAUSES)), np.float32)
        if candidates.interest is not None:
            self.cause_lifts[:, CAUSES.index(Cause.INTEREST)] = candidates.interest[rows, columns]
        if not (scorer.ranker and (activations := candidates.activations)):
            cause = np.where(users.embeddings.any(axis=1), CAUSES.index(Cause.LIGHTGCN), CAUSES.index(Cause.POPULARITY))
            self.cause_lifts[np.arange(len(rows)), cause[rows]] = 1
            return
        baseline_weights = (
            1 + scorer.model.counts.get_item_counts(scorer.level).weighted_visitors.take(candidates.items)
        ) ** np.float32(BASELINE_EXPONENT)
        baseline_weights *= np.isfinite(candidates.unfiltered_scores) & ~activations.is_return
        baseline_weights /= baseline_weights.sum(axis=1, keepdims=True) + 1e-9
        baselines = (activations.terms @ baseline_weights.astype(np.float32)[:, :, None])[:, :, 0]
        self._values, self._weights = activations.terms[rows, :, columns], activations.get_weights(rows, columns)
        self.term_lifts = self._weights * self._values - (activations.weights[:, 0] * baselines)[rows]
        self.cause_lifts += self.term_lifts @ scorer.ranker.cause_matrix
        self.cause_lifts[:, CAUSES.index(Cause.RETURN)] += (
            scorer.calibration.return_offset * activations.is_return[rows, columns]
        )

    @cached_property
    def visit_effects(self) -> VisitEffects:
        users, scorer, activations = self.users, self.scorer, self._candidates.activations
        history = (activations.state.queries if activations else users.create_queries(False)).history
        destinations = scorer.catalog.destination_indices
        keys = history.query * len(destinations) + destinations[history.trip]
        order = keys.argsort(kind="stable")
        segment_ids, positions = expand_segments(history.offsets, self.rows)
        visits, starts = order[positions], find_run_starts(keys[order])[positions].nonzero()[0]
        first_visits, entry_recommendations = visits[starts], segment_ids[starts]

        def sum_by_destination(values: np.ndarray) -> np.ndarray:
            return values if len(starts) == len(values) else np.add.reduceat(values, starts)

        source_indices = history.source_index[visits]
        lightgcn_effects = sum_by_destination(
            scorer.stages.lightgcn.compute_visit_contributions(users, source_indices, self.items[segment_ids])
        )
        channel_effects = np.zeros((len(starts), 0), np.float32)
        if activations and scorer.ranker:
            attention, channel_count = activations.state.attention, activations.state.attention.shape[1]
            kernel_values = activations.kernel_values.get_values(
                visits, self.rows[segment_ids], self._columns[segment_ids]
            )
            contributions = sum_by_destination(attention.take(visits, axis=0) * kernel_values)
            inverse_totals = np.exp(-self._values[:, :channel_count]).take(entry_recommendations, axis=0)
            remaining_fractions = np.maximum(1 - contributions * inverse_totals, inverse_totals)
            channel_effects = np.log(remaining_fractions) * (-self._weights[:, :channel_count]).take(
                entry_recommendations, axis=0
            )
            lightgcn_effects *= scorer.ranker.sum_lightgcn_weights(self._weights)[entry_recommendations]
        is_upcoming = sum_by_destination((~users.is_upcoming[source_indices]).astype(np.int32)) == 0
        total = channel_effects @ np.ones(channel_effects.shape[1], np.float32) + lightgcn_effects
        is_disliked = users.find_disliked_visits(destinations[users.visits.trip])[source_indices[starts]]
        return VisitEffects(
            entry_recommendations,
            history.trip[first_visits],
            is_upcoming,
            is_disliked,
            channel_effects,
            lightgcn_effects,
            total,
        )

    def find_citable_entries(self, recommendations: np.ndarray) -> np.ndarray:
        """Return the indices into `visit_effects` that belong to `recommendations` and may be cited.

        Such an entry raises the score by more than `MIN_CITED_EFFECT`, and its destination is not disliked.
        """
        effects, is_requested = self.visit_effects, np.zeros(len(self.rows), bool)
        is_requested[recommendations] = True
        return (
            is_requested[effects.recommendation_index] & (effects.total > MIN_CITED_EFFECT) & ~effects.is_disliked
        ).nonzero()[0]

    def select_max_effects(self, entries: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return the index into `entries` of each recommendation's maximum of `effects`, if over `MIN_CITED_EFFECT`."""
        max_indices = find_segment_argmax(self.visit_effects.recommendation_index[entries], effects, len(self.rows))
        max_indices = max_indices[max_indices >= 0]
        return max_indices[effects[max_indices] > MIN_CITED_EFFECT]

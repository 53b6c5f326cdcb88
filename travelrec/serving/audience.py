"""Ranking of users for one destination.

priority = log(travel rate) + log(choice probability) + weight × similarity of the user's history to the destination

The travel rate is a time-decayed count of the user's trips, scaled by their seasonality in the target month. The
similarity weight decreases with the destination's visitor count, since more visitors give more training data.
Every user gets a low-cost estimate, and only the top candidates get a full score.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.arrays import compute_time_decay, find_segment_argmax
from travelrec.data import dates
from travelrec.list_result import ListResult
from travelrec.ranking.batch import UserBatch
from travelrec.serving.explanation.templates import UNBOOKED_REASON
from travelrec.serving.recommender import Recommender
from travelrec.serving.request import Request
from travelrec.serving.target_date import apply_target_date
from travelrec.text import format_count

HALF_LIFE_INTERVALS = 3  # The half-life of a trip, in mean intervals between one user's consecutive trips.
MIN_HALF_LIFE_DAYS, MAX_HALF_LIFE_DAYS = 120, 730
PRIOR_TRAVEL_RATE = 0.1  # The travel rate of a user without bookings.
SEASON_PRIOR_TRIP_COUNT = 4  # A pseudo-count of trips, uniform over the year, that smooths a user's seasonality.
MAX_SIMILARITY_WEIGHT = 8.0  # The similarity weight of a destination without visitors.
HALF_WEIGHT_VISITOR_COUNT = 10  # The visitor count at which the similarity weight is halved.
ESTIMATE_SIMILARITY_WEIGHT = 3.0  # Extra similarity weight in the estimate, as a proxy for the model's score.
CANDIDATE_FACTOR = 10  # Candidates per user of the audience.
MIN_CANDIDATE_COUNT = 3000


class AudienceRanker:
    """Selects the top `audience_size` users for the destination at the catalog index `destination`."""

    def __init__(self, recommender: Recommender, destination: int, audience_size: int, request: Request) -> None:
        self._recommender, self._destination, self._audience_size = recommender, destination, audience_size
        self._request = replace(request, k=1, destination=destination)
        self._item_similarity = recommender.get_scorer("destination").stages.similarity
        self._similarities = self._item_similarity.compute_similarities(np.array([destination]))[0]
        visitor_count = self._item_similarity.visitors[destination]
        self._similarity_weight = (
            MAX_SIMILARITY_WEIGHT * HALF_WEIGHT_VISITOR_COUNT / (HALF_WEIGHT_VISITOR_COUNT + visitor_count)
        )
        self._half_life_days: float | None = None

    def select_candidates(self, batches: Iterable[UserBatch]) -> list[str]:
        """Return the ids of the eligible users in `batches` who have the highest estimated priority."""
        candidate_count = max(MIN_CANDIDATE_COUNT, CANDIDATE_FACTOR * self._audience_size)
        similarity_weight = self._similarity_weight + ESTIMATE_SIMILARITY_WEIGHT
        candidates = pd.DataFrame({"user_id": pd.array([], dtype="str"), "estimate": []})
        for users in batches:
            users = apply_target_date(users, self._request)
            log_rates = np.log(self._compute_travel_rates(users))
            estimates = log_rates + similarity_weight * self._compute_history_similarities(users)
            estimates += users.interest @ np.maximum(self._similarities, 0)
            rows = users.select_columns("user_id").assign(estimate=estimates)
            candidates = pd.concat([candidates, rows[self._is_eligible(users)]], ignore_index=True)
            candidates = candidates.nlargest(candidate_count, "estimate")
        return candidates["user_id"].tolist()

    def rank_users(self, users: UserBatch) -> ListResult:
        """Return a recommendation of the destination for each of the top `users`, with the priority as its `score`."""
        scoring_request = replace(self._request, reasons=False, extra_columns=("choice_probability",))
        result = self._recommender.recommend(users, scoring_request)
        offers, diagnostics = result.table, result.diagnostics
        users = users.take(tables.find_indices(offers["user_id"], users.table["user_id"]))
        dated_users = apply_target_date(users, self._request)
        log_probabilities = np.log(offers["choice_probability"] + 1e-6).fillna(offers["score"]).to_numpy()
        priorities = (
            np.log(self._compute_travel_rates(dated_users))
            + log_probabilities
            + self._similarity_weight * self._compute_history_similarities(dated_users)
        )
        top_rows = np.argsort(-priorities, kind="stable")[: self._audience_size]
        audience = self._recommender.recommend(users.take(top_rows), self._request).table
        if len(top_rows) == self._audience_size:
            diagnostics = replace(diagnostics, why_short=None)
        if self._request.reasons and len(top_rows):
            audience["reason"] = self._build_reasons(dated_users.take(top_rows), audience["reason"].tolist())
        ranks = np.arange(1, len(top_rows) + 1)
        return ListResult(audience.assign(rank=ranks, score=priorities[top_rows].round(4)), diagnostics)

    def _is_eligible(self, users: UserBatch) -> np.ndarray:
        """Return a mask of the `users` who pass the visit policy and the user conditions, and have not refused."""
        bookings = users.build_booking_matrix(self._recommender.catalog.facets["destination"])
        has_booked = bookings[:, [self._destination]].toarray()[:, 0] > 0
        has_refused = users.refusals[:, [self._destination]].toarray()[:, 0] > 0
        masks_by_policy = {"exclude": ~has_booked, "only": has_booked, "include": np.ones(len(users), bool)}
        is_selected = self._recommender.filter.select_users(users.table, self._request)[users.table_rows]
        return masks_by_policy[self._request.visit_policy] & is_selected & ~has_refused

    def _compute_travel_rates(self, users: UserBatch) -> np.ndarray:
        """Return each user's time-decayed trip count, scaled by their seasonality if `users` have a target day."""
        visits, today = users.visits, users.model.facts.today
        self._half_life_days = self._half_life_days or _estimate_half_life_days(users)
        rates = PRIOR_TRAVEL_RATE + users.sum_by_user(
            compute_time_decay(dates.compute_age(visits.day, today), self._half_life_days)
        )
        if users.when is None:
            return rates
        month_distances = np.abs(
            (dates.get_month_indices(visits.day) - dates.get_month_indices(users.when)[visits.user] + 6) % 12 - 6
        )
        is_dated = np.isfinite(visits.day)
        season_counts, dated_counts = users.sum_by_user(is_dated & (month_distances <= 1)), users.sum_by_user(is_dated)
        # The season is a window of three months, so the factor 4 scales its count to a year.
        return rates * (4 * season_counts + SEASON_PRIOR_TRIP_COUNT) / (dated_counts + SEASON_PRIOR_TRIP_COUNT)

    def _compute_history_similarities(self, users: UserBatch) -> np.ndarray:
        """Return the mean similarity of each user's visits to the destination, weighted by `users.rating_weights`."""
        similarities = self._similarities[self._recommender.catalog.destination_indices[users.visits.trip]]
        return users.sum_by_user(users.rating_weights * similarities) / (users.sum_by_user(users.rating_weights) + 1)

    def _build_reasons(self, users: UserBatch, model_reasons: list[str]) -> list[str]:
        """Append each user's trip counts to `model_reasons`.

        `UNBOOKED_REASON` is replaced by the attributes that the destination shares with the most similar visit.
        """
        visits, today = users.visits, users.model.facts.today
        destinations = self._recommender.catalog.destination_indices[visits.trip]
        weighted_similarities = self._similarities[destinations] * users.rating_weights
        most_similar_visits = find_segment_argmax(visits.user, weighted_similarities, len(users))
        recent_counts = users.sum_by_user(visits.day > today - dates.DAYS_PER_YEAR)
        reasons = []
        for row, reason in enumerate(model_reasons):
            if reason == UNBOOKED_REASON and most_similar_visits[row] >= 0:
                destination = destinations[most_similar_visits[row]]
                if description := self._item_similarity.describe_shared_attributes(destination, self._destination):
                    reason = f"You booked {self._item_similarity.get_name(destination)}, and {description}"
            total_clause = format_count(users.offsets[row + 1] - users.offsets[row], "trip")
            recent_clause = f", {recent_counts[row]:.0f} in the last year or to come" if today else ""
            reasons.append(f"{reason}. {total_clause}{recent_clause}")
        return reasons


def _estimate_half_life_days(users: UserBatch) -> float:
    """Return the half-life of a trip, from the mean interval between the consecutive visits of `users`."""
    intervals = np.diff(users.visits.day)[np.diff(users.visits.user) == 0]
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return MAX_HALF_LIFE_DAYS
    return float(np.clip(HALF_LIFE_INTERVALS * np.mean(intervals), MIN_HALF_LIFE_DAYS, MAX_HALF_LIFE_DAYS))

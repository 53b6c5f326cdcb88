"""The serving pipeline: filters, scores and reranks candidates, and builds the recommendation lists."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from travelrec import tables
from travelrec.arrays import gather_columns, log_sum_exp, map_in_threads
from travelrec.arrow_tables import to_frame
from travelrec.consent import find_consenting_users
from travelrec.list_result import ListDiagnostics, ListResult
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.scorer import CandidateScores, Scorer, Stages
from travelrec.serving.availability.departures import Departures
from travelrec.serving.explanation.attribution import Attribution
from travelrec.serving.explanation.breakdown import Explanation, explain_item
from travelrec.serving.explanation.reasons import ReasonWriter
from travelrec.serving.filtering.eligibility import Eligibility
from travelrec.serving.filtering.rules import CandidateFilter
from travelrec.serving.filtering.short_lists import explain_short_list
from travelrec.serving.list_table import RecommendationArrays, TableBuilder
from travelrec.serving.request import Request
from travelrec.serving.reranking import diversity
from travelrec.serving.reranking.exposure_cap import ExposureCap
from travelrec.serving.reranking.trip_selection import TripSelector
from travelrec.serving.target_date import apply_target_date
from travelrec.stores.state import Aliases
from travelrec.text import format_count

_MAX_CAPPED_BATCH_CELLS = 2**25  # The maximum float count of a batch that the exposure cap assigns jointly.


@dataclass(frozen=True)
class _RankedCandidates:
    """A block of users with their selected candidates, in rank order."""

    users: UserBatch
    eligibility: Eligibility
    candidate_scores: CandidateScores
    columns: np.ndarray  # (users, k) column indices into `candidate_scores`, padded with -1.
    confidence: np.ndarray  # (users, k). NaN where interest raises the score, since the interest bonus is not fitted.
    # (users, k). The confidence including the interest bonus. Used to order offers across users, and not displayed.
    choice_probability: np.ndarray

    def compute_utilities(self) -> np.ndarray:
        """Return `choice_probability`, with NaN replaced by the softmax of the scores, and -inf for padding."""
        is_selected = self.columns >= 0
        scores = np.where(
            is_selected, gather_columns(self.candidate_scores.scores, np.maximum(self.columns, 0)), -np.inf
        )
        with np.errstate(invalid="ignore"):
            softmax = np.exp(scores - log_sum_exp(scores)[:, None])
        utilities = np.where(np.isnan(self.choice_probability), softmax, self.choice_probability)
        return np.where(is_selected, utilities, -np.inf)


class Recommender:
    """Builds lists from a model and the catalog's departures, and caches the scorers and filters derived from them."""

    def __init__(
        self,
        model: Model,
        departures: Departures | None = None,
        user_columns: Collection[str] = (),
        unvisited_trip_ids: Collection[str] = (),
        aliases: Aliases | None = None,
    ) -> None:
        self.model, self.catalog, self.user_columns = model, model.catalog, user_columns
        self.departures = departures if departures is not None else Departures.from_model(model)
        self.unvisited_trip_ids, self.aliases = unvisited_trip_ids, aliases or {}
        self.filter = CandidateFilter(model, self.departures, user_columns, unvisited_trip_ids, self.aliases)
        self._stages: dict[Level, tuple[Stages, ReasonWriter]] = {}
        self._scorers: dict[tuple[Level, bool, bool], Scorer] = {}
        self._table_builder = TableBuilder(self.catalog, self.departures)

    def get_scorer(self, level: Level, is_dated: bool = False, with_returns: bool = False) -> Scorer:
        """Return the cached scorer for `level`, `is_dated` and `with_returns`, building it on first use."""
        key = level, is_dated, with_returns
        if key not in self._scorers:
            if level not in self._stages:
                stages = Stages(self.model, level)
                self._stages[level] = stages, ReasonWriter(stages)
            self._scorers[key] = Scorer(self._stages[level][0], is_dated, with_returns)
        return self._scorers[key]

    def recommend(self, users: UserBatch, request: Request, exposure_cap: ExposureCap | None = None) -> ListResult:
        """Return the lists of `users`: one row per recommendation, with the columns of `request.list_columns`.

        `exposure_cap` accumulates its counts across calls.
        """
        inventory = self.filter.get_inventory(request)
        is_selected = self.filter.select_users(users.table, request)[users.table_rows]
        users = apply_target_date(users if is_selected.all() else users.take(np.flatnonzero(is_selected)), request)
        scorer = self.get_scorer(request.level, users.when is not None, request.visit_policy != "exclude")

        def rank_block(_: np.ndarray, block: UserBatch) -> _RankedCandidates:
            eligibility = Eligibility(self.filter, inventory, block, request)
            pool_size = exposure_cap.compute_pool_size(request.k, len(users)) if exposure_cap else request.k
            return _rank_candidates(scorer, block, eligibility, replace(request, k=pool_size))

        def build_arrays(candidates: _RankedCandidates) -> RecommendationArrays:
            return self._build_arrays(scorer, candidates, request)

        if exposure_cap:
            array_blocks = []
            for _, batch in users.iterate_blocks(max(1, _MAX_CAPPED_BATCH_CELLS // scorer.cells_per_user)):
                capped_blocks = _apply_exposure_cap(
                    scorer, map_in_threads(rank_block, scorer.split_into_blocks(batch)), exposure_cap, request.k
                )
                array_blocks += map_in_threads(build_arrays, zip(capped_blocks, strict=True))
        else:
            array_blocks = map_in_threads(
                lambda rows, block: build_arrays(rank_block(rows, block)), scorer.split_into_blocks(users)
            )
        table = self._table_builder.build_table(users.table, array_blocks, request)
        explanation, dropped_count, non_consenting_user_count = None, 0, 0
        if len(table) < request.k * len(users) or not is_selected.any():
            explanation = explain_short_list(self.filter, scorer, users, table, request)
            if exposure_cap and (dropped_count := exposure_cap.dropped_count):
                explanation += (
                    f" max_share {exposure_cap.max_share:g} cannot be met for everyone: "
                    f"{format_count(dropped_count, 'user')} got no list."
                )
        if request.consent_columns:
            has_list = tables.is_in(users.table["user_id"], table["user_id"])
            has_consent = find_consenting_users(to_frame(users.table), request.consent_columns)
            non_consenting_user_count = int((has_list & ~has_consent).sum())
        warning = self.filter.describe_missing_rates(request.filters)
        return ListResult(
            table,
            ListDiagnostics(self.model.facts.name, explanation, warning, dropped_count, non_consenting_user_count),
        )

    def explain(self, user: UserBatch, destination: str, request: Request) -> Explanation:
        """Return the breakdown of the score of `destination`, a name or an id, for the single `user`."""
        user = apply_target_date(user, request)
        items, rows = np.array([self.filter.find_destination_index(destination)]), np.zeros(1, int)
        is_return = self.get_scorer("destination").exclusions.is_return(user, items[None])[0, 0]
        scorer = self.get_scorer("destination", user.when is not None, bool(is_return))
        eligibility = Eligibility(self.filter, self.filter.get_inventory(request), user, request)
        trips = self._select_trips(scorer, user, rows, items, eligibility)
        start_days = self.departures.get_start_days(eligibility.select_departures(rows, trips))
        return explain_item(scorer, self._stages["destination"][1], user, items[0], trips, start_days)

    def find_most_popular_destinations(self, user: UserBatch, request: Request) -> np.ndarray:
        """Return the indices of the `request.k` most visited destinations that are eligible for the single `user`."""
        user, request = apply_target_date(user, request), replace(request, level="destination", variety=0)
        scorer = self.get_scorer("destination", with_returns=request.visit_policy != "exclude")
        eligibility = Eligibility(self.filter, self.filter.get_inventory(request), user, request)
        is_allowed, visitor_counts = eligibility.build_item_mask(scorer), self.model.counts.destination.visitors[None]
        scores = np.where((visitor_counts > 0) & (True if is_allowed is None else is_allowed), visitor_counts, -np.inf)
        scores[scorer.find_excluded_items(user)] = -np.inf
        candidate_scores = CandidateScores(np.arange(scores.shape[1])[None], scores, scores)
        columns = diversity.select_columns(
            scorer, candidate_scores, request, diversity.compute_pool_size(scorer, request)
        )[0]
        return columns[columns >= 0]

    def _build_arrays(self, scorer: Scorer, candidates: _RankedCandidates, request: Request) -> RecommendationArrays:
        """Flatten the selected `candidates`, and add the trip, departure and reason of each."""
        users, candidate_scores, is_selected = candidates.users, candidates.candidate_scores, candidates.columns >= 0
        rows, positions = np.nonzero(is_selected)
        columns = candidates.columns[rows, positions]
        trips = self._select_trips(scorer, users, rows, candidate_scores.items[rows, columns], candidates.eligibility)
        departures, reasons = candidates.eligibility.select_departures(rows, trips), np.full(len(rows), None)
        if request.reasons and len(rows):
            start_days = self.departures.get_start_days(departures)
            attribution = Attribution(scorer, users, candidate_scores, rows, columns, trips, start_days)
            reasons, _ = self._stages[scorer.level][1].write_reasons(attribution)
        return RecommendationArrays(
            user=users.table_rows[rows],
            rank=is_selected.cumsum(axis=1)[rows, positions],
            trip=trips,
            departure=departures,
            is_reachable=self.filter.reachability.is_reachable(users, rows, trips),
            score=candidate_scores.scores[rows, columns].astype(float).round(4),
            confidence=candidates.confidence[rows, positions].round(5),
            choice_probability=candidates.choice_probability[rows, positions],
            reason=reasons,
        )

    def _select_trips(
        self, scorer: Scorer, users: UserBatch, rows: np.ndarray, items: np.ndarray, eligibility: Eligibility
    ) -> np.ndarray:
        """Return the index of the trip to display for each pair of `rows` and `items`."""
        if scorer.level == "trip" or not self.catalog.has_multiple_trips_per_destination:
            return scorer.item_trips[items]
        return self._trip_selector.select_trips(users, rows, items, eligibility)

    @cached_property
    def _trip_selector(self) -> TripSelector:
        return TripSelector(self.get_scorer("destination").stages, self.filter.reachability)


def _rank_candidates(scorer: Scorer, users: UserBatch, eligibility: Eligibility, request: Request) -> _RankedCandidates:
    """Score the eligible items of `users`, select `request.k` per user, and compute their confidence."""
    pool_size = diversity.compute_pool_size(scorer, request)
    candidate_scores = scorer.score_candidates(users, eligibility.build_item_mask(scorer), pool_size)
    padded_columns = diversity.select_columns(scorer, candidate_scores, request, pool_size)
    if not scorer.has_confidence:
        missing_probabilities = np.full(padded_columns.shape, np.nan)
        return _RankedCandidates(
            users, eligibility, candidate_scores, padded_columns, missing_probabilities, missing_probabilities
        )
    columns, all_scores = np.maximum(padded_columns, 0), candidate_scores.unfiltered_scores
    scores = gather_columns(candidate_scores.scores, columns)
    items = gather_columns(candidate_scores.items, columns)
    if scorer.with_returns and not scorer.has_fitted_returns:  # Confidence is then normalized over new items only.
        is_return = scorer.exclusions.is_return(users, candidate_scores.items)
        scores = np.where(gather_columns(is_return, columns), np.nan, scores)
        all_scores = np.where(is_return, -np.inf, all_scores)
    confidence = choice_probability = scorer.compute_confidence(users, items, scores, all_scores).astype(float)
    if candidate_scores.interest is not None:
        confidence = scorer.compute_confidence(users, items, scores, all_scores - candidate_scores.interest).astype(
            float
        )
        confidence[gather_columns(candidate_scores.interest, columns) > 0] = np.nan
    return _RankedCandidates(users, eligibility, candidate_scores, padded_columns, confidence, choice_probability)


def _apply_exposure_cap(
    scorer: Scorer, blocks: list[_RankedCandidates], exposure_cap: ExposureCap, k: int
) -> list[_RankedCandidates]:
    """Return `blocks` with at most `k` candidates per user, assigned jointly within `exposure_cap`."""
    items = np.vstack(
        [np.take_along_axis(block.candidate_scores.items, np.maximum(block.columns, 0), 1) for block in blocks]
    )
    destinations = scorer.catalog.destination_indices[scorer.item_trips[items]]
    destination_ids = scorer.catalog.destinations["destination_id"].tolist()
    utilities = np.vstack([block.compute_utilities() for block in blocks])
    is_offered = exposure_cap.select_offers(utilities, destinations, destination_ids, k)
    masks = np.split(is_offered, np.cumsum([len(block.users) for block in blocks])[:-1])
    return [
        replace(block, columns=np.where(mask, block.columns, -1)) for block, mask in zip(blocks, masks, strict=True)
    ]

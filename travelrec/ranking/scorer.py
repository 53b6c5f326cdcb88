"""Runs the scoring stages in order. Lists, explanations, evaluation and validation all use this code path."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from travelrec.arrays import gather_columns, select_top_k
from travelrec.data.counts import MAX_DENSE_ITEMS
from travelrec.model.trained import Calibration, Model
from travelrec.options import Level
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.calibration import compute_confidence
from travelrec.ranking.embeddings import LightGCNSpace
from travelrec.ranking.exclusion import Exclusions, MatrixIndices
from travelrec.ranking.interest import Interest
from travelrec.ranking.item_similarity import ItemSimilarity
from travelrec.ranking.ranker import Activations, QueryState, Ranker
from travelrec.ranking.retrieval import Retriever

CANDIDATE_COUNT = 200  # Doubled for a dated query, for which the retrieval score is less accurate.
MAX_BLOCK_CELLS = 2**22  # The maximum number of floats in a block's arrays.
CELLS_PER_CANDIDATE = 64
_FILTER_PENALTY = 1000  # Ranks an item below all allowed items. Many ties at -inf would make partitioning slow.


@dataclass(frozen=True)
class CandidateScores:
    """The result of `Scorer.score_candidates`. Each array is users × candidates unless stated otherwise."""

    items: np.ndarray
    scores: np.ndarray  # -inf for a candidate that is excluded or filtered out.
    unfiltered_scores: np.ndarray  # -inf for an item that would not be a candidate without the filter.
    interest: np.ndarray | None = None  # The interest bonus included in both scores. None without interest.
    activations: Activations | None = None  # None without a ranker.
    retrieval_scores: np.ndarray | None = None  # Users × all items. None if retrieval was skipped.


class Stages:
    """The scoring stages of one model and level, shared by the scorers of all query types."""

    def __init__(self, model: Model, level: Level) -> None:
        self.model, self.level, saved_state = model, level, model.get_ranker(level)
        self.lightgcn = LightGCNSpace(model, level)
        self.ranker = Ranker(model, level, saved_state, self.lightgcn) if saved_state else None
        self.retriever = Retriever(model, level, self.lightgcn, self.ranker)
        self.exclusions = Exclusions(model.catalog, level)

    @cached_property
    def similarity(self) -> ItemSimilarity:
        return ItemSimilarity(self.model)

    @cached_property
    def interest(self) -> Interest:
        return Interest(self.model.catalog, self.similarity)


class Scorer:
    """Scores one type of query. An item is a destination or a trip, by `level`, indexed as in the catalog's facet."""

    def __init__(self, stages: Stages, is_dated: bool = False, with_returns: bool = False) -> None:
        self.stages, self.model, self.catalog, self.level = stages, stages.model, stages.model.catalog, stages.level
        self.is_dated, self.with_returns = is_dated and self.model.supports_dated_queries, with_returns
        self.ranker, self.exclusions = stages.ranker, stages.exclusions
        self.calibration = self.ranker.saved_state.get_calibration(self.is_dated) if self.ranker else Calibration()
        self.item_trips = self.catalog.get_item_trips(self.level)  # The representative trip of each item.
        self._retrieved_count = CANDIDATE_COUNT * (1 + self.is_dated)
        self._is_dense = len(self.item_trips) <= MAX_DENSE_ITEMS

    @classmethod
    def from_model(cls, model: Model, level: Level, is_dated: bool = False, with_returns: bool = False) -> Scorer:
        return cls(Stages(model, level), is_dated, with_returns)

    @property
    def has_confidence(self) -> bool:
        return self.calibration.inverse_temperature is not None

    @property
    def has_fitted_returns(self) -> bool:
        return self.calibration.return_weights is not None

    @property
    def candidate_count(self) -> int:
        return len(self.item_trips) if self._is_dense else self._retrieved_count

    @property
    def cells_per_user(self) -> int:
        return CELLS_PER_CANDIDATE * self.candidate_count

    def split_into_blocks(self, users: UserBatch) -> Iterator[tuple[np.ndarray, UserBatch]]:
        """Yield the row indices and the batch of each block of `users` whose arrays fit in `MAX_BLOCK_CELLS`."""
        trip_cell_count = len(self.catalog.trips)
        if self.stages.retriever.is_cosine_scored:  # The only array with a column for each trip is then boolean.
            trip_cell_count //= np.dtype(np.float32).itemsize
        cells_per_user = max(len(self.item_trips), trip_cell_count, self.cells_per_user)
        return users.iterate_blocks(max(1, MAX_BLOCK_CELLS // cells_per_user))

    def find_excluded_items(self, users: UserBatch) -> MatrixIndices:
        return self.exclusions.find_excluded_items(users, self.with_returns)

    def score_candidates(
        self, users: UserBatch, filter_mask: np.ndarray | None = None, min_count: int = 1
    ) -> CandidateScores:
        """Score at least `min_count` candidates for each of `users`.

        `filter_mask` is users × items, or one row for all users, and is true for the allowed items. The unfiltered
        candidates are also scored, so that the filter changes neither the confidence nor the reasons.
        """
        interest = self._compute_interest(users)
        if not self.ranker:
            return self._score_without_ranker(users, filter_mask, min_count, interest)
        state, retrieval_scores = self.ranker.encode_users(users, self.is_dated), None
        if self._is_dense:
            items = np.arange(len(self.item_trips))[None].repeat(len(users), axis=0)
            is_candidate = np.ones(items.shape, bool)
            is_candidate[self.find_excluded_items(users)] = False
            is_eligible = is_candidate if filter_mask is None else is_candidate & filter_mask
        else:
            retrieval_scores = self.stages.retriever.score_items_for_ranker(state, self.is_dated, self.with_returns)
            if interest is not None:
                retrieval_scores += interest
            retrieval_scores[self.find_excluded_items(users)] = -np.inf
            items, is_eligible, is_candidate = _select_candidates(
                retrieval_scores, filter_mask, max(self._retrieved_count, min_count)
            )
        activations = self._run_ranker(users, state, items)
        interest = None if interest is None else gather_columns(interest, items)
        scores = activations.scores if interest is None else activations.scores + interest
        scores, unfiltered_scores = (np.where(mask, scores, -np.inf) for mask in (is_eligible, is_candidate))
        return CandidateScores(items, scores, unfiltered_scores, interest, activations, retrieval_scores)

    def score_item(self, user: UserBatch, item: int) -> tuple[CandidateScores, int, float]:
        """Return the candidates of the one-row batch `user` including `item`, the item's column and its score.

        `item` may be an excluded item.
        """
        candidates = self.score_candidates(user)
        interest = self._compute_interest(user)
        if item not in candidates.items:
            items, scores = np.append(candidates.items, item)[None], np.append(candidates.scores, -np.inf)[None]
            activations = candidates.activations
            if activations:
                activations = self._run_ranker(user, activations.state, items)
            candidates = CandidateScores(
                items, scores, scores, None if interest is None else gather_columns(interest, items), activations
            )
        column = int((candidates.items[0] == item).argmax())
        score = (
            candidates.activations.scores[0, column]
            if candidates.activations
            else self.stages.retriever.score_items(user)[0, item]
        )
        return candidates, column, float(score + (0 if interest is None else interest[0, item]))

    def compute_confidence(
        self, users: UserBatch, items: np.ndarray, scores: np.ndarray, all_scores: np.ndarray
    ) -> np.ndarray:
        """Return the probability that each of `items` is its user's next booking, normalized over `all_scores`."""
        is_return = self.with_returns and self.exclusions.is_return(users, items)
        return compute_confidence(self.calibration, scores, all_scores, is_return)

    def _compute_interest(self, users: UserBatch) -> np.ndarray | None:
        return self.stages.interest.compute_bonuses(users, self.item_trips) if users.has_interest else None

    def _run_ranker(self, users: UserBatch, state: QueryState, items: np.ndarray) -> Activations:
        assert self.ranker
        is_visited = self.with_returns and self.exclusions.is_return(users, items)
        return self.ranker.score_candidates(state, None if self._is_dense else items, self.is_dated, is_visited)

    def _score_without_ranker(
        self, users: UserBatch, filter_mask: np.ndarray | None, min_count: int, interest: np.ndarray | None
    ) -> CandidateScores:
        retrieval_scores = self.stages.retriever.score_items(users)
        if interest is not None:
            retrieval_scores += interest
        retrieval_scores[self.find_excluded_items(users)] = -np.inf
        items = select_top_k(
            retrieval_scores
            if filter_mask is None
            else np.where(filter_mask, retrieval_scores, retrieval_scores - _FILTER_PENALTY),
            min_count,
        )
        scores = gather_columns(retrieval_scores, items)
        filtered_scores = (
            scores if filter_mask is None else np.where(np.take_along_axis(filter_mask, items, 1), scores, -np.inf)
        )
        return CandidateScores(
            items,
            filtered_scores,
            scores,
            None if interest is None else gather_columns(interest, items),
            None,
            retrieval_scores,
        )


def _select_candidates(
    retrieval_scores: np.ndarray, filter_mask: np.ndarray | None, candidate_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the top `candidate_count` allowed items, then the unfiltered top items that `filter_mask` rejects.

    The second and third results are masks of the filtered and of the unfiltered top items. An item is excluded by a
    value of -inf in `retrieval_scores`.
    """
    top_items = select_top_k(retrieval_scores, candidate_count)
    if filter_mask is None:
        is_candidate = np.isfinite(gather_columns(retrieval_scores, top_items))
        return top_items, is_candidate, is_candidate
    top_allowed_items = select_top_k(
        np.where(filter_mask, retrieval_scores, retrieval_scores - _FILTER_PENALTY), candidate_count
    )
    is_allowed = np.take_along_axis(filter_mask, top_items, 1)
    column_count, shared_count = top_items.shape[1], is_allowed.sum(axis=1, keepdims=True)
    filtered_out_items = gather_columns(
        top_items, np.argsort(is_allowed, axis=1, kind="stable")[:, : column_count - shared_count.min()]
    )
    items = np.hstack([top_allowed_items, filtered_out_items])
    is_included = np.isfinite(gather_columns(retrieval_scores, items))
    is_eligible = np.hstack(
        [np.take_along_axis(filter_mask, top_allowed_items, 1), np.zeros(filtered_out_items.shape, bool)]
    )
    # `top_items` and `top_allowed_items` are in descending score order, so their common items are a prefix
    # of `top_allowed_items`.
    is_candidate = np.hstack(
        [np.arange(column_count) < shared_count, np.arange(filtered_out_items.shape[1]) < column_count - shared_count]
    )
    return items, is_included & is_eligible, is_included & is_candidate

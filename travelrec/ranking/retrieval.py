"""The retrieval stage: computes a low-cost score for every item. Without a ranker, that score is final."""

from functools import cached_property

import numpy as np

from travelrec.arrays import expand_segments, select_top_k
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.embeddings import LightGCNSpace
from travelrec.ranking.ranker import QueryState, Ranker

POPULARITY_WEIGHT = 0.5  # The weight of log(1 + weighted visitors), if `facts.popularity_weight` is not set.
NEIGHBOR_DEPTH = 2  # The number of latest visits whose same-journey neighbors get a bonus.
# The number of most popular items that are always candidates, because LightGCN favors items similar to the history.
POPULAR_CANDIDATE_COUNT = 20
CANDIDATE_BONUS = 100  # A score bonus large enough to make an item a candidate.
MAX_RETRIEVED_RETURNS = 100  # The number of latest visits that are always candidates if `with_returns` is set.


class Retriever:
    """Scores all items of one model and level with a matrix product."""

    def __init__(self, model: Model, level: Level, lightgcn: LightGCNSpace, ranker: Ranker | None) -> None:
        self._model, self._level, self._lightgcn, self._ranker = model, level, lightgcn, ranker
        self._log_popularity = np.log1p(model.counts.get_item_counts(level).weighted_visitors)
        self._popular_items = select_top_k(self._log_popularity[None], POPULAR_CANDIDATE_COUNT)[0]
        self._item_codes = model.catalog.facets[level].codes
        self.is_cosine_scored = model.facts.settings.uses_ranker or model.facts.popularity_weight is not None

    def score_items(self, users: UserBatch) -> np.ndarray:
        """Return `users` × items scores: cosine / τ + weight × log(1 + weighted visitors).

        For the `paper` recipe, the score is the dot product of the embeddings.
        """
        if self.is_cosine_scored:
            return self._score_queries([self._lightgcn.compute_queries(users)])
        catalog, scores = self._model.catalog, users.embeddings @ self._model.embeddings.trips.T
        if self._level == "destination" and catalog.has_multiple_trips_per_destination:
            scores = catalog.reduce_by_destination(np.maximum, scores)
        scores[~users.embeddings.any(axis=1)] = self._log_popularity
        return scores

    def score_items_for_ranker(self, state: QueryState, is_dated: bool, with_returns: bool) -> np.ndarray:
        """Return queries × items scores for `state`, from which the ranker's candidates are selected.

        The scores are those of `score_items` plus the tower's term, with bonuses for the most popular items, for
        visited items if `with_returns`, and for the neighbors of the latest visits if `is_dated`.
        """
        assert self._ranker
        history, directions = state.queries.history, state.lightgcn_queries
        queries = [(directions[:, 0] + directions[:, 2]) / 2 if is_dated else directions[:, 0]]
        if state.tower_queries is not None:
            queries.append(self._ranker.get_tower_weight(is_dated) * state.tower_queries)
        scores = self._score_queries(queries)
        scores[:, self._popular_items] += CANDIDATE_BONUS
        if with_returns:
            is_recent = history.position < MAX_RETRIEVED_RETURNS
            scores[history.query[is_recent], self._item_codes[history.trip[is_recent]]] += CANDIDATE_BONUS
        if is_dated:
            kernel = self._ranker.features.kernels.neighbor_kernel
            recent_indices = (history.position < NEIGHBOR_DEPTH).nonzero()[0]
            visit_indices, neighbors, lifts = kernel.find_neighbors(self._item_codes[history.trip[recent_indices]])
            bonuses = np.log1p(lifts) / (1 + history.position[recent_indices][visit_indices])
            if self._level == "trip":
                destination_trips = self._model.catalog.destination_trip_matrix
                neighbor_indices, entries = expand_segments(destination_trips.indptr, neighbors)
                visit_indices = visit_indices[neighbor_indices]
                neighbors = destination_trips.indices[entries]
                bonuses = bonuses[neighbor_indices]
            cells = history.query[recent_indices][visit_indices] * scores.shape[1] + neighbors
            np.add.at(scores.ravel(), cells, bonuses.astype(np.float32))
        return scores

    def _score_queries(self, queries: list[np.ndarray]) -> np.ndarray:
        query_matrix = np.hstack([np.ones((len(queries[0]), 1), np.float32), *queries])
        return query_matrix @ self._item_matrix[: query_matrix.shape[1]]

    @cached_property
    def _item_matrix(self) -> np.ndarray:
        """A column for each item: its weighted popularity, its LightGCN direction and its tower vector."""
        popularity = (self._model.facts.popularity_weight or POPULARITY_WEIGHT) * self._log_popularity[:, None]
        column_groups = [popularity, self._lightgcn.item_directions]
        if self._ranker and self._ranker.item_vectors is not None:
            column_groups.append(self._ranker.item_vectors)
        return np.ascontiguousarray(np.hstack(column_groups, dtype=np.float32).T)

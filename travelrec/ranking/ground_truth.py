"""Held-out bookings as the targets of queries, for calibrating the ranker and for evaluating any model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.arrays import build_incidence_matrix, gather_columns, lookup_sparse_values, select_top_k
from travelrec.arrow_tables import from_frame
from travelrec.data.dataset import Dataset
from travelrec.data.splits import EvaluationQueries
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.scorer import Scorer

ScoreFunction = Callable[[UserBatch], np.ndarray]  # Returns users × all items scores, for a model or a baseline.


@dataclass(frozen=True)
class Ranking:
    """The result of `GroundTruth.rank_targets`."""

    ranks: np.ndarray  # The 1-based rank of each target. Infinite for an item that cannot be recommended.
    lists: np.ndarray  # (users, k) items, padded with -1.
    confidence: np.ndarray | None  # (users, k): the confidence of each entry of `lists`.


@dataclass(frozen=True)
class GroundTruth:
    """The targets of a set of queries: an entry per distinct held-out item, sorted by query and booking order."""

    batch: UserBatch  # A row per query: the user with the history that precedes the targets.
    data_rows: np.ndarray  # For each query, the user's row in the dataset.
    user: np.ndarray  # Each entry's row in `batch`.
    item: np.ndarray  # -1 for an item outside the model's catalog, which always counts as a miss.
    trip: np.ndarray  # The trip's index in the dataset.
    day: np.ndarray
    is_new: np.ndarray  # Whether the user has not visited the item before.

    @classmethod
    def from_queries(cls, dataset: Dataset, queries: EvaluationQueries, scorer: Scorer) -> GroundTruth:
        """Map the histories and targets of `queries` from the indices of `dataset` to those of `scorer`."""
        model_trip_indices = tables.find_indices(dataset.trips["trip_id"], scorer.catalog.trips["trip_id"])
        history = replace(queries.history, trip=model_trip_indices[queries.history.trip])
        batch = UserBatch.from_visits(
            scorer.model, from_frame(dataset.users.take(queries.users)), history.take(history.trip >= 0)
        )
        batch = replace(batch, when=queries.target_days, query_day=queries.target_days)

        item_ids = dataset.trips[f"{scorer.level}_id"]
        targets = queries.targets
        targets = targets.take(targets.is_first_visit(pd.factorize(item_ids)[0][targets.trip]))
        item = tables.find_indices(item_ids, scorer.catalog.trips[item_ids.name].take(scorer.item_trips))[targets.trip]
        visit_matrix = build_incidence_matrix(
            *scorer.exclusions.find_visited_items(batch), (len(batch), len(scorer.item_trips))
        )
        return cls(
            batch,
            queries.users,
            targets.user,
            item,
            targets.trip,
            targets.day,
            lookup_sparse_values(visit_matrix, targets.user, item) == 0,
        )

    def select_new_entries(self) -> GroundTruth:
        return self.select_entries(self.is_new)

    def select_immediate_returns(self) -> GroundTruth:
        """Return the dated entries that are their query's first target and have an already visited item."""
        return self.select_entries(~self.is_new & (self.index_in_query == 0) & np.isfinite(self.day))

    def select_entries(self, is_selected: np.ndarray) -> GroundTruth:
        return replace(
            self, **{name: getattr(self, name)[is_selected] for name in ("user", "item", "trip", "day", "is_new")}
        )

    def drop_empty_queries(self) -> GroundTruth:
        """Return a copy without the queries that have no entry."""
        rows, user = np.unique(self.user, return_inverse=True)
        return replace(self, batch=self.batch.take(rows), data_rows=self.data_rows[rows], user=user)

    @property
    def index_in_query(self) -> np.ndarray:
        """The 0-based index of each entry among the entries of its query."""
        return np.arange(len(self.user)) - np.searchsorted(self.user, self.user)

    @property
    def next_booking_probability(self) -> np.ndarray:
        """The probability that each entry is its user's next booking.

        The probability is uniform over a query's entries if any entry is undated.
        """
        has_undated = np.bincount(self.user, np.isnan(self.day))[self.user] > 0
        return np.where(has_undated, 1 / np.bincount(self.user)[self.user], self.index_in_query == 0)

    def find_known_entries(self, rows: np.ndarray) -> np.ndarray:
        """Return the entry indices of the consecutive queries `rows` whose items are in the model's catalog."""
        entries = np.arange(*np.searchsorted(self.user, [rows[0], rows[-1] + 1]))
        return entries[self.item[entries] >= 0]

    def rank_targets(
        self, compute_scores: ScoreFunction, scorer: Scorer, k: int, with_confidence: bool = False
    ) -> Ranking:
        """Rank the items that `scorer` does not exclude by `compute_scores`, and list the top `k` per query.

        Set `with_confidence` only if `compute_scores` returns the scores of `scorer`.
        """
        ranks = np.full(len(self.user), np.inf)
        lists, confidences = [np.empty((0, min(k, len(scorer.item_trips))), int)], []
        for rows, users in scorer.split_into_blocks(self.batch):
            scores = compute_scores(users)
            scores[scorer.find_excluded_items(users)] = -np.inf
            top_items = select_top_k(scores, k)
            lists.append(np.where(np.isfinite(gather_columns(scores, top_items)), top_items, -1))
            if with_confidence and scorer.has_confidence:
                confidences.append(
                    scorer.compute_confidence(users, top_items, gather_columns(scores, top_items), scores)
                )
            entries = self.find_known_entries(rows)
            ranks[entries] = _compute_ranks(scores, top_items, self.user[entries] - rows[0], self.item[entries])
        return Ranking(ranks, np.vstack(lists), np.vstack(confidences) if confidences else None)


def _compute_ranks(scores: np.ndarray, lists: np.ndarray, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return the 1-based rank of each of `items` in its row of `scores`. Ties outside `lists` get the worst rank."""
    target_scores = scores[rows, items]
    pessimistic_ranks = [np.count_nonzero(scores[row] >= score) for row, score in zip(rows, target_scores, strict=True)]
    is_list_match = lists[rows] == items[:, None]
    ranks = np.where(
        is_list_match.any(axis=1), is_list_match.argmax(axis=1) + 1, np.maximum(lists.shape[1] + 1, pessimistic_ranks)
    )
    return np.where(np.isfinite(target_scores), ranks, np.inf)

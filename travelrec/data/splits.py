"""Splits of a dataset into training and held-out visits, and the evaluation queries for the held-out visits."""

from dataclasses import dataclass, replace

import numpy as np

from travelrec.arrays import expand_segments
from travelrec.data.dataset import Dataset, Visits

MAX_HELD_OUT_FRACTION = 0.6  # A temporal split that holds out more is rejected: nearly all bookings share one date.
MAX_HISTORY_LENGTH = 300  # In visits, for a dated query.
LONG_LEAD_FRACTION = 0.2  # The fraction of a ranker's training queries whose query day is moved earlier.
MAX_LEAD_DAYS = 240  # The maximum number of days by which a moved query day precedes its target visit.


@dataclass(frozen=True)
class Split:
    """The training and held-out masks over the visits of a dataset, each of shape (visits,)."""

    is_train: np.ndarray
    is_held_out: np.ndarray
    cutoff: float | None = None  # The first held-out day of a temporal split. None for a random split.

    def select_training_data(self, dataset: Dataset) -> Dataset:
        """Return `dataset` reduced to its training visits, their users, and the trips that are visited or listed."""
        return dataset.filter_visits(self.is_train, self.get_reference_day(dataset))

    def get_reference_day(self, dataset: Dataset) -> float:
        """Return the last day of the training period of `dataset`."""
        return dataset.today if self.cutoff is None else self.cutoff - 1

    def has_positive_training_visit(self, dataset: Dataset) -> bool:
        """Return whether any training visit of `dataset` has a positive rating weight, which training requires."""
        return bool((dataset.visits.compute_rating_weights(dataset.rating_scale)[self.is_train] > 0).any())


@dataclass(frozen=True)
class RandomHoldout:
    """The parameters of `split_randomly`."""

    link_fraction: float  # The fraction of user-trip links to hold out, each with all its bookings.
    user_fraction: float = 0  # The fraction of users to hold out entirely, as cold-start users.


def split_by_date(dataset: Dataset, held_out_fraction: float) -> Split | None:
    """Hold out the latest `held_out_fraction` of the visits of `dataset`.

    Return None if `dataset` is undated, or if the split would hold out more than `MAX_HELD_OUT_FRACTION`.

    All users have the same cutoff, so neither an itinerary's earlier legs nor a companion's booking leaks a target.
    The split uses the booking date where it is known, so a trip that was booked before the cutoff is not a target.
    """
    if not dataset.is_dated:
        return None
    days = np.floor(dataset.visits.first_known_day)
    cutoff = float(np.nanquantile(days, 1 - held_out_fraction, method="higher"))
    is_held_out = days >= cutoff
    return Split(~is_held_out, is_held_out, cutoff) if is_held_out.mean() <= MAX_HELD_OUT_FRACTION else None


def split_randomly(dataset: Dataset, holdout: RandomHoldout, rng: np.random.Generator) -> Split:
    """Hold out random links and users of `dataset`, in the fractions that `holdout` specifies."""
    link_ids = dataset.visits.compute_pair_ids(dataset.visits.trip)
    is_link_held_out = rng.random(link_ids.max() + 1) < holdout.link_fraction
    is_user_held_out = rng.random(len(dataset.users)) < holdout.user_fraction
    is_held_out = is_link_held_out[link_ids] | is_user_held_out[dataset.visits.user]
    return Split(~is_held_out, is_held_out)


@dataclass(frozen=True)
class EvaluationQueries:
    """Ranking queries, each for one user at one time. The `user` field of their visits is the query index."""

    users: np.ndarray  # The dataset row of each query's user, shape (queries,).
    history: Visits
    targets: Visits  # The held-out visits with a positive rating weight.
    target_days: np.ndarray | None = None  # The target day of each query. None for undated queries.


def build_undated_queries(
    dataset: Dataset, split: Split, max_query_count: int, rng: np.random.Generator
) -> EvaluationQueries:
    """Build a query for each user with a held-out target in `split`, sampled down to `max_query_count`.

    A query's history is all of the user's training visits.
    """
    visits = dataset.visits
    is_target = split.is_held_out & (visits.compute_rating_weights(dataset.rating_scale) > 0)
    users = _sample_rows(np.unique(visits.user[is_target]), max_query_count, rng)
    query_indices, rows = expand_segments(_compute_user_offsets(dataset), users)
    query_visits = replace(visits.take(rows), user=query_indices)
    return EvaluationQueries(users, query_visits.take(split.is_train[rows]), query_visits.take(is_target[rows]))


def build_dated_queries(
    dataset: Dataset,
    is_held_out: np.ndarray,
    max_query_count: int,
    rng: np.random.Generator,
    with_long_leads: bool = False,
) -> EvaluationQueries:
    """Build a query for each dated target that the mask `is_held_out` selects, sampled down to `max_query_count`.

    A query's history is the user's earlier visits, held out or not, that were known on the query day. With
    `with_long_leads`, the query day of `LONG_LEAD_FRACTION` of the queries is moved earlier.
    """
    visits = dataset.visits
    is_target = is_held_out & (visits.compute_rating_weights(dataset.rating_scale) > 0) & np.isfinite(visits.day)
    target_rows = _sample_rows(np.flatnonzero(is_target), max_query_count, rng)
    query_count, users, target_days = len(target_rows), visits.user[target_rows], visits.day[target_rows]
    start_rows = np.maximum(_compute_user_offsets(dataset)[users], target_rows - MAX_HISTORY_LENGTH)
    history_offsets = np.column_stack([start_rows, target_rows]).ravel()
    query_indices, rows = expand_segments(history_offsets, 2 * np.arange(query_count))

    query_days = visits.first_known_day[target_rows]
    if with_long_leads:
        has_long_lead = rng.random(query_count) < LONG_LEAD_FRACTION
        earlier_days = np.minimum(query_days, target_days - MAX_LEAD_DAYS * rng.random(query_count))
        query_days = np.where(has_long_lead, earlier_days, query_days)
    is_known = ~(visits.first_known_day[rows] > query_days[query_indices])
    history = replace(visits.take(rows), user=query_indices).take(is_known)
    targets = replace(visits.take(target_rows), user=np.arange(query_count))
    return EvaluationQueries(users, history, targets, target_days)


def _compute_user_offsets(dataset: Dataset) -> np.ndarray:
    """Return the start of each user's segment of `dataset.visits`, shape (users + 1,)."""
    return np.searchsorted(dataset.visits.user, np.arange(len(dataset.users) + 1))


def _sample_rows(rows: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= max_count else np.sort(rng.choice(rows, max_count, replace=False))

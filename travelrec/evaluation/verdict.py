"""The verdict of the comparison with popularity, and the diagnosis of sparse data."""

import numpy as np
import pandas as pd
from scipy import sparse

from travelrec.arrays import build_incidence_matrix, get_row_indices
from travelrec.data.dataset import Dataset
from travelrec.evaluation.result import Verdict
from travelrec.options import Level
from travelrec.text import format_count

MIN_USER_COUNT = 50


def decide_verdict(
    user_count: int, gain: dict[str, float], model_ndcg: float, popularity_ndcg: float, k: int
) -> tuple[Verdict, str]:
    """Return the verdict and its user-facing sentence. `gain` is the paired NDCG difference, with its interval."""
    if user_count < MIN_USER_COUNT:
        return build_insufficient_data_verdict(user_count)
    comparison = f"NDCG@{k} is {model_ndcg:.3f} against {popularity_ndcg:.3f}, over {user_count:,} users"
    if gain["low"] > 0:
        return "better", f"These lists are better than offering the most popular places, beyond chance: {comparison}."
    sentence = f"These lists are no better than offering the most popular places: {comparison}."
    return "no better", sentence + (" A lead of that size may be chance." if model_ndcg > popularity_ndcg else "")


def build_insufficient_data_verdict(user_count: int) -> tuple[Verdict, str]:
    """Return the verdict and its user-facing sentence for a `user_count` below `MIN_USER_COUNT`."""
    return "too little data", (
        "There is too little data to tell whether these lists beat the most popular places: "
        f"only {format_count(user_count, 'user')} could be judged, and it takes {MIN_USER_COUNT}."
    )


def diagnose_sparsity(dataset: Dataset, level: Level) -> list[str]:
    """Return user-facing sentences with the counts of single-booking users and of isolated users at `level`."""
    visits = dataset.visits
    item_codes, item_ids = pd.factorize(dataset.trips[f"{level}_id"])
    links = build_incidence_matrix(visits.user, item_codes[visits.trip], (len(dataset.users), len(item_ids)))
    booking_counts = np.bincount(visits.user)
    single_booking_user_count, active_user_count = int((booking_counts == 1).sum()), int((booking_counts > 0).sum())
    isolated_user_count = _count_isolated_users(links)
    return [
        f"{single_booking_user_count:,} of {format_count(active_user_count, 'user')} "
        f"{_inflect_verb(single_booking_user_count)} only one booking.",
        f"{isolated_user_count:,} {_inflect_verb(isolated_user_count)} "
        f"no path through fellow travellers to any new {level}.",
    ]


def _inflect_verb(subject_count: int) -> str:
    return "has" if subject_count == 1 else "have"


def _count_isolated_users(links: sparse.csr_array) -> int:
    """Count the users with at least one link who reach no new item by a user-item-user-item path in `links`."""
    degree = np.diff(links.indptr)
    # A user who shares an item with a user of higher degree has such a path. Only the remaining users are checked.
    max_visitor_degree = np.zeros(links.shape[1])
    np.maximum.at(max_visitor_degree, links.indices, degree[get_row_indices(links)])
    has_higher_degree_neighbor = links.multiply(max_visitor_degree[None]).max(axis=1).toarray() > degree
    candidate_users = np.flatnonzero(~has_higher_degree_neighbor & (degree > 0))
    candidate_items = np.unique(links[candidate_users].indices)
    path_counts = links[candidate_users][:, candidate_items] @ (links[:, candidate_items].T @ links)
    return int((np.diff(path_counts.tocsr().indptr) <= degree[candidate_users]).sum())

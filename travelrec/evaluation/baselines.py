"""Score functions of the evaluated models. Each maps a batch of users to a (users, items) array."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from travelrec.arrays import build_incidence_matrix
from travelrec.data.catalog import Catalog
from travelrec.data.cooccurrence import compute_cooccurrence
from travelrec.data.dataset import Dataset
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.ground_truth import ScoreFunction
from travelrec.ranking.scorer import Scorer

MAX_FACTOR_COUNT = 64
LINKS_PER_SQUARED_FACTOR = 225  # The SVD has √(link count / `LINKS_PER_SQUARED_FACTOR`) + 1 factors.
KNN_SHRINKAGE = 10
_NON_CANDIDATE_PENALTY = 1000  # Exceeds the difference between any two scores.
_TIE_BREAK_SCALE = 1e-6


def build_model_score_function(scorer: Scorer) -> ScoreFunction:
    """Return the score function of `scorer`. Non-candidates rank below all candidates, in retrieval order."""

    def score_items(batch: UserBatch) -> np.ndarray:
        users = batch.rebind_model(scorer.model)
        if not scorer.ranker:
            return scorer.stages.retriever.score_items(users)
        candidates = scorer.score_candidates(users)
        if candidates.retrieval_scores is None:
            return candidates.scores
        scores = candidates.retrieval_scores - _NON_CANDIDATE_PENALTY
        np.put_along_axis(scores, candidates.items, candidates.scores, axis=1)
        return scores

    return score_items


def build_positive_links(dataset: Dataset, scorer: Scorer) -> sparse.csr_array:
    """Return the binary (users, items) matrix of LightGCN's links in `dataset`, at the level of `scorer`."""
    items, visits = scorer.catalog.facets[scorer.level], dataset.visits
    is_positive = visits.compute_rating_weights(dataset.rating_scale) > 0
    return build_incidence_matrix(visits.user, items.codes[visits.trip], (len(dataset.users), items.size), is_positive)


def fit_standard_baselines(dataset: Dataset, scorer: Scorer, rng: np.random.Generator) -> dict[str, ScoreFunction]:
    """Fit the random, popularity, item kNN and truncated SVD baselines on `dataset`, and return them by name.

    Item kNN and SVD break ties by popularity, which therefore also ranks the items for cold-start users.
    """
    links, items = build_positive_links(dataset, scorer), scorer.catalog.facets[scorer.level]
    popularity = links.sum(axis=0)
    tie_break = _TIE_BREAK_SCALE * popularity / popularity.max()
    similarities, factors = _compute_item_similarities(links), _compute_item_factors(links, rng)
    projection = np.ascontiguousarray(factors.T)

    def build_history(users: UserBatch) -> sparse.csr_array:
        return users.build_visit_matrix(items, users.rating_weights > 0)

    return {
        "random": lambda users: rng.random((len(users), items.size), np.float32),
        "popularity": lambda users: np.tile(popularity, (len(users), 1)),
        "item kNN": lambda users: (build_history(users) @ similarities).toarray() + tie_break,
        "truncated SVD": lambda users: (build_history(users) @ projection) @ factors + tie_break,
    }


def fit_local_rule(dataset: Dataset, scorer: Scorer) -> ScoreFunction:
    """Fit the local rule on `dataset`: rank by transitions from the last visit, then same area, then popularity."""
    catalog, visits = scorer.catalog, dataset.visits
    destinations, visit_destinations = catalog.facets["destination"], catalog.destination_indices[visits.trip]
    source_visits = np.flatnonzero(visits.user[1:] == visits.user[:-1])
    transitions = sparse.csr_array(
        (np.ones(len(source_visits)), (visit_destinations[source_visits], visit_destinations[source_visits + 1])),
        (destinations.size,) * 2,
    )
    trip_areas = _get_area_codes(catalog)
    item_areas = trip_areas[scorer.item_trips]
    popularity = build_positive_links(dataset, scorer).sum(axis=0)
    popularity = popularity / (4 * popularity.max())

    def score_items(users: UserBatch) -> np.ndarray:
        last_visits = users.build_visit_matrix(destinations, users.later_visit_counts == 0)
        is_same_area = users.select_last_visit_values(trip_areas[users.visits.trip])[:, None] == item_areas
        transition_counts = (last_visits @ transitions).toarray()[:, catalog.destination_indices[scorer.item_trips]]
        return transition_counts + np.where(is_same_area & (item_areas >= 0), 0.5, 0) + popularity

    return score_items


def build_history_baseline(scorer: Scorer, fallback: ScoreFunction) -> ScoreFunction:
    """Return a score function that ranks a user's visited items by visit count, and other items by `fallback`."""
    items = scorer.catalog.facets[scorer.level]

    def score_items(users: UserBatch) -> np.ndarray:
        scores = fallback(users).astype(float)
        np.add.at(scores, (users.visits.user, items.codes[users.visits.trip]), scores.max(initial=0) + 1)
        return scores

    return score_items


def _get_area_codes(catalog: Catalog) -> np.ndarray:
    """Return each trip's code in the finest geographic facet of `catalog`, or -1 if it has no such facet."""
    names = ("destination_area", "destination_state", "country", "grid_cell")
    return next(
        (catalog.facets[name].codes for name in names if name in catalog.facets), np.full(len(catalog.trips), -1)
    )


def _compute_item_similarities(links: sparse.csr_array) -> sparse.csr_array:
    """Return the (items, items) shrunk cosines of `links`: n_ij / (√(n_i n_j) + `KNN_SHRINKAGE`), in user counts."""
    similarities = compute_cooccurrence(links, links, without_diagonal=True).count.tocoo()
    user_counts = links.sum(axis=0)
    similarities.data /= np.sqrt(user_counts[similarities.row] * user_counts[similarities.col]) + KNN_SHRINKAGE
    return similarities.tocsr()


def _compute_item_factors(links: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return the leading right singular vectors of `links`, of shape (factors, items)."""
    factor_count = min(MAX_FACTOR_COUNT, int(np.sqrt(links.nnz / LINKS_PER_SQUARED_FACTOR)) + 1, min(links.shape) - 1)
    if not factor_count:
        return np.zeros((1, links.shape[1]))
    return svds(links, factor_count, rng=rng, return_singular_vectors="vh", tol=1e-3)[2]

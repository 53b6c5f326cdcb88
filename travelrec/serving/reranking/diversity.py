"""Selection of a list from scored candidates, by top-k or by maximal marginal relevance.

A list never contains both an area and a destination inside that area.
"""

import numpy as np

from travelrec.arrays import build_incidence_matrix, gather_columns, select_top_k
from travelrec.ranking.scorer import CandidateScores, Scorer
from travelrec.serving.request import Request

VARIETY_POOL_FACTOR = 5  # A diversified list is selected from `VARIETY_POOL_FACTOR` × k candidates.
DUPLICATE_PENALTY = 4.0  # The penalty of an exact duplicate at variety 1, in standard deviations of the pool's scores.


def compute_pool_size(scorer: Scorer, request: Request) -> int:
    """Return the number of top candidates that fills a list of `request.k`, even if every area is removed."""
    catalog, pool_size = scorer.catalog, request.k
    if catalog.containment_matrix.nnz:
        is_area = np.isin(catalog.destination_indices[scorer.item_trips], catalog.containment_matrix.indices)
        pool_size += int(is_area.sum())
    return pool_size * VARIETY_POOL_FACTOR if request.variety else pool_size


def select_columns(scorer: Scorer, candidate_scores: CandidateScores, request: Request, pool_size: int) -> np.ndarray:
    """Return (users, k) columns of `candidate_scores`, selected from the top `pool_size` and padded with -1."""
    pool = select_top_k(candidate_scores.scores, pool_size)
    scores, items = gather_columns(candidate_scores.scores, pool), np.take_along_axis(candidate_scores.items, pool, 1)
    destinations, containment = (
        scorer.catalog.destination_indices[scorer.item_trips[items]],
        scorer.catalog.containment_matrix,
    )
    while True:
        order = (
            _rerank_items_by_mmr(scorer, scores, items, request) if request.variety else select_top_k(scores, request.k)
        )
        is_selected = np.isfinite(gather_columns(scores, order)) & (order >= 0)
        if not containment.nnz:
            break
        selected_destinations = gather_columns(destinations, order)
        selection_matrix = build_incidence_matrix(
            np.nonzero(is_selected)[0], selected_destinations[is_selected], (len(pool), containment.shape[0])
        )
        is_enclosing_area = (selection_matrix @ containment).toarray() > 0
        if not (gather_columns(is_enclosing_area, selected_destinations) & is_selected).any():
            break
        scores[gather_columns(is_enclosing_area, destinations)] = -np.inf
    return np.where(is_selected, gather_columns(pool, order), -1)


def _rerank_items_by_mmr(scorer: Scorer, scores: np.ndarray, items: np.ndarray, request: Request) -> np.ndarray:
    """Return the columns of `scores` in maximal marginal relevance order, of shape (users, k) and padded with -1.

    The penalty of each of `items` is its maximum similarity, by embedding and country, to an already selected item.
    """
    facets, rows = scorer.catalog.facets, np.arange(len(items))
    score_stds = np.ma.array(scores, mask=~np.isfinite(scores)).std(axis=1).filled(0)[:, None]
    directions = scorer.stages.lightgcn.item_directions[items]
    countries = facets.get("country", facets["destination"]).codes[scorer.item_trips[items]]
    remaining_scores, max_similarities, order = scores.copy(), np.zeros(scores.shape), []
    for _ in range(min(request.k, scores.shape[1])):
        best_columns = (remaining_scores - DUPLICATE_PENALTY * request.variety * score_stds * max_similarities).argmax(
            axis=1
        )
        order.append(np.where(np.isfinite(remaining_scores[rows, best_columns]), best_columns, -1))
        remaining_scores[rows, best_columns] = -np.inf
        is_same_country = (countries == countries[rows, best_columns, None]) & (countries >= 0)
        cosines = (directions @ directions[rows, best_columns, :, None])[:, :, 0]
        max_similarities = np.maximum(max_similarities, (is_same_country + cosines.clip(0)) / 2)
    return np.stack(order, axis=1)

"""Nearest-neighbour search among destinations, with a reason for each neighbour."""

import numpy as np
import pandas as pd

from travelrec.options import Filters
from travelrec.serving.explanation.templates import Wording
from travelrec.serving.recommender import Recommender
from travelrec.serving.request import Request

# A reason cites the co-visits of two destinations only if the count and the lift reach these thresholds.
MIN_CO_VISITOR_COUNT = 5
MIN_CO_VISIT_LIFT = 1.5  # The ratio of the co-visitor count to its expectation under independence.


def find_similar_destinations(recommender: Recommender, destination: int, k: int, filters: Filters) -> pd.DataFrame:
    """Return the `k` destinations that pass `filters` and are most similar to the catalog index `destination`."""
    catalog, scorer = recommender.catalog, recommender.get_scorer("destination")
    similarities = scorer.stages.similarity.compute_similarities(np.array([destination]))[0]
    inventory = recommender.filter.get_inventory(Request(filters=filters))
    is_available = catalog.destination_trip_matrix @ inventory.trip_mask > 0
    is_available[[destination, *catalog.implied_visit_matrix[[destination]].indices]] = False
    candidates = np.flatnonzero(is_available & (similarities > 0))
    neighbours = candidates[np.argsort(-similarities[candidates], kind="stable")[:k]]
    table = catalog.destinations[["destination_id", "destination", "country"]].take(neighbours).reset_index(drop=True)
    table.insert(0, "rank", np.arange(1, len(neighbours) + 1))
    reasons = pd.array(_build_reasons(recommender, destination, neighbours), dtype="str")
    return table.assign(likeness=similarities[neighbours].astype(float).round(4), reason=reasons)


def _build_reasons(recommender: Recommender, destination: int, neighbours: np.ndarray) -> list[str]:
    """Return a sentence for each of `neighbours`, on the attributes and visitors shared with `destination`."""
    model, similarity = recommender.model, recommender.get_scorer("destination").stages.similarity
    clause_lists = [[similarity.describe_shared_attributes(destination, neighbour)] for neighbour in neighbours]
    if (co_visits := model.counts.destination.co_visits) and len(neighbours):
        wording, origins = Wording(model), np.full(len(neighbours), destination)
        co_visitor_counts, visitor_counts = co_visits.get_counts(origins, neighbours), co_visits.total[origins]
        expected_counts = visitor_counts * similarity.visitors[neighbours] / max(len(model.user_ids), 1)
        has_support = co_visitor_counts >= MIN_CO_VISITOR_COUNT
        for index in np.flatnonzero(has_support & (co_visitor_counts >= MIN_CO_VISIT_LIFT * expected_counts)):
            clause_lists[index].append(
                f"{co_visitor_counts[index]:,.0f} of the {wording.format_user_count(visitor_counts[index])} "
                f"who {wording.visit_verb} {similarity.get_name(destination)} "
                f"also {wording.visit_verb} {similarity.get_name(neighbours[index])}"
            )
    sentences = [
        "; ".join(filter(None, clauses)) or "LightGCN places the two near each other" for clauses in clause_lists
    ]
    return [sentence[0].upper() + sentence[1:] for sentence in sentences]

"""Builds the detailed explanation of one item's score: its contributions by cause and by visited destination."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from travelrec.ranking.batch import UserBatch
from travelrec.ranking.scorer import Scorer
from travelrec.ranking.terms import Cause
from travelrec.serving.explanation.attribution import CAUSES, Attribution
from travelrec.serving.explanation.reasons import ReasonWriter

MAX_CAUSES, MAX_PATHS = 5, 5
MIN_DISPLAYED_LIFT = 0.005
OTHER_CAUSES = "Other"


@dataclass(frozen=True)
class Explanation:
    """The score of one destination for one user, with its reason and its attribution."""

    destination: str
    score: float
    reason: str
    visited: bool
    # Columns: `signal`, a cause; `contribution`, its part of the score minus its part of the user's baseline score;
    # `share`, its fraction of all positive contributions.
    signals: pd.DataFrame
    # Columns: `via`, a destination that the user visited; `travellers`, its visitor count; `both`, the co-visitor count
    # of `via` and `destination`; `through`, both counts as text; `effect`, the contribution of `via` to the score.
    paths: pd.DataFrame


def explain_item(
    scorer: Scorer, writer: ReasonWriter, user: UserBatch, item: int, trip: np.ndarray, departure_day: np.ndarray
) -> Explanation:
    """Explain the score of `item` for the one-row batch `user`.

    `trip` and `departure_day` have one element each: the trip and the departure that a list would show.
    """
    candidates, column, score = scorer.score_item(user, item)
    attribution = Attribution(scorer, user, candidates, np.zeros(1, int), np.array([column]), trip, departure_day)
    sentences, causes = writer.write_reasons(attribution)
    lifts = attribution.cause_lifts[0].astype(float)
    if not scorer.ranker:  # There is no baseline, so the single cause gets the score minus the interest bonus.
        is_interest = np.array([cause is Cause.INTEREST for cause in CAUSES])
        lifts[~is_interest] *= score - lifts[is_interest]
    return Explanation(
        destination=scorer.catalog.format_labels(scorer.item_trips[[item]], scorer.level)[0],
        score=round(score, 4),
        reason=sentences[0],
        visited=item in scorer.exclusions.find_visited_items(user)[1],
        signals=_tabulate_causes(lifts, causes[0]),
        paths=_tabulate_paths(attribution),
    )


def _tabulate_causes(lifts: np.ndarray, cited_cause: int) -> pd.DataFrame:
    """Return `Explanation.signals`: rows for `cited_cause`, the largest absolute `lifts` and `OTHER_CAUSES`."""
    magnitudes = np.where(np.arange(len(lifts)) == cited_cause, np.inf, np.abs(lifts))
    displayed_causes = np.argsort(-magnitudes, kind="stable")[
        : min(MAX_CAUSES, (magnitudes >= MIN_DISPLAYED_LIFT).sum())
    ]
    displayed_causes = displayed_causes[np.argsort(-lifts[displayed_causes])]
    shares = lifts.clip(0) / max(lifts.clip(0).sum(), 1e-9)
    rows = [(str(CAUSES[cause]), lifts[cause], shares[cause]) for cause in displayed_causes]
    if np.abs(np.delete(lifts, displayed_causes)).sum() >= MIN_DISPLAYED_LIFT or not rows:
        rows.append((OTHER_CAUSES, np.delete(lifts, displayed_causes).sum(), np.delete(shares, displayed_causes).sum()))
    return pd.DataFrame(rows, columns=["signal", "contribution", "share"]).round(4)


def _tabulate_paths(attribution: Attribution) -> pd.DataFrame:
    """Return `Explanation.paths`: the `MAX_PATHS` visited destinations with the largest effects in `attribution`."""
    catalog, effects = attribution.scorer.catalog, attribution.visit_effects
    destination, totals = catalog.destination_indices[attribution.trips[0]], effects.total.astype(float).round(4)
    entries = np.flatnonzero((totals > 0) & (catalog.destination_indices[effects.trip] != destination))
    entries = entries[np.argsort(-totals[entries], kind="stable")[:MAX_PATHS]]
    origins = catalog.destination_indices[effects.trip[entries]]
    (co_visitor_counts, visitor_counts) = np.full((2, len(entries)), np.nan)
    if co_visits := attribution.scorer.model.counts.destination.co_visits:
        co_visitor_counts = co_visits.get_counts(origins, np.full(len(origins), destination))
        visitor_counts = co_visits.total[origins]
    descriptions = [
        f"{count:.0f} of its {total:.0f} travellers" if count > 0 else "what the two have in common"
        for count, total in zip(co_visitor_counts, visitor_counts, strict=True)
    ]
    return pd.DataFrame(
        {
            "via": pd.array(catalog.format_labels(effects.trip[entries]), dtype="str"),
            "both": pd.array(np.where(co_visitor_counts > 0, co_visitor_counts, np.nan), dtype="Int64"),
            "travellers": pd.array(visitor_counts, dtype="Int64"),
            "effect": totals[entries],
            "through": pd.array(descriptions, dtype="str"),
        }
    )

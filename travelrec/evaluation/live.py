"""Evaluation of the active model on the bookings that were loaded after its training. It trains no model."""

from dataclasses import replace

import numpy as np

from travelrec.arrow_tables import get_column
from travelrec.data import splits
from travelrec.data.dataset import Dataset
from travelrec.evaluation import metrics, scoring
from travelrec.evaluation.result import Evaluation
from travelrec.evaluation.scoring import ACTIVE_MODEL, MAX_QUERY_COUNT
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.ranking.ground_truth import GroundTruth
from travelrec.ranking.scorer import Scorer
from travelrec.text import format_count


def evaluate_live(dataset: Dataset, model: Model, level: Level, k: int) -> Evaluation:
    """Compare `model` with popularity, at `level` and cutoff `k`, on the unseen bookings of `dataset`."""
    if model.training_fingerprints:
        user_rows = model.find_user_rows(get_column(dataset.users, "user_id"))
        is_held_out = ~model.training_fingerprints.contains_visits(dataset, user_rows)
    else:
        is_held_out = dataset.visits.first_known_day >= model.facts.today + 1
    split, rng = splits.Split(~is_held_out, is_held_out), np.random.default_rng(model.facts.settings.seed)
    empty_evaluation = replace(
        scoring.build_empty_evaluation(dataset, model.facts.settings, split, level, k),
        split=f"{format_count(int(is_held_out.sum()), 'booking')} that arrived after training",
        model=ACTIVE_MODEL,
        causes=[],
    )
    scorer = Scorer.from_model(model, level)
    queries = splits.build_undated_queries(dataset, split, MAX_QUERY_COUNT, rng)
    ground_truth = GroundTruth.from_queries(dataset, queries, scorer).select_new_entries().drop_empty_queries()
    if not len(ground_truth.batch):
        return empty_evaluation
    popularity = model.counts.get_item_counts(level).weighted_visitors
    rankings = {
        "popularity": ground_truth.rank_targets(lambda users: np.tile(popularity, (len(users), 1)), scorer, k),
        ACTIVE_MODEL: scoring.rank_with_confidence(scorer, ground_truth, k),
    }
    resamples = metrics.draw_bootstrap_resamples(len(ground_truth.batch), rng)
    return scoring.add_metrics(empty_evaluation, ground_truth, rankings, scorer, resamples)

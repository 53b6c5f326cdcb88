"""Holdout evaluation: hold out the latest bookings, train every model without them, and rank the full catalog."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from travelrec import training
from travelrec.data import splits
from travelrec.data.dataset import Dataset
from travelrec.evaluation import baselines, metrics, scoring
from travelrec.evaluation.held_out_metadata import remove_held_out_metadata
from travelrec.evaluation.result import Evaluation
from travelrec.evaluation.scoring import (
    FULL_MODEL,
    HELD_OUT_FRACTION,
    LOCAL_RULE,
    MAX_QUERY_COUNT,
    METADATA_LIGHTGCN,
    PLAIN_LIGHTGCN,
)
from travelrec.evaluation.two_tower import fit_two_tower
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.progress import Progress, ignore_progress
from travelrec.ranking.ground_truth import GroundTruth, Ranking, ScoreFunction
from travelrec.ranking.scorer import Scorer
from travelrec.settings import Settings

_TRIP_COLUMNS = ["destination_id", "destination", "country", "accommodation", "transport"]
_RANK_COLUMNS = ["user_id", *_TRIP_COLUMNS, "start_date", "rank", "popularity_rank"]


@dataclass(frozen=True)
class HoldoutResult:
    """The outputs of a holdout evaluation."""

    evaluation: Evaluation
    ranks: pd.DataFrame  # One row per held-out booking.
    plain_lightgcn: Model | None  # Trained without metadata or a ranker. None if no model could be trained.


def split_holdout(dataset: Dataset, seed: int) -> splits.Split:
    """Hold out `HELD_OUT_FRACTION` of `dataset`: by date if possible, and otherwise randomly with `seed`."""
    random_holdout = splits.RandomHoldout(link_fraction=HELD_OUT_FRACTION)
    return splits.split_by_date(dataset, HELD_OUT_FRACTION) or splits.split_randomly(
        dataset, random_holdout, np.random.default_rng([seed, 1])
    )


def evaluate_holdout(
    dataset: Dataset, settings: Settings, level: Level, k: int, progress: Progress = ignore_progress
) -> HoldoutResult:
    """Train the models and baselines on a split of `dataset`, and evaluate their top `k` items at `level`."""
    rng, split = np.random.default_rng(settings.seed), split_holdout(dataset, settings.seed)
    empty_evaluation = scoring.build_empty_evaluation(dataset, settings, split, level, k)
    empty_ranks = pd.DataFrame(columns=_RANK_COLUMNS)
    if not split.has_positive_training_visit(dataset):
        return HoldoutResult(empty_evaluation, empty_ranks, None)

    dataset = remove_held_out_metadata(dataset, split.is_held_out)
    training_data = split.select_training_data(dataset)
    models = _train_model_variants(training_data, settings, progress)
    scorer = Scorer.from_model(models[METADATA_LIGHTGCN], level)
    ground_truth = GroundTruth.from_queries(
        dataset, splits.build_undated_queries(dataset, split, MAX_QUERY_COUNT, rng), scorer
    )
    ground_truth = ground_truth.select_new_entries().drop_empty_queries()
    if not len(ground_truth.batch):
        return HoldoutResult(empty_evaluation, empty_ranks, models[PLAIN_LIGHTGCN])

    progress("Fitting the baselines", 0, 0)
    score_functions = _build_score_functions(training_data, models, scorer, rng)
    resamples = metrics.draw_bootstrap_resamples(len(ground_truth.batch), rng)
    rankings = {}
    for index, (name, score_function) in enumerate(score_functions.items()):
        progress("Ranking", index, len(score_functions))
        rankings[name] = ground_truth.rank_targets(score_function, scorer, k)
    if FULL_MODEL in models:  # The confidence requires this model's own scorer.
        rankings[FULL_MODEL] = scoring.rank_with_confidence(
            Scorer.from_model(models[FULL_MODEL], level), ground_truth, k
        )
    evaluation = scoring.add_metrics(empty_evaluation, ground_truth, rankings, scorer, resamples)
    if split.cutoff is not None and FULL_MODEL in models and models[FULL_MODEL].supports_dated_queries:
        progress("Evaluating dated queries", 0, 0)
        queries = splits.build_dated_queries(dataset, split.is_held_out, MAX_QUERY_COUNT, rng)
        full_scorer = Scorer.from_model(models[FULL_MODEL], level)
        dated_results = scoring.evaluate_dated_tasks(dataset, queries, full_scorer, score_functions, k, rng)
        evaluation = replace(evaluation, dated=dated_results)
    ranks = _build_rank_table(dataset, ground_truth, rankings[evaluation.model], rankings["popularity"])
    return HoldoutResult(evaluation, ranks, models[PLAIN_LIGHTGCN])


def _train_model_variants(training_data: Dataset, settings: Settings, progress: Progress) -> dict[str, Model]:
    """Train each variant of `settings` on `training_data` with `train_model`, and return the models by name."""

    def train_variant(name: str, variant_settings: Settings) -> Model:
        def report_progress(task: str, completed_count: int, total_count: int) -> None:
            progress(f"{name}: {task.lower()}", completed_count, total_count)

        return training.train_model(training_data, variant_settings, report_progress)

    metadata_model = plain_model = train_variant(METADATA_LIGHTGCN, replace(settings, ranker=False, metadata=True))
    if metadata_model.catalog.attributes or metadata_model.catalog.has_multiple_trips_per_destination:
        plain_model = train_variant(PLAIN_LIGHTGCN, replace(settings, ranker=False, metadata=False))
    models = {PLAIN_LIGHTGCN: plain_model, METADATA_LIGHTGCN: metadata_model}
    if settings.recipe == "fast":
        models[FULL_MODEL] = train_variant(FULL_MODEL, replace(settings, ranker=True))
    return models


def _build_score_functions(
    training_data: Dataset, models: dict[str, Model], scorer: Scorer, rng: np.random.Generator
) -> dict[str, ScoreFunction]:
    """Return the baselines fitted on `training_data`, followed by the two LightGCN variants in `models`."""
    score_functions = baselines.fit_standard_baselines(training_data, scorer, rng)
    if two_tower := fit_two_tower(training_data, scorer, rng):
        score_functions["two-tower"] = two_tower
    if training_data.is_dated:
        score_functions[LOCAL_RULE] = baselines.fit_local_rule(training_data, scorer)
    return score_functions | {
        name: baselines.build_model_score_function(Scorer.from_model(models[name], scorer.level))
        for name in (PLAIN_LIGHTGCN, METADATA_LIGHTGCN)
    }


def _build_rank_table(
    dataset: Dataset, ground_truth: GroundTruth, model_ranking: Ranking, popularity_ranking: Ranking
) -> pd.DataFrame:
    table = dataset.trips.take(ground_truth.trip).assign(
        user_id=dataset.users["user_id"].array.take(ground_truth.data_rows[ground_truth.user]),
        start_date=pd.to_datetime(np.floor(ground_truth.day), unit="D"),
        rank=model_ranking.ranks,
        popularity_rank=popularity_ranking.ranks,
    )
    return table[_RANK_COLUMNS].replace(np.inf, np.nan)

"""Computation of an `Evaluation` from the rankings of held-out bookings."""

from dataclasses import replace

import numpy as np

from travelrec.data import splits
from travelrec.data.dataset import Dataset
from travelrec.evaluation import baselines, metrics, verdict
from travelrec.evaluation.result import Evaluation
from travelrec.options import Level
from travelrec.ranking.ground_truth import GroundTruth, Ranking, ScoreFunction
from travelrec.ranking.scorer import Scorer
from travelrec.settings import SETTINGS_FORMAT, Settings

HELD_OUT_FRACTION = 0.2
MAX_QUERY_COUNT = 5000  # If there are more queries, a seeded sample of this size is evaluated.
POPULAR_ITEM_FRACTION = 0.1  # The fraction of the items, by visitor count, that is classified as popular.
HISTORY_BUCKETS = {"0": 0, "1": 1, "2": 2, "3–5": 3, "6–15": 6, "16+": 16}  # Label: minimum booking count.
PLAIN_LIGHTGCN, METADATA_LIGHTGCN, FULL_MODEL = "LightGCN", "LightGCN + metadata", "full model"
LOCAL_RULE, ACTIVE_MODEL = "local rule", "model in use"


def build_empty_evaluation(
    dataset: Dataset, settings: Settings, split: splits.Split, level: Level, k: int
) -> Evaluation:
    """Return the evaluation of `split` for the case of 0 evaluated users. `add_metrics` adds the results."""
    if split.cutoff is None:
        split_description = f"a random {HELD_OUT_FRACTION:.0%} of the links"
    else:
        split_description = f"bookings from {np.datetime64(int(split.cutoff), 'D')} on"
    lightgcn_name = METADATA_LIGHTGCN if settings.metadata else PLAIN_LIGHTGCN
    return Evaluation(
        *verdict.build_insufficient_data_verdict(0),
        level=level,
        k=k,
        split=split_description,
        user_count=0,
        model=FULL_MODEL if settings.uses_ranker else lightgcn_name,
        version=dataset.version,
        settings=SETTINGS_FORMAT.encode(settings),
        causes=verdict.diagnose_sparsity(dataset, level),
    )


def rank_with_confidence(scorer: Scorer, ground_truth: GroundTruth, k: int) -> Ranking:
    """Rank the targets of `ground_truth` with `scorer`, and compute the confidence of its top `k` items."""
    ground_truth = replace(ground_truth, batch=ground_truth.batch.rebind_model(scorer.model))
    return ground_truth.rank_targets(baselines.build_model_score_function(scorer), scorer, k, with_confidence=True)


def add_metrics(
    evaluation: Evaluation,
    ground_truth: GroundTruth,
    rankings: dict[str, Ranking],
    scorer: Scorer,
    resamples: np.ndarray,
) -> Evaluation:
    """Return `evaluation` with the metrics of each of `rankings`, and its model's verdict against popularity."""
    k, model_name, user_count = evaluation.k, evaluation.model, len(ground_truth.batch)
    estimates, ndcg = {}, {}
    for name, ranking in rankings.items():
        user_metrics = metrics.compute_user_metrics(ground_truth.user, ranking.ranks, k)
        ndcg[name] = user_metrics["ndcg"]
        estimates[name] = {metric: metrics.estimate_mean(values, resamples) for metric, values in user_metrics.items()}
        estimates[name]["coverage"] = metrics.estimate_coverage(ranking.lists, len(scorer.item_trips), resamples)
        popular_fractions = _compute_popular_fractions(ranking.lists, scorer)
        estimates[name]["popular_share"] = metrics.estimate_mean(popular_fractions, resamples)

    gain = metrics.estimate_mean(ndcg[model_name] - ndcg["popularity"], resamples)
    label, sentence = verdict.decide_verdict(user_count, gain, ndcg[model_name].mean(), ndcg["popularity"].mean(), k)
    return replace(
        evaluation,
        verdict=label,
        sentence=sentence,
        user_count=user_count,
        causes=[] if label == "better" else evaluation.causes,
        models=estimates,
        by_history=_estimate_ndcg_by_history(ground_truth, ndcg, resamples),
        gain=gain,
        calibration=_compute_calibration(ground_truth, rankings[model_name])
        if user_count >= verdict.MIN_USER_COUNT
        else [],
    )


def evaluate_dated_tasks(
    dataset: Dataset,
    queries: splits.EvaluationQueries,
    scorer: Scorer,
    score_functions: dict[str, ScoreFunction],
    k: int,
    rng: np.random.Generator,
) -> list[dict]:
    """Evaluate the dated `queries`, one per held-out booking, on new targets, on all targets and on return visits."""
    full_ground_truth = GroundTruth.from_queries(dataset, queries, scorer)
    new_item_baselines = {name: score_functions[name] for name in ("popularity", LOCAL_RULE)}
    history_baseline = baselines.build_history_baseline(scorer, score_functions["popularity"])
    return_baselines = new_item_baselines | {"own history": history_baseline}
    results = []
    for task, is_selected, task_baselines in (
        ("next new stop", full_ground_truth.is_new, new_item_baselines),
        ("next stop, new or not", np.ones(len(full_ground_truth.user), bool), return_baselines),
        ("returns", ~full_ground_truth.is_new, return_baselines),
    ):
        ground_truth = full_ground_truth.select_entries(is_selected).drop_empty_queries()
        if len(ground_truth.batch) < verdict.MIN_USER_COUNT:
            continue
        task_scorer = Scorer(scorer.stages, is_dated=True, with_returns=task_baselines is return_baselines)
        rankings = {
            name: ground_truth.rank_targets(baseline, task_scorer, k) for name, baseline in task_baselines.items()
        }
        rankings[FULL_MODEL] = rank_with_confidence(task_scorer, ground_truth, k)
        resamples = metrics.draw_cluster_resamples(ground_truth.data_rows, rng)
        ndcg = {
            name: metrics.estimate_mean(
                metrics.compute_user_metrics(ground_truth.user, ranking.ranks, k)["ndcg"], resamples
            )
            for name, ranking in rankings.items()
        }
        has_confidence = task != "returns" and (task_scorer.has_fitted_returns or not task_scorer.with_returns)
        calibration = _compute_calibration(ground_truth, rankings[FULL_MODEL]) if has_confidence else []
        results.append({"task": task, "bookings": len(ground_truth.batch), "ndcg": ndcg, "calibration": calibration})
    return results


def _compute_popular_fractions(lists: np.ndarray, scorer: Scorer) -> np.ndarray:
    """Return the fraction of each row of `lists` that is in the top `POPULAR_ITEM_FRACTION` of the items."""
    visitor_counts = scorer.model.counts.get_item_counts(scorer.level).visitors
    is_popular = np.argsort(np.argsort(-visitor_counts, kind="stable")) < POPULAR_ITEM_FRACTION * len(visitor_counts)
    is_valid_entry = lists >= 0
    return (is_popular[lists] & is_valid_entry).sum(axis=1) / is_valid_entry.sum(axis=1).clip(1)


def _estimate_ndcg_by_history(
    ground_truth: GroundTruth, ndcg: dict[str, np.ndarray], resamples: np.ndarray
) -> list[dict]:
    """Return the mean of each model's per-user `ndcg` in each non-empty bucket of `HISTORY_BUCKETS`."""
    bucket_indices = np.searchsorted(list(HISTORY_BUCKETS.values()), np.diff(ground_truth.batch.offsets), "right") - 1
    bucket_masks = {label: bucket_indices == index for index, label in enumerate(HISTORY_BUCKETS)}
    return [
        {
            "bookings": label,
            "users": int(mask.sum()),
            "model": name,
            **metrics.estimate_mean(values[mask], resamples[:, mask]),
        }
        for name, values in ndcg.items()
        for label, mask in bucket_masks.items()
        if mask.any()
    ]


def _compute_calibration(ground_truth: GroundTruth, ranking: Ranking) -> list[dict[str, float]]:
    """Return the calibration curve of `ranking` against the next bookings in `ground_truth`.

    Return [] if `ranking.confidence` is None.
    """
    if ranking.confidence is None:
        return []
    outcomes, is_hit = np.zeros(ranking.lists.shape), ranking.ranks <= ranking.lists.shape[1]
    outcomes[ground_truth.user[is_hit], ranking.ranks[is_hit].astype(int) - 1] = ground_truth.next_booking_probability[
        is_hit
    ]
    is_valid_entry = ranking.lists >= 0
    return metrics.compute_calibration_curve(ranking.confidence[is_valid_entry], outcomes[is_valid_entry])

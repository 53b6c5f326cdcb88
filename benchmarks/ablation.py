"""An ablation study of the ranker, and the recall of each stage, on a split of a data directory's bookings."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.measure import open_temporary_workspace, print_header, print_row
from benchmarks.parameters import DataDirectoryArgument
from travelrec import Settings
from travelrec.data import dataset, splits
from travelrec.data.catalog import Catalog
from travelrec.evaluation import baselines, metrics
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.progress import ignore_progress
from travelrec.ranking.ground_truth import GroundTruth
from travelrec.ranking.kernel_set import KernelSet
from travelrec.ranking.ranker import Ranker
from travelrec.ranking.scorer import Scorer
from travelrec.ranking.terms import Cause
from travelrec.training import lightgcn_fit, pipeline, ranker_training, validation

HELD_OUT_FRACTION = 0.2
QUERY_COUNT = 8000
K = 10


@dataclass(frozen=True)
class Experiment:
    """LightGCN and the counts of the training bookings, and queries for the held-out bookings."""

    data: dataset.Dataset
    level: Level
    model: Model
    validation: validation.Validation | None
    queries: dict[bool, splits.EvaluationQueries]  # Keyed by `is_dated`.

    @classmethod
    def from_directory(cls, data_directory: Path, level: Level) -> Experiment:
        settings, rng = Settings(), np.random.default_rng(0)
        with open_temporary_workspace(data_directory) as workspace:
            data = dataset.read_dataset(workspace.store, settings).deduplicate_parties()
        split = splits.split_by_date(data, HELD_OUT_FRACTION) or splits.split_randomly(
            data, splits.RandomHoldout(HELD_OUT_FRACTION, 0), rng
        )
        training_data = split.select_training_data(data)
        catalog = Catalog.from_dataset(training_data, with_attributes=True)
        inner_validation = validation.run_validation(training_data, catalog, settings, ignore_progress)
        hyperparameters = inner_validation.hyperparameters if inner_validation else None
        model = pipeline.fit_final_lightgcn(training_data, catalog, settings, hyperparameters)
        queries = {False: splits.build_undated_queries(data, split, QUERY_COUNT, rng)}
        if data.is_dated:
            queries[True] = splits.build_dated_queries(data, split.is_held_out, QUERY_COUNT, rng)
        return cls(data, level, lightgcn_fit.add_ranker_counts(model, training_data), inner_validation, queries)

    def prepare_tasks(self) -> Iterator[tuple[str, Scorer, GroundTruth]]:
        """Train a ranker, and yield each task's name, its scorer and its ground truth."""
        model = replace(self.model, rankers=ranker_training.train_rankers(self.model, self.validation, ignore_progress))
        tasks = {"Undated, new": (False, False), "Dated, new": (True, False), "Dated, any": (True, True)}
        for name, (is_dated, with_returns) in tasks.items():
            if is_dated in self.queries:
                scorer = Scorer.from_model(model, self.level, is_dated, with_returns)
                ground_truth = GroundTruth.from_queries(self.data, self.queries[is_dated], scorer)
                yield (
                    name,
                    scorer,
                    (ground_truth if with_returns else ground_truth.select_new_entries()).drop_empty_queries(),
                )


def run_ablation(
    data_directory: DataDirectoryArgument, level: Level = "destination", stages_only: bool = False
) -> None:
    """Print each stage's recall on DATA_DIR, and the NDCG@10 of the ranker retrained without each component."""
    experiment = Experiment.from_directory(data_directory, level)
    tasks = list(experiment.prepare_tasks())
    print_header("Task", "Candidates", "In the catalog", "By LightGCN alone", "By retrieval", f"In the first {K}")
    for name, scorer, ground_truth in tasks:
        print_row(name, *_measure_recalls(scorer, ground_truth))
    print_header("Ranker", *(name for name, _, _ in tasks))
    print_row("Whole", *(_measure_ndcg(scorer, ground_truth) for _, scorer, ground_truth in tasks))
    for name, create_patch in ({} if stages_only else _ABLATIONS).items():
        with create_patch():
            print_row(
                f"Without {name}",
                *(_measure_ndcg(scorer, ground_truth) for _, scorer, ground_truth in experiment.prepare_tasks()),
            )


def _measure_ndcg(scorer: Scorer, ground_truth: GroundTruth) -> float:
    ranks = ground_truth.rank_targets(baselines.build_model_score_function(scorer), scorer, K).ranks
    return metrics.compute_user_metrics(ground_truth.user, ranks, K)["ndcg"].mean()


def _measure_recalls(scorer: Scorer, ground_truth: GroundTruth) -> tuple[float, ...]:
    """Return the candidate count of `scorer`, and the recall of each stage on `ground_truth`."""
    candidate_count = scorer.candidate_count
    lightgcn_ranks = ground_truth.rank_targets(scorer.stages.retriever.score_items, scorer, K).ranks
    model_ranks = ground_truth.rank_targets(baselines.build_model_score_function(scorer), scorer, K).ranks
    stage_masks = (
        np.isfinite(model_ranks),
        lightgcn_ranks <= candidate_count,
        model_ranks <= candidate_count,
        model_ranks <= K,
    )
    return candidate_count, *(is_recalled.mean() for is_recalled in stage_masks)


def _disable_kernels(cause: Cause) -> AbstractContextManager:
    compute_attention = KernelSet.compute_prior_attention

    def compute_masked_attention(kernels: KernelSet, *arguments: Any) -> np.ndarray:
        return compute_attention(kernels, *arguments) * np.float32([term.cause is not cause for term in kernels.terms])

    return patch.object(KernelSet, "compute_prior_attention", compute_masked_attention)


def _disable_lightgcn_terms() -> AbstractContextManager:
    encode_users = Ranker.encode_users

    def encode_with_zeroed_gates(ranker: Ranker, *arguments: Any) -> object:
        state = encode_users(ranker, *arguments)
        state.gates[:, :, [term.cause is Cause.LIGHTGCN for term in ranker.terms]] = 0
        return state

    return patch.object(Ranker, "encode_users", encode_with_zeroed_gates)


_ABLATIONS: dict[str, Callable[[], AbstractContextManager]] = {
    "LightGCN's terms": _disable_lightgcn_terms,
    "the same-item kernels": lambda: _disable_kernels(Cause.RETURN),
    "the attribute kernels": lambda: _disable_kernels(Cause.SIMILARITY),
    "the distance kernels": lambda: _disable_kernels(Cause.DISTANCE),
    "the count kernels": lambda: _disable_kernels(Cause.COLLABORATIVE),
    "the tower": lambda: patch.object(ranker_training, "MIN_TOWER_VISITS", np.inf),
}

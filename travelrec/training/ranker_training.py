"""Training of the ranker's network for each level within a compute budget, and its calibration."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from travelrec.arrays import concatenate_fields, map_in_threads
from travelrec.data import counts
from travelrec.data.dataset import Dataset
from travelrec.gazetteer.geometry import compute_distances_km
from travelrec.lightgcn import devices
from travelrec.model.trained import DISTANCE_SCALES_KM, Model, RankerState
from travelrec.options import Level
from travelrec.progress import Progress
from travelrec.ranking.item_metadata import has_trip_level
from travelrec.training.batches import Batch, BatchBuilder
from travelrec.training.calibration_fit import calibrate_ranker
from travelrec.training.examples import Examples, ExampleSampler
from travelrec.training.lightgcn_fit import add_ranker_counts
from travelrec.training.optimizer import RankerOptimizer
from travelrec.training.torch_ranker import TorchRanker
from travelrec.training.validation import MIN_USER_COUNT, Validation

FOLD_COUNT = 5
MAX_EPOCHS = 2.5
EXAMPLES_PER_SQRT_VISIT = 700  # The example budget, summed over the levels, per √(visit count).
MAX_EXAMPLES = {1: 500_000, 2: 400_000}  # The maximum budget by level count. Each level adds a fixed cost.
MAX_UNDATED_EXAMPLES = 50_000
MAX_UNDATED_FRACTION = 0.4  # In dated data, the maximum fraction of examples that are undated.
ITEMS_PER_SAMPLED_EXAMPLE = 300  # The item count at which a dense example costs as much as a sampled example.
MAX_FINE_TUNING_FRACTION = 0.25  # The maximum fraction of examples for fine-tuning, half with held-out targets.
MIN_TOWER_VISITS = 5000
MIN_TOWER_WEIGHT = 0.15  # The tower is dropped if its dated and undated weights are both below this threshold.
MIDPOINT_LINK_COUNT = 2000  # At this link count, a gate starts at the mean of its fallback and default weights.
TARGET_STEP_COUNT, BATCH_SIZE_RANGE = 1000, (128, 512)
WARMUP_FRACTION = 0.1
FINE_TUNING_RATE_FACTOR = 0.3  # Multiplies the learning rate during fine-tuning.
DISTANCE_QUANTILES = (0.1, 0.4, 0.8)  # These quantiles of consecutive-visit distances are the kernel's scales.
MIN_DISTANCE_KM = 0.02
MIN_TRANSITION_COUNT = 1000


def train_rankers(model: Model, validation: Validation | None, progress: Progress) -> dict[Level, RankerState]:
    """Return a ranker for each level of `model`, which has the final embeddings and counts.

    If `validation` is None or has fewer than `MIN_USER_COUNT` users, the rankers have fixed weights.
    """
    levels: list[Level] = ["destination", "trip"] if has_trip_level(model, "trip") else ["destination"]
    if not validation or len(validation.undated_queries.users) < MIN_USER_COUNT:
        return dict.fromkeys(levels, RankerState(DISTANCE_SCALES_KM, uses_fallback_weights=True))
    trainer = RankerTrainer(model, validation, len(levels), progress)
    return {level: trainer.train_level(level) for level in levels}


class RankerTrainer:
    """Trains the rankers with out-of-fold counts: the examples of each fold of users use the other folds' counts."""

    def __init__(self, model: Model, validation: Validation, level_count: int, progress: Progress) -> None:
        data, settings = validation.data, model.facts.settings
        self._model, self._validation, self._data, self._progress = model, validation, data, progress
        self._rng, self._device = np.random.default_rng([settings.seed, 2]), devices.select_device(settings.device)
        self._sampler = ExampleSampler(data, model.catalog)
        self._scales_km = _compute_distance_scales(data, model)
        # 0 selects each term's fallback weight, and 1 its default weight.
        self._interpolation_factor = 1 / (1 + (MIDPOINT_LINK_COUNT / float(model.counts.degree.sum())) ** 2)
        target_count = int(self._sampler.is_target.sum())
        budget = min(EXAMPLES_PER_SQRT_VISIT * target_count**0.5, MAX_EXAMPLES[level_count]) / level_count
        if len(model.catalog.trips) <= counts.MAX_DENSE_ITEMS:
            budget /= max(1, len(model.catalog.trips) / ITEMS_PER_SAMPLED_EXAMPLE)
        self._example_count = int(
            min(budget, MAX_EPOCHS * target_count, np.inf if data.is_dated else MAX_UNDATED_EXAMPLES)
        )
        self._batch_size = int(np.clip(self._example_count // TARGET_STEP_COUNT, *BATCH_SIZE_RANGE))
        self._folds = self._rng.integers(FOLD_COUNT, size=len(data.users))[data.visits.user]
        used_fold_count = min(FOLD_COUNT, -(-FOLD_COUNT * self._example_count // target_count))
        self._is_target = self._sampler.is_target & (self._folds < used_fold_count)
        progress("Counting for the ranker", 0, 0)
        self._fold_models = map_in_threads(
            lambda fold: add_ranker_counts(model, data.select_visits(self._folds != fold, data.today)),
            zip(range(used_fold_count), strict=True),
        )

    def train_level(self, level: Level) -> RankerState:
        """Train and calibrate the ranker of `level`, and fine-tune it unless the tower is absent or dropped."""
        builders = [BatchBuilder(model, level, self._scales_km) for model in self._fold_models]
        features, interpolation_factor = builders[0].features, self._interpolation_factor
        initial_gates = [
            interpolation_factor * term.default_weight + (1 - interpolation_factor) * term.fallback_weight
            for term in features.terms
        ]
        ranker = TorchRanker(self._model, level, features, initial_gates, self._device)
        if self._data.is_dated and len(self._data.visits) >= MIN_TOWER_VISITS:
            ranker.add_tower(self._model, level, features, self._scales_km)
        optimizer = RankerOptimizer(ranker, len(self._data.visits) / self._batch_size)

        split = self._validation.split
        training_targets = np.flatnonzero(self._is_target & split.is_train)
        held_out_targets = np.flatnonzero(self._is_target & split.is_held_out)
        held_out_fraction = len(held_out_targets) / np.count_nonzero(self._is_target)
        held_out_count = int(min(held_out_fraction, MAX_FINE_TUNING_FRACTION / 2) * self._example_count)
        initial_count = self._example_count - 2 * held_out_count * ranker.has_tower
        self._run_steps(ranker, optimizer, builders, self._sample_examples(training_targets, initial_count), 1, level)
        self._progress("Calibrating the ranker", 0, 0)
        calibrated_state = calibrate_ranker(
            self._validation, level, ranker.export_state(self._scales_km), interpolation_factor, self._rng
        )
        if not calibrated_state:
            return RankerState(DISTANCE_SCALES_KM, uses_fallback_weights=True)
        tower_weight = max(
            calibration.weights.get("tower", 0) for calibration in (calibrated_state.undated, calibrated_state.dated)
        )
        if not ranker.has_tower or tower_weight < MIN_TOWER_WEIGHT:
            return replace(calibrated_state, trip_vectors=None)
        examples = concatenate_fields(
            [self._sample_examples(targets, held_out_count) for targets in (held_out_targets, training_targets)]
        )
        self._run_steps(ranker, optimizer, builders, examples, FINE_TUNING_RATE_FACTOR, level)
        return replace(
            ranker.export_state(self._scales_km), undated=calibrated_state.undated, dated=calibrated_state.dated
        )

    def _sample_examples(self, targets: np.ndarray, example_count: int) -> Examples:
        if not self._data.is_dated:
            return self._sampler.sample_examples(targets, example_count, False, self._rng)
        undated_count = int(example_count * min(MAX_UNDATED_FRACTION, MAX_UNDATED_EXAMPLES / self._example_count))
        counts_by_is_dated = {False: undated_count, True: example_count - undated_count}
        return concatenate_fields(
            [
                self._sampler.sample_examples(targets, count, is_dated, self._rng)
                for is_dated, count in counts_by_is_dated.items()
            ]
        )

    def _run_steps(
        self,
        ranker: TorchRanker,
        optimizer: RankerOptimizer,
        builders: list[BatchBuilder],
        examples: Examples,
        learning_rate_factor: float,
        level: Level,
    ) -> None:
        """Train `ranker` for one pass over `examples`, with linear warm-up and decay. Each batch is from one fold."""
        batch_size, order, jobs = self._batch_size, self._rng.permutation(len(examples)), []
        for fold, builder in enumerate(builders):
            rows = order[self._folds[examples.target[order]] == fold]
            jobs += [(builder, rows[start : start + batch_size]) for start in range(0, len(rows), batch_size)]
        jobs = [jobs[index] for index in self._rng.permutation(len(jobs))]

        def build_batch(step: int) -> Batch:
            builder, batch_examples = jobs[step][0], examples.select_rows(jobs[step][1])
            trips = self._data.visits.trip[batch_examples.target]
            weights = batch_examples.weight * (len(batch_examples) / batch_size)
            return builder.build_batch(self._sampler.create_queries(batch_examples), trips, weights, self._rng)

        with _reserve_one_thread(), ThreadPoolExecutor(1) as loader:
            pending_batches = [loader.submit(build_batch, step) for step in range(min(2, len(jobs)))]
            for step in range(len(jobs)):
                batch = pending_batches.pop(0).result()
                if step + 2 < len(jobs):
                    pending_batches.append(loader.submit(build_batch, step + 2))
                ranker.compute_loss(batch).backward()
                fraction = (step + 0.5) / len(jobs)
                schedule_factor = min(fraction / WARMUP_FRACTION, (1 - fraction) / (1 - WARMUP_FRACTION))
                optimizer.step(learning_rate_factor * schedule_factor)
                self._progress(f"Training the {level} ranker", step + 1, len(jobs))


@contextmanager
def _reserve_one_thread() -> Iterator[None]:
    """Reduce torch's thread count by 1 and limit BLAS to 1 thread, to reserve a core for the batch loader."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(max(1, thread_count - 1))
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(thread_count)


def _compute_distance_scales(data: Dataset, model: Model) -> list[float]:
    """Return `DISTANCE_QUANTILES` of the distances in km between consecutive visits.

    Return `DISTANCE_SCALES_KM` if `data` has fewer than `MIN_TRANSITION_COUNT` such distances.
    """
    visits, points = data.visits, model.catalog.unit_vectors
    transitions = np.flatnonzero(visits.user[1:] == visits.user[:-1])[:200_000]
    distances_km = compute_distances_km(points[visits.trip[transitions]], points[visits.trip[transitions + 1]])
    distances_km = distances_km[distances_km > MIN_DISTANCE_KM]
    if len(distances_km) < MIN_TRANSITION_COUNT:
        return DISTANCE_SCALES_KM
    return np.quantile(distances_km, DISTANCE_QUANTILES).tolist()

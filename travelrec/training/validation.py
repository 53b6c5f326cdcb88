"""The validation split, and the selection of LightGCN's hyperparameters on it."""

from dataclasses import dataclass, replace

import numpy as np

from travelrec.data import splits
from travelrec.data.catalog import Catalog
from travelrec.data.dataset import Dataset
from travelrec.lightgcn.matrices import GraphMatrices
from travelrec.lightgcn.trainer import Hyperparameters, get_hyperparameter_grid
from travelrec.model.trained import Model
from travelrec.options import Level
from travelrec.progress import Progress
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.ground_truth import GroundTruth
from travelrec.ranking.scorer import Scorer
from travelrec.settings import Settings
from travelrec.training.lightgcn_fit import add_ranker_counts, fit_lightgcn

MIN_USER_COUNT = 100  # With fewer validation users, the ranker's weights are fixed and no confidence is computed.
TARGET_USER_COUNT = 150
MAX_QUERY_COUNT = 6000  # The limit applies separately to dated and to undated queries.
MAX_BOOKING_COUNT = 3_000_000  # Above this booking count, validation and the ranker use a sample of the users.
MAX_SMALL_DATA_BOOKINGS = 60_000
# Small data uses the first fraction that holds out bookings of at least `TARGET_USER_COUNT` users.
SMALL_DATA_HELD_OUT_FRACTIONS = (0.16, 0.32, 0.48)
LARGE_DATA_HELD_OUT_FRACTION = 0.12
LARGE_DATA_EPOCH_FACTOR = 0.4  # Multiplies the default epoch count. A short run suffices to calibrate the ranker.
MIN_DCG_RATIO = 1.02  # The DCG ratio by which a grid entry must exceed the best earlier entry.
# Undated data is split randomly.
SMALL_DATA_HOLDOUTS = [splits.RandomHoldout(fraction, user_fraction=0.15) for fraction in (0.2, 0.3, 0.4)]
LARGE_DATA_HOLDOUT = splits.RandomHoldout(link_fraction=0.1, user_fraction=0.01)


@dataclass(frozen=True)
class Validation:
    """A validation split, the selected hyperparameters, and the model trained with those hyperparameters."""

    data: Dataset
    split: splits.Split
    undated_queries: splits.EvaluationQueries
    is_known_trip: np.ndarray  # False for a trip that occurs only in held-out bookings.
    hyperparameters: Hyperparameters
    model: Model  # Trained on the training split, with the final model's trips and attributes.

    def find_known_items(self, level: Level) -> np.ndarray:
        """Return a mask of the items at `level` that have at least one known trip."""
        return np.bincount(self.model.catalog.facets[level].codes, self.is_known_trip) > 0


def run_validation(data: Dataset, catalog: Catalog, settings: Settings, progress: Progress) -> Validation | None:
    """Split `data` and select LightGCN's hyperparameters.

    Return None if `data` has fewer than `MIN_USER_COUNT` users or no positive training visit, or if the grid has one
    entry and `settings` disables the ranker.
    """
    rng = np.random.default_rng(settings.seed)
    if len(data.visits) > MAX_BOOKING_COUNT:
        is_sampled = rng.random(len(data.users)) < MAX_BOOKING_COUNT / len(data.visits)
        data = data.select_visits(is_sampled[data.visits.user], data.today)
    if len(data.users) < MIN_USER_COUNT:
        return None
    is_small = len(data.visits) <= MAX_SMALL_DATA_BOOKINGS
    split = _select_split(data, is_small, rng)
    if not split.has_positive_training_visit(data):
        return None
    queries = splits.build_undated_queries(data, split, MAX_QUERY_COUNT, rng)
    training_data = data.select_visits(split.is_train, split.get_reference_day(data))
    catalog = catalog.restrict_to_subset(training_data)
    graph, is_known_trip = GraphMatrices.from_dataset(training_data, catalog), training_data.find_known_trips()
    grid = get_hyperparameter_grid(graph, settings)
    if len(grid) == 1 and not settings.uses_ranker:
        return None

    best_validation, best_dcg = None, -1.0
    for hyperparameters in grid:
        epoch_factor = hyperparameters.epoch_factor
        if not is_small:
            epoch_factor = min(epoch_factor, LARGE_DATA_EPOCH_FACTOR)
        trial_hyperparameters = replace(hyperparameters, epoch_factor=epoch_factor)
        model = fit_lightgcn(training_data, catalog, graph, settings, trial_hyperparameters, "Validating", progress)
        validation = Validation(data, split, queries, is_known_trip, hyperparameters, model)
        dcg = _compute_retrieval_dcg(validation) if len(grid) > 1 else 0
        if dcg > MIN_DCG_RATIO * best_dcg:
            best_validation, best_dcg = validation, dcg
    if best_validation and settings.uses_ranker:
        return replace(best_validation, model=add_ranker_counts(best_validation.model, training_data))
    return best_validation


def _select_split(data: Dataset, is_small: bool, rng: np.random.Generator) -> splits.Split:
    if not is_small:
        return splits.split_by_date(data, LARGE_DATA_HELD_OUT_FRACTION) or splits.split_randomly(
            data, LARGE_DATA_HOLDOUT, rng
        )
    candidate_splits = [
        split for fraction in SMALL_DATA_HELD_OUT_FRACTIONS if (split := splits.split_by_date(data, fraction))
    ]
    candidate_splits = candidate_splits or [
        splits.split_randomly(data, holdout, rng) for holdout in SMALL_DATA_HOLDOUTS
    ]
    is_sufficient = [
        len(np.unique(data.visits.user[split.is_held_out])) >= TARGET_USER_COUNT for split in candidate_splits
    ]
    return candidate_splits[is_sufficient.index(True) if any(is_sufficient) else -1]


def _compute_retrieval_dcg(validation: Validation) -> float:
    """Return the DCG of LightGCN's ranking on `validation`, without a cutoff, which would only add variance."""
    scorer = Scorer.from_model(validation.model, "trip")

    def score_known_trips(users: UserBatch) -> np.ndarray:
        return np.where(validation.is_known_trip, scorer.stages.retriever.score_items(users), -np.inf)

    ground_truth = GroundTruth.from_queries(validation.data, validation.undated_queries, scorer).select_new_entries()
    return float((1 / np.log2(ground_truth.rank_targets(score_known_trips, scorer, 1).ranks + 1)).sum())

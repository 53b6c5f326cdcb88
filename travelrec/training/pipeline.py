"""The training pipeline: validation, LightGCN on all bookings, and then the ranker."""

from dataclasses import replace
from datetime import UTC, datetime

from travelrec.data.catalog import Catalog
from travelrec.data.dataset import Dataset
from travelrec.data.training_fingerprints import TrainingFingerprints
from travelrec.lightgcn import distributed
from travelrec.lightgcn.matrices import GraphMatrices
from travelrec.lightgcn.trainer import Hyperparameters, get_hyperparameter_grid
from travelrec.model.trained import Calibration, Model
from travelrec.progress import Progress, ignore_progress
from travelrec.settings import Settings
from travelrec.training.lightgcn_fit import add_ranker_counts, fit_lightgcn
from travelrec.training.ranker_training import train_rankers
from travelrec.training.validation import MIN_USER_COUNT, run_validation

FIXED_WEIGHTS_NOTE = (
    f"With under {MIN_USER_COUNT} users to validate on, the ranker has fixed weights and confidence is left empty."
)


def train_model(data: Dataset, settings: Settings, progress: Progress = ignore_progress) -> Model:
    """Train a model on `data` with `settings`. Under `torchrun`, all ranks train LightGCN, and rank 0 the ranker."""
    deduplicated_data = data.deduplicate_parties()
    catalog, validation = Catalog.from_dataset(deduplicated_data, settings.metadata), None
    if settings.uses_ranker or (settings.recipe == "fast" and settings.metadata):
        validation = run_validation(deduplicated_data, catalog, settings, progress)
    hyperparameters = validation.hyperparameters if validation else None
    model = fit_final_lightgcn(deduplicated_data, catalog, settings, hyperparameters, progress)
    notes, calibration = list(data.notes), Calibration()
    if settings.uses_ranker and distributed.get_rank() == 0:
        model = add_ranker_counts(model, deduplicated_data)
        model = replace(model, rankers=train_rankers(model, validation, progress))
        calibration = model.rankers["destination"].undated
        if calibration.inverse_temperature is None:
            notes.append(FIXED_WEIGHTS_NOTE)
    now = datetime.now(UTC)
    facts = replace(
        model.facts,
        name=f"{'lightgcn+ranker' if settings.uses_ranker else 'lightgcn'} {now:%Y-%m-%d %H:%M:%S}",
        notes=notes,
        has_shared_bookings=len(deduplicated_data.visits) < len(data.visits),
        trained_at=now.timestamp(),
        user_count=len(data.users),
        booking_count=len(data.visits),
        validation_count=calibration.validation_count,
        hit_rate=calibration.hit_rate,
    )
    return replace(model, facts=facts, training_fingerprints=TrainingFingerprints.from_dataset(data))


def fit_final_lightgcn(
    data: Dataset,
    catalog: Catalog,
    settings: Settings,
    hyperparameters: Hyperparameters | None = None,
    progress: Progress = ignore_progress,
) -> Model:
    """Train LightGCN on all of `data`. `hyperparameters` defaults to the first entry of the grid."""
    graph = GraphMatrices.from_dataset(data, catalog)
    hyperparameters = hyperparameters or get_hyperparameter_grid(graph, settings)[0]
    return fit_lightgcn(data, catalog, graph, settings, hyperparameters, "Training", progress)

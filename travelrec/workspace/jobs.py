"""Long-running jobs: training, evaluation and the demo load. Imports are deferred, as torch takes seconds to load."""

from __future__ import annotations

import os
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from travelrec.data import dataset
from travelrec.data.dataset import Dataset
from travelrec.errors import BadInputError, CorruptModelError, Question, UnsettledError, require
from travelrec.evaluation import result
from travelrec.evaluation.result import Evaluation
from travelrec.home.directory import WorkspaceDirectory
from travelrec.model import serialization
from travelrec.model.trained import Facts, Model
from travelrec.progress import Progress
from travelrec.serving.request import Request
from travelrec.settings import Settings
from travelrec.text import format_count
from travelrec.workspace import file_erasure, model_registry
from travelrec.workspace.locking import lock_workspace
from travelrec.workspace.model_service import ModelService

if TYPE_CHECKING:
    from travelrec.ingest import Report
    from travelrec.ingest.target import LoadTarget

# Training needs confirmation if the booking count is below this fraction of the active model's booking count.
MIN_BOOKING_FRACTION = 0.5


def is_leader() -> bool:
    """Return whether this process locks the workspace and saves the model. Under `torchrun`, only rank 0 does."""
    return "WORLD_SIZE" not in os.environ or os.environ.get("RANK", "0") == "0"


def run_training(directory: WorkspaceDirectory, settings: Settings, progress: Progress, is_confirmed: bool) -> Facts:
    """Train a model with `settings`, activate it and return its facts.

    The workspace is locked only while reading and saving, so bookings can be loaded during training. `is_confirmed`
    skips the confirmation of a store switch and of a booking count below `MIN_BOOKING_FRACTION`.
    """
    with lock_workspace(directory, progress, is_confirmed=is_confirmed) if is_leader() else nullcontext():
        currency_settings = directory.read_setting("money", {})
        # Saved exchange rates are valid only for the currency that they were saved with.
        if settings.currency in (None, currency_settings.get("currency")):
            settings = replace(
                settings,
                currency=currency_settings.get("currency"),
                rates=settings.rates or currency_settings.get("rates", {}),
            )
        state_at_read = directory.store.get_state()
        data = dataset.read_dataset(directory.store, settings, progress)
    if not is_confirmed:
        _check_booking_count(directory, len(data.visits))
    progress("Starting torch", 0, 0)
    from travelrec import training
    from travelrec.lightgcn import devices, distributed

    with devices.translate_out_of_memory(), distributed.join_process_group(devices.select_device(settings.device)):
        distributed.require_same_data(len(data.users), len(data.visits))
        model = training.train_model(data, settings, progress)
    if not is_leader():
        return model.facts
    with lock_workspace(directory, progress), file_erasure.erase_users_after_save(directory, state_at_read):
        facts = model_registry.register_model(directory, model)
        currency = data.currency_converter.currency if settings.rates else settings.currency
        directory.write_setting("money", {"currency": currency, "rates": settings.rates})
    return facts


def _check_booking_count(directory: WorkspaceDirectory, booking_count: int) -> None:
    """Raise `UnsettledError` if `booking_count` is below `MIN_BOOKING_FRACTION` of the active model's count."""
    try:
        active_booking_count = serialization.load_facts(directory.model_path).booking_count or 0
    except CorruptModelError:  # Also raised if the model file is missing.
        return
    if booking_count < MIN_BOOKING_FRACTION * active_booking_count:
        cause = (
            f"The store has {format_count(booking_count, 'booking')} to train on, under half of the "
            f"{active_booking_count:,} bookings of the active model. The active model was not replaced."
        )
        raise UnsettledError(Question("confirm", cause, "If this booking count is expected, train with --yes."))


def run_holdout_evaluation(directory: WorkspaceDirectory, request: Request, progress: Progress) -> Evaluation:
    """Evaluate the last training settings on held-out bookings, and save the result and the LightGCN baseline."""
    with lock_workspace(directory, progress):
        settings = read_last_settings(directory)
        state_at_read = directory.store.get_state()
        data = dataset.read_dataset(directory.store, settings, progress, with_visit_metadata=True)
    from travelrec.evaluation import evaluator
    from travelrec.lightgcn import devices

    with devices.translate_out_of_memory():
        outcome = evaluator.evaluate_holdout(data, settings, request.level, request.k, progress)
    with lock_workspace(directory, progress), file_erasure.erase_users_after_save(directory, state_at_read):
        if baseline := outcome.plain_lightgcn:
            # `baseline` was trained on a subset of the trips, so its version must never match the store's version.
            serialization.save_model(
                replace(baseline, facts=replace(baseline.facts, version="")), directory.baseline_model_path
            )
        result.save_evaluation(directory.evaluation_directory, outcome.evaluation, outcome.ranks)
    return outcome.evaluation


def read_saved_facts(directory: WorkspaceDirectory) -> Facts | None:
    """Return the facts of the active model, or None if there is none."""
    return serialization.load_facts(directory.model_path) if directory.model_path.exists() else None


def read_last_settings(directory: WorkspaceDirectory) -> Settings:
    """Return the settings of the active model, or the defaults. A device that is unavailable here becomes "auto"."""
    settings = facts.settings if (facts := read_saved_facts(directory)) else Settings()
    if settings.device in ("auto", "cpu"):
        return settings
    from travelrec.lightgcn import devices

    try:
        devices.select_device(settings.device)
    except BadInputError:
        return replace(settings, device="auto")
    return settings


def run_live_evaluation(model_service: ModelService, request: Request, progress: Progress) -> Evaluation:
    """Evaluate the active model on the bookings that were stored after its training."""
    from travelrec.evaluation import live

    def read_data_and_model() -> tuple[Dataset, Model]:
        model = model_service.get_recommender().model
        return dataset.read_dataset(model_service.directory.store, model.facts.settings, progress), model

    return live.evaluate_live(
        *model_service.directory.store.read_snapshot(read_data_and_model), request.level, request.k
    )


def load_demo(workspace: LoadTarget, progress: Progress) -> Report:
    """Load the generated demo data. Raises `BadInputError` if `workspace` or its store has any other data."""
    from travelrec.data import demo
    from travelrec.ingest import load

    directory, store = workspace.directory, workspace.directory.store
    state, demo_versions = store.get_state(), directory.read_setting("demo", [])
    has_other_data = state.revision and state.version not in demo_versions
    is_other_workspace = not demo_versions and directory.read_setting("store", None)
    require(
        not (has_other_data or is_other_workspace),
        f"{directory.path} or {store.name} contains non-demo data. Pass a new directory as --home.",
    )
    try:
        load(workspace, demo.generate_cold_start_users(), demo.generate_consents(), kind="users")
        load(workspace, demo.generate_destinations(), kind="destinations")
        load(workspace, demo.generate_catalog(), kind="catalog", replace=True)
        return load(workspace, demo.generate_bookings(), progress=progress)
    finally:
        directory.write_setting("demo", sorted({*demo_versions, store.get_state().version}))

"""The saved models of a workspace: the active model, and two archived models for rollback."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from travelrec.errors import CorruptModelError, NoModelError, NotFoundError, require
from travelrec.files import replace_atomically
from travelrec.home.directory import WorkspaceDirectory
from travelrec.model import serialization
from travelrec.model.trained import Facts, Model
from travelrec.text import slugify

MAX_RETAINED_MODELS = 3  # Includes the active model.


def register_model(directory: WorkspaceDirectory, model: Model) -> Facts:
    """Save `model` as the active model, and retain the previously active model and the newest archived model."""
    facts_by_path = _load_all_facts(directory)
    while model.facts.name in {facts.name for facts in facts_by_path.values()}:  # Trained within the same second.
        model = replace(model, facts=replace(model.facts, name=f"{model.facts.name}+"))
    archived_paths = [path for path in facts_by_path if path != directory.model_path]
    if directory.model_path in facts_by_path:
        archived_paths.insert(0, _archive_active_model(directory, facts_by_path[directory.model_path]))
    serialization.save_model(model, directory.model_path)
    for path in set(directory.list_archived_models()) - set(archived_paths[: MAX_RETAINED_MODELS - 1]):
        path.unlink()
    return model.facts


def activate_model(directory: WorkspaceDirectory, name: str) -> None:
    """Atomically activate the model `name`, which may be any substring that matches exactly one model name."""
    facts_by_path = _load_all_facts(directory)
    matches = [path for path, facts in facts_by_path.items() if facts.name == name]
    matches = matches or [path for path, facts in facts_by_path.items() if slugify(name) in slugify(facts.name)]
    if not matches:
        raise NotFoundError(
            f"No model name matches {name!r}. Available models: {_format_names(facts_by_path, list(facts_by_path))}."
        )
    require(len(matches) == 1, f"Model name {name!r} is ambiguous: it matches {_format_names(facts_by_path, matches)}.")
    if matches[0] != directory.model_path:
        if directory.model_path in facts_by_path:
            _archive_active_model(directory, facts_by_path[directory.model_path])
        matches[0].replace(directory.model_path)


def list_models(directory: WorkspaceDirectory, store_version: str) -> pd.DataFrame:
    """Return a row for each saved model, newest first. A model is stale if its version is not `store_version`."""
    rows = [
        {
            "name": facts.name,
            "in_use": path == directory.model_path,
            "is_stale": facts.version != store_version,
            "users": facts.user_count,
            "bookings": facts.booking_count,
            "settings": facts.settings,
            "validated_on": facts.validation_count,
            "hit_rate": facts.hit_rate,
        }
        for path, facts in _load_all_facts(directory).items()
    ]
    if not rows:
        raise NoModelError("There is no model yet. Run: travelrec train")
    return pd.DataFrame(rows).astype({"users": "Int64", "bookings": "Int64", "hit_rate": float})


def _load_all_facts(directory: WorkspaceDirectory) -> dict[Path, Facts]:
    """Return the facts of each readable model by path, newest first.

    Models are deduplicated by name, since a killed command may have left an archived copy of the active model.
    """
    entries_by_name: dict[str, tuple[Path, Facts]] = {}
    for path in [*directory.list_archived_models(), directory.model_path]:
        with suppress(CorruptModelError):
            facts = serialization.load_facts(path)
            entries_by_name[facts.name] = path, facts
    return dict(sorted(entries_by_name.values(), key=lambda entry: -entry[1].trained_at))


def _archive_active_model(directory: WorkspaceDirectory, facts: Facts) -> Path:
    path = directory.models_directory / f"{slugify(facts.name)}.arrow"
    with replace_atomically(path) as temporary_path:
        shutil.copyfile(directory.model_path, temporary_path)
    return path


def _format_names(facts_by_path: dict[Path, Facts], paths: list[Path]) -> str:
    return ", ".join(repr(facts_by_path[path].name) for path in paths) or "none"

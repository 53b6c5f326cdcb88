"""Collects all data that a workspace stores about one user, as JSON values."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd

from travelrec import arrow_tables
from travelrec.arrow_tables import Record, build_keys
from travelrec.errors import CorruptJournalError, CorruptModelError
from travelrec.evaluation import result
from travelrec.home.directory import WorkspaceDirectory
from travelrec.model import serialization
from travelrec.stores import export, feedback, journal
from travelrec.stores.base import Store
from travelrec.stores.patch import Patch
from travelrec.workspace import rejected_rows, user_identity

_INTERNAL_COLUMNS = ("name_key", "position", "bookings", "posted", "trip_id", "listed", *feedback.COLUMNS)


def collect_personal_data(directory: WorkspaceDirectory, id_or_name: str) -> dict[str, Any]:
    """Return all data of the single user that `id_or_name` identifies. `erase_user` uses the same lookup."""
    identity = user_identity.find_identity(directory, id_or_name)
    user_id = identity.user_id
    active_store_data, *previous_store_data = (
        store.read_snapshot(partial(_read_user_store_data, store, user_id)) for store in directory.list_stores()
    )
    ranks = result.load_ranks(directory.evaluation_directory)
    return {
        "user_id": user_id,
        **active_store_data,
        "previous_store": previous_store_data[0] if previous_store_data else None,
        "set_aside_rows": rejected_rows.find_rows(directory, identity.matches_row),
        "evaluation": [] if ranks is None else _to_json_records(ranks[ranks["user_id"] == user_id]),
        "models": _read_user_model_data(directory, user_id),
    }


def _read_user_store_data(store: Store, user_id: str) -> dict[str, Any]:
    users, bookings = store.read_frame("users", [user_id]), store.read_frame("bookings", [user_id])
    trips = export.read_trips_with_components(store, bookings["trip_id"].tolist() if len(bookings) else [])
    return {
        "user": next(iter(_to_json_records(users)), None),
        "bookings": _to_json_records(export.join_booking_details(bookings, users, trips)),
        **{
            column: _to_json_records(feedback.build_entry_table(users, column).drop(columns="user"))
            for column in feedback.COLUMNS
        },
        "published": _to_json_records(arrow_tables.to_frame(store.read_published_recommendations([user_id]))),
        "changes": _read_user_changes(store, user_id),
    }


def _read_user_changes(store: Store, user_id: str) -> list[Record]:
    """Return the journal's changes to `user_id`, each with the user's rows before and after the change."""
    changes = []
    for change in journal.read_changes(store):
        for step in (step for step in change.steps if step.table == "users"):
            with suppress(CorruptJournalError):
                before, after = (
                    store.read_journal_entry(name).slice_keys(user_id, user_id)
                    for name in (step.before, step.after or step.before)
                )
                if before.keys.equals(build_keys([user_id])):
                    versions = {"before": _to_json_rows(before), "after": _to_json_rows(after) if step.after else None}
                    changes.append({"id": change.id, "time": change.time, "kind": change.kind, **versions})
    return changes


def _to_json_rows(patch: Patch) -> dict[str, list[Record]]:
    rows = {"user": patch.rows, "bookings": patch.bookings}
    return {name: arrow_tables.to_records(table) for name, table in rows.items() if table}


def _read_user_model_data(directory: WorkspaceDirectory, user_id: str) -> list[Record]:
    """Return the name of each model that was trained on `user_id`, with the user's embedding if one is stored."""
    models = []
    for path in directory.list_model_paths():
        with suppress(CorruptModelError):
            model = serialization.load_model(path)
            if (row := model.find_user_rows(build_keys([user_id]))[0]) >= 0:
                vectors = model.embeddings.user_id_vectors
                models.append(
                    {
                        "name": model.facts.name or path.stem,
                        "embedding": vectors[row].tolist() if len(vectors) else None,
                    }
                )
    return models


def _to_json_records(rows: pd.DataFrame) -> list[Record]:
    records = json.loads(rows.drop(columns=list(_INTERNAL_COLUMNS), errors="ignore").to_json(orient="records"))
    return [{name: value for name, value in record.items() if value is not None} for record in records]

"""Backward compatibility with format 2.

format-2.zip has a SQLite workspace and a Neo4j graph that the second release stored from generated data, with its
output in `expected`. Each has three models, departures, feedback, an undo journal and an erased user.
"""

import json

import pandas as pd
import pytest

from tests.formats.support import assert_matches_csv, assert_recommendations_match, extract_workspace
from tests.support import load_text, recommend_all_users
from travelrec import Filters, Workspace
from travelrec.model import serialization
from travelrec.stores.state import State

TABLE_KINDS = ("bookings", "users", "destinations", "catalog", "feedback", "aliases")


@pytest.fixture(params=["sqlite", "neo4j"])
def legacy_workspace(request, tmp_path):
    """A format-2 workspace and the directory of its expected output."""
    workspace, expected_directory = extract_workspace(request.param, tmp_path, request, format_number=2)
    with workspace:
        yield workspace, expected_directory


def assert_data_matches(workspace, expected_directory):
    for kind in TABLE_KINDS:
        assert_matches_csv(workspace.export(kind), expected_directory / f"{kind}.csv")
    assert workspace.store.get_row_counts() == json.loads((expected_directory / "counts.json").read_text())
    models = workspace.models().drop(columns="settings")
    assert_matches_csv(models, expected_directory / "models.csv", ignored_columns=["is_stale"])


def test_workspace_is_usable_without_retraining(legacy_workspace):
    workspace, expected_directory = legacy_workspace
    assert_data_matches(workspace, expected_directory)
    assert_matches_csv(workspace.published("G00001"), expected_directory / "published.csv")
    assert_recommendations_match(workspace, expected_directory, filters=Filters(include_unlisted=True))
    assert workspace.queries.load_last_evaluation().k == 10
    assert workspace.queries.load_last_report().updated == 1
    assert workspace.store.get_state().format == 2


def test_undo_reverts_last_load_after_post(legacy_workspace):
    workspace, expected_directory = legacy_workspace
    assert workspace.changes()["kind"].tolist() == ["load"]
    workspace.post([{"user_id": "G00007", "booking_id": "new", "destination": "Oslo"}])
    workspace.undo()
    loaded_bookings = workspace.export().query("booking_id != 'new'")
    assert_matches_csv(loaded_bookings, expected_directory / "bookings-before-last-load.csv")
    assert "new" in workspace.history("G00007")["booking_id"].tolist()


def test_migration_preserves_ingest_state(legacy_workspace):
    """The tombstones, aliases and saved column mappings still apply after the first write."""
    workspace, expected_directory = legacy_workspace
    bookings_csv = "name,nationality,destination\nKen Mori,Japanese,Rome\nBo Wu,,Big Smoke\n"
    assert load_text(workspace, bookings_csv).forgotten == 1
    assert workspace.history("Bo Wu")["destination"].tolist() == ["London"]
    workspace.undo()
    assert_data_matches(workspace, expected_directory)
    assert load_text(workspace, "Who,destination,date\nG00001,Oslo,2025-06-01\n").unchanged == 1


def test_backup_of_unmigrated_store_restores_data(legacy_workspace, tmp_path):
    workspace, expected_directory = legacy_workspace
    workspace.backup(tmp_path / "backup.zip")
    with Workspace(tmp_path / "restored") as restored_workspace:
        restored_workspace.restore(tmp_path / "backup.zip")
        assert_data_matches(restored_workspace, expected_directory)


def test_saving_converted_model_preserves_recommendations(tmp_path, request):
    workspace, _ = extract_workspace("sqlite", tmp_path, request, format_number=2)
    expected = recommend_all_users(workspace, when="next")
    serialization.save_model(serialization.load_model(workspace.directory.model_path), workspace.directory.model_path)
    pd.testing.assert_frame_equal(recommend_all_users(workspace, when="next"), expected)


def test_records_serialize_to_released_json(tmp_path, request):
    workspace, _ = extract_workspace("sqlite", tmp_path, request, format_number=2)
    for record, relative_path in (
        (workspace.queries.load_last_report(), "last-load.json"),
        (workspace.queries.load_last_evaluation(), "evaluation/result.json"),
    ):
        assert record.to_dict() == json.loads((workspace.home / relative_path).read_text())


def test_state_serializes_with_released_keys():
    assert list(json.loads(State().to_json())) == [
        "identity", "revision", "columns", "aliases", "tombstones", "counts", "rating_scale", "quiet_revisions",
        "catalog_token", "has_format_1_rows", "format", "unmigrated_change",
    ]  # fmt: skip

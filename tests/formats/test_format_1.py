"""Backward compatibility with format 1.

format-1.zip has workspaces that the first release stored from generated bookings, with its output in `expected`: a
SQLite workspace, and a Neo4j graph when idle, before a load's commit, and immediately after that commit.
"""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.commands import run_until_killed
from tests.formats.support import assert_matches_csv, assert_recommendations_match, extract_workspace
from tests.support import load_text, write_file
from travelrec.errors import NotFoundError
from travelrec.evaluation import result
from travelrec.ingest import Report

TABLE_KINDS = ("bookings", "users", "destinations", "catalog")
NEW_BOOKING_CSV = "user_id,destination\nG00001,Bergen\n"
VERDICT_BY_WORKSPACE_NAME = {
    "sqlite": "better",
    "neo4j": "too little data",
    "neo4j-uncommitted": "too little data",
    "neo4j-committed": "too little data",
}


@pytest.fixture(params=list(VERDICT_BY_WORKSPACE_NAME))
def workspace_name(request):
    return request.param


@pytest.fixture
def legacy_workspace(workspace_name, tmp_path, request):
    """A format-1 workspace and the directory of its expected output."""
    workspace, expected_directory = extract_workspace(workspace_name, tmp_path, request)
    with workspace:
        yield workspace, expected_directory


def assert_data_matches(workspace, expected_directory):
    for kind in TABLE_KINDS:
        assert_matches_csv(workspace.export(kind), expected_directory / f"{kind}.csv")
    expected_counts = json.loads((expected_directory / "counts.json").read_text())
    assert expected_counts.items() <= workspace.store.get_row_counts().items()
    assert_matches_csv(workspace.published("G00001"), expected_directory / "published.csv")


def test_workspace_is_usable_without_retraining(legacy_workspace, workspace_name):
    workspace, expected_directory = legacy_workspace
    assert_data_matches(workspace, expected_directory)
    assert_recommendations_match(workspace, expected_directory)
    evaluation = result.load_evaluation(workspace.directory.evaluation_directory)
    assert evaluation.verdict == VERDICT_BY_WORKSPACE_NAME[workspace_name]
    assert Report.from_dict(json.loads(workspace.directory.report_path.read_text())).new == 1


def test_migration_preserves_ingest_state(legacy_workspace):
    """The tombstones, aliases and saved column mappings still apply after the first write."""
    workspace, expected_directory = legacy_workspace
    bookings_csv = "name,nationality,destination\nKen Mori,Japanese,Rome\nAl Ng,,Big Smoke\n"
    assert load_text(workspace, bookings_csv).forgotten == 1
    assert workspace.history("Al Ng")["destination"].tolist() == ["London"]
    workspace.undo()
    assert_data_matches(workspace, expected_directory)
    assert load_text(workspace, "Who,destination,date\nG00001,Oslo,2025-06-01\n").unchanged == 1


def test_killed_sqlite_migration_rolls_back(tmp_path, request):
    workspace, expected_directory = extract_workspace("sqlite", tmp_path, request)
    bookings_path = write_file(tmp_path, NEW_BOOKING_CSV)
    run_until_killed(workspace, "travelrec.stores.sqlite.migrations:upgrade_sqlite:1", "load", bookings_path)
    with closing(sqlite3.connect(workspace.home / "travelrec.sqlite")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
    assert_data_matches(workspace, expected_directory)


def test_killed_neo4j_migration_restarts(tmp_path, request):
    workspace, expected_directory = extract_workspace("neo4j-committed", tmp_path, request)
    run_until_killed(workspace, "travelrec.stores.neo4j.graph:remove_users:1", "status")
    with workspace:
        assert_data_matches(workspace, expected_directory)


def test_only_lightgcn_export_requires_retraining(tmp_path, request):
    workspace, _ = extract_workspace("sqlite", tmp_path, request)
    assert workspace.embeddings("trip").index.tolist() == workspace.graph()["trip"].ids
    with pytest.raises(NotFoundError, match="travelrec train"):
        workspace.lightgcn()


def test_undo_restores_trips_listed_without_departures(legacy_workspace):
    workspace, expected_directory = legacy_workspace
    catalog = workspace.export("catalog")
    workspace.load(catalog.assign(start_date="2040-05-01", end_date="2040-05-08"), kind="catalog")
    assert not workspace.store.get_state().has_unmigrated_listings
    workspace.undo()
    assert_data_matches(workspace, expected_directory)

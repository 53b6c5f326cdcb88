"""Confirmation of a store switch, of a load into another workspace's graph, and of a much smaller training set."""

import pytest

from tests.commands import get_error_line, run_command
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text, write_file
from travelrec import UnsettledError, Workspace

THREE_BOOKINGS_CSV = "user_id,destination\na,Rome\nb,Rome\nb,Oslo\n"


def test_switch_from_non_empty_store_to_neo4j_requires_confirmation(neo4j_workspace, tmp_path):
    with Workspace(neo4j_workspace.home, "sqlite") as local_workspace:
        load_text(local_workspace, TRAVELLERS_CSV)
    error = get_error_line(run_command(neo4j_workspace, "load", write_file(tmp_path, THREE_BOOKINGS_CSV)))
    assert "with 5 users and 9 bookings" in error and "travelrec backup" in error
    for write_to_graph in (
        neo4j_workspace.train,
        lambda: neo4j_workspace.post([{"user_id": "a", "destination": "Rome"}]),
        lambda: load_text(neo4j_workspace, THREE_BOOKINGS_CSV, dry_run=True),
    ):
        with pytest.raises(UnsettledError):
            write_to_graph()
    with Workspace(neo4j_workspace.home) as reopened_workspace:
        assert (reopened_workspace.status()["users"], neo4j_workspace.status()["users"]) == (5, 0)
    load_text(neo4j_workspace, THREE_BOOKINGS_CSV, yes=True)
    assert load_text(neo4j_workspace, THREE_BOOKINGS_CSV).unchanged == 3


def test_restore_into_neo4j_requires_confirmation_only_for_outdated_backup(neo4j_workspace, tmp_path):
    with Workspace(neo4j_workspace.home, "sqlite") as local_workspace:
        load_text(local_workspace, TRAVELLERS_CSV)
        local_workspace.backup(path := tmp_path / "backup.zip")
        local_workspace.post([{"user_id": "a", "destination": "Rome"}])
        with pytest.raises(UnsettledError, match="10 bookings"):
            neo4j_workspace.restore(path)
        local_workspace.backup(path)
        neo4j_workspace.restore(path)
        with pytest.raises(UnsettledError):  # Simulates a server that still has the SQLite store open.
            local_workspace.post([{"user_id": "b", "destination": "Rome"}])
    assert neo4j_workspace.status()["bookings"] == 10


def test_load_into_foreign_neo4j_graph_requires_confirmation(neo4j_workspace, tmp_path):
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    with Workspace(tmp_path / "second", neo4j_workspace.uri) as second_workspace:
        for _ in range(2):  # Training on the graph does not count as confirmation.
            with pytest.raises(UnsettledError, match="5 users from another workspace"):
                load_text(second_workspace, THREE_BOOKINGS_CSV)
            second_workspace.train(FAST_SETTINGS)
        load_text(second_workspace, THREE_BOOKINGS_CSV, yes=True)
        assert load_text(second_workspace, THREE_BOOKINGS_CSV).unchanged == 3


def test_training_below_min_booking_fraction_requires_confirmation(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    original_name = sqlite_workspace.train(FAST_SETTINGS).name
    load_text(sqlite_workspace, THREE_BOOKINGS_CSV, replace=True, yes=True)
    assert "3 bookings to train on, under half of the 9" in get_error_line(run_command(sqlite_workspace, "train"))
    assert sqlite_workspace.model().name == original_name
    assert run_command(sqlite_workspace, "train", "--yes").returncode == 0
    assert sqlite_workspace.model().booking_count == 3


def test_own_neo4j_graph_is_recognised_under_new_uri_without_model(neo4j_workspace):
    load_text(neo4j_workspace, "user_id,destination\na,Rome\n")
    with Workspace(neo4j_workspace.home, neo4j_workspace.uri.replace("127.0.0.1", "localhost")) as aliased_workspace:
        assert aliased_workspace.uri != neo4j_workspace.uri
        aliased_workspace.feedback("a", "Rome", "yes")
        assert load_text(aliased_workspace, "user_id,destination\nb,Oslo\n").new == 1

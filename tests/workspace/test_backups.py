"""Backup, restore and the export of one user's data."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tests.commands import get_error_line, run_command
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text, recommend_all_users, write_file
from travelrec import BadInputError, UnsettledError, Workspace

EXPORT_KINDS = ("bookings", "users", "destinations", "catalog", "feedback", "aliases")
JOHN_ID = "john-smith.united-states.male"


def populate_workspace(workspace):
    load_text(workspace, TRAVELLERS_CSV, places={"Big Smoke": "London"})
    load_text(workspace, "destination,date,price\nParis,2040-05-01,80\nTokyo,2040-06-01,90\n", kind="catalog")
    load_text(workspace, "Who,hobby\nnew,golf\n", kind="users", mapping={"user_id": "Who"})
    workspace.train(FAST_SETTINGS)
    workspace.forget("Mina Park")
    workspace.train(FAST_SETTINGS)
    workspace.feedback(JOHN_ID, "Paris", "no")
    workspace.judge(JOHN_ID, "Tokyo", "up")


def assert_same_content(expected, actual):
    for kind in EXPORT_KINDS:
        pd.testing.assert_frame_equal(expected.export(kind), actual.export(kind))
    pd.testing.assert_frame_equal(expected.models(), actual.models())
    pd.testing.assert_frame_equal(recommend_all_users(expected), recommend_all_users(actual))


def test_backup_round_trips_from_sqlite_through_neo4j(sqlite_workspace, neo4j_workspace, tmp_path):
    populate_workspace(sqlite_workspace)
    assert run_command(sqlite_workspace, "backup", tmp_path / "first.zip").returncode == 0
    assert "Restored 7 bookings of 5 users" in run_command(neo4j_workspace, "restore", tmp_path / "first.zip").stderr
    assert_same_content(sqlite_workspace, neo4j_workspace)
    neo4j_workspace.backup(tmp_path / "second.zip")
    with Workspace(tmp_path / "restored") as restored:
        restored.restore(tmp_path / "second.zip")
        assert_same_content(sqlite_workspace, restored)
        assert not restored.model_is_stale()
        assert restored.queries.count_judgements().up == 1
        assert load_text(restored, TRAVELLERS_CSV).forgotten == 2
        assert load_text(restored, "Who,hobby\nnew,golf\n", kind="users").unchanged == 1


@pytest.mark.parametrize("is_same_store", [True, False])
def test_restore_excludes_user_erased_after_backup(sqlite_workspace, tmp_path, is_same_store):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    sqlite_workspace.train(FAST_SETTINGS)
    sqlite_workspace.backup(tmp_path / "backup.zip")
    with Workspace(sqlite_workspace.home if is_same_store else tmp_path / "other") as target:
        load_text(target, TRAVELLERS_CSV)
        target.forget("Ken Mori")
        target.restore(tmp_path / "backup.zip", yes=True)
        assert target.status()["bookings"] == 7
        assert target.model_is_stale()
        assert load_text(target, TRAVELLERS_CSV).forgotten == 2
        assert not any(b"ken-mori" in path.read_bytes() for path in target.home.glob("*.arrow"))


@pytest.fixture
def outdated_backup_path(sqlite_workspace, tmp_path):
    """A backup of `sqlite_workspace` with user "a" only. User "b" was loaded after it."""
    load_text(sqlite_workspace, "user_id,destination\na,Rome\n")
    sqlite_workspace.backup(path := tmp_path / "backup.zip")
    load_text(sqlite_workspace, "user_id,destination,user_tier\nb,Oslo,gold\n")
    return path


def test_restore_over_data_requires_confirmation(sqlite_workspace, outdated_backup_path):
    with pytest.raises(UnsettledError, match="2 bookings of 2 users, which the backup would replace"):
        sqlite_workspace.restore(outdated_backup_path)
    sqlite_workspace.restore(outdated_backup_path, yes=True)
    assert sqlite_workspace.export()["user_id"].tolist() == ["a"]
    assert "user_tier" not in sqlite_workspace.export()


def test_undo_reverts_restore(sqlite_workspace, outdated_backup_path):
    expected = sqlite_workspace.export()
    sqlite_workspace.restore(outdated_backup_path, yes=True)
    sqlite_workspace.undo()
    pd.testing.assert_frame_equal(sqlite_workspace.export(), expected)


def test_backup_during_concurrent_posts_has_no_partial_post(any_workspace, tmp_path):
    stop_event, posted_event = threading.Event(), threading.Event()

    def post_booking_pairs():
        for index in range(10_000):
            any_workspace.post([{"user_id": f"{prefix}{index}", "destination_id": f"d{index}"} for prefix in "az"])
            posted_event.set()
            if stop_event.is_set():
                return

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(post_booking_pairs)
        try:
            assert posted_event.wait(60)
            any_workspace.backup(tmp_path / "backup.zip")
        finally:
            stop_event.set()
        future.result()
    with Workspace(tmp_path / "restored") as restored:
        restored.restore(tmp_path / "backup.zip")
        assert set(restored.export()["destination_id"].value_counts()) == {2}
        assert restored.status()["bookings"] == 2 * restored.status()["destinations"]


@pytest.mark.parametrize(
    "corrupt_bytes", [lambda data: data[:-100], lambda data: data[:300] + b"?" * 8 + data[308:], lambda _: b"a,b\n"]
)
def test_corrupt_backup_leaves_store_unchanged(sqlite_workspace, tmp_path, corrupt_bytes):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    sqlite_workspace.backup(path := tmp_path / "backup.zip")
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    expected_state = sqlite_workspace.store.get_state()
    assert "is corrupt, or is not a travelrec backup" in get_error_line(
        run_command(sqlite_workspace, "restore", path, "--yes")
    )
    assert sqlite_workspace.store.get_state() == expected_state


def test_backup_rejects_empty_store(sqlite_workspace, tmp_path):
    with pytest.raises(BadInputError, match="is empty"):
        sqlite_workspace.backup(tmp_path / "backup.zip")


def test_backup_does_not_overwrite_other_file(sqlite_workspace, tmp_path):
    sqlite_workspace.load(path := write_file(tmp_path, TRAVELLERS_CSV))
    with pytest.raises(BadInputError, match="is not a backup"):
        sqlite_workspace.backup(path)
    assert path.read_text(encoding="utf-8") == TRAVELLERS_CSV


def test_user_export_contains_exactly_that_users_data(any_workspace):
    populate_workspace(any_workspace)
    load_text(
        any_workspace,
        "name,nationality,gender,destination,date\nJohn Smith,American,M,Lima,soon\nKen Mori,Japan,M,Oslo,2024-01-13\n",
    )
    any_workspace.publish()
    output = run_command(any_workspace, "export", "--user", JOHN_ID).stdout
    data = json.loads(output)
    assert (data["user"]["user_age"], data["bookings"][0]["destination"]) == ("35", "London")
    destinations_by_section = [
        [row["destination"] for row in data[section]]
        for section in ("feedback", "judgements", "published", "set_aside_rows")
    ]
    assert destinations_by_section == [["Paris"], ["Tokyo"], ["Tokyo"], ["Lima"]]
    assert [change["kind"] for change in data["changes"]] == ["load", "feedback", "judgement"]
    assert len(data["models"]) == 2
    assert "Mori" not in output
    assert "united-kingdom.male" not in output

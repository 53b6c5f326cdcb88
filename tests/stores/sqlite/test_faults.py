"""Tests of the SQLite store with blocking readers, replaced or corrupt files, and read-only directories."""

import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.commands import get_error_line, run_command
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text
from travelrec import BusyError, Workspace
from travelrec.stores.sqlite import store

NOBODY_UID = 65534


def execute_sql(workspace, query):
    with closing(sqlite3.connect(workspace.home / "travelrec.sqlite", autocommit=True)) as connection:
        connection.executescript(f"PRAGMA secure_delete = ON; {query}")


def contains_text(workspace, text):
    """Return whether the database file or its log contains the lowercase bytes `text`, ignoring case."""
    return any(text in path.read_bytes().lower() for path in workspace.home.glob("travelrec.sqlite*"))


def test_forget_fails_while_reader_blocks_checkpoint(sqlite_workspace, monkeypatch):
    monkeypatch.setattr(store, "PURGE_TIMEOUT_SECONDS", 0.1)
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    with closing(sqlite3.connect(sqlite_workspace.home / "travelrec.sqlite", autocommit=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM users").fetchall()
        with pytest.raises(BusyError, match="still has a copy"):
            sqlite_workspace.forget("Ken Mori")
        reader.execute("ROLLBACK")
        sqlite_workspace.forget("Ken Mori")
        assert not contains_text(sqlite_workspace, b"mori")


@pytest.mark.parametrize("replace_file", [Path.replace, shutil.copyfile])
def test_post_writes_to_replaced_database_file(sqlite_workspace, tmp_path, replace_file):
    with Workspace(tmp_path / "other") as other_workspace:
        load_text(other_workspace, TRAVELLERS_CSV)
    for user_id in "ab":
        sqlite_workspace.post([{"user_id": user_id, "destination": "Rome"}])
        assert len(sqlite_workspace.history(user_id)) == 1
    replace_file(other_workspace.home / "travelrec.sqlite", sqlite_workspace.home / "travelrec.sqlite")
    sqlite_workspace.post([{"user_id": "c", "destination": "Rome"}])
    assert json.loads(run_command(sqlite_workspace, "status", "--format", "json").stdout)["bookings"] == 10
    assert sqlite_workspace.history("c")["destination"].tolist() == ["Rome"]


def test_post_is_checkpointed_to_main_file(sqlite_workspace, tmp_path):
    for user_id in "ab":
        sqlite_workspace.post([{"user_id": user_id, "destination": "Rome"}])
    (tmp_path / "copy").mkdir()
    shutil.copy(sqlite_workspace.home / "travelrec.sqlite", tmp_path / "copy")
    with Workspace(tmp_path / "copy") as copied_workspace:
        assert copied_workspace.export()["user_id"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "corrupting_query",
    [
        "UPDATE journal SET data = substr(data, 1, 200)",
        "UPDATE journal SET data = 'text'",
        "DELETE FROM journal",
        "UPDATE changes SET change = '{'",
        "UPDATE changes SET change = json_set(change, '$.steps', NULL)",
        "UPDATE changes SET change_id = 'x'",
    ],
)
def test_corrupt_journal_blocks_only_its_undo(sqlite_workspace, corrupting_query):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    execute_sql(sqlite_workspace, corrupting_query)
    assert "cannot be undone" in get_error_line(run_command(sqlite_workspace, "undo"))
    sqlite_workspace.forget("Ken Mori")
    assert not contains_text(sqlite_workspace, b"mori")
    assert load_text(sqlite_workspace, "user_id,destination\na,Rome\n").new == 1
    sqlite_workspace.undo()
    assert sqlite_workspace.status()["bookings"] == 7


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"store": 5}', '{"store": {"uri": 5}}', '{"layouts": {"a": {"mapping": 1}}}']
)
def test_corrupt_settings_error_names_file(sqlite_workspace, tmp_path, text):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    (sqlite_workspace.home / "workspace.json").write_text(text)
    assert "workspace.json is corrupt" in get_error_line(
        run_command(sqlite_workspace, "load", tmp_path / "bookings.csv")
    )


def drop_root_privileges(home):
    """Switch from root, which ignores file permissions, to an unprivileged user.

    Use `home` first to trigger lazy imports, since the interpreter's files may be readable only by root.
    """
    if os.geteuid() == 0:
        import travelrec.cli.views  # noqa: F401

        with Workspace(home) as workspace:
            workspace.recommend("Ken Mori")
            with workspace.acquire_lock():
                pass
        os.setuid(NOBODY_UID)


def test_read_only_workspace_allows_only_reads(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    sqlite_workspace.train(FAST_SETTINGS)
    sqlite_workspace.close()
    with tempfile.TemporaryDirectory() as directory:
        home = shutil.copytree(sqlite_workspace.home, Path(directory, "home"))
        for path in (Path(directory), home, *home.iterdir()):
            path.chmod(0o555)
        run_unprivileged = partial(
            run_command, Workspace(home), setup_hooks=[partial(drop_root_privileges, sqlite_workspace.home)]
        )
        result = run_unprivileged("recommend", "Ken Mori", "--format", "csv")
        assert "Paris" in result.stdout, result.stderr
        assert "Permission denied" in get_error_line(run_unprivileged("undo"))


def test_post_invalidates_trip_cache_after_file_replacement(sqlite_workspace, tmp_path):
    paris_booking = {"destination": "Paris", "start_date": "2027-05-01"}
    load_text(sqlite_workspace, "user_id,destination\na,Rome\n")
    execute_sql(sqlite_workspace, f"VACUUM INTO '{tmp_path / 'copy'}'")
    for user_id in ("b", "c"):
        sqlite_workspace.post([paris_booking | {"user_id": user_id}])
    for suffix in ("-wal", "-shm"):
        (sqlite_workspace.home / f"travelrec.sqlite{suffix}").unlink(missing_ok=True)
    (tmp_path / "copy").replace(sqlite_workspace.home / "travelrec.sqlite")
    with Workspace(sqlite_workspace.home) as other_workspace:
        load_text(other_workspace, "user_id,destination\nd,Oslo\n")
    sqlite_workspace.post([paris_booking | {"user_id": "e"}])
    assert sqlite_workspace.export()["destination"].tolist() == ["Rome", "Oslo", "Paris"]

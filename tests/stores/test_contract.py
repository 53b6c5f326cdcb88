"""Contract tests that apply to both store backends."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tests.commands import limit_file_size, run_command
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text, parse_csv, recommend_all_users, write_file
from travelrec import TravelrecError, Workspace
from travelrec.errors import BusyError
from travelrec.ingest import load
from travelrec.ingest.side_tables.aliases import read_aliases
from travelrec.stores import base, writer
from travelrec.stores.neo4j import cypher, transaction
from travelrec.stores.writer import open_writer

BOOKINGS_CSV = "booking_id,user_id,destination,accommodation,rating\n1,a,Paris,Hotel,4\n2,a,Rome,,\n3,b,Paris,Hotel,5\n"


def test_empty_store_returns_no_rows(any_workspace):
    assert set(any_workspace.store.get_row_counts().values()) == {0}
    assert any_workspace.store.read_frame("users").empty
    assert any_workspace.export().empty
    assert not any_workspace.home.exists()


def test_read_returns_sorted_rows_with_nulls(any_workspace):
    load_text(any_workspace, BOOKINGS_CSV)
    rows = any_workspace.store.read_frame("bookings", ["b", "nobody", "a"], ["trip_id", "rating", "status"])
    assert rows["trip_id"].tolist() == ["paris-france|hotel", "rome-italy", "paris-france|hotel"]
    assert rows["rating"].fillna(0).tolist() == [4, 0, 5]
    assert rows["status"].isna().all()


def test_row_counts_match_loaded_rows(any_workspace):
    load_text(any_workspace, BOOKINGS_CSV)
    assert any_workspace.store.get_row_counts() == {
        "departures": 0,
        "users": 2,
        "bookings": 3,
        "trips": 2,
        "destinations": 2,
        "accommodations": 1,
        "transports": 0,
    }


def test_batch_sizes_do_not_affect_stored_rows(any_workspace, monkeypatch):
    load_text(any_workspace, TRAVELLERS_CSV)
    expected = any_workspace.export()
    any_workspace.undo()
    monkeypatch.setattr(base, "PAGE_SIZE", 2)
    monkeypatch.setattr(base, "BOOKINGS_PER_BLOCK", 2)
    monkeypatch.setattr(cypher, "BATCH_SIZE", 1)
    monkeypatch.setattr(writer, "WRITE_BATCH_ROWS", 2)
    monkeypatch.setattr(transaction, "MAX_TRANSACTION_ROWS", 0)
    load_text(any_workspace, TRAVELLERS_CSV)
    pd.testing.assert_frame_equal(any_workspace.export(), expected)


def test_load_is_idempotent(any_workspace):
    load_text(any_workspace, TRAVELLERS_CSV)
    state, rows = any_workspace.store.get_state(), any_workspace.export()
    assert load_text(any_workspace, TRAVELLERS_CSV).unchanged == 9
    assert any_workspace.store.get_state() == state
    pd.testing.assert_frame_equal(any_workspace.export(), rows)


def test_uncommitted_write_is_visible_only_to_writer(any_workspace):
    load_text(any_workspace, BOOKINGS_CSV)
    before, counts = any_workspace.export(), any_workspace.store.get_row_counts()
    users = parse_csv("user_id,user_name\na,Renamed\nc,New")
    with (
        Workspace(any_workspace.home) as other_workspace,
        pytest.raises(ZeroDivisionError),
        open_writer(any_workspace.store) as store_writer,
    ):
        store_writer.put_users(users, parse_csv("user_id,trip_id\na,oslo\nc,oslo"))
        store_writer.put_rows("trips", parse_csv("trip_id,destination_id\noslo,oslo"))
        store_writer.remove_users(["b"])
        assert any_workspace.store.read_frame("bookings")[["user_id", "trip_id"]].to_numpy().tolist() == [
            ["a", "oslo"],
            ["c", "oslo"],
        ]
        pd.testing.assert_frame_equal(other_workspace.export(), before)
        raise ZeroDivisionError
    pd.testing.assert_frame_equal(any_workspace.export(), before)
    assert any_workspace.store.get_row_counts() == counts
    # This load reuses the revision number, which must not make the rolled-back rows visible.
    load_text(any_workspace, "user_id,destination\nd,Oslo\n")
    assert any_workspace.export()["user_id"].tolist() == ["a", "a", "b", "d"]


def test_concurrent_writer_raises_busy_error(any_workspace):
    load_text(any_workspace, BOOKINGS_CSV)
    with Workspace(any_workspace.home, any_workspace.uri) as other_workspace, open_writer(any_workspace.store):
        with pytest.raises(BusyError), open_writer(other_workspace.store):
            pass
        assert other_workspace.store.get_row_counts()["bookings"] == 3


def test_unreferenced_rows_are_deleted(any_workspace):
    load_text(any_workspace, BOOKINGS_CSV)
    load_text(any_workspace, "booking_id,user_id,destination\n1,a,Rome\n", replace=True, yes=True)
    assert any_workspace.store.get_row_counts() == {
        "departures": 0,
        "users": 1,
        "bookings": 1,
        "trips": 1,
        "destinations": 1,
        "accommodations": 0,
        "transports": 0,
    }


def test_publish_replaces_recommendations_atomically(any_workspace):
    load_text(any_workspace, TRAVELLERS_CSV)
    any_workspace.train(FAST_SETTINGS)
    any_workspace.publish(3)
    assert any_workspace.publish(1) == 5
    published = any_workspace.published("Ken Mori")
    pd.testing.assert_frame_equal(published.drop(columns="model"), any_workspace.recommend("Ken Mori", 1))

    def iterate_failing_batches():
        yield published.assign(
            trip_id="tokyo-japan|hotel|train", accommodation_id=None, transport_id=None, reason="half"
        )
        raise ZeroDivisionError

    for max_row_count in (1, 10**9):
        with pytest.raises(ZeroDivisionError):
            any_workspace.store.publish_recommendations(iterate_failing_batches(), max_row_count)
        pd.testing.assert_frame_equal(any_workspace.published("Ken Mori"), published)


def test_search_matches_name_substring_or_id_prefix(any_workspace):
    load_text(any_workspace, TRAVELLERS_CSV)
    assert any_workspace.search("MULLER")["user_name"].tolist() == ["Zoë Müller"]
    assert any_workspace.search("john-smith.united-k")["bookings"].tolist() == [1]
    assert any_workspace.search("%").empty


def test_newer_format_is_rejected(any_workspace, request):
    load_text(any_workspace, BOOKINGS_CSV)
    if any_workspace.uri == "sqlite":
        with sqlite3.connect(any_workspace.store.path) as connection:
            connection.execute("PRAGMA user_version = 4")
    else:
        request.getfixturevalue("run_cypher")("MATCH (s:TravelrecStore {name: 'travelrec'}) SET s.format = 4")
    with Workspace(any_workspace.home) as reopened_workspace, pytest.raises(TravelrecError, match="newer travelrec"):
        load_text(reopened_workspace, BOOKINGS_CSV)


def test_backends_produce_identical_recommendations(sqlite_workspace, neo4j_workspace):
    for workspace in (sqlite_workspace, neo4j_workspace):
        load_text(workspace, TRAVELLERS_CSV)
        workspace.train(FAST_SETTINGS)
    pd.testing.assert_frame_equal(sqlite_workspace.export(), neo4j_workspace.export())
    pd.testing.assert_frame_equal(recommend_all_users(sqlite_workspace), recommend_all_users(neo4j_workspace))


def test_foreign_sqlite_file_is_rejected(sqlite_workspace):
    sqlite_workspace.home.mkdir()
    with sqlite3.connect(sqlite_workspace.home / "travelrec.sqlite") as connection:
        connection.execute("CREATE TABLE users (name)")
    with pytest.raises(TravelrecError, match="not a travelrec database"):
        load_text(sqlite_workspace, BOOKINGS_CSV)


def test_suspended_iterator_holds_no_thread_local_snapshot(any_workspace, monkeypatch):
    monkeypatch.setattr(base, "PAGE_SIZE", 1)
    load_text(any_workspace, BOOKINGS_CSV)
    any_workspace.train(FAST_SETTINGS)
    batches = any_workspace.recommend_all(1, include_visited=True)
    next(batches)
    for destination in ("Oslo", "Lima"):
        assert load_text(any_workspace, f"user_id,destination\na,{destination}\n").new == 1
    assert sorted(any_workspace.history("a")["destination"]) == ["Lima", "Oslo", "Paris", "Rome"]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: pd.concat(batches)["user_id"].tolist()).result() == ["b"]


def test_blocked_load_preserves_concurrent_settings(any_workspace, tmp_path):
    aliases = write_file(tmp_path, "field,alias,meaning\ndestination,Big Smoke,London\n", "aliases.csv")
    waiting_event = threading.Event()
    with Workspace(any_workspace.home, any_workspace.uri) as other_workspace, ThreadPoolExecutor(1) as pool:
        with any_workspace.acquire_lock(is_load=True):
            rows, mapping = parse_csv("Who,destination\na,Big Smoke"), {"user_id": "Who"}
            future = pool.submit(load, other_workspace, rows, mapping=mapping, progress=lambda *_: waiting_event.set())
            assert waiting_event.wait(30)
            with open_writer(any_workspace.store) as store_writer:
                store_writer.state.aliases, store_writer.has_changes = read_aliases(aliases), True
            any_workspace.directory.write_setting("layouts", {"bookings: earlier": {"mapping": {}, "identify": []}})
        future.result()
    assert any_workspace.store.get_state().aliases == {"destination": {"big-smoke": "London"}}
    assert any_workspace.export()["destination"].tolist() == ["London"]
    assert len(any_workspace.directory.read_setting("layouts", {})) == 2


def test_full_disk_after_commit_reports_success(sqlite_workspace, tmp_path):
    def build_csv(prefix, row_count):
        return "user_id,destination_id\n" + "".join(f"{prefix}{n},d\n" for n in range(row_count))

    load_text(sqlite_workspace, build_csv("u", 40_000))
    sqlite_workspace.close()
    # The load fits into the write-ahead log, but the main file cannot grow.
    max_file_size = (sqlite_workspace.home / "travelrec.sqlite").stat().st_size
    result = run_command(
        sqlite_workspace, "load", write_file(tmp_path, build_csv("v", 8000)), setup_hooks=limit_file_size(max_file_size)
    )
    assert result.returncode == 0
    assert "The write is committed" in result.stderr
    assert "Nothing was changed" not in result.stderr
    assert len(sqlite_workspace.export()) == 48_000


def test_search_normalizes_query_text(any_workspace):
    load_text(
        any_workspace, "user_id,user_name,destination\nG01,John Smith,Rome\nG02,Jo Johnson,Rome\nx3,Zoë Smith,Oslo\n"
    )
    for text, expected_ids in {
        "g01": ["G01"],
        "X": ["x3"],
        "Smith John": ["G01"],
        "smith, zo": ["x3"],
        "-": [],
    }.items():
        assert any_workspace.search(text)["user_id"].tolist() == expected_ids

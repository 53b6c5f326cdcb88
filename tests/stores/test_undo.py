"""Tests of undo and of the retention of the change log."""

import io
import re

import pandas as pd
import pytest

from tests.commands import get_error_line, run_command
from tests.support import TRAVELLERS_CSV, generate_random_bookings, load_text, write_file
from travelrec.errors import BadInputError, NotFoundError
from travelrec.ingest import load
from travelrec.stores import journal, writer

TABLE_KINDS = ("bookings", "users", "destinations", "catalog")
ALIASES_CSV = "field,alias,meaning\ndestination,Wien,Graz\nnationality,British,American\ntransport,Train,Bus\n"
LOAD_CASES = {
    "upsert": ("Trip ID,name,destination,hotel,user_tier\n8,Ken Mori,Tokyo,Ryokan,gold\n1,Al Ng,Lima,,\n", {}),
    "replace": ("name,destination\nMina Park,Oslo\n", {"replace": True, "yes": True}),
    "users": ("name,age,hobby\nKen Mori,50,golf\nAl Ng,20,\n", {"kind": "users"}),
    "destinations": ("destination,kind\nParis,romantic\nLima,food\n", {"kind": "destinations"}),
    "catalog": ("destination,hotel,price\nLima,Inn,50\n", {"kind": "catalog", "replace": True}),
    "aliases": ("name,destination\nMina Park,Wien\n", {"aliases": ALIASES_CSV}),
}
ORIGINAL_CSV = "booking_id,user_id,destination,hotel,accommodation_cost,start_date\n1,a,Rome,Ritz,100,2024-05-01\n"
INCORRECT_CSV = ORIGINAL_CSV.replace("Ritz,100", "Inn,999") + "2,a,Oslo,Inn,50,2024-07-01\n"
PARIS_BOOKING = {"user_id": "c1", "destination": "Paris", "start_date": "2027-05-01"}
OTHER_USER_CSV = "user_id,destination\nc2,Oslo\n"


def export_booking_rows(workspace):
    columns = ["user_id", "destination", "accommodation", "accommodation_cost", "rating"]
    return workspace.export()[columns].fillna("").to_numpy().tolist()


def count_journal_entries(workspace):
    """Return the index of journal entries in the store of `workspace`."""
    if workspace.uri == "sqlite":
        return workspace.store._execute_query("SELECT count(*) FROM journal")[0][0]
    return workspace.store.client.run_read_query("MATCH (j:TravelrecJournal) RETURN count(j)")[0][0]


def capture_snapshot(workspace):
    """Return the exports, row counts and aliases of `workspace`."""
    return (
        {kind: workspace.export(kind).to_csv() for kind in TABLE_KINDS},
        workspace.store.get_row_counts(),
        workspace.store.get_state().aliases,
    )


@pytest.mark.parametrize("case", LOAD_CASES)
def test_undo_redo_round_trips_each_load_kind(any_workspace, tmp_path, case):
    load_text(any_workspace, TRAVELLERS_CSV)
    load_text(any_workspace, "destination,price\nQuito,80\n", kind="catalog")
    before, (text, options) = capture_snapshot(any_workspace), LOAD_CASES[case]
    if "aliases" in options:
        options = {"aliases": write_file(tmp_path, ALIASES_CSV, "aliases.csv")}
    load_text(any_workspace, text, **options)
    assert (after := capture_snapshot(any_workspace)) != before
    load_text(any_workspace, text, **options)  # This load changes nothing, so undo must skip it.
    assert any_workspace.undo().startswith("Reverted the load of bookings.csv")
    assert capture_snapshot(any_workspace) == before
    assert any_workspace.store.read_snapshot(any_workspace.store._count_rows) == before[1]
    any_workspace.undo(any_workspace.changes()["id"][0])
    assert capture_snapshot(any_workspace) == after


def test_undo_command_reports_reverted_load(sqlite_workspace):
    load_text(sqlite_workspace, "Who,destination\na,Rome\n", mapping={"user_id": "Who"})
    assert (
        "Reverted the load of bookings.csv (1 new booking, 0 updated, 0 unchanged). The store now has 0 bookings."
        in run_command(sqlite_workspace, "undo").stderr
    )
    assert "no load to undo" in get_error_line(run_command(sqlite_workspace, "undo"))


def test_undo_reverts_saved_column_mapping(sqlite_workspace):
    load_text(sqlite_workspace, "Who,destination\na,Rome\n", mapping={"user_id": "Who"})
    sqlite_workspace.undo()
    with pytest.raises(BadInputError, match="no column for the user"):
        load_text(sqlite_workspace, "Who,destination\na,Rome\n")


def test_journal_stores_only_changed_rows(any_workspace):
    rows = generate_random_bookings(2000, 50, 6000)
    load(any_workspace, rows)
    load(any_workspace, pd.concat([rows, rows[:1].assign(destination_id="new")]))
    first_change, second_change = journal.read_changes(any_workspace.store)
    entries = [any_workspace.store.read_journal_entry(step.before) for step in second_change.steps]
    assert sorted((entry.table, len(entry.keys)) for entry in entries) == [
        ("destinations", 1),
        ("trips", 1),
        ("users", 1),
    ]
    assert count_journal_entries(any_workspace) == len(first_change.entries) + 2 * 3


def test_default_undo_preserves_later_small_writes(any_workspace):
    load_text(any_workspace, ORIGINAL_CSV)
    load_text(any_workspace, INCORRECT_CSV)
    any_workspace.post(
        [
            {"user_id": "a", "booking_id": "1", "rating": 5},
            {"user_id": "b", "destination": "Oslo", "accommodation": "Inn"},
        ]
    )
    any_workspace.feedback("a", "Lima", "no")
    any_workspace.judge("a", "Oslo", "up")
    assert "Reverted the load" in run_command(any_workspace, "undo").stderr
    assert export_booking_rows(any_workspace) == [["a", "Rome", "Ritz", "100", "5"], ["b", "Oslo", "Inn", "", ""]]
    assert any_workspace.export("feedback")["status"].tolist() == ["Not interested"]
    assert any_workspace.queries.count_judgements().up == 1


def test_undo_preserves_reposted_values(sqlite_workspace):
    load_text(sqlite_workspace, ORIGINAL_CSV)
    load_text(sqlite_workspace, INCORRECT_CSV)
    bookings = [
        {"user_id": "a", "booking_id": "1", "accommodation_cost": 999},
        {"user_id": "a", "booking_id": "2", "destination": "Oslo"},
    ]
    assert sqlite_workspace.post(bookings).unchanged == 2
    sqlite_workspace.undo()
    assert export_booking_rows(sqlite_workspace) == [["a", "Rome", "Ritz", "999", ""], ["a", "Oslo", "Inn", "50", ""]]


def test_undo_by_id_reverts_only_selected_post(sqlite_workspace):
    for destination in ("Rome", "Oslo", "Lima"):
        sqlite_workspace.post([{"user_id": "a", "destination": destination}])
    changes = pd.read_csv(io.StringIO(run_command(sqlite_workspace, "changes", "--format", "csv").stdout))
    assert changes[["id", "kind", "user_id"]].to_numpy().tolist() == [
        [3, "post", "a"],
        [2, "post", "a"],
        [1, "post", "a"],
    ]
    assert run_command(sqlite_workspace, "undo", 2).returncode == 0
    assert sqlite_workspace.export()["destination"].tolist() == ["Lima", "Rome"]
    assert re.search(r"2 .* post .* undone", run_command(sqlite_workspace, "changes").stdout)
    for argument, expected_message in {"2": "undone already", "9": "no change 9", "two": "must be an id"}.items():
        assert expected_message in get_error_line(run_command(sqlite_workspace, "undo", argument))


def test_undo_restores_trip_deleted_by_later_change(any_workspace):
    load_text(any_workspace, ORIGINAL_CSV + "7,b,Rome,Ritz,80,2024-06-01\n")
    load_text(any_workspace, ORIGINAL_CSV.replace("Ritz", "Inn"))
    any_workspace.post([{"user_id": "b", "booking_id": "7", "accommodation": "Inn"}])
    any_workspace.undo()
    assert export_booking_rows(any_workspace) == [["a", "Rome", "Ritz", "100", ""], ["b", "Rome", "Inn", "80", ""]]


def test_undo_of_users_load_restores_home_country(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,user_city\na,Leeds\n", kind="users")
    load_text(sqlite_workspace, "user_id,user_city\na,Sydney\n", kind="users")
    sqlite_workspace.post([{"user_id": "a", "destination": "Rome", "metadata": {"user_age": 30}}])
    sqlite_workspace.undo()
    (user,) = sqlite_workspace.store.read_records("users")
    assert (user["user_city"], user["home_country"], user["user_age"]) == ("Leeds", "United Kingdom", "30")


def test_journal_retains_last_ten_loads(sqlite_workspace):
    for index in range(12):
        load_text(sqlite_workspace, f"user_id,destination_id\nu{index},d\n")
    assert count_journal_entries(sqlite_workspace) == 10 * 2
    for _ in range(10):
        sqlite_workspace.undo()
    assert sqlite_workspace.export()["user_id"].tolist() == ["u0", "u1"]
    with pytest.raises(NotFoundError, match="no load to undo"):
        sqlite_workspace.undo()


def test_pruning_removes_only_expired_posts(any_workspace, monkeypatch):
    monkeypatch.setitem(journal.RETAINED_COUNTS, journal.SMALL_KINDS, 2)
    monkeypatch.setattr(writer, "PRUNING_INTERVAL", 3)
    load_text(any_workspace, ORIGINAL_CSV)
    for index in range(5):
        any_workspace.post([{"user_id": f"u{index}", "destination": "Rome", "accommodation": "Ritz"}])
    assert any_workspace.changes()["id"].tolist() == [6, 5, 1]
    assert count_journal_entries(any_workspace) == sum(
        len(change.entries) for change in journal.read_changes(any_workspace.store)
    )
    any_workspace.undo()
    assert any_workspace.status()["bookings"] == 5


def get_last_change_id(workspace):
    return workspace.changes()["id"].iloc[0]


def test_undo_merges_removed_user_with_later_post(any_workspace):
    load_text(any_workspace, "user_id,name,destination,user_marketing_opt_out\nc1,Ann Lee,Rome,yes\n")
    load_text(any_workspace, OTHER_USER_CSV, replace=True, yes=True)
    any_workspace.post([PARIS_BOOKING])
    any_workspace.undo()
    assert any_workspace.export("users")[["user_name", "user_marketing_opt_out"]].to_numpy().tolist() == [
        ["Ann Lee", "yes"]
    ]
    assert sorted(any_workspace.export()["destination"]) == ["Paris", "Rome"]


def test_undo_preserves_later_change_to_same_value(sqlite_workspace):
    for status in ("confirmed", "cancelled", "confirmed"):
        sqlite_workspace.post([PARIS_BOOKING | {"booking_id": "A", "status": status}])
    for verdict in ("no", "yes", "no"):
        sqlite_workspace.feedback("c1", "Spain", verdict)
    sqlite_workspace.undo(4)
    sqlite_workspace.undo(1)
    assert sqlite_workspace.export()["status"].tolist() == ["confirmed"]
    assert sqlite_workspace.export("feedback")["status"].tolist() == ["Not interested"]


def test_undo_preserves_later_consent_withdrawal(sqlite_workspace):
    text = "user_id,destination,start_date,user_marketing_consent\nc1,Rome,2024-05-01,yes\n"
    load_text(sqlite_workspace, text)
    sqlite_workspace.post([PARIS_BOOKING | {"metadata": {"user_marketing_consent": "no"}}])
    load_text(sqlite_workspace, OTHER_USER_CSV, replace=True, yes=True)
    sqlite_workspace.undo(1)
    load_text(sqlite_workspace, text)
    assert sqlite_workspace.export("users").set_index("user_id")["user_marketing_consent"]["c1"] == "no"


@pytest.mark.parametrize("is_alias_restored", [False, True])
def test_undo_of_aliases_reresolves_refusals(sqlite_workspace, is_alias_restored):
    load_text(sqlite_workspace, "user_id,destination\nc1,Rome\nc2,Sunny Cove\nc2,Faro\n")
    sqlite_workspace.load(places={"Sunny Cove": "Faro"})
    if is_alias_restored:
        sqlite_workspace.undo()
    change_id = get_last_change_id(sqlite_workspace)
    sqlite_workspace.feedback("c1", "Sunny Cove", "no")
    sqlite_workspace.undo(change_id)
    assert sorted(sqlite_workspace.export("feedback")["destination"]) == ["Faro", "Sunny Cove"]


def test_undo_restores_accommodation_of_repeated_trip(sqlite_workspace):
    header, row_template = "user_id,destination,hotel,start_date\n", "a,Rome,Ritz,{}-05-01\n"
    load_text(sqlite_workspace, header + row_template.format(2020) + row_template.format(2024))
    load_text(sqlite_workspace, header + row_template.format(2020), replace=True, yes=True)
    load_text(sqlite_workspace, header + "a,Oslo,Inn,2022-05-01\n", replace=True, yes=True)
    sqlite_workspace.undo(2)
    assert sqlite_workspace.export()[["destination", "accommodation"]].to_numpy().tolist() == [
        ["Oslo", "Inn"],
        ["Rome", "Ritz"],
    ]


@pytest.mark.parametrize("start_date", ["2027-05-01", "2028-05-01"])
def test_undo_restores_other_leg_of_reposted_booking(sqlite_workspace, start_date):
    load_text(
        sqlite_workspace, "user_id,booking_id,destination,start_date\nc1,A,Paris,2027-05-01\nc1,A,Rome,2027-05-08\n"
    )
    load_text(sqlite_workspace, OTHER_USER_CSV, replace=True, yes=True)
    sqlite_workspace.post([PARIS_BOOKING | {"booking_id": "A", "start_date": start_date}])
    sqlite_workspace.undo()
    assert sorted(sqlite_workspace.export()[["destination", "start_date"]].to_numpy().tolist()) == [
        ["Paris", start_date],
        ["Rome", "2027-05-08"],
    ]

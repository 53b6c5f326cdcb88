"""Erasure of a user from the stores, the journal and the files, and their exclusion from later writes."""

from pathlib import Path

import pytest

from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text, write_file
from travelrec import Workspace
from travelrec.ingest import load

BOOKINGS_CSV = "name,nationality,gender,destination\nAl Ng,Yank,M,Rome\nBo Wu,German,F,Rome\n"
NATIONALITY_ALIAS_CSV = "field,alias,meaning\nnationality,Yank,USA\n"


def find_files_containing(workspace, content):
    return [path.name for path in workspace.home.rglob("*") if path.is_file() and content in path.read_bytes().lower()]


@pytest.mark.parametrize(
    ("initial_csv", "later_csv", "is_loaded"),
    [
        (BOOKINGS_CSV, "name,nationality,destination\nAl Ng,Yank,Oslo\n", False),
        (BOOKINGS_CSV, "name,destination\nAL NG,Oslo\n", False),
        (BOOKINGS_CSV, "name,nationality,destination\nAl Ng,French,Oslo\n", True),
        ("name,nationality,destination\nAl Ng,Yank,Rome\n", "name,gender,destination\nAl Ng,M,Oslo\n", False),
        ("name,destination\nAl Ng,Rome\n", "name,nationality,gender,destination\nAl Ng,UK,M,Oslo\n", False),
    ],
)
def test_name_tombstone_excludes_only_compatible_rows(sqlite_workspace, initial_csv, later_csv, is_loaded):
    load_text(sqlite_workspace, initial_csv)
    sqlite_workspace.forget("Al Ng")
    report = load_text(sqlite_workspace, later_csv)
    assert (report.new, report.forgotten) == (is_loaded, not is_loaded)


@pytest.mark.parametrize("is_alias_loaded_first", [False, True])
def test_tombstone_survives_alias_change(sqlite_workspace, tmp_path, is_alias_loaded_first):
    alias_files = [NATIONALITY_ALIAS_CSV, "field,alias,meaning\ntransport,Jet,Flight\n"][
        :: 1 if is_alias_loaded_first else -1
    ]
    load_text(sqlite_workspace, BOOKINGS_CSV, aliases=write_file(tmp_path, alias_files[0], "aliases.csv"))
    sqlite_workspace.forget("Al Ng")
    load(sqlite_workspace, aliases=write_file(tmp_path, alias_files[1], "aliases.csv"))
    assert load_text(sqlite_workspace, BOOKINGS_CSV).forgotten == 1
    assert sqlite_workspace.export()["user_name"].tolist() == ["Bo Wu"]


@pytest.mark.parametrize("last_change", ["update", "rename", "removal"])
def test_undo_does_not_restore_erased_user(any_workspace, tmp_path, last_change):
    load_text(any_workspace, BOOKINGS_CSV)
    if last_change == "update":
        load_text(any_workspace, BOOKINGS_CSV.replace("Rome", "Oslo"))
    elif last_change == "rename":
        load(any_workspace, aliases=write_file(tmp_path, NATIONALITY_ALIAS_CSV, "aliases.csv"))
    else:
        load_text(any_workspace, "name,nationality,gender,destination\nBo Wu,German,F,Oslo\n", replace=True)
    any_workspace.forget("Al Ng")
    any_workspace.undo()
    assert any_workspace.export()[["user_name", "destination"]].to_numpy().tolist() == [["Bo Wu", "Rome"]]
    assert find_files_containing(any_workspace, b"al-ng") == []


def test_undo_restores_trip_deleted_with_erased_user(any_workspace):
    load_text(any_workspace, "id,user_id,destination,hotel\n1,a,Rome,Ritz\n2,b,Rome,Ritz\n")
    load_text(any_workspace, "id,user_id,destination,hotel\n1,a,Rome,Inn\n")
    any_workspace.forget("b")
    any_workspace.undo()
    assert any_workspace.export()[["user_id", "accommodation"]].to_numpy().tolist() == [["a", "Ritz"]]


def test_erasure_removes_rejected_rows_without_user_id(sqlite_workspace):
    text = "id,user_id,name,destination,date\nB1,7,Al Ng,Rome,\nB2,8,Bo Wu,Rome,\n"
    load_text(sqlite_workspace, text)
    report = load_text(sqlite_workspace, text + "B3,,Al Ng,Oslo,soon\nB1,,,Lima,\nB4,8,Bo Wu,Quito,soon\n")
    sqlite_workspace.forget("7")
    remaining_rows = Path(report.files[0].rejected_rows_path).read_text().splitlines()[1:]
    assert [row.split(",")[3] for row in remaining_rows] == ["Quito"]


def test_erasure_covers_sqlite_store_after_switch_to_neo4j(neo4j_workspace):
    with Workspace(neo4j_workspace.home, "sqlite") as local_workspace:
        load_text(local_workspace, TRAVELLERS_CSV)
        local_workspace.forget("Mina Park")
    assert load_text(neo4j_workspace, TRAVELLERS_CSV, yes=True).forgotten == 2
    neo4j_workspace.forget("Ken Mori")
    assert find_files_containing(neo4j_workspace, b"mori") == []


def test_second_neo4j_workspace_applies_erasure_on_next_command(neo4j_workspace, tmp_path):
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    with Workspace(tmp_path / "second", neo4j_workspace.uri) as second_workspace:
        second_workspace.train(FAST_SETTINGS)
        neo4j_workspace.forget("Ken Mori")
        assert find_files_containing(second_workspace, b"mori") == ["model.arrow"]
        second_workspace.status()
        assert find_files_containing(second_workspace, b"mori") == []
        assert len(second_workspace.recommend("Mina Park"))


def test_undo_does_not_restore_erased_user_under_previous_id(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,name,destination\n7,Ann Lee,Paris\n8,Bo,Rome\n")
    load_text(sqlite_workspace, "name,destination\nAnn Lee,Paris\nBo,Rome\n", replace=True)
    sqlite_workspace.forget("Ann Lee")
    sqlite_workspace.undo()
    assert sqlite_workspace.export()["user_id"].tolist() == ["8"]


def test_name_tombstone_survives_change_of_identifying_columns(sqlite_workspace):
    text = "name,born,destination\nAnn Lee,1990,Paris\nBo,1980,Rome\n"
    load_text(sqlite_workspace, text)
    sqlite_workspace.forget("Ann Lee")
    assert load_text(sqlite_workspace, text, replace=True, identify=["name", "born"]).forgotten == 1


def test_erasure_skips_removed_user_with_same_name(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,name,destination\nc1,Al Ng,Rome\n")
    load_text(sqlite_workspace, "user_id,name,destination\nc2,Al Ng,Oslo\n", replace=True, yes=True)
    sqlite_workspace.forget("c2")
    sqlite_workspace.undo()
    assert sqlite_workspace.export()[["user_id", "destination"]].to_numpy().tolist() == [["c1", "Rome"]]


def test_erasure_finds_user_present_only_in_post_journal(sqlite_workspace):
    sqlite_workspace.post([{"user_id": "c1", "user_name": "Al Zzng", "destination": "Rome"}])
    for index in range(11):
        load_text(sqlite_workspace, f"user_id,destination\nd{index},Oslo\n", replace=True, yes=True)
    assert "Al Zzng" in str(sqlite_workspace.export(user="c1"))
    assert sqlite_workspace.forget("Al Zzng") == "c1"
    assert find_files_containing(sqlite_workspace, b"zzng") == []


def test_restore_drops_rejected_rows_with_erased_name(sqlite_workspace, tmp_path):
    load_text(sqlite_workspace, "user_id,name,destination\nc1,Al Zzng,Rome\nc2,Bo Wu,Rome\nc3,Cy Li,Oslo\n,Al Zzng,\n")
    sqlite_workspace.backup(tmp_path / "backup.zip")
    sqlite_workspace.forget("c1")
    sqlite_workspace.restore(tmp_path / "backup.zip", yes=True)
    assert find_files_containing(sqlite_workspace, b"zzng") == []


def test_tombstone_excludes_shorter_derived_id(sqlite_workspace, tmp_path):
    with Workspace(tmp_path / "other") as other_workspace:
        load_text(other_workspace, "name,destination\nAl Ng,Rome\nBo Wu,Rome\n")
        other_workspace.backup(tmp_path / "backup.zip")
    load_text(sqlite_workspace, BOOKINGS_CSV)
    sqlite_workspace.forget("Al Ng")
    sqlite_workspace.restore(tmp_path / "backup.zip", yes=True)
    assert sqlite_workspace.post([{"user_id": "al-ng", "destination": "Rome"}]).forgotten == 1
    assert sqlite_workspace.export()["user_name"].tolist() == ["Bo Wu"]

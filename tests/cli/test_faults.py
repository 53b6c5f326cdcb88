"""Commands under real faults: killed processes, a full disk, corrupt files and an unreachable server."""

import subprocess

import pandas as pd
import pytest

from benchmarks.measure import find_free_port
from tests.commands import build_command, get_error_line, limit_file_size, run_command, run_until_killed
from tests.support import FAST_SETTINGS, PASSWORD, TRAVELLERS_CSV, load_text, write_file
from travelrec import Settings, TravelrecError, Workspace

REPLACEMENT_CSV = "Trip ID,name,gender,nationality,destination\n8,Ken Mori,Male,Japan,Osaka\n1,New Person,,,Lima\n"


@pytest.fixture
def trained_workspace(any_workspace):
    load_text(any_workspace, TRAVELLERS_CSV)
    any_workspace.train(FAST_SETTINGS)
    any_workspace.publish(2)
    return any_workspace


@pytest.mark.parametrize("fault_point", ["Writer.put_users:1", "Writer.remove_users:1"])
def test_killed_load_is_atomic(trained_workspace, tmp_path, fault_point):
    expected_bookings, path = trained_workspace.export(), write_file(tmp_path, REPLACEMENT_CSV, "later.csv")
    run_until_killed(trained_workspace, f"travelrec.stores.writer:{fault_point}", "load", path, "--replace", "--yes")
    pd.testing.assert_frame_equal(trained_workspace.export(), expected_bookings)
    assert not trained_workspace.status()["model_is_stale"]
    assert run_command(trained_workspace, "load", path, "--replace", "--yes").returncode == 0
    assert trained_workspace.export()["destination"].tolist() == ["Osaka", "Lima"]
    assert trained_workspace.status()["trips"] == 2


def test_killed_commands_preserve_published_state(trained_workspace):
    expected_lists = trained_workspace.published("Ken Mori")
    expected_model_bytes = trained_workspace.directory.model_path.read_bytes()
    fault_point = (
        "sqlite.store:insert_rows:1"
        if trained_workspace.uri == "sqlite"
        else "neo4j.cypher:format_recommendation_deletion:1"
    )
    run_until_killed(trained_workspace, f"travelrec.stores.{fault_point}", "publish", "-k", 1)
    pd.testing.assert_frame_equal(trained_workspace.published("Ken Mori"), expected_lists)
    run_until_killed(trained_workspace, "os:fsync:1", "train", "--epochs", 2)
    assert trained_workspace.directory.model_path.read_bytes() == expected_model_bytes
    assert trained_workspace.publish(1) == 5
    assert len(trained_workspace.published("Ken Mori")) == 1 and not list(trained_workspace.home.glob("*.draft"))


def test_concurrent_loads_store_all_rows(any_workspace, tmp_path):
    paths = [
        write_file(
            tmp_path, "user_id,destination_id\n" + "".join(f"u{n},d{index}\n" for n in range(300)), f"{index}.csv"
        )
        for index in range(3)
    ]
    processes = [
        subprocess.Popen(build_command(any_workspace, "load", path), stderr=subprocess.DEVNULL) for path in paths
    ]
    assert [process.wait(100) for process in processes] == [0] * 3
    assert any_workspace.export().groupby("user_id").size().tolist() == [3] * 300


def test_full_disk_error_preserves_saved_state(trained_workspace, tmp_path):
    expected_bookings = trained_workspace.export()
    expected_model_bytes = trained_workspace.directory.model_path.read_bytes()
    path = write_file(tmp_path, "user_id,destination_id\n" + "".join(f"u{n},d\n" for n in range(20_000)), "many.csv")
    if trained_workspace.uri == "sqlite":
        assert "disk" in get_error_line(
            run_command(trained_workspace, "load", path, setup_hooks=limit_file_size(100_000))
        )
    assert "disk is full" in get_error_line(
        run_command(trained_workspace, "train", "--epochs", 1, "--dim", 1024, setup_hooks=limit_file_size(40_000))
    )
    pd.testing.assert_frame_equal(trained_workspace.export(), expected_bookings)
    assert trained_workspace.directory.model_path.read_bytes() == expected_model_bytes


def test_neo4j_authentication_error_omits_password(neo4j_workspace):
    result = run_command(neo4j_workspace, "status", env={"NEO4J_PASSWORD": "not-the-password"})
    assert "refused the user name or password" in get_error_line(result) and "not-the-password" not in result.stderr


def test_unreachable_server_error_omits_password(tmp_path):
    unreachable_workspace = Workspace(tmp_path / "unreachable", f"bolt://127.0.0.1:{find_free_port()}")
    assert "cannot be reached" in get_error_line(
        run_command(unreachable_workspace, "load", write_file(tmp_path, TRAVELLERS_CSV))
    )
    unreachable_workspace.directory.uri = unreachable_workspace.uri.replace("//", f"//neo4j:{PASSWORD}@")
    assert PASSWORD not in get_error_line(run_command(unreachable_workspace, "status"))
    assert not unreachable_workspace.home.exists()


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: content[:-200_000] + b"\xff" * 99 + content[-199_901:],
    ],
)
def test_corrupt_model_is_reported_until_retrained(demo_copy, corrupt_bytes):
    demo_copy.directory.model_path.write_bytes(corrupt_bytes(demo_copy.directory.model_path.read_bytes()))
    assert "model.arrow is corrupt" in get_error_line(run_command(demo_copy, "recommend", "John Smith"))
    demo_copy.train(Settings(epochs=1, ranker=False))
    assert len(demo_copy.recommend("John Smith")) == 10


def test_corrupt_store_is_reported(trained_workspace, request):
    if trained_workspace.uri == "sqlite":
        trained_workspace.close()
        path = trained_workspace.home / "travelrec.sqlite"
        path.write_bytes(path.read_bytes()[:5000] + b"\x07" * 50_000)
    else:
        request.getfixturevalue("run_cypher")("MATCH (s:TravelrecStore {name: 'travelrec'}) SET s.state = '{'")
    assert "is corrupt" in get_error_line(run_command(trained_workspace, "export"))


def test_forget_erases_user_permanently(any_workspace):
    csv_text = (
        TRAVELLERS_CSV + "11,Lima,3/15/2024,,,Ken Mori,77,Male,Japan,,,,\n12,Oslo,soon,,,Ken Mori,33,Male,Japan,,,,\n"
    )
    load_text(any_workspace, csv_text)
    any_workspace.train(FAST_SETTINGS)
    any_workspace.evaluate()
    any_workspace.publish()
    assert len(any_workspace.queries.load_held_out_ranks("ken-mori.japan.male"))
    assert run_command(any_workspace, "forget", "Ken Mori").returncode == 0
    assert any_workspace.status()["model_is_stale"]
    report = load_text(any_workspace, csv_text)
    assert (report.forgotten, report.new) == (4, 0)
    with pytest.raises(TravelrecError, match="No user"):
        any_workspace.recommend("Ken Mori")
    assert len(any_workspace.store.read_published_recommendations(["ken-mori.japan.male"])) == 0
    assert [
        path.name for path in any_workspace.home.rglob("*") if path.is_file() and b"mori" in path.read_bytes().lower()
    ] == []
    assert len(any_workspace.recommend("Mina Park"))

"""The commands' output and errors. Each command runs in its own process."""

import io
import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.commands import build_command, get_error_line, run_command
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, generate_clustered_bookings, load_text, write_file
from travelrec import Workspace
from travelrec.tables import FIELDS, OFFER_COLUMNS, RECOMMENDATION_COLUMNS


def test_workflow_from_load_to_publish(sqlite_workspace, tmp_path):
    load_result = run_command(sqlite_workspace, "load", write_file(tmp_path, TRAVELLERS_CSV))
    assert load_result.stdout == ""
    assert "Loaded 9 new bookings" in load_result.stderr
    assert "no model yet" in get_error_line(run_command(sqlite_workspace, "recommend", "John Smith"))
    assert "fixed weights" in run_command(sqlite_workspace, "train", "--epochs", 5).stderr
    output = run_command(sqlite_workspace, "recommend", "john smith").stdout
    assert output.count("John Smith (john-smith.") == output.count("History: 1 booking") == 2
    assert run_command(sqlite_workspace, "publish", "-k", 1).stderr.endswith("Published 5 recommendations.\n")
    status = json.loads(run_command(sqlite_workspace, "status", "--format", "json").stdout)
    expected_status = {"users": 5, "bookings": 9, "trips": 7, "destinations": 5, "model_is_stale": False}
    assert {name: status[name] for name in expected_status} == expected_status
    assert run_command(sqlite_workspace, "export").stdout.startswith(",".join(FIELDS) + ",user_age")


def test_csv_output_equals_json_output(demo):
    options = ["recommend", "--all", "-k", 2, "--country", "Italy", "--month", "may", "--format"]
    csv_table = pd.read_csv(io.StringIO(run_command(demo, *options, "csv").stdout))
    assert tuple(csv_table.columns) == RECOMMENDATION_COLUMNS + OFFER_COLUMNS and set(csv_table["country"]) == {"Italy"}
    pd.testing.assert_frame_equal(
        pd.DataFrame(json.loads(run_command(demo, *options, "json").stdout)).astype(csv_table.dtypes), csv_table
    )


def test_models_prints_validation_count(demo):
    assert f"of {demo.model().validation_count:,} in the first ten" in run_command(demo, "models").stdout


def test_evaluate_prints_verdict_last(sqlite_workspace):
    sqlite_workspace.load(generate_clustered_bookings()[0])
    sqlite_workspace.train(FAST_SETTINGS)
    output = run_command(sqlite_workspace, "evaluate", "--level", "trip").stdout
    assert output.splitlines()[-1].startswith("Verdict: better. These lists")


@pytest.fixture(scope="module")
def unsafe_text_workspace(tmp_path_factory):
    """A trained workspace whose names contain escape sequences, Rich markup and spreadsheet formulas."""
    with Workspace(tmp_path_factory.mktemp("unsafe_text") / "home") as workspace:
        load_text(
            workspace,
            "user_id,user_name,destination\na,=1+1[red]\x1b[2J,[bold]x\x1b]0;t\x07\nb,,=cmd\nb,,[bold]x\x1b]0;t\x07\n",
        )
        workspace.train(FAST_SETTINGS)
        yield workspace


@pytest.mark.parametrize(
    "arguments", [["recommend", "a"], ["recommend", "--all"], ["explain", "a", "=cmd"], ["recommend", "\x1b[2Jz"]]
)
def test_text_output_escapes_control_characters(unsafe_text_workspace, arguments):
    result = run_command(unsafe_text_workspace, *arguments)
    assert "\x1b" not in result.stdout + result.stderr
    assert "\\x1b" in result.stdout + result.stderr


def test_table_output_prints_markup_literally(unsafe_text_workspace):
    assert "[bold]x" in run_command(unsafe_text_workspace, "recommend", "a").stdout


def test_csv_output_escapes_formulas(unsafe_text_workspace):
    assert ",'=cmd," in run_command(unsafe_text_workspace, "recommend", "a", "--format", "csv").stdout


@pytest.mark.parametrize("arguments", [["export"], ["recommend", "a", "--format", "csv"]])
def test_csv_output_to_terminal_escapes_control_characters(unsafe_text_workspace, arguments):
    controller_fd, terminal_fd = os.openpty()
    subprocess.run(build_command(unsafe_text_workspace, *arguments), stdout=terminal_fd, check=True)
    output = os.read(controller_fd, 10_000)
    os.close(controller_fd)
    os.close(terminal_fd)
    assert b"\x1b" not in output
    assert b"\\x1b[2J" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["load", "nowhere.csv"], "File not found"),
        (["load", "x.csv", "--map", "user_id"], "NAME=VALUE"),
        (["load", "--cypher", "nowhere.cypher"], "No such file"),
        (["recommend"], "Exactly one of USER"),
        (["recommend", "G00001", "-k", 0], "k must be"),
        (["recommend", "--attribute", "shoe=9"], "Its attributes are: age"),
        (["explain", "G00001", "Pariz, Mars"], "No trip has the destination"),
        (["train", "--dim", 0], "dim must be"),
    ],
)
def test_invalid_arguments_print_one_error_line(demo, arguments, message):
    assert message in get_error_line(run_command(demo, *arguments))


@pytest.mark.parametrize(
    "arguments", [["--help"], ["status"], ["recommend", "John Smith"], ["explain", "John Smith", "Rome"]]
)
def test_read_commands_do_not_import_torch(demo, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "travelrec", "--home", demo.home, *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " typer" in import_log and " torch" not in import_log


def test_demo_rejects_workspace_with_user_data(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    assert "contains non-demo data" in get_error_line(run_command(sqlite_workspace, "demo", "--no-dashboard"))
    assert sqlite_workspace.status()["bookings"] == 9


def test_demo_ignores_workspace_environment_variables(sqlite_workspace, tmp_path):
    (tmp_path / ".travelrec-demo").mkdir()
    # An existing workspace that is not a demo makes the command fail before it trains.
    (tmp_path / ".travelrec-demo" / "workspace.json").write_text('{"store": {"uri": "sqlite"}}')
    env = os.environ | {"TRAVELREC_HOME": str(sqlite_workspace.home), "TRAVELREC_NEO4J_URI": "not-an-address"}
    demo_command = [sys.executable, "-m", "travelrec", "demo", "--no-dashboard"]
    result = subprocess.run(demo_command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert ".travelrec-demo/travelrec.sqlite" in get_error_line(result) and "generated" in result.stderr

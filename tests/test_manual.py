"""Runs each page's `sh`, `python` and `cypher` blocks in order, in an empty directory, and checks their output.

A block whose first line also names a file is saved as that file. Blocks marked `text` are not run.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.measure import find_free_port
from tests.commands import run_forked
from tests.support import ROOT, TRAVELLERS_CSV, write_file
from travelrec import Workspace

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.M | re.S)
SIMPLE_COMMAND = re.compile(r"travelrec ([^>&|$]+)(?:> (\S+))?")
# The visitors of the public Traveler Trip file's most visited destinations, then a tail of single visits.
EXAMPLE_VISITOR_COUNTS = {"Paris": 14, "Tokyo": 12, "New York City": 10, "Rome": 9, "Barcelona": 6} | dict.fromkeys(
    ["Lima", "Seoul", "Cairo", "Dubai", "Sydney", "Cancun", "Toronto", "Nairobi", "Hanoi", "Phuket"], 1
)
CREATE_USER_GRAPH = """
    UNWIND [[1, 'Ann', 'Paris'], [1, 'Ann', 'Rome'], [2, 'Bob', 'Paris']] AS row
    MERGE (u:User {id: row[0], name: row[1]}) MERGE (d:Destination {name: row[2]}) MERGE (a:Accommodation {type: 'Hotel'})
    CREATE (u)-[:TOOK]->(t:Trip {id: row[1] + row[2], start: date('2024-05-06')})-[:TO]->(d), (t)-[:STAYS_IN]->(a)
"""


def run_script(language, script, directory):
    """Yield each process's result. A script of simple travelrec commands is forked, which avoids the import time."""
    matches = [SIMPLE_COMMAND.fullmatch(line) for line in script.replace("\\\n", "").splitlines()]
    if language == "sh" and all(matches):
        for arguments, output_name in (match.groups() for match in matches):
            result = run_forked(shlex.split(arguments), setup_hooks=[partial(os.chdir, directory)])
            if output_name:
                write_file(directory, result.stdout, output_name)
                result.stdout = ""
            yield result
    else:
        env = os.environ | {"PATH": str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]}
        interpreter = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        yield subprocess.run(
            [*interpreter, script], cwd=directory, env=env, capture_output=True, text=True, check=False
        )


def run_page(page_name, directory, uri="", run_cypher=None):
    """Run the blocks of `page_name`, and return its standard output, its standard error and its last query's rows."""
    for name in ("bookings.csv", "traveler_trips.csv"):
        write_file(directory, TRAVELLERS_CSV, name)
    for name in ("ingest.py", "dashboard.py"):
        write_file(directory, "raise SystemExit('shadowed')", name)
    stdout, stderr, rows = "", "", None
    for language, name, text in CODE_BLOCK.findall((ROOT / page_name).read_text(encoding="utf-8")):
        if name:
            write_file(directory, text, name)
        elif language == "cypher":
            rows = run_cypher(text)
        elif language in ("sh", "python"):
            script = text.replace("bolt://127.0.0.1:7687", uri).replace("8000", str(find_free_port()))
            for result in run_script(language, script, directory):
                assert result.returncode == 0, result.stderr
                stdout, stderr = stdout + result.stdout, stderr + result.stderr
    return stdout, stderr, rows


def test_example_page_trains_on_one_user_per_row(tmp_path):
    stdout, stderr, _ = run_page("docs/example.md", tmp_path)
    assert "Loaded 9 new bookings" in stderr and "too little data" in stdout
    assert re.search(r"Paris, France .* About 340 km from London, where you have been", stdout)
    with Workspace(tmp_path / ".travelrec") as workspace:
        assert (workspace.status()["users"], workspace.status()["model_is_stale"]) == (9, False)


def test_data_page_exports_loaded_bookings(tmp_path):
    _, stderr, _ = run_page("docs/data.md", tmp_path)
    assert "Dry run, nothing stored: 9 new bookings" in stderr and "Loaded 9 new bookings" in stderr
    destinations = pd.read_csv(tmp_path / "copy.csv")["destination"].value_counts().to_dict()
    assert destinations == {"London": 3, "Paris": 2, "Vienna": 2, "Tokyo": 1, "Japan": 1}
    with Workspace(tmp_path / ".travelrec") as workspace:
        assert workspace.export("aliases").set_index("alias")["meaning"]["sleeper"] == "Train"


def test_recovery_page_forgets_user_after_backup(tmp_path):
    run_page("docs/recovery.md", tmp_path)
    assert len(json.loads((tmp_path / "mina.json").read_text(encoding="utf-8"))["bookings"]) == 2
    with Workspace(tmp_path / ".travelrec") as workspace, Workspace(tmp_path / "copy") as restored_workspace:
        assert (workspace.status()["bookings"], restored_workspace.status()["bookings"]) == (7, 9)
        assert workspace.export("feedback")["destination"].tolist() == ["Paris"]


def test_recommendations_page_lists_only_new_destinations(tmp_path):
    stdout, _, _ = run_page("docs/recommendations.md", tmp_path)
    lists = pd.read_csv(tmp_path / "lists.csv").groupby("user_id")["destination"].agg(set)
    assert len(lists) == 5 and lists["ken-mori.japan.male"] == {"Paris", "Vienna"}
    assert re.search(r"^john-smith.united-states.male,John Smith,1,.*,next,", stdout, re.M)
    with Workspace(tmp_path / ".travelrec") as workspace:
        assert workspace.model().settings.rates == {"EUR": 1.08}


def test_model_page_trains_with_given_settings(tmp_path):
    run_page("docs/model.md", tmp_path)
    with Workspace(tmp_path / ".travelrec") as workspace:
        settings = [(model.recipe, model.dim, model.epochs) for model in workspace.models()["settings"]]
    assert settings == [("paper", 64, 5), ("fast", 32, None)]


def test_evaluation_page_prints_json_result(tmp_path):
    stdout, _, _ = run_page("docs/evaluation.md", tmp_path)
    result = json.loads(stdout.splitlines()[0])
    assert (result["level"], result["k"], result["verdict"]) == ("trip", 20, "too little data")


def test_scale_page_saves_one_model_under_torchrun(tmp_path):
    run_page("docs/scale.md", tmp_path)
    with Workspace(tmp_path / ".travelrec") as workspace:
        assert workspace.models()["bookings"].tolist() == [9]


def test_campaign_page_exports_offers_for_july(tmp_path):
    stdout, _, _ = run_page("docs/campaigns.md", tmp_path)
    assert "History: 1 booking" in stdout and "London, United Kingdom  Hotel" in stdout
    campaign = pd.read_csv(tmp_path / "campaign.csv")
    assert len(campaign) == 3 * 2401 and set(campaign["start_date"].str[5:7]) == {"07"}


def test_http_page_recommends_to_posted_user(tmp_path):
    stdout, _, _ = run_page("docs/http.md", tmp_path)
    assert '"new":1' in stdout and '"user_id":"c7"' in stdout and "seed=1" in stdout


def test_example_page_shows_actual_reasons(tmp_path):
    """The public file cannot be shipped, so the page is compared with lists from a table with the same counts."""
    destinations = ["London", *(name for name, count in EXAMPLE_VISITOR_COUNTS.items() for _ in range(count))]
    with Workspace(tmp_path) as workspace:
        workspace.load(pd.DataFrame({"user_id": range(len(destinations)), "destination": destinations}))
        workspace.train()
        reasons = workspace.recommend("0", 5)["reason"]
    page = (ROOT / "docs" / "example.md").read_text(encoding="utf-8")
    assert sorted(reasons) == sorted(re.findall(r"(?:\d+ travellers have been to|About \d+ km from) .*", page))


def test_api_page_prints_documented_results(tmp_path):
    stdout, _, _ = run_page("docs/api.md", tmp_path)
    assert "Loaded 9 new bookings" in stdout and "too little data" in stdout
    assert stdout.endswith("(5, 64)\njapan torch.Size([5, 64])\n")


def test_readme_query_returns_trips_with_recommendations(tmp_path, neo4j_server, run_cypher):
    _, _, (british_user, american_user) = run_page("README.md", tmp_path, neo4j_server, run_cypher)
    assert (british_user["trips"], american_user["trips"]) == (["Paris"], ["London"])
    with Workspace(tmp_path / "graph") as workspace:
        expected = workspace.recommend(american_user["user"])["destination"].tolist()
    assert [row["destination"] for row in american_user["recommendations"]] == expected
    assert sorted(expected) == ["Paris", "Tokyo", "Vienna"]


def test_neo4j_page_joins_user_graph_to_recommendations(tmp_path, neo4j_server, run_cypher):
    run_cypher(CREATE_USER_GRAPH)
    _, _, (row,) = run_page("docs/neo4j.md", tmp_path, neo4j_server, run_cypher)
    assert (row["name"], row["destination"]) == ("Bob", "Rome")
    start_dates = run_cypher("MATCH (:TravelrecUser)-[b:TOOK]->() RETURN DISTINCT b.start_date AS day")
    assert start_dates == [{"day": "2024-05-06"}]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

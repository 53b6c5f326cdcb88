"""Extracts the workspaces that earlier releases stored, and compares results with the output of those releases."""

import base64
import io
import json
import zipfile
from pathlib import Path

import pandas as pd

from tests.support import recommend_all_users
from travelrec import Workspace
from travelrec.text import to_csv


def extract_workspace(name, output_directory, request, format_number=1):
    """Extract the workspace `name` of `format_number` into `output_directory`, and import its graph if it uses Neo4j.

    Return the workspace and the directory of its expected output.
    """
    with zipfile.ZipFile(Path(__file__).with_name(f"format-{format_number}.zip")) as archive:
        archive.extractall(output_directory, [path for path in archive.namelist() if path.startswith(f"{name}/")])
    directory = output_directory / name
    if name == "sqlite":
        return Workspace(directory / "home"), directory / "expected"
    graph = json.loads((directory / "graph.json").read_text(), object_hook=decode_bytes)
    import_graph(graph, request.getfixturevalue("run_cypher"))
    return Workspace(directory / "home", request.getfixturevalue("neo4j_server")), directory / "expected"


def import_graph(graph, run_cypher):
    """Create the schema, nodes and relationships of the JSON dump `graph` through `run_cypher`."""
    for statement in graph["schema"]:
        run_cypher(statement.replace(" FOR ", " IF NOT EXISTS FOR "))
    element_ids = {}
    for label in {node["labels"][0] for node in graph["nodes"]}:
        rows = run_cypher(
            f"UNWIND $nodes AS row CREATE (n:{label}) SET n = row.properties "
            "RETURN row.id AS dump_id, elementId(n) AS element_id",
            nodes=[node for node in graph["nodes"] if node["labels"] == [label]],
        )
        element_ids |= {row["dump_id"]: row["element_id"] for row in rows}
    for relationship_type in {relationship["type"] for relationship in graph["relationships"]}:
        relationships = [
            [element_ids[relationship["start"]], element_ids[relationship["end"]], relationship["properties"]]
            for relationship in graph["relationships"]
            if relationship["type"] == relationship_type
        ]
        run_cypher(
            "UNWIND $relationships AS row MATCH (a), (b) WHERE elementId(a) = row[0] AND elementId(b) = row[1] "
            f"CREATE (a)-[r:{relationship_type}]->(b) SET r = row[2]",
            relationships=relationships,
        )


def decode_bytes(value):
    return base64.b64decode(value["base64"]) if "base64" in value else value


def assert_matches_csv(table, expected_path, ignored_columns=()):
    """Assert that `table` equals the CSV file `expected_path` in all its columns except `ignored_columns`."""
    expected = pd.read_csv(expected_path).drop(columns=list(ignored_columns), errors="ignore")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(to_csv(table)))[expected.columns], expected, atol=2e-4)


def assert_recommendations_match(workspace, expected_directory, **options):
    """Assert that the top 10 lists of `workspace` contain over 90% of the top 3 lists in `expected_directory`.

    Serving the converted model must not modify its file.
    """
    original_bytes = workspace.directory.model_path.read_bytes()
    for level, trip_keys in (("destination", []), ("trip", ["accommodation", "transport"])):
        keys = ["user_id", "destination_id", *trip_keys]
        actual = recommend_all_users(workspace, 10, level=level, **options)
        expected = pd.read_csv(expected_directory / f"lists-{level}.csv")
        assert set(actual["user_id"]) == set(expected["user_id"])
        assert actual["reason"].notna().all()
        assert len(expected[keys].merge(actual[keys])) > 0.9 * len(expected)
        assert actual["confidence"].isna().all()
    assert workspace.directory.model_path.read_bytes() == original_bytes

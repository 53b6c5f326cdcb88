"""Fixtures for workspaces on both stores, and a Neo4j server that all tests share."""

import gc
import os
import shutil

import neo4j
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from benchmarks.measure import find_free_port
from tests.support import PASSWORD
from travelrec import Settings, TravelrecError, Workspace
from travelrec.cli.main import GC_THRESHOLD
from travelrec.data.demo import generate_bookings, generate_cold_start_users
from travelrec.ingest import load
from travelrec.stores.neo4j import local_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(GC_THRESHOLD)
for name in ("TRAVELREC_HOME", "TRAVELREC_NEO4J_URI", "NEO4J_DATABASE", "NEO4J_USERNAME"):
    os.environ.pop(name, None)  # The tests never reach a developer's own data.
os.environ["NEO4J_PASSWORD"] = PASSWORD
# The server is too short-lived to benefit from the optimising JIT compiler.
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms1g"
# Each test empties the graph, after which Neo4j would plan every query anew.
PLAN_CACHE_SETTING = "dbms.cypher.min_replan_interval=1h\n"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign all tests that need Neo4j to one worker, so that only one server is started."""
    for item in items:
        if "neo4j_server" in item.fixturenames or "neo4j" in item.name:
            item.add_marker(pytest.mark.xdist_group("neo4j"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def neo4j_server(tmp_path_factory):
    try:
        local_server.fetch_libraries()
    except TravelrecError as error:
        pytest.skip(str(error))
    port = find_free_port()
    with local_server.run_server(tmp_path_factory.mktemp("neo4j"), port, PASSWORD, PLAN_CACHE_SETTING) as server:
        yield f"bolt://127.0.0.1:{port}"
        server.kill()


@pytest.fixture
def run_cypher(neo4j_server):
    """A function that runs a query on the test server. The graph is emptied before each test."""
    with neo4j.GraphDatabase.driver(neo4j_server, auth=("neo4j", PASSWORD), notifications_min_severity="OFF") as driver:

        def run_query(query, **parameters):
            return [record.data() for record in driver.execute_query(query, parameters).records]

        run_query("MATCH (n) DETACH DELETE n")
        yield run_query


@pytest.fixture
def neo4j_workspace(tmp_path, neo4j_server, run_cypher):
    with Workspace(tmp_path / "graph", neo4j_server) as workspace:
        yield workspace


@pytest.fixture
def sqlite_workspace(tmp_path):
    with Workspace(tmp_path / "home") as workspace:
        yield workspace


@pytest.fixture(params=["sqlite_workspace", "neo4j_workspace"], ids=["sqlite", "neo4j"])
def any_workspace(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def demo_bookings():
    return generate_bookings(1200)


@pytest.fixture(scope="session")
def demo(tmp_path_factory, demo_bookings):
    """A workspace that is trained and evaluated once for all workers. Tests must not modify it."""
    shared_directory = tmp_path_factory.getbasetemp()
    shared_directory = shared_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else shared_directory
    with FileLock(shared_directory / "demo.lock"), Workspace(shared_directory / "demo") as workspace:
        if not workspace.queries.is_demo():
            load(workspace, demo_bookings)
            load(workspace, generate_cold_start_users(), kind="users")
            workspace.train(Settings(epochs=30))
            workspace.evaluate()
            workspace.directory.write_setting("demo", ["yes"])
    return workspace


@pytest.fixture
def demo_copy(demo, tmp_path):
    shutil.copytree(demo.home, tmp_path / "copy")
    with Workspace(tmp_path / "copy") as workspace:
        yield workspace

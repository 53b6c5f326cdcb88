"""Runs a Neo4j Community server from its Maven artifact, without Docker. Used by `make neo4j` and the tests."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import neo4j
from filelock import FileLock
from platformdirs import user_cache_path

from travelrec.errors import TravelrecError

VERSION = "2026.10.2"
_STARTUP_TIMEOUT_SECONDS = 180
# parquet-floor is needed only by Neo4j's import tool.
_POM_XML = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>travelrec</groupId><artifactId>server</artifactId><version>1</version><dependencies><dependency>
<groupId>org.neo4j</groupId><artifactId>neo4j</artifactId><version>{VERSION}</version>
<exclusions><exclusion><groupId>*</groupId><artifactId>parquet-floor</artifactId></exclusion></exclusions>
</dependency></dependencies></project>"""
_CONFIG_TEMPLATE = """server.bolt.listen_address=127.0.0.1:{port}
server.bolt.advertised_address=127.0.0.1:{port}
server.http.enabled=false
server.https.enabled=false
dbms.usage_report.enabled=false
dbms.fleet_manager.enabled=false
server.fleet_discovery.enabled=false
db.query.default_language=CYPHER_25
db.tx_log.preallocate=false
server.memory.pagecache.size=1g
"""


def fetch_libraries() -> Path:
    """Return the directory of the server's JAR files, downloading them with Maven on first use."""
    directory = user_cache_path("travelrec") / f"neo4j-{VERSION}"
    missing_tools = [tool for tool in ("java", "mvn") if not shutil.which(tool)]
    if missing_tools:
        raise TravelrecError(
            f"Neo4j without Docker needs Java 25 and Maven, but {missing_tools[0]} is not on the PATH."
        )
    command = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=new"]
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / "lock"):
        if not (directory / "lib").exists():
            (directory / "pom.xml").write_text(_POM_XML)
            result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
            if result.returncode:
                raise TravelrecError(f"Maven could not fetch Neo4j {VERSION}: {result.stdout[:300]}")
            (directory / "new").rename(directory / "lib")
    return directory / "lib"


@contextmanager
def run_server(home_directory: Path, port: int, password: str, settings: str = "") -> Iterator[subprocess.Popen]:
    """Serve `home_directory` on 127.0.0.1:`port` during the block. `settings` is appended to neo4j.conf."""
    home_directory = home_directory.resolve()
    (home_directory / "conf").mkdir(parents=True, exist_ok=True)
    (home_directory / "conf" / "neo4j.conf").write_text(_CONFIG_TEMPLATE.format(port=port) + settings)
    java_command = [
        "java",
        "-Xmx2g",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ("java.nio", "java.io", "sun.nio.ch")),
        *("-cp", str(fetch_libraries() / "*")),
    ]
    server_arguments = [
        "org.neo4j.server.Neo4jCommunity",
        f"--home-dir={home_directory}",
        f"--config-dir={home_directory / 'conf'}",
    ]
    with (
        (home_directory / "console.log").open("w") as log_file,
        subprocess.Popen(
            [*java_command, *server_arguments, "--console-mode"], stdout=log_file, stderr=log_file
        ) as server,
    ):
        try:
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while not _is_server_ready(f"bolt://127.0.0.1:{port}", password):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise TravelrecError(f"Neo4j did not start. See {log_file.name}.")
                time.sleep(0.5)
            yield server
        finally:
            server.terminate()


def _is_server_ready(uri: str, password: str) -> bool:
    """Return whether a query to `uri` succeeds. On a new database, change the initial password to `password`."""
    try:
        try:
            with neo4j.GraphDatabase.driver(uri, auth=("neo4j", password)) as driver, driver.session() as session:
                session.run("RETURN 1").consume()
            return True
        except neo4j.exceptions.AuthError:
            with (
                neo4j.GraphDatabase.driver(uri, auth=("neo4j", "neo4j")) as driver,
                driver.session(database="system") as session,
            ):
                session.run("ALTER CURRENT USER SET PASSWORD FROM 'neo4j' TO $new", new=password).consume()
    except neo4j.exceptions.AuthError as error:
        raise TravelrecError("This database was created with a different NEO4J_PASSWORD.") from error
    except neo4j.exceptions.DriverError, neo4j.exceptions.TransientError:
        pass
    return False


def main() -> None:
    """Serve the database in `.neo4j` until interrupted, with NEO4J_PASSWORD and NEO4J_PORT from the environment."""
    password, port = os.environ.get("NEO4J_PASSWORD", ""), int(os.environ.get("NEO4J_PORT", "7687"))
    if len(password) < 8:
        sys.exit("Set NEO4J_PASSWORD to a password of at least 8 characters.")
    try:
        with suppress(KeyboardInterrupt), run_server(Path(".neo4j"), port, password) as server:
            print(f"Neo4j is ready at bolt://127.0.0.1:{port}, with its data in .neo4j. Ctrl-C stops it.", flush=True)
            server.wait()
    except TravelrecError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

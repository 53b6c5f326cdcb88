"""The public `Workspace`. See docs/api.md."""

from travelrec.workspace.base import BaseWorkspace


class Workspace(BaseWorkspace):
    """A store of bookings, and the model trained on them.

    `home` and `neo4j` default to TRAVELREC_HOME and TRAVELREC_NEO4J_URI. If neither `neo4j` nor TRAVELREC_NEO4J_URI is
    set, the most recently written store is used, or SQLite in a new workspace. `neo4j="sqlite"` selects SQLite.
    """

    def serve(self, port: int = 8000, host: str = "127.0.0.1") -> None:
        """Serve the HTTP API on `host` and `port` until interrupted. See docs/http.md."""
        from travelrec.server.launch import run_server

        run_server(self, port, host)

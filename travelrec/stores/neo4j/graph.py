"""Writes patches as nodes and relationships. Each function is idempotent, and writes through its `run_query`."""

from itertools import batched

import pyarrow as pa

from travelrec.arrow_tables import get_non_null_column_names
from travelrec.stores.neo4j import cypher
from travelrec.stores.neo4j.bolt import QueryRunner
from travelrec.stores.neo4j.cypher import BATCH_SIZE, LABELS, UNWIND_ROWS, format_cell, format_node, format_properties
from travelrec.stores.patch import Patch
from travelrec.stores.writer import WRITE_BATCH_ROWS
from travelrec.tables import KEY_COLUMNS, MAX_INDEXED_LENGTH, TRIP_COMPONENTS

# In dependency order: referenced tables first.
TRIP_TABLES = [*(f"{component}s" for component in TRIP_COMPONENTS), "trips", "departures"]
_DELETE_HISTORY = "CALL (n) { MATCH (n)-[b:TOOK]->(:TravelrecTrip) DELETE b }"
_LINK_CLAUSES = {
    "trips": cypher.format_component_links("n"),
    "departures": f"MATCH {format_node('trips', 'n.trip_id', 't')} MERGE (n)-[:OF]->(t)",
    "destinations": f"""
        CALL (n) {{ MATCH (n)-[old:IN]->(c:TravelrecCountry) WHERE c.country <> coalesce(n.country, '') DELETE old }}
        CALL (n) {{ WITH n WHERE size(n.country) <= {MAX_INDEXED_LENGTH}
                   MERGE (c:TravelrecCountry {{country: n.country}}) MERGE (n)-[:IN]->(c) }}""",
}


def put_nodes(
    run_query: QueryRunner, table: str, rows: pa.Table, revision: int, trailing_clause: str | None = None
) -> None:
    """Create or update a node of `table` for each of `rows`, replacing all its properties.

    `trailing_clause` is run with each node bound to `n`. The default clause links `n` to the nodes that `n` references.
    """
    trailing_clause = trailing_clause or _LINK_CLAUSES.get(table)
    properties = format_properties(rows.column_names, "_load: $_load")
    query = f"{UNWIND_ROWS} MERGE {format_node(table, format_cell(KEY_COLUMNS[table]))} SET n = {properties}"
    for parameters in cypher.iterate_batch_parameters(rows):
        run_query(f"{query} WITH n {trailing_clause}" if trailing_clause else query, _load=revision, **parameters)


def replace_users(run_query: QueryRunner, patch: Patch, revision: int) -> None:
    """Apply the users `patch`. `run_query` must use one transaction, so that no reader sees a partial history."""
    remove_users(run_query, patch.deleted_keys)
    put_nodes(run_query, "users", patch.rows, revision, None if patch.bookings is None else _DELETE_HISTORY)
    if patch.bookings is not None and len(patch.bookings):
        _create_bookings(run_query, patch.bookings, revision)


def _create_bookings(run_query: QueryRunner, bookings: pa.Table, revision: int) -> None:
    columns = [name for name in get_non_null_column_names(bookings) if name not in ("user_id", "trip_id")]
    properties = format_properties(columns, "_load: $_load")
    query = f"{cypher.UNWIND_USER_TRIP_ROWS} CREATE (u)-[:TOOK {properties}]->(t)"
    for start in range(0, len(bookings), WRITE_BATCH_ROWS):
        rows = bookings[start : start + WRITE_BATCH_ROWS]
        row_parameters = cypher.build_row_parameters(rows.select(columns))
        run_query(query, _load=revision, **cypher.build_user_trip_parameters(rows), **row_parameters)


def remove_users(run_query: QueryRunner, user_ids: list[str]) -> None:
    """Delete the users with `user_ids`, with their bookings and published recommendations."""
    match_users = f"UNWIND $keys AS key MATCH {format_node('users', 'key')}"
    match_recommendations = f"{match_users}-[:IS_OFFERED]->(r:TravelrecRecommendation)"
    for keys in batched(user_ids, BATCH_SIZE, strict=False):
        cypher.run_until_zero(run_query, cypher.format_recommendation_deletion(match_recommendations), keys=keys)
        run_query(f"{match_users} {_DELETE_HISTORY} {cypher.format_node_deletion('n', LABELS['users'])}", keys=keys)


def soft_delete_nodes(run_query: QueryRunner, table: str, deleted_keys: list[str]) -> None:
    """Mark the nodes of `table` with `deleted_keys` as not stored. Nodes of `changes` are deleted immediately.

    `delete_orphans` deletes a marked node once nothing references it.
    """
    action = cypher.format_node_deletion("n", LABELS[table]) if table == "changes" else "REMOVE n._load, n.listed"
    for keys in batched(deleted_keys, BATCH_SIZE, strict=False):
        run_query(f"UNWIND $keys AS key MATCH {format_node(table, 'key')} {action}", keys=keys)


def count_bookings(run_query: QueryRunner, trip_ids: list[str], visits_only: bool) -> dict[str, int]:
    """Count the bookings of each of `trip_ids` that has a node. If `visits_only`, count only visits."""
    condition = "WHERE b.cancelled IS NULL AND b.interest IS NULL" if visits_only else ""
    query = f"""UNWIND $keys AS key MATCH {format_node("trips", "key")}
        RETURN key, COUNT {{ (:TravelrecUser)-[b:TOOK]->(n) {condition} }}"""
    return dict(map(tuple, run_query(query, keys=trip_ids)))


def delete_orphans(run_query: QueryRunner) -> None:
    """Delete the trip, component and country nodes that are not stored and that no travelrec node references."""
    is_travelrec_node = "any(label IN labels(m) WHERE label STARTS WITH 'Travelrec')"
    for label in [*(LABELS[table] for table in reversed(TRIP_TABLES)), "TravelrecCountry"]:
        query = f"""
            MATCH (n:{label}) WHERE n._load IS NULL
                AND NOT EXISTS {{ (n)<-[:OF|TOOK|TO|STAYS_IN|TRAVELS_BY|IN]-(m) WHERE {is_travelrec_node} }}
            WITH n LIMIT {BATCH_SIZE}
            CALL (n) {{ MATCH (n)-[link:OF|TO|STAYS_IN|TRAVELS_BY|IN]->(m) WHERE {is_travelrec_node} DELETE link }}
            {cypher.format_node_deletion("n", label)} RETURN count(*)
        """
        cypher.run_until_zero(run_query, query)

"""Migrates a Neo4j graph of format 1. `stores/migrations.py` lists the formats."""

from travelrec.arrow_tables import from_records
from travelrec.stores.neo4j import graph
from travelrec.stores.neo4j.cypher import (
    BATCH_SIZE,
    COMPONENT_RELATIONSHIPS,
    LABELS,
    STORE_NODE,
    format_node,
    format_node_deletion,
    run_until_zero,
)
from travelrec.stores.neo4j.fence import Fence
from travelrec.tables import KEY_COLUMNS


def is_upgrade_required_for_reads(phase: str | None) -> bool:
    """Return whether a graph in `phase` must be migrated before it is read.

    A format-1 load that was interrupted after its commit left both the old and the new bookings in the graph.
    """
    return phase == "settling"


def upgrade_graph(fence: Fence, format_version: int, phase: str | None, revision: int) -> None:
    """Migrate a graph of `format_version` 1 to format 2, recovering from a load that was interrupted in `phase`.

    Each step is idempotent, and the format version is written last, so an interrupted migration restarts.
    """
    if format_version >= 2:
        return
    if phase == "writing":
        _roll_back_load(fence, revision)
    elif phase == "settling":
        _roll_forward_load(fence, revision)
    fence.run_query(f"MATCH (s:{STORE_NODE}) SET s.format = 2 REMOVE s.phase, s.orphans")


def _roll_back_load(fence: Fence, revision: int) -> None:
    """Delete the data of an uncommitted load, which has a `_load` greater than the store's `revision`."""

    def apply_action(match_clause: str, action: str) -> None:
        run_until_zero(
            fence.run_query, f"{match_clause} WITH n LIMIT {BATCH_SIZE} {action} RETURN count(*)", revision=revision
        )

    apply_action("MATCH (n:TravelrecStaged)", "DELETE n")
    apply_action("MATCH (:TravelrecUser)-[n:TOOK]->(:TravelrecTrip) WHERE n._load > $revision", "DELETE n")
    apply_action(
        "MATCH (n:TravelrecUser) WHERE n._load > $revision OR n._load IS NULL",
        format_node_deletion("n", "TravelrecUser"),
    )
    for table in graph.TRIP_TABLES:
        apply_action(f"MATCH (n:{LABELS[table]}) WHERE n._load > $revision", "REMOVE n._load")
    graph.delete_orphans(fence.run_query)


def _roll_forward_load(fence: Fence, revision: int) -> None:
    """Apply the staged rows of the load `revision`, link its nodes, and delete unreferenced trips and components."""
    for table in LABELS:
        query = f"""
            MATCH (staged:TravelrecStaged {{_table: '{table}'}}) WITH staged LIMIT {BATCH_SIZE // 5}
            MATCH {format_node(table, f"staged.{KEY_COLUMNS[table]}")}
            SET n = properties(staged) REMOVE n._table DELETE staged
            WITH n CALL (n) {{ MATCH (n)-[b:TOOK]->(:TravelrecTrip) WHERE b._load < n._history DELETE b }}
            RETURN count(*)"""
        run_until_zero(fence.run_query, query)
    removed_ids = fence.run_query("MATCH (staged:TravelrecStaged) RETURN collect(staged.user_id)")[0][0]
    graph.remove_users(fence.run_query, removed_ids)
    run_until_zero(
        fence.run_query, f"MATCH (staged:TravelrecStaged) WITH staged LIMIT {BATCH_SIZE} DELETE staged RETURN count(*)"
    )

    for table in ("destinations", "trips"):
        records = fence.run_query(
            f"MATCH (n:{LABELS[table]}) WHERE n._load = $revision RETURN properties(n)", revision=revision
        )
        if records:
            rows = from_records([record[0] | {"_load": None} for record in records], KEY_COLUMNS[table])
            graph.put_nodes(fence.run_query, table, rows.drop_columns("_load"), revision)

    reference_patterns = {"trips": "(:TravelrecUser)-[:TOOK]->(n)"}
    for component, relationship in COMPONENT_RELATIONSHIPS.items():
        reference_patterns[f"{component}s"] = f"(t:TravelrecTrip)-[:{relationship}]->(n) WHERE t._load IS NOT NULL"
    for table, pattern in reference_patterns.items():
        query = f"""
            MATCH (n:{LABELS[table]}) WHERE n._load IS NOT NULL AND n.listed IS NULL AND NOT EXISTS {{ {pattern} }}
            WITH n LIMIT {BATCH_SIZE} REMOVE n._load RETURN count(*)"""
        run_until_zero(fence.run_query, query)
    graph.delete_orphans(fence.run_query)

"""The labels of travelrec's nodes in Neo4j, and builders of Cypher query fragments.

A stored node or booking has the property `_load`, the revision that wrote it. A trip or component node without `_load`
is not a stored row, and exists only because a published recommendation references it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from travelrec.arrow_tables import to_python_values
from travelrec.stores.neo4j.bolt import QueryRunner
from travelrec.tables import KEY_COLUMNS

BATCH_SIZE = 10_000
LABELS = {table: f"Travelrec{table[:-1].title()}" for table in KEY_COLUMNS if table != "bookings"}
COMPONENT_RELATIONSHIPS = {"destination": "TO", "accommodation": "STAYS_IN", "transport": "TRAVELS_BY"}
STORE_NODE = "TravelrecStore {name: 'travelrec'}"
LOCK_NODE = "TravelrecStore {name: 'lock'}"
JOURNAL_LABEL = "TravelrecJournal"
_INTEGER_COLUMNS = ("position", "bookings", "listed", "cancelled", "interest", "unvisited", "rank")

SCHEMA_STATEMENTS = [
    *(
        f"CREATE CONSTRAINT {label}_key IF NOT EXISTS FOR (n:{label}) REQUIRE n.{key} IS UNIQUE"
        for label, key in [
            *((label, KEY_COLUMNS[table]) for table, label in LABELS.items()),
            ("TravelrecCountry", "country"),
            ("TravelrecStore", "name"),
            (JOURNAL_LABEL, "name"),
        ]
    ),
    "CREATE INDEX TravelrecRecommendation_edition IF NOT EXISTS FOR (n:TravelrecRecommendation) ON n.edition",
]


def quote_identifier(name: str) -> str:
    return "`" + name.replace("\\", "").replace("`", "``") + "`"


def format_node(table: str, key_expression: str, variable: str = "n") -> str:
    """Return the pattern that binds `variable` to the node of `table` whose key is `key_expression`."""
    return f"({variable}:{LABELS[table]} {{{KEY_COLUMNS[table]}: {key_expression}}})"


def format_cell(column: str) -> str:
    """Return the expression for the value of `column` in row `i` of a batch."""
    return f"${quote_identifier(column)}[i]"


def format_properties(columns: Iterable[str], *extra_entries: str) -> str:
    """Return a map literal with the values of `columns` in row `i`, and the `key: value` strings `extra_entries`."""
    entries = [f"{quote_identifier(name)}: {format_cell(name)}" for name in columns]
    return "{" + ", ".join([*entries, *extra_entries]) + "}"


UNWIND_ROWS = "UNWIND range(0, $_rows - 1) AS i"
# Like `UNWIND_ROWS`, and binds the row's user to `u` and its trip to `t`. Each distinct node is looked up once, and
# rows reference it by index.
UNWIND_USER_TRIP_ROWS = f"""
    WITH COLLECT {{ UNWIND $_users AS key OPTIONAL MATCH {format_node("users", "key")} RETURN n }} AS users,
         COLLECT {{ UNWIND $_trips AS key OPTIONAL MATCH {format_node("trips", "key")} RETURN n }} AS trips
    {UNWIND_ROWS} WITH i, users[$_user[i]] AS u, trips[$_trip[i]] AS t WHERE u IS NOT NULL AND t IS NOT NULL"""


def build_user_trip_parameters(rows: pa.Table) -> dict[str, list]:
    """Return the user and trip parameters of `UNWIND_USER_TRIP_ROWS` for `rows`.

    Trips are sorted, so that concurrent transactions lock them in the same order.
    """
    user_ids, trip_ids = rows["user_id"].unique(), rows["trip_id"].unique().sort()
    return {
        "_user": pc.index_in(rows["user_id"], user_ids).to_numpy().tolist(),
        "_users": user_ids.to_pylist(),
        "_trip": pc.index_in(rows["trip_id"], trip_ids).to_numpy().tolist(),
        "_trips": trip_ids.to_pylist(),
    }


def build_row_parameters(rows: pa.Table) -> dict[str, Any]:
    """Return the parameters of `UNWIND_ROWS` for `rows`. A list per column transfers faster than a map per row."""
    columns = zip(rows.column_names, rows.columns, strict=True)
    return {
        "_rows": len(rows),
        **{
            name: to_python_values(cells.cast(pa.int64()) if name in _INTEGER_COLUMNS else cells)
            for name, cells in columns
        },
    }


def iterate_batch_parameters(rows: pa.Table) -> Iterator[dict[str, Any]]:
    """Yield the parameters of `UNWIND_ROWS` for each batch of `BATCH_SIZE` of `rows`."""
    return (build_row_parameters(rows[start : start + BATCH_SIZE]) for start in range(0, len(rows), BATCH_SIZE))


def run_until_zero(run_query: QueryRunner, query: str, /, **parameters: Any) -> None:
    """Repeat `query`, which processes one bounded batch and returns its size, until it returns 0."""
    while run_query(query, **parameters)[0][0]:
        pass


def format_component_links(trip_variable: str) -> str:
    """Return clauses that link the trip `trip_variable` to the component nodes whose ids are its properties."""
    clauses = []
    for component, relationship in COMPONENT_RELATIONSHIPS.items():
        pattern = format_node(f"{component}s", f"{trip_variable}.{component}_id", "component")
        clauses.append(
            f"CALL ({trip_variable}) {{ MATCH {pattern} MERGE ({trip_variable})-[:{relationship}]->(component) }}"
        )
    return " ".join(clauses)


def format_node_deletion(variable: str, label: str) -> str:
    """Return clauses that delete the node `variable`, which has `label`.

    If another application has a relationship to the node, only its label and properties are removed.
    """
    return (
        f"REMOVE {variable}:{label} SET {variable} = {{}} WITH * "
        f"CALL ({variable}) {{ WITH {variable} WHERE NOT EXISTS {{ ({variable})--() }} DELETE {variable} }}"
    )


def format_recommendation_deletion(match_clause: str) -> str:
    """Return a query that deletes a batch of the recommendations `r` in `match_clause` and returns their count."""
    return f"""
        {match_clause} WITH r LIMIT {BATCH_SIZE}
        CALL (r) {{ MATCH (:TravelrecUser)-[link:IS_OFFERED]->(r) DELETE link }}
        CALL (r) {{ MATCH (r)-[link:OF]->(:TravelrecTrip) DELETE link }}
        {format_node_deletion("r", "TravelrecRecommendation")} RETURN count(*)
    """

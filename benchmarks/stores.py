"""A comparison of the Neo4j store's throughput with conventional Cypher writes and reads of the same rows."""

import os
import tempfile
from functools import partial

import neo4j
import pandas as pd

from benchmarks.generate import generate_bookings
from benchmarks.measure import measure_seconds, print_header, print_row, run_temporary_neo4j
from benchmarks.parameters import BookingCountOption
from travelrec import Workspace
from travelrec.ingest import load

_MERGE_QUERY = """
    MERGE (u:User {id: row.user_id}) SET u.name = row.user_name
    MERGE (d:Destination {id: row.destination_id}) MERGE (c:Country {id: row.country})
    MERGE (a:Accommodation {id: row.accommodation}) MERGE (m:Transport {id: row.transport})
    MERGE (t:Trip {id: row.destination_id + row.accommodation + row.transport})
    MERGE (d)-[:IN]->(c) MERGE (t)-[:TO]->(d) MERGE (t)-[:STAYS_IN]->(a) MERGE (t)-[:TRAVELS_BY]->(m)
    MERGE (u)-[b:TOOK {booking_id: row.booking_id}]->(t)
    SET b += row {.start_date, .end_date, .accommodation_cost, .transport_cost, .currency}
    SET b += row {.user_age, .user_nationality}
"""
_READ_COLUMNS = ["trip_id", "start_date", "accommodation_cost"]
_READ_QUERY = """MATCH (u:TravelrecUser)-[b:TOOK]->(t:TravelrecTrip)
    RETURN u.user_id, t.trip_id, b.start_date, b.accommodation_cost"""
UNBATCHED_ROW_COUNT = 1000


def benchmark_stores(booking_count: BookingCountOption = 100_000) -> None:
    """Print each method's rows per second after a warm-up. travelrec's load includes parsing and name resolution."""
    bookings = generate_bookings(booking_count)
    records = bookings.astype({"start_date": "str", "end_date": "str"}).to_dict("records")
    with (
        run_temporary_neo4j() as uri,
        tempfile.TemporaryDirectory() as home,
        Workspace(home, uri) as workspace,
        neo4j.GraphDatabase.driver(uri, auth=("neo4j", os.environ["NEO4J_PASSWORD"])) as driver,
        driver.session(database="neo4j") as session,
    ):
        for label in ("User", "Destination", "Country", "Accommodation", "Transport", "Trip"):
            session.run(f"CREATE CONSTRAINT FOR (n:{label}) REQUIRE n.id IS UNIQUE").consume()

        def write_unbatched(row_count: int) -> None:
            for record in records[:row_count]:
                session.run(f"WITH $row AS row {_MERGE_QUERY}", row=record).consume()

        def write_batched(row_count: int) -> None:
            for start in range(0, row_count, 10_000):
                session.run(f"UNWIND $rows AS row {_MERGE_QUERY}", rows=records[start:row_count][:10_000]).consume()

        def read_with_driver() -> pd.DataFrame:
            return session.run(_READ_QUERY).to_df()

        print_header("Way", "Rows a second")
        write_methods = [
            ("MERGE a row", write_unbatched, UNBATCHED_ROW_COUNT),
            ("UNWIND ... MERGE", write_batched, booking_count),
            ("travelrec load", lambda row_count: load(workspace, bookings[:row_count]), booking_count),
        ]
        for name, write_rows, row_count in write_methods:
            for run_row_count in (row_count // 5, row_count):
                session.run("MATCH (n) CALL (n) { DETACH DELETE n } IN TRANSACTIONS OF 500 ROWS").consume()
                seconds = measure_seconds(partial(write_rows, run_row_count))
            print_row(name, f"{row_count / seconds:,.0f}")
        for name, read_rows in (
            ("Result.to_df()", read_with_driver),
            ("travelrec's read", lambda: workspace.store.read_frame("bookings", columns=_READ_COLUMNS)),
        ):
            measure_seconds(read_rows, 3)
            print_row(name, f"{booking_count / measure_seconds(read_rows, 5):,.0f}")

"""Tests of the Neo4j store's graph schema, snapshot reads and publishing, on a real server."""

import pandas as pd
import pytest

from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text, recommend_all_users
from travelrec import TravelrecError, Workspace
from travelrec.ingest import load
from travelrec.stores.neo4j import publishing

FOREIGN_NODES_QUERY = "MATCH (n) WHERE n:User OR n:Trip OPTIONAL MATCH (n)-[r]->() RETURN labels(n), properties(n), type(r), properties(r) ORDER BY n.id"


def test_graph_matches_documented_schema(neo4j_workspace, run_cypher):
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    assert run_cypher("""
        MATCH (:TravelrecUser {user_id: 'john-smith.united-states.male'})-[b:TOOK]->(t:TravelrecTrip),
              (t)-[:TO]->(d:TravelrecDestination)-[:IN]->(c:TravelrecCountry),
              (t)-[:STAYS_IN]->(a:TravelrecAccommodation), (t)-[:TRAVELS_BY]->(m:TravelrecTransport)
        RETURN [b.start_date, d.destination, c.country, a.accommodation, m.transport, COUNT { ()-[:TOOK]->(t) }] AS row
    """) == [{"row": ["2023-04-02", "London", "United Kingdom", "Hotel", "Flight", 3]}]


def test_writes_preserve_foreign_graph_data(neo4j_workspace, run_cypher):
    run_cypher("CREATE CONSTRAINT foreign_constraint IF NOT EXISTS FOR (u:User) REQUIRE u.user_name IS UNIQUE")
    run_cypher(
        "CREATE (:User {id: 1, user_name: 'John Smith'})-[:TOOK {_load: 99}]->(:Trip {id: 2, trip_id: 'tokyo-japan|hotel|train'})"
    )
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    neo4j_workspace.train(FAST_SETTINGS)
    neo4j_workspace.publish()
    run_cypher("MATCH (u:User), (n:TravelrecUser {user_name: 'Ken Mori'}) CREATE (u)-[:KNOWS]->(n)")
    run_cypher(
        "MATCH (u:User), (n:TravelrecTrip {trip_id: 'tokyo-japan|hotel|train'}) CREATE (u)-[:TOOK {_load: 99}]->(n)"
    )
    before = run_cypher(FOREIGN_NODES_QUERY)
    neo4j_workspace.forget("Ken Mori")
    load_text(neo4j_workspace, "user_id,destination\na,Oslo\n", replace=True, yes=True)
    assert sorted(map(str, run_cypher(FOREIGN_NODES_QUERY))) == sorted(map(str, before))
    assert run_cypher("MATCH (:User)-[:KNOWS]->(n) RETURN properties(n) AS properties") == [{"properties": {}}]
    assert run_cypher("MATCH (n:TravelrecRecommendation) RETURN n") == []
    foreign_constraints = run_cypher(
        "SHOW CONSTRAINTS YIELD name, labelsOrTypes WHERE NOT labelsOrTypes[0] STARTS WITH 'Travelrec' RETURN name"
    )
    assert foreign_constraints == [{"name": "foreign_constraint"}]
    run_cypher("DROP CONSTRAINT foreign_constraint")


def test_snapshot_read_retries_after_concurrent_load(neo4j_workspace):
    load_text(neo4j_workspace, "user_id,destination\na,Paris\n")
    user_counts = []

    def read_user_count():
        user_counts.append(len(neo4j_workspace.store.read_frame("users")))
        load_text(other_workspace, "user_id,destination\nb,Rome\n")
        return user_counts[-1]

    with Workspace(neo4j_workspace.home) as other_workspace:
        assert (neo4j_workspace.store.read_snapshot(read_user_count), user_counts) == (2, [1, 2])


def test_publish_counts_previous_edition_toward_transaction_limit(neo4j_workspace, monkeypatch):
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    neo4j_workspace.train(FAST_SETTINGS)
    transaction_count_query = "MATCH (s:TravelrecStore {name: 'travelrec'}) RETURN s.step"
    monkeypatch.setattr(publishing, "MAX_TRANSACTION_RECOMMENDATIONS", 12)
    assert neo4j_workspace.publish(3) > 12 - 5
    neo4j_workspace.publish(1)
    previous_transaction_count = neo4j_workspace.store.client.run_read_query(transaction_count_query)[0][0]
    neo4j_workspace.publish(1)
    # One transaction counts the old edition, and one replaces it.
    assert neo4j_workspace.store.client.run_read_query(transaction_count_query)[0][0] == 2 < previous_transaction_count


def test_batched_publish_deletes_previous_edition(neo4j_workspace, run_cypher, monkeypatch):
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    neo4j_workspace.train(FAST_SETTINGS)
    monkeypatch.setattr(publishing, "MAX_TRANSACTION_RECOMMENDATIONS", 0)
    neo4j_workspace.publish(3)
    published_count = neo4j_workspace.publish(2)
    actual = run_cypher(
        "MATCH (:TravelrecUser)-[:IS_OFFERED]->(r)-[:OF]->()-[:TO]->() RETURN count(r) AS n, count(DISTINCT r.edition) AS edition_count"
    )
    assert actual == [{"n": published_count, "edition_count": 1}]


def test_republish_writes_only_changed_lists(neo4j_workspace, run_cypher, monkeypatch):
    def read_verified_pairs():
        """Read the published pairs, and assert that they equal the current recommendations."""
        query = "MATCH (u)-[:IS_OFFERED]->(r) RETURN u.user_id AS user, r.destination AS destination"
        actual = pd.DataFrame(run_cypher(query))
        expected = recommend_all_users(neo4j_workspace, 2)
        assert sorted(zip(actual["user"], actual["destination"], strict=True)) == sorted(
            zip(expected["user_id"], expected["destination"], strict=True)
        )
        return actual

    load_text(neo4j_workspace, TRAVELLERS_CSV)
    neo4j_workspace.train(FAST_SETTINGS)
    monkeypatch.setattr(publishing, "MAX_TRANSACTION_RECOMMENDATIONS", 8)
    assert neo4j_workspace.publish(2) == 9
    run_cypher("MATCH (r:TravelrecRecommendation) SET r.mark = true")
    for destination in ("Paris", "Vienna"):  # After both refusals, this user has no candidates.
        neo4j_workspace.feedback("Ken Mori", destination, "no")
        assert neo4j_workspace.publish(2) == len(read_verified_pairs())
    assert run_cypher("MATCH (r:TravelrecRecommendation {mark: true}) RETURN count(r) AS n") == [{"n": 7}]
    neo4j_workspace.train(FAST_SETTINGS)  # Now too many lists differ for an incremental update.
    assert neo4j_workspace.publish(2) == len(read_verified_pairs()) == 7
    assert run_cypher("MATCH (r:TravelrecRecommendation {mark: true}) RETURN r") == []


def test_published_trip_without_transport_is_not_counted(neo4j_workspace, run_cypher):
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    neo4j_workspace.train(FAST_SETTINGS)
    counts = neo4j_workspace.store.get_row_counts()
    neo4j_workspace.publish()
    assert run_cypher("""
        MATCH ({user_id: 'john-smith.united-states.male'})-[:IS_OFFERED]->()-[:OF]->(t)-[:TO]->({destination: 'Tokyo'})
        RETURN COUNT { (t)-[:TRAVELS_BY]->() } AS transports
    """) == [{"transports": 0}]
    assert neo4j_workspace.store.get_row_counts() == counts


def test_user_supplied_query_is_read_only(neo4j_workspace, run_cypher):
    with pytest.raises(TravelrecError, match=r"(?i)read access mode"):
        load(neo4j_workspace, cypher="CREATE (n:Foreign) RETURN 'a' AS user_id, 'Paris' AS destination")
    assert run_cypher("MATCH (n:Foreign) RETURN n") == []


def test_workspace_persists_uri_without_password(neo4j_workspace):
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    with Workspace(neo4j_workspace.home) as reopened_workspace:
        assert reopened_workspace.status()["bookings"] == 9
    assert not any(b"only-for-tests" in path.read_bytes() for path in neo4j_workspace.home.rglob("*") if path.is_file())

"""Departures, filters, exposure caps and audiences, verified against the loaded tables."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import linprog

from tests.commands import get_error_line, run_command
from tests.support import load_text, parse_csv, recommend_all_users
from travelrec import BadInputError, Filters, NotFoundError, Settings, Workspace
from travelrec.data.demo import generate_catalog, generate_consents, generate_destinations
from travelrec.serving.reranking.exposure_cap import assign_offers_by_auction

FIXED_DATE_SETTINGS = Settings(epochs=15, as_of="2030-01-04")
BOOKINGS = """\
user_id,destination,hotel,start_date,nights
ann,Oslo,Fjord Inn,2029-07-14,3
bo,Lima,Sol,2029-07-20,7
bo,Faro,Mar,2030-07-13,7
cy,Rome,Luna,2029-07-20,4
cy,Nice,Azur,2029-11-20,4
"""
CATALOG = """\
Product code,Destination,Hotel,Departure date,Nights,Pax,Price,Places left,Status,Hotel adults only,URL
R1,Rome,Luna,2030-07-15,4,2,£900,6,On sale,no,https://example.org/r
R1,Rome,Luna,2030-07-25,4,2,£950,6,On sale,no,https://example.org/r
R1,Rome,Luna,2030-10-15,4,2,£400,2,On sale,no,https://example.org/r
L1,Lima,Sol,2030-11-15,7,2,£2000,9,On sale,yes,
F1,Faro,Mar,2030-07-15,7,2,£700,0,Sold out,no,
N1,Nice,Azur,2029-12-15,4,2,£500,5,On sale,no,
"""


def train_with_catalog(workspace):
    load_text(workspace, BOOKINGS)
    load_text(workspace, CATALOG, kind="catalog")
    workspace.train(FIXED_DATE_SETTINGS)


@pytest.fixture
def catalog_workspace(any_workspace):
    train_with_catalog(any_workspace)
    return any_workspace


def get_offers(workspace, user_id="ann", when=None, **filters):
    """Return the start date and price of each catalog offer for `user_id`, by product id."""
    lists = workspace.recommend(user_id, when=when, filters=Filters(catalog_only=True, **filters))
    return {row.product_id: (row.start_date, row.price) for row in lists.itertuples()}


def test_filters_select_matching_departure(catalog_workspace):
    workspace = catalog_workspace
    assert get_offers(workspace) == {"R1": ("2030-10-15", 400), "L1": ("2030-11-15", 2000)}
    assert get_offers(workspace, when="2030-07") == get_offers(workspace, month=7) == {"R1": ("2030-07-15", 900)}
    assert get_offers(workspace, when="2030-07-23") == {"R1": ("2030-07-25", 950)}
    assert get_offers(workspace, when="2030-07", total=899) == get_offers(workspace, month=7, budget=100) == {}
    assert get_offers(workspace, party=3, total=1400) == {"R1": ("2030-07-15", 1350)}
    assert get_offers(workspace, where={"adults only": True}).keys() == {"L1"}
    # The user bo has a booking that ends on 2030-07-20.
    assert get_offers(workspace, "bo", when="2030-07") == {"R1": ("2030-07-25", 950)}


def test_catalog_changes_apply_without_retraining(catalog_workspace):
    workspace = catalog_workspace
    updated_catalog = CATALOG.replace("£900,6", "£900,0").replace("0,Sold out", "4,On sale")
    report = load_text(workspace, updated_catalog, kind="catalog")
    assert (report.new, report.updated, report.unchanged, workspace.model_is_stale()) == (0, 2, 4, False)
    assert get_offers(workspace, when="2030-07") == {"R1": ("2030-07-25", 950), "F1": ("2030-07-15", 700)}
    workspace.undo()
    assert (get_offers(workspace, when="2030-07"), workspace.model_is_stale()) == ({"R1": ("2030-07-15", 900)}, False)
    assert workspace.load(workspace.export("catalog"), kind="catalog").unchanged == 6
    assert load_text(workspace, "\n".join(CATALOG.splitlines()[:5]), kind="catalog", replace=True).removed == 2
    assert workspace.status()["departures"] == 4


def test_neo4j_stores_published_departures_as_nodes(neo4j_workspace, run_cypher):
    train_with_catalog(neo4j_workspace)
    neo4j_workspace.publish(when="2030-07", filters=Filters(catalog_only=True))
    query = "MATCH (d:TravelrecDeparture)-[:OF]->()-[:TO]->({destination: 'Rome'}) RETURN d.places_left AS capacity"
    assert sorted(row["capacity"] for row in run_cypher(query)) == [2, 6, 6]
    query = (
        "MATCH ({user_id: 'ann'})-[:IS_OFFERED]->(r) RETURN r.destination_id AS destination, r.product_id AS product"
    )
    assert run_cypher(query) == [{"destination": "rome-italy", "product": "R1"}]


def test_why_short_lists_each_effective_rule(catalog_workspace):
    lists = catalog_workspace.recommend("cy", when="2030-07", filters=Filters(catalog_only=True))
    assert lists.attrs["why_short"] == (
        "The list is empty: of 5 destinations, keeping to the catalog leaves 4; then what has departed leaves 3; then what is sold "
        "out leaves 2; then departures for 2030-07 leaves 1; then what they have visited, booked or refused leaves 0."
    )


@pytest.fixture(scope="module")
def next_month():
    return str(np.datetime64("today", "M") + np.timedelta64(1, "M"))


@pytest.fixture(scope="module")
def upcoming_bookings(demo_bookings, next_month):
    """A booking from the 5th to the 15th of `next_month` for every tenth user."""
    bookings = pd.DataFrame({"user_id": demo_bookings["user_id"].unique()[::10], "destination": "Oslo"})
    return bookings.assign(start_date=f"{next_month}-05", end_date=f"{next_month}-15")


@pytest.fixture(scope="module")
def demo_catalog():
    """One year of departures, starting next month."""
    return generate_catalog()


@pytest.fixture(scope="module")
def campaign_workspace(tmp_path_factory, demo_bookings, upcoming_bookings, demo_catalog):
    """A trained workspace with the demo's bookings, consents, destinations and catalog. Tests do not modify it."""
    with Workspace(tmp_path_factory.mktemp("campaign")) as workspace:
        workspace.load(demo_bookings, upcoming_bookings)
        workspace.load(generate_consents(1200), kind="users")
        workspace.load(generate_destinations(), kind="destinations")
        workspace.load(demo_catalog, kind="catalog")
        workspace.train(Settings(epochs=30))
        yield workspace


@pytest.fixture(scope="module")
def campaign_lists(campaign_workspace, next_month):
    """The lists of 3 offers for all consenting users, with a `max_share` of 0.1, computed in several batches."""
    filters = Filters(catalog_only=True, where={"Marketing consent": "Yes"})
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("travelrec.workspace.model_service.MAX_USERS_PER_BATCH", 500)
        return recommend_all_users(campaign_workspace, 3, when=next_month, max_share=0.1, filters=filters)


def test_campaign_fills_all_lists_within_max_share(campaign_lists):
    consenting_ids = set(generate_consents(1200).query("marketing_consent == 'yes'")["user_id"])
    assert Counter(campaign_lists["user_id"]) == dict.fromkeys(consenting_ids, 3)
    assert campaign_lists["destination"].value_counts().max() <= 0.1 * len(consenting_ids)


def test_campaign_offers_are_bookable(campaign_lists, demo_catalog, upcoming_bookings, next_month):
    catalog = demo_catalog.assign(start_date=demo_catalog["start_date"].astype("str"))
    offers = campaign_lists.merge(catalog, on=["product_id", "start_date"], validate="many_to_one")
    assert len(offers) == len(campaign_lists)
    assert offers["start_date"].str.startswith(next_month).all()
    assert (offers["places_left"] >= 2).all()
    assert (offers["price"] == offers["total_cost"]).all()
    assert (offers.merge(upcoming_bookings, on="user_id")["start_date_x"] > f"{next_month}-15").all()


def test_consent_is_not_model_attribute(campaign_workspace):
    attributes = campaign_workspace.queries.get_filter_choices().user_attributes
    assert "user_marketing_consent" not in [attribute.column for attribute in attributes]


@given(st.integers(0, 10**6), st.sampled_from([0.2, 0.3, 0.5]))
@example(44553, 0.2)  # The price of the top destination overshoots.
def test_auction_is_within_two_percent_of_linear_program(seed, max_share):
    user_count, destination_count, k = 40, 16, 3
    rng = np.random.default_rng(seed)
    utilities = rng.dirichlet(4 / np.arange(1, destination_count + 1), user_count)
    utilities[:10] = utilities[0]  # Cold-start users have identical utilities.
    capacities = np.full(destination_count, int(max_share * user_count))
    is_offered = assign_offers_by_auction(
        utilities, np.tile(np.arange(destination_count), (user_count, 1)), capacities, k
    )
    assert (is_offered.sum(axis=0) <= capacities).all()
    assert (is_offered.sum(axis=1) <= k).all()
    user_constraints = np.kron(np.eye(user_count), np.ones(destination_count))
    destination_constraints = np.kron(np.ones(user_count), np.eye(destination_count))
    constraints = np.vstack([user_constraints, destination_constraints])
    optimum = linprog(-utilities.ravel(), constraints, np.r_[np.full(user_count, k), capacities], bounds=(0, 1))
    assert utilities[is_offered].sum() >= 0.98 * -optimum.fun


def test_recommend_command_applies_filters_without_user(campaign_workspace, next_month):
    options = ["--tag", "Beach", "--when", next_month, "--party", "4", "--total", "4000", "--format", "csv"]
    lists = parse_csv(run_command(campaign_workspace, "recommend", *options).stdout)
    beach_names = generate_destinations().query("tags.str.contains('beach')")["destination"].str.split(",").str[0]
    assert len(lists)
    assert set(lists["destination"].str.replace("ú", "u")) <= set(beach_names)
    assert (lists["price"].astype(float) <= 4000).all()


def test_unknown_tag_error_suggests_closest_match(campaign_workspace):
    assert "Closest matches: beach" in get_error_line(run_command(campaign_workspace, "recommend", "--tag", "beech"))


def test_unknown_where_column_error_lists_columns(campaign_workspace):
    with pytest.raises(NotFoundError, match="user_marketing_consent"):
        campaign_workspace.recommend_for(filters=Filters(where={"mood": "good"}))


def test_single_user_request_rejects_max_share(campaign_workspace):
    with pytest.raises(BadInputError, match="--max-share requires"):
        campaign_workspace.recommend("G00001", max_share=0.5)


def test_visit_outside_catalog_affects_ranking_by_location(campaign_workspace):
    osaka_list, valparaiso_list = (
        campaign_workspace.recommend_for([name], k=70)["destination"].tolist() for name in ("Osaka", "Valparaiso")
    )
    assert osaka_list.index("Kyoto") < valparaiso_list.index("Kyoto") - 5
    assert "Osaka" not in osaka_list


def test_similar_destinations_share_tags(campaign_workspace):
    neighbours = campaign_workspace.similar("Faro", 5)
    tags = campaign_workspace.export("destinations").set_index("destination_id")["destination_tags"]
    assert set(tags[neighbours["destination_id"]]) == {"beach;sun"}
    assert neighbours["reason"].str.startswith("Both have the tags beach, sun").all()


def test_audience_of_unbooked_destination_matches_tags(campaign_workspace, next_month, sqlite_workspace):
    sqlite_workspace.load(campaign_workspace.export())
    unbooked_destination = pd.DataFrame({"destination": ["Sarande"], "tags": ["beach;sun"]})
    sqlite_workspace.load(generate_destinations(), unbooked_destination, kind="destinations")
    sqlite_workspace.train(Settings(epochs=15))
    audience, bookings = sqlite_workspace.audience("Sarande", 30, when=next_month), sqlite_workspace.export()
    beach_fractions = (bookings["destination_tags"] == "beach;sun").groupby(bookings["user_id"]).mean()
    assert beach_fractions[audience["user_id"]].mean() > 2 * beach_fractions.mean()
    assert audience["rank"].tolist() == list(range(1, 31))
    assert audience["reason"].str.contains(r"\d+ trips?,").all()


def test_audience_excludes_ineligible_users(campaign_workspace):
    user_ids = campaign_workspace.audience("Faro", 50, filters=Filters(where={"marketing_consent": "yes"}))["user_id"]
    assert not (user_ids.str[1:].astype(int) % 5 == 4).any()  # Every fifth demo user has no consent.
    bookings = campaign_workspace.export()
    assert not bookings[bookings["user_id"].isin(user_ids)]["destination"].eq("Faro").any()

"""Departures, judgements, the Destinations page and the Campaign page, on a Neo4j workspace with a catalog."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.dashboard.support import (
    click_button,
    click_text,
    download_csv,
    expect_recommendations,
    expect_text,
    get_recommendation_rows,
    navigate_to,
    select_option,
    submit_text,
    wait_for_script,
)
from tests.support import FAST_SETTINGS
from travelrec.data import demo


@pytest.fixture
def catalog_workspace(neo4j_workspace):
    bookings = demo.generate_bookings(150)
    consents = demo.generate_consents()
    neo4j_workspace.load(consents[consents["user_id"].isin(bookings["user_id"])], kind="users")
    neo4j_workspace.load(demo.generate_destinations(), kind="destinations")
    neo4j_workspace.load(demo.generate_catalog(), kind="catalog")
    neo4j_workspace.load(bookings)
    neo4j_workspace.train(FAST_SETTINGS)
    return neo4j_workspace


def test_catalog_pages_end_to_end_on_neo4j(page, start_dashboard, catalog_workspace):
    page.goto(start_dashboard(catalog_workspace))
    check_recommendation_list(page, catalog_workspace)
    check_review_flow(page, catalog_workspace)
    check_destination_page(page, catalog_workspace)
    check_campaign_download(page, catalog_workspace)


def check_recommendation_list(page, catalog_workspace):
    expected = catalog_workspace.recommend("G00000")
    top_row = expected.iloc[0]
    start_date = pd.Timestamp(top_row["start_date"])
    departure_pattern = (
        rf"{top_row['price']:,.0f} USD for 2 · 7 nights.*{start_date.day} {start_date:%b %Y} · {top_row['product_id']}"
    )
    expect(get_recommendation_rows(page).first).to_contain_text(re.compile(departure_pattern))
    wait_for_script(page)
    page.get_by_role("button", name="thumb_down").first.dblclick()
    expect(page.locator(".st-key-offer-1 [class*=st-key-selected-down-]")).to_have_count(1)
    assert catalog_workspace.queries.read_feedback("G00000", "judgements")["destination"].tolist() == [
        top_row["destination"]
    ]
    assert catalog_workspace.export("feedback").empty
    expect_recommendations(page, expected)


def check_review_flow(page, catalog_workspace):
    click_button(page, "Review")
    expect_text(page, "Traveller 1 of 20")
    click_button(page, "Next")
    expect_text(page, "Traveller 2 of 20")
    page.reload()
    expect_text(page, "Traveller 2 of 20")
    click_button(page, "thumb_up")
    expect(page.locator("[class*=st-key-selected-up-]")).to_have_count(1)
    navigate_to(page, "Quality")
    expect_text(page, re.compile(r"1 up and 1 down, on the lists of \d travellers?: 50% up"))
    assert not catalog_workspace.model_is_stale()
    navigate_to(page, "Travellers")
    click_button(page, "thumb_up")
    expect(page.locator("[class*=st-key-selected-up-]")).to_have_count(0)
    assert catalog_workspace.queries.count_judgements() == (0, 1, 1)


def check_destination_page(page, catalog_workspace):
    navigate_to(page, "Destinations")
    submit_text(page, "Destination", "krakow")
    visits = catalog_workspace.export().query(
        "destination == 'Kraków' and status != 'cancelled' and status != 'Cancelled'"
    )
    expect(page.locator(".who")).to_contain_text(f"KrakówPoland · booked by {visits['user_id'].nunique()} travellers")
    expect(page.locator(".similar b")).to_have_text(catalog_workspace.similar("Kraków")["destination"].tolist())
    audience = catalog_workspace.audience("Kraków")
    expect(page.locator(".audience b")).to_have_text(audience["user_name"].tolist())
    assert download_csv(page)["user_id"].tolist() == audience["user_id"].tolist()


def check_campaign_download(page, catalog_workspace):
    navigate_to(page, "Campaign")
    expect_text(page, "Include travellers without consent")
    expect(page.locator(".chip")).to_have_count(0)
    select_option(page, "When", "July")
    submit_text(page, "Any place in at most", "10")
    click_button(page, "Make the campaign")
    expect_text(page, "The spread")
    catalog_workspace.feedback("G00001", "Oslo", "yes")
    page.reload()
    expect_text(page, "has changed since this campaign was made")
    campaign = download_csv(page)
    users = catalog_workspace.export("users")
    assert set(campaign["user_id"]) <= set(users["user_id"][users["user_marketing_consent"] == "yes"])
    assert campaign["start_date"].str.contains("-07-").all()
    assert len(campaign) == 3 * campaign["user_id"].nunique() > 200
    assert campaign["destination"].value_counts().max() <= 0.1 * campaign["user_id"].nunique()
    click_text(page, "Include travellers without consent")
    expect_text(page, "This includes travellers who have not consented")

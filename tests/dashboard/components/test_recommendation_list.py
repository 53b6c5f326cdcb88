"""Judgements, feedback, consent and catalog filtering in lists, and downloads after the data has changed."""

import os
import shutil
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from benchmarks.browser import run_server
from benchmarks.measure import find_free_port
from tests.dashboard.support import (
    click_button,
    click_text,
    download_csv,
    expect_recommendations,
    expect_text,
    get_recommendation_rows,
    wait_for_script,
)
from tests.support import FAST_SETTINGS, parse_csv
from travelrec import Workspace

USER_IDS = ["u0", "u1", "u2", "u3", "u4"]
CONSENTING_IDS = {"u0", "u1", "u2", "u3"}
CATALOG_DESTINATIONS = {"Rome", "Oslo", "Vienna"}
CAMPAIGN_PATH = "campaign?share=100"
AUDIENCE_PATH = "destinations?place=Rome"
CONSENT_WARNING = "This includes travellers who have not consented"
# On SIGUSR1 the server's time zone moves from UTC-12 to UTC+12, which advances its date by exactly one day.
ADVANCE_DATE_SCRIPT = """
import os, pathlib, signal, time

def advance_date(*_):
    os.environ["TZ"] = "EAST-12"
    time.tzset()
    pathlib.Path(__file__).with_name("advanced").touch()

signal.signal(signal.SIGUSR1, advance_date)
"""


def load_departure(workspace, destination, days_ahead=60, status="On sale", currency="GBP"):
    """Load a departure to `destination` that starts `days_ahead` days after the current date in UTC-12."""
    start_date = (datetime.now(UTC) + timedelta(days=days_ahead, hours=-12)).date()
    header = "destination,start_date,duration,total_cost,currency,status"
    workspace.load(parse_csv(f"{header}\n{destination},{start_date},7,700,{currency},{status}"), kind="catalog")


@pytest.fixture(scope="module")
def template_home(tmp_path_factory):
    """A trained workspace directory. `USER_IDS` have visited only Paris, and Lima is booked but not in the catalog."""
    bookings = [f"{user_id},Name of {user_id},Paris,2024-05-01,7,500,GBP" for user_id in USER_IDS]
    bookings += [
        f"other,Other,{name},2024-0{month}-01,7,500,GBP"
        for month, name in enumerate([*sorted(CATALOG_DESTINATIONS), "Lima"], 1)
    ]
    header = "user_id,user_name,destination,start_date,duration,total_cost,currency"
    consents = [f"{user_id},{'yes' if user_id in CONSENTING_IDS else 'no'}" for user_id in USER_IDS]
    with Workspace(tmp_path_factory.mktemp("template") / "home") as workspace:
        workspace.load(parse_csv("\n".join([header, *bookings])))
        workspace.load(parse_csv("\n".join(["user_id,marketing_consent", *consents])), kind="users")
        for destination in CATALOG_DESTINATIONS:
            load_departure(workspace, destination)
        workspace.train(FAST_SETTINGS)
    return workspace.home


@pytest.fixture
def workspace(template_home, tmp_path):
    """A writable copy of `template_home`."""
    with Workspace(shutil.copytree(template_home, tmp_path / "home")) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def read_only_url(template_home, tmp_path_factory):
    """The URL of a dashboard for a copy of `template_home`, shared by the tests that write nothing."""
    home = shutil.copytree(template_home, tmp_path_factory.mktemp("read-only") / "home")
    with Workspace(home) as workspace, run_server(workspace, find_free_port()) as (url, _):
        yield url


def open_campaign(page, url):
    page.goto(url)
    click_button(page, "Make the campaign")
    expect_text(page, "The spread")


def download_pairs(page):
    """Download the CSV of `page` and return its (user_id, destination) pairs."""
    return set(download_csv(page)[["user_id", "destination"]].itertuples(index=False, name=None))


def build_pairs(user_ids, destinations):
    return {(user_id, destination) for user_id in user_ids for destination in destinations}


def test_judgement_button_changes_only_judgement(page, start_dashboard, workspace):
    expected = workspace.recommend("u0")
    page.goto(f"{start_dashboard(workspace)}/?user=u0")
    selected_buttons = page.locator("[class*=st-key-selected-]")
    for button_name, expected_icons, expected_counts in (
        ("thumb_down", ["thumb_down"], (0, 1, 1)),
        ("thumb_up", ["thumb_up"], (1, 0, 1)),
        ("thumb_up", [], (0, 0, 0)),
    ):
        click_button(page, button_name)
        expect(selected_buttons).to_have_text(expected_icons)
        expect_recommendations(page, expected)
        assert workspace.queries.count_judgements() == expected_counts
        assert workspace.recommend("u0").equals(expected)
        assert workspace.export("feedback").empty


def test_user_feedback_can_be_cleared(page, start_dashboard, workspace):
    workspace.feedback("u0", "Rome", "no")
    page.goto(f"{start_dashboard(workspace)}/?user=u0")
    expect(page.locator(".st-key-feedback .row")).to_have_text(["Rome ItalyNot interested"])
    expect(get_recommendation_rows(page)).to_have_count(2)
    click_button(page, "Clear")
    expect(get_recommendation_rows(page)).to_have_count(3)
    assert workspace.export("feedback").empty


def test_include_unlisted_adds_trips_outside_catalog(page, read_only_url):
    page.goto(f"{read_only_url}/?user=u0")
    expect(get_recommendation_rows(page)).to_have_count(3)
    click_button(page, "Filters")
    click_text(page, "Include trips outside my catalog")
    expect(page).to_have_url(f"{read_only_url}/?user=u0&include-unlisted=1")
    expect(get_recommendation_rows(page).filter(has_text="not in your catalog").locator("b")).to_have_text(["Lima"])
    expect(page.locator(".chip")).to_have_text(["Also trips outside my catalog"])


def test_missing_exchange_rate_is_shown(page, start_dashboard, workspace):
    load_departure(workspace, "Rome", days_ahead=90, currency="EUR")
    url = start_dashboard(workspace)
    for path in ("?user=u0", "try?", AUDIENCE_PATH):
        page.goto(f"{url}/{path}&budget=500")
        expect_text(page, "There is no exchange rate for EUR")
    open_campaign(page, f"{url}/{CAMPAIGN_PATH}&budget=500")
    expect_text(page, "There is no exchange rate for EUR")


def test_unreachable_max_share_is_reported(page, read_only_url):
    page.goto(f"{read_only_url}/campaign?share=10")
    click_button(page, "Make the campaign")
    expect_text(page, "The campaign failed. max_share 0.1 cannot be met")
    expect(page.get_by_role("button", name="Download CSV")).to_have_count(0)


def test_audience_includes_users_without_consent_only_on_request(page, read_only_url):
    warning = page.get_by_text(CONSENT_WARNING)
    page.goto(f"{read_only_url}/{AUDIENCE_PATH}&ignore-consent=0")
    assert download_pairs(page) == build_pairs(CONSENTING_IDS, ["Rome"])
    expect(warning).to_have_count(0)
    click_text(page, "Include travellers without consent")
    expect(page).to_have_url(f"{read_only_url}/{AUDIENCE_PATH}&ignore-consent=1")
    expect(warning).to_be_visible()
    expect(page.locator(".audience .row")).to_have_count(5)
    assert download_pairs(page) == build_pairs(USER_IDS, ["Rome"])


def test_campaign_includes_users_without_consent_only_on_request(page, read_only_url):
    warning = page.get_by_text(CONSENT_WARNING)
    open_campaign(page, f"{read_only_url}/{CAMPAIGN_PATH}")
    assert download_pairs(page) == build_pairs(CONSENTING_IDS, CATALOG_DESTINATIONS)
    click_text(page, "Include travellers without consent")
    expect(warning).to_be_visible()
    click_button(page, "Make the campaign")
    expect_text(page, "The spread")
    assert download_pairs(page) == build_pairs(USER_IDS, CATALOG_DESTINATIONS)


@pytest.mark.parametrize("is_campaign", [True, False], ids=["campaign", "audience"])
def test_download_reflects_changes_since_last_rerun(page, start_dashboard, workspace, is_campaign):
    if is_campaign:
        open_campaign(page, f"{start_dashboard(workspace)}/{CAMPAIGN_PATH}")
    else:
        page.goto(f"{start_dashboard(workspace)}/{AUDIENCE_PATH}")
    destinations = CATALOG_DESTINATIONS if is_campaign else {"Rome"}
    assert download_pairs(page) == build_pairs(CONSENTING_IDS, destinations)
    workspace.load(parse_csv("user_id,marketing_consent\nu0,no"), kind="users")
    assert download_pairs(page) == build_pairs(["u1", "u2", "u3"], destinations)
    workspace.forget("u1")
    assert download_pairs(page) == build_pairs(["u2", "u3"], destinations)
    workspace.feedback("u2", "Italy", "no")
    assert download_pairs(page) == build_pairs(["u2", "u3"], destinations) - {("u2", "Rome")}
    load_departure(workspace, "Rome", status="Sold out")
    assert download_pairs(page) == build_pairs(["u2", "u3"], destinations - {"Rome"})


def test_download_omits_expired_departures(page, workspace, tmp_path, monkeypatch):
    load_departure(workspace, "Lima", days_ahead=0)
    (tmp_path / "sitecustomize.py").write_text(ADVANCE_DATE_SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TZ", "WEST+12")
    with run_server(workspace, find_free_port()) as (url, process_id), page.context.new_page() as audience_page:
        open_campaign(page, f"{url}/{CAMPAIGN_PATH}&k=4")
        audience_page.goto(f"{url}/destinations?place=Lima")
        assert download_pairs(page) == build_pairs(CONSENTING_IDS, [*CATALOG_DESTINATIONS, "Lima"])
        assert download_pairs(audience_page) == build_pairs(CONSENTING_IDS, ["Lima"])
        os.kill(process_id, signal.SIGUSR1)
        deadline = time.monotonic() + 30
        while not (tmp_path / "advanced").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert download_pairs(page) == build_pairs(CONSENTING_IDS, CATALOG_DESTINATIONS)
        assert download_pairs(audience_page) == set()


def test_erased_user_leaves_no_copy_after_rerun(page, start_dashboard, workspace, tmp_path, monkeypatch):
    temporary_directory = tmp_path / "server-tmp"
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    open_campaign(page, f"{start_dashboard(workspace)}/{CAMPAIGN_PATH}")
    expect(page.get_by_test_id("stDataFrame")).to_contain_text("Name of u0")
    workspace.forget("u0")
    click_button(page, "Dismiss")
    expect_text(page, "Make the campaign again to see them")
    wait_for_script(page)
    assert "Name of u0" not in page.content()
    assert [path for path in temporary_directory.rglob("*") if path.is_file()] == []

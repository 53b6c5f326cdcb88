"""Background jobs, model status notices and store outages."""

import re

import pandas as pd
from playwright.sync_api import expect

from benchmarks.measure import find_free_port
from tests.dashboard.support import (
    click_button,
    expect_text,
    get_recommendation_rows,
    navigate_to,
    upload_file,
    wait_for_script,
)
from tests.support import TRAVELLERS_CSV, generate_clustered_bookings, load_text, write_file
from travelrec import Workspace


def test_jobs_survive_browser_navigation_on_neo4j(page, start_dashboard, neo4j_workspace, tmp_path):
    url = start_dashboard(neo4j_workspace)
    page.goto(url)
    page.get_by_text("Go to the Data page").click()
    upload_file(page, write_file(tmp_path, TRAVELLERS_CSV))
    expect(page.locator(".report")).to_contain_text("Dry run, nothing stored: 9 new bookings")
    assert neo4j_workspace.status()["bookings"] == 0
    with neo4j_workspace.directory.acquire_lock():  # Blocks the load job.
        wait_for_script(page)
        page.get_by_role("button", name="Load and train").dblclick()
        expect_text(page, "Loading: Waiting for another")
        page.reload()
        navigate_to(page, "Quality")
        expect_text(page, "Loading: Waiting for another")
    expect_text(page, re.compile("Loaded 9 new bookings, 0 updated, 0 unchanged.*Trained lightgcn"))

    click_button(page, "Evaluate now")
    expect_text(page, re.compile("Evaluating: |The evaluation is done"))
    page.goto(url)
    expect(get_recommendation_rows(page).first).to_be_visible()
    expect_text(page, "The evaluation is done")
    navigate_to(page, "Quality")
    expect_text(page, "Too little data to tell")
    click_button(page, "Dismiss")
    expect(page.locator(".st-key-work")).to_have_count(0)


def test_notices_track_model_status(page, start_dashboard, sqlite_workspace):
    bookings, targets = generate_clustered_bookings()
    sqlite_workspace.load(bookings)
    page.goto(f"{start_dashboard(sqlite_workspace)}/data")
    expect_text(page, "There is no model yet")
    click_button(page, "Train now")
    expect_text(page, "was trained on all these bookings")
    sqlite_workspace.load(pd.DataFrame(targets.items(), columns=bookings.columns))
    page.reload()
    expect_text(page, "The model is older than the data")

    navigate_to(page, "Quality")
    click_button(page, "Evaluate now")
    expect_text(page, "The model in use is older than the one evaluated")
    expect_text(
        page, f"Judged on 120 bookings that arrived after training. {sqlite_workspace.evaluate(live=True).sentence}"
    )
    expect(page.locator(".notice.good b")).to_have_count(0)
    click_button(page, "Train again")
    expect_text(page, "The figures are for the data and settings of the model in use")

    sqlite_workspace.directory.model_path.write_bytes(b"corrupt")
    navigate_to(page, "Data")
    expect_text(page, "The model is corrupt")
    click_button(page, "Train now")
    expect_text(page, "was trained on all these bookings")


def test_point_tooltip_shows_value_not_interval_bound(page, demo_url, demo):
    page.goto(f"{demo_url}/quality")
    expect(page.get_by_test_id("stVegaLiteChart").locator("svg.marks")).to_have_count(5)
    chart = page.get_by_test_id("stVegaLiteChart").filter(has_text="Bookings that the model had seen")
    chart.locator(".mark-symbol.role-mark path").first.hover(force=True)
    tooltip = page.locator("#vg-tooltip-element")
    expect(tooltip).to_contain_text("95% interval")
    model, value, lower_bound, *_ = tooltip.locator("td.value").all_inner_texts()
    rows = [row for row in demo.queries.load_last_evaluation().by_history if row["model"] == model]
    assert (value, lower_bound) in [(f"{row['value']:.3f}", f"{row['low']:.3f}") for row in rows]


def test_unreachable_store_shows_connection_error(page, start_dashboard, tmp_path):
    page.goto(start_dashboard(Workspace(tmp_path, f"bolt://127.0.0.1:{find_free_port()}")))
    expect_text(page, "the connection was refused. Start the server, or check the URI.")


def test_neo4j_outage_fails_running_job(page, start_dashboard, neo4j_workspace, tmp_path, neo4j_proxy):
    with Workspace(neo4j_workspace.home, neo4j_proxy.uri) as proxied_workspace:
        load_text(proxied_workspace, TRAVELLERS_CSV)
        url = start_dashboard(proxied_workspace)
    page.goto(f"{url}/data")
    click_button(page, "Train now")
    expect_text(page, "was trained on all these bookings")

    def check_failure_on_outage(button_name, title):
        with neo4j_workspace.directory.acquire_lock():
            click_button(page, button_name)
            expect_text(page, f"{title}: Waiting for another")
            neo4j_proxy.close_sockets()
        expect(page.locator(".st-key-work")).to_contain_text(f"{title} failed. Neo4j at")
        neo4j_proxy.start_listening()
        page.reload()

    upload_file(page, write_file(tmp_path, "user_id,destination\nz,Lima\n"))
    check_failure_on_outage("Load and train", "Loading")
    expect(page.get_by_test_id("stMetric").filter(has_text="Bookings")).to_contain_text("9")
    navigate_to(page, "Quality")
    check_failure_on_outage("Evaluate now", "Evaluating")
    expect_text(page, "Not evaluated yet")

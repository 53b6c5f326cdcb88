"""Settings and confirmation of training jobs started from the dashboard."""

import re
from dataclasses import replace

from playwright.sync_api import expect

from tests.dashboard.support import click_button, expect_text, navigate_to
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text


def test_as_of_applies_to_one_training_only(page, start_dashboard, sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    sqlite_workspace.train(replace(FAST_SETTINGS, as_of="2023-12-01"))
    page.goto(f"{start_dashboard(sqlite_workspace)}/?user=Ken Mori")
    expect(page.locator(".upcoming b")).to_have_text(["London"])
    navigate_to(page, "Data")
    click_button(page, "Train again")
    expect_text(page, "Trained lightgcn")
    assert sqlite_workspace.model().settings == FAST_SETTINGS
    navigate_to(page, "Travellers")
    expect(page.locator(".history b")).to_have_text(["London", "Tokyo"])


def test_training_below_min_booking_fraction_requires_confirmation(page, start_dashboard, sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    original_name = sqlite_workspace.train(FAST_SETTINGS).name
    load_text(sqlite_workspace, "user_id,destination\nz,Lima\nz,Rome\n", replace=True, yes=True)
    page.goto(f"{start_dashboard(sqlite_workspace)}/data")
    click_button(page, "Train again")
    expect_text(page, re.compile("Training needs your confirmation. The store has 2 bookings.*under half of the 9"))
    assert "--yes" not in page.get_by_test_id("stMain").inner_text()
    assert sqlite_workspace.model().name == original_name
    click_button(page, "Train anyway")
    expect_text(page, "Trained lightgcn")
    assert sqlite_workspace.model().booking_count == 2

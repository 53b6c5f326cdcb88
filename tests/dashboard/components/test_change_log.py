"""The Data page's change log and its undo buttons."""

import re

from playwright.sync_api import expect

from tests.dashboard.support import click_button, expect_text, wait_for_script
from tests.support import load_text


def load_booking(workspace, user_id, destination):
    """Load one booking and return the id of that change."""
    load_text(workspace, f"user_id,destination\n{user_id},{destination}\n")
    return get_last_change_id(workspace)


def get_last_change_id(workspace):
    return workspace.changes()["id"].iloc[0]


def list_bookings(workspace):
    return sorted(workspace.export()[["user_id", "destination"]].itertuples(index=False, name=None))


def undo_listed_change(page, change_id):
    wait_for_script(page)
    page.locator(f".st-key-change-{change_id}").get_by_role("button", name="Undo").click()
    expect(page.locator(f".st-key-change-{change_id} .tag")).to_have_text("undone")


def test_undo_of_last_load_keeps_later_changes(page, start_dashboard, any_workspace):
    load_booking(any_workspace, "a", "Rome")
    load_id = load_booking(any_workspace, "b", "Lima")
    any_workspace.judge("a", "Oslo", "up")
    any_workspace.post([{"user_id": "a", "destination": "Paris"}])
    page.goto(f"{start_dashboard(any_workspace)}/data")
    expect(page.locator(".st-key-changes b")).to_have_text(["Post", "Thumb", "Load", "Load"])
    click_button(page, "Undo the last load")
    expect(page.locator(f".st-key-change-{load_id} .tag")).to_have_text("undone")
    assert list_bookings(any_workspace) == [("a", "Paris"), ("a", "Rome")]
    assert any_workspace.queries.count_judgements() == (1, 0, 1)


def test_any_listed_change_can_be_undone(page, start_dashboard, sqlite_workspace):
    load_booking(sqlite_workspace, "a", "Rome")
    sqlite_workspace.post([{"user_id": "a", "destination": "Paris"}])
    post_id = get_last_change_id(sqlite_workspace)
    load_booking(sqlite_workspace, "b", "Lima")
    page.goto(f"{start_dashboard(sqlite_workspace)}/data")
    undo_listed_change(page, post_id)
    assert list_bookings(sqlite_workspace) == [("a", "Rome"), ("b", "Lima")]
    undo_listed_change(page, get_last_change_id(sqlite_workspace))
    assert list_bookings(sqlite_workspace) == [("a", "Paris"), ("a", "Rome"), ("b", "Lima")]


def test_undo_button_targets_rendered_load(page, start_dashboard, sqlite_workspace):
    load_id = load_booking(sqlite_workspace, "a", "Rome")
    page.goto(f"{start_dashboard(sqlite_workspace)}/data")
    expect_text(page, f"That is change {load_id}.")
    wait_for_script(page)
    load_booking(sqlite_workspace, "b", "Lima")
    click_button(page, "Undo the last load")
    expect_text(page, "The store now has 1 booking.")
    assert list_bookings(sqlite_workspace) == [("b", "Lima")]


def test_loads_stay_listed_beyond_small_change_limit(page, start_dashboard, sqlite_workspace):
    load_booking(sqlite_workspace, "a", "Rome")
    for index in range(35):
        sqlite_workspace.post([{"user_id": f"u{index}", "destination": "Paris"}])
    page.goto(f"{start_dashboard(sqlite_workspace)}/data")
    expected = [re.compile(f"Post.*traveller u{index}$") for index in range(34, 4, -1)]
    expect(page.locator(".st-key-changes .row")).to_have_text([*expected, re.compile("Load bookings.csv")])
    expect_text(page, "Of 35 posts, feedback entries and thumbs, the latest 30 are listed")

"""The upload form: column mapping, format options and confirmations."""

import re

from playwright.sync_api import expect

from tests.dashboard.support import (
    click_button,
    click_text,
    download_csv,
    expect_text,
    select_option,
    submit_text,
    upload_file,
)
from tests.support import TRAVELLERS_CSV, load_text, write_file
from travelrec import Workspace

AMBIGUOUS_CSV = """\
Wer;Reiseziel;Anreise;Preis;Status
anna;Wien;03.04.2024;1.200;Zorbed
bert;Springfield;01.02.2024;2.500;Confirmed
cleo;;05.06.2024;800;Confirmed
"""


def test_upload_workflow_end_to_end(page, start_dashboard, sqlite_workspace, tmp_path):
    page.goto(f"{start_dashboard(sqlite_workspace)}/data")
    check_catalog_upload(page, tmp_path)
    check_ambiguous_file_upload(page, sqlite_workspace, tmp_path)
    check_replacement_undo(page, sqlite_workspace, tmp_path)


def check_catalog_upload(page, tmp_path):
    upload_file(page, write_file(tmp_path, "destination,price\nRome,100\nOslo,200\n", "offers.csv"))
    expect_text(page, "has no column for the user")
    page.get_by_role("combobox", name="The rows are").click()
    page.get_by_role("option", name="A catalog").click()
    click_button(page, re.compile("^Load$"))
    expect_text(page, re.compile("Loaded 2 new departures.*Add bookings to train"))
    expect(page.get_by_text("Dry run")).to_have_count(0)


def check_ambiguous_file_upload(page, sqlite_workspace, tmp_path):
    upload_file(page, write_file(tmp_path, AMBIGUOUS_CSV))
    expect(page.locator(".st-key-beside-column-0")).to_contain_text("Weranna · bert · cleo")
    select_option(page, "Meaning of column 1", "Traveller id")
    select_option(page, "Dates are written", "Day first, as")
    select_option(page, "The decimal mark is", "A comma")
    assert "--" not in page.get_by_test_id("stMain").inner_text()
    select_option(page, "Meaning of status 1", "Only interest")
    expect(page.locator(".st-key-beside-place-0")).to_contain_text("Springfield")
    submit_text(page, "Meaning of place 1", "Salzburg, Austria")
    expect(page.locator(".report").first).to_contain_text(
        re.compile("2 new bookings.*Salzburg, Austria ← Springfield", re.S)
    )
    click_button(page, "Load and train")
    expect_text(page, "Trained lightgcn")
    assert "--" not in page.get_by_test_id("stMain").inner_text()
    exported_bookings = download_csv(page)
    assert exported_bookings[["user_id", "destination", "start_date"]].to_numpy().tolist() == [
        ["anna", "Vienna", "2024-04-03"],
        ["bert", "Salzburg", "2024-02-01"],
    ]
    assert sqlite_workspace.history("anna")[["accommodation_cost", "interest"]].to_numpy().tolist() == [[1200, True]]
    assert download_csv(page, "Download the rows set aside")["Wer"].tolist() == ["cleo"]


def check_replacement_undo(page, sqlite_workspace, tmp_path):
    upload_file(page, write_file(tmp_path, "user_id,destination\nz,Lima\n"))
    click_text(page, "Replace what is stored")
    expect_text(page, "Yes, replace: remove 2, change 0, add 1 and keep 0")
    expect(page.get_by_role("button", name="Load and train")).to_be_disabled()
    click_text(page, "Yes, replace")
    click_button(page, "Load and train")
    expect_text(page, re.compile("2 removed. Trained"))
    click_button(page, "Undo the last load")
    expect_text(page, "The store now has 2 bookings")
    assert sqlite_workspace.export()["user_id"].tolist() == ["anna", "bert"]


def test_dry_run_applies_user_overrides(page, start_dashboard, sqlite_workspace, tmp_path):
    page.goto(f"{start_dashboard(sqlite_workspace)}/data")
    rows = "".join(f"u{index},Malmö,great{index}\n" for index in range(5))
    upload_file(page, write_file(tmp_path, f"user_id,destination,rating\n{rows}", encoding="cp1252"))
    expect_text(page, "matches rating, but has invalid values")
    click_text(page, "More ways to read it")
    submit_text(page, "The encoding is", "utf-8")
    expect_text(page, "cannot be decoded")
    select_option(page, "The encoding is", "windows-1252")
    click_text(page, "are right as they are chosen")
    expect(page.locator(".report")).to_contain_text(re.compile("5 new bookings.*Not used: rating.*Malmö", re.S))


def test_load_into_foreign_neo4j_graph_requires_confirmation(page, start_dashboard, neo4j_workspace, tmp_path):
    load_text(neo4j_workspace, TRAVELLERS_CSV)
    page.goto(f"{start_dashboard(Workspace(tmp_path / 'second', neo4j_workspace.uri))}/data")
    upload_file(page, write_file(tmp_path, "user_id,destination\nz,Lima\n"))
    expect_text(page, re.compile(r"has \d users from another workspace"))
    expect(page.get_by_role("button", name="Load and train")).to_have_count(0)
    click_text(page, "This is intended, so load the file anyway")
    click_button(page, "Load and train")
    expect_text(page, re.compile("Loaded 1 new booking.*Trained lightgcn"))
    assert neo4j_workspace.status()["bookings"] == 10

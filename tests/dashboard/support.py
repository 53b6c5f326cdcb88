"""Playwright helpers for dashboard pages. Each interaction first waits for the Streamlit script to finish."""

import io

import pandas as pd
from playwright.sync_api import expect


def get_recommendation_rows(page):
    return page.locator(".st-key-offers .row")


def expect_recommendations(page, expected):
    """Assert that `page` lists the `destination` column of `expected`, in order."""
    expect(get_recommendation_rows(page).locator("b")).to_have_text(expected["destination"].tolist())


def expect_text(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def wait_for_script(page):
    """Wait until the Streamlit script of `page` is not running."""
    page.wait_for_timeout(200)
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def submit_text(page, label, text):
    """Type `text` into the input with `label` and press Enter."""
    wait_for_script(page)
    field = page.get_by_role("combobox", name=label).or_(page.get_by_role("spinbutton", name=label))
    field = field.or_(page.get_by_role("textbox", name=label))
    field.fill(text)
    field.press("Enter")


def select_option(page, label, option):
    wait_for_script(page)
    field = page.get_by_role("combobox", name=label)
    field.click()
    field.fill(option[:6])
    page.get_by_role("option", name=option).last.click()


def click_button(page, name):
    wait_for_script(page)
    page.get_by_role("button", name=name).first.click()


def click_text(page, text):
    wait_for_script(page)
    page.get_by_text(text).click()


def navigate_to(page, title):
    """Click the navigation link of the page with `title`."""
    wait_for_script(page)
    page.get_by_role("link", name=title, exact=True).click()


def upload_file(page, path):
    wait_for_script(page)
    page.locator("input[type=file]").set_input_files(path)


def download_csv(page, button_name="Download CSV"):
    """Click `button_name` and return the downloaded CSV as a DataFrame of strings."""
    with page.expect_download() as download_info:
        click_button(page, button_name)
    return pd.read_csv(io.BytesIO(download_info.value.path().read_bytes()), dtype="str")

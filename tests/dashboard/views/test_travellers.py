"""The Travellers and "Try a traveller" pages: search, filters, layout and escaping."""

import re

import pandas as pd
from playwright.sync_api import expect

from tests.dashboard.support import (
    click_button,
    click_text,
    expect_recommendations,
    expect_text,
    get_recommendation_rows,
    navigate_to,
    select_option,
    submit_text,
    upload_file,
    wait_for_script,
)
from tests.support import FAST_SETTINGS, load_text, write_file
from travelrec import Filters


def test_default_page_shows_demo_user(page, demo_url, demo):
    page.goto(demo_url)
    expect(page.locator(".who")).to_contain_text("John Smith")
    expect_recommendations(page, demo.recommend("John Smith"))
    last_row = get_recommendation_rows(page).last
    expect(last_row).to_be_in_viewport(ratio=1)  # The stylesheet may be applied after the rows appear.
    history_box, last_row_box = page.locator(".history").bounding_box(), last_row.bounding_box()
    assert history_box["x"] + history_box["width"] < last_row_box["x"]
    assert last_row_box["y"] + last_row_box["height"] <= 900
    expect(page.locator(".history")).to_contain_text(re.compile(r"London.*1 May 2025.*Hotel · Flight.*1,800 USD"))
    expect(page.locator(".returns")).to_contain_text("You have stayed here once")
    expect(page.get_by_test_id("stGraphVizChart")).to_contain_text("Recommendation 1")
    expect(page.locator(".comparison")).to_contain_text("Plain LightGCN")


def test_explanation_dialog_lists_contributions(page, demo_url):
    page.goto(demo_url)
    click_button(page, "Why?")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"What raises its score.*\d+%.*Paths through", re.S))


def test_jump_menu_selects_user_in_category(page, demo_url):
    page.goto(demo_url)
    for category, expected_text in (("No history", "No bookings yet"), ("A hit", re.compile(r"^ranked (\d|10)$"))):
        click_button(page, "Jump to")
        page.get_by_role("menuitem", name=category).click()
        expect_text(page, expected_text)
        expect(get_recommendation_rows(page)).to_have_count(10)


def test_search_controls_track_displayed_user(page, demo_url, demo):
    page.goto(demo_url)
    for query, user_id in (("g00005", "G00005"), ("Smith John", "G00000")):
        submit_text(page, "Search", query)
        expect(page.locator(".who")).to_contain_text(f"id {user_id}")
    first_id, second_id = demo.search("James")["user_id"][:2]
    matches_box = page.get_by_role("combobox", name="Matches")

    def expect_selected_user(user_id):
        expect(page.locator(".who")).to_contain_text(f"id {user_id}")
        expect(matches_box).to_have_value(re.compile(user_id))

    submit_text(page, "Search", "James")
    expect_selected_user(first_id)
    submit_text(page, "Matches", second_id)
    expect_selected_user(second_id)
    page.go_back()
    expect_selected_user(first_id)
    page.go_forward()
    expect_selected_user(second_id)
    submit_text(page, "Search", "Jam")
    expect_selected_user(demo.search("Jam")["user_id"][0])
    submit_text(page, "Search", "zzz")
    expect_text(page, "No traveller's name or id matches")


def test_next_button_selects_next_user_id(page, demo_url):
    page.goto(f"{demo_url}/?user=G00005")
    click_button(page, "Next")
    expect(page).to_have_url(f"{demo_url}/?user=G00006")


def test_reset_button_recovers_from_unknown_user(page, demo_url):
    page.goto(f"{demo_url}/?user=nobody")
    expect_text(page, "No user has the id or name 'nobody'")
    click_button(page, "Start afresh")
    expect(page.locator(".who")).to_contain_text("John Smith")


def test_filters_persist_in_query_parameters(page, demo_url, demo):
    page.goto(demo_url)
    select_option(page, "When", "July")
    click_button(page, "Filters")
    submit_text(page, "Country", "italy")
    expect(page).to_have_url(f"{demo_url}/?when=2026-07&country=italy")
    expected = demo.recommend("G00000", when="2026-07", filters=Filters(countries="Italy"))
    expect_recommendations(page, expected)
    page.reload()
    expect_recommendations(page, expected)
    expect_text(page, "the country italy leaves")
    navigate_to(page, "Quality")
    expect_text(page, "Better than popularity")
    navigate_to(page, "Travellers")
    expect_recommendations(page, expected)
    expect(page).to_have_url(re.compile("country=italy"))


def test_active_filters_can_be_removed(page, demo_url):
    page.goto(f"{demo_url}/?when=2026-07&country=italy")
    click_button(page, "Filters")
    submit_text(page, "Budget a person and night, in USD", "0")
    expect_text(page, re.compile("The list is empty.*the budget of 0 a night leaves 0"))
    page.locator(".who").click()
    expect(page.locator(".chip")).to_have_text(["At most 0 a night", "Country: italy"])
    click_button(page, "✕")
    expect(page.locator(".chip")).to_have_text(["Country: italy"])
    click_button(page, "Clear all")
    expect(get_recommendation_rows(page)).to_have_count(10)


def test_budget_filter_limits_nightly_cost(page, demo_url, demo):
    page.goto(f"{demo_url}/?budget=120")
    nightly_costs = demo.recommend("G00000", filters=Filters(budget=120), typical_cost=True)["nightly_cost"]
    assert nightly_costs.max() <= 120
    expect(get_recommendation_rows(page).locator(".price")).to_have_text(
        [re.compile(f"{cost:.0f} USD a night") for cost in nightly_costs]
    )


def test_unknown_country_shows_suggestions(page, demo_url):
    page.goto(f"{demo_url}/?country=Itally")
    expect_text(page, "Closest matches: Italy")
    expect(page.locator(".chip")).to_have_text(["Country: Itally"])


def test_adhoc_user_input_persists_across_reload(page, start_dashboard, demo_copy):
    page.goto(f"{start_dashboard(demo_copy)}/try")
    expect_text(page, "For a traveller of whom nothing is known")
    destinations = ["Cancun", "Krakow", "Goa", "Austria"]
    for chip_count, destination in enumerate(destinations, 1):
        submit_text(page, "Has been to", destination)
        expect(page.locator(".chip")).to_have_count(chip_count)
    submit_text(page, "Nationality", "French")
    expected_chips = ["Cancún, Mexico", "Kraków, Poland", "Goa, India", "Austria"]
    expect(page.locator(".chip")).to_have_text(expected_chips)
    expect_recommendations(page, demo_copy.recommend_for(destinations, {"nationality": "France"}))
    load_text(demo_copy, "user_id,destination\nz,Quito\n")
    page.reload()
    expect_text(page, "The model is older than the data")
    expect(page.locator(".chip")).to_have_text(expected_chips)
    submit_text(page, "Nationality", "Klingon")
    expect_text(page, "knows nothing of “Klingon”")


def test_long_history_layout_fits_all_viewport_widths(page, start_dashboard, sqlite_workspace):
    destinations = ["Saint Petersburg", "Salzburg", "Ljubljana", "Bratislava", "Budapest", "Dubrovnik", "Thessaloniki"]
    start_dates = pd.date_range(end="2024-06-01", periods=130, freq="10D")
    rows = [
        f"a,{destinations[index % 4]},{start_date:%F},Guesthouse {index % 5},900"
        for index, start_date in enumerate(start_dates)
    ]
    rows += [
        "a,Salzburg,2099-01-01,Hotel,1",
        *(f"b,{destination},2024-01-0{index + 1},Hotel,500" for index, destination in enumerate(destinations)),
    ]
    load_text(
        sqlite_workspace,
        "\n".join(["user_id,destination,start_date,accommodation,price", *rows]).replace(
            "2099", str(pd.Timestamp.now().year + 1)
        ),
    )
    sqlite_workspace.train(FAST_SETTINGS)
    page.goto(start_dashboard(sqlite_workspace))
    expect(page.locator(".upcoming .row")).to_have_text([re.compile("Salzburg")])
    expect(page.locator(".history .row")).to_have_count(100)
    click_text(page, "Show all 130")
    expect(page.locator(".history .row")).to_have_count(130)

    markers = page.locator(".st-key-pictures .mark-symbol path")
    expect(markers).to_have_count(7)
    y_coordinates = [marker.bounding_box()["y"] for marker in markers.all()]
    assert max(y_coordinates) - min(y_coordinates) > 150  # At world zoom they would span 40 px.
    assert markers.last.get_attribute("fill") == "transparent"  # A visited destination's ring is drawn last.
    for width in (1440, 1024, 683, 375):
        page.set_viewport_size({"width": width, "height": 900})
        wait_for_script(page)
        bounding_box_script = "elements => elements.map(element => element.getBoundingClientRect())"
        label_boxes = page.locator(".stGraphVizChart text").evaluate_all(bounding_box_script)
        assert min(box["height"] for box in label_boxes) >= 12
        cell_boxes = page.locator(".st-key-offers .main, .history .main").evaluate_all(bounding_box_script)
        assert min(box["width"] for box in cell_boxes) >= 170
        assert max(box["right"] for box in cell_boxes) <= width


def test_markup_in_data_is_escaped(page, start_dashboard, sqlite_workspace, tmp_path):
    markdown_image, html_image = "![x](http://localhost:9/a.png)", "<img src=http://localhost:9/b.png>"
    rows = [
        (markdown_image, html_image, markdown_image),
        (html_image, html_image, markdown_image),
        (html_image, markdown_image, html_image),
        (html_image + markdown_image, markdown_image, html_image),
        (html_image + markdown_image, "x\\", html_image),
    ]
    load_text(
        sqlite_workspace,
        "user_id,destination,accommodation,user_name,country,currency,price\n"
        + "".join(",".join([*row, *row, "5\n"]) for row in rows),
    )
    sqlite_workspace.train(FAST_SETTINGS)
    sqlite_workspace.evaluate()
    sqlite_workspace.judge(markdown_image, sqlite_workspace.history(markdown_image)["destination_id"].iloc[0], "up")
    url = start_dashboard(sqlite_workspace)
    page.goto(url)
    expect(page.locator(".who b")).to_have_text(markdown_image)
    expect(page.get_by_test_id("stGraphVizChart")).to_contain_text("<img src")
    click_button(page, "Filters")
    submit_text(page, "Accommodation", html_image)
    page.locator(".who").click()
    expect(page.locator(".chip")).to_have_text([f"Accommodation: {html_image}"])
    click_button(page, "Why?")
    expect_text(page, "What raises its score")
    expected_text_by_path = {
        f"?user={html_image}x&search={markdown_image}x": "No user has",
        f"try?been-to={markdown_image}&country={markdown_image}x": "No trip has the country",
        f"destinations?place={markdown_image}": "Whom to call",
        "data": f"traveller {markdown_image}",
    }
    for path, expected_text in expected_text_by_path.items():
        page.goto(f"{url}/{path}")
        expect_text(page, expected_text)
        wait_for_script(page)
        assert page.locator("img[src*=localhost]").count() == 0
    expect_text(page, "Loaded 5 new")
    upload_file(
        page,
        write_file(
            tmp_path,
            f"user_id,destination,status,{markdown_image}\nq,Rome,{markdown_image},{html_image}\n",
            "![x](y).csv",
        ),
    )
    expect_text(page, "has unknown statuses")
    assert page.locator("img[src*=localhost]").count() == 0

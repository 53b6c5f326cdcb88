"""A refusal applies to every destination inside the refused area. Only the verdicts "yes" and "clear" remove it."""

import pandas as pd
import pytest

from tests.serving.support import ANN_DESTINATIONS, BOOKINGS, format_date, list_destinations, load_csv
from tests.support import parse_csv, recommend_all_users
from travelrec import Settings

DESTINATIONS_WITHOUT_ROME = ANN_DESTINATIONS - {"Rome"}
FEEDBACK_HEADER = "user_id,destination,date,status\n"


@pytest.fixture
def refusal_workspace(trained_workspace):
    """A workspace with a refusal of Rome by the user ann, dated today."""
    trained_workspace.feedback("ann", "Rome", "no")
    return trained_workspace


def list_refusals(workspace) -> list[tuple[str, str]]:
    refusals = workspace.export("feedback").query("status == 'Not interested'")
    return sorted(zip(refusals["user_id"], refusals["destination"], strict=True))


@pytest.mark.parametrize("level", ["destination", "trip"])
def test_country_refusal_excludes_islands(trained_workspace, level):
    assert trained_workspace.feedback("ann", "Spain", "no") == "ann will not be offered Spain."
    assert set(trained_workspace.recommend("ann", level=level)["destination"]) == {"Crete", "Rome"}


def test_country_refusal_excludes_return_visits(trained_workspace):
    trained_workspace.feedback("bo", "Spain", "no")
    assert set(trained_workspace.recommend("bo", include_visited=True)["destination"]) == {"Oslo", "Crete", "Rome"}


def test_country_refusal_excludes_destination_loaded_later(trained_workspace):
    trained_workspace.feedback("ann", "Spain", "no")
    load_csv(trained_workspace, "destination\nIbiza\nFaro\n", "catalog")
    assert list_destinations(trained_workspace) == {"Faro"}


def test_country_refusal_excludes_destination_outside_gazetteer(trained_workspace):
    trained_workspace.feedback("ann", "Spain", "no")
    load_csv(trained_workspace, "destination,country\nPlaya Xyzzy,Spain\nFaro,Portugal\n", "catalog")
    assert list_destinations(trained_workspace) == {"Faro"}


def test_country_refusal_from_file_excludes_islands(trained_workspace):
    load_csv(trained_workspace, FEEDBACK_HEADER + "ann,España,2024-12-20,Not interested\n", "feedback")
    assert list_destinations(trained_workspace) == {"Crete", "Rome"}


def test_region_refusal_does_not_exclude_whole_country(trained_workspace):
    load_csv(trained_workspace, "destination\nEdinburgh\nLondon\n", "catalog")
    trained_workspace.feedback("ann", "Scotland", "no")
    assert list_destinations(trained_workspace) == {"London"}


def test_town_refusal_does_not_exclude_whole_country(trained_workspace):
    trained_workspace.feedback("ann", "Tenerife", "no")
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS - {"Tenerife"}


def test_country_refusal_removes_user_from_audience(trained_workspace):
    trained_workspace.feedback("ann", "Spain", "no")
    assert set(trained_workspace.audience("Tenerife")["user_id"]) == {"cy", "di"}


def test_country_refusal_overrides_interest_in_town(trained_workspace):
    trained_workspace.feedback("ann", "Spain", "no")
    assert trained_workspace.feedback("ann", "Tenerife", "yes").endswith("Their refusal of Spain still covers it.")
    assert list_destinations(trained_workspace) == {"Crete", "Rome"}


@pytest.mark.parametrize(
    ("days_from_today", "status"),
    [(1, "Search"), (-30, "Search"), (1, ""), (None, "Wish list"), (-1, "yes"), (0, "yes"), (None, "yes")],
)
def test_refusal_survives_feedback_row(refusal_workspace, days_from_today, status):
    day = "" if days_from_today is None else format_date(days_from_today)
    load_csv(refusal_workspace, f"{FEEDBACK_HEADER}ann,Rome,{day},{status}\n", "feedback")
    assert list_destinations(refusal_workspace) == DESTINATIONS_WITHOUT_ROME


@pytest.mark.parametrize("refusal_date", ["2024-01-20", ""])
def test_refusal_from_file_overrides_stored_later_search(trained_workspace, refusal_date):
    load_csv(trained_workspace, FEEDBACK_HEADER + "ann,Rome,2024-12-20,Search\n", "feedback")
    load_csv(trained_workspace, f"{FEEDBACK_HEADER}ann,Rome,{refusal_date},no\n", "feedback")
    assert list_destinations(trained_workspace) == DESTINATIONS_WITHOUT_ROME


def test_refusal_survives_posted_quote(refusal_workspace):
    refusal_workspace.post(
        [{"user_id": "ann", "destination": "Rome", "start_date": format_date(30), "status": "Quote"}]
    )
    assert list_destinations(refusal_workspace) == DESTINATIONS_WITHOUT_ROME


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("feedback", "user_id,destination\nann,Crete\n"),
        ("feedback", "user_id,destination\nbo,Crete\n"),
        ("users", "user_id,age\nann,30\n"),
        ("users", "user_id,age\nbo,30\n"),
        ("bookings", BOOKINGS.replace("B1,ann", "B1,bo")),
    ],
    ids=["feedback_with_user", "feedback_without_user", "users_with_user", "users_without_user", "bookings"],
)
def test_refusal_survives_replace(refusal_workspace, kind, text):
    if kind == "users":
        load_csv(refusal_workspace, "user_id,age\nann,29\nbo,29\n", kind)
    load_csv(refusal_workspace, text, kind, replace=True, yes=True)
    assert list_refusals(refusal_workspace) == [("ann", "Rome")]
    assert list_destinations(refusal_workspace) - {"Oslo"} == DESTINATIONS_WITHOUT_ROME


def test_refusal_of_user_without_bookings_survives_users_replace(trained_workspace):
    load_csv(trained_workspace, "user_id,age\neve,30\nbo,30\n", "users")
    trained_workspace.feedback("eve", "Rome", "no")
    load_csv(trained_workspace, "user_id,age\nbo,30\n", "users", replace=True, yes=True)
    assert list_refusals(trained_workspace) == [("eve", "Rome")]


def test_refusal_is_remapped_by_destination_alias(trained_workspace):
    load_csv(trained_workspace, "user_id,destination\nbo,Old Harbour Xyz\ncy,Faro\n")
    trained_workspace.feedback("ann", "Old Harbour Xyz", "no")
    trained_workspace.load(aliases=parse_csv("field,alias,meaning\ndestination,Old Harbour Xyz,Faro\n"))
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS


def test_refusal_is_remapped_by_changed_destination_alias(trained_workspace):
    aliases = parse_csv("field,alias,meaning\ndestination,Old Harbour Xyz,Faro\n")
    load_csv(trained_workspace, "user_id,destination\nbo,Old Harbour Xyz\n", aliases=aliases)
    trained_workspace.feedback("ann", "Old Harbour Xyz", "no")
    trained_workspace.load(aliases=parse_csv("field,alias,meaning\ndestination,Old Harbour Xyz,Porto\n"))
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS


def test_refusal_survives_user_id_change_by_nationality_alias(sqlite_workspace):
    load_csv(sqlite_workspace, "name,nationality,destination\nIda Holm,Viking,Oslo\nBo Berg,Danish,Rome\n")
    sqlite_workspace.feedback("Ida Holm", "Rome", "no")
    sqlite_workspace.load(aliases=parse_csv("field,alias,meaning\nnationality,Viking,Norway\n"))
    assert sqlite_workspace.users("Ida Holm")["user_id"].tolist() == ["ida-holm.norway"]
    assert list_refusals(sqlite_workspace) == [("ida-holm.norway", "Rome")]


@pytest.mark.parametrize("verdict", ["yes", "clear"])
def test_verdict_removes_refusal(refusal_workspace, verdict):
    refusal_workspace.feedback("ann", "Roma", verdict)
    assert list_destinations(refusal_workspace) == ANN_DESTINATIONS


@pytest.mark.parametrize("status", ["yes", "Interested"])
def test_later_explicit_interest_in_file_removes_refusal(trained_workspace, status):
    load_csv(trained_workspace, FEEDBACK_HEADER + "ann,Rome,2024-01-20,no\n", "feedback")
    load_csv(trained_workspace, f"{FEEDBACK_HEADER}ann,Rome,2024-01-21,{status}\n", "feedback")
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS


def test_refusal_shortens_published_list_until_next_publish(any_workspace):
    load_csv(any_workspace, BOOKINGS)
    any_workspace.train(Settings(epochs=2))
    any_workspace.publish(3)
    published_lists = {user_id: any_workspace.published(user_id)["destination"].tolist() for user_id in ("ann", "cy")}
    any_workspace.feedback("ann", published_lists["ann"][0], "no")
    assert any_workspace.published("ann")["destination"].tolist() == published_lists["ann"][1:]
    assert any_workspace.published("cy")["destination"].tolist() == published_lists["cy"]

    any_workspace.publish(3)
    assert set(any_workspace.published("ann")["destination"]) == ANN_DESTINATIONS - {published_lists["ann"][0]}
    assert any_workspace.published("ann")["rank"].tolist() == [1, 2, 3]


def test_country_refusal_from_file_shortens_published_list(trained_workspace):
    trained_workspace.publish()
    load_csv(trained_workspace, FEEDBACK_HEADER + "ann,Spain,,no\n", "feedback")
    assert set(trained_workspace.published("ann")["destination"]) == {"Crete", "Rome"}


@pytest.mark.parametrize("judgement", ["up", "down"])
def test_judgement_does_not_change_lists(trained_workspace, judgement):
    trained_workspace.publish()
    expected_lists, expected_published = recommend_all_users(trained_workspace), trained_workspace.published("ann")
    trained_workspace.judge("ann", "Rome", judgement)
    pd.testing.assert_frame_equal(recommend_all_users(trained_workspace), expected_lists)
    pd.testing.assert_frame_equal(trained_workspace.published("ann"), expected_published)


@pytest.mark.parametrize("judgement", ["up", "down", "clear"])
def test_judgement_does_not_change_feedback_export(refusal_workspace, judgement):
    expected_feedback = refusal_workspace.export("feedback")
    refusal_workspace.judge("ann", "Rome", judgement)
    refusal_workspace.judge("bo", "Crete", judgement)
    pd.testing.assert_frame_equal(refusal_workspace.export("feedback"), expected_feedback)

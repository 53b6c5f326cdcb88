"""`max_share` is enforced on the non-empty lists, and every user's first offer has priority over second offers."""

from collections import Counter

import pytest

from tests.commands import get_error_line, run_command
from tests.serving.support import copy_workspace, load_csv
from tests.support import parse_csv, recommend_all_users
from travelrec import BadInputError, Filters
from travelrec.cli.list_notes import ListNotes

GREEK_TOWNS = ["Athens", "Corfu", "Rhodes", "Kos", "Santorini"]
ITALIAN_TOWNS = ["Milan", "Naples", "Turin", "Venice"]
GREECE_FILTERS = Filters(countries="Greece")


@pytest.fixture(scope="module")
def campaign_directory(trained_directory, tmp_path_factory):
    """The directory of a workspace with 20 users, none of whom has visited any of the catalog's 9 towns."""
    rows = [f"{town},Greece" for town in GREEK_TOWNS] + [f"{town},Italy" for town in ITALIAN_TOWNS]
    with copy_workspace(trained_directory, tmp_path_factory.mktemp("exposure_cap")) as workspace:
        load_csv(workspace, "user_id,age\n" + "".join(f"new{index:02},30\n" for index in range(16)), "users")
        load_csv(workspace, "\n".join(["destination,country", *rows]), "catalog")
    return workspace.home


@pytest.fixture
def campaign_workspace(campaign_directory, tmp_path):
    with copy_workspace(campaign_directory, tmp_path) as workspace:
        yield workspace


def load_refusals(workspace, destinations: list[str], user_count: int):
    """Load a refusal of all `destinations` for each of the first `user_count` users without bookings."""
    rows = [f"new{index:02},{destination},no" for index in range(user_count) for destination in destinations]
    load_csv(workspace, "\n".join(["user_id,destination,status", *rows]), "feedback")


def test_first_offers_have_priority_over_second_offers(campaign_workspace):
    lists = recommend_all_users(campaign_workspace, 3, max_share=0.2, filters=GREECE_FILTERS)
    assert lists["rank"].tolist() == [1] * 20
    assert Counter(lists["destination"]) == dict.fromkeys(GREEK_TOWNS, 4)


def test_second_offers_fill_remaining_capacity(campaign_workspace):
    lists = recommend_all_users(campaign_workspace, 3, max_share=0.3, filters=GREECE_FILTERS)
    assert lists["user_id"].nunique() == 20
    assert Counter(lists["destination"]) == dict.fromkeys(GREEK_TOWNS, 6)


def test_cap_counts_only_non_empty_lists(campaign_workspace):
    load_refusals(campaign_workspace, ["Greece"], 10)
    lists = recommend_all_users(campaign_workspace, 3, max_share=0.2, filters=GREECE_FILTERS)
    assert lists["user_id"].nunique() == 10
    assert Counter(lists["destination"]) == dict.fromkeys(GREEK_TOWNS, 2)


def test_single_candidate_users_have_priority(campaign_workspace):
    load_refusals(campaign_workspace, GREEK_TOWNS[1:], 4)
    lists = recommend_all_users(campaign_workspace, 3, max_share=0.2, filters=GREECE_FILTERS)
    assert lists["user_id"].nunique() == 20
    assert set(lists.query("destination == 'Athens'")["user_id"]) == {"new00", "new01", "new02", "new03"}


def test_rounded_down_capacity_drops_no_users(campaign_workspace):
    """A `max_share` of 0.19 of 10 lists is a capacity of 1, so the 10 users need 10 distinct destinations."""
    load_csv(campaign_workspace, "destination\nFaro\n", "catalog")
    load_csv(campaign_workspace, "user_id,club\n" + "".join(f"new{index:02},gold\n" for index in range(10)), "users")
    lists = recommend_all_users(campaign_workspace, 1, max_share=0.19, filters=Filters(where={"club": "gold"}))
    assert lists["user_id"].nunique() == lists["destination"].nunique() == 10


def test_cap_holds_across_batches(campaign_workspace, monkeypatch):
    monkeypatch.setattr("travelrec.workspace.model_service.MAX_USERS_PER_BATCH", 7)
    lists = recommend_all_users(campaign_workspace, 3, max_share=0.3, filters=GREECE_FILTERS)
    assert Counter(lists["destination"]) == dict.fromkeys(GREEK_TOWNS, 6)
    assert lists["user_id"].nunique() == 20


def test_why_short_counts_dropped_users(campaign_workspace):
    load_refusals(campaign_workspace, GREEK_TOWNS[1:], 8)
    (lists,) = campaign_workspace.recommend_all(3, max_share=0.2, filters=GREECE_FILTERS)
    assert Counter(lists["destination"]) == dict.fromkeys(GREEK_TOWNS, 3)
    assert "max_share 0.2 cannot be met for everyone: 5 users got no list." in lists.attrs["why_short"]


def test_command_reports_dropped_users(campaign_workspace):
    load_refusals(campaign_workspace, GREEK_TOWNS[1:], 8)
    result = run_command(
        campaign_workspace, "recommend", "--all", "--max-share", 0.2, "--country", "Greece", "--format", "csv"
    )
    assert parse_csv(result.stdout)["user_id"].nunique() == 15
    assert "5 users got no list" in result.stderr


def test_infeasible_cap_raises_with_minimum(campaign_workspace):
    with pytest.raises(
        BadInputError, match=r"max_share 0\.2 cannot be met .* 4 destinations\. It must be at least 0\.25"
    ):
        recommend_all_users(campaign_workspace, 3, max_share=0.2, filters=Filters(countries="Italy"))


def test_infeasible_cap_preserves_published_lists(campaign_workspace):
    campaign_workspace.publish(3)
    assert "cannot be met" in get_error_line(
        run_command(campaign_workspace, "publish", "--max-share", 0.2, "--country", "Italy")
    )
    assert len(campaign_workspace.published("ann")) == 3


def test_publish_reports_dropped_users(campaign_workspace):
    load_refusals(campaign_workspace, GREEK_TOWNS[1:], 8)
    assert (
        "5 users got no list"
        in run_command(campaign_workspace, "publish", "--max-share", 0.2, "--country", "Greece").stderr
    )


def test_dropped_count_sums_across_batches(campaign_workspace, monkeypatch, capsys):
    monkeypatch.setattr("travelrec.workspace.model_service.MAX_USERS_PER_BATCH", 10)
    load_refusals(campaign_workspace, GREEK_TOWNS[1:], 16)
    notes = ListNotes()
    results = list(campaign_workspace.lists.recommend_all(3, max_share=0.2, filters=GREECE_FILTERS))
    for result in results:
        notes.add(result)
    notes.print_messages()
    dropped_count = 20 - sum(result.table["user_id"].nunique() for result in results)
    assert f"cannot be met for {dropped_count} users" in capsys.readouterr().err

"""Tests that destination names resolve to the correct gazetteer place or remain unresolved."""

import airportsdata
import pandas as pd
import pytest

from tests.support import FAST_SETTINGS, load_text
from travelrec.data.dates import count_nights
from travelrec.gazetteer import areas, places


def load_destinations(workspace, *names, **options):
    """Load one booking for each of `names`, and return the report and the resolved destination destination_ids."""
    rows = pd.DataFrame({"user_id": names, "destination": names})
    report = workspace.load(rows, **options)
    return report, workspace.export().set_index("user_id")["destination_id"][list(names)].tolist()


def test_airport_codes_never_resolve_to_wrong_country():
    for code, airport in list(airportsdata.load("IATA").items())[::10]:
        assert places.resolve_place(code).country in (None, areas.find_country_by_code(airport["country"]).name), code


@pytest.mark.parametrize(
    ("names", "expected_ids"),
    [
        (["GOA", "FRA", "LGW"], ["genoa-italy", "frankfurt-am-main-germany", "london-united-kingdom"]),
        (["GOA", "OSLO", "LIMA"], ["goa-india", "oslo-norway", "lima-peru"]),
        (["FRA", "DEU", "IRL"], ["france", "germany", "ireland"]),
        (["Natal (RN)", "Tampa, Fla.", "Oslo / Gardermoen (OSL/ENGM)"], ["natal-brazil", "tampa-united-states", "oslo-norway"]),
        (["Leeds", "Glasgow", "Cambridge"], ["leeds-united-kingdom", "glasgow-united-kingdom", "cambridge-united-kingdom"]),
        (["Berlin", "Hamburg", "Rom"], ["berlin-germany", "hamburg-germany", "rome-italy"]),
        (["Oslo", "Lima", "Longreach"], ["oslo-norway", "lima-peru", "longreach"]),
    ],
)  # fmt: skip
def test_file_context_disambiguates_names(sqlite_workspace, names, expected_ids):
    assert load_destinations(sqlite_workspace, *names)[1] == expected_ids


def test_stored_spelling_retains_destination_until_aliased(any_workspace):
    report, destination_ids = load_destinations(any_workspace, "Sydney", "Brisbane", "Roma")
    assert (destination_ids[-1], report.format_lines()[0]) == ("roma-australia", "Doubtful places, to check:")
    report, destination_ids = load_destinations(any_workspace, "Milan", "Turin", "Roma")
    assert destination_ids[-1] == "roma-australia"
    assert "it would be Rome, Italy" in report.place_warnings["Roma"]

    aliases = any_workspace.export("aliases")
    assert any_workspace.load(aliases=aliases).updated == 0
    any_workspace.load(aliases=aliases.replace("Roma, Australia", "Rome, Italy"))
    assert load_destinations(any_workspace, "Roma")[1] == ["rome-italy"]
    assert any_workspace.status()["bookings"] == 5


def test_prominent_name_with_homonym_in_file_country_is_flagged(sqlite_workspace):
    report, _ = load_destinations(sqlite_workspace, "Chicago", "Seattle", "Houston", "Moscow")
    assert list(report.place_warnings) == ["Moscow"]


def test_coordinates_split_only_distinct_places(sqlite_workspace):
    rows = [
        "Portland,USA,44,-70",
        "Portland,USA,45,-123",
        "Oslo,Norway,59,10",
        "Oslo,Norway,62,8",
        "Narnia,,10.4,5",
        "Narnia,,10.6,5",
    ]
    load_text(
        sqlite_workspace, "user,city,country,lat,lon\n" + "".join(f"{index},{row}\n" for index, row in enumerate(rows))
    )
    assert pd.factorize(sqlite_workspace.export()["destination_id"])[0].tolist() == [0, 1, 2, 2, 3, 3]


def test_visited_city_is_excluded_under_second_id(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,destination_id,destination\na,1,Oslo\nb,2,Oslo\nc,3,Lima\n")
    sqlite_workspace.train(FAST_SETTINGS)
    assert [sqlite_workspace.recommend(user)["destination"].tolist() for user in "abc"] == [
        ["Lima"],
        ["Lima"],
        ["Oslo"],
    ]


def test_replace_updates_bookings_stored_with_fewer_columns(sqlite_workspace):
    text = "user,city,Nation,rating\na,Perth,United Kingdom,4/10\nb,Paris,France,4/5\nc,Oslo,Norway,3/5\n"
    load_text(sqlite_workspace, "user,city,rating\na,Perth,4\nb,Paris,4\nc,Oslo,3\n")
    load_text(sqlite_workspace, text, replace=True)
    assert sqlite_workspace.export()[["country", "rating"]].to_numpy().tolist() == [
        ["United Kingdom", "2"],
        ["France", "4"],
        ["Norway", "3"],
    ]


def test_end_time_before_midnight_adds_no_night():
    booking = pd.DataFrame({"start_date": ["2026-03-14 15:00:00"], "end_date": ["2026-03-16 23:59:00"]}, dtype="str")
    assert count_nights(booking).tolist() == [2]

"""Queries with a target date, inference of the reference day, and return visits."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.commands import get_error_line, run_command
from tests.serving.support import copy_workspace
from tests.support import FAST_SETTINGS, load_text, recommend_all_users, write_file
from travelrec import BadInputError, Filters, Settings, Workspace
from travelrec.data import dates
from travelrec.ingest import load

STOP_COUNT = 12


@pytest.fixture(scope="module")
def tour_directory(tmp_path_factory):
    """The directory of a trained workspace with seasonal and sequential bookings.

    Each user has a ski trip in January or a beach trip in July, and 4 consecutive stops of a circular tour in April.
    """
    rng, rows = np.random.default_rng(0), []
    for user_id in range(600):
        year, first_stop = 2018 + user_id % 6, int(rng.integers(STOP_COUNT))
        rows += [(user_id, f"stop{(first_stop + n) % STOP_COUNT}", f"{year}-04-{10 + 2 * n}") for n in range(4)]
        category, month = [("ski", "01"), ("beach", "07")][int(rng.integers(2))]
        rows.append((user_id, f"{category}{rng.integers(3)}", f"{year}-{month}-20"))
    with Workspace(tmp_path_factory.mktemp("tours")) as workspace:
        load(workspace, pd.DataFrame(rows, columns=["user_id", "destination_id", "date"]).astype(str))
        workspace.train(FAST_SETTINGS)
    return workspace.home


@pytest.fixture
def tour_workspace(tour_directory, tmp_path):
    with copy_workspace(tour_directory, tmp_path) as workspace:
        yield workspace


@pytest.mark.parametrize(
    ("options", "expected_category"),
    [
        ({"when": "2030-01"}, "ski"),
        ({"when": date(2030, 7, 4)}, "beach"),
        ({"filters": Filters(month=1)}, "ski"),
    ],
)
def test_target_month_selects_seasonal_destinations(tour_workspace, options, expected_category):
    assert tour_workspace.recommend_for(k=3, **options)["destination_id"].str.startswith(expected_category).all()


def test_past_target_date_truncates_history(tour_workspace):
    for user_id in map(str, range(10)):
        last_stop = tour_workspace.history(user_id).query("destination_id.str.startswith('stop')").iloc[-1]
        previous_day = pd.Timestamp(last_stop["start_date"]).date() - timedelta(days=1)
        lists = tour_workspace.recommend(user_id, 1, when=previous_day)
        assert lists["destination_id"][0] == last_stop["destination_id"]


def test_when_next_predicts_successor_of_last_stop(tour_workspace):
    load_text(tour_workspace, "user_id,destination_id,date\nnew,stop6,2023-04-10\nnew,stop7,2023-04-12\n")
    assert tour_workspace.recommend("new", 1, when="next")["destination_id"][0] == "stop8"


def test_request_table_matches_individual_requests(tour_workspace, tmp_path):
    requests = [("7", "2030-01-20"), ("3", "next"), ("7", "2030-07")]
    path = write_file(tmp_path, "User ID;When\n" + "".join(f"{user_id};{when}\n" for user_id, when in requests))
    expected = pd.concat(
        tour_workspace.recommend(user_id, 3, when=when).assign(when=when) for user_id, when in requests
    )
    actual = pd.concat(tour_workspace.recommend_each(path, 3))
    pd.testing.assert_frame_equal(
        actual.reset_index(drop=True), expected[actual.columns].reset_index(drop=True), atol=1e-3
    )


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [("7,someday\n", "Row 2 of the requests: 'someday'"), ("nobody,2030-01\n", "nobody")],
)
def test_request_table_error_reports_invalid_value(tour_workspace, tmp_path, rows, expected_message):
    path = write_file(tmp_path, "user_id,when\n" + rows)
    assert expected_message in get_error_line(run_command(tour_workspace, "recommend", "--requests", path))


def test_invalid_when_error_reports_value(tour_workspace):
    with pytest.raises(BadInputError, match=r"when must be a date .* got '2030-13'"):
        tour_workspace.recommend("7", when="2030-13")


@given(st.integers(100, 2000), st.lists(st.integers(200, 70_000), max_size=2))
def test_reference_day_ignores_outlier_dates(booking_count, outlier_offsets):
    days = np.linspace(15_000, 15_700, booking_count, dtype=np.float32)
    assert dates.infer_reference_day(np.append(days, 15_700 + np.float32(outlier_offsets))) == 15_700


def test_reference_day_is_capped_at_today_unless_as_of_is_set(sqlite_workspace):
    start_dates = [date.today() + timedelta(days=offset) for offset in range(-50, 200, 5)]
    rows = "".join(f"u{index},p{index % 7},{start_date}\n" for index, start_date in enumerate(start_dates))
    load_text(sqlite_workspace, "user_id,destination_id,date\n" + rows)
    assert sqlite_workspace.train(FAST_SETTINGS).today == dates.to_epoch_day(date.today())
    assert sqlite_workspace.train(Settings(epochs=2, as_of="2031-05-20")).today == dates.to_epoch_day("2031-05-20")


@pytest.fixture(scope="module")
def upcoming_visit_workspace(tmp_path_factory):
    """A trained workspace in which the user ann has a visit to Vienna after `as_of`. Tests do not modify it."""
    rows = ["ann,Rome,2023-05-20", "ann,Paris,2024-01-20", "ann,Vienna,2024-08-20", "bo,Lima,2023-06-20"]
    with Workspace(tmp_path_factory.mktemp("upcoming_visit") / "home") as workspace:
        load_text(workspace, "user_id,destination,date\n" + "\n".join(rows))
        workspace.train(Settings(epochs=2, as_of="2024-01-28"))
        yield workspace


@pytest.mark.parametrize("when", [None, "next", "2024-01", "2024-09"])
def test_upcoming_destination_is_excluded(upcoming_visit_workspace, when):
    assert upcoming_visit_workspace.recommend("ann", when=when)["destination"].tolist() == ["Lima"]
    list_with_visited = upcoming_visit_workspace.recommend("ann", when=when, include_visited=True)
    assert "Vienna" not in set(list_with_visited["destination"])


def test_adhoc_visits_precede_past_target_date(tour_workspace):
    assert "stop3" not in set(tour_workspace.recommend_for(["stop3"], k=20, when="2019-04-12")["destination_id"])


def test_ambiguous_booking_date_is_rejected(sqlite_workspace):
    with pytest.raises(BadInputError, match="03/04/2024"):
        load_text(sqlite_workspace, "user_id,destination,booking_date\na,Rome,03/04/2024\n")


def test_return_visits_exclude_low_rated_or_upcoming_destinations(sqlite_workspace):
    rows = [f"ann,Rome,{year}-07-20,5" for year in range(2020, 2024)]
    rows += ["ann,Paris,2022-03-20,5", "ann,Paris,2023-03-20,1", "ann,Oslo,2021-05-20,5"]
    rows += [f"ann,Oslo,{date.today() + timedelta(days=90)},", "bo,Lima,2023-08-20,4"]
    load_text(sqlite_workspace, "user_id,destination,date,rating\n" + "\n".join(rows))
    sqlite_workspace.train(FAST_SETTINGS)
    return_list = sqlite_workspace.recommend("ann", only_visited=True)
    assert return_list[["destination", "reason"]].to_numpy().tolist() == [
        ["Rome", "You have stayed here 4 times, always in July"]
    ]
    for when in (None, "next", "2035-01"):
        lists = sqlite_workspace.recommend("ann", include_visited=True, when=when)
        assert set(lists["destination"]) == {"Rome", "Lima"}


def test_confidence_is_calibrated_with_return_visits(sqlite_workspace):
    """Each booking goes to the destination `user_id % 30` with probability 0.6, and otherwise to a random one."""
    rng, rows = np.random.default_rng(0), []
    for user_id in range(300):
        destinations = np.where(rng.random(10) < 0.6, user_id % 30, rng.integers(30, size=10))
        days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.sort(rng.choice(1400, 10, replace=False)), unit="D")
        rows += [(user_id, destination, day) for destination, day in zip(destinations, days, strict=True)]
    load(sqlite_workspace, pd.DataFrame(rows, columns=["user_id", "destination_id", "date"]).astype(str))
    sqlite_workspace.train(FAST_SETTINGS)
    lists = recommend_all_users(sqlite_workspace, 30, include_visited=True)
    top_rows = lists.query("rank == 1")
    assert (top_rows["destination_id"].astype(int) == top_rows["user_id"].astype(int) % 30).mean() > 0.95
    assert top_rows["confidence"].mean() == pytest.approx(0.6, abs=0.1)
    assert lists.groupby("user_id")["confidence"].sum().between(0.9, 1.01).all()


def test_shared_booking_counts_once(sqlite_workspace):
    party_rows = "".join(f"b1,member{index},Rome,2024-05-20\n" for index in range(5))
    load_text(
        sqlite_workspace,
        f"booking_id,user_id,destination,date\n{party_rows}b2,a,Oslo,2024-05-20\nb3,b,Oslo,2024-05-20\n",
    )
    sqlite_workspace.train(FAST_SETTINGS)
    lists = sqlite_workspace.recommend_for()
    assert lists["destination"].tolist() == ["Oslo", "Rome"]
    assert lists["reason"].str.extract(r"(\d+ part\w+)")[0].tolist() == ["2 parties", "1 party"]
    assert sqlite_workspace.recommend("member3")["destination"].tolist() == ["Oslo"]


def test_history_cutoff_has_one_second_resolution(sqlite_workspace):
    load_text(
        sqlite_workspace, "user_id,destination,start_date\na,Rome,2024-05-01 12:00:00\nb,Oslo,2024-06-01 09:00:00\n"
    )
    sqlite_workspace.train(FAST_SETTINGS)
    assert not sqlite_workspace.explain("a", "Rome", when="2024-05-01 11:59:59").visited
    assert sqlite_workspace.explain("a", "Rome", when="2024-05-01 12:00:00").visited

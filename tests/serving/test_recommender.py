"""Recommendation lists end to end: ordering, confidence, filters, diversity and cold-start users."""

import numpy as np
import pandas as pd
import pytest

from tests.support import FAST_SETTINGS, generate_clustered_bookings, load_text, recommend_all_users, write_file
from travelrec import BadInputError, Filters, Settings, TravelrecError
from travelrec.ingest import load, read_rates
from travelrec.ranking import scorer
from travelrec.serving.recommender import Recommender
from travelrec.serving.request import Request
from travelrec.tables import OFFER_COLUMNS, RECOMMENDATION_COLUMNS

USER_ID = "john-smith.united-states.male"


@pytest.fixture(scope="module")
def demo_lists(demo):
    return recommend_all_users(demo)


def test_all_users_get_k_unvisited_destinations(demo, demo_lists):
    assert tuple(demo_lists.columns) == RECOMMENDATION_COLUMNS + OFFER_COLUMNS
    assert demo_lists.groupby("user_id").size().eq(10).sum() == demo.status()["users"]
    assert demo_lists.merge(demo.export(), on=["user_id", "destination_id"]).empty


def test_lists_are_sorted_by_descending_score(demo_lists):
    assert demo_lists.groupby("user_id")["score"].is_monotonic_decreasing.all()


def test_confidence_is_in_unit_interval(demo_lists):
    assert demo_lists["confidence"].between(0, 1).all()


def test_batch_list_equals_single_user_list(demo, demo_lists):
    actual = demo_lists[demo_lists["user_id"] == "G00007"].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, demo.recommend("G00007"), atol=1e-3)


def test_visited_items_are_excluded_unless_requested(demo):
    list_with_visited = demo.recommend("John Smith", 100, include_visited=True)
    assert len(list_with_visited) == len(demo.recommend("John Smith", 100)) + 1 == 60
    assert demo.recommend("John Smith", only_visited=True)["destination"].tolist() == ["London"]
    trips = demo.recommend("John Smith", 1000, level="trip").query("destination == 'London'")
    assert len(trips)
    assert ["Hotel", "Flight"] not in trips[["accommodation", "transport"]].to_numpy().tolist()


def test_confidence_sums_to_at_most_one(demo):
    assert 0.9 < demo.recommend("John Smith", 100)["confidence"].sum() < 1.001


def test_confidence_is_independent_of_filters(demo):
    expected = demo.recommend("John Smith", 100).set_index("destination")["confidence"]
    actual = demo.recommend("John Smith", filters=Filters(countries="Italy")).set_index("destination")["confidence"]
    pd.testing.assert_series_equal(actual, expected[actual.index])


def test_sparse_data_gives_null_confidence_with_note(sample_workspace):
    assert recommend_all_users(sample_workspace)["confidence"].isna().all()
    assert "fixed weights and confidence is left empty" in sample_workspace.model().notes[0]


def test_ambiguous_user_name_returns_list_per_user(sample_workspace):
    assert sample_workspace.recommend("john  SMITH")["user_id"].nunique() == 2


def test_unknown_user_name_error_suggests_closest_match(sample_workspace):
    with pytest.raises(TravelrecError, match="Closest matches: John Smith"):
        sample_workspace.recommend("Jon Smyth")


def test_unreachable_transport_is_null_at_destination_level(sample_workspace):
    lists = recommend_all_users(sample_workspace).fillna({"transport": ""})
    transports = lists.set_index(["user_id", "destination"])["transport"]
    # The area Japan is excluded from a list that contains Tokyo, and after a visit to Tokyo.
    assert transports[USER_ID].to_dict() == {"Tokyo": "", "Paris": "", "Vienna": "Flight"}
    assert transports["ken-mori.japan.male"].to_dict() == {"Paris": "", "Vienna": "Flight"}


def test_unreachable_trip_is_excluded_if_transport_is_required(sample_workspace):
    assert "Train" not in set(sample_workspace.recommend(USER_ID, level="trip")["transport"])
    assert sample_workspace.recommend(USER_ID, filters=Filters(transports="rail")).empty


def test_overland_trip_is_offered_within_range(sample_workspace):
    lists = sample_workspace.recommend_for(attributes={"nationality": "Belgian"})
    assert lists.set_index("destination")["transport"]["Paris"] == "Train"


@pytest.mark.parametrize("has_retrieval_stage", [False, True])
@pytest.mark.parametrize(
    ("filters", "is_match"),
    [
        (Filters(countries=["UK", "italia"]), lambda rows: rows["country"].isin(["United Kingdom", "Italy"])),
        (
            Filters(accommodations="resort", transports="plane"),
            lambda rows: (rows["accommodation"] + rows["transport"]) == "ResortFlight",
        ),
        (Filters(budget=90), lambda rows: rows["price_level"] <= 90),
        (
            Filters(exclude=["USA", "Parigi"]),
            lambda rows: (rows["country"] != "United States") & (rows["destination"] != "Paris"),
        ),
    ],
)
def test_filtered_list_has_k_matching_rows(demo, filters, is_match, has_retrieval_stage, monkeypatch):
    if has_retrieval_stage:
        monkeypatch.setattr(scorer, "MAX_DENSE_ITEMS", 5)
        monkeypatch.setattr(scorer, "CANDIDATE_COUNT", 5)
    recommender, user = demo.model_service.read_users("John Smith")
    request = Request(4, filters=filters, extra_columns=("price_level",))
    lists = Recommender(recommender.model).recommend(user, request).table
    assert len(lists) == 4
    assert is_match(lists).all()


def test_month_filter_matches_booked_months(sample_workspace):
    assert sample_workspace.recommend(USER_ID, filters=Filters(month=9))["destination"].tolist() == ["Vienna"]


def test_catalog_only_uses_catalog_loaded_after_training(sample_workspace):
    load_text(sample_workspace, "destination,accommodation\nLima,Hotel\n", kind="catalog")
    assert sample_workspace.recommend(USER_ID, filters=Filters(catalog_only=True))["destination"].tolist() == ["Lima"]


def test_unknown_accommodation_error_suggests_closest_match(sample_workspace):
    with pytest.raises(TravelrecError, match="Closest matches: Hostel"):
        sample_workspace.recommend(USER_ID, filters=Filters(accommodations="hostl"))


def test_filters_use_replaced_catalog(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,destination,date\na,Edinburgh,2024-01-20\nb,London,2024-01-20\n")
    load_text(sqlite_workspace, "destination,date\nLima,2045-06-20\n", kind="catalog")
    sqlite_workspace.train(FAST_SETTINGS)
    load_text(sqlite_workspace, "destination,date,price\nLima,2045-09-20,$80\n", kind="catalog", replace=True)
    assert sqlite_workspace.recommend("a", filters=Filters(month=6)).empty
    assert sqlite_workspace.recommend("a", filters=Filters(month=9, budget=90))["destination"].tolist() == ["Lima"]
    region_filters = Filters(countries="Scotland", include_unlisted=True)
    assert sqlite_workspace.recommend_for(filters=region_filters)["destination"].tolist() == ["Edinburgh"]


def test_budget_requires_exchange_rate_for_foreign_currency(sqlite_workspace, tmp_path):
    rows = ["a,x,$200", "a,y,$900", "a,z,20000 JPY", "b,x,$200"]
    load_text(
        sqlite_workspace,
        "user_id,destination_id,price,guests,start,nights\n" + "".join(f"{row},2,2024-05-20,2\n" for row in rows),
    )
    budget_filters = Filters(budget=50)
    assert "Costs in JPY are excluded" in sqlite_workspace.train(FAST_SETTINGS).notes[0]
    assert set(sqlite_workspace.recommend_for(filters=budget_filters)["destination_id"]) == {"x"}
    rates = read_rates(write_file(tmp_path, "Currency;Rate\nJPY;0,007\n", "rates.csv"))
    sqlite_workspace.train(Settings(epochs=2, rates=rates))
    sqlite_workspace.train(FAST_SETTINGS)  # The rates persist across trainings.
    assert set(sqlite_workspace.recommend_for(filters=budget_filters)["destination_id"]) == {"x", "z"}
    assert "Costs in JPY, USD are excluded" in sqlite_workspace.train(Settings(epochs=2, currency="GBP")).notes[0]


def test_variety_increases_country_count(demo, demo_lists):
    diversified_lists = recommend_all_users(demo, variety=0.5, reasons=False)
    baseline_country_count = demo_lists.groupby("user_id")["country"].nunique().mean()
    assert diversified_lists.groupby("user_id")["country"].nunique().mean() > baseline_country_count + 0.5
    assert diversified_lists.groupby("user_id")["destination_id"].nunique().eq(10).all()


def test_new_booking_changes_list_without_retraining(demo_copy):
    top_destination = demo_copy.recommend("John Smith")["destination"][0]
    initial_kyoto_rank = demo_copy.recommend("John Smith", 100).set_index("destination")["rank"]["Kyoto"]
    rows = f"G00000,{top_destination},Treehouse,2025-11-20\nG00000,Osaka,,2025-12-20\nlate,Phuket,,2025-12-20\n"
    load_text(demo_copy, "user_id,destination,accommodation,date\n" + rows)
    updated_list = demo_copy.recommend("John Smith", 100).set_index("destination")
    assert top_destination not in updated_list.index
    assert "Osaka" not in updated_list.index
    assert updated_list["rank"]["Kyoto"] <= initial_kyoto_rank - 15
    assert "Osaka" in updated_list["reason"]["Kyoto"]
    assert "Phuket" in " ".join(demo_copy.recommend("late")["reason"])
    assert demo_copy.status()["model_is_stale"]


@pytest.mark.parametrize("has_ranker", [True, False])
def test_cold_start_uses_metadata_with_popularity_fallback(sqlite_workspace, has_ranker):
    bookings, _ = generate_clustered_bookings()
    load(sqlite_workspace, bookings.assign(user_club=bookings["destination_id"].str[:2]))
    load_text(sqlite_workspace, "user_id,destination_id\n" + "".join(f"extra{index},c1p0\n" for index in range(9)))
    sqlite_workspace.train(Settings(ranker=has_ranker))
    load_text(sqlite_workspace, "user_id,club\nwith_metadata,C2\nwithout_metadata,\n", kind="users")
    assert set(sqlite_workspace.recommend("with_metadata", 5)["destination_id"].str[:2]) == {"c2"}
    assert sqlite_workspace.recommend("without_metadata")["destination_id"][0] == "c1p0"
    assert set(sqlite_workspace.recommend_for(["c3p0", "c3p1"], k=4)["destination_id"].str[:2]) == {"c3"}


def test_score_without_ranker_is_lightgcn_dot_product(sqlite_workspace):
    load(sqlite_workspace, generate_clustered_bookings()[0])
    sqlite_workspace.train(Settings(ranker=False, epochs=5))
    recommender, user = sqlite_workspace.model_service.read_users("u0")
    expected = pd.Series(recommender.model.embeddings.trips @ user.embeddings[0], recommender.catalog.trips["trip_id"])
    lists = sqlite_workspace.recommend("u0", 30, include_visited=True)
    np.testing.assert_allclose(lists["score"], expected[lists["destination_id"]], atol=1e-4)


def test_large_catalog_is_ranked_from_retrieved_candidates(sqlite_workspace):
    bookings, targets = generate_clustered_bookings(user_count=3200, cluster_count=800, cluster_size=4)
    load(sqlite_workspace, bookings)
    sqlite_workspace.train(Settings(epochs=25))
    assert sqlite_workspace.status()["trips"] > scorer.MAX_DENSE_ITEMS
    lists = recommend_all_users(sqlite_workspace, 1)
    assert (lists["destination_id"] == lists["user_id"].map(targets)).mean() > 0.99
    filters = Filters(exclude=sqlite_workspace.recommend("u0", 20)["destination_id"].tolist())
    k = scorer.CANDIDATE_COUNT + 50
    assert len(sqlite_workspace.recommend("u0", k, filters=filters)) == k


def test_numeric_attribute_rejects_text(demo):
    with pytest.raises(BadInputError, match="age must be a number, got 'abc'"):
        demo.recommend_for(attributes={"age": "abc"})

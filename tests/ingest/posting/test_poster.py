"""Tests of how posted bookings are validated, matched to stored bookings and upserted."""

import pandas as pd
import pytest

from tests.support import load_text
from travelrec import BadInputError
from travelrec.ingest import PostResult

RITZ_BOOKING = {"user_id": "c1", "destination": "Paris", "start_date": "2027-05-01", "accommodation": "Ritz"}
LEGS = [
    RITZ_BOOKING | {"booking_id": "A", "accommodation_cost": 900, "status": "cancelled"},
    {"user_id": "c1", "booking_id": "A", "destination": "Rome", "start_date": "2027-05-08"},
]


def export_cells(workspace, *columns):
    cells = workspace.export()[list(columns)].astype(object)
    return cells.where(cells.notna(), None).to_numpy().tolist()


def test_different_hotel_on_same_day_adds_booking(any_workspace):
    stored = [RITZ_BOOKING | {"user_id": user} for user in ("c2", "c3")]
    any_workspace.post([RITZ_BOOKING, *stored])
    assert any_workspace.post([*stored, RITZ_BOOKING | {"accommodation": "Ibis"}]) == PostResult(new=1, unchanged=2)
    assert any_workspace.history("c1")["accommodation"].tolist() == ["Ibis", "Ritz"]


@pytest.mark.parametrize(
    "cancellation",
    [RITZ_BOOKING | {"start_date": "2028-05-01"}, RITZ_BOOKING | {"start_date": None}, {"user_id": "c1"}],
)
def test_booking_id_matches_booking_rescheduled_by_one_year(sqlite_workspace, cancellation):
    sqlite_workspace.post([RITZ_BOOKING | {"booking_id": "A", "end_date": "2027-05-04"}])
    assert sqlite_workspace.post([RITZ_BOOKING | {"booking_id": "A", "start_date": "2028-05-01"}]).updated == 1
    sqlite_workspace.post([cancellation | {"booking_id": "A", "status": "cancelled"}])
    assert export_cells(sqlite_workspace, "start_date", "end_date", "status") == [["2028-05-01", None, "cancelled"]]


def test_booking_id_matches_booking_with_new_destination(any_workspace):
    any_workspace.post([RITZ_BOOKING | {"booking_id": "A", "metadata": {"destination_kind": "city"}}])
    any_workspace.post([{"user_id": "c1", "booking_id": "A", "destination": "Lima", "start_date": "2029-01-01"}])
    assert export_cells(any_workspace, "destination", "accommodation", "destination_kind") == [["Lima", "Ritz", None]]
    assert any_workspace.status()["destinations"] == any_workspace.status()["trips"] == 1


def test_leg_status_update_leaves_other_leg_unchanged(sqlite_workspace):
    sqlite_workspace.post(LEGS)
    first_leg_key = {name: LEGS[0][name] for name in LEGS[1]}
    assert sqlite_workspace.post([first_leg_key, LEGS[1] | {"status": "confirmed"}]) == PostResult(
        updated=1, unchanged=1
    )
    assert export_cells(sqlite_workspace, "accommodation", "accommodation_cost", "status") == [
        ["Ritz", "900", "cancelled"],
        [None, None, "confirmed"],
    ]


def test_cancellation_by_id_applies_to_every_leg(sqlite_workspace):
    sqlite_workspace.post([leg | {"status": "confirmed"} for leg in LEGS])
    sqlite_workspace.post([{"user_id": "c1", "booking_id": "A", "status": "cancelled"}])
    assert sqlite_workspace.history("c1")["cancelled"].tolist() == [True, True]


@pytest.mark.parametrize(
    ("stored", "posted"),
    [
        (LEGS, LEGS[1] | {"destination": "Oslo", "start_date": "2027-06-01"}),
        (
            [RITZ_BOOKING, RITZ_BOOKING | {"accommodation": "Ibis"}],
            RITZ_BOOKING | {"accommodation": None, "status": "cancelled"},
        ),
    ],
)
def test_ambiguous_row_is_rejected(sqlite_workspace, stored, posted):
    sqlite_workspace.post(stored)
    expected = sqlite_workspace.export()
    with pytest.raises(BadInputError, match="Row 1: the row matches 2 stored bookings"):
        sqlite_workspace.post([posted])
    pd.testing.assert_frame_equal(sqlite_workspace.export(), expected)


def test_retry_is_idempotent(any_workspace):
    bookings = [
        *LEGS,
        RITZ_BOOKING | {"user_id": "c2"},
        RITZ_BOOKING | {"user_id": "c2"},
        {"user_id": "c3", "destination": "Wien"},
    ]
    assert any_workspace.post(bookings).new == 5
    state = any_workspace.store.get_state()
    assert any_workspace.post(bookings) == PostResult(unchanged=5)
    assert any_workspace.store.get_state() == state


def test_quote_without_id_does_not_replace_booking(sqlite_workspace):
    sqlite_workspace.post([RITZ_BOOKING])
    sqlite_workspace.post([RITZ_BOOKING | {"status": "quote"}])
    assert sorted(sqlite_workspace.history("c1")["interest"]) == [False, True]


def test_each_cost_retains_its_currency(sqlite_workspace):
    sqlite_workspace.post(
        [RITZ_BOOKING | {"booking_id": "A", "accommodation_cost": 900, "transport_cost": 80, "currency": "gbp"}]
    )
    sqlite_workspace.post([{"user_id": "c1", "booking_id": "A", "accommodation_cost": 1000, "currency": "€"}])
    assert export_cells(sqlite_workspace, "accommodation_cost", "currency", "transport_cost") == [
        ["1000", "EUR", "80 GBP"]
    ]


def test_post_stores_same_values_as_file_load(sqlite_workspace):
    row = RITZ_BOOKING | {
        "user_name": "Zoë Lee",
        "destination": "wien",
        "transport": "Plane",
        "start_date": "2027-05-01T18:30:00Z",
    }
    sqlite_workspace.post([row | {"metadata": {"user_nationality": "American", "user_gender": "F"}}])
    state = sqlite_workspace.store.get_state()
    assert (
        sqlite_workspace.load(pd.DataFrame([row | {"user_nationality": "American", "user_gender": "F"}])).unchanged == 1
    )
    assert sqlite_workspace.store.get_state() == state
    assert sqlite_workspace.users("zoe lee")["user_nationality"].tolist() == ["United States"]


def test_post_applies_newly_loaded_aliases(sqlite_workspace):
    sqlite_workspace.post([RITZ_BOOKING | {"destination": "Big Smoke"}])
    sqlite_workspace.load(places={"Big Smoke": "London"})
    assert sqlite_workspace.post([RITZ_BOOKING | {"destination": "Big Smoke"}]).unchanged == 1
    assert export_cells(sqlite_workspace, "destination") == [["London"]]


def test_erased_user_is_skipped(sqlite_workspace):
    sqlite_workspace.post([RITZ_BOOKING])
    sqlite_workspace.forget("c1")
    assert sqlite_workspace.post([RITZ_BOOKING]) == PostResult(forgotten=1)
    assert sqlite_workspace.export().empty and sqlite_workspace.changes()["user_id"].isna().all()


def test_metadata_name_limit_keeps_export_loadable(sqlite_workspace):
    sqlite_workspace.post([RITZ_BOOKING | {"metadata": {f"user_a{index}": "x" for index in range(100)}}])
    with pytest.raises(BadInputError, match="at most 100 metadata names"):
        sqlite_workspace.post([RITZ_BOOKING | {"metadata": {"user_b": "x"}}])
    assert sqlite_workspace.load(sqlite_workspace.export()).unchanged == 1


def test_load_rejects_columns_above_export_limit(sqlite_workspace):
    def load_columns(prefix):
        sqlite_workspace.load(
            pd.DataFrame([{"user_id": "a", **{f"user_{prefix}{index}": "x" for index in range(240)}}]), kind="users"
        )

    load_columns("a")
    with pytest.raises(BadInputError, match="limit of 470"):
        load_columns("b")


@pytest.mark.parametrize(
    ("values", "expected_error"),
    [
        ({"status": "HK"}, "unknown status 'HK'"),
        ({"start_date": "2027-02-30"}, "start_date must be a date"),
        ({"start_date": "2207-02-01"}, "outside the supported date range"),
        ({"end_date": "2027-04-01"}, "end_date 2027-04-01 is before start_date 2027-05-01"),
        ({"destination": None, "booking_id": "Z"}, "no booking with booking_id 'Z'"),
        ({"metadata": {"user_id": "other"}}, "metadata name 'user_id'"),
        ({"metadata": {"user_Age": "3"}}, "metadata name 'user_Age'"),
        ({"party_size": 0}, "bookings.1.party_size"),
        ({"user_id": "a\0b"}, "bookings.1.user_id"),
    ],
)
def test_invalid_row_stores_nothing(sqlite_workspace, values, expected_error):
    load_text(sqlite_workspace, "user_id,destination\na,Rome\n")
    with pytest.raises(BadInputError, match=expected_error):
        sqlite_workspace.post([RITZ_BOOKING | {"user_id": "c2", "destination": "Quito"}, RITZ_BOOKING | values])
    assert sqlite_workspace.status()["bookings"] == sqlite_workspace.status()["destinations"] == 1
    assert sqlite_workspace.post([RITZ_BOOKING | {"destination": "Quito"}]).new == 1
    assert "Quito" in sqlite_workspace.export("aliases")["alias"].tolist()


@pytest.mark.parametrize("values", [{"status": "cancelled"}, {"accommodation_cost": 5}, {"end_date": "2027-05-09"}])
def test_retry_of_overlapping_rows_is_idempotent(sqlite_workspace, values):
    sqlite_workspace.post([RITZ_BOOKING, RITZ_BOOKING | values])
    state = sqlite_workspace.store.get_state()
    assert sqlite_workspace.post([RITZ_BOOKING, RITZ_BOOKING | values]) == PostResult(unchanged=2)
    assert sqlite_workspace.store.get_state() == state


def test_new_id_does_not_match_cancelled_booking(sqlite_workspace):
    sqlite_workspace.post([RITZ_BOOKING | {"status": "cancelled"}])
    assert sqlite_workspace.post([RITZ_BOOKING | {"booking_id": "B"}]).new == 1
    assert export_cells(sqlite_workspace, "booking_id", "status") == [["B", None], [None, "cancelled"]]


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("cancellation", [RITZ_BOOKING, {"user_id": "c1"}])
def test_booking_versions_in_one_post_apply_in_order(sqlite_workspace, is_stored, cancellation):
    rows = [RITZ_BOOKING | {"booking_id": "A"}, cancellation | {"booking_id": "A", "status": "cancelled"}]
    if is_stored:
        sqlite_workspace.post(rows[:1])
    sqlite_workspace.post(rows)
    assert sqlite_workspace.post(rows) == PostResult(unchanged=2)
    assert export_cells(sqlite_workspace, "accommodation", "status") == [["Ritz", "cancelled"]]


def test_identical_stored_rooms_are_posted_separately(sqlite_workspace):
    load_text(sqlite_workspace, "user_id,booking_id,destination,start_date\n" + "c1,A,Paris,2027-05-01\n" * 2)
    sqlite_workspace.post(
        [RITZ_BOOKING | {"booking_id": "A", "status": status} for status in ("confirmed", "cancelled")]
    )
    assert sorted(sqlite_workspace.export()["status"]) == ["cancelled", "confirmed"]


def test_cancellation_with_refund_applies_to_every_leg(sqlite_workspace):
    sqlite_workspace.post([leg | {"status": "confirmed"} for leg in LEGS])
    sqlite_workspace.post([{"user_id": "c1", "booking_id": "A", "status": "cancelled", "accommodation_cost": 0}])
    assert sqlite_workspace.history("c1")["cancelled"].tolist() == [True, True]


def test_load_matches_booking_rescheduled_by_post(sqlite_workspace):
    text = "user_id,booking_id,destination,start_date\nc1,A,Paris,2027-05-01\n"
    rescheduled = RITZ_BOOKING | {"booking_id": "A", "start_date": "2028-05-01"}
    load_text(sqlite_workspace, text)
    sqlite_workspace.post([rescheduled])
    load_text(sqlite_workspace, text)
    sqlite_workspace.post([rescheduled | {"status": "cancelled"}])
    assert export_cells(sqlite_workspace, "start_date", "status") == [["2028-05-01", "cancelled"]]


def test_load_with_reused_id_retains_posted_booking(sqlite_workspace):
    sqlite_workspace.post([RITZ_BOOKING | {"booking_id": "A"}])
    load_text(sqlite_workspace, "user_id,booking_id,destination,start_date\nc1,A,Paris,2030-05-01\n")
    assert export_cells(sqlite_workspace, "start_date") == [["2027-05-01"], ["2030-05-01"]]


def build_consent_post(consent_value, **values):
    return [RITZ_BOOKING | values | {"metadata": {"user_marketing_consent": consent_value}}]


def get_consent(workspace):
    return workspace.export("users")["user_marketing_consent"].item()


def test_retry_after_new_alias_does_not_restore_consent(sqlite_workspace):
    rows = build_consent_post("yes", destination="Sunny Cove")
    sqlite_workspace.post(rows)
    load_text(sqlite_workspace, "user_id,user_marketing_consent\nc1,no\n", kind="users")
    sqlite_workspace.load(places={"Sunny Cove": "Faro"})
    assert sqlite_workspace.post(rows) == PostResult(unchanged=1)
    assert get_consent(sqlite_workspace) == "no"


def test_consent_refusal_applies_to_unchanged_booking(sqlite_workspace):
    sqlite_workspace.post(build_consent_post("no", booking_id="A"))
    sqlite_workspace.post(build_consent_post("yes", booking_id="B"))
    assert get_consent(sqlite_workspace) == "yes"
    sqlite_workspace.post(build_consent_post("no", booking_id="A"))
    assert get_consent(sqlite_workspace) == "no"


def test_name_only_update_is_stored(sqlite_workspace):
    sqlite_workspace.post([RITZ_BOOKING])
    sqlite_workspace.post([RITZ_BOOKING | {"user_name": "Ann Lee"}])
    assert export_cells(sqlite_workspace, "user_name") == [["Ann Lee"]]

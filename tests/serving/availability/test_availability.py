"""Availability of trips, by catalog listing, booking status, departure date and reachability."""

import pytest

from tests.commands import run_command
from tests.serving.support import ANN_DESTINATIONS, format_date, list_destinations, load_csv
from tests.support import parse_csv
from travelrec import Filters
from travelrec.stores.references import read_unvisited_trips

CATALOG_HEADER = "Destination,Hotel,Transport,Departure date\n"
CATALOG = f"{CATALOG_HEADER}Rome,Sole,Flight,{format_date(30)}\n"


def test_catalog_hides_unlisted_trips(trained_workspace):
    load_csv(trained_workspace, CATALOG, "catalog")
    assert list_destinations(trained_workspace) == {"Rome"}


def test_include_unlisted_offers_booked_trips(trained_workspace):
    load_csv(trained_workspace, CATALOG, "catalog")
    assert list_destinations(trained_workspace, include_unlisted=True) == ANN_DESTINATIONS


def test_include_unlisted_flag_offers_booked_trips(trained_workspace):
    load_csv(trained_workspace, CATALOG, "catalog")
    output = run_command(trained_workspace, "recommend", "ann", "--include-unlisted", "--format", "csv").stdout
    assert set(parse_csv(output)["destination"]) == ANN_DESTINATIONS


def test_catalog_hides_unlisted_trips_from_audience(trained_workspace):
    load_csv(trained_workspace, CATALOG, "catalog")
    assert trained_workspace.audience("Crete").empty
    assert len(trained_workspace.audience("Crete", filters=Filters(include_unlisted=True))) == 3


def test_quoted_or_cancelled_trip_is_not_offered(trained_workspace):
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS


@pytest.mark.parametrize("status", ["Quote", "Cancelled"])
def test_posted_quote_or_cancellation_is_not_offered(trained_workspace, status):
    trained_workspace.post([{"user_id": "bo", "destination": "asdf test", "status": status}])
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS


def test_quoted_hotel_is_not_offered_at_booked_destination(trained_workspace):
    trained_workspace.post([{"user_id": "bo", "destination": "Rome", "accommodation": "asdf test", "status": "Quote"}])
    assert set(trained_workspace.recommend("ann", level="trip")["accommodation"]) == {"Teide", "Cala", "Minos", "Luna"}


def test_quoted_hotel_is_not_offered_to_audience(trained_workspace):
    quote = {"user_id": "bo", "destination": "Rome", "accommodation": "asdf test", "status": "Quote"}
    trained_workspace.post([quote | {"start_date": "2024-02-20"}])
    assert trained_workspace.audience("Rome", filters=Filters(accommodations="asdf test")).empty


def test_cancelling_last_booking_withdraws_trip(trained_workspace):
    trained_workspace.post([{"user_id": "cy", "booking_id": "B5", "status": "Cancelled"}])
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS - {"Rome"}


def test_trip_of_erased_user_is_not_offered(trained_workspace):
    trained_workspace.forget("cy")
    assert list_destinations(trained_workspace) == {"Tenerife", "Mallorca"}


def test_quoted_trip_is_offered_after_confirmation(trained_workspace):
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS
    trained_workspace.post([{"user_id": "di", "booking_id": "B6", "status": "Confirmed"}])
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS | {"Vienna"}


def test_cancelled_trip_is_offered_after_new_booking(trained_workspace):
    load_csv(trained_workspace, "user_id,destination,hotel,transport,start_date\nbo,Lisbon,Tejo,Flight,2024-11-20\n")
    assert list_destinations(trained_workspace) == ANN_DESTINATIONS | {"Lisbon"}


def test_quoted_trip_is_offered_after_listing(trained_workspace):
    load_csv(trained_workspace, f"{CATALOG_HEADER}Vienna,Ring,Flight,{format_date(30)}\n", "catalog")
    assert list_destinations(trained_workspace) == {"Vienna"}


def test_store_updates_unvisited_trips_on_write(any_workspace):
    """Each store maintains the `unvisited` flag of a trip with its own query."""
    booking = {"user_id": "bo", "booking_id": "B1", "destination": "Rome"}
    unvisited_counts = []
    for status in ("Quote", "Confirmed", "Cancelled"):
        any_workspace.post([booking | {"status": status}])
        unvisited_counts.append(len(read_unvisited_trips(any_workspace.store)))
    assert unvisited_counts == [1, 0, 1]


def test_past_as_of_does_not_offer_past_departure(trained_workspace):
    assert trained_workspace.model().settings.as_of < format_date(-1)
    rows = f"Rome,Sole,Flight,{format_date(-1)}\nFaro,Mar,Flight,{format_date(0)}\n"
    load_csv(trained_workspace, CATALOG_HEADER + rows, "catalog")
    assert list_destinations(trained_workspace) == {"Faro"}
    assert trained_workspace.recommend("ann", when=format_date(-1))["destination"].tolist() == ["Faro"]


def test_single_overland_booking_does_not_make_distant_country_reachable(trained_workspace):
    load_csv(trained_workspace, "user_id,country\nann,United Kingdom\nbo,United Kingdom\n", "users")
    load_csv(trained_workspace, "user_id,destination,transport,start_date\nann,Melbourne,Train,2024-11-20\n")
    load_csv(trained_workspace, "destination,transport\nSydney,Train\nParis,Train\n", "catalog")
    assert list_destinations(trained_workspace, "ann") == list_destinations(trained_workspace, "bo") == {"Paris"}

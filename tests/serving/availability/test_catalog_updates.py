"""A partial catalog update changes only the columns that it contains, and only in the matching room."""

import pytest

from tests.serving.support import format_date, list_destinations, load_csv
from travelrec import BadInputError


def load_rooms(workspace, columns: str, *rows: str, **options):
    """Load `rows`, whose header is `columns`, as the rooms of one departure to Rome."""
    header, departure = "Product code,Destination,Departure date,Nights,Pax", f"R1,Rome,{format_date(30)},5,2"
    return load_csv(
        workspace, "\n".join([f"{header},{columns}", *(f"{departure},{row}" for row in rows)]), "catalog", **options
    )


def list_prices(workspace) -> list[float]:
    return workspace.recommend("ann")["price"].tolist()


def get_statuses_by_price(workspace) -> dict[str, str]:
    rooms = workspace.export("catalog")
    return dict(zip(rooms["accommodation_cost"], rooms["status"], strict=True))


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("availability", ["5,Cancelled", "0,On sale"])
def test_price_update_does_not_reopen_departure(trained_workspace, availability, replace):
    load_rooms(trained_workspace, "Price,Places left,Status", f"£1000,{availability}")
    assert load_rooms(trained_workspace, "Price", "£900", replace=replace).updated == 1
    assert list_destinations(trained_workspace) == set()


def test_stock_update_preserves_status(trained_workspace):
    load_rooms(trained_workspace, "Price,Places left,Status", "£1000,0,Cancelled")
    load_rooms(trained_workspace, "Places left", "5")
    assert list_destinations(trained_workspace) == set()


def test_status_update_preserves_stock(trained_workspace):
    load_rooms(trained_workspace, "Price,Places left,Status", "£1000,0,Sold out")
    load_rooms(trained_workspace, "Status", "On sale")
    assert list_destinations(trained_workspace) == set()


def test_status_update_reopens_departure_at_stored_price(trained_workspace):
    load_rooms(trained_workspace, "Price,Status", "£1000,Sold out")
    load_rooms(trained_workspace, "Status", "On sale")
    assert list_prices(trained_workspace) == [1000]


def test_sold_out_room_does_not_close_other_room(trained_workspace):
    load_rooms(trained_workspace, "Price,Status", "£1000,On sale", "£1500,Sold out")
    assert list_prices(trained_workspace) == [1000]


def test_room_update_matches_by_price(any_workspace):
    load_rooms(any_workspace, "Price,Status", "£1000,On sale", "£1500,On sale")
    load_rooms(any_workspace, "Price,Status", "£1500,Sold out")
    assert get_statuses_by_price(any_workspace) == {"1000": "On sale", "1500": "Sold out"}


def test_next_cheapest_room_replaces_sold_out_room(trained_workspace):
    load_rooms(trained_workspace, "Price,Status", "£1000,On sale", "£1500,On sale")
    load_rooms(trained_workspace, "Price,Status", "£1000,Sold out")
    assert list_prices(trained_workspace) == [1500]


def test_update_without_price_applies_to_all_rooms(sqlite_workspace):
    load_rooms(sqlite_workspace, "Price,Status", "£1000,On sale", "£1500,On sale")
    load_rooms(sqlite_workspace, "Status", "Cancelled")
    assert get_statuses_by_price(sqlite_workspace) == {"1000": "Cancelled", "1500": "Cancelled"}


def test_repricing_all_rooms_preserves_statuses(sqlite_workspace):
    load_rooms(sqlite_workspace, "Price,Status", "£1000,Sold out", "£1500,On sale")
    load_rooms(sqlite_workspace, "Price", "£1600", "£1100")
    assert get_statuses_by_price(sqlite_workspace) == {"1100": "Sold out", "1600": "On sale"}


def test_ambiguous_room_update_aborts_load(sqlite_workspace):
    load_rooms(sqlite_workspace, "Price,Status", "£1000,On sale", "£1500,On sale")
    with pytest.raises(BadInputError, match="has 2 stored prices, none equal to 1200"):
        load_rooms(sqlite_workspace, "Price,Status", "£1200,Sold out")
    assert get_statuses_by_price(sqlite_workspace) == {"1000": "On sale", "1500": "On sale"}


def test_ambiguous_repricing_aborts_load(sqlite_workspace):
    load_rooms(sqlite_workspace, "Price,Status", "£1000,Sold out", "£1500,On sale")
    with pytest.raises(BadInputError, match="which room has which availability"):
        load_rooms(sqlite_workspace, "Price", "£1500", "£2000")
    assert get_statuses_by_price(sqlite_workspace) == {"1000": "Sold out", "1500": "On sale"}

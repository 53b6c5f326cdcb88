"""`budget` and `total` are compared with each departure's own price. An unknown price fails both filters."""

import pytest

from tests.commands import run_command
from tests.serving.support import format_date, list_destinations, load_csv
from travelrec import Filters, Settings

PRICE_LIMITS = [{"budget": 60}, {"total": 600}]


def load_departures(workspace, *departures: tuple[str, str]):
    """Load the (destination, price) pairs `departures` on consecutive days, for a party of 2 and 5 nights."""
    rows = [f"{name},Luna,Flight,{format_date(30 + day)},5,2,{price}" for day, (name, price) in enumerate(departures)]
    load_csv(workspace, "\n".join(["Destination,Hotel,Transport,Departure date,Nights,Pax,Price", *rows]), "catalog")


@pytest.mark.parametrize("limit", PRICE_LIMITS)
def test_departure_without_rate_fails_limit_despite_cheaper_departure(trained_workspace, limit):
    load_departures(trained_workspace, ("Rome", "€9000"), ("Rome", "£500"))
    assert trained_workspace.recommend("ann", filters=Filters(**limit))["price"].tolist() == [500]
    assert trained_workspace.recommend("ann", when=format_date(23), filters=Filters(**limit)).empty


@pytest.mark.parametrize("limit", [{"budget": 10_000}, {"total": 100_000}])
def test_empty_list_reports_missing_rate(trained_workspace, limit):
    load_departures(trained_workspace, ("Rome", "€90"))
    lists = trained_workspace.recommend("ann", filters=Filters(**limit))
    assert lists.empty
    assert "the missing exchange rate for EUR leaves 0" in lists.attrs["why_short"]


def test_full_list_warns_of_missing_rate(trained_workspace):
    load_departures(trained_workspace, ("Rome", "€90"), ("Faro", "£500"))
    assert (
        "no exchange rate for EUR" in run_command(trained_workspace, "recommend", "ann", "-k", 1, "--budget", 60).stderr
    )


def test_departure_without_rate_is_offered_without_budget(trained_workspace):
    load_departures(trained_workspace, ("Rome", "€9000"))
    assert trained_workspace.recommend("ann")[["price", "currency"]].to_numpy().tolist() == [[9000, "EUR"]]


def test_rate_converts_price_for_budget(trained_workspace):
    load_departures(trained_workspace, ("Rome", "€1200"), ("Faro", "€1210"))
    trained_workspace.train(Settings(epochs=2, currency="GBP", rates={"EUR": 0.5}))
    assert [list_destinations(trained_workspace, **limit) for limit in PRICE_LIMITS] == [{"Rome"}, {"Rome"}]


@pytest.mark.parametrize("limit", [{"budget": 10_000}, {"total": 100_000}])
def test_zero_price_fails_price_limit(trained_workspace, limit):
    load_departures(trained_workspace, ("Rome", "£0"), ("Faro", "£500"))
    assert list_destinations(trained_workspace, **limit) == {"Faro"}


def test_zero_price_is_not_cheapest(trained_workspace):
    load_departures(trained_workspace, ("Rome", "£0"), ("Rome", "£500"))
    assert trained_workspace.recommend("ann")["price"].tolist() == [500]


def test_zero_price_is_returned_as_null(trained_workspace):
    load_departures(trained_workspace, ("Rome", "£0"))
    assert trained_workspace.recommend("ann")["price"].isna().tolist() == [True]


def test_full_audience_warns_of_missing_rate(trained_workspace):
    load_departures(trained_workspace, ("Rome", "€90"), ("Rome", "£500"))
    audience = trained_workspace.audience("Rome", 1, filters=Filters(budget=60))
    assert len(audience) == 1
    assert "no exchange rate for EUR" in audience.attrs["warning"]

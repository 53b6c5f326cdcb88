"""Property-based comparison of lists, audiences and campaigns with an oracle that reads only the generated inputs."""

import math
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date, timedelta
from fractions import Fraction
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from tests.serving.support import copy_workspace
from tests.support import recommend_all_users
from travelrec import BadInputError, Filters, Settings, Workspace

TODAY = date.today()
COUNTRIES = {
    "Tenerife": "Spain", "Mallorca": "Spain", "Madrid": "Spain", "Crete": "Greece", "Athens": "Greece",
    "Rome": "Italy", "Naples": "Italy", "Lisbon": "Portugal", "Oslo": "Norway", "Vienna": "Austria",
}  # fmt: skip
TOWNS = list(COUNTRIES)
DESTINATION_NAMES = ["Spain", "Greece", "Italy", "Japan", *TOWNS]
USER_IDS = [f"u{index:02}" for index in range(12)]
RATES = {"GBP": 1, "EUR": 0.5}  # CHF has no rate.
BOOKED_NIGHT_COUNT, BOOKED_PARTY_SIZE = 4, 2
START_DATES = [None, *(TODAY + timedelta(days) for days in (-1, 0, 35, 41, 44, 70, 100))]
AMOUNTS = [0, 200, 400, 800, 1600]
OPEN_STATUSES = [None, "On sale"]

type Trip = tuple[str, str]  # Town and hotel.


@dataclass(frozen=True)
class Booking:
    """One row of the training data."""

    user_id: str
    town: str
    hotel: str
    start_date: date
    status: str = "Confirmed"

    @property
    def amount(self) -> int:
        """The price in GBP. It is equal for all bookings of a town, and therefore equals their median."""
        return 160 * (1 + TOWNS.index(self.town))


# Vienna has only a quote, Oslo only a cancellation, and the last two users have no visit.
BOOKINGS = [
    *(Booking(USER_IDS[index], TOWNS[index % 8], "Alpha", date(2024, 1 + index, 15)) for index in range(10)),
    *(Booking(USER_IDS[index], TOWNS[index + 3], "Beta", date(2023, 2 + index, 20)) for index in range(4)),
    Booking("u04", "Lisbon", "Alpha", TODAY + timedelta(40)),
    Booking("u05", "Naples", "Beta", TODAY + timedelta(40), "Cancelled"),
    Booking("u10", "Vienna", "Alpha", date(2024, 3, 15), "Quote"),
    Booking("u11", "Oslo", "Alpha", date(2024, 3, 15), "Cancelled"),
]
VISITS = [booking for booking in BOOKINGS if booking.status == "Confirmed"]


@dataclass(frozen=True)
class Room:
    """One row of a catalog. The rooms of one departure share a `product_id`."""

    product_id: str
    town: str
    hotel: str
    start_date: date | None
    night_count: int
    party_size: int
    amount: int | None
    currency: str
    remaining_capacity: int | None
    status: str | None


@dataclass(frozen=True)
class Update:
    """A later catalog file, with a subset of the rows and of the optional columns."""

    columns: frozenset[str]
    rooms: list[tuple[Room, Room]]  # Each stored room, with its row in the file.


@dataclass(frozen=True)
class Scenario:
    """The data that is loaded after training."""

    catalog: list[Room]
    update: Update
    refusals: list[tuple[str, str]]  # User id and destination.
    consent: dict[str, str | None]  # Loaded as a users table.
    posted_consent: dict[str, str]  # Posted after the users table.


@dataclass(frozen=True)
class Query:
    """The parameters of one list, one audience and one campaign."""

    filters: Filters
    k: int
    user_id: str
    town: str
    max_share: float


CAPACITIES = st.sampled_from([9, 9, None, 0, 1, 2, 3])
STATUSES = st.sampled_from([*OPEN_STATUSES * 3, "Sold out", "Cancelled", "On request"])
CURRENCIES = st.sampled_from(["GBP", "GBP", "EUR", "CHF"])


@st.composite
def generate_catalog(draw) -> list[Room]:
    rooms = []
    for index in range(draw(st.sampled_from([16, 8, 24, 2, 0]))):
        town, hotel = draw(st.sampled_from(TOWNS)), draw(st.sampled_from(["Alpha", "Beta"]))
        start_date, night_count, party_size = (
            draw(st.sampled_from(START_DATES)),
            draw(st.sampled_from([2, 4])),
            draw(st.integers(1, 2)),
        )
        amounts = draw(st.lists(st.sampled_from(AMOUNTS), max_size=3, unique=True)) or [None]
        rooms += [
            Room(
                f"P{index}",
                town,
                hotel,
                start_date,
                night_count,
                party_size,
                amount,
                draw(CURRENCIES),
                draw(CAPACITIES),
                draw(STATUSES),
            )
            for amount in amounts
        ]
    return rooms


@st.composite
def generate_update(draw, catalog: list[Room]) -> Update:
    columns = draw(st.frozensets(st.sampled_from(["Price", "Places left", "Status"])))
    room_counts = Counter(room.product_id for room in catalog)
    rows = [room for room in catalog if draw(st.sampled_from([True, True, False]))]
    if "Price" not in columns:  # Each row then applies to all rooms of its departure.
        rows = list({room.product_id: room for room in rows}.values())
    pairs = []
    for room in rows:
        row = replace(room, remaining_capacity=draw(CAPACITIES), status=draw(STATUSES))
        if room_counts[room.product_id] == 1:  # A new price is unambiguous only for a single room.
            row = replace(row, amount=draw(st.sampled_from([None, *AMOUNTS])), currency=draw(CURRENCIES))
        pairs.append((room, row))
    return Update(columns, pairs)


@st.composite
def generate_scenario(draw) -> Scenario:
    catalog, user_ids = draw(generate_catalog()), st.sampled_from(USER_IDS)
    consent_values = st.sampled_from(["yes", "yes", "yes", "TRUE", "no", None])
    return Scenario(
        catalog=catalog,
        update=draw(generate_update(catalog)),
        refusals=[(user_id, draw(st.sampled_from(DESTINATION_NAMES))) for user_id in USER_IDS[2:]],
        consent={user_id: draw(consent_values) for user_id in USER_IDS},
        posted_consent=draw(st.dictionaries(user_ids, st.sampled_from(["yes", "no"]), max_size=2)),
    )


@st.composite
def generate_query(draw) -> Query:
    strategies = {
        "countries": st.lists(st.sampled_from(["Spain", "Greece", "Italy", "Japan"]), min_size=1, max_size=3),
        "budget": st.sampled_from([200, 100, 50, 20]),
        "total": st.sampled_from([1600, 800, 400, 100]),
        "party": st.integers(1, 4),
        "month": st.sampled_from([day.month for day in START_DATES if day]),
        "exclude": st.lists(st.sampled_from(DESTINATION_NAMES), min_size=1, max_size=2),
    }
    names = draw(st.lists(st.sampled_from(list(strategies)), max_size=3, unique=True))
    return Query(
        filters=Filters(include_unlisted=draw(st.booleans()), **{name: draw(strategies[name]) for name in names}),
        k=draw(st.sampled_from([3, 1, 10])),
        user_id=draw(st.sampled_from(USER_IDS)),
        town=draw(st.sampled_from(TOWNS[:8])),
        max_share=draw(st.sampled_from([0.5, 0.2, 0.34, 0.75, 1])),
    )


class Oracle:
    """A reference implementation of the documented eligibility rules."""

    def __init__(self, scenario: Scenario) -> None:
        self.rooms = [self._apply_update(room, scenario.update) for room in scenario.catalog]
        self.refusals = scenario.refusals
        consent_values = scenario.consent | scenario.posted_consent
        self.consenting_ids = {
            user_id for user_id, consent_value in consent_values.items() if consent_value in ("yes", "TRUE")
        }

    def list_offers(self, user_id: str, filters: Filters) -> set[tuple]:
        """Return the town, hotel, product id, start date, price and currency of each eligible offer of `user_id`."""
        excluded_names = {visit.town for visit in VISITS if visit.user_id == user_id}
        excluded_names |= {
            destination for refusing_user_id, destination in self.refusals if refusing_user_id == user_id
        } | set(filters.exclude)
        offers = {
            self._build_offer(room, filters) for room in self.rooms if self._is_room_bookable(room, user_id, filters)
        }
        offers |= {(*trip, None, None, None, None) for trip in self._list_unlisted_trips(filters)}
        return {
            offer
            for offer in offers
            if excluded_names.isdisjoint([offer[0], COUNTRIES[offer[0]]])
            and (not filters.countries or COUNTRIES[offer[0]] in filters.countries)
        }

    @staticmethod
    def _apply_update(room: Room, update: Update) -> Room:
        for stored_room, row in update.rooms:
            if stored_room == room or (stored_room.product_id == room.product_id and "Price" not in update.columns):
                is_repriced = "Price" in update.columns and row.amount is not None
                return replace(
                    row if is_repriced else room,
                    remaining_capacity=(row if "Places left" in update.columns else room).remaining_capacity,
                    status=(row if "Status" in update.columns else room).status,
                )
        return room

    @staticmethod
    def _build_offer(room: Room, filters: Filters) -> tuple:
        price = room.amount * (filters.party or room.party_size) / room.party_size if room.amount else None
        return (
            room.town,
            room.hotel,
            room.product_id,
            room.start_date and str(room.start_date),
            price,
            price and room.currency,
        )

    def _is_room_bookable(self, room: Room, user_id: str, filters: Filters) -> bool:
        party_size = filters.party or room.party_size
        if room.status not in OPEN_STATUSES or (
            room.remaining_capacity is not None and room.remaining_capacity < party_size
        ):
            return False
        if room.start_date and (room.start_date < TODAY or filters.month not in (None, room.start_date.month)):
            return False
        if room.start_date and any(
            visit.user_id == user_id
            and visit.start_date <= room.start_date + timedelta(room.night_count)
            and room.start_date <= visit.start_date + timedelta(BOOKED_NIGHT_COUNT)
            for visit in VISITS
        ):
            return False
        is_priced = room.amount and room.currency in RATES
        per_person_price = room.amount * RATES[room.currency] / room.party_size if is_priced else math.inf
        nightly_price = per_person_price / room.night_count
        trip = room.town, room.hotel
        if all(trip_room.amount is None for trip_room in self.rooms if (trip_room.town, trip_room.hotel) == trip):
            nightly_price = get_booked_price(trip) / BOOKED_NIGHT_COUNT
        return is_within_limits(filters, nightly_price, per_person_price * party_size)

    def _list_unlisted_trips(self, filters: Filters) -> set[Trip]:
        if self.rooms and not filters.include_unlisted:
            return set()
        listed_trips = {(room.town, room.hotel) for room in self.rooms}
        scheduled_towns = {room.town for room in self.rooms if room.start_date}
        return {
            trip
            for visit in VISITS
            if (trip := (visit.town, visit.hotel)) not in listed_trips
            and visit.town not in scheduled_towns
            and filters.month in (None, visit.start_date.month)
            and is_within_limits(
                filters, (price := get_booked_price(trip)) / BOOKED_NIGHT_COUNT, price * (filters.party or 1)
            )
        }


def get_booked_price(trip: Trip) -> float:
    """Return the price per person of `trip`, or infinity if it has no visit."""
    return next((visit.amount / BOOKED_PARTY_SIZE for visit in VISITS if (visit.town, visit.hotel) == trip), math.inf)


def is_within_limits(filters: Filters, nightly_price: float, total_price: float) -> bool:
    return (filters.budget is None or nightly_price <= filters.budget) and (
        filters.total is None or total_price <= filters.total
    )


def compute_capacity(max_share: float, list_count: int) -> int:
    return math.floor(Fraction(str(max_share)) * list_count)


def count_matched_users(towns_by_user: dict[str, set[str]], capacity: int) -> int:
    """Return the size of a maximum matching, by augmenting paths, in which a town has at most `capacity` users."""
    users_by_slot: dict[tuple[str, int], str] = {}

    def augment_path(user_id: str, visited_slots: set) -> bool:
        for slot in ((town, index) for town in sorted(towns_by_user[user_id]) for index in range(capacity)):
            if slot not in visited_slots:
                visited_slots.add(slot)
                if slot not in users_by_slot or augment_path(users_by_slot[slot], visited_slots):
                    users_by_slot[slot] = user_id
                    return True
        return False

    return sum(augment_path(user_id, set()) for user_id in towns_by_user)


def build_catalog_table(rooms: list[Room], optional_columns) -> pd.DataFrame:
    def build_row(room: Room) -> dict:
        optional_cells = {
            "Price": None if room.amount is None else f"{room.amount} {room.currency}",
            "Places left": None if room.remaining_capacity is None else str(room.remaining_capacity),
            "Status": room.status,
        }
        return {
            "Product code": room.product_id,
            "Destination": room.town,
            "Country": COUNTRIES[room.town],
            "Hotel": room.hotel,
            "Departure date": room.start_date and str(room.start_date),
            "Nights": str(room.night_count),
            "Pax": str(room.party_size),
        } | {name: optional_cells[name] for name in sorted(optional_columns)}

    return pd.DataFrame(map(build_row, rooms), dtype="str")


def load_scenario(workspace: Workspace, scenario: Scenario) -> None:
    if scenario.catalog:
        workspace.load(build_catalog_table(scenario.catalog, ["Price", "Places left", "Status"]), kind="catalog")
    if rows := [row for _, row in scenario.update.rooms]:
        workspace.load(build_catalog_table(rows, scenario.update.columns), kind="catalog")
    consent = pd.DataFrame(scenario.consent.items(), columns=["user_id", "marketing_consent"], dtype="str")
    workspace.load(consent, kind="users")
    for user_id, consent_value in scenario.posted_consent.items():
        quote = {"user_id": user_id, "destination": "Lima", "status": "Quote"}
        workspace.post([quote | {"metadata": {"user_marketing_consent": consent_value}}])
    for user_id, destination in scenario.refusals:
        workspace.feedback(user_id, destination, "no")


def assert_offers_allowed(lists: pd.DataFrame, allowed_offers: dict[str, set[tuple]]) -> dict[str, set[str]]:
    """Assert that each row of `lists` is in `allowed_offers` and that no list repeats a town. Return the towns by user."""
    cells = lists[["user_id", "destination", "accommodation", "product_id", "start_date", "price", "currency"]]
    towns_by_user: dict[str, set[str]] = {}
    for user_id, *offer in cells.astype(object).where(cells.notna(), None).itertuples(index=False):
        assert tuple(offer) in allowed_offers.get(user_id, ()), user_id
        assert offer[0] not in towns_by_user.setdefault(user_id, set()), user_id
        towns_by_user[user_id].add(offer[0])
    return towns_by_user


def assert_lists_valid(lists: pd.DataFrame, allowed_offers: dict[str, set[tuple]], k: int) -> None:
    towns_by_user = assert_offers_allowed(lists, allowed_offers)
    expected_lengths = {
        user_id: min(k, len({offer[0] for offer in offers})) for user_id, offers in allowed_offers.items()
    }
    assert {user_id: len(towns_by_user.get(user_id, ())) for user_id in allowed_offers} == expected_lengths


def assert_campaign_valid(workspace: Workspace, query: Query, allowed_offers: dict[str, set[tuple]]) -> None:
    candidates = {user_id: {offer[0] for offer in offers} for user_id, offers in allowed_offers.items() if offers}
    expected_list_count = max(
        list_count
        for list_count in range(len(candidates) + 1)
        if count_matched_users(candidates, compute_capacity(query.max_share, list_count)) >= list_count
    )
    options = {"filters": query.filters, "max_share": query.max_share, "ignore_consent": False, "reasons": False}
    if candidates and not expected_list_count:
        event("campaign: infeasible")
        with pytest.raises(BadInputError, match="cannot be met"):
            recommend_all_users(workspace, query.k, **options)
        return
    event(f"campaign: {'partial' if expected_list_count < len(candidates) else 'complete' if candidates else 'empty'}")
    (lists,) = workspace.recommend_all(query.k, **options)
    towns_by_user = assert_offers_allowed(lists, allowed_offers)
    assert len(towns_by_user) == expected_list_count
    assert ("cannot be met" in lists.attrs.get("why_short", "")) == (expected_list_count < len(candidates))
    capacity, offer_counts = compute_capacity(query.max_share, len(towns_by_user)), Counter(lists["destination"])
    assert max(offer_counts.values(), default=0) <= capacity
    for user_id, towns in towns_by_user.items():
        assert len(towns) == query.k or all(offer_counts[town] == capacity for town in candidates[user_id] - towns), (
            user_id
        )


def assert_query_matches_oracle(workspace: Workspace, oracle: Oracle, query: Query) -> None:
    allowed_offers = {user_id: oracle.list_offers(user_id, query.filters) for user_id in USER_IDS}
    consenting_offers = {user_id: allowed_offers[user_id] for user_id in oracle.consenting_ids}
    event(f"any offer: {any(allowed_offers.values())}")

    lists = workspace.recommend(query.user_id, query.k, filters=query.filters)
    assert_lists_valid(lists, {query.user_id: allowed_offers[query.user_id]}, query.k)
    assert_lists_valid(
        recommend_all_users(workspace, query.k, filters=query.filters, reasons=False), allowed_offers, query.k
    )
    town_offers = {
        user_id: {offer for offer in offers if offer[0] == query.town} for user_id, offers in consenting_offers.items()
    }
    assert_lists_valid(workspace.audience(query.town, filters=query.filters), town_offers, 1)
    assert_campaign_valid(workspace, query, consenting_offers)


@pytest.fixture(scope="module")
def oracle_directory(tmp_path_factory):
    rows = [
        vars(booking) | {"country": COUNTRIES[booking.town], "price": f"{booking.amount} GBP"} for booking in BOOKINGS
    ]
    bookings = pd.DataFrame(rows).rename(columns={"town": "destination"})
    with Workspace(tmp_path_factory.mktemp("trained")) as workspace:
        workspace.load(bookings.assign(nights=BOOKED_NIGHT_COUNT, party_size=BOOKED_PARTY_SIZE).astype("str"))
        workspace.train(Settings(epochs=2, rates={"EUR": RATES["EUR"]}))
    return workspace.home


@settings(max_examples=6)
@given(scenario=generate_scenario(), queries=st.lists(generate_query(), min_size=3, max_size=3))
def test_offers_match_oracle(oracle_directory, scenario, queries):
    oracle = Oracle(scenario)
    with (
        tempfile.TemporaryDirectory() as directory,
        copy_workspace(oracle_directory, Path(directory)) as workspace,
    ):
        load_scenario(workspace, scenario)
        unfiltered_offers = {user_id: oracle.list_offers(user_id, Filters()) for user_id in USER_IDS}
        assert_lists_valid(recommend_all_users(workspace, len(TOWNS), reasons=False), unfiltered_offers, len(TOWNS))
        for query in queries:
            assert_query_matches_oracle(workspace, oracle, query)

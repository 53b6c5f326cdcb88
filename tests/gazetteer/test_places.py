"""Resolution of place names, country names and synonyms."""

import pytest

from travelrec.gazetteer.areas import find_country
from travelrec.gazetteer.places import resolve_place
from travelrec.gazetteer.synonyms import get_canonical_term


@pytest.mark.parametrize(
    ("expected_id", "spellings"),
    [
        ("vienna-austria", ["Vienna", "WIEN", "wien, österreich", "Vienna (AT)", "Vienna Austria", "Вена"]),
        ("sao-paulo-brazil", ["São Paulo", "sao paulo", "SAO PAULO, BRA"]),
        ("new-york-city-united-states", ["New York", "NYC", "New York, NY, USA", "New York City, U.S.A."]),
        ("cape-town-south-africa", ["Cape Town", "Cape Town, SA"]),
        ("paris-france", ["Paris", "Paris, France"]),
        ("paris-united-states", ["Paris, Texas", "Paris, TX"]),
        ("cambridge-united-kingdom", ["Cambridge, UK", "Cambridge, England"]),
        ("cambridge-united-states", ["Cambridge, MA"]),
        ("portland-maine-united-states", ["Portland, ME"]),
        ("mexico", ["Mexico", "México"]),
        ("bali-indonesia", ["Bali", "Bali, Indonesia"]),
        ("atlanta-united-states", ["Atlanta, Georgia"]),
        ("georgia", ["Georgia"]),
        ("cancun-mexico", ["Cancun", "Cancún", "Cancun, Mexico"]),
        ("granada-spain", ["Granada", "Granada, Spain"]),
        ("tenerife-spain", ["Tenerife", "Teneriffa"]),
        ("bruges-belgium", ["Bruges", "Brugge", "Brügge"]),
        ("rome-italy", ["Rome", "Roma", "Rom"]),
    ],
)
def test_spellings_resolve_to_same_id(expected_id, spellings):
    assert {resolve_place(name).destination_id for name in spellings} == {expected_id}


@pytest.mark.parametrize(
    ("name", "expected_reason_prefix"),
    [
        ("Cambridge", "several places have"),
        ("Newcastle", "several places have"),
        ("Kemer", "several places have"),
        ("Asia", "not in the"),
        ("TBD", "not in the"),
        ("Narnia", "not in the"),
        ("Paris, Narnia", "not in the"),
        ("London, Paris", "lists several"),
    ],
)
def test_unresolved_name_is_preserved(name, expected_reason_prefix):
    destination = resolve_place(name)
    assert (destination.destination, destination.latitude) == (name, None)
    assert destination.unresolved_reason.startswith(expected_reason_prefix)


def test_country_disambiguates_homonyms():
    assert resolve_place("Cambridge", "United Kingdom").latitude == pytest.approx(52.2, abs=0.1)


def test_position_disambiguates_homonyms():
    assert resolve_place("Paris", position=(33.66, -95.55)).country == "United States"


def test_missing_name_resolves_to_country():
    assert resolve_place(None, "Korea, Republic of").destination == "South Korea"


def test_within_lists_containing_areas():
    assert {"united-states", "hawaii-united-states"} <= set(resolve_place("Honolulu").within.split())


@pytest.mark.parametrize(
    ("expected_name", "spellings"),
    [
        ("United States", ["American", "USA", "us", "United States of America"]),
        ("South Korea", ["Korean", "South Korea", "Korea, South"]),
    ],
)
def test_find_country_resolves_spellings(expected_name, spellings):
    assert {find_country(spelling).name for spelling in spellings} == {expected_name}


def test_find_country_returns_none_for_unknown_nationality():
    assert find_country("Martian") is None


def test_synonyms_map_to_canonical_term():
    assert {get_canonical_term("transport", synonym) for synonym in ("Plane", "AIRPLANE", "flight")} == {"Flight"}

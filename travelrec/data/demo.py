"""Seeded generators of the demo data. The cities are real; all users, bookings and prices are synthetic."""

import numpy as np
import pandas as pd

from travelrec.data.dates import ONE_DAY, ONE_MONTH
from travelrec.gazetteer import places
from travelrec.gazetteer.geometry import compute_distances_km, get_landmass_ids, to_unit_vectors

EXAMPLE_USER = "John Smith"
_STYLES = ("city", "beach", "culture", "nature")
_TAGS_BY_STYLE = {
    "city": "city;shopping",
    "beach": "beach;sun",
    "culture": "culture;history",
    "nature": "nature;hiking",
}
# Each entry is name/style/nightly hotel price in USD/peak month/prominence.
_DESTINATIONS = """
London, UK/city/190/6/10; Paris, France/city/180/5/10; New York, USA/city/240/10/9; Tokyo, Japan/city/150/4/7
Berlin, Germany/city/110/7/5; Amsterdam, Netherlands/city/170/5/6; Barcelona, Spain/city/130/6/8
Madrid, Spain/city/110/5/4; Dublin, Ireland/city/150/7/4; Copenhagen, Denmark/city/170/7/3; Chicago, USA/city/170/7/3
Singapore/city/170/2/4; Seoul, South Korea/city/100/10/3; Dubai, UAE/city/190/1/5; Sydney, Australia/city/170/1/4
Toronto, Canada/city/150/8/3; San Francisco, USA/city/220/9/4; Buenos Aires, Argentina/city/70/11/2
Bangkok, Thailand/city/55/1/6; Milan, Italy/city/150/9/3; Cancun, Mexico/beach/150/2/6; Phuket, Thailand/beach/70/1/5
Bali, Indonesia/beach/70/8/6; Honolulu, USA/beach/250/7/4; Miami, USA/beach/200/3/4; Nice, France/beach/160/7/3
Palma, Spain/beach/130/8/5; Antalya, Turkey/beach/80/8/4; Split, Croatia/beach/110/7/3; Faro, Portugal/beach/100/8/3
Rio de Janeiro, Brazil/beach/90/2/3; Punta Cana, Dominican Republic/beach/160/1/3; Santorini, Greece/beach/210/7/3
Da Nang, Vietnam/beach/45/4/2; Gold Coast, Australia/beach/140/12/2; Rome, Italy/culture/140/5/9
Florence, Italy/culture/150/5/4; Athens, Greece/culture/95/9/4; Prague, Czechia/culture/85/6/5
Vienna, Austria/culture/125/12/4; Istanbul, Turkey/culture/75/5/5; Kyoto, Japan/culture/140/4/4
Lisbon, Portugal/culture/110/6/5; Edinburgh, UK/culture/150/8/4; Marrakesh, Morocco/culture/70/3/3
Cairo, Egypt/culture/60/12/2; Mexico City, Mexico/culture/75/11/3; Hanoi, Vietnam/culture/40/11/2
Jaipur, India/culture/45/1/2; Krakow, Poland/culture/65/6/2; Reykjavik, Iceland/nature/200/7/4
Banff, Canada/nature/210/7/3; Vancouver, Canada/nature/180/8/3; Queenstown, New Zealand/nature/170/1/2
Cape Town, South Africa/nature/95/12/3; Cusco, Peru/nature/55/6/3; Bergen, Norway/nature/170/7/2
Innsbruck, Austria/nature/130/2/3; Kathmandu, Nepal/nature/30/10/1; Denver, USA/nature/150/1/2
"""
# By country: its percentage of the users, its first names and its last names.
_HOME_COUNTRIES = {
    "United States": (
        24,
        "James Emily Michael Olivia David Ava Daniel Grace",
        "Miller Johnson Davis Carter Reed Brooks Hayes Walker",
    ),
    "United Kingdom": (
        16,
        "Oliver Amelia Harry Isla George Freya Alfie Poppy",
        "Taylor Evans Wright Hughes Clarke Turner Bell Shaw",
    ),
    "Germany": (
        14,
        "Lukas Anna Jonas Lena Felix Marie Paul Clara",
        "Müller Schmidt Fischer Weber Becker Wagner Koch Vogel",
    ),
    "France": (
        9,
        "Louis Camille Hugo Chloé Jules Manon Théo Inès",
        "Martin Bernard Dubois Moreau Laurent Petit Roux Girard",
    ),
    "Spain": (
        6,
        "Pablo Lucía Diego Marta Javier Elena Mateo Carmen",
        "García López Ruiz Moreno Navarro Torres Ortega Vidal",
    ),
    "Canada": (
        6,
        "Liam Emma Noah Zoe Ethan Maya Owen Claire",
        "Tremblay Roy Campbell Gagnon Fraser Wilson Scott Young",
    ),
    "Australia": (
        6,
        "Jack Mia Lachlan Ruby Cooper Matilda Mason Ella",
        "Kelly Ryan Murphy Harris Mitchell King Cox Ward",
    ),
    "Japan": (7, "Haruto Yui Ren Hana Sota Aoi Kenji Mei", "Sato Suzuki Tanaka Ito Kato Yamada Mori Abe"),
    "India": (6, "Arjun Priya Rohan Anaya Vikram Diya Kabir Meera", "Sharma Patel Singh Iyer Rao Gupta Nair Das"),
    "Brazil": (6, "João Ana Pedro Beatriz Rafael Júlia Lucas Camila", "Silva Santos Costa Lima Souza Rocha Alves Dias"),
}
# By accommodation: its price relative to a hotel's, and the user budget (about -1 to 1) that it matches best.
_ACCOMMODATIONS = {"Hostel": (0.3, -1.2), "Apartment": (0.75, -0.3), "Hotel": (1.0, 0.4), "Resort": (1.7, 1.0)}
_FIRST_MONTH, _MONTH_COUNT = np.datetime64("2023-01"), 36
_MAX_TRIPS_PER_USER = 16


def generate_bookings(user_count: int = 3000, seed: int = 0) -> pd.DataFrame:
    """Generate the bookings of `user_count` users, and one of `EXAMPLE_USER`, from `seed`.

    A user's choices depend on their home country, style preferences and budget, the season and their previous trip.
    """
    rng = np.random.default_rng(seed)
    rows = _parse_destination_rows()
    names, styles = np.array([row[0] for row in rows]), np.array([_STYLES.index(row[1]) for row in rows])
    nightly_prices, peak_months, prominence = np.array([row[2:] for row in rows], float).T
    destination_vectors, destination_landmasses = _geocode_names(names.tolist())
    country_vectors, country_landmasses = _geocode_names(list(_HOME_COUNTRIES))

    country_weights = np.array([country[0] for country in _HOME_COUNTRIES.values()])
    home_indices = rng.choice(len(country_weights), user_count, p=country_weights / country_weights.sum())
    ages = rng.triangular(18, 32, 76, user_count).astype(int)
    first_name_indices, last_name_indices = rng.integers(8, size=user_count), rng.integers(8, size=user_count)
    age_biases = np.outer(ages - 40, [-0.03, -0.01, 0.04, -0.01])
    preferred_styles = (rng.gumbel(size=(user_count, 4)) + age_biases).argmax(axis=1)
    style_preferences = 3.0 * np.eye(4)[preferred_styles] + rng.normal(0, 0.5, (user_count, 4))
    budgets = np.tanh((ages - 36) / 25 + rng.normal(0, 0.6, user_count))
    party_sizes = rng.choice([1, 2, 3, 4], user_count, p=[0.35, 0.45, 0.08, 0.12])
    distances_km = compute_distances_km(country_vectors[home_indices, None], destination_vectors)
    utilities = (
        style_preferences[:, styles]
        + 0.8 * np.log(prominence)
        - 0.9 * np.log(distances_km + 700)
        + 1.2 * np.outer(budgets, np.log(nightly_prices / 110))
    )
    trip_counts = np.minimum(rng.geometric(0.27, user_count), _MAX_TRIPS_PER_USER)
    has_trip = np.arange(_MAX_TRIPS_PER_USER) < trip_counts[:, None]
    # The start time of each trip as a fraction of the generated period. The padding value 2 sorts last.
    start_fractions = np.sort(np.where(has_trip, rng.random(has_trip.shape), 2), axis=1)
    price_factors, matching_budgets = np.array(list(_ACCOMMODATIONS.values())).T

    chunks, proximity_bonuses = [], np.zeros_like(utilities)
    for trip_index in range(trip_counts.max()):
        users = np.flatnonzero(trip_counts > trip_index)
        month_offsets = start_fractions[users, trip_index] * _MONTH_COUNT
        months = month_offsets.astype(int)
        seasonality = 0.7 * np.cos((months[:, None] % 12 + 1 - peak_months) * np.pi / 6)
        scores = utilities[users] + proximity_bonuses[users] + seasonality + rng.gumbel(size=seasonality.shape)
        destinations = scores.argmax(axis=1)
        utilities[users, destinations] -= 2
        next_distances_km = compute_distances_km(destination_vectors[destinations, None], destination_vectors)
        proximity_bonuses[users] = 1.2 * np.exp(-next_distances_km / 900)
        accommodation_scores = rng.gumbel(size=(len(users), 4)) - 2.5 * (budgets[users, None] - matching_budgets) ** 2
        resort_penalties = 9 * np.outer(styles[destinations] != _STYLES.index("beach"), [0, 0, 0, 1])
        accommodations = (accommodation_scores - resort_penalties).argmax(axis=1)
        trip_km, trip_party_sizes = distances_km[users, destinations], party_sizes[users]
        nights = 2 + rng.poisson(1.5 + 3 * (styles[destinations] % 2) + trip_km / 3000)
        is_same_landmass = country_landmasses[home_indices[users]] == destination_landmasses[destinations]
        is_overland = (trip_km < 900) & is_same_landmass & (rng.random(len(users)) < 0.7)
        start_dates = _FIRST_MONTH + months * ONE_MONTH + (month_offsets % 1 * 28).astype(int) * ONE_DAY
        nightly_costs = nightly_prices[destinations] * price_factors[accommodations] * trip_party_sizes**0.6
        mean_ratings = 3.7 + 0.25 * style_preferences[users, styles[destinations]]
        chunks.append(pd.DataFrame({
            "user": users,
            "destination": names[destinations],
            "accommodation": np.array(list(_ACCOMMODATIONS))[accommodations],
            "transport": np.where(is_overland, np.where(trip_party_sizes > 2, "Car", "Train"), "Flight"),
            "start_date": start_dates,
            "end_date": start_dates + nights * ONE_DAY,
            "accommodation_cost": (nightly_costs * nights * rng.lognormal(0, 0.15, len(users))).round(),
            "transport_cost": ((50 + 0.08 * trip_km) * trip_party_sizes * rng.lognormal(0, 0.2, len(users))).round(),
            "party_size": trip_party_sizes,
            "rating": np.clip(rng.normal(mean_ratings, 0.7), 1, 5).round(),
        }))  # fmt: skip
    first_names, last_names = (
        np.array([str(country[field_index]).split() for country in _HOME_COUNTRIES.values()])[home_indices, indices]
        for field_index, indices in ((1, first_name_indices), (2, last_name_indices))
    )
    user_table = pd.DataFrame({
        "user_id": [f"G{index + 1:05}" for index in range(user_count)],
        "user_name": np.char.add(np.char.add(first_names, " "), last_names),
        "user_age": ages,
        "user_gender": np.where(first_name_indices % 2, "Female", "Male"),
        "user_nationality": np.array(list(_HOME_COUNTRIES))[home_indices],
    })  # fmt: skip
    bookings = pd.concat(chunks).join(user_table, on="user").drop(columns="user")
    example_row = [
        "London, UK", "Hotel", "Flight", pd.Timestamp("2025-05-01"), pd.Timestamp("2025-05-08"), 1200, 600, 1, 5,
        "G00000", EXAMPLE_USER, 35, "Male", "United States",
    ]  # fmt: skip
    bookings = pd.concat([bookings, pd.DataFrame([example_row], columns=bookings.columns)])
    bookings = bookings.sort_values(["start_date", "user_id"], ignore_index=True)
    return bookings.assign(
        booking_id=[f"B{index + 1:06}" for index in range(len(bookings))], currency="USD", status="Confirmed"
    )


def generate_cold_start_users() -> pd.DataFrame:
    """Generate one user without bookings for each home country."""
    names = [f"{first_names.split()[1]} Newman" for _, first_names, _ in _HOME_COUNTRIES.values()]
    return pd.DataFrame({
        "user_id": [f"N{index + 1:05}" for index in range(len(names))],
        "user_name": names,
        "age": range(22, 72, 5),
        "gender": "Female",
        "nationality": list(_HOME_COUNTRIES),
    })  # fmt: skip


def generate_consents(user_count: int = 3000) -> pd.DataFrame:
    """Generate the marketing consent of `user_count` users and `EXAMPLE_USER`. Four in five users consent."""
    indices = np.arange(user_count + 1)
    user_ids = [f"G{index:05}" for index in indices]
    return pd.DataFrame({"user_id": user_ids, "marketing_consent": np.where(indices % 5 == 4, "no", "yes")})


def generate_destinations() -> pd.DataFrame:
    """Generate a destinations table with the tags of each destination's style."""
    rows = _parse_destination_rows()
    return pd.DataFrame({"destination": [row[0] for row in rows], "tags": [_TAGS_BY_STYLE[row[1]] for row in rows]})


def generate_catalog(seed: int = 0) -> pd.DataFrame:
    """Generate from `seed` a 7-night departure for two, for each destination and each of the next twelve months.

    The price is highest in the destination's peak month.
    """
    rng, rows = np.random.default_rng(seed), _parse_destination_rows()
    destinations = np.repeat(np.arange(len(rows)), 12)
    months = np.datetime64("today", "M") + np.tile(np.arange(1, 13), len(rows)) * ONE_MONTH
    nightly_prices, peak_months = np.array([row[2:4] for row in rows], float)[destinations].T
    seasonality = 1 + 0.25 * np.cos((months.astype(int) % 12 + 1 - peak_months) * np.pi / 6)
    remaining_capacity = rng.integers(24, size=len(destinations)) // 2 * 2
    return pd.DataFrame({
        "product_id": [f"P{index + 1:03}" for index in destinations],
        "destination": [rows[index][0] for index in destinations],
        "accommodation": "Hotel",
        "transport": "Flight",
        "start_date": months + destinations % 21 * ONE_DAY,
        "duration": 7,
        "party_size": 2,
        "total_cost": ((7 * 1.5 * nightly_prices + 700) * seasonality).round(-1),
        "currency": "USD",
        "places_left": remaining_capacity,
        "status": np.where(remaining_capacity, "On sale", "Sold out"),
    })  # fmt: skip


def _parse_destination_rows() -> list[list[str]]:
    return [entry.strip().split("/") for entry in _DESTINATIONS.strip().replace("\n", ";").split(";")]


def _geocode_names(names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit vectors of `names`, shape (names, 3), and their landmass ids, shape (names,)."""
    matches = [places.resolve_place(name) for name in names]
    vectors = to_unit_vectors([match.latitude or 0 for match in matches], [match.longitude or 0 for match in matches])
    return vectors, np.array([get_landmass_ids()[match.country or ""] for match in matches])

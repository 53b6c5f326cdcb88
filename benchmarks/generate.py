"""Synthetic bookings from a latent factor model, with configurable size and distribution."""

import numpy as np
import pandas as pd

FACTOR_COUNT = 15
# Above 10 * PROFILE_COUNT users, the users share PROFILE_COUNT factor vectors, to keep sampling fast.
PROFILE_COUNT = 2000


def generate_latent_links(
    user_count: int, trip_count: int, booking_count: int, seed: int = 0, popularity_std: float = 0.0
) -> pd.DataFrame:
    """Return `booking_count` rows of integer `user_id` and `destination_id`, with at least one row per user.

    P(trip | user) = softmax(0.6 user · trip + `popularity_std` z[trip]), where the factors and z are standard normal.
    """
    rng = np.random.default_rng(seed)
    profile_count = user_count if user_count <= 10 * PROFILE_COUNT else PROFILE_COUNT
    user_factors = rng.standard_normal((profile_count, FACTOR_COUNT))
    trip_factors = rng.standard_normal((trip_count, FACTOR_COUNT))
    trip_biases = popularity_std * rng.standard_normal(trip_count)
    users = rng.permutation(np.r_[np.arange(user_count), rng.integers(user_count, size=booking_count - user_count)])
    order, trips = np.argsort(users % profile_count, kind="stable"), np.empty(booking_count, int)
    for profile, rows in enumerate(np.split(order, np.cumsum(np.bincount(users % profile_count))[:-1])):
        cumulative_weights = np.cumsum(np.exp(0.6 * trip_factors @ user_factors[profile] + trip_biases))
        trips[rows] = np.searchsorted(cumulative_weights, rng.random(len(rows)) * cumulative_weights[-1])
    return pd.DataFrame({"user_id": users, "destination_id": trips})


def generate_bookings(booking_count: int, distribution: str = "many", seed: int = 0) -> pd.DataFrame:
    """Return `booking_count` bookings with metadata, dates and costs, 5 per user on average.

    `distribution` is one of:
    - "few": 40 destinations.
    - "many": one destination per 100 bookings.
    - "skewed": as "many", but all users visit destination 0, and user 0 has 10% of the bookings, up to 10,000.
    """
    rng, user_count = np.random.default_rng(seed), booking_count // 5
    destination_count = 40 if distribution == "few" else booking_count // 100
    links = generate_latent_links(user_count, destination_count, booking_count, seed, popularity_std=1.0)
    users, destinations = links["user_id"].to_numpy(copy=True), links["destination_id"].to_numpy(copy=True)
    if distribution == "skewed":
        destinations[np.unique(users, return_index=True)[1]] = 0
        skewed_count = min(10_000, booking_count // 10)
        users[-skewed_count:], destinations[-skewed_count:] = 0, rng.integers(destination_count, size=skewed_count)
    start_dates = np.datetime64("2022-01-01") + rng.integers(1095, size=booking_count).astype("timedelta64[D]")
    night_counts = rng.integers(2, 12, size=booking_count)

    def add_prefix(prefix: str, numbers: np.ndarray) -> pd.Series:
        return prefix + pd.Series(numbers).astype("str")

    def select_words(words: str, indices: np.ndarray) -> pd.api.extensions.ExtensionArray:
        return pd.array(words.split(), dtype="str").take(indices % len(words.split()))

    return pd.DataFrame({
        "booking_id": add_prefix("B", np.arange(booking_count)),
        "user_id": add_prefix("u", users),
        "user_name": add_prefix("Traveller ", users),
        "user_age": 18 + users % 60,
        "user_nationality": select_words("American British German French Japanese Indian Brazilian", users),
        "destination_id": add_prefix("d", destinations),
        "destination": add_prefix("Place ", destinations),
        "country": select_words("Spain Italy Mexico Thailand Canada Kenya Peru Norway Greece", destinations),
        "accommodation": select_words("Hotel Hostel Apartment", users + (rng.random(booking_count) < 0.2)),
        "transport": select_words("Flight Flight Flight Train", rng.integers(4, size=booking_count)),
        "start_date": start_dates,
        "end_date": start_dates + night_counts.astype("timedelta64[D]"),
        "accommodation_cost": night_counts * (40 + destinations % 150),
        "transport_cost": rng.integers(50, 900, size=booking_count),
        "currency": "EUR",
    })  # fmt: skip

"""Benchmarks of recommendations with departures, campaigns with an exposure cap, and audiences."""

import itertools
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.generate import generate_bookings
from benchmarks.measure import measure_seconds, print_header, print_row, run_cli
from benchmarks.parameters import BookingCountOption, DataDirectoryArgument
from travelrec import Settings, Workspace

TODAY = np.datetime64("today")
TARGET_MONTH = str(TODAY.astype("datetime64[M]") + 6)
AUDIENCE_SIZE, DESTINATION_COUNT = 100, 50


def benchmark_campaigns(booking_count: BookingCountOption = 1_000_000) -> None:
    """Time the campaign commands on generated bookings, with 1 departure per 10 bookings."""
    with TemporaryDirectory() as home, Workspace(home) as workspace:
        bookings = generate_bookings(booking_count)
        workspace.load(bookings)
        catalog = _generate_catalog(bookings, booking_count // 10)
        print_header("", f"{booking_count:,}")
        print_row("`load --as catalog`", f"{measure_seconds(lambda: workspace.load(catalog, kind='catalog')):.1f} s")
        workspace.train(Settings(epochs=5))
        user_ids = (f"u{index}" for index in itertools.count(1))
        latency = measure_seconds(lambda: workspace.recommend(next(user_ids), when=TARGET_MONTH), 21)
        print_row("API `recommend`", f"{1000 * latency:.0f} ms")
        campaign_arguments = ["recommend", "--all", "-k", "3", "--when", TARGET_MONTH, "--format", "csv"]
        commands = {
            "audience": ["audience", catalog["destination_id"].iloc[0], "-n", "200", "--when", TARGET_MONTH],
            "similar": ["similar", "d3"],
            "feedback": ["feedback", "u7", "d3", "--no"],
            "recommend --all -k 3": campaign_arguments,
            "the same, --max-share 0.01": [*campaign_arguments, "--max-share", "0.01"],
        }
        for name, arguments in commands.items():
            print_row(f"`{name}`", f"{run_cli(workspace, *arguments).seconds:.1f} s")


def benchmark_audiences(data_directory: DataDirectoryArgument) -> None:
    """Count the held-out new visitors in the audiences of the most booked destinations in DATA_DIR."""
    bookings, held_out_bookings = (
        pd.read_csv(data_directory / name, dtype="str") for name in ("bookings.csv", "heldout.csv")
    )
    with TemporaryDirectory() as home, Workspace(home) as workspace:
        workspace.load(bookings)
        workspace.load(data_directory / "destinations.csv", kind="destinations")
        workspace.train()
        users_by_activity = bookings["user_id"].value_counts().index
        hit_counts = dict.fromkeys(["`audience`", "The most active", "The most active who have not been there"], 0)
        for destination_id in bookings["destination_id"].value_counts().index[:DESTINATION_COUNT]:
            past_visitors = bookings["user_id"][bookings["destination_id"] == destination_id]
            audiences = (
                workspace.audience(destination_id, AUDIENCE_SIZE)["user_id"],
                users_by_activity,
                users_by_activity[~users_by_activity.isin(past_visitors)],
            )
            new_visitors = held_out_bookings["user_id"][held_out_bookings["destination_id"] == destination_id]
            for name, user_ids in zip(hit_counts, audiences, strict=True):
                hit_counts[name] += int(new_visitors.isin(user_ids[:AUDIENCE_SIZE]).sum())
    print_header(f"The first {AUDIENCE_SIZE} by", "New visitors")
    for name, hit_count in hit_counts.items():
        print_row(name, f"{hit_count:,}")


def _generate_catalog(bookings: pd.DataFrame, departure_count: int) -> pd.DataFrame:
    """Return `departure_count` departures in the next 360 days, 10 for each of a sample of the trips in `bookings`."""
    rng = np.random.default_rng(0)
    trips = (
        bookings[["destination_id", "accommodation", "transport"]]
        .drop_duplicates()
        .sample(departure_count // 10, random_state=0)
    )
    lead_days = 1 + np.arange(departure_count) % 10 * 36 + rng.integers(36, size=departure_count)
    return trips.iloc[np.arange(departure_count) // 10].assign(
        start_date=TODAY + lead_days.astype("timedelta64[D]"),
        duration=7,
        accommodation_cost=rng.integers(300, 3000, size=departure_count),
        places_left=rng.integers(20, size=departure_count),
    )

"""The scale benchmark: a generated graph with millions of users, and a graph of a tenth of that size."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from typer import Option

from benchmarks.generate import generate_latent_links
from benchmarks.measure import compute_recall_and_ndcg, print_header, print_row, run_cli
from benchmarks.parameters import BookingCountOption
from travelrec import Workspace

HELD_OUT_COUNT = 3000
K = 10


def benchmark_scale(
    user_count: Annotated[int, Option("--users")] = 5_000_000,
    trip_count: Annotated[int, Option("--trips")] = 50_000,
    booking_count: BookingCountOption = 25_000_000,
    include_full_size: Annotated[bool, Option("--full/--no-full")] = True,
) -> None:
    """Time load and train with the default settings, and measure recall on a sample of held-out bookings."""
    print_header("Users", "Trips", "Bookings", "load", "train", "recommend USER", f"Recall@{K}", "of popularity")
    for divisor in (10, 1) if include_full_size else (10,):
        _measure_graph(user_count // divisor, trip_count // divisor, booking_count // divisor)


def _measure_graph(user_count: int, trip_count: int, booking_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory, Workspace(Path(directory) / "home", "sqlite") as workspace:
        links = generate_latent_links(user_count, trip_count, booking_count + HELD_OUT_COUNT, popularity_std=1.0)
        held_out_bookings, path = links[-HELD_OUT_COUNT:].astype("str"), Path(directory) / "bookings.csv"
        links[:-HELD_OUT_COUNT].to_csv(path, index=False)
        del links
        results = [run_cli(workspace, *command) for command in (["load", path], ["train"], ["recommend", "7"])]
        user_ids = held_out_bookings["user_id"]
        stored_user_ids = workspace.store.read_frame("users", user_ids)["user_id"]
        model_lists, popularity_lists = [], []
        for user_id in user_ids[user_ids.isin(stored_user_ids)].unique():
            model_lists.append(workspace.recommend(user_id, reasons=False))
            popular_items = workspace.queries.find_most_popular_destinations(user_id)
            popularity_lists.append(popular_items.assign(user_id=user_id, rank=np.arange(K) + 1))
        print_row(
            *(f"{count:,}" for count in (user_count, trip_count, booking_count)),
            *results,
            *(
                compute_recall_and_ndcg(pd.concat(lists), held_out_bookings, K)[0]
                for lists in (model_lists, popularity_lists)
            ),
        )

"""Small tables, and helpers that load them."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from travelrec import Settings
from travelrec.ingest import load

ROOT = Path(__file__).parent.parent
PASSWORD = "only-for-tests"
FAST_SETTINGS = Settings(epochs=15)
# Fictional rows, in the layout of the public Traveler Trip file.
TRAVELLERS_CSV = """\
Trip ID,Destination,Start date,End date,Duration (days),Traveler name,Traveler age,Traveler gender,Traveler nationality,\
Accommodation type,Accommodation cost,Transportation type,Transportation cost
1,"London, UK",4/2/2023,4/9/2023,7,John Smith,35,Male,American,Hotel,1100,Flight,650
2,London,6/17/2023,6/21/2023,4,Zoë Müller,29,Female,German,Hotel,"$1,250 ",Plane,$210
3,"Paris, France",7/3/2023,7/8/2023,5,Zoë Müller,29,Female,Germany,Hostel,300 USD,Train,90 USD
4,Paris,8/19/2023,8/25/2023,6,John Smith,52,Male,British,Hotel,900,Train,120
5,Wien,9/5/2023,9/9/2023,4,Mina Park,41,Female,Korean,Airbnb,420.5,Airplane,800
6,"Vienna, Austria",10/14/2023,10/18/2023,4,Zoë Müller,30,Female,German,Airbnb,380,Train,60
7,,,,,,,,,,,,
8,Tokyo,11/1/2023,11/11/2023,10,Ken Mori,33,Male,Japanese,Hotel,1000,Train,150
9,Japan,12/20/2023,12/28/2023,8,Mina Park,41,Female,South Korea,Hotel,950,Flight,400
10,LONDON,1/13/2024,1/16/2024,3,Ken Mori,33,Male,Japan,Hotel,700,Flight,1300
"""


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), dtype="str", keep_default_na=False, na_values=[""], skipinitialspace=True)


def write_file(directory, text, name="bookings.csv", encoding="utf-8"):
    path = Path(directory) / name
    path.write_bytes(text.encode(encoding))
    return path


def load_text(workspace, text, **options):
    return load(workspace, write_file(workspace.home.parent, text), **options)


def build_links(pairs):
    return pd.DataFrame(pairs, columns=["user_id", "destination_id"]).astype(str)


def generate_clustered_bookings(user_count=120, cluster_count=4, cluster_size=6):
    """Return bookings in which each user has visited all destinations of their cluster but one, and that one by user."""
    pairs, expected_by_user = [], {}
    for user_index in range(user_count):
        destination_ids = [f"c{user_index % cluster_count}p{index}" for index in range(cluster_size)]
        expected_by_user[f"u{user_index}"] = destination_ids.pop(user_index // cluster_count % cluster_size)
        pairs += [(f"u{user_index}", destination_id) for destination_id in destination_ids]
    return build_links(pairs), expected_by_user


def generate_random_bookings(user_count, destination_count, booking_count, seed=0):
    rng = np.random.default_rng(seed)
    return build_links(
        np.c_[rng.integers(user_count, size=booking_count), rng.integers(destination_count, size=booking_count)]
    )


def recommend_all_users(workspace, k=10, **options):
    return pd.concat(workspace.recommend_all(k, **options), ignore_index=True)

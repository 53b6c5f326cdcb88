"""A small bookings table and shared helpers for the serving tests."""

import shutil
from datetime import date, timedelta
from pathlib import Path

from tests.support import parse_csv
from travelrec import Filters, Workspace

# Each visit costs £100 per person and night. No trip has a whole country as its destination.
BOOKINGS = """\
booking_id,user_id,destination,country,hotel,transport,start_date,nights,pax,price,status
B1,ann,Oslo,Norway,Fjord,Flight,2024-05-20,5,2,£1000,Confirmed
B2,bo,Tenerife,Spain,Teide,Flight,2024-06-20,5,2,£1000,Confirmed
B3,bo,Mallorca,Spain,Cala,Flight,2024-07-20,5,2,£1000,Confirmed
B4,cy,Crete,Greece,Minos,Flight,2024-08-20,5,2,£1000,Confirmed
B5,cy,Rome,Italy,Luna,Flight,2024-09-20,5,2,£1000,Confirmed
B6,di,Vienna,Austria,Ring,Flight,2024-09-20,5,2,£1000,Quote
B7,di,Lisbon,Portugal,Tejo,Flight,2024-10-20,5,2,£1000,Cancelled
"""
ANN_DESTINATIONS = {"Tenerife", "Mallorca", "Crete", "Rome"}  # The destinations that are eligible for the user ann.


def format_date(days_from_today: int) -> str:
    return str(date.today() + timedelta(days_from_today))


def copy_workspace(home: Path, parent_directory: Path) -> Workspace:
    """Copy the workspace directory `home` into `parent_directory`, and open the copy."""
    return Workspace(shutil.copytree(home, parent_directory / "workspace_copy"))


def load_csv(workspace, text, kind="bookings", **options):
    return workspace.load(parse_csv(text), kind=kind, **options)


def list_destinations(workspace, user_id="ann", **filters) -> set[str]:
    return set(workspace.recommend(user_id, 100, filters=Filters(**filters))["destination"])

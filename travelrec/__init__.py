"""Travel recommendations from a table or a Neo4j graph of bookings."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from travelrec.errors import (
    BadInputError,
    BusyError,
    CorruptModelError,
    NoModelError,
    NotFoundError,
    Question,
    TravelrecError,
    UnavailableError,
    UnsettledError,
)
from travelrec.options import Filters, Options, UserId
from travelrec.settings import Settings

if TYPE_CHECKING:
    from travelrec.analytics.destination_profile import DestinationProfile
    from travelrec.analytics.filter_choices import FilterChoices
    from travelrec.api import Workspace
    from travelrec.evaluation.result import Evaluation
    from travelrec.list_result import ListResult
    from travelrec.model.trained import Facts
    from travelrec.serving.explanation.breakdown import Explanation
    from travelrec.workspace.dashboard_queries import UserCategory

# By default, torch's threads busy-wait, which has no benefit on an idle machine and makes training twenty times slower
# if one other process competes for the CPU. OpenMP reads `OMP_WAIT_POLICY` once, when torch is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__all__ = [
    "BadInputError",
    "BusyError",
    "CorruptModelError",
    "DestinationProfile",
    "Evaluation",
    "Explanation",
    "Facts",
    "FilterChoices",
    "Filters",
    "ListResult",
    "NoModelError",
    "NotFoundError",
    "Options",
    "Question",
    "Settings",
    "TravelrecError",
    "UnavailableError",
    "UnsettledError",
    "UserCategory",
    "UserId",
    "Workspace",
]
_LAZY_MODULE_BY_NAME = {
    "FilterChoices": "analytics.filter_choices",
    "Evaluation": "evaluation.result",
    "Explanation": "serving.explanation.breakdown",
    "Facts": "model.trained",
    "ListResult": "list_result",
    "DestinationProfile": "analytics.destination_profile",
    "UserCategory": "workspace.dashboard_queries",
    "Workspace": "api",
}


def __getattr__(name: str) -> Any:
    """Import the public `name` lazily, so that `travelrec --help` does not import pandas and SciPy."""
    if name not in _LAZY_MODULE_BY_NAME:
        raise AttributeError(f"module 'travelrec' has no attribute {name!r}")
    return getattr(import_module(f"travelrec.{_LAZY_MODULE_BY_NAME[name]}"), name)

"""The terms of the ranker's score, and the causes under which `explain` groups them."""

import math
from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    """A group of terms. The values are the titles that `explain` shows."""

    RETURN = "Been there before"
    COLLABORATIVE = "Fellow travellers"
    SIMILARITY = "Like your trips"
    DISTANCE = "Distance"
    LIGHTGCN = "LightGCN"
    GROUP = "Travellers like you"
    SEASON = "Season"
    POPULARITY = "Popularity"
    RATINGS = "Ratings"
    INTEREST = "Your interest"


@dataclass(frozen=True)
class Term:
    """One weighted summand of the ranker's score."""

    name: str  # The key of the term's weight in saved models.
    cause: Cause
    default_weight: float  # The initial weight in training.
    fallback_weight: float = 0.0  # The weight if there is too little data to train the ranker.
    min_gate: float = -math.inf  # The lower bound of the gate for a new candidate.

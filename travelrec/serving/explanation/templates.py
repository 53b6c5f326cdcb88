"""Phrases and formatters that are shared by the reason sentences."""

import math

import numpy as np

from travelrec.model.trained import Model

type Sentences = tuple[np.ndarray, list[str]]  # (recommendation indices, a sentence for each)

UNBOOKED_REASON = "New: no one had booked it when the model was trained"


class Wording:
    """The verbs and nouns that match a model's counts, which may include upcoming bookings and may count parties."""

    def __init__(self, model: Model) -> None:
        self.visit_verb = "booked" if model.facts.has_upcoming_visits else "went to"
        self.visit_participle = "booked" if model.facts.has_upcoming_visits else "been to"
        self._user_nouns = ("party", "parties") if model.facts.has_shared_bookings else ("traveller", "travellers")

    def format_user_count(self, count: float) -> str:
        return f"{round(count):,} {self._user_nouns[0 if count == 1 else 1]}"


def format_distance(distance_km: float, uncertainty_km: float) -> str:
    """Format `distance_km`, which already includes `uncertainty_km`, as the start of a sentence."""
    if uncertainty_km:
        return f"Within {math.ceil(distance_km / 100) * 100:,} km of"
    return (
        f"About {round(distance_km, -1):,.0f} km from"
        if distance_km >= 10
        else f"Within {max(math.ceil(distance_km), 1)} km of"
    )

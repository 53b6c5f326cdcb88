"""Migrates a model of an earlier format in memory when it is loaded. The file is not modified.

| Format | The ranker                                                                     |
|--------|--------------------------------------------------------------------------------|
| 1      | A weighted sum of fixed signals for each level, for undated queries; no tags   |
| 2      | Adds dated queries, returns, gates, a monthly timeline and same-journey counts |
| 3      | A network over kernels                                                         |

The embeddings and counts are preserved. Each signal's weight is transferred to the term that replaces it.
"""

import re
from typing import Any

import pyarrow as pa

from travelrec.data.dates import DAYS_PER_YEAR
from travelrec.model.trained import DISTANCE_SCALES_KM

MIGRATION_NOTE = (
    "This model was converted from an earlier format, so confidence is left empty. Train again to restore it."
)
# Each entry has a regex for the stored name of a signal's term, the replacement term, and a factor for the weight.
_TERM_REPLACEMENTS = [
    ("taste", "lightgcn", 1),
    ("taste of a long history", "lightgcn, long history", 1),
    ("taste beyond the mean", "lightgcn, mean of history", 1),
    ("taste of the last stop", "lightgcn, latest stop", 1),
    ("length", "lightgcn, length", 1),
    ("popular {level}", "visitors", 1),
    ("popular {level} for a short history", "visitors", 0.4),
    ("very popular {level}", "many visitors", 1),
    ("popular destination", "destination visitors", 1),
    ("few rivals", "rival trips", 1),
    ("trend", "trend/0", 0.5),
    ("trend", "trend/1", 0.5),
    ("recent destination", "trend/1", 0.5),
    ("recent destination", "trend/2", 0.5),
    ("recent trip", "visitors", 1),
    ("(fame|season|time of day)", r"\1", 1),
    ("rating .+", "ratings", 1),
    ("(recent )?fellows destination( lift)?", "co-visits", 1),
    ("(recent )?fellows trip( lift)?", "trip co-visits", 1),
    ("(?:same|like the last|after the last) (.+)", r"same/\1", 1),
    ("(?:same|like the last) (.+)", r"tags/\1", 1),
    ("near home.*", "home", 0.7),
]
# These terms get constant weights, because their earlier weights depended on a gate that format 3 does not have.
_UNDATED_WEIGHTS = {
    "distance/0": 0.15, "distance/1": 0.1, "distance/2": 0.2, "ties": -0.1, "transitions": 0.05, "same journey": 0.05,
    "lightgcn, latest stop": 0.2,
}  # fmt: skip
_DATED_WEIGHTS = _UNDATED_WEIGHTS | {
    "distance/0": 0.3, "distance/1": 0.3, "distance/2": 0.5, "same/country": 0.3, "same journey": 0.2,
}  # fmt: skip
_RETURN_WEIGHTS = {
    "distance/0": -0.2, "distance/1": 0.15, "distance/2": 0.4, "same/country": 0, "same journey": 0.3, "co-visits": 0,
    "latest stop": -1.0,
}  # fmt: skip

type Record = dict[str, Any]


def upgrade_model(
    columns: dict[str, pa.Array], metadata: Record, format_number: int
) -> tuple[dict[str, pa.Array], Record]:
    """Convert a model file's `columns` and JSON `metadata` from `format_number` to the current format."""
    if format_number < 2:
        metadata = _upgrade_format_1(metadata)
    if format_number < 3:
        columns, metadata = _upgrade_format_2(columns, metadata)
    return columns, metadata


def _upgrade_format_1(metadata: Record) -> Record:
    rankers = [
        [[level, False], {"new": {"terms": ranker_record["of_signals"]}, "sharpness": ranker_record["sharpness"]}]
        for level, ranker_record in metadata["weights"].items()
    ]
    return metadata | {"rankers": rankers, "tags": []}


def _upgrade_format_2(columns: dict[str, pa.Array], metadata: Record) -> tuple[dict[str, pa.Array], Record]:
    facts, shapes = {key: value for key, value in metadata["facts"].items() if key != "signals"}, metadata["shapes"]
    if "counts/timeline" not in shapes and "counts/destination/recent" in shapes:
        columns = columns | {"counts/timeline": columns["counts/destination/recent"]}
        shapes = shapes | {"counts/timeline": [*shapes["counts/destination/recent"], 1]}
    timeline = {"end_day": facts["today"], "period_days": DAYS_PER_YEAR / 12} if "counts/timeline" in shapes else None

    rankers: dict[str, Record] = {}
    for (level, is_dated), ranker_record in metadata["rankers"]:
        weights = _convert_weights(ranker_record["new"]["terms"], level)
        dated_calibration = {
            "weights": weights | _DATED_WEIGHTS,
            "return_weights": weights | _DATED_WEIGHTS | _RETURN_WEIGHTS,
        }
        ranker = rankers.setdefault(level, {"distance_scales_km": DISTANCE_SCALES_KM, "dated": dated_calibration})
        if is_dated:
            ranker["dated"] = dated_calibration
        else:
            ranker["undated"] = {"weights": weights | _UNDATED_WEIGHTS if timeline else weights}
            ranker["is_thin"] = ranker_record["sharpness"] is None
    if any(ranker_record["sharpness"] is not None for _, ranker_record in metadata["rankers"]):
        facts["notes"] = [*facts.get("notes", []), MIGRATION_NOTE]
    return columns, metadata | {"facts": facts, "shapes": shapes, "timeline": timeline, "rankers": rankers}


def _convert_weights(signal_weights: dict[str, float], level: str) -> dict[str, float]:
    """Return the term weights that replace the `signal_weights` of the ranker for `level`."""
    weights: dict[str, float] = {}
    for pattern, replacement, factor in _TERM_REPLACEMENTS:
        for name, weight in signal_weights.items():
            if match := re.fullmatch(pattern.format(level=level), name):
                term = match.expand(replacement)
                weights[term] = weights.get(term, 0) + factor * weight
    return weights

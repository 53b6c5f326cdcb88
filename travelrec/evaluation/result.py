"""The result of an evaluation, and its files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import pandas as pd
import pyarrow as pa

from travelrec.errors import UnavailableError
from travelrec.files import read_json, replace_atomically, report_corruption, write_json
from travelrec.options import Level
from travelrec.records import RecordFormat
from travelrec.text import format_count

Verdict = Literal["better", "no better", "too little data"]
RESULT_FILE_NAME, RANKS_FILE_NAME = "result.json", "ranks.parquet"


@dataclass(frozen=True)
class Evaluation:
    """The metrics of each evaluated model, and the verdict of `model` against popularity."""

    METRIC_TITLES: ClassVar = {"recall": "Recall", "ndcg": "NDCG", "hit_rate": "Hit rate", "coverage": "Coverage"}

    verdict: Verdict
    sentence: str
    level: Level
    k: int
    split: str
    user_count: int  # The number of evaluated users.
    model: str  # The key in `models` that corresponds to the settings of the last training.
    version: str  # The store's version at the time of the evaluation.
    settings: dict[str, Any]
    causes: list[str] = field(default_factory=list)
    # By model and metric: `value`, `low` and `high`. `popular_share` is the fraction of the recommendations that
    # are in the most visited 10% of the items.
    models: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    by_history: list[dict[str, Any]] = field(default_factory=list)  # NDCG by `model` and training `bookings`.
    gain: dict[str, float] = field(default_factory=dict)  # The paired NDCG difference: `model` - popularity.
    calibration: list[dict[str, float]] = field(default_factory=list)
    # For each dated `task`: the number of `bookings`, `ndcg` by model, and the full model's `calibration`.
    dated: list[dict[str, Any]] = field(default_factory=list)

    @property
    def method(self) -> str:
        """A user-facing description of the split and the evaluated users."""
        return f"Held out: {self.split}. {format_count(self.user_count, 'user')} judged, on {self.level}s new to them."

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, which is saved and which `evaluate --format json` prints."""
        return _EVALUATION_FORMAT.encode(self)

    def table(self) -> pd.DataFrame:
        """Return `models` as a frame with one row per model and metric."""
        rows = [
            {"model": model, "metric": name, **estimate}
            for model, estimates in self.models.items()
            for name, estimate in estimates.items()
        ]
        return pd.DataFrame(rows, columns=["model", "metric", "value", "low", "high"])


_EVALUATION_FORMAT = RecordFormat(
    Evaluation,
    {
        "verdict": "verdict",
        "sentence": "sentence",
        "level": "level",
        "k": "k",
        "split": "split",
        "users": "user_count",
        "model": "model",
        "version": "version",
        "settings": "settings",
        "why": "causes",
        "models": "models",
        "by_history": "by_history",
        "gain": "gain",
        "calibration": "calibration",
        "dated": "dated",
    },
)


def save_evaluation(directory: Path, evaluation: Evaluation, ranks: pd.DataFrame) -> None:
    save_ranks(directory, ranks)
    write_json(directory / RESULT_FILE_NAME, evaluation.to_dict())


def save_ranks(directory: Path, ranks: pd.DataFrame) -> None:
    with replace_atomically(directory / RANKS_FILE_NAME) as temporary_path:
        ranks.to_parquet(temporary_path, index=False)


def load_evaluation(directory: Path) -> Evaluation | None:
    """Return the evaluation that is saved in `directory`, or None if the file does not exist."""
    record = read_json(directory / RESULT_FILE_NAME)
    with report_corruption(directory / RESULT_FILE_NAME):
        return _EVALUATION_FORMAT.decode(record) if record else None


def load_ranks(directory: Path) -> pd.DataFrame | None:
    """Return the ranks of the held-out bookings saved in `directory`, or None if the file does not exist."""
    try:
        return pd.read_parquet(directory / RANKS_FILE_NAME)
    except FileNotFoundError:
        return None
    except (OSError, pa.ArrowInvalid) as error:
        raise UnavailableError(
            f"{directory / RANKS_FILE_NAME} is corrupt or unreadable. Regenerate it with: travelrec evaluate"
        ) from error

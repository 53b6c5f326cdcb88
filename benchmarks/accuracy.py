"""The contributions of metadata, dates and the ranker to NDCG, on the held-out files of a data directory."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from typer import Option

from benchmarks.measure import compute_recall_and_ndcg, open_temporary_workspace, print_header, print_row
from benchmarks.parameters import DataDirectoryArgument
from travelrec import Options, Settings, Workspace
from travelrec.options import Level

FULL_MODEL = "Full model"
VARIANTS = {
    "LightGCN": Settings(metadata=False, ranker=False),
    "LightGCN + metadata": Settings(ranker=False),
    "Full model without metadata": Settings(metadata=False),
    FULL_MODEL: Settings(),
}


@dataclass(frozen=True)
class Task:
    """The targets of one heldout* file, and its requests* file if there is one."""

    targets: pd.DataFrame
    requests_path: Path | None  # The requests* file, with each user's query date.
    has_repeat_visits: bool

    @classmethod
    def from_file(cls, held_out_path: Path, bookings: pd.DataFrame) -> Task:
        targets = pd.read_csv(held_out_path, dtype="str")
        requests_path = held_out_path.with_name(held_out_path.name.replace("heldout", "requests"))
        has_repeat_visits = requests_path.exists() and not targets.merge(bookings).empty
        return cls(targets, requests_path if requests_path.exists() else None, has_repeat_visits)

    def compute_ndcg(self, workspace: Workspace, level: Level, k: int, is_dated: bool) -> float:
        options = Options(level=level, include_visited=self.has_repeat_visits, reasons=False)
        if is_dated and self.requests_path:
            chunks = workspace.recommend_each(self.requests_path, k, **options)
        else:
            chunks = workspace.recommend_all(k, **options)
        return compute_recall_and_ndcg(pd.concat(chunks), self.targets, k)[1]


def benchmark_accuracy(
    data_directory: DataDirectoryArgument,
    level: Level = "destination",
    k: int = 10,
    seed_count: Annotated[int, Option("--seeds")] = 3,
) -> None:
    """Print the NDCG of each variant on each heldout* file in DATA_DIR, averaged over --seeds trainings."""
    with open_temporary_workspace(data_directory) as workspace:
        bookings = workspace.export()
        tasks = {path.name: Task.from_file(path, bookings) for path in sorted(data_directory.glob("heldout*"))}
        ndcg_by_label = defaultdict(list)
        for name, settings in VARIANTS.items():
            modes = {name: False, f"{name}, given the date": True} if name == FULL_MODEL else {name: False}
            for seed in range(seed_count):
                workspace.train(replace(settings, seed=seed))
                for label, is_dated in modes.items():
                    ndcg_by_label[label].append(
                        [task.compute_ndcg(workspace, level, k, is_dated) for task in tasks.values()]
                    )
    print_header("Variant", *tasks)
    for label, ndcg_by_seed in ndcg_by_label.items():
        print_row(label, *np.mean(ndcg_by_seed, axis=0))

"""A comparison of travelrec with PyG's LightGCN and implicit's ALS. Each model runs in a separate process."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from scipy import sparse
from typer import Option

from benchmarks.measure import (
    compute_recall_and_ndcg,
    find_file,
    measure_seconds,
    open_temporary_workspace,
    print_header,
    print_row,
    run_cli,
    run_python,
)
from benchmarks.parameters import DataDirectoryArgument

K = 20
PYG_STEP_COUNT = 5
ALS_PARAMETERS = {"regularization": 0.05, "alpha": 10.0, "iterations": 15, "random_state": 0}


def benchmark_peers(
    data_directory: DataDirectoryArgument,
    short_epoch_count: Annotated[int, Option("--short")] = 12,
    paper_epoch_count: Annotated[int, Option("--paper-epochs")] = 5,
) -> None:
    """Compare travelrec with PyG and implicit.

    DATA_DIR has bookings.* and heldout.*, with the columns user_id and destination_id.
    """
    print_header("Contender", "Whole process", "Fitting", f"Top {K} for all", f"Recall@{K}", f"NDCG@{K}")

    def print_peer_row(name: str, *arguments: object) -> None:
        result = run_python("-m", "benchmarks.peers", *arguments)
        print_row(name, result, *json.loads(result.stdout))

    print_peer_row("PyG LightGCN, 3 layers, batch 2,048", "pyg", data_directory)
    for factor_count in (64, 256):
        print_peer_row(f"implicit ALS, {factor_count} factors", "als", data_directory, factor_count)
    with open_temporary_workspace(data_directory) as workspace:
        for options in (["--epochs", short_epoch_count], [], ["--recipe", "paper", "--epochs", paper_epoch_count]):
            training_result = run_cli(workspace, "train", "--no-metadata", "--no-ranker", *options)
            cells = json.loads(run_python("-m", "benchmarks.peers", "travelrec", data_directory, workspace.home).stdout)
            name = " ".join(map(str, ["travelrec train --no-metadata --no-ranker", *options]))
            print_row(name, training_result, *cells)


def _read_links(data_directory: Path) -> tuple[sparse.csr_matrix, pd.Index, pd.Index]:
    """Return the binary (users, items) matrix of the bookings in `data_directory`, its user ids and its item ids."""
    bookings = pd.read_csv(find_file(data_directory, "bookings"), dtype="str")
    pairs = bookings[["user_id", "destination_id"]].drop_duplicates()
    (users, user_ids), (items, item_ids) = pd.factorize(pairs["user_id"]), pd.factorize(pairs["destination_id"])
    return sparse.csr_matrix((np.ones(len(pairs), np.float32), (users, items))), user_ids, item_ids


def _compute_metrics(data_directory: Path, recommendations: pd.DataFrame) -> tuple[float, float]:
    return compute_recall_and_ndcg(recommendations, pd.read_csv(find_file(data_directory, "heldout"), dtype="str"), K)


def measure_pyg(data_directory: Path) -> list:
    """Return the table cells for PyG's LightGCN on `data_directory`. Only the step time is measured."""
    import torch
    from torch_geometric.nn import LightGCN

    links = _read_links(data_directory)[0]
    user_count, item_count = links.shape
    directed_edges = torch.tensor(np.stack(links.nonzero()), dtype=torch.int64) + torch.tensor([[0], [user_count]])
    edges = torch.cat([directed_edges, directed_edges.flip(0)], dim=1)
    model = LightGCN(user_count + item_count, 64, 3)
    optimizer = torch.optim.Adam(model.parameters())

    def run_step() -> None:
        positive_edges = directed_edges[:, torch.randint(links.nnz, (2048,))]
        negative_edges = torch.stack([positive_edges[0], user_count + torch.randint(item_count, (2048,))])
        pairs = torch.cat([positive_edges, negative_edges], dim=1)
        optimizer.zero_grad()
        model.recommendation_loss(*model(edges, pairs).chunk(2), node_id=pairs.unique()).backward()
        optimizer.step()

    return [f"{measure_seconds(run_step, PYG_STEP_COUNT):.2f} s a step", "", "", ""]


def measure_als(data_directory: Path, factor_count: str) -> list:
    """Return the table cells for implicit's ALS with `factor_count` factors on `data_directory`."""
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    links, user_ids, item_ids = _read_links(data_directory)
    with threadpool_limits(1, "blas"):  # implicit recommends this limit, because it has its own thread pool.
        model = AlternatingLeastSquares(int(factor_count), **ALS_PARAMETERS)
        fit_seconds = measure_seconds(lambda: model.fit(links, show_progress=False))
        start_time = time.perf_counter()
        top_items = model.recommend(np.arange(len(user_ids)), links, N=K)[0]
    ranking_seconds = time.perf_counter() - start_time
    recommendations = pd.DataFrame(
        {
            "user_id": user_ids.repeat(K),
            "destination_id": item_ids[top_items.ravel()],
            "rank": np.tile(np.arange(K) + 1, len(user_ids)),
        }
    )
    return [f"{fit_seconds:.1f} s", f"{ranking_seconds:.1f} s", *_compute_metrics(data_directory, recommendations)]


def measure_travelrec(data_directory: Path, home: str) -> list:
    """Return the table cells for the model in the workspace `home`, on the held-out file in `data_directory`.

    The ranking time includes reading the store. The fit is timed again from in-memory links, as for the other models.
    """
    from travelrec import Workspace, training
    from travelrec.data import dataset
    from travelrec.lightgcn.matrices import GraphMatrices
    from travelrec.lightgcn.trainer import Trainer

    workspace, start_time = Workspace(home, "sqlite"), time.perf_counter()
    recommendations = pd.concat(workspace.recommend_all(K, reasons=False))
    ranking_seconds, settings = time.perf_counter() - start_time, workspace.read_last_settings()
    data = dataset.read_dataset(workspace.store, settings)
    if settings.recipe == "paper":
        trainer = Trainer(GraphMatrices.from_dataset(data, workspace.model_service.get_recommender().catalog), settings)
        trainer.recipe.step_count = 100
        fit_time = f"{measure_seconds(trainer.fit_embeddings) / 100:.3f} s a step"
    else:
        fit_time = f"{measure_seconds(lambda: training.train_model(data, settings)):.1f} s"
    return [fit_time, f"{ranking_seconds:.1f} s", *_compute_metrics(data_directory, recommendations)]


if __name__ == "__main__":
    measure_model = {"pyg": measure_pyg, "als": measure_als, "travelrec": measure_travelrec}[sys.argv[1]]
    print(json.dumps(measure_model(Path(sys.argv[2]), *sys.argv[3:])))

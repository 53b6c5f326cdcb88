"""Training of a model that has LightGCN embeddings but no ranker."""

from dataclasses import replace

import pyarrow as pa

from travelrec.data import counts
from travelrec.data.catalog import Catalog
from travelrec.data.dataset import Dataset
from travelrec.lightgcn.matrices import GraphMatrices
from travelrec.lightgcn.trainer import Hyperparameters, Trainer
from travelrec.model.trained import Facts, Model
from travelrec.progress import Progress
from travelrec.settings import Settings


def fit_lightgcn(
    data: Dataset,
    catalog: Catalog,
    graph: GraphMatrices,
    settings: Settings,
    hyperparameters: Hyperparameters,
    task: str,
    progress: Progress,
) -> Model:
    """Train LightGCN on `graph`. Return a model without the counts that only the ranker uses."""
    trainer = Trainer(graph, settings, hyperparameters)
    facts = Facts(
        settings,
        data.currency_converter,
        data.version,
        data.today,
        data.rating_scale,
        trainer.softmax_config.temperature,
        popularity_weight=trainer.popularity_weight,
        has_upcoming_visits=bool((data.visits.day >= data.today + 1).any()),
    )
    embeddings = trainer.fit_embeddings(task, progress)
    del trainer  # Free the trainer's memory for `compute_counts`.
    user_ids = pa.chunked_array(pa.array(data.users["user_id"])).combine_chunks()
    return Model(catalog, user_ids, embeddings, counts.compute_counts(data, catalog, for_ranker=False), facts)


def add_ranker_counts(model: Model, data: Dataset) -> Model:
    """Return `model` with its counts recomputed from `data`, including the counts for the ranker."""
    return replace(model, counts=counts.compute_counts(data, model.catalog, for_ranker=True))

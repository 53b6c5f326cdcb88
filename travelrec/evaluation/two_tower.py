"""A two-tower baseline that uses only metadata, and no user or item id."""

import numpy as np
import torch
from scipy import sparse
from torch import nn

from travelrec.arrays import encode_one_hot, normalize_row_sums
from travelrec.data.dataset import Dataset
from travelrec.evaluation.baselines import build_positive_links
from travelrec.lightgcn.adam import AdamW
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.ground_truth import ScoreFunction
from travelrec.ranking.scorer import Scorer

LEARNING_RATE = 5e-3
EMBEDDING_DIM, STEP_COUNT, BATCH_SIZE, NEGATIVE_COUNT = 32, 200, 512, 512


class Tower(nn.Module):
    """A weighted sum of feature embeddings, followed by a residual MLP."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.embedding_bag = nn.EmbeddingBag(feature_count, EMBEDDING_DIM, mode="sum", include_last_offset=True)
        self.mlp = nn.Sequential(
            nn.Linear(EMBEDDING_DIM, EMBEDDING_DIM), nn.ReLU(), nn.Linear(EMBEDDING_DIM, EMBEDDING_DIM)
        )
        nn.init.normal_(self.embedding_bag.weight, std=0.05)

    def forward(self, features: sparse.csr_array) -> torch.Tensor:
        columns, offsets = (torch.as_tensor(array, dtype=torch.int64) for array in (features.indices, features.indptr))
        embeddings = self.embedding_bag(columns, offsets, torch.as_tensor(features.data, dtype=torch.float32))
        return embeddings + self.mlp(embeddings)


def fit_two_tower(dataset: Dataset, scorer: Scorer, rng: np.random.Generator) -> ScoreFunction | None:
    """Train the baseline on `dataset` at the level of `scorer`. Return None if the items have no shared metadata.

    The item tower encodes an item's metadata. The user tower encodes a user's metadata, and the mean metadata of their
    bookings other than the target.
    """
    catalog, level = scorer.catalog, scorer.level
    item_facet = catalog.facets[level]
    facets = [
        facet
        for name, facet in catalog.facets.items()
        if (facet.node_type == "destination" or level == "trip") and name != level and 1 < facet.size < item_facet.size
    ]
    if not facets:
        return None
    item_features = sparse.hstack(
        [encode_one_hot(facet.codes[scorer.item_trips], facet.size) for facet in facets], format="csr"
    )
    user_attributes = catalog.user_attributes

    def build_user_features(attribute_codes: list[np.ndarray], history: sparse.csr_array) -> sparse.csr_array:
        blocks = [
            encode_one_hot(codes, len(attribute.labels))
            for codes, attribute in zip(attribute_codes, user_attributes, strict=True)
        ]
        return sparse.hstack([*blocks, normalize_row_sums(history) @ item_features], format="csr")

    links = build_positive_links(dataset, scorer)
    link_users = links.tocoo().row
    training_codes = [attribute.encode_values(dataset.users) for attribute in user_attributes]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(2**31)))
        user_tower = Tower(sum(len(attribute.labels) for attribute in user_attributes) + item_features.shape[1])
        item_tower = Tower(item_features.shape[1])
    optimizer = AdamW([*user_tower.parameters(), *item_tower.parameters()], weight_decay=0.1)
    for _ in range(STEP_COUNT):
        link_indices = rng.integers(links.nnz, size=BATCH_SIZE)
        users, positives = link_users[link_indices], links.indices[link_indices]
        history = links[users] - encode_one_hot(positives, item_facet.size)
        queries = user_tower(build_user_features([codes[users] for codes in training_codes], history))
        positive_logits = (queries * item_tower(item_features[positives])).sum(dim=1, keepdim=True)
        negative_logits = queries @ item_tower(item_features[rng.integers(item_facet.size, size=NEGATIVE_COUNT)]).T
        logits = torch.cat([positive_logits, negative_logits], dim=1)
        (logits.logsumexp(dim=1) - positive_logits[:, 0]).mean().backward()
        optimizer.step(LEARNING_RATE)
    item_vectors = item_tower(item_features).detach()

    def score_items(batch: UserBatch) -> np.ndarray:
        history = batch.build_visit_matrix(item_facet, batch.rating_weights > 0)
        attribute_codes = [batch.attribute_codes[attribute.column] for attribute in user_attributes]
        queries = user_tower(build_user_features(attribute_codes, history)).detach()
        return (queries @ item_vectors.T).numpy()

    return score_items

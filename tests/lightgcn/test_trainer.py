"""The trainer's input matrices, its analytic gradients, and the models that it produces."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.nn.functional import normalize, softplus

from tests.lightgcn.test_propagation import propagate_with_pyg
from tests.support import (
    FAST_SETTINGS,
    build_links,
    generate_clustered_bookings,
    generate_random_bookings,
    load_text,
    recommend_all_users,
)
from travelrec import Filters, Settings, TravelrecError
from travelrec.arrow_tables import from_frame
from travelrec.data import dataset
from travelrec.data.catalog import Catalog
from travelrec.ingest import load
from travelrec.lightgcn import negative_sampling
from travelrec.lightgcn.bpr_loss import BPRLoss
from travelrec.lightgcn.masked_link_loss import MaskedLinkLoss
from travelrec.lightgcn.matrices import MIN_DECAY_WEIGHT, GraphMatrices
from travelrec.lightgcn.softmax_loss import SampledSoftmaxLoss, SoftmaxConfig
from travelrec.lightgcn.trainer import BALANCED, IDS_FIRST, METADATA_FIRST, TRIP_METADATA_WEIGHT, Trainer
from travelrec.ranking.batch import UserBatch
from travelrec.training.pipeline import fit_final_lightgcn


def read_graph(workspace):
    data = dataset.read_dataset(workspace.store, Settings())
    return GraphMatrices.from_dataset(data, Catalog.from_dataset(data, with_attributes=True))


def assert_gradients_close(actual_parameters, expected_parameters):
    for actual, expected in zip(actual_parameters, expected_parameters, strict=True):
        torch.testing.assert_close(actual.grad, expected.grad, rtol=1e-3, atol=1e-4 * expected.grad.abs().max().item())


@pytest.fixture(scope="module")
def demo_graph(demo):
    return read_graph(demo)


@pytest.fixture
def fixed_negatives(monkeypatch):
    """The trip indices that the softmax losses use as negatives in every group, in float32."""
    indices = torch.arange(0, 200, 3)
    monkeypatch.setattr(
        SampledSoftmaxLoss, "sample_negatives", lambda self, group_count: indices.repeat(group_count, 1)
    )
    monkeypatch.setattr(negative_sampling, "select_negative_dtype", lambda device: torch.float32)
    return indices


def test_link_weight_combines_rating_with_time_decay(sqlite_workspace):
    load_text(
        sqlite_workspace,
        "user_id,destination_id,date,rating\na,bad,2024-01-20,2\na,new,2024-01-20,5\na,old,2010-01-20,5\n",
    )
    low_rated_weight, recent_weight, old_weight = read_graph(sqlite_workspace).links.toarray()[0]
    assert low_rated_weight == 0
    assert recent_weight == pytest.approx(1, abs=0.01)
    assert old_weight == pytest.approx(MIN_DECAY_WEIGHT, abs=0.01)


def test_rating_scale_ignores_outlier(sqlite_workspace):
    load(sqlite_workspace, build_links([("a", f"p{index}") for index in range(5)]).assign(rating=[3, 4, 5, 4, 45]))
    assert read_graph(sqlite_workspace).links.nnz == 5


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_gradients_match_autograd(demo_graph, fixed_negatives, recipe, monkeypatch):
    """Use metadata and 3 blocks. BPR's L2 penalty applies to the layer-0 rows, not to the propagated rows."""
    monkeypatch.setattr(BPRLoss, "L2_PENALTY", 0.5)
    monkeypatch.setattr(SoftmaxConfig, "from_catalog_size", lambda trip_count: SoftmaxConfig(0.25, 0.5, 1, 8, 2.0, 1))
    trainer = Trainer(demo_graph, Settings(recipe=recipe, dim=8, blocks=3))
    parameters = [trainer.user_id_vectors, trainer.trip_id_vectors, trainer.user_metadata, trainer.trip_metadata]
    for parameter in parameters:
        parameter.normal_(generator=torch.Generator().manual_seed(len(parameter)))
    actual_loss = trainer.backward()

    reference_parameters = [parameter.clone().requires_grad_() for parameter in parameters]
    user_id_vectors, trip_id_vectors, user_metadata, trip_metadata = reference_parameters
    links, user_features, trip_features = demo_graph.links, demo_graph.user_features, demo_graph.trip_features
    trip_feature_scale = TRIP_METADATA_WEIGHT / np.diff(trip_features.indptr).max() ** 0.5
    layer_0 = [
        user_id_vectors + torch.tensor(user_features.toarray()) @ user_metadata * trainer.user_feature_scale,
        trip_id_vectors + torch.tensor(trip_features.toarray()) @ trip_metadata * trip_feature_scale,
    ]
    embeddings = propagate_with_pyg(links, torch.cat(layer_0), trainer.propagation.layer_count)
    users, trips = embeddings.split(list(links.shape))
    if recipe == "fast":
        weights = torch.tensor(links.toarray())
        logits = normalize(users) @ normalize(trips).T / 0.25 / trainer.recipe.user_temperature_factors
        loss = (weights * (logits[:, fixed_negatives].logsumexp(dim=1, keepdim=True) - logits)).sum()
        degree = (weights > 0).sum(dim=0)
        residuals = trips.norm(dim=1).log() - 1.15 * 0.25 * degree.log1p()
        loss = loss + (degree * (residuals - (degree * residuals).sum() / degree.sum()).square()).sum()
        assert actual_loss == pytest.approx((loss / weights.sum()).item(), rel=1e-4)
    else:
        user_indices, positives, negatives = trainer.recipe.batch
        loss = softplus((users[user_indices] * (trips[negatives] - trips[positives])).sum(dim=1)).mean()
        assert actual_loss == pytest.approx(loss.item(), rel=1e-4)
        batch_rows = torch.cat([user_id_vectors[user_indices], trip_id_vectors[positives], trip_id_vectors[negatives]])
        loss = loss + 0.25 * batch_rows.square().sum() / len(user_indices)
    loss.backward()
    assert_gradients_close(parameters, reference_parameters)


def test_masked_link_gradients_match_autograd(demo_graph, fixed_negatives):
    trainer = Trainer(demo_graph, Settings(dim=8, blocks=1), BALANCED)
    parameters = [trainer.trip_id_vectors, trainer.user_metadata, trainer.trip_metadata]
    trainer.backward()

    reference_parameters = [parameter.clone().requires_grad_() for parameter in parameters]
    trip_id_vectors, user_metadata, trip_metadata = reference_parameters
    links, trip_features = torch.tensor(demo_graph.links.toarray()), torch.tensor(demo_graph.trip_features.toarray())
    adjacency = trainer.propagation.blocks[0][1] @ torch.eye(links.shape[1])  # Â without the masked links.
    masked_links, degree = links * (adjacency == 0), (links > 0).sum(dim=0)[:, None]
    assert masked_links.count_nonzero() / links.count_nonzero() == pytest.approx(MaskedLinkLoss.MASK_RATE, abs=0.03)
    max_feature_count = np.diff(demo_graph.trip_features.indptr).max()
    layer = [
        torch.tensor(demo_graph.user_features.toarray()) @ user_metadata * trainer.user_feature_scale,
        trip_id_vectors * degree / (degree + 100) + trip_features @ trip_metadata / max_feature_count**0.5,
    ]
    users, trips = layer
    for _ in range(trainer.propagation.layer_count):
        layer = [adjacency @ layer[1], adjacency.T @ layer[0]]
        users, trips = users + layer[0], trips + layer[1]
    logits = normalize(users) @ normalize(trips).T / MaskedLinkLoss.MAX_TEMPERATURE
    (masked_links * (logits[:, fixed_negatives].logsumexp(dim=1, keepdim=True) - logits)).sum().backward()
    assert_gradients_close(parameters, reference_parameters)


@pytest.mark.parametrize("has_ranker", [True, False])
@pytest.mark.parametrize("is_listed_before_training", [True, False])
def test_cold_start_destination_is_ranked_by_tags(sqlite_workspace, has_ranker, is_listed_before_training):
    rng, cluster_tags = np.random.default_rng(0), ["beach;sun;family", "ski;snow;family", "museum;food", "hike;lake"]
    pairs = [(f"{user % 4}-{user}", f"{user % 4}-{index}") for user in range(400) for index in rng.choice(12, 3, False)]
    destinations = pd.DataFrame(
        [(f"{cluster}-{index}", tags) for cluster, tags in enumerate(cluster_tags) for index in range(12)],
        columns=["id", "tags"],
    )
    load(sqlite_workspace, build_links(pairs))
    load(sqlite_workspace, destinations, kind="destinations")
    catalog = pd.DataFrame({"destination_id": ["new"], "destination_tags": ["sun;beach"]})
    if is_listed_before_training:
        load(sqlite_workspace, catalog, kind="catalog")
    sqlite_workspace.train(Settings(ranker=has_ranker))
    if not is_listed_before_training:
        load(sqlite_workspace, catalog, kind="catalog")
    recommendations = recommend_all_users(sqlite_workspace, 50, filters=Filters(include_unlisted=True))
    rows = recommendations.query("destination_id == 'new'").set_index("user_id")
    is_beach_user = rows.index.str.startswith("0-")
    assert rows["rank"][is_beach_user].max() <= 12
    assert rows["rank"][~is_beach_user].min() > 9  # Below the 9 unvisited destinations of the user's own cluster.
    assert rows["score"][is_beach_user].min() > rows["score"][~is_beach_user].max()


def test_negatives_are_uniform_over_unlinked_trips():
    links = sparse.csr_array(np.array([[1, 0, 1, 0, 0], [0, 1, 1, 1, 1]]))
    negatives = negative_sampling.sample_unlinked_trips(links, np.repeat([0, 1], 3000), np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(negatives[:3000]), [0, 1000, 0, 1000, 1000], rtol=0.1)
    assert set(negatives[3000:]) == {0}


def test_bpr_epoch_uses_each_link_once_without_renormalizing(sqlite_workspace, monkeypatch):
    load(sqlite_workspace, generate_random_bookings(400, 300, 5000))
    graph, batches = read_graph(sqlite_workspace), []
    trainer = Trainer(graph, Settings(recipe="paper", epochs=1, dim=4))
    monkeypatch.setattr("travelrec.lightgcn.trainer.normalize_adjacency", None)
    trainer.fit_embeddings(progress=lambda *_: batches.append(trainer.recipe.batch[:2]))
    assert (len(batches), trainer.propagation.layer_count) == (3, 3)
    assert sorted(torch.cat(batches, dim=1).T.tolist()) == np.transpose(graph.links.nonzero()).tolist()


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_fully_linked_user_gets_no_recommendations(sqlite_workspace, recipe):
    """User "a" has no possible negative, so rejection sampling would not terminate."""
    load(sqlite_workspace, build_links([("a", "x"), ("a", "y"), ("b", "x")]))
    sqlite_workspace.train(Settings(recipe=recipe, epochs=3))
    assert recommend_all_users(sqlite_workspace)[["user_id", "destination_id"]].to_numpy().tolist() == [["b", "y"]]


@pytest.mark.parametrize(
    "settings", [Settings(), Settings(ranker=False, metadata=False), Settings(recipe="paper", epochs=150)]
)
def test_training_recovers_clusters(sqlite_workspace, settings):
    bookings, expected_destinations = generate_clustered_bookings()
    load(sqlite_workspace, bookings)
    sqlite_workspace.train(settings)
    recommendations = recommend_all_users(sqlite_workspace, 1)
    assert dict(recommendations[["user_id", "destination_id"]].to_numpy()) == expected_destinations


def test_seed_determines_recommendations(sqlite_workspace):
    load(sqlite_workspace, generate_clustered_bookings()[0])

    def recommend_with_seed(seed):
        sqlite_workspace.train(replace(FAST_SETTINGS, seed=seed))
        return recommend_all_users(sqlite_workspace)

    expected = recommend_with_seed(1)
    pd.testing.assert_frame_equal(recommend_with_seed(1), expected)
    assert not recommend_with_seed(2).equals(expected)


@pytest.mark.parametrize("hyperparameters", [IDS_FIRST, METADATA_FIRST])
def test_served_user_embeddings_match_trainer(demo, hyperparameters):
    data = dataset.read_dataset(demo.store, FAST_SETTINGS)
    model = fit_final_lightgcn(data, Catalog.from_dataset(data, with_attributes=True), FAST_SETTINGS, hyperparameters)
    trainer = Trainer(GraphMatrices.from_dataset(data, model.catalog), FAST_SETTINGS, hyperparameters)
    trainer.fit_embeddings()
    actual = UserBatch.from_visits(model, from_frame(data.users), data.visits).embeddings
    np.testing.assert_allclose(actual, trainer.forward()[0], atol=1e-5)


def test_nan_loss_preserves_saved_model(demo_copy, monkeypatch):
    expected_bytes = demo_copy.directory.model_path.read_bytes()
    monkeypatch.setattr(SampledSoftmaxLoss, "learning_rate", 1e38)
    with pytest.raises(TravelrecError, match="loss became nan"):
        demo_copy.train(replace(FAST_SETTINGS, ranker=False))
    assert demo_copy.directory.model_path.read_bytes() == expected_bytes


def test_interrupt_preserves_saved_model(demo_copy):
    expected_bytes = demo_copy.directory.model_path.read_bytes()

    def interrupt_training(task, completed_count, total_count):
        if task == "Training":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        demo_copy.train(replace(FAST_SETTINGS, ranker=False), interrupt_training)
    assert demo_copy.directory.model_path.read_bytes() == expected_bytes


def test_uninformative_columns_are_not_attributes(sqlite_workspace, demo_bookings):
    bookings = demo_bookings.assign(
        user_passport="P" + demo_bookings["user_id"],
        user_remark=[f"note {index}" for index in range(len(demo_bookings))],
        user_planet="Earth",
    )
    load(sqlite_workspace, bookings)
    data = dataset.read_dataset(sqlite_workspace.store, FAST_SETTINGS)
    attributes = Catalog.from_dataset(data, with_attributes=True).user_attributes
    assert {attribute.column for attribute in attributes} == {"user_age", "user_gender", "user_nationality"}

"""The ranker on the demo data: NumPy and torch agree, and a score does not depend on the rest of its batch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from travelrec.errors import UnavailableError
from travelrec.model.trained import RankerState
from travelrec.ranking import kernel_set, kernels, queries
from travelrec.ranking.ranker import EMBEDDING_TERMS
from travelrec.ranking.scorer import Scorer
from travelrec.ranking.terms import Cause, Term
from travelrec.serving.recommender import Recommender
from travelrec.serving.request import Request
from travelrec.serving.target_date import truncate_histories
from travelrec.training import batches
from travelrec.training.torch_ranker import TorchRanker

USER_IDS = [f"G{index:05}" for index in range(40)]


def read_users(demo, is_dated):
    recommender, users = demo.model_service.read_users_by_id(USER_IDS)
    days = recommender.model.facts.today + np.linspace(-900, 90, len(users))  # Early days give empty histories.
    return recommender, truncate_histories(users, days) if is_dated else users


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize("is_dated", [False, True])
def test_numpy_forward_pass_equals_torch(demo, monkeypatch, is_dated, is_sampled):
    recommender, users = read_users(demo, is_dated)
    model, scales_km, rng = recommender.model, [100.0, 400.0, 2000.0], np.random.default_rng(0)
    if is_sampled:
        for name in ("MAX_DENSE_ITEMS", "NEGATIVE_COUNT", "MIN_NEGATIVE_COUNT"):
            monkeypatch.setattr(batches, name, 20)
    builder = batches.BatchBuilder(model, "trip", scales_km)
    ranker = TorchRanker(model, "trip", builder.features, [0.1] * len(builder.features.terms), torch.device("cpu"))
    ranker.add_tower(model, "trip", builder.features, scales_km)
    for parameter in ranker.parameters.values():
        parameter.data += torch.from_numpy(0.05 * rng.standard_normal(parameter.shape, np.float32))
    batch = builder.build_batch(users.create_queries(is_dated), np.zeros(len(users), int), np.ones(len(users)), rng)
    expected = ranker.compute_logits(batch, dropout_rate=0).detach().numpy()

    state = ranker.export_state(scales_km)
    calibration = replace(state.undated, weights={term.name: float(term.name == "tower") for term in EMBEDDING_TERMS})
    state = replace(state, undated=calibration, dated=calibration)
    scorer = Scorer.from_model(replace(model, rankers={"trip": state}), "trip", is_dated)
    scores = scorer.score_candidates(users).activations.scores
    if is_sampled:
        scores = np.take_along_axis(scores, batch.items[batch.candidates], 1)
    assert expected.std() > 0.3
    np.testing.assert_allclose(scores, expected, atol=1e-3)


@given(st.sampled_from(["destination", "trip"]), st.booleans(), st.integers(1, 30), st.integers(0, 99))
def test_score_is_independent_of_other_candidates(demo, level, is_dated, candidate_count, seed):
    recommender, users = read_users(demo, is_dated)
    scorer = recommender.get_scorer(level, is_dated)
    dense_activations = scorer.score_candidates(users).activations
    items = np.random.default_rng(seed).integers(len(scorer.item_trips), size=(len(users), candidate_count))
    scores = scorer.ranker.score_candidates(dense_activations.state, items, is_dated).scores
    np.testing.assert_allclose(scores, np.take_along_axis(dense_activations.scores, items, 1), atol=1e-4)


@given(st.booleans(), st.lists(st.integers(0, len(USER_IDS) - 1), min_size=1, max_size=5))
def test_score_is_independent_of_other_users(demo, is_dated, rows):
    recommender, users = read_users(demo, is_dated)
    scorer = recommender.get_scorer("destination", is_dated, with_returns=True)
    np.testing.assert_allclose(
        scorer.score_candidates(users.take(np.array(rows))).scores,
        scorer.score_candidates(users).scores[rows],
        atol=1e-4,
    )


def test_mismatched_gate_names_raise_error(demo):
    model = demo.model_service.get_recommender().model
    state = replace(model.rankers["destination"], gate_names=["unknown"])
    with pytest.raises(UnavailableError, match="travelrec train"):
        Scorer.from_model(replace(model, rankers={"destination": state}), "destination")


def test_visit_beyond_history_limit_is_scored_as_return(demo, monkeypatch):
    monkeypatch.setattr(queries, "MAX_HISTORY_LENGTH", 1)
    recommender, users = read_users(demo, is_dated=False)
    expected = users.build_visit_matrix(recommender.catalog.facets["destination"]).toarray() > 0
    assert expected.sum(axis=1).max() > 1
    is_return = recommender.get_scorer("destination", with_returns=True).score_candidates(users).activations.is_return
    np.testing.assert_array_equal(is_return, expected)


def test_saved_network_ignores_newer_kernel(demo, monkeypatch):
    recommender, users = read_users(demo, is_dated=False)
    expected = recommender.get_scorer("destination").score_candidates(users).scores

    def create_extended_kernels(model, level, scales_km):
        kernel = kernels.DistanceKernel(model.catalog.unit_vectors[model.catalog.get_item_trips(level)], scales_km)
        kernel.terms = [Term(f"new/{index}", Cause.DISTANCE, 1.0) for index in range(len(scales_km))]
        return [kernel, *kernels.create_kernels(model, level, scales_km)]

    monkeypatch.setattr(kernel_set, "create_kernels", create_extended_kernels)
    actual = Scorer.from_model(recommender.model, "destination").score_candidates(users).scores
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("cause", [Cause.SIMILARITY, Cause.DISTANCE, Cause.COLLABORATIVE])
def test_added_kernel_produces_reasons(demo, monkeypatch, cause):
    recommender, users = read_users(demo, is_dated=False)

    def create_extended_kernels(model, level, scales_km):
        kernel = kernels.DistanceKernel(model.catalog.unit_vectors[model.catalog.get_item_trips(level)], scales_km)
        kernel.terms = [Term(f"new/{index}", cause, 5.0) for index in range(len(scales_km))]
        return [kernel, *kernels.create_kernels(model, level, scales_km)]

    monkeypatch.setattr(kernel_set, "create_kernels", create_extended_kernels)
    model = replace(recommender.model, rankers={"destination": RankerState([100.0, 400.0, 2000.0])})
    reasons = Recommender(model).recommend(users, Request(5)).table["reason"]
    assert len(reasons) == 5 * len(USER_IDS) and reasons.notna().all()

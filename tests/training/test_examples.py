"""Target leakage in the ranker's training examples, and the importance weights of sampled candidates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import FAST_SETTINGS, generate_random_bookings
from travelrec.data import dataset
from travelrec.data.catalog import Catalog
from travelrec.ingest import load
from travelrec.training import batches
from travelrec.training.examples import ExampleSampler


@pytest.fixture(scope="module")
def demo_data(demo):
    return dataset.read_dataset(demo.store, FAST_SETTINGS)


def sample_histories(data, is_dated, seed):
    sampler = ExampleSampler(data, Catalog.from_dataset(data, with_attributes=False))
    examples = sampler.sample_examples(np.flatnonzero(sampler.is_target), 200, is_dated, np.random.default_rng(seed))
    return examples, sampler.create_queries(examples).history


@given(st.booleans(), st.integers(0, 99))
def test_history_has_only_visits_known_on_query_day(demo_data, is_dated, seed):
    examples, history = sample_histories(demo_data, is_dated, seed)
    visits, indices = demo_data.visits, np.arange(len(demo_data.visits))
    is_positive = visits.compute_rating_weights(demo_data.rating_scale) > 0
    assert len(examples) == 200 and (examples.query_day <= visits.first_known_day[examples.target]).all()
    for query, target in enumerate(examples.target[:40]):
        is_history = (
            (visits.user == visits.user[target]) & is_positive & (visits.first_known_day <= examples.query_day[query])
        )
        is_history &= indices < target if is_dated else indices != target
        assert history.trip[history.query == query].tolist() == visits.trip[is_history][::-1].tolist()


def test_undated_history_excludes_target(sqlite_workspace):
    load(sqlite_workspace, generate_random_bookings(30, 500, 300).drop_duplicates())
    data = dataset.read_dataset(sqlite_workspace.store, FAST_SETTINGS)
    examples, history = sample_histories(data, is_dated=False, seed=0)
    assert not (history.trip == data.visits.trip[examples.target][history.query]).any()
    visit_counts = np.bincount(data.visits.user)[data.visits.user[examples.target]]
    assert ((history.lengths == visit_counts - 1) | (history.lengths == 0)).all()
    assert 0.05 < (history.lengths == 0).mean() < 0.3


def test_importance_weights_sum_to_catalog_size(demo, monkeypatch):
    for name in ("MAX_DENSE_ITEMS", "NEGATIVE_COUNT", "MIN_NEGATIVE_COUNT"):
        monkeypatch.setattr(batches, name, 30)
    recommender, users = demo.model_service.read_users_by_id(["G00001", "G00002", "G00003"])
    model, queries, rng = recommender.model, users.create_queries(False), np.random.default_rng(0)
    builder = batches.BatchBuilder(model, "trip", [100.0, 400.0, 2000.0])
    targets = users.visits.trip[users.offsets[:-1]]
    estimates = []
    for _ in range(200):
        batch = builder.build_batch(queries, targets, np.ones(3), rng)
        candidates = batch.items[batch.candidates]
        assert all(len(set(row)) == len(row) for row in candidates.tolist())
        assert candidates[np.arange(3), batch.target_columns].tolist() == targets.tolist()
        estimates.append(np.exp(batch.logit_offsets).sum(axis=1))
    assert np.mean(estimates, axis=0) == pytest.approx(len(model.catalog.trips), rel=0.05)

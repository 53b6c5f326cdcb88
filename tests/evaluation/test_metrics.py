"""Ranking metrics and bootstrap intervals, against reference values."""

import numpy as np
import pytest
import torch
from torch_geometric.metrics import LinkPredCoverage, LinkPredHitRatio, LinkPredNDCG, LinkPredRecall

from travelrec.evaluation import metrics


def test_metrics_match_pyg():
    rng, k = np.random.default_rng(0), 5
    ranked_items = rng.random((40, 300)).argsort(axis=1)
    users, positions = np.nonzero(np.c_[rng.random((40, 20)) < 0.2, np.ones(40)])
    actual = {name: values.mean() for name, values in metrics.compute_user_metrics(users, positions + 1, k).items()}
    resamples = metrics.draw_bootstrap_resamples(40, rng)
    actual["coverage"] = metrics.estimate_coverage(ranked_items[:, :k], 300, resamples)["value"]
    reference_metrics = {
        "recall": LinkPredRecall(k),
        "ndcg": LinkPredNDCG(k),
        "hit_rate": LinkPredHitRatio(k),
        "coverage": LinkPredCoverage(k, 300),
    }
    target_edges = torch.tensor(np.stack([users, ranked_items[users, positions]]))
    for name, metric in reference_metrics.items():
        metric.update(torch.tensor(ranked_items[:, :k]), target_edges)
        assert actual[name] == pytest.approx(float(metric.compute()), abs=1e-5)


def test_bootstrap_interval_matches_normal_approximation():
    resamples = metrics.draw_bootstrap_resamples(400, np.random.default_rng(0))
    estimate = metrics.estimate_mean(np.tile([0.0, 1.0], 200), resamples)
    assert (estimate["low"], estimate["high"]) == pytest.approx((0.451, 0.549), abs=0.006)

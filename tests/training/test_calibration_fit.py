"""The softmax regression, on synthetic choices with known weights."""

import numpy as np
import pytest

from travelrec.training.calibration_fit import fit_softmax

TRUE_WEIGHTS = np.array([1.5, 0, -1])


def fit_synthetic_choices(query_count, prior_std):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((query_count, 30, 3), np.float32)
    offsets = rng.random((query_count, 30), np.float32)
    offsets[:, -1] = -np.inf
    target_columns = (values @ TRUE_WEIGHTS + offsets + rng.gumbel(size=offsets.shape)).argmax(axis=1)
    targets = np.eye(30, dtype=np.float32)[target_columns]
    return fit_softmax(values, offsets, targets, np.full(3, 0.2), prior_std**2 * np.eye(3))


def test_fit_recovers_true_weights():
    assert fit_synthetic_choices(20_000, prior_std=1) == pytest.approx(TRUE_WEIGHTS, abs=0.03)


def test_small_sample_shrinks_toward_prior():
    assert 0.3 < fit_synthetic_choices(100, prior_std=0.05)[0] < 0.6

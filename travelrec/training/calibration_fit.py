"""Calibration of the term weights and the confidence, on bookings held out from both LightGCN and the network.

Each fit is a softmax regression with a Gaussian prior. The weights for new items are fitted on the new targets. The
weights for return visits are then fitted on all targets, with the scores of the new items fixed.
"""

from dataclasses import replace

import numpy as np

from travelrec.arrays import log_sum_exp
from travelrec.data import splits
from travelrec.model.trained import Calibration, RankerState
from travelrec.options import Level
from travelrec.ranking.ground_truth import GroundTruth
from travelrec.ranking.ranker import EMBEDDING_TERMS
from travelrec.ranking.scorer import Scorer, Stages
from travelrec.ranking.terms import Cause
from travelrec.training.calibration_examples import CandidateSample, sample_candidates
from travelrec.training.validation import MAX_QUERY_COUNT, MIN_USER_COUNT, Validation

MIN_RETURN_COUNT = 20
HIT_RATE_CUTOFF = 10
GATED_STD, LIGHTGCN_STD, TOWER_STD = 0.15, 0.1, 0.4  # Standard deviations of the prior on a term's weight.
COMMON_STD = 0.3  # The standard deviation of a factor that all weights share.
RETURN_STD, RETURN_OFFSET_STD = 0.4, 5.0
INVERSE_TEMPERATURE_RANGE = (0.05, 3)
MAX_NEWTON_STEPS = 20
NEWTON_TOLERANCE = 0.5  # In units of log-likelihood.


def calibrate_ranker(
    validation: Validation, level: Level, ranker: RankerState, lightgcn_prior_scale: float, rng: np.random.Generator
) -> RankerState | None:
    """Return `ranker` with its calibrations, or None if too few users have a target among their candidates.

    `lightgcn_prior_scale`, from 0 to 1, scales the prior mean of LightGCN's weights.
    """
    data, stages = validation.data, Stages(replace(validation.model, rankers={level: ranker}), level)
    queries_by_is_dated = {False: validation.undated_queries}
    if data.is_dated:
        queries_by_is_dated[True] = splits.build_dated_queries(
            data, validation.split.is_held_out, MAX_QUERY_COUNT, rng, with_long_leads=True
        )
    calibrations = {}
    for is_dated, queries in queries_by_is_dated.items():
        scorer = Scorer(stages, is_dated, with_returns=data.is_dated)
        ground_truth = GroundTruth.from_queries(data, queries, scorer)
        calibrations[is_dated] = _fit_calibration(
            scorer, ground_truth, validation.find_known_items(level), lightgcn_prior_scale, rng
        )
    if not (undated_calibration := calibrations[False]):
        return None
    return replace(
        ranker, undated=undated_calibration, dated=calibrations.get(True) or Calibration(undated_calibration.weights)
    )


def fit_softmax(
    values: np.ndarray, offsets: np.ndarray, targets: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Return the MAP estimate of w, where `targets` follow softmax(`values` @ w + `offsets`).

    `values` is (queries, candidates, terms), and `offsets` and `targets` are (queries, candidates). The prior on w is
    Gaussian, with `mean` and `covariance`.
    """
    has_target = targets.any(axis=1)
    values, offsets, targets = values[has_target], offsets[has_target], targets[has_target]
    precision, target_totals = np.linalg.inv(covariance), targets.sum(axis=1)
    flat_values = values.reshape(-1, len(mean))
    observed_sums = (targets[:, None] @ values)[:, 0].sum(axis=0, dtype=float)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (flat_values @ weights.astype(np.float32)).reshape(offsets.shape) + offsets
        log_normalizers = log_sum_exp(logits)
        loss = (
            target_totals @ log_normalizers.astype(float)
            - observed_sums @ weights
            + (weights - mean) @ precision @ (weights - mean) / 2
        )
        return loss, np.exp(np.maximum(logits - log_normalizers[:, None], -30))

    weights, (loss, probabilities) = mean, compute_loss(mean)
    for _ in range(MAX_NEWTON_STEPS):
        expected_values = (probabilities[:, None] @ values)[:, 0]
        scaled_values = flat_values * np.sqrt(probabilities * target_totals[:, None]).reshape(-1, 1)
        hessian = scaled_values.T @ scaled_values - (expected_values.T * target_totals) @ expected_values + precision
        gradient = target_totals @ expected_values.astype(float) - observed_sums + precision @ (weights - mean)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 2 * NEWTON_TOLERANCE:
            return weights - step if gradient @ step > 0 else weights
        while (trial := compute_loss(weights - step))[0] > loss and np.abs(step).max() > 1e-4:
            step /= 2
        weights, (loss, probabilities) = weights - step, trial
    return weights


def _fit_calibration(
    scorer: Scorer,
    ground_truth: GroundTruth,
    is_known_item: np.ndarray,
    lightgcn_prior_scale: float,
    rng: np.random.Generator,
) -> Calibration | None:
    """Calibrate `scorer` on `ground_truth`. Return None if fewer than `MIN_USER_COUNT` users have a target."""
    assert scorer.ranker
    if not len(ground_truth.batch):
        return None
    new_sample, return_sample = sample_candidates(scorer, ground_truth, is_known_item, rng)
    if len(np.unique(ground_truth.data_rows[new_sample.targets.any(axis=1)])) < MIN_USER_COUNT:
        return None
    terms = scorer.ranker.terms
    mean, stds = np.ones(len(terms)), np.full(len(terms), GATED_STD)
    for index, term in enumerate(EMBEDDING_TERMS, len(terms) - len(EMBEDDING_TERMS)):
        is_lightgcn = term.cause is Cause.LIGHTGCN
        mean[index], stds[index] = (
            (lightgcn_prior_scale * term.default_weight, LIGHTGCN_STD) if is_lightgcn else (1, TOWER_STD)
        )
    covariance = np.diag(stds**2) + COMMON_STD**2 * np.outer(mean, mean)
    weights = fit_softmax(new_sample.values, new_sample.offsets, new_sample.targets, mean, covariance)

    scores = new_sample.values @ weights.astype(np.float32)
    score_scale = fit_softmax(
        scores[:, :, None], new_sample.offsets, new_sample.next_booking_probability, np.ones(1), np.eye(1)
    )
    inverse_temperature = float(score_scale.clip(*INVERSE_TEMPERATURE_RANGE)[0])
    names = [term.name for term in terms]
    query_count = len(np.unique(ground_truth.select_new_entries().user))
    calibration = Calibration(
        dict(zip(names, weights.round(4).tolist(), strict=True)),
        inverse_temperature=inverse_temperature,
        candidate_recall=min(float(new_sample.next_booking_probability.sum() / query_count), 1),
        validation_count=query_count,
        hit_rate=_count_hits(scores, new_sample) / query_count,
    )
    if return_sample.targets.sum() < MIN_RETURN_COUNT:
        return calibration
    has_new_candidates = np.isfinite(new_sample.offsets).any(axis=1)
    new_logits = np.full(len(scores), -30, np.float32)
    new_logits[has_new_candidates] = log_sum_exp(
        inverse_temperature * scores[has_new_candidates] + new_sample.offsets[has_new_candidates]
    )
    coefficients = _fit_return_weights(return_sample, new_logits, weights, inverse_temperature)
    *return_weights, offset = coefficients.round(4).tolist()
    return replace(calibration, return_weights=dict(zip(names, return_weights, strict=True)), return_offset=offset)


def _fit_return_weights(
    sample: CandidateSample, new_logits: np.ndarray, weights: np.ndarray, inverse_temperature: float
) -> np.ndarray:
    """Return the weights for return visits, followed by their offset. `weights` is the prior mean.

    All new items are represented by one additional candidate, whose logits are fixed at `new_logits`.
    """
    values = np.pad(sample.values, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    values = np.pad(inverse_temperature * values, [(0, 0), (0, 1), (0, 0)])
    offsets = np.column_stack([sample.offsets, new_logits])
    targets = np.column_stack([sample.targets, ~sample.targets.any(axis=1)])
    variances = np.append(np.full(len(weights), RETURN_STD**2), RETURN_OFFSET_STD**2)
    return fit_softmax(values, offsets, targets, np.append(weights, 0), np.diag(variances))


def _count_hits(scores: np.ndarray, new_sample: CandidateSample) -> float:
    """Return the number of next bookings that `scores` ranks in the top `HIT_RATE_CUTOFF` items."""
    rows, columns = np.nonzero(new_sample.next_booking_probability)
    ranks = ((scores[rows] > scores[rows, columns, None]) * np.exp(new_sample.offsets[rows])).sum(axis=1)
    return float(new_sample.next_booking_probability[rows, columns] @ (ranks < HIT_RATE_CUTOFF))

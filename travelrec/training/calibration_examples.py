"""Examples for calibration: for each validation query, a sample of candidates with their gated terms and labels."""

from dataclasses import dataclass

import numpy as np

from travelrec.arrays import concatenate_fields, gather_columns, map_in_threads, select_top_k
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.ground_truth import GroundTruth
from travelrec.ranking.scorer import CandidateScores, Scorer

# The number of top-scored candidates, and the number that are sampled from the remainder.
NEW_SAMPLE_SIZES, RETURN_SAMPLE_SIZES = (50, 40), (16, 8)
USER_WEIGHT_EXPONENT = 0.75  # A user's target weights are divided by their sum ** USER_WEIGHT_EXPONENT.


@dataclass(frozen=True)
class CandidateSample:
    """Sampled candidates of each query. All arrays except `values` are (queries, candidates)."""

    values: np.ndarray  # (queries, candidates, terms)
    offsets: np.ndarray  # The log of the number of items that a candidate represents, or -inf for padding.
    targets: np.ndarray  # Each candidate's weight as a target.
    next_booking_probability: np.ndarray  # The probability that the candidate was the user's next booking.


def sample_candidates(
    scorer: Scorer, ground_truth: GroundTruth, is_known_item: np.ndarray, rng: np.random.Generator
) -> tuple[CandidateSample, CandidateSample]:
    """Return a sample of new items and a sample of return visits, each with a row for each query of `ground_truth`."""
    new_ground_truth, return_ground_truth = ground_truth.select_new_entries(), ground_truth.select_immediate_returns()
    new_labels = new_ground_truth, _compute_target_weights(new_ground_truth), new_ground_truth.next_booking_probability
    return_labels = return_ground_truth, np.ones(len(return_ground_truth.user)), np.ones(len(return_ground_truth.user))

    def sample_block(block: tuple[np.ndarray, UserBatch], rng: np.random.Generator) -> list[CandidateSample]:
        rows, users = block
        candidates = scorer.score_candidates(users, None if is_known_item.all() else is_known_item[None])
        is_return = scorer.exclusions.is_return(users, candidates.items)
        return [
            _sample_columns(candidates, ~is_return, False, _scatter_labels(candidates, rows, *new_labels), rng),
            _sample_columns(candidates, is_return, True, _scatter_labels(candidates, rows, *return_labels), rng),
        ]

    blocks = list(scorer.split_into_blocks(ground_truth.batch))
    samples = map_in_threads(sample_block, zip(blocks, rng.spawn(len(blocks)), strict=True))
    new_sample, return_sample = (concatenate_fields(block_samples) for block_samples in zip(*samples, strict=True))
    return new_sample, return_sample


def _compute_target_weights(ground_truth: GroundTruth) -> np.ndarray:
    """Return weights for the entries of `ground_truth`, decreasing with booking order and the user's entry count."""
    users = ground_truth.data_rows[ground_truth.user]
    if ground_truth.batch.when is not None:  # Each dated query has one target.
        weights = 1 / np.sqrt(np.bincount(users)[users])
        return weights * len(weights) / max(weights.sum(), 1)
    weights = np.where(np.isnan(ground_truth.day), 1, 1 / np.sqrt(1 + ground_truth.index_in_query))
    return weights / np.bincount(users, weights)[users] ** USER_WEIGHT_EXPONENT


def _scatter_labels(
    candidates: CandidateScores, rows: np.ndarray, ground_truth: GroundTruth, *values: np.ndarray
) -> np.ndarray:
    """Return (len(`values`), users, candidates), with each entry's values at its candidate and 0 elsewhere."""
    entries = ground_truth.find_known_entries(rows)
    users = ground_truth.user[entries] - rows[0]
    matches, columns = np.nonzero(candidates.items[users] == ground_truth.item[entries, None])
    labels = np.zeros((len(values), *candidates.items.shape), np.float32)
    labels[:, users[matches], columns] = np.stack(values)[:, entries[matches]]
    return labels


def _sample_columns(
    candidates: CandidateScores, mask: np.ndarray, is_for_returns: bool, labels: np.ndarray, rng: np.random.Generator
) -> CandidateSample:
    """Select from the columns in `mask`: the targets in `labels`, the highest scores, and a uniform sample."""
    assert candidates.activations
    head_count, tail_count = RETURN_SAMPLE_SIZES if is_for_returns else NEW_SAMPLE_SIZES
    is_eligible = mask & np.isfinite(candidates.scores)
    is_forced = labels[0] > 0
    top_columns = select_top_k(np.where(is_eligible, candidates.scores, -np.inf), head_count)
    np.put_along_axis(is_forced, top_columns, True, axis=1)
    priorities = np.where(is_eligible, rng.random(mask.shape, np.float32) + is_forced + (labels[0] > 0), -1)
    columns = select_top_k(priorities, head_count + tail_count)
    is_selected = gather_columns(is_eligible, columns)
    is_sampled = is_selected & ~gather_columns(is_forced, columns)
    multiplicity = np.maximum((is_eligible & ~is_forced).sum(axis=1), 1) / np.maximum(is_sampled.sum(axis=1), 1)
    offsets = np.where(is_selected, is_sampled * np.log(multiplicity)[:, None], -np.inf).astype(np.float32)
    values = candidates.activations.terms[np.arange(len(columns))[:, None], :, columns]
    values *= candidates.activations.state.gates[:, int(is_for_returns), None]
    return CandidateSample(values, offsets, *(gather_columns(label, columns) * is_selected for label in labels))

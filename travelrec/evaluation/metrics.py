"""Per-user ranking metrics, and their confidence intervals over users."""

import numpy as np

RESAMPLE_COUNT = 1000


def compute_user_metrics(users: np.ndarray, ranks: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """Return each user's recall, NDCG and hit rate at `k`.

    `users` and `ranks` have the user index and the 1-based rank of each held-out item. Recall divides by the user's
    total target count, as in the LightGCN paper.
    """
    is_hit, target_counts = ranks <= k, np.bincount(users)
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(target_counts, k) - 1]
    hit_counts = np.bincount(users, is_hit)
    return {
        "recall": hit_counts / target_counts,
        "ndcg": np.bincount(users, np.where(is_hit, 1 / np.log2(ranks + 1), 0)) / ideal_dcg,
        "hit_rate": (hit_counts > 0).astype(float),
    }


def draw_bootstrap_resamples(user_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each user's multiplicity in each resample, of shape (`RESAMPLE_COUNT`, `user_count`).

    All models use the same resamples, so that comparisons are paired.
    """
    multiplicities = [
        np.bincount(rng.integers(user_count, size=user_count), minlength=user_count) for _ in range(RESAMPLE_COUNT)
    ]
    return np.stack(multiplicities).astype(np.float32)


def draw_cluster_resamples(query_users: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (`RESAMPLE_COUNT`, queries) multiplicities. Queries with equal `query_users` are sampled together."""
    unique_users, user_indices = np.unique(query_users, return_inverse=True)
    return draw_bootstrap_resamples(len(unique_users), rng)[:, user_indices]


def estimate_mean(values: np.ndarray, resamples: np.ndarray) -> dict[str, float]:
    """Return the mean of `values`, with its 95% bootstrap interval over `resamples`."""
    sample_sizes = resamples.sum(axis=1)
    means = (resamples @ values.astype(np.float32))[sample_sizes > 0] / sample_sizes[sample_sizes > 0]
    return _build_estimate(values.mean(), *np.quantile(means, [0.025, 0.975]))


def estimate_coverage(lists: np.ndarray, item_count: int, resamples: np.ndarray) -> dict[str, float]:
    """Return the fraction of the `item_count` items that occur in `lists`, with its 95% interval.

    A resample has fewer distinct users than the sample, so `resamples` provides only the standard deviation.
    """
    is_valid_entry = lists >= 0
    coverages = [
        np.count_nonzero(np.bincount(lists[is_valid_entry & (multiplicities > 0)[:, None]])) / item_count
        for multiplicities in resamples[:100]
    ]
    coverage, margin = len(np.unique(lists[is_valid_entry])) / item_count, 1.96 * np.std(coverages)
    return _build_estimate(coverage, max(0, coverage - margin), min(1, coverage + margin))


def compute_calibration_curve(predictions: np.ndarray, outcomes: np.ndarray) -> list[dict[str, float]]:
    """Return each quintile's mean of `predictions`, and its mean of `outcomes` with a 95% Wilson interval."""
    quintiles = []
    for indices in np.array_split(np.argsort(predictions, kind="stable"), 5):
        sample_count, hit_rate, z_score = len(indices), outcomes[indices].mean(), 1.96
        center, margin = (
            hit_rate + z_score**2 / (2 * sample_count),
            z_score * np.sqrt(hit_rate * (1 - hit_rate) / sample_count + z_score**2 / (4 * sample_count**2)),
        )
        low, high = ((center + sign * margin) / (1 + z_score**2 / sample_count) for sign in (-1, 1))
        mean_prediction = round(float(predictions[indices].mean()), 5)
        quintiles.append(
            {"predicted": mean_prediction, "recommendations": sample_count, **_build_estimate(hit_rate, low, high)}
        )
    return quintiles


def _build_estimate(value: float, low: float, high: float) -> dict[str, float]:
    return {"value": round(float(value), 5), "low": round(float(low), 5), "high": round(float(high), 5)}

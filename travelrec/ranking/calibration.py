"""The calibration stage: converts scores to the probability that an item is the user's next booking."""

import numpy as np

from travelrec.arrays import log_sum_exp
from travelrec.model.trained import Calibration


def compute_confidence(
    calibration: Calibration, scores: np.ndarray, all_scores: np.ndarray, is_return: np.ndarray | bool
) -> np.ndarray:
    """Return softmax(`inverse_temperature` × score) for `scores`, of shape (users, list length).

    Where `is_return` is false, the probability is multiplied by `calibration.candidate_recall`. The softmax is
    normalized over `all_scores`, which is users × candidates with -inf for excluded candidates.
    """
    assert calibration.inverse_temperature is not None
    with np.errstate(invalid="ignore"):
        log_normalizers = log_sum_exp(calibration.inverse_temperature * all_scores)[:, None]
        probabilities = np.exp(np.minimum(calibration.inverse_temperature * scores - log_normalizers, 0))
    return np.where(is_return, probabilities, calibration.candidate_recall * probabilities)

"""Hashes of a model's training visits, with which `evaluate --live` identifies the visits added after training."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from travelrec.arrays import expand_segments
from travelrec.data.dataset import Dataset

_HASH_MULTIPLIER = np.uint32(2654435761)  # From Knuth's multiplicative hash.


@dataclass(frozen=True)
class TrainingFingerprints:
    """A hash of the destination and day of each training visit, grouped by user."""

    offsets: np.ndarray  # The start of each user's segment of `hashes`, shape (users + 1,).
    hashes: np.ndarray  # Shape (visits,).

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> TrainingFingerprints:
        return cls(np.searchsorted(dataset.visits.user, np.arange(len(dataset.users) + 1)), _hash_visits(dataset))

    def remove_users(self, is_removed: np.ndarray) -> TrainingFingerprints:
        """Return the fingerprints without the users that the mask `is_removed` selects."""
        lengths = np.diff(self.offsets)
        offsets = np.append(0, np.cumsum(lengths[~is_removed]))
        return TrainingFingerprints(offsets, self.hashes[np.repeat(~is_removed, lengths)])

    def contains_visits(self, dataset: Dataset, user_rows: np.ndarray) -> np.ndarray:
        """Return a mask of the visits of `dataset` that were in the training data.

        `user_rows` has the model's row for each user of `dataset`, or -1.
        """
        trained_users = np.flatnonzero(user_rows >= 0)
        segment_ids, hash_indices = expand_segments(self.offsets, user_rows[trained_users])
        training_keys = trained_users[segment_ids].astype(np.int64) << 32 | self.hashes[hash_indices]
        return np.isin(dataset.visits.user.astype(np.int64) << 32 | _hash_visits(dataset), training_keys)


def _hash_visits(dataset: Dataset) -> np.ndarray:
    destination_hashes = pd.util.hash_array(dataset.trips["destination_id"].to_numpy(object)).astype(np.uint32)
    days = np.nan_to_num(np.floor(dataset.visits.day)).astype(np.int32).astype(np.uint32)
    return destination_hashes[dataset.visits.trip] + days * _HASH_MULTIPLIER

"""Removal of the metadata that comes only from held-out bookings, which would leak their targets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.data.dataset import Dataset
from travelrec.stores.user_search import HOME_COLUMNS, HOME_INPUTS, locate_home


def remove_held_out_metadata(dataset: Dataset, is_held_out: np.ndarray) -> Dataset:
    """Return `dataset` without the user and component metadata that only the `is_held_out` visits supplied."""
    if dataset.visit_metadata is None:
        return dataset
    users, trips = dataset.users.copy(), dataset.trips.copy()
    for node_type in tables.NODE_TYPES:
        nodes, visit_rows = (users, dataset.visits.user) if node_type == "user" else (trips, dataset.visits.trip)
        for name in nodes.columns.intersection(tables.get_metadata_columns(dataset.visit_metadata.columns, node_type)):
            keys = pd.factorize(nodes[f"{node_type}_id"], use_na_sentinel=False)[0]
            nodes[name] = _revert_values(nodes[name], keys, visit_rows, dataset.visit_metadata[name], is_held_out)
    old_inputs, new_inputs = (
        tables.select_known_columns(rows, HOME_INPUTS).fillna("") for rows in (dataset.users, users)
    )
    if (is_home_changed := (old_inputs != new_inputs).any(axis=1)).any():
        homes = [locate_home(*(value or None for value in row)) for row in new_inputs[is_home_changed].to_numpy()]
        home_table = pd.DataFrame(homes, users.index[is_home_changed], HOME_COLUMNS)
        home_table = tables.select_known_columns(home_table, HOME_COLUMNS)
        for name in users.columns.intersection(HOME_COLUMNS):
            users[name] = users[name].mask(is_home_changed, home_table[name])
    return replace(dataset, users=users, trips=trips)


def _revert_values(
    values: pd.Series, keys: np.ndarray, visit_rows: np.ndarray, visit_values: pd.Series, is_held_out: np.ndarray
) -> pd.Series:
    """Replace each of `values` that a held-out visit supplied by its key's last training value, or by null.

    `keys` identifies the node of each row of `values`. `visit_rows`, `visit_values` and `is_held_out` have one
    element per visit.
    """
    is_source = is_held_out & (visit_values == values.array.take(visit_rows)).to_numpy()
    last_training_values = visit_values[~is_held_out].groupby(keys[visit_rows[~is_held_out]]).last()
    is_leaked = np.isin(keys, keys[visit_rows[is_source]])
    return values.mask(is_leaked, last_training_values.reindex(keys).set_axis(values.index))

"""A cap on the fraction of lists that contain each destination, at a minimal loss of confidence.

This is an assignment problem: maximize Σ confidence, with k offers per user and a capacity per destination. An auction
algorithm solves it for one batch of users at a time, by raising each oversubscribed destination's price until its
demand fits its capacity. The capacities include all earlier lists, so the cap holds for any number of batches.

`utilities`, `destinations` and the offer masks have the shape (users, candidates). `capacities` has an entry per
destination.
"""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from scipy import sparse

from travelrec.arrays import lookup_sparse_values
from travelrec.errors import BadInputError
from travelrec.text import format_count

# After the last auction round, any excess is resolved by dropping the offers with the lowest margins.
MIN_ROUND_COUNT, MAX_ROUND_COUNT = 60, 2000
_AUCTION_CELL_BUDGET = 5_000_000  # The limit on rounds × users × candidates, which sets the round count.
_EMPTY_SLOT_UTILITY = -1.0  # The utility of an unfilled list position, below the utility of any offer.
_MIN_PRICE_INCREMENT = 1e-5
_RELATIVE_JITTER = 1e-3  # Breaks ties between identical users, so that a price can separate them.


class ExposureCap:
    """Limits each destination to the fraction `max_share` of the lists, across calls of `select_offers`."""

    def __init__(self, max_share: float) -> None:
        self.max_share = max_share
        self.list_count = 0  # Lists with at least one offer.
        self.dropped_count = 0  # Users who have candidates but get no offer within the cap.
        self._offer_counts: Counter[str] = Counter()  # By destination id, since the model may change between batches.
        self._candidate_ids: set[str] = set()

    def compute_pool_size(self, k: int, user_count: int) -> int:
        """Return the candidate count that fills a list: `k` plus the destinations that `user_count` lists can saturate.

        At most `k` / `max_share` destinations saturate, or up to twice as many if a small capacity is rounded down.
        """
        capacity = max(1, math.floor(self.max_share * user_count))
        return k + math.ceil(k / self.max_share * (1 + 1 / capacity))

    def select_offers(
        self, utilities: np.ndarray, destinations: np.ndarray, destination_ids: list[str], k: int
    ) -> np.ndarray:
        """Return a mask of at most `k` offers per user within the cap, and add the offers to the running counts.

        `utilities` is -inf for a missing candidate. `destinations` are indices into `destination_ids`.
        """
        offer_counts = np.array([self._offer_counts[destination_id] for destination_id in destination_ids], int)
        is_candidate = np.isfinite(utilities)

        def compute_capacities(new_list_count: int) -> np.ndarray:
            return math.floor(self.max_share * (self.list_count + new_list_count) + 1e-9) - offer_counts

        user_count = int(is_candidate.any(axis=1).sum())
        is_offered = assign_offers_by_auction(utilities, destinations, compute_capacities(user_count), k)
        if is_offered.any(axis=1).sum() < user_count:
            is_offered = _assign_offers_with_max_coverage(utilities, destinations, compute_capacities, k)
        served_count = int(is_offered.any(axis=1).sum())
        self.list_count += served_count
        self.dropped_count += user_count - served_count
        self._offer_counts.update(destination_ids[index] for index in destinations[is_offered].tolist())
        self._candidate_ids.update(destination_ids[index] for index in np.unique(destinations[is_candidate]))
        return is_offered

    def require_feasible_cap(self) -> None:
        """Raise `BadInputError` if users had candidates but no list is feasible within `max_share`."""
        if self.dropped_count and not self.list_count:
            max_distinct_count = min(len(self._candidate_ids), self.dropped_count)
            raise BadInputError(
                f"max_share {self.max_share:g} cannot be met by {format_count(self.dropped_count, 'list')} among "
                f"{format_count(len(self._candidate_ids), 'destination')}. It must be at least "
                f"{math.ceil(100 / max_distinct_count) / 100:g}, and higher if users have few eligible destinations."
            )


def _assign_offers_with_max_coverage(
    utilities: np.ndarray, destinations: np.ndarray, compute_capacities: Callable[[int], np.ndarray], k: int
) -> np.ndarray:
    """Return an offer mask that maximizes the number of users with an offer, with up to `k` offers per user.

    `compute_capacities` maps a list count to the destinations' capacities.
    """
    is_candidate = np.isfinite(utilities)
    list_count, served_count = -1, int(is_candidate.any(axis=1).sum())
    while served_count != list_count:  # Each user without a list lowers the capacities.
        list_count, capacities = served_count, compute_capacities(served_count)
        matching = _complete_matching(np.zeros_like(is_candidate), is_candidate, destinations, capacities)
        served_count = int(matching.sum())
    is_first_offer = _complete_matching(
        assign_offers_by_auction(utilities, destinations, capacities, 1), is_candidate, destinations, capacities
    )
    if k == 1:
        return is_first_offer
    remaining_utilities = np.where(is_first_offer.any(axis=1)[:, None] & ~is_first_offer, utilities, -np.inf)
    remaining_capacities = capacities - np.bincount(destinations[is_first_offer], minlength=len(capacities))
    return is_first_offer | assign_offers_by_auction(remaining_utilities, destinations, remaining_capacities, k - 1)


def _complete_matching(
    is_matched: np.ndarray, is_candidate: np.ndarray, destinations: np.ndarray, capacities: np.ndarray
) -> np.ndarray:
    """Extend `is_matched`, with at most one offer per user, to a maximum matching by a flow in its residual graph."""
    from scipy.sparse.csgraph import maximum_flow

    user_count, destination_count = len(is_matched), len(capacities)
    source, sink = user_count + destination_count, user_count + destination_count + 1
    matched_destinations = np.where(
        is_matched.any(axis=1), destinations[np.arange(user_count), is_matched.argmax(axis=1)], -1
    )
    matched_rows, unmatched_rows = np.flatnonzero(matched_destinations >= 0), np.flatnonzero(matched_destinations < 0)
    rows, columns = np.nonzero(is_candidate & (destinations != matched_destinations[:, None]))
    alternative_nodes = user_count + destinations[rows, columns]
    tails = np.r_[
        np.full(len(unmatched_rows), source),
        rows,
        user_count + matched_destinations[matched_rows],
        user_count + np.arange(destination_count),
    ]
    heads = np.r_[unmatched_rows, alternative_nodes, matched_rows, np.full(destination_count, sink)]
    remaining_capacities = capacities - np.bincount(matched_destinations[matched_rows], minlength=destination_count)
    edge_capacities = np.r_[np.ones(len(tails) - destination_count), remaining_capacities].astype(np.int32)
    flow = maximum_flow(sparse.csr_array((edge_capacities, (tails, heads)), (sink + 1, sink + 1)), source, sink).flow

    edges = np.flatnonzero(lookup_sparse_values(sparse.csr_array(flow).sorted_indices(), rows, alternative_nodes) > 0)
    edges = edges[np.unique(rows[edges], return_index=True)[1]]  # A user may have several trips to one destination.
    matching = is_matched.copy()
    matching[rows[edges]] = False
    matching[rows[edges], columns[edges]] = True
    return matching


def assign_offers_by_auction(
    utilities: np.ndarray, destinations: np.ndarray, capacities: np.ndarray, k: int
) -> np.ndarray:
    """Return a mask of at most `k` offers per user that approximately maximizes Σ `utilities` within `capacities`."""
    jittered_utilities = utilities * (1 + _RELATIVE_JITTER * np.random.default_rng(0).random(utilities.shape))
    utilities = jittered_utilities.copy()
    prices = np.zeros(len(capacities))
    is_offered, margins = _compute_demand(utilities, k)
    round_count = np.clip(_AUCTION_CELL_BUDGET // max(utilities.size, 1), MIN_ROUND_COUNT, MAX_ROUND_COUNT)
    round_index = 0
    while (excess := np.bincount(destinations[is_offered], minlength=len(capacities)) - capacities).max(initial=0) > 0:
        rows, columns = _find_lowest_margin_offers(is_offered, margins, destinations, excess)
        previous_prices = prices.copy()
        if round_index < round_count:
            bids = previous_prices[destinations[rows, columns]] + margins[rows, columns] + _MIN_PRICE_INCREMENT
            np.maximum.at(prices, destinations[rows, columns], bids)
            rows = np.flatnonzero((is_offered & (prices > previous_prices)[destinations]).any(axis=1))
        else:
            utilities[rows, columns] = -np.inf
            utilities[(excess >= 0)[destinations] & ~is_offered] = -np.inf  # A full destination accepts no new user.
        is_offered[rows], margins[rows] = _compute_demand(utilities[rows] - prices[destinations[rows]], k)
        round_index += 1
    return _fill_remaining_capacity(is_offered, jittered_utilities, destinations, -excess, k)


def _compute_demand(net_utilities: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of each user's top `k` `net_utilities`, and each candidate's margin over rank `k` + 1."""
    padded_utilities = np.hstack([net_utilities, np.full((len(net_utilities), k + 1), _EMPTY_SLOT_UTILITY)])
    margins = net_utilities + np.partition(-padded_utilities, k, axis=1)[:, [k]]
    return margins > 0, margins


def _find_lowest_margin_offers(
    is_offered: np.ndarray, margins: np.ndarray, destinations: np.ndarray, excess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the `excess` offers with the lowest `margins` of each destination."""
    rows, columns = np.nonzero(is_offered & (excess > 0)[destinations])
    indices = _select_lowest_keys_per_group(destinations[rows, columns], margins[rows, columns], excess)
    return rows[indices], columns[indices]


def _fill_remaining_capacity(
    is_offered: np.ndarray, utilities: np.ndarray, destinations: np.ndarray, remaining_capacities: np.ndarray, k: int
) -> np.ndarray:
    """Assign `remaining_capacities`, which overshooting prices leave, to the users with the largest utility gain.

    In a list that already has `k` offers, the new offer replaces the offer with the lowest utility. `is_offered` is
    updated and returned.
    """
    all_rows = np.arange(len(utilities))
    while True:
        offered_utilities = np.where(is_offered, utilities, np.inf)
        available_utilities = np.where(~is_offered & (remaining_capacities > 0)[destinations], utilities, -np.inf)
        worst_columns, best_columns = offered_utilities.argmin(axis=1), available_utilities.argmax(axis=1)
        is_full = is_offered.sum(axis=1) >= k
        replaced_utilities = np.where(is_full, offered_utilities[all_rows, worst_columns], _EMPTY_SLOT_UTILITY)
        gains = available_utilities[all_rows, best_columns] - replaced_utilities
        rows = np.flatnonzero(gains > 0)
        if not len(rows):
            return is_offered
        best_destinations = destinations[rows, best_columns[rows]]
        rows = rows[_select_lowest_keys_per_group(best_destinations, -gains[rows], remaining_capacities)]
        swap_rows = rows[is_full[rows]]
        is_offered[swap_rows, worst_columns[swap_rows]] = False
        is_offered[rows, best_columns[rows]] = True
        np.add.at(remaining_capacities, destinations[swap_rows, worst_columns[swap_rows]], 1)
        np.subtract.at(remaining_capacities, destinations[rows, best_columns[rows]], 1)


def _select_lowest_keys_per_group(groups: np.ndarray, keys: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Return the indices of the lowest `keys` in each of `groups`, at most `quotas[group]` per group."""
    order = np.lexsort((keys, groups))
    groups = groups[order]
    return order[np.arange(len(groups)) - np.searchsorted(groups, groups) < quotas[groups]]

"""The `why_short` text, which tells the user which filters and rules made a list shorter than `k`."""

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.ranking.batch import UserBatch
from travelrec.ranking.scorer import Scorer
from travelrec.serving.filtering.eligibility import Eligibility
from travelrec.serving.filtering.rules import CandidateFilter
from travelrec.serving.request import Request
from travelrec.text import format_count


def explain_short_list(
    candidate_filter: CandidateFilter, scorer: Scorer, users: UserBatch, lists: pd.DataFrame, request: Request
) -> str:
    """Return a sentence on the first of `users` who has fewer than `request.k` rows in `lists`.

    The sentence gives the remaining item count after each filter or rule that removes items.
    """
    if not len(users):
        return _explain_empty_batch(request)
    user_ids = users.select_columns("user_id")["user_id"]
    list_lengths = np.bincount(tables.find_indices(lists["user_id"], user_ids), minlength=len(users))
    row = int(np.argmax(list_lengths < request.k))
    counts_by_label = _count_remaining_items(candidate_filter, scorer, users.take(np.array([row])), request)
    reranking_label = "the limit on shares" if request.max_share else "areas that give way to places in them"
    counts_by_label[reranking_label] = int(list_lengths[row])

    clauses, total_count = [], _count_items(scorer, candidate_filter.apply_rules([])[0])
    previous_count = total_count
    for label, item_count in counts_by_label.items():
        if item_count < previous_count:
            clauses.append(f"{label} leaves {item_count:,}")
        previous_count = min(previous_count, item_count)
    subject = "The list" if len(users) == 1 else f"The list of {user_ids[row]}, for one,"
    total_text = format_count(total_count, scorer.level)
    causes = f"of {total_text}, {'; then '.join(clauses)}" if clauses else f"there are only {total_text}"
    return f"{subject} is {'short' if list_lengths[row] else 'empty'}: {causes}."


def _explain_empty_batch(request: Request) -> str:
    is_consent_required = request.consent_columns and not request.ignore_consent
    consent_clause = " and has consented to be contacted" if is_consent_required else ""
    if request.filters.where:
        return f"No one meets the conditions on users{consent_clause}."
    return f"There is no user who could take it{consent_clause}."


def _count_remaining_items(
    candidate_filter: CandidateFilter, scorer: Scorer, user: UserBatch, request: Request
) -> dict[str, int]:
    """Return the item count of the single `user` after each filtering step, in order, by the step's display label."""
    rules = candidate_filter.build_rules(request.filters, request.destination)
    counts_by_label = {
        rule.label: _count_items(scorer, candidate_filter.apply_rules(rules[: index + 1])[0])
        for index, rule in enumerate(rules)
    }
    inventory = candidate_filter.get_inventory(request)
    window_eligibility = Eligibility(candidate_filter, inventory, user.clear_history(), request)
    user_eligibility = Eligibility(candidate_filter, inventory, user, request)
    rows, trips = np.zeros(1, int), np.arange(len(scorer.catalog.facets[scorer.level].codes))
    for label, eligibility in (
        (f"departures for {request.when or 'that time'}", window_eligibility),
        ("the dates on which they are away", user_eligibility),
    ):
        counts_by_label[label] = _count_items(scorer, eligibility.is_bookable(rows, trips))
    is_allowed = user_eligibility.build_item_mask(scorer)
    is_remaining = np.ones(len(scorer.item_trips), bool) if is_allowed is None else is_allowed[0].copy()
    mask_label = "keeping to returns" if request.visit_policy == "only" else "what is too far to go overland"
    counts_by_label[mask_label] = int(is_remaining.sum())
    is_remaining[scorer.find_excluded_items(user)[1]] = False
    counts_by_label["what they have visited, booked or refused"] = int(is_remaining.sum())
    return counts_by_label


def _count_items(scorer: Scorer, trip_mask: np.ndarray) -> int:
    """Return the number of items at the level of `scorer` that have a trip in `trip_mask`."""
    return int(np.count_nonzero(np.bincount(scorer.catalog.facets[scorer.level].codes[trip_mask])))

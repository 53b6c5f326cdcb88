"""Generates a reason sentence for each recommendation, from the cause with the highest weighted lift."""

import numpy as np

from travelrec.ranking.scorer import Stages
from travelrec.ranking.terms import Cause
from travelrec.serving.explanation.attribution import CAUSES, Attribution
from travelrec.serving.explanation.count_sentences import CountSentences
from travelrec.serving.explanation.templates import UNBOOKED_REASON
from travelrec.serving.explanation.visit_sentences import VisitSentences

MIN_REASON_LIFT = 0.02  # A cause with a smaller lift is not cited.
MIN_REASON_SHARE = 0.1  # A cause with a smaller fraction of all positive lifts is not cited.
NO_CAUSE_PREFIX = "Nothing sets it apart; "
LIGHTGCN_ONLY_REASON = "LightGCN places it near travellers like you"
# A cause's priority is its lift times this factor, by default 1. Personal causes rank above global statistics.
_PRIORITY_FACTORS = {
    Cause.LIGHTGCN: 0.5,
    Cause.GROUP: 0.5,
    Cause.SEASON: 0.3,
    Cause.POPULARITY: 0.15,
    Cause.RATINGS: 0.3,
    Cause.INTEREST: 3.0,
}


class ReasonWriter:
    """Selects a cause for each recommendation, and delegates its sentence to `VisitSentences` or `CountSentences`."""

    def __init__(self, stages: Stages) -> None:
        self._visit_sentences, self._count_sentences = VisitSentences(stages), CountSentences(stages)
        self._priority_factors = np.array([_PRIORITY_FACTORS.get(cause, 1.0) for cause in CAUSES], np.float32)
        describers = {
            Cause.RETURN: self._visit_sentences.describe_return,
            Cause.COLLABORATIVE: self._visit_sentences.describe_co_visits,
            Cause.SIMILARITY: self._visit_sentences.describe_similarity,
            Cause.DISTANCE: self._visit_sentences.describe_distance,
            Cause.LIGHTGCN: self._visit_sentences.describe_lightgcn,
            Cause.INTEREST: self._visit_sentences.describe_interest,
            Cause.GROUP: self._count_sentences.describe_group,
            Cause.SEASON: self._count_sentences.describe_season,
            Cause.POPULARITY: self._count_sentences.describe_popularity,
            Cause.RATINGS: self._count_sentences.describe_ratings,
        }
        self._describers = [describers[cause] for cause in CAUSES]

    def write_reasons(self, attribution: Attribution) -> tuple[np.ndarray, np.ndarray]:
        """Return a sentence for each recommendation of `attribution`, and the index of its cause in `CAUSES` or -1.

        Causes are tried in descending order of priority, until one has a sentence that the data supports.
        """
        lifts = np.maximum(attribution.cause_lifts, 0)
        thresholds = np.maximum(MIN_REASON_SHARE * lifts.sum(axis=1, keepdims=True), MIN_REASON_LIFT)
        priorities = lifts * self._priority_factors * (lifts >= thresholds)
        # For a visited item, the earlier visit takes priority over every other cause.
        priorities[:, CAUSES.index(Cause.RETURN)] = np.inf if attribution.scorer.with_returns else 0
        sentences, causes = np.full(len(lifts), UNBOOKED_REASON, object), np.full(len(lifts), -1)
        pending_indices = np.arange(len(lifts))
        while len(
            pending_indices := pending_indices[(causes[pending_indices] < 0) & priorities[pending_indices].any(axis=1)]
        ):
            top_causes = priorities[pending_indices].argmax(axis=1)
            priorities[pending_indices, top_causes] = 0
            for cause in set(top_causes.tolist()):
                recommendations, texts = self._describers[cause](attribution, pending_indices[top_causes == cause])
                sentences[recommendations], causes[recommendations] = texts, cause
        if len(pending_indices := (causes < 0).nonzero()[0]):
            recommendations, texts = self._count_sentences.describe_visitors(attribution, pending_indices)
            if attribution.scorer.ranker:
                sentences[recommendations] = [NO_CAUSE_PREFIX + text for text in texts]
            else:
                sentences[recommendations] = texts
                sentences[
                    pending_indices[attribution.users.embeddings[attribution.rows[pending_indices]].any(axis=1)]
                ] = LIGHTGCN_ONLY_REASON
        return sentences, causes

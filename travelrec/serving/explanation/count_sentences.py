"""Generates reason sentences from aggregate booking counts."""

import calendar
from functools import cached_property

import numpy as np

from travelrec.data.attributes import Attribute
from travelrec.data.dates import get_month_indices, to_date
from travelrec.ranking import seasonality
from travelrec.ranking.item_features import list_shared_attributes
from travelrec.ranking.item_metadata import has_trip_level
from travelrec.ranking.scorer import Stages
from travelrec.ranking.terms import Cause
from travelrec.serving.explanation.attribution import MIN_CITED_EFFECT, Attribution
from travelrec.serving.explanation.templates import Sentences, Wording
from travelrec.text import format_count

MIN_CITED_COUNT = 3
MIN_SEASON_RATIO = 1.16  # The ratio of a destination's share of bookings in the season to the overall share.
# A group is cited only if its observed count exceeds the expected count by both of these margins.
MIN_GROUP_RATIO = 1.5
MIN_GROUP_DEVIATIONS = 3  # Standard deviations.
_MONTH_NAMES = calendar.month_name[1:]
_GROUP_TEMPLATES = {
    "age": "aged {label}",
    "gender": "who are {label}",
    "children": "with {label} children",
    **dict.fromkeys(["nationality", "country", "state", "city"], "from {label}"),
}
_GROUP_PHRASE_OVERRIDES = {"with 0 children": "without children", "with 1 children": "with one child"}


class CountSentences:
    """The sentences for popularity, ratings, seasons and user groups.

    Each `describe_` method takes `recommendations`, which index the rows of `attribution`. The method returns the
    `recommendations` for which the counts support a sentence, and their sentences.
    """

    def __init__(self, stages: Stages) -> None:
        self._stages, self._model, self._catalog, self._level = stages, stages.model, stages.model.catalog, stages.level
        self._wording, self._counts = Wording(stages.model), stages.model.counts.get_item_counts(stages.level)

    def describe_visitors(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the visitor count of each of `recommendations` that has visitors."""
        recommendations = recommendations[self._counts.visitors[attribution.items[recommendations]] > 0]
        names, wording = self._catalog.format_labels(attribution.trips[recommendations], self._level), self._wording
        return recommendations, [
            f"{wording.format_user_count(visitor_count)} {'has' if visitor_count == 1 else 'have'} "
            f"{wording.visit_participle} {name}"
            for visitor_count, name in zip(
                self._counts.visitors[attribution.items[recommendations]].tolist(), names, strict=True
            )
        ]

    def describe_popularity(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the last year's first visits if the lift of `trend/0` exceeds that of `visitors`, else all visitors."""
        ranker, last_year_counts = self._stages.ranker, self._counts.last_year_visitors
        if not ranker or last_year_counts is None or attribution.scorer.is_dated:
            return self.describe_visitors(attribution, recommendations)
        trend_lifts, visitor_lifts = (
            attribution.term_lifts[recommendations, ranker.term_indices[name]] for name in ("trend/0", "visitors")
        )
        is_recent = (trend_lifts > visitor_lifts) & (
            last_year_counts[attribution.items[recommendations]] >= MIN_CITED_COUNT
        )
        recent_indices = recommendations[is_recent]
        (other_indices, sentences) = self.describe_visitors(attribution, recommendations[~is_recent])
        names = self._catalog.format_labels(attribution.trips[recent_indices], self._level)
        today = str(to_date(self._model.facts.today))
        return np.append(other_indices, recent_indices), sentences + [
            f"{self._wording.format_user_count(visitor_count)} first went to {name} in the year to {today}"
            for visitor_count, name in zip(
                last_year_counts[attribution.items[recent_indices]].tolist(), names, strict=True
            )
        ]

    def describe_ratings(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the mean rating of each of `recommendations` that is rated above the overall mean."""
        counts, sums = self._counts.ratings, self._counts.rating_sum
        assert counts is not None and sums is not None
        recommendations = recommendations[
            sums[attribution.items[recommendations]]
            > counts[attribution.items[recommendations]] * sums.sum() / counts.sum()
        ]
        items, scale = attribution.items[recommendations], self._model.facts.rating_scale
        return recommendations, [
            f"Rated {total / rating_count:.1f} out of {scale:g} in {format_count(rating_count, 'booking')}"
            for total, rating_count in zip(sums[items].tolist(), counts[items].tolist(), strict=True)
        ]

    def describe_season(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the bookings in the season, which is the target month or, for an undated query, the upcoming months.

        A recommendation is skipped if its departure starts outside the season.
        """
        users, (bookings, annual_totals, baseline_shares) = attribution.users, self._season_counts
        if attribution.scorer.is_dated and users.when is not None:
            first_months, month_count = get_month_indices(users.when)[attribution.rows[recommendations]], 1
        else:
            first_months = seasonality.find_window_start_months(np.full(len(recommendations), self._model.facts.today))
            month_count = seasonality.SEASON_WINDOW_MONTHS
        departure_months = get_month_indices(attribution.departure_days[recommendations])
        is_cited = (departure_months < 0) | ((departure_months - first_months) % 12 < month_count)
        destinations = self._catalog.destination_indices[attribution.trips[recommendations]]
        columns = first_months + 12 * (month_count > 1)
        season_counts, totals = bookings[destinations, columns], annual_totals[destinations]
        is_cited &= (season_counts >= MIN_CITED_COUNT) & (
            season_counts > MIN_SEASON_RATIO * baseline_shares[columns] * totals
        )
        return recommendations[is_cited], [
            f"In season: {count:,.0f} of {format_count(total, 'dated booking')} to {name} "
            f"are for {_format_months(month, month_count)}"
            for count, total, month, name in zip(
                season_counts[is_cited].tolist(),
                totals[is_cited].tolist(),
                first_months[is_cited].tolist(),
                self._catalog.format_labels(attribution.trips[recommendations[is_cited]]),
                strict=True,
            )
        ]

    def describe_group(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite for each of `recommendations` the user attribute whose term has the largest lift."""
        terms = self._group_terms
        lifts = attribution.term_lifts[recommendations[:, None], list(terms)]
        max_terms = np.where(lifts.max(axis=1) > MIN_CITED_EFFECT, np.array(list(terms))[lifts.argmax(axis=1)], -1)
        cited_indices, sentences = [recommendations[:0]], []
        for term in set(max_terms.tolist()) - {-1}:
            (attribute, shared_attribute), term_recommendations = terms[term], recommendations[max_terms == term]
            groups = attribution.users.attribute_codes[attribute.column][attribution.rows[term_recommendations]]
            term_recommendations, groups = term_recommendations[groups >= 0], groups[groups >= 0]
            if shared_attribute:
                matched_attribute, matched_codes = shared_attribute
                codes = self._catalog.facets[matched_attribute.column].codes[attribution.trips[term_recommendations]]
                is_match = (codes >= 0) & (matched_codes[groups] == codes)
                cited_indices.append(term_recommendations[is_match])
                prefix = f"Its {matched_attribute.title} matches your {attribute.title}"
                sentences += [f"{prefix}: {attribute.labels[group]}" for group in groups[is_match].tolist()]
                continue
            has_trips = has_trip_level(self._model, self._level)
            for facet in self._model.counts.by_attribute[attribute.column] if has_trips else ["destination"]:
                is_cited, texts = self._describe_preference(
                    attribute, facet, groups, attribution.trips[term_recommendations]
                )
                cited_indices.append(term_recommendations[is_cited])
                term_recommendations = term_recommendations[~is_cited]
                groups = groups[~is_cited]
                sentences = sentences + texts
        return np.concatenate(cited_indices), sentences

    def _describe_preference(
        self, attribute: Attribute, facet: str, groups: np.ndarray, trips: np.ndarray
    ) -> tuple[np.ndarray, list[str]]:
        """Return a mask of the pairs of `groups` and `trips` with a significant excess count, and their sentences."""
        table = self._model.counts.by_attribute[attribute.column][facet]
        values = self._catalog.facets[facet].codes[trips]
        # The smallest entries of long rows are pruned, so the table's column sums are exact only for a small facet.
        visitor_counts = self._model.counts.destination.visitors if facet == "destination" else table.count.sum(axis=0)
        observed_counts, group_sizes = table.get_counts(groups, values), table.total[groups]
        expected_counts = visitor_counts[values] / max(table.total.sum(), 1) * group_sizes
        is_cited = (observed_counts > MIN_GROUP_RATIO * expected_counts) & (observed_counts >= MIN_CITED_COUNT)
        is_cited &= observed_counts > expected_counts + MIN_GROUP_DEVIATIONS * np.sqrt(expected_counts)
        if facet == "price_level":
            predicates = ["chose trips in this price range"] * is_cited.sum()
        else:
            verb = self._wording.visit_verb if facet == "destination" else "chose"
            predicates = [f"{verb} {name}" for name in self._catalog.names[facet][trips[is_cited]]]
        names = {group: _format_group(attribute, group) for group in set(groups[is_cited].tolist())}
        return is_cited, [
            f"{count:,.0f} of {self._wording.format_user_count(group_size)} {names[group]} {predicate}, "
            "well above the usual share"
            for count, group_size, group, predicate in zip(
                observed_counts[is_cited].tolist(),
                group_sizes[is_cited].tolist(),
                groups[is_cited].tolist(),
                predicates,
                strict=True,
            )
        ]

    @cached_property
    def _season_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The booking counts by season, each destination's total, and each season's overall share.

        The counts are destinations × 24: the 12 months, followed by the window of upcoming months from each month.
        """
        by_month = self._model.counts.by_month
        assert by_month is not None
        bookings = np.hstack([by_month, seasonality.sum_month_windows(by_month)])
        return bookings, by_month.sum(axis=1), bookings.sum(axis=0) / max(by_month.sum(), 1)

    @cached_property
    def _group_terms(self) -> dict[int, tuple[Attribute, tuple[Attribute, np.ndarray] | None]]:
        """The user attribute and the matched item attribute of each `Cause.GROUP` term, keyed by term index."""
        assert self._stages.ranker
        indices = [index for index, term in enumerate(self._stages.ranker.terms) if term.cause is Cause.GROUP]
        sources = [
            (attribute, shared_attribute)
            for attribute in self._catalog.user_attributes
            for shared_attribute in (None, *list_shared_attributes(self._model, self._level, attribute))
        ]
        return dict(zip(indices, sources, strict=True))


def _format_months(first_month: int, month_count: int) -> str:
    first_name, last_name = _MONTH_NAMES[first_month], _MONTH_NAMES[(first_month + month_count - 1) % 12]
    return first_name if month_count == 1 else f"{first_name} to {last_name}"


def _format_group(attribute: Attribute, group: int) -> str:
    title, label = attribute.title, attribute.labels[group]
    template = _GROUP_TEMPLATES.get(title, "whose {title} is {label}")
    phrase = template.format(title=title, label=label.lower() if title == "gender" else label)
    return _GROUP_PHRASE_OVERRIDES.get(phrase, phrase)

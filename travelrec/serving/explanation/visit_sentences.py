"""Generates reason sentences that cite the user's own visits, interest or home town."""

import calendar
from functools import cached_property

import numpy as np

from travelrec.arrays import expand_segments, find_segment_argmax
from travelrec.arrow_tables import select_columns
from travelrec.data.dates import get_month_indices
from travelrec.gazetteer import places
from travelrec.gazetteer.geometry import compute_distances_km
from travelrec.ranking.kernels import TagKernel
from travelrec.ranking.scorer import Stages
from travelrec.ranking.terms import Cause
from travelrec.serving.explanation.attribution import MIN_CITED_EFFECT, Attribution
from travelrec.serving.explanation.templates import Sentences, Wording, format_distance

MAX_CITED_SHARE = 0.5  # A value that occurs in a larger fraction of all bookings is too common to cite.
MAX_CITED_KM = 500
INTEGER_DEGREE_ERROR_KM = 80  # The maximum error of a position whose coordinates are integer degrees.
MAX_VISITORS_FOR_SINGLE_CO_VISIT = 10  # A co-visit count of 1 is cited only up to this visitor count.
# These pairs are indexed by `is_upcoming`.
_TRIP_PHRASES = ("your trip to", "your upcoming trip to")
_POSSESSIVE_PHRASES = ("yours", "your upcoming one")
_VISIT_PHRASES = ("where you have been", "which you have booked")
# Keyed by facet name. A price level is computed from all users' bookings, not from this user's.
_TEMPLATES = {
    "grid_cell": "In the same part of the world as {visited_name}, {visit_phrase}",
    "destination": "In {visited_name}, {visit_phrase}",
    "country": "In {label}, like {trip_phrase} {visited_name}",
    "local_price_level": "Typical prices like those in {visited_name}, {visit_phrase}: {label}{currency} a night",
    "price_level": "Typically priced like {trip_phrase} {visited_name}: {label}{currency} a night",
}
_DEFAULT_TEMPLATE = "Same {title} as {trip_phrase} {visited_name}: {label}"
_TAG_TEMPLATE = "Listed under “{label}”, like {trip_phrase} {visited_name}"


class VisitSentences:
    """The sentences for returns, co-visits, similarity, distance, LightGCN and interest.

    Each `describe_` method takes `recommendations`, which index the rows of `attribution`. It returns those for which
    the data supports a sentence, and their sentences.
    """

    def __init__(self, stages: Stages) -> None:
        self._stages, self._model, self._catalog = stages, stages.model, stages.model.catalog
        self._wording, self._item_codes = Wording(stages.model), self._catalog.facets[stages.level].codes
        kernels = stages.ranker.features.kernels if stages.ranker else None
        self._terms = kernels.terms if kernels else []
        # The similarity channels correspond to `_facet_names`, followed by `_tag_kernels`.
        self._facet_names = [name for name in kernels.matches.facet_names if name != stages.level] if kernels else []
        self._tag_kernels = [kernel for kernel in kernels.kernels if isinstance(kernel, TagKernel)] if kernels else []
        self._channels = {
            cause: [index for index, term in enumerate(self._terms) if term.cause is cause] for cause in Cause
        }
        # Any other similarity kernel counts towards the cause, but has no value to cite.
        citable_terms = [
            *(kernels.matches.terms if kernels else ()),
            *(kernel.terms[0] for kernel in self._tag_kernels),
        ]
        self._channels[Cause.SIMILARITY] = [
            channel for channel in self._channels[Cause.SIMILARITY] if self._terms[channel] in citable_terms
        ]
        self._attributes = {attribute.column: attribute for attribute in self._catalog.attributes}

    def describe_return(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the user's past visit count for each of `recommendations` that they have visited."""
        users = attribution.users
        segment_ids, visit_indices = expand_segments(users.offsets, attribution.rows[recommendations])
        is_same_item = (
            self._item_codes[users.visits.trip[visit_indices]] == attribution.items[recommendations[segment_ids]]
        )
        is_past_visit = is_same_item & ~users.is_upcoming[visit_indices]
        segment_ids = segment_ids[is_past_visit]
        months = get_month_indices(users.visits.day[visit_indices[is_past_visit]])
        return_indices, first_indices, counts = np.unique(segment_ids, return_index=True, return_counts=True)
        first_month_counts = np.bincount(
            segment_ids, months == months[first_indices].repeat(counts), len(recommendations)
        )[return_indices]
        common_months = np.where(first_month_counts == counts, months[first_indices], -1)
        return recommendations[return_indices], list(
            map(_format_return, counts.tolist(), common_months.tolist(), strict=True)
        )

    def describe_co_visits(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the co-visit or transition count of the visited destination with the largest count-kernel effect."""
        effects = attribution.visit_effects
        entries = attribution.find_citable_entries(recommendations)
        counts = self._model.counts
        channels = self._channels[Cause.COLLABORATIVE]
        assert counts.destination.co_visits
        channel_effects = effects.channel_effects[entries[:, None], channels]
        max_indices = attribution.select_max_effects(entries, channel_effects.sum(axis=1))
        recommendations = effects.recommendation_index[entries[max_indices]]
        visited_trips = effects.trip[entries[max_indices]]
        origins = self._catalog.destination_indices[visited_trips]
        destinations = self._catalog.destination_indices[attribution.trips[recommendations]]
        pair_counts = counts.destination.co_visits.get_counts(origins, destinations)
        totals = counts.destination.co_visits.total[origins]
        is_transition_channel = np.array([self._terms[channel].name == "transitions" for channel in channels])
        is_transition = is_transition_channel[channel_effects[max_indices].argmax(axis=1)]
        if counts.transitions and is_transition.any():
            transition_counts = counts.transitions.get_counts(origins, destinations)
            is_transition &= transition_counts > 1
            pair_counts = np.where(is_transition, transition_counts, pair_counts)
            totals = np.where(is_transition, counts.transitions.total[origins], totals)
        cited_indices = (pair_counts > (totals > MAX_VISITORS_FOR_SINGLE_CO_VISIT)).nonzero()[0]
        verb, format_user_count = self._wording.visit_verb, self._wording.format_user_count
        return recommendations[cited_indices], [
            f"{count:,} of the {total:,} times that someone went on from {visited_name}, it was to {recommended_name}"
            if has_transition
            else f"{count:,} of {format_user_count(total)} who {verb} {visited_name} also {verb} {recommended_name}"
            for has_transition, count, total, visited_name, recommended_name in zip(
                is_transition[cited_indices].tolist(),
                pair_counts[cited_indices].astype(int).tolist(),
                totals[cited_indices].astype(int).tolist(),
                self._catalog.format_labels(visited_trips[cited_indices]),
                self._catalog.format_labels(attribution.trips[recommendations[cited_indices]]),
                strict=True,
            )
        ]

    def describe_similarity(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the facet value or tag, shared with a visited trip, whose channel has the largest effect."""
        effects, entries = attribution.visit_effects, attribution.find_citable_entries(recommendations)
        if not (channels := self._channels[Cause.SIMILARITY]):
            return recommendations[:0], []
        labels, is_citable = self._value_labels
        channel_effects = (
            effects.channel_effects[entries[:, None], channels]
            * is_citable[attribution.trips[effects.recommendation_index[entries]]]
        )
        max_indices = attribution.select_max_effects(entries, channel_effects.max(axis=1))
        entries, indices = entries[max_indices], channel_effects[max_indices].argmax(axis=1)
        recommendations, sentences = effects.recommendation_index[entries], []
        currency = f" {self._model.facts.currency_converter.currency or ''}".rstrip()
        for index, trip, visited_trip, visited_name, is_upcoming in zip(
            indices.tolist(),
            attribution.trips[recommendations].tolist(),
            effects.trip[entries].tolist(),
            self._catalog.format_labels(effects.trip[entries]),
            effects.is_upcoming[entries].tolist(),
            strict=True,
        ):
            if index < len(labels):
                label, (template, title) = labels[index][trip], self._templates[index]
            else:
                kernel, template, title = self._tag_kernels[index - len(labels)], _TAG_TEMPLATE, ""
                label = kernel.find_rarest_shared_tag(self._item_codes[trip], self._item_codes[visited_trip])
            fields = {
                "trip_phrase": _TRIP_PHRASES[is_upcoming],
                "visit_phrase": _VISIT_PHRASES[is_upcoming],
                "title": title,
                "currency": currency,
            }
            sentences.append(template.format(visited_name=visited_name, label=label, **fields))
        return recommendations, sentences

    def describe_distance(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite a distance below `MAX_CITED_KM`: to the visited destination with the largest effect, or else to home."""
        effects = attribution.visit_effects
        entries = attribution.find_citable_entries(recommendations)
        catalog = self._catalog
        visited_trips, recommended_trips = (
            effects.trip[entries],
            attribution.trips[effects.recommendation_index[entries]],
        )
        uncertainty_km = self._uncertainty_km[visited_trips] + self._uncertainty_km[recommended_trips]
        distances_km = (
            compute_distances_km(catalog.unit_vectors[visited_trips], catalog.unit_vectors[recommended_trips])
            + uncertainty_km
        )
        is_citable = (distances_km < MAX_CITED_KM) & (
            catalog.destination_indices[visited_trips] != catalog.destination_indices[recommended_trips]
        )
        effect_sizes = effects.channel_effects[entries[:, None], self._channels[Cause.DISTANCE]].sum(axis=1)
        max_indices = attribution.select_max_effects(entries, effect_sizes * is_citable)
        sentences = [
            f"{format_distance(distance, uncertainty)} {visited_name}, {_VISIT_PHRASES[is_upcoming]}"
            for distance, uncertainty, visited_name, is_upcoming in zip(
                distances_km[max_indices].tolist(),
                uncertainty_km[max_indices].tolist(),
                catalog.format_labels(visited_trips[max_indices]),
                effects.is_upcoming[entries[max_indices]].tolist(),
                strict=True,
            )
        ]
        cited_indices = effects.recommendation_index[entries[max_indices]]
        assert self._stages.ranker
        if (home_term := self._stages.ranker.term_indices.get("home")) is None:
            return cited_indices, sentences
        uncited_indices = np.setdiff1d(
            recommendations[attribution.term_lifts[recommendations, home_term] > MIN_CITED_EFFECT], cited_indices
        )
        home_indices, home_sentences = self._describe_home(attribution, uncited_indices)
        return np.append(cited_indices, home_indices), sentences + home_sentences

    def describe_lightgcn(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the visited destination with the largest LightGCN effect, for `recommendations` that have visitors."""
        item_counts = self._model.counts.get_item_counts(self._stages.level)
        is_booked = item_counts.weighted_visitors[attribution.items[recommendations]] > 0
        effects, entries = attribution.visit_effects, attribution.find_citable_entries(recommendations[is_booked])
        entries = entries[attribution.select_max_effects(entries, effects.lightgcn_effects[entries])]
        return effects.recommendation_index[entries], [
            f"Travellers with a trip like {_POSSESSIVE_PHRASES[is_upcoming]} to {visited_name} tend to book this"
            for visited_name, is_upcoming in zip(
                self._catalog.format_labels(effects.trip[entries]), effects.is_upcoming[entries].tolist(), strict=True
            )
        ]

    def describe_interest(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the destination of interest that gives each of `recommendations` its bonus."""
        interest = attribution.users.interest
        segment_ids, entry_indices = expand_segments(interest.indptr, attribution.rows[recommendations])
        interest_destinations = interest.indices[entry_indices]
        destinations = self._catalog.destination_indices[attribution.trips[recommendations[segment_ids]]]
        unique_destinations, inverse = np.unique(interest_destinations, return_inverse=True)
        effect_sizes = (
            self._stages.interest.compute_affinities(unique_destinations)[inverse, destinations]
            * interest.data[entry_indices]
        )
        max_indices = find_segment_argmax(segment_ids, effect_sizes, len(recommendations))
        cited_indices = np.flatnonzero(np.append(effect_sizes > 0, False)[max_indices])
        pairs = list(
            zip(
                interest_destinations[max_indices[cited_indices]].tolist(),
                destinations[max_indices[cited_indices]].tolist(),
                strict=True,
            )
        )
        sentences = {pair: self._format_interest(*pair) for pair in set(pairs)}
        return recommendations[cited_indices], [sentences[pair] for pair in pairs]

    def _format_interest(self, interest_destination: int, destination: int) -> str:
        similarity = self._stages.similarity
        sentence = f"You showed interest in {similarity.get_name(interest_destination)}"
        if interest_destination == destination:
            return sentence
        clause = similarity.describe_shared_attributes(interest_destination, destination)
        return f"{sentence}, and {clause or 'this place is like it'}"

    def _describe_home(self, attribution: Attribution, recommendations: np.ndarray) -> Sentences:
        """Cite the distance to the user's home if it resolves to a town, and not to a country's or state's centroid."""
        users, rows, trips = attribution.users, attribution.rows[recommendations], attribution.trips[recommendations]
        distances_km = (
            compute_distances_km(self._catalog.unit_vectors[trips], users.home[rows]) + self._uncertainty_km[trips]
        )
        nearby_indices, cited_indices, sentences = np.flatnonzero(distances_km < MAX_CITED_KM), [], []
        if "user_city" not in users.table.column_names or not len(nearby_indices):
            return recommendations[:0], []
        homes = select_columns(users.table, ["user_city", "user_country", "user_state"])
        homes = homes.take(users.table_rows[rows[nearby_indices]]).to_pydict().values()
        for index, town, country, state in zip(nearby_indices, *homes, strict=True):
            home = town and places.resolve_place(town, country, state)
            if home and not home.unresolved_reason and not home.area:
                cited_indices.append(index)
                distance = format_distance(distances_km[index], self._uncertainty_km[trips[index]])
                sentences.append(f"{distance} {home.destination}, where you live")
        return recommendations[cited_indices], sentences

    @cached_property
    def _uncertainty_km(self) -> np.ndarray:
        """The maximum error of each trip's position. It is infinite for a whole country or region."""
        is_integer_degree = (self._catalog.trips[["latitude", "longitude"]].to_numpy() % 1 == 0).all(axis=1)
        return np.where(self._catalog.is_area, np.inf, INTEGER_DEGREE_ERROR_KM * is_integer_degree)

    @cached_property
    def _templates(self) -> list[tuple[str, str]]:
        """The template and the title of each of `_facet_names`."""
        titles = {column: attribute.title for column, attribute in self._attributes.items()}
        return [(_TEMPLATES.get(name, _DEFAULT_TEMPLATE), titles.get(name, name)) for name in self._facet_names]

    @cached_property
    def _value_labels(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Each trip's label for each of `_facet_names`, and a trips × similarity channels mask of citable values."""
        assert self._stages.ranker
        catalog, labels, shares = self._catalog, [], self._stages.ranker.features.kernels.matches.trip_shares
        shares = shares[:, shares.shape[1] - len(self._facet_names) :]
        is_citable = np.pad(shares < MAX_CITED_SHARE, [(0, 0), (0, len(self._tag_kernels))], constant_values=True)
        for index, name in enumerate(self._facet_names):
            codes, attribute = catalog.facets[name].codes, self._attributes.get(name)
            labels.append(np.array(attribute.labels, object)[codes] if attribute else catalog.names[name])
            if attribute and attribute.edges and name == "local_price_level":
                # The trip's own price must be in the cited bin.
                prices = catalog.trips["price_level"].to_numpy()
                is_citable[:, index] &= np.isfinite(prices) & (
                    np.searchsorted(attribute.edges, prices, "right") == codes
                )
        return labels, is_citable


def _format_return(count: int, month: int) -> str:
    """Return the sentence for `count` past visits. `month` is their common 0-based month, or -1 if they differ."""
    frequency, month_prefix = {1: ("once", "in"), 2: ("twice", "both times in")}.get(
        count, (f"{count:,} times", "always in")
    )
    sentence = f"You have stayed here {frequency}"
    return sentence if month < 0 else f"{sentence}, {month_prefix} {calendar.month_name[month + 1]}"

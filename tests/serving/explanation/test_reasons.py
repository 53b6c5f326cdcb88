"""Verifies reasons against the exported bookings, with counting code that is independent of travelrec's."""

import re
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from tests.support import load_text, recommend_all_users
from travelrec import Workspace
from travelrec.ingest import load
from travelrec.ranking.terms import Cause
from travelrec.serving.explanation.attribution import Attribution
from travelrec.serving.explanation.count_sentences import CountSentences
from travelrec.serving.explanation.visit_sentences import VisitSentences

CITATION_PATTERN = re.compile(
    r"who went to (.+) also|went on from (.+), it was|(?:km from|world as|those in) (.+), (?:where|which) you"
    r"|(?:your|upcoming) trip to ([^:]+)|like yours to (.+) tend"
)


def recount_reason(reason, destination_name, bookings):
    """Return the numbers in `reason`, and their expected values for `destination_name`, counted from `bookings`."""

    def find_visitors(destination):
        return set(bookings["user_id"][bookings["destination"] == destination])

    destination_bookings = bookings[bookings["destination"] == destination_name]
    if match := re.fullmatch(r"([\d,]+) of ([\d,]+) travellers? who went to (.+) also went to (.+)", reason):
        return match.groups()[:2], (
            len(find_visitors(match[3]) & find_visitors(match[4])),
            len(find_visitors(match[3])),
        )
    if match := re.fullmatch(r"([\d,]+) of the ([\d,]+) times that someone went on from (.+), it was to .+", reason):
        next_destinations = (
            bookings.groupby("user_id")["destination"].shift(-1)[bookings["destination"] == match[3]].dropna()
        )
        return match.groups()[:2], (
            (next_destinations == destination_name).sum(),
            (next_destinations != match[3]).sum(),
        )
    if match := re.fullmatch(r"([\d,]+) of ([\d,]+) travellers (aged|from|who are) (.+) went to .+", reason):
        values = bookings[{"aged": "user_age", "from": "user_nationality", "who are": "user_gender"}[match[3]]]
        if match[3] == "aged":
            min_age, max_age = re.match(r"\d*", match[4])[0] or 0, match[4].partition("under ")[2] or 200
            group_users = set(bookings["user_id"][values.astype(int).between(int(min_age), int(max_age), "left")])
        else:
            group_users = set(bookings["user_id"][values.str.lower() == match[4].lower()])
        return match.groups()[:2], (len(group_users & find_visitors(destination_name)), len(group_users))
    if match := re.fullmatch(r"([\d,]+) travellers? ha\w+ been to .+", reason):
        return match.groups(), (len(find_visitors(destination_name)),)
    if match := re.fullmatch(r"([\d,]+) travellers? first went to .+ in the year to (\d+)(-.+)", reason):
        first_visit_dates = destination_bookings.groupby("user_id")["start_date"].min()
        return match.groups()[:1], (
            first_visit_dates.between(f"{int(match[2]) - 1}{match[3]}", match[2] + match[3], "right").sum(),
        )
    if match := re.fullmatch(r"In season: (\d+) of ([\d,]+) dated bookings? to .+ January to June", reason):
        return match.groups(), ((destination_bookings["start_date"].str[5:7] <= "06").sum(), len(destination_bookings))
    if match := re.fullmatch(r"Rated (\d)\.(\d) out of 5 in ([\d,]+) bookings?", reason):
        return match.groups(), (
            *f"{destination_bookings['rating'].astype(float).mean():.1f}".split("."),
            len(destination_bookings),
        )
    return None


def attribute_scores(demo, user):
    """Return the attribution of every third destination's score for `user`."""
    recommender, users = demo.model_service.read_users(user)
    scorer = recommender.get_scorer("destination")
    columns = np.arange(len(scorer.item_trips))[::3]
    user_rows, departure_days = np.zeros(len(columns), int), np.full(len(columns), np.nan)
    return Attribution(
        scorer, users, scorer.score_candidates(users), user_rows, columns, scorer.item_trips[columns], departure_days
    )


@pytest.mark.parametrize(
    ("sentence_class", "method_name"),
    [(VisitSentences, "describe_co_visits"), (CountSentences, "describe_group"), (CountSentences, "describe_visitors"),
     (CountSentences, "describe_popularity"), (CountSentences, "describe_season"), (CountSentences, "describe_ratings")],
)  # fmt: skip
def test_reason_counts_match_bookings(demo, sentence_class, method_name):
    bookings, checked_count = demo.export(), 0
    for user in (f"G{number:05}" for number in range(12)):
        attribution = attribute_scores(demo, user)
        recommendations, texts = getattr(sentence_class(attribution.scorer.stages), method_name)(
            attribution, np.arange(len(attribution.rows))
        )
        for text, destination_name in zip(
            texts, attribution.scorer.catalog.format_labels(attribution.trips[recommendations]), strict=True
        ):
            if "matches your" in text:
                continue
            actual, expected = recount_reason(text, destination_name, bookings)
            assert [number.replace(",", "") for number in actual] == [*map(str, expected)], text
            checked_count += 1
    assert checked_count > 5


def test_visit_effect_equals_score_drop_without_attention(demo):
    attribution = attribute_scores(demo, demo.export()["user_id"].mode()[0])
    scorer, effects = attribution.scorer, attribution.visit_effects
    activations = scorer.score_candidates(attribution.users).activations
    state, destinations = activations.state, scorer.catalog.destination_indices
    assert len(effects.recommendation_index) > len(attribution.rows)
    for recommendation, trip, channel_effects in zip(
        effects.recommendation_index, effects.trip, effects.channel_effects, strict=True
    ):
        is_other_destination = destinations[state.queries.history.trip] != destinations[trip]
        ablated_activations = scorer.ranker.score_candidates(
            replace(state, attention=state.attention * is_other_destination[:, None]), None, False
        )
        difference = (activations.scores - ablated_activations.scores)[0, attribution.items[recommendation]]
        assert channel_effects.sum() == pytest.approx(difference, abs=1e-3)


def test_season_is_not_cited_for_off_season_departure(demo):
    attribution = attribute_scores(demo, "G00003")
    sentence_writer, recommendations = CountSentences(attribution.scorer.stages), np.arange(len(attribution.rows))
    today = attribution.scorer.model.facts.today
    for day_offset, is_cited in ((60, True), (270, False)):
        attribution.departure_days = np.full(len(recommendations), today + day_offset)
        assert bool(sentence_writer.describe_season(attribution, recommendations)[1]) == is_cited


def test_upcoming_trip_is_cited_as_upcoming(demo_copy):
    load_text(demo_copy, f"user_id,destination,start_date\nnew,Vienna,{date.today() + timedelta(days=60)}\n")
    reasons = demo_copy.recommend("new", 5)["reason"]
    assert reasons.str.contains("Vienna").sum() >= 3
    assert not reasons.str.contains("Nothing sets|have been|your trip|like yours").any()


def test_cited_cause_has_minimum_share(demo):
    patterns = {
        Cause.COLLABORATIVE: "also went to|went on from",
        Cause.DISTANCE: " km ",
        Cause.SIMILARITY: "your trip to|like those in|same part of",
        Cause.LIGHTGCN: "tend to book",
        Cause.SEASON: "In season",
        Cause.GROUP: "usual share|matches your",
    }
    cited_causes = set()
    for row in demo.recommend_many([f"G{number:05}" for number in range(15)], 4).itertuples():
        explanation = demo.explain(row.user_id, row.destination_id)
        shares = explanation.signals.set_index("signal")["share"]
        assert explanation.reason == row.reason and len(shares) <= 6
        for cause in (cause for cause, pattern in patterns.items() if re.search(pattern, row.reason)):
            assert shares[cause] >= 0.0999
            cited_causes.add(cause)
    assert len(cited_causes) >= 2


def test_cancelling_cited_booking_lowers_score(demo, demo_copy):
    lists, bookings = recommend_all_users(demo, 5), demo.export()
    lists["cited"] = [
        match and next(filter(None, match.groups())) for match in map(CITATION_PATTERN.search, lists["reason"])
    ]
    cited_recommendations = lists.dropna(subset="cited").groupby("user_id").sample(1, random_state=0)
    assert len(cited_recommendations) > 500
    cited_bookings = bookings.merge(
        cited_recommendations[["user_id", "cited"]], left_on=["user_id", "destination"], right_on=["user_id", "cited"]
    )
    load(demo_copy, cited_bookings.drop(columns="cited").assign(status="Cancelled"))
    with Workspace(demo_copy.home) as reopened_workspace:
        rescored = cited_recommendations.merge(
            recommend_all_users(reopened_workspace, 60, reasons=False),
            on=["user_id", "destination_id"],
            suffixes=("", "_after"),
        )
    assert len(rescored) == len(cited_recommendations)
    # The shorter history also changes the gates and the attention, which the attribution holds fixed.
    assert (rescored["score_after"] < rescored["score"]).mean() > 0.98


def test_all_reasons_are_anonymous_sentences(demo):
    for level in ("destination", "trip"):
        reasons = recommend_all_users(demo, level=level)["reason"]
        assert reasons.str.len().between(10, 160).all()
        assert not reasons.str.contains(r"G\d{5}|" + "|".join(set(demo.export()["user_name"]))).any()


def test_explanation_matches_recommendation(demo):
    top_recommendation = demo.recommend("G00003").iloc[0]
    explanation = demo.explain("G00003", top_recommendation["destination"].upper())
    assert (explanation.score, explanation.reason) == (
        pytest.approx(top_recommendation["score"], abs=1e-3),
        top_recommendation["reason"],
    )
    assert explanation.signals["share"].sum() == pytest.approx(1, abs=0.01)
    assert len(explanation.paths) and set(explanation.paths["via"]) <= set(demo.history("G00003")["destination"])


def test_disliked_destination_is_not_cited(demo_copy):
    def recommend_after_loading(csv_rows):
        load_text(demo_copy, f"user_id,destination,start_date,rating\n{csv_rows}")
        return " ".join(demo_copy.recommend("rater")["reason"])

    assert "Rome" in recommend_after_loading("rater,Rome,2024-03-01,5\n")
    assert "Rome" not in recommend_after_loading("rater,Rome,2024-10-01,1\n")

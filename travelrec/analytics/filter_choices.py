"""The selectable values of the filters and of an ad hoc user's attributes, for the dashboard's controls."""

import calendar
from dataclasses import dataclass

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.data import dates
from travelrec.data.attributes import Attribute
from travelrec.serving.recommender import Recommender

UPCOMING_MONTH_COUNT = 13
MAX_DISTINCT_VALUES = 30  # A column with more distinct values gets no suggested conditions.


@dataclass(frozen=True)
class FilterChoices:
    """The values to suggest for each filter. Countries and trip components are in descending order of visitors."""

    destinations: list[str]  # Names, or ids where a name is not unique.
    countries: list[str]
    accommodations: list[str]
    transports: list[str]
    tags: list[str]
    trip_conditions: list[str]  # In the form COLUMN=VALUE.
    user_attributes: list[Attribute]
    has_prices: bool
    months: list[str]  # The upcoming months, in the form 2027-03. Empty if no booking has a date.
    has_catalog: bool

    @classmethod
    def from_recommender(cls, recommender: Recommender) -> FilterChoices:
        """Collect the choices from the catalog and the visitor counts of `recommender`."""
        catalog = recommender.catalog
        trips, visitor_counts = catalog.trips, pd.Series(recommender.model.counts.trip.visitors)

        def sort_values_by_visitor_count(values: pd.Series) -> list[str]:
            return visitor_counts.groupby(values).sum().sort_values(ascending=False, kind="stable").index.tolist()

        has_unique_name = trips.groupby("destination")["destination_id"].transform("nunique") == 1
        return cls(
            destinations=sort_values_by_visitor_count(
                trips["destination"].where(has_unique_name, trips["destination_id"])
            ),
            countries=sort_values_by_visitor_count(trips["country"]),
            accommodations=sort_values_by_visitor_count(trips["accommodation"]),
            transports=sort_values_by_visitor_count(trips["transport"]),
            tags=sorted({label for tags in catalog.tags if tags.node_type != "user" for label in tags.labels}),
            trip_conditions=list_common_conditions(trips),
            user_attributes=catalog.user_attributes,
            has_prices=bool(trips["price_level"].notna().any()),
            months=_list_upcoming_months(recommender),
            has_catalog=bool(trips["listed"].notna().any()),
        )

    def get_suggestions(self, option_name: str) -> list[str]:
        """Return the values to suggest for the list option `option_name`."""
        return self._get_suggestions_by_option().get(option_name, [])

    def supports_option(self, option_name: str) -> bool:
        """Return whether the data has values for the list option `option_name` to filter on."""
        requirements = self._get_suggestions_by_option() | dict.fromkeys(["budget", "total", "party"], self.has_prices)
        return bool((requirements | {"include_unlisted": self.has_catalog}).get(option_name, True))

    def _get_suggestions_by_option(self) -> dict[str, list[str]]:
        return {
            "country": self.countries,
            "accommodation": self.accommodations,
            "transport": self.transports,
            "exclude": self.destinations,
            "tag": self.tags,
            "where": self.trip_conditions,
            "month": calendar.month_name[1:] if self.months else [],
        }


def _list_upcoming_months(recommender: Recommender) -> list[str]:
    """Return the months from the model's reference day, or from the first bookable date if departures are scheduled."""
    facts = recommender.model.facts
    if not facts.today:
        return []
    first_date = (
        facts.settings.get_first_departure_date()
        if recommender.departures.is_scheduled.any()
        else dates.to_date(facts.today)
    )
    return list(map(str, np.datetime64(str(first_date), "M") + np.arange(UPCOMING_MONTH_COUNT) * dates.ONE_MONTH))


def list_common_conditions(table: pd.DataFrame) -> list[str]:
    """Return COLUMN=VALUE for the metadata columns of `table` with at most `MAX_DISTINCT_VALUES` distinct values."""
    values_by_column = {
        column: sorted(table[column].dropna().unique()) for column in tables.get_metadata_columns(table.columns)
    }
    return [
        f"{column}={value}"
        for column, values in values_by_column.items()
        if len(values) <= MAX_DISTINCT_VALUES
        for value in values
    ]

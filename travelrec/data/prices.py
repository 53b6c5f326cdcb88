"""Conversion of costs to comparable prices: per person, in one currency."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from travelrec import tables


@dataclass(frozen=True)
class CurrencyConverter:
    """Converts costs to `currency` with the exchange `rates`, which are keyed by currency code."""

    currency: str | None  # Also the default for a cost without a currency.
    rates: dict[str, float]

    def compute_prices(self, rows: pd.DataFrame, nights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the price per person of each of `rows`, and that price divided by `nights`.

        A price is NaN if the cost is missing or 0, or if its currency has no rate.
        """
        rows = tables.select_known_columns(rows, tables.PRICING_COLUMNS)
        accommodation_cost, transport_cost = rows["accommodation_cost"].to_numpy(), rows["transport_cost"].to_numpy()
        accommodation_rate = self._lookup_rates(rows["currency"])
        transport_rate = np.where(
            rows["transport_currency"].isna(), accommodation_rate, self._lookup_rates(rows["transport_currency"])
        )
        accommodation_price = np.where(np.isnan(accommodation_cost), 0, accommodation_cost * accommodation_rate)
        total_price = accommodation_price + np.where(np.isnan(transport_cost), 0, transport_cost * transport_rate)
        person_price = np.where(total_price > 0, total_price, np.nan) / np.fmax(rows["party_size"].to_numpy(), 1)
        return person_price.astype(np.float32), (person_price / np.maximum(nights, 1)).astype(np.float32)

    def find_missing_rates(self, currencies: pd.Series) -> list[str]:
        """Return the sorted distinct `currencies` that have no exchange rate."""
        return sorted(set(currencies.dropna().unique()) - {self.currency, *self.rates})

    def _lookup_rates(self, currencies: pd.Series) -> np.ndarray:
        """Return the conversion factor for each of `currencies`: 1 for a null value, and NaN if it has no rate."""
        codes, names = pd.factorize(currencies)
        base_rate = self.rates.get(self.currency or "", 1.0)
        factors = [1.0 if name == self.currency else self.rates.get(name, np.nan) / base_rate for name in names]
        return np.array([*factors, 1.0])[codes]

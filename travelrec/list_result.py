"""A table of recommendations together with its diagnostics."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class ListDiagnostics:
    model_name: str
    why_short: str | None = None  # Explains the first list that has fewer than k rows.
    warning: str | None = None
    dropped_user_count: int = 0  # Users with an empty list due to `max_share`, cumulative over the processed blocks.
    non_consenting_user_count: int = 0  # Users who have a list and have not consented to be contacted.


@dataclass(frozen=True)
class ListResult:
    table: pd.DataFrame  # A row for each recommendation.
    diagnostics: ListDiagnostics

    def to_frame(self) -> pd.DataFrame:
        """Return `table` as the public API does, with `model`, and any `why_short` and `warning`, in its `attrs`."""
        diagnostics = self.diagnostics
        attrs = {"model": diagnostics.model_name, "why_short": diagnostics.why_short, "warning": diagnostics.warning}
        self.table.attrs = {name: text for name, text in attrs.items() if text}
        return self.table

"""Caches the last campaign and its CSV, which is served only for the version that it was built from.

The CSV is held compressed in memory, so that no temporary file can outlive an erased user or a killed process.
"""

import threading
import zlib
from dataclasses import dataclass, field, replace

import pandas as pd

from travelrec import ListResult, Options, Workspace
from travelrec.dashboard.state.session import Version, read_version
from travelrec.progress import Progress, ignore_progress
from travelrec.text import to_csv

PREVIEW_ROW_COUNT = 30
PREVIEW_COLUMNS = [
    "user_id", "user_name", "destination", "start_date", "nights", "price", "currency", "product_id", "reason",
]  # fmt: skip


@dataclass
class Campaign:
    """Only `csv_chunks` and `preview` hold personal data. The other fields are aggregates."""

    k: int
    options: Options
    version: Version | None  # Read before any list is computed. None after the personal data is dropped.
    csv_chunks: list[bytes] = field(default_factory=list)  # Each chunk is compressed separately.
    preview: pd.DataFrame | None = None
    list_count: int = 0
    recommendation_count: int = 0
    destination_counts: pd.Series | None = None  # Recommendation counts, indexed by destination id and name.
    short_list_reason: str = ""
    warning: str = ""

    def add_block(self, result: ListResult) -> None:
        """Append the rows of `result` to the CSV and update the aggregates."""
        block, diagnostics = result.table, result.diagnostics
        self.csv_chunks.append(zlib.compress(to_csv(block, header=not self.csv_chunks).encode(), level=1))
        # An empty block's `why_short` does not apply to the other blocks.
        if len(block) or not self.recommendation_count:
            self.short_list_reason = diagnostics.why_short or (
                self.short_list_reason if self.recommendation_count else ""
            )
        self.warning = diagnostics.warning or self.warning
        if not self.recommendation_count:
            self.preview = block[PREVIEW_COLUMNS].head(PREVIEW_ROW_COUNT)
        self.list_count += block["user_id"].nunique()
        self.recommendation_count += len(block)
        counts = block.fillna({"destination": block["destination_id"]}).value_counts(["destination_id", "destination"])
        self.destination_counts = (
            counts if self.destination_counts is None else counts.add(self.destination_counts, fill_value=0)
        )


class CampaignCache:
    """Holds one campaign for all browser tabs. No method calls Streamlit, so any thread may use the cache."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._campaign: Campaign | None = None
        self._lock = threading.Lock()  # Guards `_campaign`.
        self._download_lock = threading.Lock()  # Serialises the rebuilds that repeated clicks trigger.

    def get_campaign(self, k: int, options: Options) -> Campaign | None:
        """Return the cached campaign if it matches `k` and `options`. A stale campaign's personal data is dropped."""
        with self._lock:
            campaign = self._campaign
            if campaign and campaign.version != read_version(self._workspace):
                campaign = self._campaign = replace(campaign, version=None, csv_chunks=[], preview=None)
        return campaign if campaign and (campaign.k, campaign.options) == (k, options) else None

    def build_campaign(self, k: int, options: Options, progress: Progress = ignore_progress) -> Campaign:
        """Build and cache a campaign with `k` recommendations per user."""
        campaign = Campaign(k, options, read_version(self._workspace))
        for block in self._workspace.lists.recommend_all(k, progress, **options):
            campaign.add_block(block)
        with self._lock:
            self._campaign = campaign
        return campaign

    def read_csv(self, k: int, options: Options) -> bytes:
        """Return the CSV for the current version, rebuilding the campaign if it is stale or not cached."""
        with self._download_lock:
            campaign = self.get_campaign(k, options)
            if campaign is None or campaign.version is None:
                campaign = self.build_campaign(k, options)
        return b"".join(map(zlib.decompress, campaign.csv_chunks))

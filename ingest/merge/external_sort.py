"""External sort that groups any number of rows by user in bounded memory."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq

from travelrec import tables

BLOCK_ROWS = 250_000  # Approximate row count of a block. The buffer spills to disk above 4 * BLOCK_ROWS rows.
_SAMPLE_INTERVAL = 500  # The row interval at which user ids are sampled to choose the block boundaries.


class ExternalSorter:
    """Accepts frames in any order and yields blocks in user id order, with all rows of a user in one block."""

    def __init__(self, scratch_directory: Path) -> None:
        self._scratch_directory = scratch_directory
        self._buffer: list[pd.DataFrame] = []
        self._spill_paths: list[Path] = []
        self._sampled_user_ids: list[str] = []
        self.row_count = 0

    def add_rows(self, rows: pd.DataFrame) -> None:
        self._buffer.append(rows)
        self.row_count += len(rows)
        if sum(map(len, self._buffer)) > 4 * BLOCK_ROWS:
            self._spill_buffer()

    def iterate_blocks(self) -> Iterator[pd.DataFrame]:
        """Yield the added rows in non-empty blocks. The rows within a block are not sorted."""
        if not self._spill_paths:
            yield from [tables.concat_frames(self._buffer)] if self.row_count else []
            return
        self._spill_buffer()
        step = max(1, BLOCK_ROWS // _SAMPLE_INTERVAL)
        boundaries = sorted(set(sorted(self._sampled_user_ids)[step::step]))
        user_id = pc.field("user_id")
        for lower_bound, upper_bound in pairwise(["", *boundaries, None]):
            range_filter = (
                user_id >= lower_bound if upper_bound is None else (user_id >= lower_bound) & (user_id < upper_bound)
            )
            block = tables.concat_frames(
                [pq.read_table(path, filters=range_filter).to_pandas() for path in self._spill_paths]
            )
            if len(block):
                yield block

    def _spill_buffer(self) -> None:
        """Write the buffered rows to a new Parquet file, sorted by user id."""
        if self._buffer:
            rows = tables.concat_frames(self._buffer).sort_values("user_id", kind="stable")
            self._buffer.clear()
            self._sampled_user_ids += rows["user_id"].iloc[::_SAMPLE_INTERVAL].tolist()
            self._spill_paths.append(self._scratch_directory / f"{id(self)}-{len(self._spill_paths)}.parquet")
            # Small row groups let the range filter skip most of the file.
            rows.to_parquet(self._spill_paths[-1], index=False, row_group_size=10_000)

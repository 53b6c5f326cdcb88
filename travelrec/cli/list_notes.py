"""Summarizes the diagnostics of recommendation lists that are computed in blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from travelrec import ListResult
    from travelrec.list_result import ListDiagnostics


class ListNotes:
    """Collects the diagnostics of each block, and prints one summary."""

    def __init__(self) -> None:
        self._blocks: list[tuple[int, ListDiagnostics]] = []  # (row count, diagnostics)

    def add(self, result: ListResult) -> None:
        self._blocks.append((len(result.table), result.diagnostics))

    def print_messages(self) -> None:
        """Print the first `why_short`, the first warning and the total user counts to standard error.

        The messages of an empty block are used only if all blocks are empty.
        """
        from travelrec.cli.terminal import print_stderr
        from travelrec.text import format_count

        blocks = [diagnostics for _, diagnostics in self._blocks]
        reportable_blocks = [diagnostics for row_count, diagnostics in self._blocks if row_count] or blocks[::-1]
        first_short_block = next((block for block in reportable_blocks if block.why_short), None)
        warning = next((block.warning for block in reportable_blocks if block.warning), None)
        print_stderr(*filter(None, [first_short_block.why_short if first_short_block else None, warning]))
        dropped_count = max((block.dropped_user_count for block in blocks), default=0)
        if dropped_count > (first_short_block.dropped_user_count if first_short_block else 0):
            print_stderr(f"In all, max_share cannot be met for {format_count(dropped_count, 'user')}, who got no list.")
        if user_count := sum(block.non_consenting_user_count for block in blocks):
            print_stderr(
                f"This includes {format_count(user_count, 'user')} without consent to be contacted. "
                "Select with --where."
            )

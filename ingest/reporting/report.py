"""The report of a load: its counts and findings, its text format and its stored format."""

from dataclasses import dataclass, field
from typing import Any

from travelrec.records import DictOf, ListOf, RecordFormat
from travelrec.stores import migrations
from travelrec.tables import Kind
from travelrec.text import format_count, format_place_label

MAX_EXAMPLES = 12  # The maximum number of items printed per list, and of examples saved per change type.
MAX_REPORTED_ITEMS = 1000  # The maximum number of items saved per list.
MAX_PRINTED_PLACE_WARNINGS = 50
MAX_PRINTED_CHANGE_EXAMPLES = 3  # For each type of change.
REMOVED_LABEL = "bookings removed"
REUSED_ID_LABEL = "bookings kept beside a new one with the same user and id but another place and time"
_PLACE_WARNING_REMEDY = (
    "To correct a match, including in stored bookings: run travelrec export --as aliases > aliases.csv, "
    "edit the column meaning, then run travelrec load --aliases aliases.csv"
)


@dataclass
class Example:
    """One changed row. `row_label` has its keys except `user_id`. `before` and `after` are the old and new value."""

    user_id: str
    row_label: str
    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        subject = " ".join(filter(None, [self.user_id, self.row_label]))
        return f"{subject}: {self.before} → {self.after or 'nothing'}" if self.before else subject


@dataclass
class Changes:
    """The count and examples of one type of change to the stored rows."""

    count: int = 0
    examples: list[Example] = field(default_factory=list)


@dataclass
class FileReport:
    """How one input file was read, and which of its rows were rejected."""

    name: str
    row_count: int = 0
    columns: list[tuple[str, str]] = field(default_factory=list)  # Each header with the field that it is mapped to.
    ignored: list[str] = field(default_factory=list)  # The unmapped headers.
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # Inferences about columns from their cell values.
    rejected_row_numbers: dict[str, list[int]] = field(default_factory=dict)  # Keyed by error message.
    rejected_count: int = 0
    rejected_rows_path: str | None = None

    def record_dropped_end_dates(self, row_numbers: list[int]) -> None:
        """Add the finding that the rows with `row_numbers` were loaded without their invalid end date."""
        self.findings.append(
            f"An end date with an impossible year is left out of {format_count(len(row_numbers), 'row')}: "
            f"{_format_row_numbers(row_numbers)}."
        )


@dataclass
class Report:
    """The result of a load: row counts, changes to stored values, and warnings."""

    kind: Kind
    dry_run: bool = False
    files: list[FileReport] = field(default_factory=list)
    new: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    cancelled: int = 0
    merged_cancellation_count: int = 0  # Legs that one file lists as both active and cancelled.
    forgotten: int = 0  # Rows that were skipped because their user has been erased.
    spellings: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # Keyed by field, then canonical name.
    place_warnings: dict[str, str] = field(default_factory=dict)  # The place and its warning, keyed by spelling.
    # ["Last, First", "First Last"], keyed by both user ids.
    name_pairs: dict[str, list[str]] = field(default_factory=dict)
    unresolved_destinations: dict[str, str] = field(default_factory=dict)  # The reason, keyed by destination label.
    inconsistent_ages: dict[str, str] = field(default_factory=dict)  # Keyed by user id.
    changes: dict[str, Changes] = field(default_factory=dict)  # Keyed by label, such as "rating dropped".
    notes: list[str] = field(default_factory=list)
    remedies: dict[str, str] = field(default_factory=dict)  # A command-line remedy, keyed by note or finding.

    @classmethod
    def from_dict(cls, stored_report: dict[str, Any]) -> Report:
        """Decode a `stored_report` of the current or an older format."""
        return _REPORT_FORMAT.decode(migrations.upgrade_report(stored_report))

    def to_dict(self) -> dict[str, Any]:
        return _REPORT_FORMAT.encode(self)

    def add_note(self, note: str, remedy: str) -> None:
        self.notes.append(note)
        self.remedies[note] = remedy

    def record_changes(self, label: str, change_count: int, examples: list[Example]) -> None:
        """Add `change_count` and `examples` to the changes under `label`."""
        changes = self.changes.setdefault(label, Changes())
        changes.count += change_count
        changes.examples = [*changes.examples, *examples][:MAX_EXAMPLES]

    def record_place_warning(self, spelling: str, destination: str, country: str | None, warning: str | None) -> None:
        """Record `warning`, if there is one, for a `spelling` that resolved to `destination` in `country`."""
        if warning and len(self.place_warnings) < MAX_REPORTED_ITEMS:
            self.place_warnings[spelling] = f"{format_place_label(destination, country)} ({warning})"

    def format_summary(self) -> str:
        return ("Dry run, nothing stored: " if self.dry_run else "Loaded ") + self._format_counts() + "."

    def format_description(self) -> str:
        """Return the file names and counts, which `undo` prints to identify the reverted load."""
        return f"{', '.join(file.name for file in self.files) or 'aliases'} ({self._format_counts()})"

    def _format_counts(self) -> str:
        noun = {"catalog": "departure", "feedback": "reaction"}.get(self.kind, self.kind[:-1])
        parts = [f"{format_count(self.new, f'new {noun}')}, {self.updated:,} updated, {self.unchanged:,} unchanged"]
        rejected_count = sum(file.rejected_count for file in self.files)
        optional_counts = {"removed": self.removed, "cancelled": self.cancelled}
        parts += [f"{count:,} {label}" for label, count in optional_counts.items() if count]
        parts += [f"{format_count(rejected_count, 'row')} set aside"] if rejected_count else []
        parts += [f"{format_count(self.forgotten, 'row')} of forgotten users left out"] if self.forgotten else []
        return ", ".join(parts)

    def format_lines(self, with_remedies: bool = True) -> list[str]:
        """Return the report as lines of text. `with_remedies` adds advice that names command-line options and files."""

        def format_remedy(remedy: str) -> list[str]:
            return [f"  {remedy}"] if with_remedies else []

        def format_note(note: str) -> str:
            return f"{note} {self.remedies[note]}" if with_remedies and note in self.remedies else note

        lines = [*self._format_place_warnings(), *format_remedy(_PLACE_WARNING_REMEDY)] if self.place_warnings else []
        for file in self.files:
            lines.append(
                f"{file.name}: {format_count(file.row_count, 'row')}" + "".join(f"; {note}" for note in file.notes)
            )
            mappings = [name if header == name else f"{header} → {name}" for header, name in file.columns]
            lines.append(f"  Columns: {', '.join(mappings)}")
            lines += [f"  Not used: {', '.join(file.ignored)}"] if file.ignored else []
            lines += [f"  {format_note(finding)}" for finding in file.findings]
            for error, row_numbers in file.rejected_row_numbers.items():
                noun = "rows" if len(row_numbers) > 1 else "row"
                lines.append(f"  Set aside, {error}: {noun} {_format_row_numbers(row_numbers)}")
            lines += (
                format_remedy(f"Correct the rows in {file.rejected_rows_path} and load that file.")
                if file.rejected_rows_path
                else []
            )
        for field_name, groups in self.spellings.items():
            renamed_groups = [
                (canonical_name, variants)
                for canonical_name, variants in groups.items()
                if variants != [canonical_name]
            ]
            renamed_groups.sort(key=lambda pair: (-len(pair[1]), pair[0]))
            if renamed_groups:
                lines.append(f"Merged or renamed, {field_name}:")
                for canonical_name, variants in renamed_groups[:MAX_EXAMPLES]:
                    lines.append(f"  {canonical_name} ← {_join_truncated(variants, ' | ')}")
                lines += (
                    [f"  and {len(renamed_groups) - MAX_EXAMPLES:,} more"] if len(renamed_groups) > MAX_EXAMPLES else []
                )
        for reason in sorted(set(self.unresolved_destinations.values())):
            names = sorted(name for name, name_reason in self.unresolved_destinations.items() if name_reason == reason)
            lines.append(f"Kept as typed ({reason}): {_join_truncated(names, ' | ')}")
        if self.inconsistent_ages:
            users = [f"{user_id} (aged {ages})" for user_id, ages in self.inconsistent_ages.items()]
            lines.append(f"Ages that cannot belong to one person: {_join_truncated(users, '; ')}")
            lines += format_remedy(
                "If these are different people, load with --replace and --identify COLUMN for each column."
            )
        if self.name_pairs:
            pairs = [f"{name!r} and {other_name!r}" for name, other_name in self.name_pairs.values()]
            lines.append(f"One name in two orders, kept as two users: {_join_truncated(pairs, '; ')}")
            lines += format_remedy("If each pair is one person, use one name order and load with --replace.")
        if self.merged_cancellation_count:
            lines.append(
                f"{format_count(self.merged_cancellation_count, 'row')} that the file also has as cancelled, "
                "under the same id, counted so."
            )
        if self.changes:
            lines.append("Of what was stored:")
        for label, changes in self.changes.items():
            examples = "; ".join(map(str, changes.examples[:MAX_PRINTED_CHANGE_EXAMPLES]))
            lines.append(f"  {changes.count:,} × {label}" + (f", such as {examples}" if examples else ""))
        return [*lines, *map(format_note, self.notes), self.format_summary()]

    def _format_place_warnings(self) -> list[str]:
        warnings = list(self.place_warnings.items())[:MAX_PRINTED_PLACE_WARNINGS]
        omitted_count = len(self.place_warnings) - len(warnings)
        return [
            "Doubtful places, to check:",
            *(f"  {spelling} → {warning}" for spelling, warning in warnings),
            *([f"  and {omitted_count:,} more"] if omitted_count else []),
        ]

    def __str__(self) -> str:
        return "\n".join(self.format_lines())


_EXAMPLE_FORMAT = RecordFormat(
    Example, {"user_id": "user_id", "about": "row_label", "before": "before", "after": "after"}
)
_CHANGES_FORMAT = RecordFormat(Changes, {"count": "count", "examples": "examples"}, examples=ListOf(_EXAMPLE_FORMAT))
_FILE_REPORT_FORMAT = RecordFormat(
    FileReport,
    {
        "name": "name",
        "rows": "row_count",
        "columns": "columns",
        "ignored": "ignored",
        "notes": "notes",
        "findings": "findings",
        "set_aside": "rejected_row_numbers",
        "set_aside_count": "rejected_count",
        "saved_as": "rejected_rows_path",
    },
)
_REPORT_FORMAT = RecordFormat(
    Report,
    {
        "kind": "kind",
        "dry_run": "dry_run",
        "files": "files",
        "new": "new",
        "updated": "updated",
        "unchanged": "unchanged",
        "removed": "removed",
        "cancelled": "cancelled",
        "folded": "merged_cancellation_count",
        "forgotten": "forgotten",
        "spellings": "spellings",
        "doubtful": "place_warnings",
        "name_pairs": "name_pairs",
        "kept_as_typed": "unresolved_destinations",
        "mixed_ages": "inconsistent_ages",
        "changes": "changes",
        "notes": "notes",
        "remedies": "remedies",
    },
    files=ListOf(_FILE_REPORT_FORMAT),
    changes=DictOf(_CHANGES_FORMAT),
)


def _format_row_numbers(row_numbers: list[int]) -> str:
    return _join_truncated(list(map(str, row_numbers)), ", ")


def _join_truncated(items: list[str], separator: str) -> str:
    """Join the first `MAX_EXAMPLES` of `items` with `separator`, and append " and more" if any item is omitted."""
    return separator.join(items[:MAX_EXAMPLES]) + (" and more" if len(items) > MAX_EXAMPLES else "")

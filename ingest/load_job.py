"""The second pass of a load: parsing the prepared tables, merging their rows into the store, and saving the report."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import pandas as pd

from travelrec import tables
from travelrec.errors import BadInputError, require
from travelrec.files import write_json
from travelrec.ingest.merge import feedback, histories
from travelrec.ingest.merge.alias_update import apply_aliases
from travelrec.ingest.merge.external_sort import ExternalSorter
from travelrec.ingest.merge.upsert import Upserter
from travelrec.ingest.parsing.row_parser import parse_chunks
from travelrec.ingest.reporting import rejections
from travelrec.ingest.reporting.report import MAX_REPORTED_ITEMS, Report
from travelrec.ingest.resolution.resolver import Resolver
from travelrec.ingest.resolution.user_resolution import UserResolver
from travelrec.ingest.schema.column_choices import COLUMN_CHOICES_SETTING, ColumnChoices
from travelrec.ingest.side_tables.aliases import AliasOverrides
from travelrec.ingest.table_preparation import PreparedTable
from travelrec.ingest.target import LoadTarget
from travelrec.progress import Progress
from travelrec.stores.state import Aliases
from travelrec.stores.tombstones import Tombstones
from travelrec.stores.writer import open_writer
from travelrec.text import format_count


class LoadJob:
    """Parses `prepared_tables` and merges their rows into the store through `upserter`.

    If `is_strict` is True, a single rejected row fails the load.
    """

    def __init__(
        self,
        workspace: LoadTarget,
        prepared_tables: list[PreparedTable],
        upserter: Upserter,
        progress: Progress,
        is_strict: bool,
    ) -> None:
        self._directory = workspace.directory
        self._tables = prepared_tables
        self._upserter = upserter
        self._store, self._report = upserter.store, upserter.report
        self._progress = progress
        self._is_strict = is_strict

    def simulate_load(self, alias_overrides: AliasOverrides) -> None:
        """Populate the report for a load with `alias_overrides`, without writing to the store or the workspace."""
        with TemporaryDirectory() as scratch_directory:
            self._load_tables(alias_overrides.merge_with(self._store.get_state().aliases), Path(scratch_directory))

    def commit_load(
        self, alias_overrides: AliasOverrides, new_choices: dict[str, ColumnChoices], rating_scale: float | None
    ) -> None:
        """Store the tables, `alias_overrides` and `rating_scale` as one change, then save `new_choices` and the report.

        The caller must hold the workspace's lock. Every read-modify-write starts in this method, under that lock.
        """
        report, scratch_directory = self._report, self._directory.scratch_directory
        scratch_directory.mkdir(exist_ok=True)
        saved_choices = self._directory.read_setting(COLUMN_CHOICES_SETTING, {})
        changed_choices = {
            signature: choices for signature, choices in new_choices.items() if choices != saved_choices.get(signature)
        }
        try:
            with open_writer(self._store) as writer:
                self._upserter.writer = writer
                if (aliases := alias_overrides.merge_with(writer.state.aliases)) != writer.state.aliases:
                    self._apply_aliases(aliases, scratch_directory)
                    writer.state.aliases = aliases
                writer.state.rating_scale = writer.state.rating_scale or rating_scale
                self._load_tables(writer.state.aliases, scratch_directory)
                writer.change.description = report.format_description()
                writer.change.keeps_model_current = report.kind == "feedback" and alias_overrides.table is None
                writer.change.settings[COLUMN_CHOICES_SETTING] = [
                    {signature: saved_choices.get(signature) for signature in changed_choices},
                    changed_choices,
                ]
        finally:
            shutil.rmtree(scratch_directory)

        report.notes += filter(None, [writer.warning])
        try:
            self._directory.write_setting(COLUMN_CHOICES_SETTING, saved_choices | changed_choices)
            write_json(self._directory.report_path, report.to_dict())
        except OSError as error:
            report.notes.append(
                f"The data is stored, but this report and the column mapping could not be saved: {error.strerror}."
            )

    def _apply_aliases(self, aliases: Aliases, scratch_directory: Path) -> None:
        self._progress("Applying the aliases", 0, 0)
        report = Report("bookings", changes=self._report.changes) if self._tables else self._report
        resolver, writer = Resolver(self._store, aliases, report), self._upserter.writer
        assert writer
        writer.has_changes = True
        apply_aliases(Upserter(self._store, writer, report, is_confirmed=True), resolver, scratch_directory)
        self._upserter.put_spellings(resolver.get_new_spellings())
        resolver.report_spellings()

    def _load_tables(self, aliases: Aliases, scratch_directory: Path) -> None:
        if not self._tables:
            return
        kind, resolver = self._report.kind, Resolver(self._store, aliases, self._report)
        parsed_chunks = self._parse_tables(resolver)
        if kind in ("destinations", "catalog"):
            valid_rows, rejected_rows = self._partition_rows(tables.concat_frames([rows for _, rows in parsed_chunks]))
            self._check_rejected_counts()
            self._upserter.upsert_destinations_or_catalog(
                kind, valid_rows, rejected_rows, [set(table.column_mapping.fields) for table in self._tables]
            )
        else:
            sorter, rows_without_user = self._sort_by_user(parsed_chunks, resolver, scratch_directory)
            blocks = self._iterate_blocks(sorter, rows_without_user)
            if kind == "bookings":
                booking_columns = [table.booking_columns for table in self._tables]
                self._upserter.upsert_bookings(blocks, booking_columns, rows_without_user)
            elif kind == "users":
                self._upserter.upsert_users(blocks)
            else:
                feedback.upsert_feedback(self._upserter, blocks)
        self._upserter.put_spellings(resolver.get_new_spellings())
        resolver.report_spellings()
        for table in self._tables:
            self._report_rejected_rows(table)

    def _parse_tables(self, resolver: Resolver) -> Iterator[tuple[int, pd.DataFrame]]:
        """Yield each parsed chunk with its table index, which is also added to the chunk as the column `file`."""
        is_end_date_optional = self._report.kind == "bookings" and not self._is_strict
        for table_index, table in enumerate(self._tables):
            dropped_end_rows: list[int] | None = [] if is_end_date_optional else None
            chunks = table.iterate_chunks()
            for rows in parse_chunks(chunks, table.column_mapping, table.formats, resolver, dropped_end_rows):
                table.report.row_count += len(rows)
                self._progress(f"Reading {table.source.name}", table.report.row_count, 0)
                chunk_columns = [*histories.get_booking_columns(rows), *rows.columns.intersection(["is_detached_leg"])]
                table.booking_columns = list(dict.fromkeys([*table.booking_columns, *chunk_columns]))
                yield table_index, rows.assign(file=table_index)
            require(table.report.row_count, f"{table.source.name} has a header but no rows.")
            if dropped_end_rows:
                table.report.record_dropped_end_dates(dropped_end_rows)

    def _sort_by_user(
        self, parsed_chunks: Iterator[tuple[int, pd.DataFrame]], resolver: Resolver, scratch_directory: Path
    ) -> tuple[ExternalSorter, pd.DataFrame]:
        """Return a sorter of the rows in `parsed_chunks`, omitting erased users, and the rows without a user."""
        sorter, chunks_without_user = ExternalSorter(scratch_directory), []
        tombstones = Tombstones(*(store.get_state() for store in self._directory.list_stores()))
        is_replacing_users = self._upserter.replace and self._report.kind == "bookings"
        user_resolver = UserResolver(
            None if is_replacing_users else self._store, tombstones, resolver.list_nationality_aliases
        )
        key_columns = dict.fromkeys(["problem", *rejections.MATCH_KEY_COLUMNS, *rejections.DUPLICATE_KEY_COLUMNS])
        for table_index, rows in parsed_chunks:
            has_user = rows["user_id"].notna()
            _, rejected_rows = self._partition_rows(rows[~has_user])
            chunks_without_user.append(tables.select_known_columns(rejected_rows, key_columns))
            has_identity_columns = bool(self._tables[table_index].column_mapping.identity_columns)
            user_rows = user_resolver.match_known_users(rows[has_user], table_index, has_identity_columns)
            self._report.forgotten += int(has_user.sum()) - len(user_rows)
            sorter.add_rows(user_rows)
        if user_resolver.matched_by_name_count:
            self._report.add_note(
                f"{format_count(user_resolver.matched_by_name_count, 'user')} retained a name-derived id, "
                "because the file contains their stored bookings.",
                "To use the file's ids, load the complete export with --replace.",
            )
        return sorter, pd.concat(chunks_without_user, ignore_index=True)

    def _iterate_blocks(
        self, sorter: ExternalSorter, rows_without_user: pd.DataFrame
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield the valid rows and the rejected rows of each block in `sorter`."""
        processed_count = 0
        for block in sorter.iterate_blocks():
            self._progress("Storing", processed_count, sorter.row_count)
            processed_count += len(block)
            errors = rejections.propagate_errors(block, rows_without_user)
            valid_rows, rejected_rows = self._partition_rows(block.assign(problem=errors))
            if (len(rejected_rows) or len(rows_without_user)) and self._report.kind == "bookings":
                all_rejected_rows = tables.concat_frames([rejected_rows, rows_without_user])
                duplicate_rows = valid_rows[rejections.find_duplicate_rows(valid_rows, all_rejected_rows)]
                self._record_row_errors(duplicate_rows.assign(problem=rejections.DUPLICATE_ROW_NOTE))
            self._check_rejected_counts()
            yield valid_rows, rejected_rows
        self._check_rejected_counts()

    def _partition_rows(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Split `rows` into valid rows and rejected rows, and record the rejected rows in their tables."""
        is_rejected = rows["problem"].notna()
        rejected_rows = rows[is_rejected]
        self._record_row_errors(rejected_rows)
        for table_index, rejected_count in rejected_rows["file"].value_counts().items():
            self._tables[cast(int, table_index)].report.rejected_count += rejected_count
        return (rows[~is_rejected] if len(rejected_rows) else rows), rejected_rows

    def _record_row_errors(self, rows: pd.DataFrame) -> None:
        for table_index, table_rows in rows.groupby("file"):
            row_errors = tables.select_known_columns(table_rows.set_index("row"), ["problem", "booking_id", "user_id"])
            self._tables[cast(int, table_index)].row_errors.append(row_errors)

    def _check_rejected_counts(self) -> None:
        """Raise `BadInputError` if all rows of a table are rejected or, in strict mode, if any row is rejected."""
        for table in self._tables:
            if table.report.rejected_count >= (1 if self._is_strict else table.report.row_count):
                errors = pd.concat(table.row_errors)["problem"].sort_index()
                prefix = "" if self._is_strict else f"No row of {table.source.name} can be loaded. "
                raise BadInputError(f"{prefix}Row {errors.index[0]}: {errors.iloc[0]}. Nothing was stored.")

    def _report_rejected_rows(self, table: PreparedTable) -> None:
        """List the rejected rows of `table` in its report and, unless this is a dry run, save them for correction."""
        if not table.row_errors:
            return
        row_errors = pd.concat(table.row_errors).sort_index()
        errors = row_errors["problem"][row_errors["problem"] != rejections.DUPLICATE_ROW_NOTE]
        table.report.rejected_row_numbers = {
            message: rows.index[:MAX_REPORTED_ITEMS].tolist() for message, rows in errors.groupby(errors)
        }
        if not self._report.dry_run:
            output_directory = self._directory.rejected_rows_directory
            path = rejections.save_rejected_rows(
                table.source, table.iterate_chunks(), table.column_mapping, table.formats, row_errors, output_directory
            )
            table.report.rejected_rows_path = str(path)

"""The public entry points `load` and `preview`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import get_args

import pandas as pd

from travelrec.errors import UnsettledError, reject_unknown_keywords, require
from travelrec.home.store_guard import check_store
from travelrec.ingest.load_job import LoadJob
from travelrec.ingest.merge.upsert import Upserter
from travelrec.ingest.parsing.dates import DateOrder
from travelrec.ingest.parsing.statuses import parse_status_category
from travelrec.ingest.readers.cypher import open_query
from travelrec.ingest.reporting.report import Report
from travelrec.ingest.schema.column_choices import COLUMN_CHOICES_SETTING, merge_choices
from travelrec.ingest.schema.format_inference import DecimalOption, FormatOverrides
from travelrec.ingest.schema.headers import compute_signature
from travelrec.ingest.schema.preview import Preview
from travelrec.ingest.side_tables.aliases import AliasOverrides, read_aliases
from travelrec.ingest.table_preparation import build_column_mapping, get_first_chunk, open_sources, prepare_table
from travelrec.ingest.target import LoadTarget
from travelrec.progress import Progress, ignore_progress
from travelrec.tables import Kind
from travelrec.text import slugify


@reject_unknown_keywords
def load(
    workspace: LoadTarget,
    *inputs: str | os.PathLike | pd.DataFrame,
    kind: Kind = "bookings",
    mapping: Mapping[str, str] | None = None,
    values: Mapping[str, str] | None = None,
    statuses: Mapping[str, str] | None = None,
    places: Mapping[str, str] | None = None,
    identify: Sequence[str] = (),
    cypher: str | None = None,
    aliases: str | os.PathLike | pd.DataFrame | None = None,
    dates: DateOrder | None = None,
    decimal: DecimalOption | None = None,
    encoding: str | None = None,
    replace: bool = False,
    yes: bool = False,
    strict: bool = False,
    dry_run: bool = False,
    progress: Progress = ignore_progress,
) -> Report:
    """Load `inputs` (paths or DataFrames) and the result of the query `cypher` into `workspace` atomically.

    Raises `UnsettledError` with all questions if the input is ambiguous. docs/data.md describes the options.
    """
    require(kind in get_args(Kind), f"kind must be one of {get_args(Kind)}, got {kind!r}.")
    require(dates in (None, *get_args(DateOrder)), f"dates must be one of {get_args(DateOrder)}, got {dates!r}.")
    require(decimal in (None, *get_args(DecimalOption)), f"decimal must be point or comma, got {decimal!r}.")
    require(
        inputs or cypher or aliases is not None or statuses or places,
        "No input was specified. Pass a file, a query with --cypher, or aliases with --aliases.",
    )
    store = workspace.directory.store
    state = store.get_state()  # Read first, so that an unreachable store is reported before any input error.
    alias_overrides = AliasOverrides(
        None if aliases is None else read_aliases(aliases if isinstance(aliases, pd.DataFrame) else Path(aliases)),
        {slugify(status): parse_status_category(status, category) for status, category in (statuses or {}).items()},
        {slugify(spelling): destination for spelling, destination in (places or {}).items()},
    )
    status_aliases = alias_overrides.merge_with(state.aliases).get("status", {})
    format_overrides = FormatOverrides(dates, decimal, status_aliases, state.rating_scale)

    saved_choices = {} if strict else workspace.directory.read_setting(COLUMN_CHOICES_SETTING, {})
    sources = open_sources(inputs, saved_choices, mapping or {}, encoding)
    if cypher:
        sources.append(open_query(workspace.directory.get_bolt_client(), cypher))
    if replace and (mapping or identify):
        saved_choices = {}
    prepared_tables, new_choices = [], {}
    for source in sources:
        signature = compute_signature(source.header, kind)
        previous_choices = saved_choices.get(signature, {})
        identity_mapping = {title: title for title in source.header} if strict else {}
        choices = merge_choices(previous_choices, identity_mapping | dict(mapping or {}), identify)
        table = prepare_table(source.add_constant_columns(values or {}), kind, choices, format_overrides)
        if any(previous_choices.values()):
            table.report.notes.append("saved column mapping for this header applied")
        if not strict and (any(choices.values()) or table.column_mapping.reassignments):
            new_choices[signature] = choices | {"mapping": choices["mapping"] | table.column_mapping.reassignments}
        format_overrides = dataclasses.replace(
            format_overrides, rating_scale=format_overrides.rating_scale or table.formats.rating_scale
        )
        prepared_tables.append(table)
    questions = [
        question
        for table in prepared_tables
        for question in (*table.column_mapping.questions, *table.formats.questions)
    ]
    if questions:
        raise UnsettledError(*questions)

    remedies = {note: remedy for table in prepared_tables for note, remedy in table.column_mapping.remedies.items()}
    report = Report(kind, dry_run, [table.report for table in prepared_tables], remedies=remedies)
    job = LoadJob(workspace, prepared_tables, Upserter(store, None, report, replace, yes), progress, strict)
    if dry_run:
        if not yes:
            check_store(workspace.directory, is_load=True)
        job.simulate_load(alias_overrides)
    else:
        with workspace.acquire_lock(progress, is_load=True, is_confirmed=yes):
            job.commit_load(alias_overrides, new_choices, format_overrides.rating_scale)
    return report


def preview(
    workspace: LoadTarget, path: str | os.PathLike, kind: Kind = "bookings", encoding: str | None = None
) -> Preview:
    """Return the first rows of `path`, and the column mapping that `load` would infer without further options."""
    saved_choices = workspace.directory.read_setting(COLUMN_CHOICES_SETTING, {})
    (source,) = open_sources([path], saved_choices, {}, encoding)
    choices = merge_choices(saved_choices.get(compute_signature(source.header, kind), {}), {}, ())
    first_chunk = get_first_chunk(source, list(islice(source.iterate_chunks(), 1)))
    return Preview.from_column_mapping(build_column_mapping(source, first_chunk, kind, choices), first_chunk)

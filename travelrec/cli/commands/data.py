"""The commands that load, inspect and export stored data: load, status, export and feedback."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from travelrec.cli.app import HomeOption, Neo4jOption, app, open_workspace
from travelrec.errors import require
from travelrec.options import parse_assignments

TableKind = Literal["bookings", "users", "destinations", "catalog", "feedback"]


@app.command("load")
def load_data(
    context: typer.Context,
    files: Annotated[
        list[Path] | None, Argument(help="CSV, TSV, xlsx, Parquet or JSON Lines; text files may be gzipped.")
    ] = None,
    kind: Annotated[TableKind, Option("--as", help="The kind of table in the files.")] = "bookings",
    mapping: Annotated[
        list[str] | None, Option("--map", metavar="FIELD=COLUMN", help="Map COLUMN to FIELD. Saved for later loads.")
    ] = None,
    values: Annotated[
        list[str] | None, Option("--set", metavar="FIELD=VALUE", help="Set FIELD to VALUE in every row.")
    ] = None,
    statuses: Annotated[
        list[str] | None,
        Option(
            "--status",
            metavar="WORD=MEANING",
            help="Map a status to taken, cancelled or interest. Saved for later loads.",
        ),
    ] = None,
    identity_columns: Annotated[
        list[str] | None,
        Option("--identify", metavar="COLUMN", help="A column of the composite key that identifies a user."),
    ] = None,
    cypher_path: Annotated[
        Path | None, Option("--cypher", metavar="FILE", help="Load the result of the read-only Cypher query in FILE.")
    ] = None,
    aliases: Annotated[
        Path | None, Option(metavar="FILE", help="A table of aliases, which also apply to the stored data.")
    ] = None,
    dates: Annotated[
        Literal["month-first", "day-first", "swapped-month-first", "swapped-day-first"] | None,
        Option(help="The date order, if the file is ambiguous.", metavar="month-first|day-first"),
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, Option(help="The decimal separator, if the file is ambiguous.")
    ] = None,
    encoding: Annotated[str | None, Option(help="The text encoding, if it is not detected.")] = None,
    is_replacement: Annotated[
        bool, Option("--replace", help="Replace the stored rows of this kind with the loaded rows.")
    ] = False,
    is_confirmed: Annotated[
        bool,
        Option(
            "--yes",
            help="Confirm a --replace that deletes over half the rows, a changed name for an id, or a changed store.",
        ),
    ] = False,
    is_dry_run: Annotated[bool, Option("--dry-run", help="Print the load report without storing any rows.")] = False,
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Load bookings, users, destinations, a catalog or feedback."""
    from travelrec.cli import terminal

    workspace = open_workspace(context, home, neo4j)
    with terminal.display_progress() as progress:
        report = workspace.load(
            *files or (), kind=kind, mapping=parse_assignments(mapping, "--map"), identify=identity_columns or (),
            values=parse_assignments(values, "--set"), statuses=parse_assignments(statuses, "--status"),
            cypher=cypher_path.read_text("utf-8-sig") if cypher_path else None, aliases=aliases,
            dates=dates, decimal=decimal, encoding=encoding, replace=is_replacement, yes=is_confirmed,
            dry_run=is_dry_run, progress=progress,
        )  # fmt: skip
    terminal.print_stderr(*report.format_lines())


@app.command("status")
def show_status(
    context: typer.Context,
    output_format: Annotated[Literal["table", "json"], Option("--format")] = "table",
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Show the stored row counts, and whether the model is up to date."""
    from travelrec.cli import terminal

    status = open_workspace(context, home, neo4j).status()
    if output_format == "json":
        print(json.dumps(status))
        return
    terminal.print_table(
        ["Stored", "Count"], ([name, f"{count:,}"] for name, count in status.items() if type(count) is int), ["Count"]
    )
    stale_note = ". The data has changed since; run: travelrec train" if status["model_is_stale"] else ""
    terminal.print_stdout(f"Model: {status['model']}{stale_note}" if status["model"] else "There is no model yet.")


@app.command("export")
def export_data(
    context: typer.Context,
    kind: Annotated[Literal[TableKind, "aliases"], Option("--as", help="The table to export.")] = "bookings",
    user: Annotated[str | None, Option(help="Print all stored data of this user instead, as JSON.")] = None,
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Print a stored table as CSV that the load command accepts."""
    from travelrec.cli import terminal

    workspace = open_workspace(context, home, neo4j)
    if user is not None:
        require(
            kind == "bookings", f"--user exports every table, so it cannot be combined with --as {kind}. Omit --as."
        )
        print(json.dumps(workspace.export(user=user), indent=1))
        return
    with terminal.display_progress(has_streamed_output=True) as progress, terminal.open_csv_output() as output:
        workspace.export_csv(output, kind, progress)


@app.command("feedback")
def record_feedback(
    context: typer.Context,
    user: Annotated[str, Argument(help="A user id, or a name that matches one user.")],
    destination: Annotated[str, Argument(help="A destination id or name.")],
    is_interested: Annotated[bool, Option("--yes", help="Record the user's interest in the destination.")] = False,
    is_refused: Annotated[bool, Option("--no", help="Exclude the destination from the user's lists.")] = False,
    is_cleared: Annotated[bool, Option("--clear", help="Delete the recorded feedback.")] = False,
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Record a user's feedback on a destination, with immediate effect."""
    from travelrec.cli import terminal

    flag_count = is_interested + is_refused + is_cleared
    require(flag_count == 1, f"Exactly one of --yes, --no and --clear is required, got {flag_count}.")
    workspace = open_workspace(context, home, neo4j)
    terminal.print_stderr(
        workspace.feedback(user, destination, "yes" if is_interested else "no" if is_refused else "clear")
    )

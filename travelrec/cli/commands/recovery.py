"""The commands that list, revert, back up, restore and erase stored data: changes, undo, backup, restore and forget."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from travelrec.cli.app import HomeOption, Neo4jOption, app, open_workspace
from travelrec.cli.options import FormatOption


@app.command("changes")
def list_changes(
    context: typer.Context, output_format: FormatOption = "table", home: HomeOption = None, neo4j: Neo4jOption = None
) -> None:
    """List the recent changes, each with an id for undo."""
    from travelrec.cli import views

    changes = open_workspace(context, home, neo4j).changes()
    if output_format == "table":
        views.print_changes(changes)
    else:
        views.write_rows(output_format, [changes])


@app.command("undo")
def undo_change(
    context: typer.Context,
    change: Annotated[
        str | None, Argument(help="A change id from `travelrec changes`. [default: the last load]")
    ] = None,
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Revert one change, and keep all later changes."""
    from travelrec.cli import terminal

    with terminal.display_progress() as progress:
        message = open_workspace(context, home, neo4j).undo(change, progress)
    terminal.print_stderr(message)


@app.command("backup")
def create_backup(
    context: typer.Context,
    file: Annotated[Path, Argument(help="The output file. An existing backup is overwritten.")],
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Save the store and the models in one file, even while the server is running."""
    from travelrec.cli import terminal

    with terminal.display_progress() as progress:
        message = open_workspace(context, home, neo4j).backup(file, progress)
    terminal.print_stderr(message)


@app.command("restore")
def restore_backup(
    context: typer.Context,
    file: Annotated[Path, Argument(help="A file written by the backup command.")],
    is_confirmed: Annotated[bool, Option("--yes", help="Confirm that the backup replaces the stored data.")] = False,
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Restore a backup into this workspace, with either SQLite or Neo4j."""
    from travelrec.cli import terminal

    with terminal.display_progress() as progress:
        message = open_workspace(context, home, neo4j).restore(file, is_confirmed, progress)
    terminal.print_stderr(message)


@app.command("forget")
def erase_user(
    context: typer.Context,
    user: Annotated[str, Argument(help="A user id, or a name that matches one user.")],
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Erase a user permanently, and exclude the user from later loads."""
    from travelrec.cli import terminal

    with terminal.display_progress() as progress:
        user_id = open_workspace(context, home, neo4j).forget(user, progress)
    terminal.print_stderr(
        f"Forgot {user_id}. To also remove the user's bookings from the model's aggregates, run: travelrec train"
    )

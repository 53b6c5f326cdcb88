"""The Typer application, and the options that select a workspace, which all commands share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from travelrec import Workspace

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

HomeOption = Annotated[
    str | None,
    typer.Option("--home", metavar="DIR", help="The workspace directory. [default: TRAVELREC_HOME, or ./.travelrec]"),
]
Neo4jOption = Annotated[
    str | None,
    typer.Option(
        "--neo4j", metavar="URI", help="A Neo4j URI, or 'sqlite'. [default: TRAVELREC_NEO4J_URI, or the last store]"
    ),
]
KOption = Annotated[int, typer.Option("-k", help="The number of items per list.")]


@app.callback()
def store_global_options(context: typer.Context, home: HomeOption = None, neo4j: Neo4jOption = None) -> None:
    """Travel recommendations from a table or a Neo4j graph of bookings. Try: travelrec demo"""
    context.obj = home, neo4j  # The options that precede the command name.


def resolve_workspace_options(
    context: typer.Context, home: str | None, neo4j: str | None
) -> tuple[str | None, str | None]:
    """Return the command's `home` and `neo4j`, each defaulting to the global option stored in `context`."""
    return home or context.obj[0], neo4j or context.obj[1]


def open_workspace(context: typer.Context, home: str | None, neo4j: str | None) -> Workspace:
    """Open the workspace that `home` and `neo4j` select, and print its store's name. `context` closes the workspace."""
    from travelrec import Workspace
    from travelrec.cli.terminal import print_stderr

    workspace = context.with_resource(Workspace(*resolve_workspace_options(context, home, neo4j)))
    print_stderr(f"Store: {workspace.get_store_name()}")
    return workspace

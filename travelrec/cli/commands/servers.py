"""The commands that start a server: dashboard, serve and demo."""

from typing import Annotated

import typer
from typer import Option

from travelrec.cli.app import HomeOption, Neo4jOption, app, resolve_workspace_options

DEMO_HOME = ".travelrec-demo"
PortOption = Annotated[int, Option(min=1, max=65535, help="The dashboard's port on 127.0.0.1.")]


@app.command("dashboard")
def run_dashboard(
    context: typer.Context,
    port: PortOption = 8501,
    address: Annotated[
        str, Option(hidden=True, help="The bind address, for a container whose port is published on 127.0.0.1.")
    ] = "127.0.0.1",
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Open the dashboard."""
    from travelrec import Workspace
    from travelrec.dashboard.launch import launch_dashboard

    launch_dashboard(Workspace(*resolve_workspace_options(context, home, neo4j)), port, address)


@app.command("serve")
def run_http_server(
    context: typer.Context,
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    host: Annotated[
        str, Option(help="The bind address. A non-loopback address requires TRAVELREC_TOKEN.")
    ] = "127.0.0.1",
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Serve recommendations, and accept bookings and feedback, over HTTP."""
    from travelrec import Workspace

    context.with_resource(Workspace(*resolve_workspace_options(context, home, neo4j))).serve(port, host)


@app.command("demo")
def run_demo(
    context: typer.Context,
    is_dashboard_disabled: Annotated[
        bool, Option("--no-dashboard", help="Exit after printing the example recommendations.")
    ] = False,
    port: PortOption = 8501,
    home: Annotated[
        str | None,
        Option(metavar="DIR", help=f"A new directory, or an existing demo workspace. [default: {DEMO_HOME}]"),
    ] = None,
    neo4j: Annotated[
        str | None, Option(metavar="URI", help="A Neo4j database without travelrec data. [default: SQLite]")
    ] = None,
) -> None:
    """Run travelrec on generated bookings, in a separate workspace."""
    from travelrec import Workspace
    from travelrec.cli import terminal
    from travelrec.cli.commands.recommendations import print_lists_with_history

    # TRAVELREC_HOME and TRAVELREC_NEO4J_URI are ignored, because they refer to the user's own data.
    home, neo4j = resolve_workspace_options(context, home, neo4j)
    workspace = context.with_resource(Workspace(home or DEMO_HOME, neo4j or "sqlite"))
    terminal.print_stderr(f"Store: {workspace.get_store_name()}")
    terminal.print_stderr("The demo's bookings are generated: the cities are real, the people are not.")
    with terminal.display_progress() as progress:
        terminal.print_stderr(workspace.load_demo(progress).format_summary())
        workspace.train(progress=progress)
        if not is_dashboard_disabled:
            workspace.evaluate(progress=progress)
    example_user_id = workspace.queries.find_first_user() or ""
    print_lists_with_history(workspace, example_user_id, workspace.recommend(example_user_id))
    if not is_dashboard_disabled:
        from travelrec.dashboard.launch import launch_dashboard

        launch_dashboard(workspace, port)

"""The commands that compute recommendations: recommend, explain, audience, similar and publish."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from travelrec.cli.app import HomeOption, KOption, Neo4jOption, app, open_workspace
from travelrec.cli.list_notes import ListNotes
from travelrec.cli.options import FormatOption, add_list_options, has_date_or_filter
from travelrec.errors import require
from travelrec.options import Options, parse_assignments

if TYPE_CHECKING:
    import pandas as pd

    from travelrec import ListResult, Workspace

MaxShareOption = Annotated[
    float | None, Option(help="The maximum fraction of the lists that may contain any one destination.")
]


@app.command("recommend")
@add_list_options()
def recommend_items(
    context: typer.Context,
    user: Annotated[str | None, Argument(help="A user id or name.")] = None,
    is_all_users: Annotated[bool, Option("--all", help="Select all users, including users without bookings.")] = False,
    requests_path: Annotated[
        Path | None,
        Option(
            "--requests",
            metavar="FILE",
            help="Compute one list per row of FILE, which has the columns user_id and when.",
        ),
    ] = None,
    visited_destinations: Annotated[
        list[str] | None, Option("--been-to", metavar="PLACE", help="A destination that the ad hoc user has visited.")
    ] = None,
    attribute_assignments: Annotated[
        list[str] | None,
        Option("--attribute", metavar="NAME=VALUE", help="An attribute of the ad hoc user, such as age=35."),
    ] = None,
    k: KOption = 10,
    max_share: MaxShareOption = None,
    output_format: FormatOption = "table",
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
    *,
    options: Options,
) -> None:
    """Print recommendations for one user, all users or an ad hoc user."""
    from travelrec.cli import terminal, views

    selector_count = sum(
        (user is not None, is_all_users, requests_path is not None, bool(visited_destinations or attribute_assignments))
    )
    require(
        selector_count == 1 or (not selector_count and has_date_or_filter(options)),
        f"Exactly one of USER, --all, --requests and --been-to/--attribute is required, got {selector_count}. "
        "All may be omitted if --when, --tag or another filter is set.",
    )
    options["max_share"] = max_share
    workspace = open_workspace(context, home, neo4j)
    _print_model_warnings(workspace)
    with terminal.display_progress(has_streamed_output=True) as progress:
        if is_all_users:
            results = workspace.lists.recommend_all(k, progress, **options)
        elif requests_path:
            results = workspace.lists.recommend_each(requests_path, k, **options)
        elif user is None:
            attributes = parse_assignments(attribute_assignments, "--attribute")
            results = iter([workspace.lists.recommend_for(visited_destinations or (), attributes, k, **options)])
        else:
            results = iter([workspace.lists.recommend(user, k, **options)])
        chunks = _iterate_tables(results)
        if output_format != "table":
            views.write_rows(output_format, chunks)
        elif user is not None:
            (lists,) = chunks
            print_lists_with_history(workspace, user, lists)
        else:
            for chunk in chunks:
                for user_id, user_list in _split_lists(chunk) if len(chunk) else [("", chunk)]:
                    views.print_user_heading(user_id, next(iter(user_list["user_name"]), None))
                    views.print_recommendations(user_list)


@app.command("explain")
@add_list_options("when")
def explain_score(
    context: typer.Context,
    user: Annotated[str, Argument(help="A user id, or a name that matches one user.")],
    destination: Annotated[str, Argument(help="A destination id or name.")],
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
    *,
    options: Options,
) -> None:
    """Show each signal's contribution to a destination's score, and the strongest graph paths to the destination."""
    from travelrec.cli import views

    views.print_explanation(open_workspace(context, home, neo4j).explain(user, destination, **options))


@app.command("audience")
@add_list_options()
def rank_audience(
    context: typer.Context,
    destination: Annotated[str, Argument(help="A destination id or name. The destination may have no bookings.")],
    user_count: Annotated[int, Option("-n", help="The number of users.")] = 100,
    is_consent_ignored: Annotated[
        bool, Option("--ignore-consent", help="Include users without contact consent.")
    ] = False,
    output_format: FormatOption = "table",
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
    *,
    options: Options,
) -> None:
    """Rank the users to contact about a destination."""
    from travelrec.cli import views

    workspace = open_workspace(context, home, neo4j)
    _print_model_warnings(workspace)
    options["ignore_consent"] = is_consent_ignored
    (users,) = _iterate_tables([workspace.lists.rank_audience(destination, user_count, **options)])
    if output_format == "table":
        views.print_audience(users)
    else:
        views.write_rows(output_format, [users])


@app.command("similar")
def find_similar_destinations(
    context: typer.Context,
    destination: Annotated[str, Argument(help="A destination id or name.")],
    k: KOption = 10,
    output_format: FormatOption = "table",
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Show the destinations that are most similar to DESTINATION."""
    from travelrec.cli import views

    destinations = open_workspace(context, home, neo4j).similar(destination, k)
    if output_format == "table":
        views.print_similar_destinations(destinations)
    else:
        views.write_rows(output_format, [destinations])


@app.command("publish")
@add_list_options()
def publish_lists(
    context: typer.Context,
    k: KOption = 10,
    max_share: MaxShareOption = None,
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
    *,
    options: Options,
) -> None:
    """Write every user's list to the store, replacing the previously published lists."""
    from travelrec.cli import terminal

    workspace = open_workspace(context, home, neo4j)
    _print_model_warnings(workspace)
    options["max_share"] = max_share
    notes = ListNotes()
    with terminal.display_progress() as progress:
        row_count = workspace.lists.publish(k, progress, notes.add, **options)
    notes.print_messages()
    terminal.print_stderr(f"Published {row_count:,} recommendations.")


def _iterate_tables(results: Iterable[ListResult]) -> Iterator[pd.DataFrame]:
    """Yield the table of each of `results`, and then print a summary of their diagnostics."""
    notes = ListNotes()
    for result in results:
        notes.add(result)
        yield result.table
    notes.print_messages()


def _split_lists(lists: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Split `lists` into (user id, list) pairs. A user may have several lists, for different dates."""
    return [(user_list["user_id"].iloc[0], user_list) for _, user_list in lists.groupby((lists["rank"] == 1).cumsum())]


def print_lists_with_history(workspace: Workspace, user: str, lists: pd.DataFrame) -> None:
    """Print the history and the rows of `lists` of each stored user who matches the id or name `user`."""
    from travelrec.cli import views

    history = workspace.history(user)
    for user_row in workspace.users(user).itertuples():
        views.print_user_heading(user_row.user_id, user_row.user_name)
        views.print_history(history[history["user_id"] == user_row.user_id])
        views.print_recommendations(lists[lists["user_id"] == user_row.user_id])


def _print_model_warnings(workspace: Workspace) -> None:
    """Print the training notes of the active model of `workspace`, and a warning if the model is stale."""
    from travelrec.cli.terminal import print_stderr

    print_stderr(*workspace.model().notes)
    if workspace.model_is_stale():
        print_stderr(
            "The model is stale: the store changed after training. Histories are current. To retrain: travelrec train"
        )

"""The commands that train, evaluate and select models: train, evaluate and models."""

import json
import os
import time
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from travelrec.cli.app import HomeOption, KOption, Neo4jOption, app, open_workspace
from travelrec.cli.options import add_list_options
from travelrec.options import Options
from travelrec.progress import ignore_progress
from travelrec.settings import Recipe, Settings


@app.command("train")
def train_model(
    context: typer.Context,
    is_metadata_disabled: Annotated[
        bool, Option("--no-metadata", help="Train on ids only, without metadata features.")
    ] = False,
    is_ranker_disabled: Annotated[
        bool, Option("--no-ranker", help="Rank by LightGCN's scores, without the ranker.")
    ] = False,
    recipe: Annotated[Recipe, Option(help="'paper' is BPR as published, with no ranker.")] = "fast",
    dim: Annotated[int, Option(help="The embedding dimension.")] = Settings.dim,
    layers: Annotated[
        int | None, Option(help="The number of propagation layers. [default: 2, or 3 for the paper's recipe]")
    ] = None,
    epochs: Annotated[int | None, Option(help="The number of epochs. [default: depends on the data size]")] = None,
    seed: int = Settings.seed,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = Settings.device,
    blocks: Annotated[int | None, Option(help="The number of user blocks. [default: depends on the data size]")] = None,
    currency: Annotated[
        str | None,
        Option(help="The currency of prices. Saved for later trainings. [default: the most frequent currency]"),
    ] = None,
    as_of: Annotated[
        str | None,
        Option(
            metavar="DATE", help="The reference date. [default: the current date, or the end of the data if earlier]"
        ),
    ] = None,
    rates_path: Annotated[
        Path | None,
        Option(
            "--rates", metavar="FILE", help="A table with the columns currency and rate. Saved for later trainings."
        ),
    ] = None,
    is_confirmed: Annotated[
        bool,
        Option(
            "--yes", help="Confirm training on fewer than half of the active model's bookings, or on a changed store."
        ),
    ] = False,
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """Train a model on all stored data."""
    from travelrec.cli import terminal

    start_time, exchange_rates = time.monotonic(), {}
    if rates_path:
        from travelrec.ingest import read_rates

        exchange_rates = read_rates(rates_path)
    settings = Settings(
        metadata=not is_metadata_disabled,
        ranker=not is_ranker_disabled,
        recipe=recipe,
        dim=dim,
        layers=layers,
        epochs=epochs,
        seed=seed,
        device=device,
        blocks=blocks,
        currency=currency and currency.upper(),
        rates=exchange_rates,
        as_of=as_of,
    )
    workspace = open_workspace(context, home, neo4j)
    with terminal.display_progress() as progress:
        facts = workspace.train(
            settings, progress if os.environ.get("LOCAL_RANK", "0") == "0" else ignore_progress, is_confirmed
        )
    terminal.print_stderr(*facts.notes, f"Trained in {time.monotonic() - start_time:.1f} s.")


@app.command("evaluate")
@add_list_options("level")
def evaluate_model(
    context: typer.Context,
    k: KOption = 10,
    is_live: Annotated[
        bool, Option("--live", help="Evaluate the active model on the bookings loaded after its training.")
    ] = False,
    output_format: Annotated[Literal["table", "json"], Option("--format")] = "table",
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
    *,
    options: Options,
) -> None:
    """Compare the model with the popularity baseline on held-out bookings."""
    from travelrec.cli import terminal, views

    with terminal.display_progress() as progress:
        evaluation = open_workspace(context, home, neo4j).evaluate(options["level"], k, progress, is_live)
    if output_format == "json":
        print(json.dumps(evaluation.to_dict()))
    else:
        views.print_evaluation(evaluation)


@app.command("models")
def list_models(
    context: typer.Context,
    model_name: Annotated[
        str | None, Option("--use", metavar="NAME", help="Activate the model whose name contains NAME.")
    ] = None,
    home: HomeOption = None,
    neo4j: Neo4jOption = None,
) -> None:
    """List the last three models, or activate one of them."""
    from travelrec.cli import views

    views.print_models(open_workspace(context, home, neo4j).models(model_name))

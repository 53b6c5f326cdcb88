"""Prints results as tables, CSV or JSON."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from travelrec import Evaluation, Explanation, Settings
from travelrec.cli.terminal import open_csv_output, print_stdout, print_table
from travelrec.text import format_count, format_place_label, to_csv

MAX_HISTORY_ROWS = 10  # The number of latest bookings that `print_history` prints.


def _write_csv(chunks: Iterable[pd.DataFrame]) -> None:
    """Write `chunks` to standard output as one CSV table."""
    is_first_chunk = True
    with open_csv_output() as output:
        for chunk in chunks:
            output.write(to_csv(chunk, header=is_first_chunk).encode())
            is_first_chunk = False
        if is_first_chunk:
            output.write(to_csv(pd.DataFrame(columns=[])).encode())


def _write_json(chunks: Iterable[pd.DataFrame]) -> None:
    """Write the rows of `chunks` to standard output as one JSON array."""
    separator = "["
    for chunk in filter(len, chunks):
        print(separator + chunk.to_json(orient="records")[1:-1], end="")
        separator = ",\n"
    print("[]" if separator == "[" else "]")


def write_rows(output_format: str, chunks: Iterable[pd.DataFrame]) -> None:
    """Stream `chunks` to standard output in `output_format`, which is "csv" or "json"."""
    if output_format == "csv":
        _write_csv(chunks)
    else:
        _write_json(chunks)


def print_changes(changes: pd.DataFrame) -> None:
    rows = [
        [
            str(row.id),
            _to_text(row.time)[:19].replace("T", " "),
            row.kind,
            _to_text(row.user_id),
            _to_text(row.description),
            "undone" * row.is_undone,
        ]
        for row in _iterate_rows(changes)
    ]
    if rows:
        print_table(["Id", "Time (UTC)", "Kind", "User", "Change", ""], rows, right_aligned_columns=["Id"])
    else:
        print_stdout("There are no changes.")


def print_history(bookings: pd.DataFrame) -> None:
    rows = [
        [
            " to ".join(f"{day:%Y-%m-%d}" for day in (row.start_date, row.end_date) if pd.notna(day)),
            _format_destination(row),
            _to_text(row.accommodation),
            _to_text(row.transport),
            "cancelled" if row.cancelled else "interest" if row.interest else "",
        ]
        for row in _iterate_rows(bookings.tail(MAX_HISTORY_ROWS))
    ]
    title = f"History: {format_count(len(bookings), 'booking')}"
    print_stdout(f"{title}, the last {MAX_HISTORY_ROWS} shown" if len(bookings) > MAX_HISTORY_ROWS else title)
    if rows:
        print_table(["Dates", "Destination", "Accommodation", "Transport", "Status"], rows)


def print_recommendations(lists: pd.DataFrame) -> None:
    if lists.empty:
        print_stdout("There is nothing to recommend.", "")
        return
    rows = [
        [str(row.rank), _format_destination(row), _format_trip(row), _format_confidence(row), _to_text(row.reason)]
        for row in _iterate_rows(lists)
    ]
    print_table(["#", "Recommended", "Trip", "Chance", "Reason"], rows, right_aligned_columns=["#", "Chance"])


def print_audience(users: pd.DataFrame) -> None:
    rows = [
        [
            str(row.rank),
            " ".join(filter(None, [row.user_id, _to_text(row.user_name)])),
            _format_trip(row),
            _format_confidence(row),
            _to_text(row.reason),
        ]
        for row in _iterate_rows(users)
    ]
    print_table(["#", "User", "Trip", "Chance", "Reason"], rows, right_aligned_columns=["#", "Chance"])


def print_similar_destinations(destinations: pd.DataFrame) -> None:
    rows = [
        [str(row.rank), _format_destination(row), f"{row.likeness:.2f}", row.reason]
        for row in _iterate_rows(destinations)
    ]
    print_table(["#", "Place", "Likeness", "Reason"], rows, right_aligned_columns=["#", "Likeness"])


def print_models(models: pd.DataFrame) -> None:
    def format_training_data(model: Any) -> str:
        size = (
            ""
            if pd.isna(model.users)
            else f"{format_count(model.bookings, 'booking')} of {format_count(model.users, 'user')}"
        )
        return ", ".join(filter(None, [size, "changed since" if model.is_stale else "current"]))

    def format_settings(model: Any) -> str:
        defaults = vars(Settings())
        return ", ".join(f"{name}={value}" for name, value in vars(model.settings).items() if value != defaults[name])

    def format_validation(model: Any) -> str:
        return f"{model.hit_rate:.1%} of {model.validated_on:,} in the first ten" if model.validated_on else "none"

    rows = [
        [
            model.name,
            "in use" if model.in_use else "",
            format_training_data(model),
            format_settings(model) or "defaults",
            format_validation(model),
        ]
        for model in _iterate_rows(models)
    ]
    print_table(["Name", "", "Data", "Settings", "Validation"], rows)


def print_user_heading(user_id: object, user_name: object) -> None:
    print_stdout(f"{user_name} ({user_id})" if isinstance(user_name, str) else str(user_id))


def print_explanation(result: Explanation) -> None:
    title = f"{result.destination}: score {result.score:.2f}"
    print_stdout(f"{title}, already visited" if result.visited else title, result.reason, "")
    rows = [
        [row.signal, f"{row.contribution:+.2f}", f"{row.share:.0%}" if row.share > 0 else ""]
        for row in _iterate_rows(result.signals)
    ]
    print_table(["Signal", "Lift", "Share"], rows, right_aligned_columns=["Lift", "Share"])
    paths = [
        [f"you → {row.via} → {row.through} → {result.destination}", f"{row.effect:+.2f}"]
        for row in _iterate_rows(result.paths)
    ]
    if paths:
        print_table(["Strongest paths", "Lift"], paths, right_aligned_columns=["Lift"])


def print_evaluation(result: Evaluation) -> None:
    def format_interval(estimate: dict) -> str:
        return f"{estimate['value']:.3f} ({estimate['low']:.3f}–{estimate['high']:.3f})"

    print_stdout(f"{result.method} In brackets are 95% intervals.", "")
    if result.models:
        titles = [f"{title}@{result.k}" for title in Evaluation.METRIC_TITLES.values()]
        print_table(
            ["Model", *titles],
            (
                [name, *(format_interval(metrics[metric]) for metric in Evaluation.METRIC_TITLES)]
                for name, metrics in result.models.items()
            ),
        )
        cells_by_group: dict[tuple, dict[str, str]] = {}
        for row in result.by_history:
            cells_by_group.setdefault((row["bookings"], f"{row['users']:,}"), {})[row["model"]] = format_interval(row)
        compared_models = list(
            dict.fromkeys(name for name in ("popularity", "LightGCN", result.model) if name in result.models)
        )
        print_stdout(f"NDCG@{result.k} by length of history")
        print_table(
            ["Bookings", "Users", *compared_models],
            ([*group, *map(cells.__getitem__, compared_models)] for group, cells in cells_by_group.items()),
        )
    for task in result.dated:
        print_stdout(f"NDCG@{result.k} given the date, on {task['task']}: {format_count(task['bookings'], 'booking')}")
        print_table(list(task["ndcg"]), [list(map(format_interval, task["ndcg"].values()))])
    if result.calibration:
        print_stdout("Confidence, by fifths: how often a recommendation was the next new choice")
        rows = [
            [f"{row['predicted']:.2%}", f"{row['value']:.2%} ({row['low']:.2%}–{row['high']:.2%})"]
            for row in result.calibration
        ]
        print_table(["Predicted", "Observed"], rows)
    print_stdout(*result.causes, f"Verdict: {result.verdict}. {result.sentence}")


def _iterate_rows(frame: pd.DataFrame) -> Iterator[Any]:
    """Return the rows of `frame` as named tuples, whose field types are not known statically."""
    return iter(frame.itertuples())


def _to_text(value: object) -> str:
    """Return `value` if it is a string, and an empty string for a missing value."""
    return value if isinstance(value, str) else ""


def _format_trip(row: Any) -> str:
    nights = "" if pd.isna(row.nights) else format_count(row.nights, "night")
    price = "" if pd.isna(row.price) else f"{row.price:,.10g} {_to_text(row.currency)}".rstrip()
    fields = (row.accommodation, row.transport, row.start_date, nights, price, row.product_id)
    return ", ".join(filter(None, map(_to_text, fields)))


def _format_confidence(row: Any) -> str:
    return "" if pd.isna(row.confidence) else f"{row.confidence:.1%}"


def _format_destination(row: Any) -> str:
    return format_place_label(_to_text(row.destination) or row.destination_id, _to_text(row.country))

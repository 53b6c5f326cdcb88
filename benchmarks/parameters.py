"""Command-line parameters that several benchmarks share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DataDirectoryArgument = Annotated[Path, Argument(metavar="DATA_DIR")]
BookingCountOption = Annotated[int, Option("--bookings")]
Neo4jOption = Annotated[bool, Option("--neo4j/--no-neo4j")]

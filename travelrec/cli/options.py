"""Generates the command-line options of recommendation lists, which `recommend`, `audience` and `publish` share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Option

from travelrec.options import OPTION_SPECS, Filters, Options, OptionSpec, build_options

FormatOption = Annotated[Literal["table", "csv", "json"], Option("--format")]


def _build_parameter(spec: OptionSpec) -> inspect.Parameter:
    """Return the annotated parameter from which Typer creates the option for `spec`."""
    help_text = f"{spec.help} Repeatable." if spec.is_repeatable else spec.help
    annotation: Any = Annotated[
        list[spec.value_type] if spec.is_repeatable else spec.value_type,  # type: ignore[name-defined]
        Option(f"--{spec.dashed_name}", metavar=spec.metavar, help=help_text),
    ]
    default = None if spec.is_repeatable else spec.default
    return inspect.Parameter(spec.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def add_list_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds the list options `names` (default: all) to a command.

    The command receives their values in its parameter `options`.
    """
    shared_parameters = {name: _build_parameter(OPTION_SPECS[name]) for name in names or OPTION_SPECS}

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        command_parameters = dict(inspect.signature(command, eval_str=True).parameters)
        del command_parameters["options"]
        parameters = command_parameters | shared_parameters

        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            options = build_options({name: arguments.pop(name) for name in shared_parameters})
            command(**arguments, options=options)

        run_command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        run_command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
        return run_command

    return decorate_command


def has_date_or_filter(options: Options) -> bool:
    return options["when"] is not None or options["filters"] != Filters()

"""The arguments that commands share, and flags made from Python's parameters."""

import inspect
import re
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, TypeVar, get_args, get_origin

import typer

from stablevec.keywords import keywords_of

Command = TypeVar("Command", bound=Callable[..., None])


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


SpaceName = Annotated[str, typer.Argument(metavar="SPACE", help="Name of the space.")]
EVENT_FORMATS = "Parquet, CSV or JSON, or plain text: files, folders, globs."
Files = Annotated[list[str], typer.Argument(metavar="FILES", help=EVENT_FORMATS)]
OptionalFiles = Annotated[list[str] | None, typer.Argument(metavar="FILES", help=EVENT_FORMATS)]
Every = Annotated[
    str | None,
    typer.Option(metavar="STEP", help="Replay a range of dates, such as 1mo or 7d apart."),
]
AsOf = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Use the snapshot that is served then; by default now."),
]
PoolingName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this pooling; by default the usual one.")
]
StorePath = Annotated[
    str, typer.Option("--store", envvar="STABLEVEC_STORE", metavar="PATH", help="The store.")
]
Output = Annotated[Format, typer.Option("--format", help="How to print the result.")]


def command_name(function: str) -> str:
    """The command for a Python call, such as pool-at for `pool_at`."""
    return function.removesuffix("_vectors").replace("_", "-")


def in_flags(message: object) -> str:
    """A message with Python's `page_column` and `train()` as --page-column and `stablevec train`.

    What stands in double quotes is the users' own text, and stays.
    """

    def spelled(found: re.Match[str]) -> str:
        name, call, value = found.groups("")
        if call:
            return f"`stablevec {command_name(name)}`"
        value = "" if value == "True" else value.strip("'\"")
        flag = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
        return f"{flag} {value}".rstrip() if name else found[0]

    return re.sub(r'"[^"\n]*"|`([a-z_]+)(?:(\(\))|=([^`]+))?`', spelled, str(message))


def with_options(command: Command) -> Command:
    """Give a command a flag for each of its `**options`. One that is not given arrives as None."""
    signature = inspect.signature(command)
    parameters = list(signature.parameters.values())[:-1]
    for name, (kind, description) in keywords_of(command).items():
        choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else None
        metavar = "TIME" if datetime in get_args(kind) else choices
        option = typer.Option(in_flags(f"`{name}`"), metavar=metavar, help=in_flags(description))
        annotation = Annotated[(kind if kind in (int, float, bool) else str) | None, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
        )
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command

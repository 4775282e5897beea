"""The arguments that commands share, and flags made from the option models."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Literal, TypeVar, get_args, get_origin

import typer

from stablevec.options import Options, flag
from stablevec.presets import STOP_WORDS

Command = TypeVar("Command", bound=Callable[..., None])


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


SpaceName = Annotated[str, typer.Argument(metavar="SPACE", help="Name of the space.")]
Page = Annotated[str, typer.Argument(metavar="PAGE", help="Name of the page.")]
EVENT_FORMATS = "Parquet, CSV or JSON, or plain text: files, folders, globs."
VECTOR_FORMATS = "Parquet, CSV, JSON, word2vec, GloVe, or a Spark ML model's folder."
Files = Annotated[list[str], typer.Argument(metavar="FILES", help=EVENT_FORMATS)]
OptionalFiles = Annotated[list[str] | None, typer.Argument(metavar="FILES", help=EVENT_FORMATS)]
Vectors = Annotated[
    str | None, typer.Option(metavar="FILE", help=f"Mirror from this model. {VECTOR_FORMATS}")
]
Every = Annotated[
    str | None,
    typer.Option(metavar="STEP", help="Replay a range of dates, such as 1mo or 7d apart."),
]
StorePath = Annotated[
    str, typer.Option("--store", envvar="STABLEVEC_STORE", metavar="PATH", help="The store.")
]
Output = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="Start of the window.")]
Until = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="End of the window; by default just after the last event."),
]
Text = Annotated[
    bool, typer.Option("--text", help="Make a space of words: the input is documents.")
]
AllowPartial = Annotated[
    bool, typer.Option("--allow-partial", help="Accept input that covers only part of the window.")
]


def with_options(
    *groups: type[Options],
    remembered: tuple[type[Options], ...] = (),
    without: tuple[str, ...] = (),
) -> Callable[[Command], Command]:
    """Give a command's `**options` a flag for each field. One that is not given arrives as None.

    The defaults of the `remembered` groups come from the space.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = list(signature.parameters.values())[:-1]
        for group in (*groups, *remembered):
            for name, field in group.options().items():
                if name in without:
                    continue
                kind = field.annotation if field.annotation in (int, float, bool) else str
                literals = (field.annotation, *get_args(field.annotation))
                choices = [c for t in literals if get_origin(t) is Literal for c in get_args(t)]
                shown = "the space's" if group in remembered else field.default
                default = (
                    ""
                    if shown in (None, "", STOP_WORDS) or kind is bool
                    else f"  [default: {shown}]"
                )
                option = typer.Option(
                    flag(name),
                    metavar="|".join(choices) or None,
                    help=f"{field.description}{default}",
                )
                parameters.append(
                    inspect.Parameter(
                        name,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=None,
                        annotation=Annotated[kind | None, option],
                    )
                )
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return decorate

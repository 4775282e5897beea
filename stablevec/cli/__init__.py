"""Thin commands over the Python interface. Each imports what it needs only when it runs."""

import os
import sys
from typing import Annotated

import typer

from stablevec import __version__
from stablevec.cli import reading, scoring, setup, upkeep, writing
from stablevec.cli.arguments import in_flags
from stablevec.cli.output import printable
from stablevec.errors import GateError, StablevecError

app = typer.Typer(
    help="Versioned vector spaces for Feast: add new pages, never move an old one.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(setup.demo, setup.init),
    *(writing.train, writing.import_vectors, writing.refresh, writing.pool),
    *(reading.sql, reading.audit, reading.log, reading.similar, reading.explain),
    *(reading.export, reading.report, reading.plot, scoring.drift),
    *(upkeep.revert, upkeep.forget, upkeep.prune, upkeep.drop, upkeep.migrate),
):
    app.command(command.__name__.partition("_")[0])(command)
app.add_typer(scoring.evaluate, name="evaluate")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stablevec {__version__}")
        raise typer.Exit


@app.callback()
def _version(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="stablevec")
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (StablevecError, OSError) as error:
        print("Error:", *map(printable, in_flags(error).split("\n")), file=sys.stderr)
        sys.exit(1 if isinstance(error, GateError) else 2)

"""Thin commands over the Python interface. Each imports what it needs only when it runs."""

import io
import json
import os
import sys
import traceback
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from stablevec import __version__
from stablevec.cli import (
    clients,
    explaining,
    reading,
    scoring,
    setup,
    training_sets,
    upkeep,
    writing,
)
from stablevec.cli.arguments import command_name, in_flags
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
    training_sets.pool_at,
    *(reading.sql, reading.audit, reading.status, reading.log, reading.similar),
    *(clients.lookalikes, clients.segments, explaining.explain),
    *(reading.export, reading.report, reading.plot, scoring.drift),
    *(upkeep.revert, upkeep.forget, upkeep.prune, upkeep.drop, upkeep.migrate),
):
    app.command(command_name(command.__name__))(command)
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, no name is lost
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    as_json = "--format=json" in sys.argv or ("--format", "json") in pairwise(sys.argv)
    try:
        # Typer itself reports a wrong command line, but not as JSON.
        sys.exit(app(prog_name="stablevec", standalone_mode=not as_json) or 0)
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        kind, message = _explained(error)
        if as_json:
            print(json.dumps({"kind": kind, "message": message}), file=sys.stderr)
        else:
            print("Error:", *map(printable, message.split("\n")), file=sys.stderr)
        sys.exit(1 if isinstance(error, GateError) else 2)


def _explained(error: Exception) -> tuple[str, str]:
    """An error's kind and message. That of an unforeseen one may quote data, so it is not shown."""
    if isinstance(error, StablevecError):
        return error.kind, in_flags(error)
    if isinstance(error, OSError | MemoryError):
        return "system", in_flags(error) or "Out of memory. Lower --memory-limit."
    if hasattr(error, "format_message"):
        return "usage", error.format_message()
    if isinstance(error, typer.Abort):
        return "usage", "Aborted."
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return "internal", f"{type(error).__name__} in {where}. The same call in Python shows more."

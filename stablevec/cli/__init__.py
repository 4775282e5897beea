"""Thin commands over the Python interface. Each imports what it needs only when it runs."""

import os
import sys

import typer

from stablevec.cli import reading, setup, writing
from stablevec.errors import StablevecError

app = typer.Typer(
    help="Versioned vector spaces for Feast: add new pages, never move an old one.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(setup.demo, setup.init),
    *(writing.train, writing.refresh, writing.pool),
    *(reading.sql, reading.audit, reading.log, reading.similar, reading.explain),
):
    app.command()(command)


class _WithoutPandas:
    """Arrow imports pandas, if it can, at its first conversion: half a second for nothing."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def main() -> None:
    if "pandas" not in sys.modules and sys.argv[1:2] != ["demo"]:
        sys.meta_path.insert(0, _WithoutPandas())
    try:
        app(prog_name="stablevec")
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (StablevecError, OSError) as error:
        from stablevec.cli.output import printable

        print("Error:", *map(printable, str(error).split("\n")), file=sys.stderr)
        sys.exit(2)

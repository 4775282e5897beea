"""Thin commands over the Python interface. Each imports what it needs only when it runs."""

import gc
import os
import sys
from importlib.machinery import ModuleSpec

import typer

from stablevec.cli import reading, scoring, setup, upkeep, writing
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
    *(upkeep.revert, upkeep.forget, upkeep.prune, upkeep.migrate),
):
    app.command(command.__name__.partition("_")[0])(command)
app.add_typer(scoring.evaluate, name="evaluate")


class _WithoutPandas:
    """Arrow imports pandas, if it can, at its first conversion: half a second for nothing."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "pandas" else None  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        raise ModuleNotFoundError(name="pandas")

    exec_module = create_module


def main() -> None:
    # Feast, transformers and Spark do need it.
    needs_pandas = sys.argv[1:2] in (["demo"], ["forget"]) or any(
        each.startswith(("--model", "--engine", "--spark")) for each in sys.argv
    )
    if "pandas" not in sys.modules and not needs_pandas:
        sys.meta_path.insert(0, _WithoutPandas())
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    try:
        app(prog_name="stablevec")
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (StablevecError, OSError) as error:
        from stablevec.cli.output import printable

        print("Error:", *map(printable, str(error).split("\n")), file=sys.stderr)
        sys.exit(1 if isinstance(error, GateError) else 2)
    finally:
        gc.freeze()  # nor is there a need to collect any on the way out

"""The commands that commit: train, import, refresh and pool."""

import sys
from typing import Annotated, Unpack

import typer

import stablevec
from stablevec.cli import output
from stablevec.cli.arguments import (
    Every,
    Files,
    Format,
    OptionalFiles,
    Output,
    SpaceName,
    StorePath,
    in_flags,
    with_options,
)
from stablevec.keywords import (
    VECTOR_FORMATS,
    ImportOptions,
    PoolOptions,
    RefreshOptions,
    TrainOptions,
)


@with_options
def train(
    space: SpaceName,
    files: Files,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Unpack[TrainOptions],
) -> None:
    """Train a new space on events or text: its version 1."""
    output.print_runs(stablevec.Space(store, space).train(files, **options), form)


@with_options
def import_vectors(
    space: SpaceName,
    file: Annotated[str | None, typer.Argument(metavar="FILE", help=VECTOR_FORMATS)] = None,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Unpack[ImportOptions],
) -> None:
    """Make a new space from another tool's vectors. --words may name a space."""
    if (words := str(options.get("words") or "")) in stablevec.Store(store).spaces():
        options["words"] = stablevec.Space(store, words).pages()["page"].to_pylist()
    output.print_runs(stablevec.Space(store, space).import_vectors(file, **options), form)


@with_options
def refresh(
    space: SpaceName,
    files: OptionalFiles = None,
    every: Every = None,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Unpack[RefreshOptions],
) -> None:
    """Append new pages to a space, moving no old one."""
    run = stablevec.Space(store, space).refresh(files or None, every=every, **options)
    if isinstance(run, list) or run.decisions is None:
        output.print_runs(run, form)
        return
    brief = ["page", "origin", "reason", "events", "confidence", "sources"]
    output.print_table(run.decisions.select(brief) if form is Format.table else run.decisions, form)
    print(in_flags(run), file=sys.stdout if form is Format.table else sys.stderr)
    if run.gate_failure:
        raise stablevec.GateError(run.gate_failure)


@with_options
def pool(
    space: SpaceName,
    files: Files,
    every: Every = None,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Unpack[PoolOptions],
) -> None:
    """Pool each client's pages into a snapshot."""
    output.print_runs(stablevec.Space(store, space).pool(files, every=every, **options), form)

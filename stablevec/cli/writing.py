"""The commands that commit: train, import, refresh and pool."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stablevec.cli import output
from stablevec.cli.arguments import (
    VECTOR_FORMATS,
    AllowPartial,
    Every,
    Files,
    Format,
    OptionalFiles,
    Output,
    Since,
    SpaceName,
    StorePath,
    Text,
    Until,
    Vectors,
    with_options,
)
from stablevec.errors import GateError
from stablevec.options import Admission, Cleaning, Placing, Pooling, Reading, Resources, Training

if TYPE_CHECKING:
    from stablevec.space import Space


@with_options(Training, Admission, Reading, Cleaning, Resources)
def train(
    space: SpaceName,
    files: Files,
    since: Since = None,
    until: Until = None,
    text: Text = False,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Any,
) -> None:
    """Train a new space on events or text: its version 1."""
    output.print_runs(
        [_space(store, space).train(files, since=since, until=until, text=text, **options)], form
    )


@with_options(Admission, Reading, Cleaning)
def import_vectors(
    space: SpaceName,
    file: Annotated[str | None, typer.Argument(metavar="FILE", help=VECTOR_FORMATS)] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Hugging Face model, or its folder.")
    ] = None,
    words: Annotated[
        str | None,
        typer.Option(metavar="SPACE|FILE", help="The words for --model: a space's, or one a line."),
    ] = None,
    text: Text = False,
    effective_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it takes effect; by default now.")
    ] = None,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Any,
) -> None:
    """Make a new space from another tool's vectors."""
    from stablevec import Store

    options |= {"model": model, "words": words, "text": text}
    if words in Store(store).spaces():
        options["words"] = Store(store).space(words).pages()["page"].to_pylist()
    output.print_runs(
        [_space(store, space).import_vectors(file, effective_at=effective_at, **options)], form
    )


@with_options(Placing, Resources, remembered=(Admission, Reading))
def refresh(
    space: SpaceName,
    files: OptionalFiles = None,
    since: Since = None,
    until: Until = None,
    every: Every = None,
    vectors: Vectors = None,
    allow_partial: AllowPartial = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show each decision, and write nothing.")
    ] = False,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Any,
) -> None:
    """Append new pages to a space, moving no old one."""
    options |= {"since": since, "until": until, "every": every, "vectors": vectors}
    opened = _space(store, space)
    run = opened.refresh(files or None, allow_partial=allow_partial, dry_run=dry_run, **options)
    if not dry_run or run.repeated:
        output.print_runs(run if every else [run], form)
        return
    brief = ["page", "origin", "reason", "events", "confidence", "sources"]
    output.print_table(run.decisions.select(brief) if form is Format.table else run.decisions, form)
    print(run, file=sys.stdout if form is Format.table else sys.stderr)
    if run.gate_failure:
        raise GateError(run.gate_failure)


@with_options(Pooling, Resources, remembered=(Reading,))
def pool(
    space: SpaceName,
    files: Files,
    as_of: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Use the events before this; with --every, the last date."
        ),
    ] = None,
    every: Every = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="First date of --every; by default that of version 1."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Name of the pooling; by default its method.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace an existing snapshot as of this time.")
    ] = False,
    allow_partial: AllowPartial = False,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Any,
) -> None:
    """Pool each client's pages into a snapshot."""
    options |= {"as_of": as_of, "every": every, "start": start, "name": name, "replace": replace}
    run = _space(store, space).pool(files, allow_partial=allow_partial, **options)
    output.print_runs(run if every else [run], form)


def _space(store: str, name: str) -> "Space":
    from stablevec import Space, Store

    return Space(Store(store).path, name)

"""The commands that commit: train, refresh and pool."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from stablevec.cli.arguments import (
    AllowPartial,
    Files,
    Format,
    Output,
    Since,
    SpaceName,
    StorePath,
    Until,
    with_options,
)
from stablevec.options import Admission, Placing, Pooling, Reading, Training

if TYPE_CHECKING:
    from stablevec.lineage import PageRun, Snapshot
    from stablevec.space import Space


@with_options(Training, Admission, Reading)
def train(
    space: SpaceName,
    files: Files,
    since: Since = None,
    until: Until = None,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Any,
) -> None:
    """Train a new space on events: its version 1."""
    _report(_space(store, space).train(files, since=since, until=until, **options), form)


@with_options(Placing, remembered=(Admission, Reading))
def refresh(
    space: SpaceName,
    files: Files,
    since: Since = None,
    until: Until = None,
    allow_partial: AllowPartial = False,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Any,
) -> None:
    """Append new pages to a space, moving no old one."""
    bounds = {"since": since, "until": until}
    run = _space(store, space).refresh(files, allow_partial=allow_partial, **bounds, **options)
    _report(run, form)


@with_options(Pooling, remembered=(Reading,))
def pool(
    space: SpaceName,
    files: Files,
    as_of: Annotated[str, typer.Option(metavar="TIME", help="Use the events before this time.")],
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
    opened = _space(store, space)
    run = opened.pool(
        files, as_of=as_of, name=name, replace=replace, allow_partial=allow_partial, **options
    )
    _report(run, form)


def _space(store: str, name: str) -> "Space":
    from stablevec import Space, Store

    return Space(Store(store).path, name)


def _report(run: "PageRun | Snapshot", form: Format) -> None:
    from stablevec.cli.output import print_records

    if form is Format.table:
        print(run)
    else:
        print_records([run.figures() | {"repeated": run.repeated}], form)

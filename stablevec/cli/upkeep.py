"""The commands that undo, erase and upgrade: revert, forget, prune, drop and migrate."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import stablevec
from stablevec.cli import output
from stablevec.cli.arguments import Format, Output, SpaceName, StorePath, in_flags

if TYPE_CHECKING:
    from stablevec.results import Erasure

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask before deleting.")]
Repo = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A Feast repo to erase from, beside the store's own."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would be deleted.")]


def revert(
    space: SpaceName,
    version: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="The version to withdraw.")
    ] = None,
    snapshot: Annotated[
        str | None, typer.Option(metavar="TIME", help="Withdraw the snapshot as of this time.")
    ] = None,
    pooling: Annotated[
        str | None, typer.Option(metavar="NAME", help="The snapshot's pooling; by default all.")
    ] = None,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Withdraw a bad refresh's pages from now on, or a bad snapshot."""
    from stablevec.results import Erasure, PageRun

    job: Callable[..., PageRun | Erasure] = stablevec.Store(store).space(space).revert
    done = job(version, snapshot=snapshot, pooling=pooling)
    if not isinstance(done, Erasure):
        output.print_runs(done, form)
    elif form is Format.table:
        print(done)
    else:
        output.print_table(done.files, form)


def forget(
    clients: Annotated[
        list[str] | None, typer.Argument(metavar="CLIENTS", help="Their ids.")
    ] = None,
    page: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A page to erase. May be repeated.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="More ids: one a line, or a client_id column."),
    ] = None,
    repo: Repo = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Erase clients or pages from the whole store, and keep them out."""
    job = partial(stablevec.Store(store).forget, clients or (), pages=page or (), file=file)
    _erase(partial(job, repo=repo), yes, dry_run, form)


def prune(
    space: Annotated[str | None, typer.Argument(metavar="[SPACE]", help="By default all.")] = None,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Remove what is served only before this.")
    ] = None,
    keep: Annotated[
        int | None, typer.Option(help="Keep so many of each pooling's newest snapshots.")
    ] = None,
    damaged: Annotated[bool, typer.Option("--damaged", help="Remove damaged ones too.")] = False,
    orphan_age: Annotated[str, typer.Option(help="Age from which stray files go.")] = "1d",
    yes: Yes = False,
    dry_run: DryRun = False,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Remove old snapshots, and the files that killed runs left."""
    job = partial(stablevec.Store(store).prune, space, before=before, keep=keep)
    _erase(partial(job, damaged=damaged, orphan_age=orphan_age), yes, dry_run, form)


def drop(
    space: SpaceName,
    repo: Repo = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Delete a space with all its pages and snapshots."""
    _erase(partial(stablevec.Store(store).drop, space, repo=repo), yes, dry_run, form)


def migrate(store: StorePath = "store") -> None:
    """Bring a store to this release's format."""
    steps = stablevec.Store(store).migrate()
    print(*[f"Applied {step}." for step in steps] or ["The store is up to date."], sep="\n")


def _erase(job: "Callable[..., Erasure]", yes: bool, dry_run: bool, form: Format) -> None:
    erasure = job(dry_run=dry_run or not yes)
    if len(erasure.files) or form is not Format.table:
        output.print_table(erasure.files, form)
    remarks = sys.stdout if form is Format.table else sys.stderr
    if not (yes or dry_run):
        if not erasure.repeated:
            print(in_flags(erasure), file=remarks)
            if not sys.stdin.isatty():
                raise stablevec.InputError("Nothing was deleted. Pass --yes to confirm.")
            typer.confirm("This cannot be undone. Go on?", abort=True, err=True)
        erasure = job()
    print(in_flags(erasure), file=remarks)

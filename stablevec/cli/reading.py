"""The commands that only look at a store, such as sql, audit, status and similar."""

from itertools import zip_longest
from pathlib import Path
from typing import Annotated

import typer

import stablevec
from stablevec.cli import output
from stablevec.cli.arguments import Format, Output, SpaceName, StorePath, in_flags


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One DuckDB SELECT statement.")],
    known_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="See only what was committed by this time.")
    ] = None,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Query the store's views, read-only.

    Views: versions, pages, placements, renames, pending_pages, snapshots, client_embeddings,
    coordinates, segments, client_segments, inputs, gaps, commits.
    """
    output.print_table(stablevec.Store(store).sql(query, known_at=known_at), form)


def audit(
    repo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A Feast repo to check, beside the store's own."),
    ] = None,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Check every file and guarantee. Exits 1 on a fault."""
    from stablevec.reports.audit import CHECKS

    result = stablevec.Store(store).audit(repo)
    rows = [(each.check, "FAILED", in_flags(each.detail)) for each in result.problems]
    rows += [(each.check, "note", each.detail) for each in result.notes]
    rows += [(check, "ok", "") for check in result.passed]
    rows.sort(key=lambda row: CHECKS.index(row[0]))
    output.print_rows(("check", "result", "detail"), rows, form)
    if not result.ok:
        raise typer.Exit(1)


def status(
    space: Annotated[str | None, typer.Argument(metavar="SPACE", help="By default all.")] = None,
    max_age: Annotated[
        str | None, typer.Option(help="Exit 1 if a pooling's snapshot is older, as in 26h.")
    ] = None,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The Feast repo, unless it is the one around the store."),
    ] = None,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Show how fresh and how whole each pooling's snapshot is."""
    rows = stablevec.Store(store).status(space, max_age=max_age, repo=repo)
    output.print_table(rows, form)
    if max_age and (not len(rows) or any(rows["overdue"].to_pylist())):
        raise typer.Exit(1)


def log(space: SpaceName, store: StorePath = "store", form: Output = Format.table) -> None:
    """List a space's trainings, refreshes and snapshots."""
    output.print_table(stablevec.Store(store).space(space).log(), form)


def similar(
    space: Annotated[str, typer.Argument(metavar="SPACE", help="A space, or several: a,b,c.")],
    page: Annotated[str | None, typer.Argument(metavar="PAGE", help="Name of the page.")] = None,
    vector: Annotated[
        str | None,
        typer.Option(metavar="NUMBERS", help="In place of a page, such as 0.1,-2 or [0.1, -2]."),
    ] = None,
    top: Annotated[int, typer.Option(help="How many pages to list.")] = 10,
    version: Annotated[int | None, typer.Option(help="Look in this version.")] = None,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """List the pages nearest to a page or a vector, by cosine."""
    if (page is None) == (vector is None):
        raise stablevec.InputError("Give either a page or --vector.")
    query = _numbers(vector or "") if page is None else page
    opened, names = stablevec.Store(store), space.split(",")
    if len(names) == 1:
        output.print_table(opened.space(space).similar(query, top, version), form)
    elif version is not None:
        raise stablevec.InputError("--version takes one space.")
    elif form is not Format.table:
        output.print_table(opened.similar(names, query, top), form)
    else:
        near = opened.similar(names, query, top).to_pylist()
        columns = ([row["page"] for row in near if row["space"] == name] for name in names)
        output.print_rows(names, zip_longest(*columns), form)


def _numbers(text: str) -> list[float]:
    try:
        return [*map(float, text.strip("[] \r\n").replace(",", " ").split())]
    except ValueError:
        raise stablevec.InputError("--vector takes numbers with commas between them.") from None


def plot(
    space: SpaceName,
    pages: Annotated[list[str], typer.Argument(metavar="PAGES", help="The pages or words.")],
    top: Annotated[int, typer.Option(help="How many neighbours of each to add.")] = 3,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default SPACE-plot.png.")
    ] = None,
    store: StorePath = "store",
) -> None:
    """Draw chosen pages and their neighbours in a plane."""
    opened, file = stablevec.Store(store).space(space), out or Path(f"{space}-plot.png")
    opened.plot(pages, file, top)
    print(file)


def export(
    space: SpaceName,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help=".parquet, or for word2vec .txt, .vec or .bin.")
    ],
    version: Annotated[int | None, typer.Option(help="Export this version.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Write over FILE.")] = False,
    store: StorePath = "store",
) -> None:
    """Write a space's page vectors to a file."""
    stablevec.Store(store).space(space).export(file, version, replace=replace)
    print(file)


def report(
    space: SpaceName,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default SPACE-report.html.")
    ] = None,
    store: StorePath = "store",
) -> None:
    """Draw a space's versions and new pages as one HTML file."""
    opened, file = stablevec.Store(store).space(space), out or Path(f"{space}-report.html")
    if file.suffix.lower() not in (".html", ".htm"):
        raise stablevec.InputError(f"--out {file} must end in .html.")
    page = opened.report()
    file.write_text(page, "utf-8")
    print(file)

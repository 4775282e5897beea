"""The command that explains a page or a client."""

from itertools import zip_longest
from typing import Annotated

import typer

import stablevec
from stablevec.cli import output
from stablevec.cli.arguments import (
    AsOf,
    Format,
    Output,
    PoolingName,
    SpaceName,
    StorePath,
    in_flags,
)
from stablevec.results import ClientExplanation, Explanation
from stablevec.wording import counted


def explain(
    space: SpaceName,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="PAGE | FILES", help="The page; or with --client, files of events."),
    ] = None,
    client: Annotated[str | None, typer.Option(metavar="ID", help="Explain this client.")] = None,
    weights: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="A linear model's weights, to explain the client's score."
        ),
    ] = None,
    as_of: AsOf = None,
    pooling: PoolingName = None,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Show how a page got its vector, or what a client's vector says."""
    opened = stablevec.Store(store).space(space)
    found: Explanation | ClientExplanation
    if client is not None:
        found = opened.explain_client(client, names or None, weights, as_of=as_of, pooling=pooling)
    elif weights or as_of or pooling:
        raise stablevec.InputError("--weights, --as-of and --pooling go with --client.")
    elif names and len(names) == 1:
        found = opened.explain(names[0])
    else:
        raise stablevec.InputError("Name one page, or a client with --client.")
    if form is not Format.table:
        output.print_records([found.model_dump(mode="json")], form)
    elif isinstance(found, Explanation):
        _print_page(found, form)
    else:
        print(*map(output.printable, found.lines()), sep="\n")


def _print_page(found: Explanation, form: Format) -> None:
    fate = f"{found.origin} in version {found.version}"
    files = found.input_files
    facts = {
        "page": found.page,
        "status": fate if found.origin else f"pending: {found.reason}",
        "evidence": found.events
        and f"{counted(found.events, 'event')} from {counted(found.clients or 0, 'client')}",
        "confidence": found.confidence and f"{found.confidence:.2f}",
        "old name" if found.origin == "renamed" else "mean of": ", ".join(found.sources),
        "rename": found.origin == "renamed" and _rename_evidence(found),
        "mirror": found.origin == "mirrored" and found.run.scores.mirror,
        "window": in_flags(found.run.window),
        "input": ", ".join(files[:3]) + (f" and {len(files) - 3:,} more" if files[3:] else ""),
    }
    for label, fact in facts.items():
        if fact:
            print(f"{label:<12}{output.printable(str(fact))}")
    if found.frozen_neighbours:
        print()
        sides = {"nearest in the fresh model": found.neighbours} if found.neighbours else {}
        sides[f"nearest in version {found.version}"] = found.frozen_neighbours
        output.print_rows(list(sides), zip_longest(*sides.values()), form)
    if found.candidates:
        print()
        rows = zip(found.candidates, found.distances, found.similarities, strict=True)
        output.print_rows(("candidate", "name distance", "cosine"), rows, form)


def _rename_evidence(found: Explanation) -> str:
    if found.declared:
        return "declared in --renames"
    return (
        f"inferred, with likeness {found.client_likeness:.2f} in clients, "
        f"{found.neighbour_likeness:.2f} in neighbours and {found.name_likeness:.2f} in names, "
        f"and {found.traffic_ratio:.2f} times the traffic"
    )

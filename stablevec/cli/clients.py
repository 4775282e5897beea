"""The commands that answer questions about clients: lookalikes and segments."""

from pathlib import Path
from typing import Annotated

import typer

import stablevec
from stablevec import clock
from stablevec.cli import output
from stablevec.cli.arguments import AsOf, Format, Output, PoolingName, SpaceName, StorePath


def lookalikes(
    space: SpaceName,
    seeds: Annotated[
        str, typer.Option(metavar="FILE", help="Their ids: one a line, or a client_id column.")
    ],
    top: Annotated[int, typer.Option(help="How many clients to list.")] = 100,
    as_of: AsOf = None,
    pooling: PoolingName = None,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """List the clients who are most like some seed clients."""
    opened, file = stablevec.Store(store).space(space), seeds if "://" in seeds else Path(seeds)
    output.print_table(opened.lookalikes(file, top, as_of=as_of, pooling=pooling), form)


def segments(
    space: SpaceName,
    k: Annotated[int, typer.Option("-k", help="How many segments.")] = 8,
    as_of: AsOf = None,
    pooling: PoolingName = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Fit new centres in place of the stored ones.")
    ] = False,
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Group the clients into segments that keep their meaning, and describe each."""
    opened = stablevec.Store(store).space(space)
    table = opened.segments(k, as_of=as_of, pooling=pooling, replace=replace)
    if form is not Format.table:
        output.print_table(table, form)
        return
    rows = table.to_pylist()
    described, fitted = (clock.show(rows[0][name]) for name in ("as_of", "fitted_as_of"))
    print(f"{space} as of {described}: {k} segments of {rows[0]['pooling']}, fitted as of {fitted}")
    means = [name for name in ("events", "idle_days", "tenure_days") if table[name].null_count < k]
    shown = [
        {"segment": row["segment"], "clients": row["clients"], "share": f"{row['share']:6.1%}"}
        | {name: row[name] and round(row[name], 1) for name in means}
        | {"most distinctive pages": ", ".join(row["pages"][:3])}
        for row in rows
    ]
    output.print_records(shown, form)

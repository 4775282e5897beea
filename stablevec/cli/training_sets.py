"""The command that makes a training set."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

import stablevec
from stablevec.cli.arguments import Files, SpaceName, StorePath, with_options
from stablevec.keywords import PoolAtOptions
from stablevec.wording import counted


@with_options
def pool_at(
    space: SpaceName,
    files: Files,
    labels: Annotated[
        str, typer.Option(metavar="FILE", help="A table with client_id and event_timestamp.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .parquet file to write.")],
    pooling: Annotated[str | None, typer.Option(help="Use this pooling.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Write over --out.")] = False,
    store: StorePath = "store",
    **options: Unpack[PoolAtOptions],
) -> None:
    """Give each label row its client's vector at the row's own instant."""
    import pyarrow.parquet as pq

    from stablevec.filesystem.output import new_file
    from stablevec.storage.schemas import ROW_GROUP

    with new_file(out, [".parquet"], replace) as file:
        rows = stablevec.Store(store).space(space).pool_at(files, labels, pooling, **options)
        own = rows.column_names[:-1]  # vectors gain nothing from dictionaries or compression
        pq.write_table(
            rows,
            file,
            ROW_GROUP,
            use_dictionary=own,
            write_statistics=own,
            compression=dict.fromkeys(own, "snappy"),
        )
    nulls = rows["embedding"].null_count
    print(f"{out}: {counted(len(rows), 'row')}, {nulls:,} without a vector.")

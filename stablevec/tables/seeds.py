"""The ids of seed clients, from a list, a table or files, with or without a header."""

import os
from collections.abc import Iterable

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import locate
from stablevec.tables import DataFrame, FilePath, Source
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.files import format_of
from stablevec.tables.ids import Ids
from stablevec.tables.sources import read_batches


def read_seeds(seeds: Ids | FilePath, client_column: str | None) -> pa.StringArray:
    """The distinct ids. A table's are in client_id, id or the events' `client_column`."""
    names = tuple(dict.fromkeys(("client_id", client_column or "client_id", "id")))
    wanted = Wanted({"id": Column(names, "id")}, header=("client_id",))
    found = [batch["id"].dictionary_decode() for batch in read_batches(_source(seeds), wanted)]
    if not len(ids := pa.chunked_array(found, pa.string()).drop_null().unique()):
        raise InputError("`seeds` holds no ids.")
    return ids


def _source(seeds: Ids | FilePath) -> Source:
    """One text is an id, unless it has the ending of a table or names a folder."""
    if isinstance(seeds, DataFrame | os.PathLike):
        return seeds
    if isinstance(seeds, str) and seeds and (format_of(path := locate(seeds)) or path.names()):
        return seeds
    if isinstance(seeds, pa.Array | pa.ChunkedArray):
        return pa.table({"client_id": seeds})
    ids = list(seeds) if isinstance(seeds, Iterable) and not isinstance(seeds, str) else [seeds]
    try:
        return pa.table({"client_id": pa.array(ids, from_pandas=True)})
    except (pa.ArrowException, OverflowError):  # numbers beside text, or beyond 64 bits
        return pa.table({"client_id": [*map(str, ids)]})

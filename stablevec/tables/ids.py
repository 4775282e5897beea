"""Ids, given as one, a list, a table or a file."""

from collections.abc import Iterable
from numbers import Integral

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import locate
from stablevec.tables import DataFrame, FilePath, Source
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.files import blamed_on, format_of, open_text, plain_ending
from stablevec.tables.sources import read_batches, resolve

Ids = str | int | Iterable[str | int] | DataFrame


def read_ids(clients: Ids, file: FilePath | None) -> pa.StringArray:
    """The distinct ids in `clients`, a list or a table, and in `file`, a table or one id a line."""
    ids: list[object]
    if isinstance(clients, DataFrame):
        ids = _column(clients)
    elif isinstance(clients, pa.Array | pa.ChunkedArray):
        ids = clients.to_pylist()
    elif isinstance(clients, str | bytes) or not isinstance(clients, Iterable):
        ids = [clients]
    else:
        ids = list(clients)
    if file is not None and format_of(path := locate(file)) and plain_ending(path) != ".txt":
        ids += _column(file)
    elif file is not None:
        with blamed_on(file), open_text(locate(file), "utf-8") as lines:
            ids += [line.strip() for line in lines if not line.isspace()]
    for each in ids:
        if not isinstance(each, str | Integral) or "\0" in str(each) or each == "":
            raise InputError(f"{each!r} is no id. Give whole numbers, or text in UTF-8.")
    return pa.array(map(str, ids), pa.string()).unique()


def _column(table: Source) -> list[object]:
    """An id that a CSV file pads comes in both spellings, since a store may hold either."""
    source, column = resolve(table), {"id": Column(("client_id", "id"), "id")}
    return [
        each
        for exact in (False, True)
        for batch in read_batches(source, Wanted(column, exact_spaces=exact))
        for each in batch["id"].drop_null().to_pylist()
    ]

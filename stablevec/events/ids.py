"""Client ids, as they are given to `forget`."""

import os
from numbers import Integral
from typing import Any

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.events.chunks import blamed_on
from stablevec.events.columns import Columns
from stablevec.events.files import format_of, open_text, plain_ending
from stablevec.events.sources import open_source
from stablevec.filesystem import locate
from stablevec.tables.keys import encode_keys


def read_ids(clients: Any, file: str | os.PathLike[str] | None) -> pa.StringArray:
    """The distinct ids in `clients`, a list or a table, and in `file`, a table or one id a line."""
    ids: list[Any]
    if hasattr(clients, "columns"):
        ids = _column(clients)
    elif isinstance(clients, pa.Array | pa.ChunkedArray):
        ids = clients.to_pylist()
    else:
        ids = [clients] if isinstance(clients, str | bytes | Integral | float) else list(clients)
    if file is not None and format_of(path := locate(file)) and plain_ending(path) != ".txt":
        ids += _column(file)
    elif file is not None:
        with blamed_on(str(file)), open_text(locate(file), "utf-8") as lines:
            ids += [line.strip() for line in lines if not line.isspace()]
    for each in ids:
        if not isinstance(each, str | Integral) or "\0" in str(each) or each == "":
            raise InputError(f"{each!r} is no id. Give whole numbers, or text in UTF-8.")
    if not ids:
        raise InputError("Name the clients to forget, or give --file.")
    return pa.array(map(str, ids), pa.string()).unique()


def _column(table: Any) -> list[str]:
    ids = []
    for chunk in open_source(table, Columns({"id": ("client_id", "id")}))[1]:
        names, codes = encode_keys(chunk.read()[0]["id"], chunk.where("id"))
        ids += names.take(codes[codes >= 0]).to_pylist()
    return ids

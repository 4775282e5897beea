"""Client ids, as they are given to `forget`."""

import os
from collections.abc import Iterable

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.events.columns import Columns
from stablevec.events.files import format_of, open_text, plain_ending
from stablevec.events.keys import encode_keys
from stablevec.events.sources import blamed_on, open_source
from stablevec.places import locate


def read_ids(
    clients: str | int | Iterable[str | int], file: str | os.PathLike[str] | None
) -> pa.StringArray:
    """The distinct ids. A `file` is a table with a client_id column, or has one id a line."""
    given = [clients] if isinstance(clients, str | int) else list(clients)
    if floats := [each for each in given if isinstance(each, float)]:
        raise InputError(f"Give ids as text or whole numbers, not as floats such as {floats[0]}.")
    ids = [str(each) for each in given]
    if file is not None and format_of(path := locate(file)) and plain_ending(path) != ".txt":
        for chunk in open_source(file, Columns({"client": ("client_id", "id")}))[1]:
            names, codes = encode_keys(chunk.read()[0]["client"], chunk.where("client"))
            ids += names.take(codes[codes >= 0]).to_pylist()
    elif file is not None:
        with blamed_on(str(file)), open_text(locate(file), "utf-8") as lines:
            ids += map(str.strip, lines)
    if not any(ids):
        raise InputError("Name the clients to forget, or give --file.")
    return pa.array(filter(None, ids), pa.string()).unique()

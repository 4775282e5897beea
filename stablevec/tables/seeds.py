"""The ids of seed clients, from a list, a table or files, with or without a header."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa

from stablevec.errors import InputError
from stablevec.filesystem import Location, locate
from stablevec.tables import DataFrame, FilePath, Source
from stablevec.tables.columns import Column, Wanted
from stablevec.tables.encodings import encoding_of
from stablevec.tables.files import format_of, open_text, plain_ending
from stablevec.tables.finding import Files, find_files
from stablevec.tables.ids import Ids
from stablevec.tables.sources import read_batches


def read_seeds(seeds: Ids | FilePath, client_column: str | None) -> pa.StringArray:
    """The distinct ids. A table's are in client_id, `client_column`, id or its only column."""
    found = []
    for source, encoding, only in _sources(seeds):
        names = tuple(dict.fromkeys(("client_id", client_column or "client_id", "id", *only)))
        wanted = Wanted({"id": Column(names, "id")}, encoding=encoding, header=("client_id",))
        found += [batch["id"].dictionary_decode() for batch in read_batches(source, wanted)]
    if not len(ids := pa.chunked_array(found, pa.string()).drop_null().unique()):
        raise InputError("`seeds` holds no ids.")
    return ids


def _sources(seeds: Ids | FilePath) -> Iterator[tuple[Files | Source, str, list[str]]]:
    """Each table or file, its encoding, and the name of its column if it has only one."""
    if isinstance(seeds, DataFrame):
        yield seeds, "utf-8", _if_only(getattr(seeds, "column_names", seeds.columns))
    elif not (isinstance(seeds, os.PathLike) or (isinstance(seeds, str) and _is_path(seeds))):
        yield _table_of(seeds), "utf-8", []
    else:
        for path, size in find_files([seeds]).items():
            file = Files({path: size})
            if isinstance(path, Location) and format_of(path) != "parquet":
                encoding = encoding_of(path)
                yield _json_list(path, encoding) or file, encoding, []
            else:
                first = next(read_batches(file, Wanted({}, others=True)), pa.table({}))
                names = (name.removeprefix("other ") for name in first.column_names)
                yield file, "utf-8", _if_only(names)


def _is_path(text: str) -> bool:
    """One text is an id, unless it has the ending of a table or names a folder."""
    return bool(text and (format_of(path := locate(text)) or path.names()))


def _if_only(columns: Iterable[object]) -> list[str]:
    return names if len(names := [*map(str, columns)]) == 1 else []


def _json_list(path: Location, encoding: str) -> pa.Table | None:
    """The ids of a JSON file that is one list of them, and not of rows."""
    if plain_ending(path) == ".json":
        with suppress(ValueError), open_text(path, encoding) as file:
            ids = json.load(file, parse_float=str)
            if isinstance(ids, list) and not any(isinstance(each, dict) for each in ids):
                return _table_of(ids)
    return None


def _table_of(ids: object) -> pa.Table:
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        return pa.table({"client_id": ids})
    listed = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    try:
        return pa.table({"client_id": pa.array(listed, from_pandas=True)})
    except (pa.ArrowException, OverflowError):  # numbers beside text, or beyond 64 bits
        return pa.table({"client_id": [*map(str, listed)]})

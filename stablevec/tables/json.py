"""JSON Lines, or one array of objects, as chunks of text.

DuckDB reads them, since Arrow would refuse a key that is a number here and a string there.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import accumulate

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from stablevec import limits
from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.tables.chunks import Chunk, in_chunks
from stablevec.tables.columns import Selection, Wanted, select
from stablevec.tables.files import compression_of, open_bytes, partitions_of
from stablevec.tables.keys import floats_refused, not_flat

ROWS = 1 << 17  # fetched at once
DEPTH = 100  # the deepest nesting that an expression may look into
KEYS = "select distinct unnest(json_keys(json)) from read_json_objects($file, format = 'auto')"
READ = "read_json($file, format = 'auto', records = true, columns = $columns)"
# One value of each shape is enough to tell the type that holds them all.
SHAPE = f"""
    select json_group_structure(value) from (
        select any_value(#1) as value from {READ}
        where json_type(#1) in ('ARRAY', 'OBJECT') group by json_structure(#1)
    )
"""


def read_json(path: Location, wanted: Wanted) -> Iterator[Chunk]:
    """Values are text, but an expression may look into the objects and lists that it names."""
    try:
        with (
            _plain_file(path, wanted.encoding) as file,
            _database(parallel.threads()).cursor() as db,
        ):
            db.execute("set streaming_buffer_size = '16MB'")  # or only one thread reads
            keys = sorted(key for (key,) in db.execute(KEYS, {"file": file}).fetchall())
            if not keys:
                return
            selection = select(wanted, str(path), keys, partitions_of(path))
            nested = {*selection.computed_from} - {*selection.columns.values()}
            _check_plain(db, file, selection)
            columns = {
                key: _type_of(db, file, key) if key in nested else "VARCHAR"
                for key in selection.needed
            }
            batches = db.execute(f"from {READ}", {"file": file, "columns": columns})
            yield from in_chunks(selection, map(pa.table, batches.to_arrow_reader(ROWS)))
    except (duckdb.Error, OSError) as error:
        if "JSON" not in str(error):
            raise
        # DuckDB's own message quotes the row, which may be personal data.
        found = re.search(r"in (line|record/value) (\d+)", str(error))
        near = f", near {found[1].partition('/')[0]} {found[2]}" if found else ""
        remedy = " Name its encoding with `encoding`." * ("UTF-" in str(error))
        raise InputError(
            f"{path} is not one JSON object a line, with each key once{near}.{remedy}"
        ) from None


def _check_plain(database: duckdb.DuckDBPyConnection, file: str, selection: Selection) -> None:
    """Refuse lists, objects and fractional ids, which would pass unnoticed once read as text."""
    roles = {key: role for role, key in selection.columns.items() if key in selection.needed}
    if not roles:
        return
    first = database.execute(
        f"from {READ} limit 1000", {"file": file, "columns": dict.fromkeys(roles, "JSON")}
    )
    for role, values in zip(roles.values(), first.to_arrow_table().columns, strict=True):
        kind, label = selection.wanted.kind(role), selection.label(role)
        if kind != "raw" and pc.any(pc.match_substring_regex(values, r"^[\[{]")).as_py():
            raise not_flat(label)
        if kind == "id" and pc.any(pc.match_substring_regex(values, r"^-?\d+\.\d*[1-9]")).as_py():
            raise floats_refused(label)


def _type_of(database: duckdb.DuckDBPyConnection, file: str, key: str) -> str:
    """The SQL type of a key's objects or lists. A field that is always null, or mixed, is text."""
    ((shape,),) = database.execute(SHAPE, {"file": file, "columns": {key: "JSON"}}).fetchall()
    depths = accumulate((char in "[{") - (char in "]}") for char in shape or "")
    limits.check(max(depths, default=0), DEPTH, f'Levels of nesting in "{key}"', "Flatten it.")
    shape = re.sub('"(NULL|JSON)"(?!:)', '"VARCHAR"', shape or '"NULL"')
    return database.execute("select typeof(from_json('null', $1))", [shape]).fetchall()[0][0]


@contextmanager
def _plain_file(path: Location, encoding: str) -> Iterator[str]:
    """A path to the file's text in UTF-8. It names a descriptor, so DuckDB sees no glob in it."""
    if isinstance(path, os.PathLike) and encoding == "utf-8" and not compression_of(path):
        with path.open() as file:
            yield f"/dev/fd/{file.fileno()}"
        return
    with tempfile.TemporaryFile() as copy, open_bytes(path) as stream:
        shutil.copyfileobj(pa.transcoding_input_stream(stream, encoding, "utf-8"), copy)
        copy.flush()
        yield f"/dev/fd/{copy.fileno()}"


@cache
def _database(threads: int) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": threads})

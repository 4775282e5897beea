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

import duckdb
import pyarrow as pa

from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.filesystem import Location
from stablevec.tables.chunks import Chunk, in_chunks
from stablevec.tables.columns import Wanted, select
from stablevec.tables.files import compression_of, open_bytes, partitions_of

ROWS = 1 << 17  # that are fetched at once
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
            columns = {
                key: _type_of(db, file, key) if key in nested else "VARCHAR"
                for key in selection.needed
            }
            batches = db.execute(f"from {READ}", {"file": file, "columns": columns})
            yield from in_chunks(selection, map(pa.table, batches.to_arrow_reader(ROWS)))
    except (duckdb.Error, OSError) as error:
        if "JSON" not in str(error):
            raise
        cause = re.sub(r'.*? in file ".*?", |\n.*', "", str(error), flags=re.DOTALL)
        raise InputError(f"{path} is not one JSON object a line: {cause}") from None


def _type_of(database: duckdb.DuckDBPyConnection, file: str, key: str) -> str:
    """The SQL type of a key's objects or lists. What is always null in them, or mixed, is text."""
    ((shape,),) = database.execute(SHAPE, {"file": file, "columns": {key: "JSON"}}).fetchall()
    shape = re.sub('"(NULL|JSON)"(?!:)', '"VARCHAR"', shape or '"NULL"')
    return database.execute("select typeof(from_json('null', $1))", [shape]).fetchall()[0][0]


@contextmanager
def _plain_file(path: Location, encoding: str) -> Iterator[str]:
    """A name under which DuckDB finds the file's text as UTF-8, and which it takes for no glob."""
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

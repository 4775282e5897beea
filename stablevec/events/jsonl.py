"""JSON Lines as tables of text.

DuckDB parses them: Arrow would refuse a key that is a number here and a string there.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.events.columns import Columns
from stablevec.events.formulas import sandbox
from stablevec.events.text import Locate, Part, blocks_of, mended
from stablevec.places import Place


def read_json(path: Place, wanted: Columns, locate: Locate) -> Iterator[Part]:
    """The file's columns are the keys met so far."""
    keys: set[str] = set()
    try:
        blocks = _objects(blocks_of(path, wanted.encoding))
        for lines, fields in parallel.stream(partial(_parse, path), blocks, ahead=1):
            if not len(lines):
                continue
            keys.update(fields.keys.dictionary.to_pylist())
            selection = locate(sorted(keys))
            values = {
                name: fields.of(name)
                if name in selection.columns.values()
                else _nested(lines, name)
                for name in selection.needed
                if name in keys
            }
            yield selection, mended(path, selection, values)
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
        raise InputError(f"{path} is not one JSON object a line: {cause}") from None


class _Fields(NamedTuple):
    """All the objects' keys and values, in a row."""

    keys: pa.DictionaryArray
    values: pa.StringArray
    owners: np.ndarray  # the object of each
    objects: int

    def of(self, key: str) -> pa.StringArray:
        """Each object's value for `key`: the first, if it has several."""
        found = np.flatnonzero(
            self.keys.indices.to_numpy() == self.keys.dictionary.index(key).as_py()
        )[::-1]
        places = np.full(self.objects, -1)
        places[self.owners[found]] = found
        return self.values.take(pa.array(places, mask=places < 0))


def _objects(blocks: Iterator[memoryview]) -> Iterator[pa.StringArray]:
    for block in blocks:
        if re.match(rb"\s*\[", block):  # one array, as BigQuery's console saves
            whole = pa.array([b"".join([block, *blocks]).decode()])
            yield _select(whole, "unnest(from_json(line, '[\"JSON\"]'))::varchar")
            return
        end = "\n" if re.search(rb"\n", block) else "\r"
        ends = np.flatnonzero(np.frombuffer(block[:-1], np.uint8) == ord(end))
        offsets = np.concatenate([[0], ends + 1, [len(block)]], dtype=np.int32)
        yield pa.StringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, block)))


def _parse(path: Place, lines: pa.StringArray) -> tuple[pa.StringArray, _Fields]:
    lines.validate(full=True)
    if not pc.all(pc.starts_with(lines, "{")).as_py():
        lines = pc.utf8_trim_whitespace(lines)
        lines = lines.filter(pc.not_equal(lines, ""))
        for stray in lines.filter(pc.invert(pc.starts_with(lines, "{")))[:1]:
            raise InputError(f"{path} is not one JSON object a line: {stray.as_py()[:60]}")
    maps = _select(lines, "from_json(line, '\"MAP(VARCHAR, VARCHAR)\"')")
    owners = np.repeat(np.arange(len(maps), dtype=np.int32), np.diff(maps.offsets))
    return lines, _Fields(maps.keys.dictionary_encode(), maps.items, owners, len(maps))


def _nested(lines: pa.Array, key: str) -> pa.Array:
    """A key's values for a formula, which may look into objects and lists."""
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    shape = _select(lines, "json_group_structure(line -> $1)", pointer)[0].as_py()
    if shape[0] not in "[{":
        return _select(lines, "line ->> $1", pointer)
    shape = re.sub('"(NULL|JSON)"(?!:)', '"VARCHAR"', shape)
    return _select(lines, "from_json(line -> $1, $2)", pointer, shape)


def _select(lines: pa.Array, expression: str, *given: str) -> pa.Array:
    with sandbox() as database:
        database.register("lines", pa.table({"line": lines}))
        found = database.execute(f"select {expression} from lines", given)
        return found.to_arrow_table().column(0).combine_chunks()

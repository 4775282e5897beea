"""JSON Lines as tables of text.

DuckDB parses them: Arrow would refuse a key that is a number here and a string there.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple, cast

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute import parallel
from stablevec.errors import InputError
from stablevec.events.columns import Columns
from stablevec.events.formulas import sandbox
from stablevec.events.text import LEAST_TEXT, MOST_TEXT, Locate, Mender, Part, blocks_of, strings_of
from stablevec.filesystem import Location

ARRAY = re.compile(rb"\s*\[")


class _Objects(NamedTuple):
    """A block's objects, and all their keys and values in a row."""

    lines: pa.StringArray
    keys: pa.DictionaryArray
    values: pa.StringArray
    owners: np.ndarray  # the object of each

    def text(self, key: str) -> pa.StringArray:
        """Each object's value for `key`: the first, if it has several."""
        number = self.keys.dictionary.index(key).as_py()
        found = np.flatnonzero(self.keys.indices.to_numpy() == number)[::-1]
        places = np.full(len(self.lines), -1)
        places[self.owners[found]] = found
        return self.values.take(pa.array(places, mask=places < 0))

    def shape(self, key: str) -> Any:
        found = _select(self.lines, "json_group_structure(line -> $1)", _pointer(key))
        return json.loads(found[0].as_py())

    def nested(self, key: str, shape: Any) -> pa.Array:
        """The same for a formula, which may look into objects and lists."""
        if isinstance(shape, str):
            return self.text(key)
        types = re.sub('"(NULL|JSON)"(?!:)', '"VARCHAR"', json.dumps(shape))
        return _select(self.lines, "from_json(line -> $1, $2)", _pointer(key), types)


def read_json(path: Location, wanted: Columns, locate: Locate) -> Iterator[Part]:
    """A block's columns are the keys met so far, at any depth. The first blocks count as one."""
    keys, known, mend = set[str](), dict[str, Any](), Mender(path)
    blocks = _whole_arrays(filter(len, blocks_of(path, wanted.encoding)))
    parsed = filter(attrgetter("lines"), parallel.stream(partial(_parse, path), blocks, ahead=1))
    try:
        count = MOST_TEXT // LEAST_TEXT
        while group := [*islice(parsed, count)]:
            keys.update(key for each in group for key in each.keys.dictionary.to_pylist())
            selection, count = locate(sorted(keys)), 1
            plain = keys & {*selection.columns.values()}
            operands = keys & {*selection.computed_from} - plain
            shapes = [{key: each.shape(key) for key in operands} for each in group]
            for own in shapes:
                known = _widened(own, known)
            for each, own in zip(group, shapes, strict=True):
                values = {key: each.nested(key, _widened(own[key], known[key])) for key in own}
                yield mend(selection, values | {key: each.text(key) for key in plain})
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
        raise InputError(f"{path} is not one JSON object a line: {cause}") from None


def _whole_arrays(blocks: Iterator[memoryview]) -> Iterator[memoryview]:
    """One array of objects, as BigQuery's console saves, is one block."""
    for block in blocks:
        yield memoryview(b"".join([block, *blocks])) if ARRAY.match(block) else block


def _parse(path: Location, block: memoryview) -> _Objects:
    if ARRAY.match(block):
        lines = _select(strings_of(block), "unnest(from_json(line, '[\"JSON\"]'))::varchar")
    else:
        ends = (content := np.frombuffer(block[:-1], np.uint8)) == ord("\n")
        if b"\r" in cast(bytes, block.obj):
            ends |= (content == ord("\r")) & (np.frombuffer(block[1:], np.uint8) != ord("\n"))
        lines = strings_of(block, np.flatnonzero(ends) + 1)
    if not pc.all(pc.starts_with(lines, "{")).as_py():
        lines = pc.utf8_trim_whitespace(lines)
        lines = lines.filter(pc.not_equal(lines, ""))
        for stray in lines.filter(pc.invert(pc.starts_with(lines, "{")))[:1]:
            raise InputError(f"{path} is not one JSON object a line: {stray.as_py()[:60]}")
    maps = _select(lines, "from_json(line, '\"MAP(VARCHAR, VARCHAR)\"')")
    owners = np.repeat(np.arange(len(maps), dtype=np.int32), np.diff(maps.offsets))
    return _Objects(lines, maps.keys.dictionary_encode(), maps.items, owners)


def _widened(shape: Any, known: Any) -> Any:
    """A block's shape, in DuckDB's notation, with the keys that only other blocks have."""
    if isinstance(shape, dict) and isinstance(known, dict):
        return {key: _widened(shape.get(key), known.get(key)) for key in known | shape}
    if isinstance(shape, list) and isinstance(known, list):
        return [_widened(shape[0], known[0])]
    vague = shape in (None, "NULL") or (shape == "JSON" and isinstance(known, dict))  # as {} is
    return known if known and vague else shape


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _select(lines: pa.Array, expression: str, *given: str) -> pa.Array:
    with sandbox() as database:
        database.register("lines", pa.table({"line": lines}))
        found = database.execute(f"select {expression} from lines", given)
        return found.to_arrow_table().column(0).combine_chunks()

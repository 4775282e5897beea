"""What the readers of text files share."""

import codecs
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from stablevec.events.columns import ROLES, Selection
from stablevec.events.files import open_bytes
from stablevec.filesystem import Location
from stablevec.tables.keys import restore_ids, saved_as_floats, with_nulls

LEAST_TEXT, MOST_TEXT = 1 << 22, 1 << 24  # bytes that are read at once

Part = tuple[Selection, pa.Table]
Locate = Callable[[list[str]], Selection]  # given the file's column names


def line_start(content: bytes, before: int) -> int:
    start = content.rfind(b"\n", 0, before) + 1
    return content.rfind(b"\r", start, before) + 1 or start


def blocks_of(
    path: Location,
    encoding: str,
    skip: int = 0,
    row_start: Callable[[bytes, int], int] = line_start,
) -> Iterator[memoryview]:
    """The file's whole rows as UTF-8, after `skip` bytes. Each block can be parsed alone.

    The first blocks are short, so that a small file too keeps several threads busy.
    """
    with pa.transcoding_input_stream(open_bytes(path), encoding, "utf-8") as stream:
        rest, passed = (stream.read(3).removeprefix(codecs.BOM_UTF8) + stream.read(skip))[skip:], 0
        while True:
            size = max(min(passed // 32, MOST_TEXT), LEAST_TEXT, len(rest))
            content = b"".join([rest, stream.read_buffer(size), more := stream.read(1)])
            if not more:
                yield memoryview(content)
                return
            yield memoryview(content)[: (end := row_start(content, len(content)))]
            rest, passed = content[end:], passed + size


def strings_of(block: memoryview, cuts: Sequence[int] | np.ndarray = ()) -> pa.StringArray:
    """The block's parts, without a copy. Raises if they are not UTF-8."""
    offsets = np.concatenate([[0], cuts, [len(block)]]).astype(np.int32)
    strings = pa.StringArray.from_buffers(len(cuts) + 1, *map(pa.py_buffer, (offsets, block)))
    strings.validate(full=True)
    return strings


class Mender:
    """Undoes what exports do to ids and times, in one file's blocks. Page names are kept."""

    def __init__(self, path: Location) -> None:
        self._path = path
        self._floats: dict[str, bool] = {}  # by column: its first ids decide for all the others

    def __call__(self, selection: Selection, values: dict[str, pa.Array]) -> Part:
        for role, name in selection.columns.items():
            is_page = name == selection.columns.get("page")
            if is_page or role not in (*ROLES, "text") or name not in values:
                continue
            values[name] = text = with_nulls(values[name])
            if role in ("client", "session", "order") and text.null_count < len(text):
                if name not in self._floats:
                    self._floats[name] = saved_as_floats(text)
                where = f'{self._path}, column "{name}",'
                values[name] = restore_ids(text, where, self._floats[name])
        return selection, pa.table(values)

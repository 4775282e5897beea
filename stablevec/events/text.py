"""What the readers of text files share."""

import codecs
from collections.abc import Callable, Iterator

import pyarrow as pa

from stablevec.events.columns import ROLES, Selection
from stablevec.events.files import open_bytes
from stablevec.events.keys import restore_ids, with_nulls
from stablevec.places import Place

LEAST_TEXT, MOST_TEXT = 1 << 22, 1 << 24  # bytes that are read at once

Part = tuple[Selection, pa.Table]
Locate = Callable[[list[str]], Selection]  # given the file's column names


def line_start(content: bytes, before: int) -> int:
    start = content.rfind(b"\n", 0, before) + 1
    return content.rfind(b"\r", start, before) + 1 or start


def blocks_of(
    path: Place, encoding: str, skip: int = 0, row_start: Callable[[bytes, int], int] = line_start
) -> Iterator[memoryview]:
    """The file's whole rows as UTF-8, after `skip` bytes. Each block can be parsed alone.

    The first blocks are short, so that a small file too keeps several threads busy.
    """
    with pa.transcoding_input_stream(open_bytes(path), encoding, "utf-8") as stream:
        rest, passed = (stream.read(3).removeprefix(codecs.BOM_UTF8) + stream.read(skip))[skip:], 0
        while (
            len(fresh := stream.read_buffer(size := min(max(passed // 32, LEAST_TEXT), MOST_TEXT)))
            == size
        ):
            content = b"".join([rest, fresh])
            end = row_start(content, len(content))
            yield memoryview(content)[:end]
            rest, passed = content[end:], passed + size
        yield memoryview(b"".join([rest, fresh]))


def mended(path: Place, selection: Selection, values: dict[str, pa.Array]) -> pa.Table:
    """Undo what exports do to ids and times. Page names are kept exactly."""
    for role, name in selection.columns.items():
        if role in (*ROLES, "text") and name in values and name != selection.columns.get("page"):
            values[name] = with_nulls(values[name])
            if role in ("client", "session", "order"):
                values[name] = restore_ids(values[name], f'{path}, column "{name}",')
    return pa.table(values)

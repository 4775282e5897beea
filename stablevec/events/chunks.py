"""Raw rows, in the portions in which they are read."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from stablevec.errors import InputError
from stablevec.events.columns import Selection

ROW, PART = "stablevec row", "stablevec part"
FEW_ROWS, FEW_BYTES = 1 << 13, 1 << 18  # a chunk with fewer costs more time than its rows do
MOST_PARTS = 64


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one source. `load` may run on any thread."""

    source: str
    selection: Selection
    load: Callable[[], pa.Table]
    rows: int = 0
    size: int = 0  # about how many of the source's bytes, for the progress bar
    first: int = 0  # how many rows of the source come before
    extent: Callable[[], pa.Array | None] | None = None  # their first and last time, unread
    parts: list[str] | None = None  # of a bundle: the sources of its rows

    def read(self) -> tuple[dict[str, pa.Array], int]:
        """The column of each role, and how many rows `--where` left out. Documents get a "row"."""
        with blamed_on(self.source):
            rows, computed = self.load(), dict[str, pa.ChunkedArray]()
            count, roles = len(rows), self.selection.columns
            if "text" in self.selection.roles:
                rows = rows.append_column(ROW, [np.arange(count) + self.first + 1])
                roles = roles | {"row": ROW}
            if self.selection.formulas:
                from stablevec.events.formulas import compute

                rows, computed = compute(rows, self.selection, self.source)
            columns = {role: rows[name] for role, name in roles.items()} | computed
            return {role: _whole(each) for role, each in columns.items()}, count - len(rows)

    def where(self, role: str) -> str:
        """How a message starts that is about one role's values."""
        return f'{self.source}, column "{self.selection.roles[role]}",'


def small_runs(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    """The chunks in order, with those together that are best read as one."""
    run: list[Chunk] = []
    for chunk in chunks:
        # Documents are numbered within their file, and computed ids are mended file by file.
        selection = chunk.selection
        apart = "text" in selection.roles or {"client", "session"} & {*selection.formulas}
        small = chunk.rows < FEW_ROWS and chunk.size < FEW_BYTES and not apart
        if run and (not small or selection != run[0].selection):
            yield run
            run = []
        run.append(chunk)
        if not small or len(run) == MOST_PARTS:
            yield run
            run = []
    yield from [run] if run else []


def bundle(run: list[Chunk]) -> Chunk:
    """One chunk whose rows also say which of its `parts` they come from."""

    def load() -> pa.Table:
        tables = [chunk.load() for chunk in run]
        part = np.repeat(np.arange(len(run), dtype=np.int32), [*map(len, tables)])
        return pa.concat_tables(tables).append_column(PART, [part])

    selection = replace(run[0].selection, columns=run[0].selection.columns | {"part": PART})
    size, parts = sum(chunk.size for chunk in run), [chunk.source for chunk in run]
    return Chunk(parts[0], selection, load, size=size, parts=parts)


@contextmanager
def blamed_on(source: str) -> Iterator[None]:
    """Turn a reader's complaint into a message that names the source."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, csv.Error) as error:
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, UnicodeError) or "UTF8" in cause:
            cause = "its text is in another encoding. Name that with --encoding"
        raise InputError(f"{source} cannot be read: {cause.rstrip('.')}.") from None


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

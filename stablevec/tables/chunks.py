"""A chunk is a range of a source's rows. Reading it gives a typed Arrow batch."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stablevec.errors import InputError
from stablevec.tables import expressions, keys
from stablevec.tables.columns import Selection
from stablevec.tables.files import blamed_on
from stablevec.tables.times import AmbiguousDateError, DateOrderError, to_times

ROW = "stablevec row"


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one source. They can be read on any thread."""

    selection: Selection
    load: Callable[[], pa.Table]  # gives the needed columns as the source has them
    first: int  # how many rows of the source come before
    rows: int
    size: int  # about how many of the source's bytes, for the progress bar
    extent: pa.Array | None = None  # the first and last time, if they are known without reading

    def read(self) -> pa.RecordBatch:
        """The rows that meet the condition, with a column for each role.

        Documents also get their number in the source, in the column `ROW`.
        """
        selection = self.selection
        with blamed_on(selection.source):
            rows = self.load()
            rows = pa.table([*map(_without_views, rows.columns)], rows.column_names)
        for name, value in selection.constants.items():
            rows = rows.append_column(name, pa.repeat(pa.scalar(value, "string"), self.rows))
        if selection.wanted.prose:
            rows = rows.append_column(ROW, [np.arange(self.rows) + self.first + 1])
        try:
            return self._batch(rows)
        except (AmbiguousDateError, DateOrderError):
            raise
        except InputError as error:
            # Find the faulty row by bisection: the fewest first rows that fail end with it.
            faulty = bisect_left(range(self.rows), True, key=lambda end: self._fails(rows[:end]))
            where = f" See row {self.first + faulty:,} of the data." if faulty else ""
            raise InputError(f"{error}{where}") from None

    def _fails(self, rows: pa.Table) -> bool:
        try:
            self._batch(rows)
        except InputError as error:
            return not isinstance(error, AmbiguousDateError)
        return False

    def _batch(self, rows: pa.Table) -> pa.RecordBatch:
        with blamed_on(self.selection.source):
            rows, computed = expressions.compute(rows, self.selection)
        names = self.selection.columns | ({ROW: ROW} if self.selection.wanted.prose else {})
        raw = {role: rows[name] for role, name in names.items()} | computed
        return pa.record_batch({role: self.typed(role, values) for role, values in raw.items()})

    def typed(self, role: str, values: pa.Array | pa.ChunkedArray) -> pa.Array:
        """Convert raw values to the kind that their role asks for."""
        wanted = self.selection.wanted
        if isinstance(values, pa.ChunkedArray):
            values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        if (kind := wanted.kind(role)) == "raw":
            return values
        label = self.selection.label(role)
        if pa.types.is_nested(values.type):
            raise keys.not_flat(label)
        with blamed_on(label):
            match kind:
                case "id":
                    return keys.to_ids(values, label)
                case "name":
                    return keys.to_names(values, label)
                case "time":
                    return to_times(values, wanted, label)
                case "text":
                    return keys.with_nulls(values.cast(pa.string()))
                case _:
                    number_type = "int64" if kind == "integer" else "float64"
                    return keys.to_numbers(values, number_type, label)


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars keeps text as views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
        return column.cast(pa.dictionary(pa.int32(), pa.string()))
    return column.cast(pa.string()) if column.type == pa.string_view() else column


def in_chunks(selection: Selection, tables: Iterable[pa.Table], first: int = 0) -> Iterator[Chunk]:
    """Cut tables in memory into chunks. `first` rows of their source come before them."""
    step = selection.wanted.rows_at_once
    for table in tables:
        for start in range(0, len(table), step):
            rows = table.slice(start, step)
            yield Chunk(selection, rows.slice, first, len(rows), rows.nbytes)
            first += len(rows)

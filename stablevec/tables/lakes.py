"""Delta and Iceberg tables. Their folders keep deleted rows, so only their libraries read them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from stablevec.errors import InputError, StablevecError, needs_extra
from stablevec.filesystem import Location
from stablevec.tables.chunks import Chunk, in_chunks
from stablevec.tables.columns import Wanted, select

ICEBERG_STATE = re.compile(r"v?(\d+)(-[\w-]+)?(\.gz)?\.metadata\.json")
BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class LakeTable:
    """A table in the state that it had when it was found."""

    root: Location
    version: int
    metadata: Location | None = None  # Iceberg's file for that state; a Delta table has none

    def __str__(self) -> str:
        return f"{self.root} ({'Iceberg' if self.metadata else 'Delta'} version {self.version})"

    @property
    def path(self) -> str:
        return self.root.path

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        with _explained(self.root):
            yield from self._iceberg(wanted) if self.metadata else self._delta(wanted)

    def _delta(self, wanted: Wanted) -> Iterator[Chunk]:
        from deltalake import DeltaTable

        table = DeltaTable(self.path, self.version)
        selection = select(wanted, str(self), [field.name for field in table.schema().fields])
        # One partition, since the order of the rows decides that of events with equal times.
        settings = {"target_partitions": 1, "batch_size": BATCH_ROWS}
        config = {f"datafusion.execution.{name}": value for name, value in settings.items()}
        batches = pa.RecordBatchReader.from_stream(table.scan(selection.needed, None, config))
        return in_chunks(selection, map(pa.table, batches))

    def _iceberg(self, wanted: Wanted) -> Iterator[Chunk]:
        with needs_extra("iceberg", "An Iceberg table"):
            from pyiceberg.table import StaticTable
        table = StaticTable.from_metadata(str(self.metadata))
        selection = select(wanted, str(self), [field.name for field in table.schema().fields])
        batches = table.scan(selected_fields=tuple(selection.needed)).to_arrow_batch_reader()
        return in_chunks(selection, map(pa.table, batches))


def is_table(folder: Location) -> bool:
    """Whether the folder is that of a Delta or Iceberg table. A Hudi table is refused."""
    try:
        if (folder / ".hoodie/hoodie.properties").status():
            raise InputError(f"{folder} is a Hudi table, which cannot be read. Export its rows.")
        return bool((folder / "_delta_log").names() or _iceberg_states(folder))
    except PermissionError:  # a folder above the input need not be open to us
        return False


def table_at(location: Location) -> LakeTable:
    """The current state of the table in a folder, or the state in one of Iceberg's own files."""
    if state := ICEBERG_STATE.fullmatch(location.name):
        return LakeTable(location.parent.parent, int(state[1]), location)
    if (location / "_delta_log").names():
        with _explained(location), needs_extra("delta", "A Delta table"):
            from deltalake import DeltaTable

            return LakeTable(location, DeltaTable(location.path).version())
    states = _iceberg_states(location)
    newest = sorted(name for name, version in states.items() if version == max(states.values()))
    if len(newest) > 1:
        raise InputError(
            f"The Iceberg table {location} has several newest states, and only its catalog knows "
            f"which was committed: {', '.join(newest)}. Give the path of that file in metadata/."
        )
    return table_at(location / "metadata" / newest[0])


def _iceberg_states(folder: Location) -> dict[str, int]:
    found = map(ICEBERG_STATE.fullmatch, (folder / "metadata").names())
    return {state[0]: int(state[1]) for state in found if state}


@contextmanager
def _explained(table: Location) -> Iterator[None]:
    """Turn any error into an InputError, since the libraries' errors have no common base."""
    try:
        yield
    except StablevecError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The Delta or Iceberg table {table} cannot be read: {cause}") from None

"""The forgotten clients and pages, as keyed hashes: a list can test a name, but cannot show one."""

import hashlib
import secrets
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from stablevec.filesystem import Location
from stablevec.storage import parquet
from stablevec.storage.history import History
from stablevec.storage.manifest import DataFile

CLIENTS, PAGES = "forgotten", "forgotten.pages"  # the keys of the lists among a commit's files
HINT_MASK = (1 << 24) - 1


@dataclass(frozen=True)
class Forgotten:
    """A list of client ids or of page names.

    A name's hint is a few bits of its CRC. It is quick to compute, and rules out most names
    before they are hashed. Format 2 stored none.
    """

    keys: tuple[bytes, ...]  # one, unless a `forget` could read none of the earlier list
    hashes: frozenset[bytes]
    hints: np.ndarray | None

    def __len__(self) -> int:
        return len(self.hashes)

    def __contains__(self, name: str) -> bool:
        return any(_hash(name.encode(), key) in self.hashes for key in self.keys)

    def holds(self, names: pa.StringArray | pa.ChunkedArray) -> np.ndarray:
        """Whether each of `names` is on the list."""
        held = np.zeros(len(names), bool)
        if self.hashes:
            raw = names.cast(pa.binary()).to_numpy(zero_copy_only=False)
            rows = np.arange(len(raw))
            if self.hints is not None:
                rows = rows[np.isin(_hints(raw), self.hints, kind="table")]
            for key in self.keys:
                held[rows] |= np.array(
                    [_hash(name, key) in self.hashes for name in raw[rows]], bool
                )
        return held

    def rows(self, names: pa.StringArray) -> pa.Table:
        """The rows that would add `names` to the list."""
        raw, key = names.cast(pa.binary()).to_pylist(), self.keys[0]
        hashes = pa.array([_hash(name, key) for name in raw], pa.binary())
        columns = {"key": pa.repeat(key, len(raw)), "hash": hashes, "hint": _hints(raw)}
        return pa.table(columns).sort_by("hash")

    def plus(self, rows: pa.Table) -> "Forgotten":
        """The list with stored `rows` added."""
        hints = None
        if self.hints is not None and "hint" in rows.column_names:
            hints = np.append(self.hints, rows["hint"].to_numpy())
        return Forgotten(self.keys, self.hashes.union(rows["hash"].to_pylist()), hints)


def read(store: History, kind: str = CLIENTS) -> Forgotten:
    """The store's list of CLIENTS or PAGES. If it has none yet, an empty one with a new key."""
    return of_files(files(store, kind))


def clients(store: History) -> Callable[[pa.StringArray], np.ndarray] | None:
    """A function that marks the forgotten among some ids, or None if no client is forgotten."""
    return listed.holds if (listed := read(store)) else None


def files(store: History, kind: str) -> list[tuple[Location, DataFile]]:
    """The parts of a list: each `forget` adds one."""
    commits = (commit for commit in store.commits if kind in commit.files)
    return [(store.layout.file(commit, kind), commit.files[kind]) for commit in commits]


def of_files(parts: Sequence[tuple[Location, DataFile]]) -> Forgotten:
    if not parts:
        return Forgotten((secrets.token_bytes(32),), frozenset(), np.empty(0, np.int32))
    return _of_files(tuple(parts))


@lru_cache(maxsize=4)
def _of_files(stored: tuple[tuple[Location, DataFile], ...]) -> Forgotten:
    """Read a list. It is cached, since a replay asks once for each of its commits."""
    parts = [parquet.read_checked(path, file) for path, file in stored]
    rows = pa.concat_tables(parts, promote_options="default")
    hinted = all("hint" in part.column_names for part in parts)
    return Forgotten(
        keys=tuple(rows["key"].unique().to_pylist()),
        hashes=frozenset(rows["hash"].to_pylist()),
        hints=rows["hint"].to_numpy() if hinted else None,
    )


def _hash(name: bytes, key: bytes) -> bytes:
    return hashlib.blake2b(name, key=key, digest_size=16).digest()


def _hints(names: Sequence[bytes] | np.ndarray) -> np.ndarray:
    crcs = np.fromiter(map(zlib.crc32, names), np.uint32, len(names))
    return (crcs & HINT_MASK).astype(np.int32)

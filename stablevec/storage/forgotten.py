"""The forgotten clients, as keyed hashes: the list can test an id, but cannot show one."""

import hashlib
import secrets
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.storage import parquet
from stablevec.storage.history import History


@dataclass(frozen=True)
class Forgotten:
    key: bytes
    hashes: pa.BinaryArray

    def holds(self, ids: pa.StringArray) -> np.ndarray:
        if not len(self.hashes):
            return np.zeros(len(ids), bool)
        return pc.is_in(self._hash(ids), self.hashes).to_numpy(zero_copy_only=False)

    def rows(self, ids: pa.StringArray) -> pa.Table:
        return pa.table({"key": pa.repeat(self.key, len(ids)), "hash": self._hash(ids).sort()})

    def _hash(self, ids: pa.StringArray) -> pa.BinaryArray:
        raw = ids.cast(pa.binary()).to_pylist()
        digests = [hashlib.blake2b(each, key=self.key, digest_size=16).digest() for each in raw]
        return pa.array(digests, pa.binary())


def read(store: History) -> Forgotten:
    """The store's list. If it has none yet, an empty one with a new key."""
    parts = [
        parquet.read_checked(store.layout.file(commit, "forgotten"), file, ["key", "hash"])
        for commit in store.commits
        if (file := commit.files.get("forgotten"))
    ]
    if not parts:
        return Forgotten(secrets.token_bytes(32), pa.array([], pa.binary()))
    return Forgotten(parts[0]["key"][0].as_py(), pa.concat_tables(parts)["hash"].combine_chunks())

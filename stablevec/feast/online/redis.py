"""A view's fields in Feast's Redis hashes, by commands that are packed a column at a time."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast.infra.online_stores.helpers import compute_versioned_name
from feast.infra.online_stores.redis import RedisOnlineStore
from google.protobuf.timestamp_pb2 import Timestamp
from redis import Redis, RedisCluster

from stablevec.compute.arrays import without
from stablevec.feast import compat
from stablevec.feast.encoding import EncodedRows, concatenate, id_in, listed
from stablevec.feast.online.table import ListedTable

Argument: TypeAlias = bytes | pa.Array | pa.Scalar

IN_FLIGHT = 1024  # commands sent ahead of their replies
TIME_FIELD = "_ts:"  # before a view's name


class RedisTable(ListedTable[RedisOnlineStore]):
    """A hash holds all views of one entity. Its name is the entity's key, then the project."""

    @property
    def address(self) -> str:
        parts = self.config.online_store.connection_string.split(",")
        servers = [part for part in parts if "=" not in part or part.startswith("db=")]
        return f"{','.join(servers)}/{self.name}"

    def exists(self) -> bool:
        return True

    def keys_except(self, kept: pa.Array) -> pa.Array:
        """`*bank` also matches the hashes of `eu_bank`, but what precedes it is then no key."""
        project = self.config.project.encode()
        client = compat.redis_client(self.store, self.config)
        names = pa.array(client.scan_iter(b"*" + project, 10_000, "hash"), pa.binary())
        keys = without(pc.binary_slice(names, 0, -len(project)).unique(), kept)
        keys = pa.array([key for key in keys.to_pylist() if id_in(key) is not None], pa.binary())
        return keys.filter(
            pa.array(map(bool, self._run(b"HEXISTS", keys, self._fields()[0])), pa.bool_())
        )

    def write(self, blocks: Iterable[EncodedRows]) -> None:
        """One HSET a key. Feast's own write would drop a correction that keeps its event time."""
        for block in blocks:
            time = Timestamp()
            time.FromDatetime(block.time)
            values = [time.SerializeToString(), *(each.value for each in block.features.values())]
            fields = zip(self._fields(), values, strict=True)
            self._run(b"HSET", block.keys, *(part for field in fields for part in field))
            if seconds := self.config.online_store.key_ttl_seconds:
                self._run(b"EXPIRE", block.keys, b"%d" % seconds)

    def delete(self, keys: pa.Array) -> None:
        """Feast precomputes rows of nulls for every hash that it finds. Where nothing else is
        left they go too, or the hash would keep the id."""
        self._run(b"HDEL", keys, *self._fields())
        hollow = defaultdict(list)
        for key, fields in zip(keys.to_pylist(), self._run(b"HKEYS", keys), strict=True):
            if (names := _views_in(fields)) and all(
                n.startswith(compat.PRECOMPUTED) for n in names
            ):
                hollow[frozenset(fields)].append(key)
        for fields, some in hollow.items():
            self._run(b"HDEL", pa.array(some), *fields)

    def precomputed_services(self, keys: pa.Array) -> set[str]:
        names = _views_in({field for fields in self._run(b"HKEYS", keys) for field in fields})
        prefix = compat.PRECOMPUTED
        return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}

    def _fields(self) -> list[bytes]:
        """The field of the view's event time, then those of its features."""
        versioned = self.config.registry.enable_online_feature_view_versioning
        name = compute_versioned_name(self.view, versioned)
        features = [compat.redis_field(f"{name}:{each.name}") for each in self.view.features]
        return [f"{TIME_FIELD}{name}".encode(), *features]

    def _run(self, command: bytes, keys: pa.Array, *arguments: Argument) -> list:
        """Run `command` on the hash of each key, and return the replies."""
        client = compat.redis_client(self.store, self.config)
        hashes = concatenate(keys, self.config.project.encode())
        if isinstance(client, RedisCluster):
            return _send_to_cluster(client, command, [hashes, *arguments])
        return _send_packed(client, [command, hashes, *arguments]) if len(keys) else []


def _views_in(fields: Iterable[bytes]) -> list[str]:
    """The names of the views that a hash with these fields holds."""
    prefix = TIME_FIELD.encode()
    return [field.removeprefix(prefix).decode() for field in fields if field.startswith(prefix)]


def _send_packed(client: Redis, command: list[Argument]) -> list:
    """In Redis's protocol, RESP, a command is an array of length-prefixed strings."""
    parts: list[Argument] = [b"*%d\r\n" % len(command)]
    for argument in command:
        length = pc.binary_length(argument).cast(pa.string()).cast(pa.binary())
        parts += [b"$", length, b"\r\n", argument, b"\r\n"]
    packed = concatenate(*parts)
    offsets = np.frombuffer(packed.buffers()[1], np.int32, len(packed) + 1)
    data = memoryview(packed.buffers()[2])
    connection = client.connection_pool.get_connection()
    try:
        replies, waiting = [], 0
        for start in range(0, len(packed) + IN_FLIGHT, IN_FLIGHT):
            # The server works on this batch while the replies to the last one are read.
            batch = offsets[start : start + IN_FLIGHT + 1]
            if len(batch) > 1:
                connection.send_packed_command([data[batch[0] : batch[-1]]], check_health=False)
            replies += [connection.read_response() for _ in range(waiting)]
            waiting = max(len(batch) - 1, 0)
        return replies
    except BaseException:
        connection.disconnect()  # unread replies would be taken for the next command's
        raise
    finally:
        client.connection_pool.release(connection)


def _send_to_cluster(client: RedisCluster, command: bytes, arguments: list[Argument]) -> list:
    """Each key may live on another node, which the cluster's own pipeline knows."""
    columns = [listed(argument, len(arguments[0])) for argument in arguments]
    with client.pipeline(transaction=False) as pipeline:
        for row in zip(*columns, strict=True):
            pipeline.execute_command(command.decode(), *row)
        return pipeline.execute()

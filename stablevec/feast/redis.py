"""Encoded rows into Feast's Redis hashes, as commands that are packed a column at a time."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast import FeatureView, RepoConfig
from feast.infra.online_stores.helpers import compute_versioned_name
from feast.infra.online_stores.redis import RedisOnlineStore
from google.protobuf.timestamp_pb2 import Timestamp
from redis import Redis, RedisCluster

from stablevec.compute.arrays import without
from stablevec.feast import compat
from stablevec.feast.encoding import EncodedRows, concatenate, listed

Argument: TypeAlias = bytes | pa.Array | pa.Scalar

IN_FLIGHT = 1024  # commands sent ahead of their replies


def write(
    store: RedisOnlineStore, config: RepoConfig, view: FeatureView, blocks: Iterable[EncodedRows]
) -> None:
    """One HSET a key. Feast's own write would drop a correction that keeps its timestamp."""
    client = compat.redis_client(store, config)
    for block in blocks:
        keys, time = concatenate(block.keys, config.project.encode()), Timestamp()
        time.FromDatetime(block.time)
        values = [time.SerializeToString(), *(each.value for each in block.features.values())]
        fields = dict(zip(_fields(config, view), values, strict=True))
        if block.delete:
            _send(client, [b"HDEL", keys, *fields])
            continue
        _send(client, [b"HSET", keys, *(part for field in fields.items() for part in field)])
        if seconds := config.online_store.key_ttl_seconds:
            _send(client, [b"EXPIRE", keys, b"%d" % seconds])


def sweep(store: RedisOnlineStore, config: RepoConfig, view: FeatureView, kept: pa.Array) -> None:
    """Delete the view's fields for all the project's keys but those `kept`."""
    client, project = compat.redis_client(store, config), config.project.encode()
    found = pa.array(client.scan_iter(b"*" + project, 10_000, "hash"), pa.binary())
    if len(others := without(found, concatenate(kept, project))):
        _send(client, [b"HDEL", others, *_fields(config, view)])


def _fields(config: RepoConfig, view: FeatureView) -> list[bytes]:
    name = compute_versioned_name(view, config.registry.enable_online_feature_view_versioning)
    return [
        f"_ts:{name}".encode(),
        *(compat.redis_field(f"{name}:{each.name}") for each in view.features),
    ]


def _send(client: Redis | RedisCluster, command: list[Argument]) -> None:
    """Run `command` for each row. In Redis's protocol it is an array of length-prefixed strings."""
    if isinstance(client, RedisCluster):
        return _send_to_cluster(client, command)
    parts: list[Argument] = [b"*%d\r\n" % len(command)]
    for argument in command:
        length = pc.binary_length(argument).cast(pa.string()).cast(pa.binary())
        parts += [b"$", length, b"\r\n", argument, b"\r\n"]
    packed = concatenate(*parts)
    offsets = np.frombuffer(packed.buffers()[1], np.int32, len(packed) + 1)
    data = memoryview(packed.buffers()[2])
    connection = client.connection_pool.get_connection()
    try:
        waiting = 0
        for start in range(0, len(packed) + IN_FLIGHT, IN_FLIGHT):
            # The server works on this batch while the replies to the last one are read.
            batch = offsets[start : start + IN_FLIGHT + 1]
            if len(batch) > 1:
                connection.send_packed_command([data[batch[0] : batch[-1]]], check_health=False)
            for _ in range(waiting):
                connection.read_response()
            waiting = max(len(batch) - 1, 0)
    except BaseException:
        connection.disconnect()  # unread replies would be taken for the next command's
        raise
    finally:
        client.connection_pool.release(connection)


def _send_to_cluster(client: RedisCluster, command: list[Argument]) -> None:
    """Each key may live on another node, which the cluster's own pipeline knows."""
    columns = [listed(argument, len(command[1])) for argument in command[1:]]
    with client.pipeline(transaction=False) as pipeline:
        for arguments in zip(*columns, strict=True):
            pipeline.execute_command(bytes(command[0]).decode(), *arguments)
        pipeline.execute()

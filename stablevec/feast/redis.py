"""Encoded rows into Feast's Redis hashes, as commands that are packed a column at a time."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast import FeatureView, RepoConfig
from feast.infra.online_stores.helpers import _mmh3, compute_versioned_name
from feast.infra.online_stores.redis import RedisOnlineStore
from google.protobuf.timestamp_pb2 import Timestamp
from redis import Redis

from stablevec.compute.arrays import without
from stablevec.feast.encoding import Encoded, join, listed

Argument: TypeAlias = bytes | pa.Array | pa.Scalar

IN_FLIGHT = 1024  # commands sent ahead of their replies


def write(
    store: RedisOnlineStore, config: RepoConfig, view: FeatureView, blocks: Iterable[Encoded]
) -> None:
    """One HSET a key. Feast's own write would drop a correction that keeps its timestamp."""
    client = store._get_client(config.online_store)
    send = _send_packed if isinstance(client, Redis) else _send_to_cluster
    for block in blocks:
        keys, time = join(block.keys, config.project.encode()), Timestamp()
        time.FromDatetime(block.time)
        values = [time.SerializeToString(), *(each.value for each in block.features.values())]
        fields = dict(zip(_fields(config, view), values, strict=True))
        if block.delete:
            send(client, [b"HDEL", keys, *fields])
            continue
        send(client, [b"HSET", keys, *(part for field in fields.items() for part in field)])
        if seconds := config.online_store.key_ttl_seconds:
            send(client, [b"EXPIRE", keys, b"%d" % seconds])


def sweep(store: RedisOnlineStore, config: RepoConfig, view: FeatureView, kept: pa.Array) -> None:
    """Delete the view's fields for all the project's keys but those `kept`."""
    client, project = store._get_client(config.online_store), config.project.encode()
    found = pa.array(client.scan_iter(b"*" + project, 10_000, "hash"), pa.binary())
    if len(others := without(found, join(kept, project))):
        send = _send_packed if isinstance(client, Redis) else _send_to_cluster
        send(client, [b"HDEL", others, *_fields(config, view)])


def _fields(config: RepoConfig, view: FeatureView) -> list[bytes]:
    name = compute_versioned_name(view, config.registry.enable_online_feature_view_versioning)
    return [f"_ts:{name}".encode(), *(_mmh3(f"{name}:{each.name}") for each in view.features)]


def _send_packed(client: Redis, command: list[Argument]) -> None:
    """In Redis's protocol, RESP, a command is an array of length-prefixed strings."""
    parts: list[Argument] = [b"*%d\r\n" % len(command)]
    for argument in command:
        length = pc.binary_length(argument).cast(pa.string()).cast(pa.binary())
        parts += [b"$", length, b"\r\n", argument, b"\r\n"]
    packed = join(*parts)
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


def _send_to_cluster(client: Redis, command: list[Argument]) -> None:
    """Each key may live on another node, which the cluster's own pipeline knows."""
    columns = [listed(argument, len(command[1])) for argument in command[1:]]
    with client.pipeline(transaction=False) as pipeline:
        for arguments in zip(*columns, strict=True):
            pipeline.execute_command(bytes(command[0]).decode(), *arguments)
        pipeline.execute()

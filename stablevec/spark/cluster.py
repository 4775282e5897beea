"""Events read by Spark's executors, with stablevec's own reader."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import RDD, TaskContext, cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from stablevec.compute.parts import Parts
from stablevec.errors import InputError, StablevecError
from stablevec.events.batch import Batch
from stablevec.events.machine import LEAST_SHARD, SHARD_BYTES, Machine, ReadChunk, Summary
from stablevec.filesystem import Location
from stablevec.spark.parts import SparkParts
from stablevec.tables import Source
from stablevec.tables.chunks import Chunk, in_chunks
from stablevec.tables.columns import Selection, Wanted, select
from stablevec.tables.files import format_of
from stablevec.tables.sources import Files, chunks_of, open_source

FRAME = "The DataFrame"
TASK_BYTES = 128 << 20  # how much of the files one task reads
LARGEST_SHARD = 16_000_000  # events; Spark cannot pass an object of over 2 GB


class Cluster(Machine):
    """A `Machine` whose batches stay on Spark's executors. `memory` is the limit of one task."""

    distributed = True

    def __init__(self, source: Source | None, memory: float, master: str | None) -> None:
        super().__init__(memory)
        self._persisted: list[RDD] = []
        given = source.sparkSession if isinstance(source, DataFrame) else None
        session = given or SparkSession.getActiveSession() or _start(master)
        if "connect" in type(session).__module__:
            raise InputError(
                "Spark Connect has no RDDs, which stablevec needs. Use a classic session."
            )
        self._context = session.sparkContext

    def read(
        self, source: Files | Source, wanted: Wanted, read: ReadChunk
    ) -> tuple[dict[str, int], Parts[Batch], list[Summary]]:
        if isinstance(source, DataFrame):
            sizes, rdd = {FRAME: 0}, _read_frame(source, wanted, read)
        else:
            sizes, tasks = self._tasks(source, wanted)
            count = max(self._context.defaultParallelism, sum(sizes.values()) // TASK_BYTES)
            given = self._context.parallelize(
                map(cloudpickle.dumps, tasks), min(count, len(tasks)) or 1
            )
            rdd = given.flatMap(lambda task: _read(read, pickle.loads(task)()))
        results = SparkParts[Any](rdd, self._persisted).kept()
        summaries = list(results.map(itemgetter(1)))
        for failure in (each for each in summaries if isinstance(each, Exception)):
            raise failure
        return sizes, results.map(itemgetter(0)), summaries

    def shards(self, events: int) -> tuple[int, int]:
        size = min(max(int(self.room / SHARD_BYTES), LEAST_SHARD), LARGEST_SHARD)
        cores = max(self._context.defaultParallelism, 2)
        return -(-events // (size * cores)) * cores, size

    def close(self) -> None:
        for rdd in self._persisted:
            rdd.unpersist()

    def _tasks(
        self, source: Files | Source, wanted: Wanted
    ) -> tuple[dict[str, int], list[Callable[[], Iterable[Chunk]]]]:
        """Each source's size, and the tasks: some row groups of Parquet, or a whole other file."""
        if not isinstance(source, Files):
            sizes, chunks = open_source(source, wanted)
            # A slice would be pickled with all of its table.
            copies = ((each, each.load().take(np.arange(each.rows))) for each in chunks)
            return sizes, [[replace(each, load=rows.slice)].copy for each, rows in copies]
        step = min(TASK_BYTES, sum(source.values()) // self._context.defaultParallelism + 1)
        portions = {
            p: -(-size // step) if isinstance(p, Location) and format_of(p) == "parquet" else 1
            for p, size in source.items()
        }
        return {str(path): size for path, size in source.items()}, [
            partial(chunks_of, path, wanted, (number, max(count, 1)))
            for path, count in portions.items()
            for number in range(max(count, 1))
        ]


def _start(master: str | None) -> SparkSession:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.Builder().appName("stablevec").config("spark.log.level", "ERROR")
    builder = builder.config("spark.ui.showConsoleProgress", sys.stderr.isatty())
    try:
        return (builder.master(master) if master else builder).getOrCreate()
    except (PySparkException, Py4JError) as error:
        cause = str(error).partition("\n\tat")[0].replace("\n", " ")
        raise InputError(f"Spark did not start. Check Java and `spark_master`. {cause}") from None


def _read(read: ReadChunk, chunks: Iterable[Chunk]) -> Iterator[Any]:
    """Bad input travels to the driver as a result, or Spark would retry it and bury the message."""
    try:
        yield from map(read, chunks)
    except StablevecError as error:
        yield None, error


def _read_frame(frame: DataFrame, wanted: Wanted, read: ReadChunk) -> RDD:
    selection = select(wanted, FRAME, frame.columns)

    def decode(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for result in _read(read, _chunks(batches, selection)):
            yield pa.record_batch({"result": pa.array([pickle.dumps(result, 5)], pa.binary())})

    needed = frame.select(*(f"`{name.replace('`', '``')}`" for name in selection.needed))
    return needed.mapInArrow(decode, "result binary").rdd.map(lambda row: pickle.loads(row[0]))


def _chunks(batches: Iterable[pa.RecordBatch], selection: Selection) -> Iterator[Chunk]:
    context, held = TaskContext.get(), []
    first = context.partitionId() << 33 if context else 0  # as Spark numbers rows
    for batch in chain(batches, [None]):
        held += [] if batch is None else [batch]
        if held and (batch is None or sum(map(len, held)) >= selection.wanted.rows_at_once):
            rows, held = pa.Table.from_batches(held), []
            yield from in_chunks(selection, [rows], first)
            first += len(rows)

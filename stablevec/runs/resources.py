"""The engine, memory and threads of a run. None of them shows in its result."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import pyarrow as pa

from stablevec.errors import InputError, needs_extra
from stablevec.events.engine import RESERVE, Engine, usual_memory
from stablevec.options import Resources

TASK_MEMORY = 2e9


@contextmanager
def engine_for(source: Any, options: Mapping[str, Any]) -> Iterator[Engine]:
    given, frame = Resources().updated(options), type(source).__module__.startswith("pyspark")
    if frame and given.engine == "local":
        raise InputError('A Spark DataFrame is not collected. Leave out engine="local".')
    with ExitStack() as stack:
        stack.callback(pa.set_cpu_count, pa.cpu_count())
        if frame or given.engine == "spark" or given.spark_master:
            with needs_extra("spark", "--engine spark"):
                from stablevec.spark.engine import SparkEngine
            spark = SparkEngine(source, given.memory_limit or TASK_MEMORY, given.spark_master)
            pa.set_cpu_count(given.threads or pa.cpu_count())
            yield stack.enter_context(closing(spark))
        else:
            memory = given.memory_limit or usual_memory()
            # Each thread holds a chunk of raw rows.
            pa.set_cpu_count(given.threads or min(pa.cpu_count(), max(int(memory / RESERVE), 1)))
            yield Engine(memory)

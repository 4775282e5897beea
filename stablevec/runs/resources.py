"""The machine, memory and threads of a run. None of them changes its result."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from stablevec.compute import parallel
from stablevec.errors import InputError, needs_extra
from stablevec.events.machine import RESERVE, Machine, usual_memory
from stablevec.keywords import LimitOptions
from stablevec.options import Resources
from stablevec.tables import Source
from stablevec.tables.sources import is_spark

TASK_MEMORY = 2e9


@contextmanager
def machine_for(source: Source | None, options: LimitOptions) -> Iterator[Machine]:
    """This machine, or a Spark cluster if the options or the source call for one."""
    given, cores = Resources().updated(options), parallel.threads()
    if (is_spark(source) or given.spark_master) and given.engine == "local":
        raise InputError('A Spark DataFrame or `spark_master` needs Spark, not `engine="local"`.')
    if is_spark(source) or given.engine == "spark" or given.spark_master:
        with needs_extra("spark", '`engine="spark"`'):
            from stablevec.spark.cluster import Cluster
        cluster = Cluster(source, given.memory_limit or TASK_MEMORY, given.spark_master)
        with closing(cluster), parallel.limited_to(given.threads or cores):
            yield cluster
        return
    memory = given.memory_limit or usual_memory()
    # Each thread holds a chunk of raw rows.
    with parallel.limited_to(given.threads or min(cores, max(int(memory / RESERVE), 1))):
        yield Machine(memory)

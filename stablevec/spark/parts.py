"""Parts as a Spark RDD."""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

from pyspark import RDD, StorageLevel

from stablevec.compute.parts import Item, Join, Other, Parts, Result, Split


class SparkParts(Parts[Item]):
    def __init__(self, rdd: RDD, persisted: list[RDD]) -> None:
        """`persisted` gathers the RDDs that `Cluster.close` must free."""
        self._rdd, self._persisted = rdd, persisted

    def __iter__(self) -> Iterator[Item]:
        return iter(self._rdd.collect())

    def one_by_one(self) -> Iterator[Item]:
        """Compute all parts at once, but fetch one at a time: Spark limits a job's results."""
        self.kept()._rdd.count()
        return self._rdd.toLocalIterator(prefetchPartitions=True)

    def map(self, work: Callable[[Item], Other]) -> "SparkParts[Other]":
        return SparkParts(self._rdd.map(work), self._persisted)

    def kept(self, if_free: bool = False) -> "SparkParts[Item]":
        if not if_free:
            self._persisted.append(self._rdd.persist(StorageLevel.DISK_ONLY))
        return self

    def regroup(
        self, split: Split[Item, Other], join: Join[Other, Result], groups: int
    ) -> "SparkParts[Result]":
        def deal(partition: int, items: Iterable[Item]) -> Iterator[tuple[int, Any]]:
            for number, row in enumerate(split(items)):
                for group, piece in enumerate(row):
                    yield group, ((partition, number), piece)

        def gather(pairs: Iterable[tuple[int, Any]]) -> list[Result]:
            pieces = sorted(map(itemgetter(1), pairs), key=itemgetter(0))
            return [join([piece for _, piece in pieces])]

        dealt = self._rdd.mapPartitionsWithIndex(deal).partitionBy(groups, int)
        return SparkParts(dealt.mapPartitions(gather), self._persisted)

    def funnel(
        self, expand: Callable[[Item], Iterable[Other]], take: Callable[[Iterable[Other]], Result]
    ) -> Result:
        def numbered(partition: int, items: Iterable[Item]) -> Iterator[tuple[Any, Other]]:
            results = (each for item in items for each in expand(item))
            return (((partition, number), each) for number, each in enumerate(results))

        def finish(pairs: Iterable[tuple[Any, Other]]) -> list[Any]:
            try:
                return [take(map(itemgetter(1), pairs))]
            except OSError as error:  # returned, or Spark would wrap it in an error of its own
                return [error]

        single = self._rdd.mapPartitionsWithIndex(numbered).repartitionAndSortWithinPartitions(
            1, len
        )
        result = single.mapPartitions(finish).collect()[0]
        if isinstance(result, OSError):
            raise result
        return result

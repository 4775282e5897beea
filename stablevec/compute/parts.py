"""Data in parts, each of which fits in memory. Code written against it runs on any engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import call
from typing import Generic, TypeVar

import pyarrow as pa

from stablevec.compute import parallel
from stablevec.compute.spill import Spill

Item = TypeVar("Item")
Other = TypeVar("Other")
Result = TypeVar("Result")


class Parts(ABC, Generic[Item]):
    """An ordered collection that is computed anew each time it is read, unless it is `kept`."""

    @abstractmethod
    def __iter__(self) -> Iterator[Item]:
        """Brings each part to this process, so it is for small ones."""

    def one_by_one(self) -> Iterator[Item]:
        """The same, for parts that are large together."""
        return iter(self)

    @abstractmethod
    def map(self, work: Callable[[Item], Other]) -> "Parts[Other]": ...

    @abstractmethod
    def kept(self, if_free: bool = False) -> "Parts[Item]":
        """Computed only once; with `if_free`, only if that takes no disk."""

    @abstractmethod
    def regroup(
        self,
        split: Callable[[Iterable[Item]], Iterable[Sequence[Other]]],
        join: Callable[[list[Other]], Result],
        groups: int,
    ) -> "Parts[Result]":
        """`split` turns consecutive parts into rows of one share a group. Each group's shares are
        then joined, in order."""

    @abstractmethod
    def release(self) -> None:
        """Free the room that the parts take here. They are not read again."""

    @abstractmethod
    def funnel(
        self, expand: Callable[[Item], Iterable[Other]], take: Callable[[Iterable[Other]], Result]
    ) -> Result:
        """Pass all that the parts expand to, in order, to one call of `take`, wherever they are."""


class LocalParts(Parts[Item]):
    """Parts on this machine. Several are worked on at once, and kept in a temporary file."""

    def __init__(self, loaders: list[Callable[[], Item]], spilled: bool = True) -> None:
        self._loaders, self._spilled = loaders, spilled

    @classmethod
    def of(cls, *items: Item) -> "LocalParts[Item]":
        return cls([partial(_itself, item) for item in items], spilled=False)

    def __iter__(self) -> Iterator[Item]:
        for item in parallel.stream(call, self._loaders, ahead=1):
            yield item
            if self._spilled:
                give_back()

    def map(self, work: Callable[[Item], Other]) -> "LocalParts[Other]":
        return LocalParts([partial(_apply, work, load) for load in self._loaders], self._spilled)

    def kept(self, if_free: bool = False) -> "LocalParts[Item]":
        if len(self._loaders) == 1:
            return LocalParts.of(*self)
        return self if if_free else LocalParts(list(self.map(Spill().put)))

    def regroup(
        self,
        split: Callable[[Iterable[Item]], Iterable[Sequence[Other]]],
        join: Callable[[list[Other]], Result],
        groups: int,
    ) -> "LocalParts[Result]":
        loaders = self._loaders
        spill, step = Spill(), -(-len(loaders) // groups)

        def cut(start: int) -> list[Callable[[int], Other]]:
            return [*map(spill.put_row, split(map(call, loaders[start : start + step])))]

        rows = [*chain.from_iterable(parallel.stream(cut, range(0, len(loaders), step)))]
        give_back()
        numbers = LocalParts([partial(_itself, group) for group in range(groups)])
        return numbers.map(lambda group: join([row(group) for row in rows]))

    def release(self) -> None:
        self._loaders = []

    def funnel(
        self, expand: Callable[[Item], Iterable[Other]], take: Callable[[Iterable[Other]], Result]
    ) -> Result:
        return take(chain.from_iterable(map(expand, self)))


def give_back() -> None:
    """Allocators keep freed memory for each thread, which would count against the limit."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def _itself(item: Item) -> Item:
    return item


def _apply(work: Callable[[Item], Other], load: Callable[[], Item]) -> Other:
    return work(load())

"""Data in parts, each of which fits in memory. Code written against it runs on any engine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import call
from typing import Generic, TypeVar

from stablevec.compute import parallel
from stablevec.compute.spill import Spill

Item = TypeVar("Item")
Other = TypeVar("Other")
Result = TypeVar("Result")
# Turns consecutive parts into rows, each with one share for every group.
Split = Callable[[Iterable[Item]], Iterable[Sequence[Other]]]
Join = Callable[[list[Other]], Result]


class Parts(Generic[Item]):
    """An ordered collection that is computed anew each time it is read, unless it is `kept`.

    These are on this machine, where several are worked on at once. `SparkParts` stands in for them.
    """

    def __init__(self, loaders: list[Callable[[], Item]]) -> None:
        self._loaders = loaders

    @staticmethod
    def of(*items: Other) -> "Parts[Other]":
        return Parts([partial(_itself, item) for item in items])

    def __iter__(self) -> Iterator[Item]:
        """Bring the parts to this process. Use it only if they are small."""
        return parallel.stream(call, self._loaders, ahead=1)

    def one_by_one(self) -> Iterator[Item]:
        """Bring the parts to this process one at a time, since together they may not fit."""
        return iter(self)

    def map(self, work: Callable[[Item], Other]) -> "Parts[Other]":
        return Parts([partial(_apply, work, load) for load in self._loaders])

    def kept(self, if_free: bool = False) -> "Parts[Item]":
        """The same parts, computed only once. With `if_free`, only if that takes no disk."""
        if len(self._loaders) == 1:
            return Parts.of(*self)
        return self if if_free else Parts(list(self.map(Spill().put)))

    def regroup(
        self, split: Split[Item, Other], join: Join[Other, Result], groups: int
    ) -> "Parts[Result]":
        """Deal the parts out to `groups`, and join each group's shares in order."""
        spill, step = Spill(), -(-len(self._loaders) // groups)

        def cut(start: int) -> list[Callable[[int], Other]]:
            return [*map(spill.put_row, split(map(call, self._loaders[start : start + step])))]

        rows = [*chain.from_iterable(parallel.stream(cut, range(0, len(self._loaders), step)))]
        return Parts.of(*range(groups)).map(lambda group: join([row(group) for row in rows]))

    def funnel(
        self, expand: Callable[[Item], Iterable[Other]], take: Callable[[Iterable[Other]], Result]
    ) -> Result:
        """Pass all that the parts expand to, in order, to one call of `take`, wherever they are."""
        return take(chain.from_iterable(map(expand, self)))


def _itself(item: Item) -> Item:
    return item


def _apply(work: Callable[[Item], Other], load: Callable[[], Item]) -> Other:
    return work(load())

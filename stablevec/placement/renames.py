"""Renames that users declare, such as a site's redirects: which page each new name stands for."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from stablevec.placement.decisions import Frozen
from stablevec.results import SkippedRename


class Declared(NamedTuple):
    sources: Mapping[str, str]  # for each new name, the page of the space whose vector it takes
    skipped: list[SkippedRename]


def resolve(
    renames: Sequence[tuple[str, str]], frozen: Frozen, reverted: Container[tuple[str, str]]
) -> Declared:
    """Follow each chain of (old, new) names from the space's pages.

    Of several old pages, a name takes after the first in the space: the oldest, then the busiest.
    A pair of source and new name that was `reverted` stays out.
    """
    cyclic, following = _in_cycles(renames), defaultdict(list)
    for old, new in renames:
        if (old, new) not in cyclic and new not in frozen.rows:
            following[old].append(new)
    sources: dict[str, str] = {}
    for page in sorted(following.keys() & frozen.rows.keys(), key=frozen.rows.__getitem__):
        names = [*following[page]]
        while names:
            if (name := names.pop()) not in sources and (page, name) not in reverted:
                sources[name] = page
                names += following[name]

    def root(name: str) -> int | None:
        row = frozen.rows.get(sources.get(name, name))
        return None if row is None else frozen.roots[row]

    applied = {new for old, new in renames if new in frozen.rows and root(old) == root(new)}

    def fault(old: str, new: str) -> str | None:
        if (old, new) in cyclic:
            return "part of a cycle"
        if root(old) is None:
            return "the old name has no vector"
        if new in frozen.rows:
            return None if new in applied else "the new name has a vector already"
        return None if new in sources else "reverted"

    faults = ((old, new, fault(old, new)) for old, new in renames)
    skipped = [SkippedRename(old=old, new=new, reason=why) for old, new, why in faults if why]
    return Declared(dict(sorted(sources.items())), skipped)


def _in_cycles(renames: Sequence[tuple[str, str]]) -> set[tuple[str, str]]:
    numbers: dict[str, int] = {}
    ends = [numbers.setdefault(name, len(numbers)) for pair in renames for name in pair]
    old, new = np.array(ends, np.int32).reshape(-1, 2).T
    graph = csr_array((np.ones(len(old)), (old, new)), shape=(len(numbers), len(numbers)))
    _, loops = connected_components(graph, connection="strong")
    return {renames[at] for at in np.flatnonzero(loops[old] == loops[new]).tolist()}

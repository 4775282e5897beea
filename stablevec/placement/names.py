"""The parts of names, and the existing names near each new one, without comparing all pairs."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from scipy.sparse import csr_array

from stablevec.compute import parallel
from stablevec.compute.grouping import group_rows
from stablevec.compute.jit import kernel

MAX_CANDIDATES = 50
TILE = 4  # letters


class Candidates(NamedTuple):
    """The existing pages with the nearest names, nearest first."""

    rows: np.ndarray
    distances: np.ndarray


class _Spellings(NamedTuple):
    lengths: np.ndarray
    owners: np.ndarray  # the name of each letter, with all the names in a row
    marks: np.ndarray  # for each name, 256 bits that mark the hashes of its pairs of letters
    tiles: np.ndarray  # for each letter, a hash of the tile that starts with it

    @classmethod
    def of(cls, names: Sequence[str], bits: int) -> "_Spellings":
        lengths = np.fromiter(map(len, names), np.int64, len(names))
        letters = np.frombuffer(("".join(names) + " " * (TILE - 1)).encode("utf-32-le"), np.uint32)
        owners = np.repeat(np.arange(len(names), dtype=np.int32), lengths)
        pairs = (letters[:-1] * np.uint32(0x9E3779B1) ^ letters[1:]) * np.uint32(0x85EBCA6B)
        tiles = (pairs[:-2] * np.uint32(0x9E3779B1) ^ pairs[2:]) * np.uint32(0xC2B2AE35)
        marks, inside = np.zeros((len(names), 256), bool), np.flatnonzero(owners[:-1] == owners[1:])
        marks[owners[inside], pairs[inside] >> 24] = True
        marks = np.packbits(marks, axis=1).view(np.uint64)
        return cls(lengths, owners, marks, (tiles >> 32 - bits).astype(np.int32))


def name_parts(names: pa.StringArray) -> csr_array:
    """For each name, a 1 in the column of each run of letters and digits that it has."""
    split = pc.split_pattern_regex(pc.utf8_lower(names), r"[^\pL\pN]+")
    found = split.flatten().dictionary_encode()
    real = pc.not_equal(found.dictionary, "").to_numpy(zero_copy_only=False)
    entries = real[found.indices], found.indices.to_numpy().copy(), split.offsets.to_numpy().copy()
    parts = csr_array(entries, shape=(len(names), len(real)))
    parts.sum_duplicates()
    return parts.astype(np.float32)


def find_candidates(
    new: Sequence[str], existing: Sequence[str], max_distance: float
) -> list[Candidates]:
    """For each new name, those whose edit distance over the longer length is below the limit."""
    if not new:
        return []
    bits, names = min(len(existing).bit_length() + 4, 24), np.array(existing, object)
    old, asked = _Spellings.of(existing, bits), _Spellings.of(new, bits)
    offsets, places = group_rows(old.tiles, 1 << bits)
    holders, ends = old.owners[places], np.cumsum(asked.lengths)
    everyone = np.arange(len(existing), dtype=np.int32)

    def suspects(at: int) -> np.ndarray:
        """An edit spoils at most one tile, so a name k edits away has one of any k + 1."""
        length = asked.lengths[at]
        edits = int(max_distance * length / max(1 - max_distance, 1e-9) + 1e-9)
        tiles = asked.tiles[ends[at] - length + length % TILE : ends[at] : TILE]
        lists = sorted((holders[offsets[tile] : offsets[tile + 1]] for tile in tiles), key=len)
        if len(lists) <= edits or sum(map(len, lists[: edits + 1])) > len(existing):
            return everyone
        return np.concatenate(lists[: edits + 1])

    def find(at: int) -> Candidates:
        length, mark = asked.lengths[at], asked.marks[at]
        rows = _possible(suspects(at), length, mark, old.lengths, old.marks, max_distance)
        rows = np.unique(rows)
        longer = np.maximum(old.lengths[rows], length)
        most = int(max_distance * longer.max(initial=0))
        edits = cdist([new[at]], names[rows], scorer=Levenshtein.distance, score_cutoff=most)[0]
        near = np.flatnonzero(edits / longer < max_distance)
        near = near[np.argsort(edits[near] / longer[near], kind="stable")[:MAX_CANDIDATES]]
        return Candidates(rows[near], edits[near] / longer[near])

    costs = np.arange(len(new) + 1) * (len(existing) // 64 + 1)
    return [*chain(*parallel.blocks(lambda start, stop: [*map(find, range(start, stop))], costs))]


@kernel
def _possible(
    suspects: np.ndarray,
    length: int,
    mark: np.ndarray,
    lengths: np.ndarray,
    marks: np.ndarray,
    max_distance: float,
) -> np.ndarray:
    """Those that may be near enough: an edit changes the length by one, and two bigrams."""
    rows, count = np.empty(len(suspects), np.int64), 0
    for row in suspects:
        lost = gained = 0
        for word in range(4):
            lost += _ones(mark[word] & ~marks[row, word])
            gained += _ones(marks[row, word] & ~mark[word])
        least = max((max(lost, gained) + 1) // 2, abs(lengths[row] - length), 1)
        rows[count] = row
        count += least < max_distance * max(lengths[row], length) + 1e-9
    return rows[:count].copy()


@kernel
def _ones(bits: np.uint64) -> int:
    """LLVM makes one instruction of this."""
    count = 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count

"""The default for text: a spectral model in which the forms of a word share their evidence.

Most words of a small corpus are too rare to learn from alone. So words that start alike form a
family, which counts as one context. Each word is then averaged with the members of its family that
it resembles in spelling or in use.
"""

from collections import Counter
from itertools import permutations

import numpy as np
from rapidfuzz.distance import Prefix
from scipy.sparse import csr_array, eye_array

from stablevec.compute import parallel
from stablevec.compute.grouping import group_rows
from stablevec.compute.jit import kernel
from stablevec.compute.neighbours import unit
from stablevec.compute.products import multiply
from stablevec.compute.sparse import RowBlock, stack
from stablevec.compute.spectrum import eigenpairs
from stablevec.options import Training
from stablevec.training.association import Association, scaled
from stablevec.training.trainers import Corpus

STEM = 5  # letters
LARGEST_FAMILY = 50  # more words than this share a prefix, not a meaning
MANY_WORDS = 50_000  # with this many, a third pass costs more than it gains
POWER = 0.85  # of the eigenvalues: 0.5 would favour likeness, and 1 relatedness
OPPOSED = 0.1  # the weight of directions with a negative eigenvalue, which part neighbours
KINSHIP = 0.8  # two words are kin if their share of common letters plus their cosine is above this


def fit(corpus: Corpus, training: Training) -> np.ndarray:
    words = corpus.pages.to_pylist()
    family = _families(words) if len(words) > 2 * training.dim else np.arange(len(words))
    pairs, rng = corpus.association, np.random.default_rng(training.seed)
    among = _company(pairs, family, family)
    values, axes = eigenpairs(among, training.dim, rng, 3 if len(words) < MANY_WORDS else 2)
    del among
    size = np.maximum(np.abs(values), 1e-6 * np.abs(values[0]))
    vectors = multiply(_company(pairs, np.arange(len(words)), family), axes)
    del axes
    vectors *= np.where(values > 0, 1, OPPOSED).astype(np.float32) * size ** (POWER - 1)
    kin = _kin(words, family, vectors[:, 1:] * size[1:] ** (0.5 - POWER))
    return unit(unit(multiply(kin, vectors)) + unit(vectors))


def _families(words: list[str]) -> np.ndarray:
    stems = [word[:STEM] if word.isalpha() else word for word in words]
    sizes, numbers = Counter(stems), dict[str, int]()
    stems = [s if sizes[s] <= LARGEST_FAMILY else w for w, s in zip(words, stems, strict=True)]
    return np.array([numbers.setdefault(stem, len(numbers)) for stem in stems])


def _company(pairs: Association, group: np.ndarray, family: np.ndarray) -> csr_array:
    """For each group of words and each family, √count over the fourth root of its chance count.

    Unlike PMI this keeps something of how common a pair is, and it ignores the corpus's size.
    """
    offsets, members = group_rows(group, group.max() + 1)
    ends = np.append(0, np.cumsum(np.diff(pairs.weights.indptr)[members]))[offsets]
    entries = (pairs.weights.indptr, pairs.weights.indices, pairs.weights.data, 1 / pairs.kept)

    def block(start: int, stop: int) -> RowBlock:
        rows = RowBlock.empty(stop - start, ends[stop] - ends[start], np.float32)
        _add_rows(offsets[start : stop + 1], members, *entries, group, family, *rows)
        return rows

    counts = stack(parallel.blocks(block, ends), family.max() + 1)
    mass = np.add.reduceat(counts.data, counts.indptr[:-1])
    of_families = np.bincount(family, (mass / np.diff(offsets))[group])
    damped = scaled(counts, of_families**-0.5, mass**-0.5, out=counts.data)
    np.sqrt(damped.data, out=damped.data)
    return damped


@kernel
def _add_rows(
    offsets: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    factors: np.ndarray,
    group: np.ndarray,
    family: np.ndarray,
    lengths: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Pairs within a group say nothing. A trace of them stays, so that no row is empty."""
    slot, used = np.full(len(family), -1, np.int64), 0
    for row in range(len(lengths)):
        start = used
        for word in members[offsets[row] : offsets[row + 1]]:
            for at in range(bounds[word], bounds[word + 1]):
                other = others[at]
                column = family[other]
                if slot[column] < start:
                    slot[column], columns[used], counts[used] = used, column, 0
                    used += 1
                share = 0.01 if group[other] == group[word] else 1.0
                counts[slot[column]] += share * weights[at] * factors[word] * factors[other]
        lengths[row] = used - start


def _kin(words: list[str], family: np.ndarray, usage: np.ndarray) -> csr_array:
    """Each word, and those of its family that are spelled or used enough like it."""
    usage = unit(usage)
    usage = unit(usage - usage.mean(0))
    by_family = np.argsort(family, kind="stable")
    groups = np.split(by_family, np.flatnonzero(np.diff(family[by_family])) + 1)
    pairs = [
        (group[one], group[other])
        for group in groups
        if len(group) > 1
        for cosines, forms in [(usage[group] @ usage[group].T, [words[row] for row in group])]
        for one, other in permutations(range(len(group)), 2)
        if cosines[one, other] + Prefix.normalized_similarity(forms[one], forms[other]) > KINSHIP
    ]
    entries = np.ones(len(pairs), np.float32), np.array(pairs, np.int32).reshape(-1, 2).T
    itself = eye_array(len(words), dtype=np.float32, format="csr")
    return itself + csr_array(entries, shape=itself.shape)

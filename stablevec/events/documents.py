"""Documents as events: a word is a page, and a document is a session."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import filled
from stablevec.options import Cleaning

LONGEST_WORD = 64


def split_words(
    texts: pa.StringArray, cleaning: Cleaning
) -> tuple[pa.StringArray, np.ndarray, np.ndarray]:
    """The distinct words, each word of the texts as its place among those, and each text's count.

    The texts are only cut at spaces. All other work is done once for each distinct piece.
    """
    split = pc.ascii_split_whitespace(texts)
    pieces = split.flatten().dictionary_encode()
    parts = pc.split_pattern_regex(normalized(pieces.dictionary, cleaning), r"[^\pL\pM\pN]+")
    candidates = parts.flatten()
    words = candidates.filter(_meaningful(candidates, cleaning)).unique()
    codes = filled(pc.index_in(candidates, words), -1)
    offsets = np.append(0, np.cumsum(codes >= 0))[parts.offsets.to_numpy()].astype(np.int32)
    found = pa.ListArray.from_arrays(offsets, codes[codes >= 0]).take(pieces.indices)
    counts = np.diff(found.offsets.to_numpy()[split.offsets.to_numpy()])
    return words, found.flatten().to_numpy(), counts


def normalized(texts: pa.StringArray, cleaning: Cleaning) -> pa.StringArray:
    """One spelling for each word: composed accents, no apostrophes, and usually lower case."""
    texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), "['\u2019\u00ad]", "")
    return texts if cleaning.keep_case else pc.utf8_lower(texts)


def _meaningful(words: pa.StringArray, cleaning: Cleaning) -> pa.BooleanArray:
    stop_words = pa.array(cleaning.stop_words.split(), pa.string())
    stop_words = pc.utf8_lower(normalized(stop_words, cleaning))
    empty = pc.match_substring_regex(words, rf"^(\pN*|{cleaning.mask})$")
    noise = pc.or_(empty, pc.greater(pc.utf8_length(words), LONGEST_WORD))
    return pc.invert(pc.or_(noise, pc.is_in(pc.utf8_lower(words), stop_words)))

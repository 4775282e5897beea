"""Documents as events: a word is a page, and a document is a session."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.arrays import filled
from stablevec.events.batch import Batch
from stablevec.events.fingerprints import hash_names
from stablevec.options import Cleaning, Reading
from stablevec.tables.chunks import ROW
from stablevec.tables.columns import Column

LONGEST_WORD = 64
# What is looked for, unless a column is named. The last name of each is the CFPB's.
COLUMNS = {
    "text": Column(("text", "narrative", "Consumer complaint narrative"), "text"),
    "client": Column(("client_id", "document_id", "doc_id", "id", "Complaint ID"), "id", False),
    "time": Column(("timestamp", "date", "Date received"), "time", False),
}


def code_documents(
    rows: pa.RecordBatch, reading: Reading, stamp: int, label: str
) -> tuple[Batch, Counter[str]]:
    """An event for each word, and how many documents were left out for each reason.

    Without a column of dates, documents get the time `stamp`. Without one of ids, each is known
    by `label` and its row's number.
    """
    assert reading.cleaning
    texts, dated = rows["text"].fill_null(""), "time" in rows.column_names
    pages, page, lengths = split_words(texts, reading.cleaning)
    if "client" in rows.column_names:
        clients, client = rows["client"].dictionary, filled(rows["client"].indices, -1)
    else:
        clients = pc.binary_join_element_wise(label, rows[ROW].cast(pa.string()), "")
        client = np.arange(len(texts), dtype=np.int32)
    if reading.client_column is None:  # all documents without an id count as one client
        client = np.where(client < 0, np.int32(len(clients)), client)
        clients = pa.concat_arrays([clients, pa.array([""])])
    time = filled(rows["time"], 0) if dated else np.full(len(texts), stamp)
    by_document = {"client": client, "time": time, "session": hash_names(texts)}
    columns = {role: np.repeat(values, lengths) for role, values in by_document.items()}
    batch = Batch(clients, pages, columns | {"page": page}, stamp=0 if dated else stamp)
    complete, empty = (client >= 0) & (time > 0), lengths == 0
    left_out = Counter(empty=empty.sum(), incomplete=(~complete & ~empty).sum())
    return batch.where(np.repeat(complete, lengths)), left_out


def split_words(
    texts: pa.StringArray, cleaning: Cleaning
) -> tuple[pa.StringArray, np.ndarray, np.ndarray]:
    """Returns the distinct words, the texts' words as positions in those, and each text's length.

    For speed, the texts are only cut at spaces, and each distinct piece is then cleaned once.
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

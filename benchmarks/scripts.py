"""Mean pooling without stablevec: `scripts.py pandas|arrow EVENTS PAGES AS_OF OUT`."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from scipy.sparse import csr_array

TEXT = {".csv": pyarrow.csv.read_csv, ".jsonl": pyarrow.json.read_json}


def with_pandas(path: str, pages: pa.Array, window: list[tuple]) -> tuple:
    import pandas as pd

    events = pd.read_parquet(path, columns=["client_id", "page"], filters=window)
    client, ids = pd.factorize(events["client_id"])
    return pa.array(ids), client, pd.Index(pages.to_pylist()).get_indexer(events["page"])


def with_arrow(path: str, pages: pa.Array, window: list[tuple]) -> tuple:
    names = ["client_id", "page"]
    if text := TEXT.get(Path(path).suffix):
        events = text(path)  # all of it lies in the window
        events = pa.table({name: events[name].dictionary_encode() for name in names})
    else:
        events = pq.read_table(path, columns=names, filters=window, read_dictionary=names)
    client, page = (column.combine_chunks() for column in events.unify_dictionaries().columns)
    rows = pc.index_in(page.dictionary, pages).fill_null(-1).to_numpy()
    return client.dictionary, client.indices.to_numpy(), rows[page.indices.to_numpy()]


def main(kind: str, events: str, stored: str, as_of: str, out: str) -> None:
    table, end = pq.read_table(stored), datetime.fromisoformat(as_of).replace(tzinfo=UTC)
    vectors = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    window = [("timestamp", ">=", end - timedelta(days=365)), ("timestamp", "<", end)]
    read = {"pandas": with_pandas, "arrow": with_arrow}[kind]
    ids, client, page = read(events, table["page"].combine_chunks(), window)
    known = page >= 0
    entries = np.ones(known.sum(), np.float32), (client[known], page[known])
    visits = csr_array(entries, shape=(len(ids), len(vectors)))
    counts = visits.sum(1)
    means = (visits @ vectors)[counts > 0] / counts[counts > 0, None]
    offsets = np.arange(len(means) + 1, dtype=np.int32) * vectors.shape[1]
    rows = {
        "client_id": ids.filter(counts > 0),
        "embedding": pa.ListArray.from_arrays(offsets, means.ravel()),
    }
    pq.write_table(pa.table(rows), out, use_dictionary=False, compression="none")


if __name__ == "__main__":
    main(*sys.argv[1:])

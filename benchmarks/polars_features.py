"""SVD + RFM features from fixed factors, as one would write them in Polars and scipy.

Usage: polars_features.py PAGES AS_OF OUT FILES...
"""

import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
from scipy.sparse import csr_array

pages_file, as_of, out, *files = sys.argv[1:]
now = datetime.fromisoformat(as_of).replace(tzinfo=UTC)
pages = pl.read_parquet(pages_file)["page"]
# Which factors they are does not change the time.
factors = np.random.default_rng(0).normal(size=(len(pages), 64)).astype(np.float32)
events = pl.scan_parquet(files).filter(pl.col("timestamp") < now)
age = (now - pl.col("timestamp")).dt.total_seconds() / 86_400
totals = events.group_by("client_id").agg(
    events=pl.len(), last=age.min(), first=age.max(), days=pl.col("timestamp").dt.date().n_unique()
)
totals = totals.collect(engine="streaming")
numbered = events.select(
    client=pl.col("client_id").cast(pl.Enum(totals["client_id"])).to_physical(),
    page=pl.col("page").cast(pl.Enum(pages), strict=False).to_physical(),
)
client, page = numbered.drop_nulls().collect(engine="streaming")
shape = len(totals), len(pages)
counts = csr_array((np.ones(len(page), np.float32), (client.to_numpy(), page.to_numpy())), shape)
counts.data = 1 + np.log(counts.data)
taste = counts @ factors
taste /= np.maximum(np.linalg.norm(taste, axis=1, keepdims=True), 1e-12)
rfm = np.log1p(np.column_stack([totals.drop("client_id"), np.diff(counts.indptr)]))
features = np.hstack([taste, rfm], dtype=np.float32)
totals.select("client_id", embedding=pl.Series(features)).write_parquet(out)

"""Immutable Parquet files under a log of manifests. See docs/store.md for the layout."""

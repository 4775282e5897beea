"""Sessions to pair counts, and pair counts to vectors."""

"""Scores of a space on your own data. Nothing here writes to the store."""

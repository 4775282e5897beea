"""The whole job on generated data."""

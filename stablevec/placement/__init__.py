"""Giving new pages vectors in a frozen space."""

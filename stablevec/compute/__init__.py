"""Threads, compiled loops and sparse products that every algorithm shares."""

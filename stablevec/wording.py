"""Wording that messages share."""


def counted(count: int, noun: str) -> str:
    """A count with its noun, in the plural if need be: "1 page", "1,200 pages"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"

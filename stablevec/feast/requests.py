"""What a request to a live view says of one client: JSON text in the field `recent_events`.

Feast guesses a request field's type from its values. It fails on an empty list and on one that
mixes 5 with 2.5, turns null into 0 and cuts times to seconds. Text passes through unchanged.
"""

import json
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from stablevec.clock import When
from stablevec.errors import InputError

FIELD = "recent_events"
_FORM = (
    'Write it as JSON text, such as \'{"pages": ["cards:home"], "times": ["2024-04-01T09:30Z"]}\', '
    "or make it with stablevec.feast.recent_events()."
)


def recent_events(
    pages: Iterable[str] = (),
    times: Iterable[When] = (),
    amounts: Iterable[float | None] | None = None,
    *,
    as_of: When | None = None,
) -> str:
    """One client's events, as the value of a live view's request field `recent_events`.

    `pages` are as the log has them. `times` and `amounts` have a value for each page. `as_of` asks
    for the profile at that instant, in place of now.
    """
    if isinstance(pages, str):
        raise InputError("Give a list of pages, and as many of anything else.")
    lists = {"pages": pages, "times": times, "amounts": amounts}
    given = {name: list(values) for name, values in lists.items() if values is not None}
    return json.dumps(given | ({} if as_of is None else {"as_of": as_of}), default=_plain)


def _plain(value: Any) -> object:
    """A value of Arrow, numpy or pandas, or a time, as one that JSON has."""
    if hasattr(value, "as_py"):
        return value.as_py()
    if pd.isna(value):
        return None
    if isinstance(value, date):
        return value.isoformat()
    return value.item() if isinstance(value, np.number) else str(value)


class Request(NamedTuple):
    """The field's text, read. By default there are no events."""

    pages: Sequence[str] = ()
    times: Sequence[When] = ()
    amounts: Sequence[float | None] | None = None
    as_of: str | None = None

    @classmethod
    def of(cls, text: object) -> Self:
        if text is None or text == "":
            return cls()
        try:
            given = json.loads(text) if isinstance(text, str) else None
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict):
            raise InputError(f"It is not the text of a JSON object. {_FORM}")
        for name, value in given.items():
            if name not in cls._fields:
                raise InputError(f'"{name[:40]}" is none of {", ".join(cls._fields)}.')
            if not isinstance(value, (str if name == "as_of" else list) | None):
                raise InputError(f'"{name}" must be {"text" if name == "as_of" else "a list"}.')
        return cls(**{name: value for name, value in given.items() if value is not None})

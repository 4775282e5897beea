"""One client's vector from a list of pages, by the code that makes snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.errors import InputError
from stablevec.events.batch import code_clicks
from stablevec.events.documents import code_documents
from stablevec.events.reader import wanted_by
from stablevec.events.shards import Shard
from stablevec.options import Reading
from stablevec.pooling.clients import Clients
from stablevec.pooling.method import Method
from stablevec.tables.files import blamed_on
from stablevec.tables.sources import read_batches


@dataclass(frozen=True)
class Pooler:
    """A pooling's recipe with one version's vectors, held in memory. From `Space.pooler`."""

    method: Method
    reading: Reading
    version: int

    def __call__(
        self,
        pages: Sequence[str],
        times: Sequence[clock.When] | None = None,
        sessions: Sequence[str] | None = None,
        dwell_seconds: Sequence[float | None] | None = None,
        *,
        as_of: clock.When = "now",
    ) -> np.ndarray | None:
        """What a snapshot at `as_of` would hold for these events; None if no page is known.

        `times`, `sessions` and `dwell_seconds` have a value for each of the `pages`. Without
        `times`, all the pages count, and time-weighted pooling needs `dwell_seconds`. In a text
        space, `pages` is a text or several.
        """
        reading, extras = self.reading, self.method.extras
        pages = [pages] if reading.cleaning and isinstance(pages, str) else pages
        until = clock.instant(as_of, reading.timezone)
        window = clock.Interval(until - clock.span(self.method.recipe.window), until)
        if "dwell" in extras and times is None and dwell_seconds is None:
            raise InputError("Time-weighted pooling needs `times` or `dwell_seconds`.")
        earliest = max(window.since, clock.EPOCH + timedelta(1))
        given = {
            "client_id": ["client"] * len(pages),
            "text" if reading.cleaning else "page": pages,
            "timestamp": [earliest] * len(pages) if times is None else times,
            "session_id": sessions if reading.session_column != "" else None,
            "dwell_seconds": dwell_seconds if reading.dwell_column != "" or times is None else None,
        }
        columns = {name: values for name, values in given.items() if values is not None}
        if isinstance(pages, str) or {len(values) for values in columns.values()} != {len(pages)}:
            raise InputError("Give a list of pages, and as many of anything else.")
        with blamed_on("The list"):
            table = pa.table(columns)
        plain = Reading(**reading.model_dump(include={"timezone", "date_order", "cleaning"}))
        batches = [
            code_documents(rows, plain, 0, "")[0] if plain.cleaning else code_clicks(rows)[0]
            for rows in read_batches(table, wanted_by(plain, extras))
        ]
        shard = Shard.of(batches)
        shard = shard.in_sessions(reading.session_gap) if "session" in extras else shard
        return next(iter(Clients(shard, self.method, window).embeddings()), None)

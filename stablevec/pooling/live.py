"""One client's vector from a list of pages, by the code that makes snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.errors import InputError
from stablevec.events.batch import decode
from stablevec.events.chunks import Chunk, blamed_on
from stablevec.events.columns import Selection
from stablevec.options import Pooling, Reading
from stablevec.pooling.clients import Terms, Visits


@dataclass(frozen=True)
class Pooler:
    """A pooling's recipe with one version's vectors, held in memory. From `Space.pooler`."""

    recipe: Pooling
    reading: Reading
    terms: Terms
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

        Without `times`, all the pages count, and time-weighted pooling needs `dwell_seconds`. In
        a text space, `pages` is a text or several.
        """
        pages = [pages] if self.reading.cleaning and isinstance(pages, str) else pages
        until = clock.instant(as_of, self.reading.timezone)
        since = until - clock.span(self.recipe.window)
        if self.recipe.max_dwell and times is None and dwell_seconds is None:
            raise InputError("Time-weighted pooling needs times or dwell_seconds.")
        given = {
            "client": ["client"] * len(pages),
            "page": pages,
            "time": [max(since, clock.EPOCH + timedelta(1))] * len(pages)
            if times is None
            else times,
            "session": sessions if self.reading.session_column != "" else None,
            "dwell": dwell_seconds if self.reading.dwell_column != "" or times is None else None,
        }
        columns = {role: values for role, values in given.items() if values is not None}
        if isinstance(pages, str) or {len(values) for values in columns.values()} != {len(pages)}:
            raise InputError("Give a list of pages, and as many of anything else.")
        with blamed_on("The list"):
            rows = pa.table(columns)
        return self._pool(rows, since, until) if len(pages) else None

    def _pool(self, rows: pa.Table, since: datetime, until: datetime) -> np.ndarray | None:
        roles = {role: role for role in rows.column_names} | {"text": "page"}
        events, _ = decode(Chunk("The list", Selection(roles), lambda: rows), self.reading)
        clients = Visits(events, self.recipe, self.reading.session_gap).pool(
            self.terms, since, until
        )
        return clients.embeddings(slice(1))[0] if len(clients.ids) else None

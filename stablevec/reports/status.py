"""How fresh each pooling is: what a scheduler or a person on call wants to know."""

from collections.abc import Callable
from datetime import timedelta

import pyarrow as pa

from stablevec import clock
from stablevec.results import Snapshot
from stablevec.storage.history import Entry, History
from stablevec.storage.in_effect import in_effect_at
from stablevec.storage.schemas import TIME

STATUS = pa.schema(
    {
        "space": pa.string(),
        "pooling": pa.string(),
        "as_of": TIME,
        "age_hours": pa.float64(),
        "last_event": TIME,
        "clients": pa.int64(),
        "coverage": pa.float64(),
        "newest_coverage": pa.float64(),
        "gaps": pa.list_(pa.string()),
        "skipped_days": pa.list_(pa.date32()),
        "materialized": pa.bool_(),
        "overdue": pa.bool_(),
    }
)
IsOnline = Callable[[History, Entry[Snapshot]], bool | None]


def status(spaces: list[History], max_age: timedelta | None, is_online: IsOnline) -> pa.Table:
    """A row for each pooling, about the snapshot that it serves now. Without one it is overdue."""
    now, rows = clock.now(), []
    for history in spaces:
        for pooling in history.poolings:
            row: dict[str, object] = {"space": history.space, "pooling": pooling}
            row["overdue"] = True if max_age else None
            for entry in in_effect_at(history, pooling, now):
                age = now - entry.run.as_of
                row |= _facts(history, entry.run) | {
                    "age_hours": age / timedelta(hours=1),
                    "materialized": is_online(history, entry),
                    "overdue": age > max_age if max_age else None,
                }
            rows.append(row)
    return pa.Table.from_pylist(rows, STATUS)


def _facts(history: History, run: Snapshot) -> dict[str, object]:
    # Profiles hold every day since they began, but each run records only the gaps that it met.
    runs = [each for each, _ in history.snapshots(run.pooling)] if run.base else [run]
    gaps = {gap.since: gap for each in runs for gap in each.gaps}
    return {
        **run.model_dump(include={"clients", "coverage", "newest_coverage"}),
        "as_of": run.as_of,
        "last_event": run.window.last_event,
        "gaps": [str(gaps[since]) for since in sorted(gaps)],
        "skipped_days": sorted({day for each in runs for day in each.skipped}),
    }

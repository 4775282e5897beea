"""Rows on stdout as a table, CSV or JSON. Users' text stays text in each."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

from stablevec import clock
from stablevec.cli.arguments import Format, in_flags

if TYPE_CHECKING:
    import pyarrow as pa

    from stablevec.results import PageRun, Snapshot

TABLE_ROWS = 1000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def print_table(table: "pa.Table", form: Format) -> None:
    shown = table.slice(0, TABLE_ROWS) if form is Format.table else table
    batches = (map(_values, batch.columns) for batch in shown.to_batches(4096))
    rows = (row for columns in batches for row in zip(*columns, strict=True))
    print_rows(table.column_names, rows, form)
    if len(shown) < len(table):
        note = f"The first {len(shown):,} of {len(table):,} rows. --format csv or json gives all."
        print(note, file=sys.stderr)


def print_runs(made: "PageRun | Snapshot | list[PageRun] | list[Snapshot]", form: Format) -> None:
    runs = made if isinstance(made, list) else [made]
    if form is Format.table:
        print(
            *[*map(in_flags, runs)]
            or ["No date lies after the newest version, so nothing changed."],
            sep="\n",
        )
    else:
        print_records([run.figures() | {"repeated": run.repeated} for run in runs], form)


def print_records(records: Sequence[dict[str, Any]], form: Format) -> None:
    names = list({name: None for record in records for name in record})
    print_rows(names, ([record.get(name) for name in names] for record in records), form)


def print_rows(names: Sequence[str], rows: Iterable[Sequence[Any]], form: Format) -> None:
    if form is Format.json:
        names = [f"{name}_{at}" if name in names[:at] else name for at, name in enumerate(names)]
        print("[", end="")
        for number, row in enumerate(rows):
            print(
                "," if number else "", _json(dict(zip(names, row, strict=True))), sep="\n", end=""
            )
        print("\n]")
    elif form is Format.csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(map(_csv_cell, names))
        writer.writerows(map(_csv_cell, row) for row in rows)
    else:
        columns = map(_aligned, zip(names, *rows, strict=True))
        for line in zip(*columns, strict=True):
            print("  ".join(line).rstrip())


def printable(text: str) -> str:
    """Text that cannot steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _values(column: "pa.Array") -> list[Any]:
    try:
        if getattr(column.type, "tz", None):  # for a time with a zone, Arrow would import pandas
            times = column.cast("timestamp[us]").to_pylist()
            return [time and time.replace(tzinfo=UTC) for time in times]
        return column.to_pylist()
    except (ValueError, OverflowError):  # times that Python cannot hold
        return column.cast("string").to_pylist()


def _aligned(column: Sequence[Any]) -> list[str]:
    """A name, a rule and the values, all of one width, with numbers to the right."""
    cells = [printable(_brief(value)) for value in column]
    width = max(map(len, cells))
    numeric = any(isinstance(value, int | float) for value in column)
    name, *values = (cell.rjust(width) if numeric else cell.ljust(width) for cell in cells)
    return [name, "-" * width, *values]


def _brief(value: Any) -> str:
    if isinstance(value, list):
        more = f", … {len(value)} values" if len(value) > 4 else ""
        return f"[{', '.join(map(_brief, value[: 3 if more else 4]))}{more}]"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}"
    if isinstance(value, datetime) and value.tzinfo:
        return clock.show(value)
    return "" if value is None else str(value)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(FORMULA_STARTS) else value
    if isinstance(value, list | dict):
        return _json(value)
    return value.isoformat() if isinstance(value, date) else value


def _json(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.isoformat() if isinstance(other, date) else str(other)

    try:
        return json.dumps(value, default=plain, ensure_ascii=False, allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity
        return _json(json.loads(json.dumps(value, default=plain), parse_constant=lambda _: None))

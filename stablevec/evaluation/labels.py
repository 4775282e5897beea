"""A table of labels by client, as prediction targets."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.errors import InputError
from stablevec.events.reader import wanted_by
from stablevec.options import Reading
from stablevec.tables import Source
from stablevec.tables.columns import Column, Wanted, fold
from stablevec.tables.files import blamed_on
from stablevec.tables.keys import to_numbers, with_nulls
from stablevec.tables.sources import read_batches

KINDS = ("binary", "multiclass", "regression")
MOST_CLASSES = 50
LEAST_EXAMPLES = 10
EARLIER, BOTH, LATER = -1, 0, 1
CLIENT, USE = " client", " use"  # no label's name starts with a space


@dataclass(frozen=True)
class Target:
    name: str
    kind: str
    clients: pa.StringArray
    values: np.ndarray  # class numbers in the order of their names, or the numbers to predict
    use: np.ndarray  # whether a row is for the EARLIER time, the LATER one or BOTH


def read_targets(
    source: Source,
    reading: Reading,
    chosen: Sequence[str],
    clients: pa.Array,
    earlier: Source | None = None,
) -> list[Target]:
    """A target for each `chosen` NAME or NAME:KIND; by default, for each column that can be one.

    The `earlier` labels, if any, are those that a frozen model is fitted on.
    """
    parts = _read(source, reading, BOTH if earlier is None else LATER)
    parts += [] if earlier is None else _read(earlier, reading, EARLIER)
    table = pa.concat_tables(parts, promote_options="default").combine_chunks()
    table = table.filter(pc.is_in(table[CLIENT], clients))
    if not len(table):
        raise InputError("No labelled client has events. Check that the ids are the events' own.")
    columns = {fold(name): name for name in table.column_names if name not in (CLIENT, USE)}
    targets = []
    for name, _, kind in (each.partition(":") for each in chosen):
        if fold(name) not in columns or kind not in ("", *KINDS):
            raise InputError(
                f"`label` takes a column (found: {', '.join(columns.values())}), then optionally "
                f"a colon and one of {', '.join(KINDS)}."
            )
        targets.append(_target(table, columns[fold(name)], kind))
    for name in () if chosen else columns.values():
        try:
            targets.append(_target(table, name, ""))
        except InputError as error:
            logging.getLogger(__name__).warning("Skipped: %s", error)
    if not targets:
        raise InputError("No column of the labels can be predicted. Name one with `label`.")
    return targets


def _read(source: Source, reading: Reading, use: int) -> list[pa.Table]:
    """Labels as text, so that files of any format line up. Times and lists are no labels."""
    # An expression that picks the events' clients says nothing about the labels' file.
    ids = wanted_by(reading, ()).columns["client"]
    ids = Column((*ids.names, "client_id"), "id", option=ids.option)
    parts = []
    for rows in read_batches(source, Wanted({CLIENT: ids}, others=True, encoding=reading.encoding)):
        columns = {CLIENT: rows[CLIENT].dictionary_decode(), USE: np.full(len(rows), use)}
        for name, kind in zip(rows.column_names, rows.schema.types, strict=True):
            if name != CLIENT and not (pa.types.is_temporal(kind) or pa.types.is_nested(kind)):
                label = name.removeprefix("other ").strip()
                with blamed_on(f'The label "{label}"'):
                    columns[label] = with_nulls(
                        pc.utf8_trim_whitespace(rows[name].cast(pa.string()))
                    )
        parts.append(pa.table(columns))
    if not parts:
        raise InputError("The labels have no rows.")
    return parts


def _target(table: pa.Table, name: str, kind: str) -> Target:
    where = f'The label "{name}"'
    table = table.filter(table[name].is_valid())
    text = pc.utf8_lower(pc.utf8_normalize(table[name].combine_chunks(), "NFKC"))
    clients = table[CLIENT].combine_chunks()
    use = table[USE].to_numpy()
    numbers = None
    with suppress(pa.ArrowInvalid):
        numbers = to_numbers(text, "float64").to_numpy(zero_copy_only=False)
    numbers = numbers if numbers is not None and np.isfinite(numbers).all() else None
    values = text.to_numpy(zero_copy_only=False).astype(str) if numbers is None else numbers
    classes, codes = np.unique(values, return_inverse=True)
    measured = numbers is not None and (len(classes) > 20 or (numbers % 1).any())
    kind = kind or ("binary" if len(classes) == 2 else "regression" if measured else "multiclass")
    most = {"binary": 2, "multiclass": MOST_CLASSES, "regression": 0 if numbers is None else np.inf}
    if not 2 <= len(classes) <= most[kind]:
        some = ", ".join(f'"{value}"' for value in classes[:: -(-len(classes) // 4) or 1])
        limit = f" (at most {MOST_CLASSES} classes)" if kind == "multiclass" else ""
        found = f"{len(classes):,} distinct values ({some})"
        raise InputError(f"{where} has {found}, which is no {kind} task{limit}.")
    ranked = np.sort(np.bincount(codes))
    if (len(values) if kind == "regression" else ranked[-2]) < LEAST_EXAMPLES:
        raise InputError(f"{where} has under {LEAST_EXAMPLES} examples, or of its second class.")
    return Target(name, kind, clients, values if kind == "regression" else codes, use)

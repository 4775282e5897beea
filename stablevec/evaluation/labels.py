"""A table of labels by client, as prediction targets."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.errors import InputError
from stablevec.events.columns import wanted_by
from stablevec.options import Reading
from stablevec.tables import Source
from stablevec.tables.columns import Column, Wanted, fold
from stablevec.tables.files import blamed_on
from stablevec.tables.keys import with_nulls
from stablevec.tables.sources import read_batches

KINDS = ("binary", "multiclass", "regression")
MOST_CLASSES = 50
MOST_LEVELS = 20  # whole numbers that are still taken for classes
LEAST_EXAMPLES = 10
MOST_SLIPS = 0.02  # of a column's cells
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
    numbers = _numbers(text)
    numeric = np.isnan(numbers).sum() <= (most_slips := max(len(text) * MOST_SLIPS, 1))
    values = numbers if numeric else text.to_numpy(zero_copy_only=False).astype(str)
    # A few cells that are unlike all the others are slips, and count as missing.
    _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    alone = (sizes[codes] == 1) & ((sizes == 1).sum() <= most_slips) & (len(sizes) <= MOST_LEVELS)
    if (slips := np.isnan(numbers) | alone if numeric else alone).any():
        message = "%s has %d cells unlike the others, which count as missing."
        logging.getLogger(__name__).warning(message, where, slips.sum())
    clients, use = table[CLIENT].filter(~slips).combine_chunks(), table[USE].to_numpy()[~slips]
    values = values[~slips]
    classes, codes = np.unique(values, return_inverse=True)
    measured = numeric and (len(classes) > MOST_LEVELS or (values % 1).any())
    kind = kind or ("binary" if len(classes) == 2 else "regression" if measured else "multiclass")
    most = {"binary": 2, "multiclass": MOST_CLASSES, "regression": np.inf if numeric else 0}
    if not 2 <= len(classes) <= most[kind]:
        limit = f" (at most {MOST_CLASSES} classes)" if kind == "multiclass" else ""
        found = f"{len(classes):,} distinct values"
        raise InputError(f"{where} has {found}, which is no {kind} task{limit}.")
    ranked = np.sort(np.bincount(codes))
    if (len(values) if kind == "regression" else ranked[-2]) < LEAST_EXAMPLES:
        raise InputError(f"{where} has under {LEAST_EXAMPLES} examples, or of its second class.")
    return Target(name, kind, clients, values if kind == "regression" else codes, use)


def _numbers(text: pa.StringArray) -> np.ndarray:
    """The cells as numbers, or NaN. They are read as 1,234.5 unless more fit 1.234,5."""

    def read(thousands: str, point: str) -> np.ndarray:
        grouped = rf"[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+"
        number = rf"^[-+]?(({grouped}|\d+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?$"
        plain = pc.replace_substring(
            pc.replace_substring_regex(text, f"[{thousands} ']", ""), point, "."
        )
        fitting = pc.if_else(pc.match_substring_regex(text, number), plain, None)
        return fitting.cast(pa.float64()).to_numpy(zero_copy_only=False)

    with_point, with_comma = read(",", "."), read(".", ",")
    misfits = np.isnan(with_point).sum(), np.isnan(with_comma).sum()
    # 500 beside 1.500: a program that writes the last zero of a fraction would write 500.000.
    parted = all(
        pc.any(pc.match_substring_regex(text, each)).as_py() for each in (r"^\d+$", r"\.\d\d0$")
    )
    return (
        with_comma
        if misfits[1] < misfits[0] or (misfits[1] == misfits[0] and parted)
        else with_point
    )

"""A linear model's weights, from numbers, names, a file or the fitted model itself."""

import csv
import io
import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from stablevec.errors import InputError
from stablevec.filesystem import Location, locate
from stablevec.tables import DataFrame, FilePath, Source
from stablevec.tables.columns import Wanted, fold
from stablevec.tables.encodings import encoding_of
from stablevec.tables.files import blamed_on, format_of, open_bytes, open_text, plain_ending
from stablevec.tables.sources import read_batches

INTERCEPT = re.compile(r"\(?(intercept|bias|const(ant)?)\)?")
WEIGHT = re.compile(r"weights?|coefs?|coefficients?|estimate|value")
SEPARATORS = (",", ";", "\t", " ")
PROBES = 256  # vectors that a model is asked about at once

Rows = list[list[Any]]


class Model(Protocol):
    """A fitted model or pipeline in the manner of scikit-learn."""

    def predict(self, vectors: np.ndarray, /) -> object: ...


Weights = FilePath | Iterable[float] | Mapping[str, float] | DataFrame | Model


class Linear(NamedTuple):
    weights: np.ndarray
    intercept: float = 0

    def score(self, vectors: np.ndarray) -> np.ndarray:
        return np.vecdot(vectors.astype(np.float64), self.weights) + self.intercept


def read_weights(given: Weights, dim: int, names: Sequence[str]) -> Linear:
    """A weight for each of `dim` coordinates, which may have `names`."""
    if hasattr(given, "predict"):
        return _of_model(getattr(given, "decision_function", given.predict), dim)
    faults = []
    for rows in (
        _of_file(locate(given), dim) if isinstance(given, str | os.PathLike) else [_rows(given)]
    ):
        try:
            return _of_rows(_upright(rows, names), dim, names)
        except ValueError as fault:
            faults.append(fault)
    raise InputError(f"`weights` {faults[0]}.")


def _of_model(score: Callable[[np.ndarray], object], dim: int) -> Linear:
    """Find the weights by asking the model for scores, which includes its pipeline's scaling."""

    def ask(vectors: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # that the columns have no names
            return np.asarray(score(vectors), np.float64).reshape(len(vectors))

    try:
        intercept = ask(np.zeros((1, dim)))[0]
        steps = (np.eye(min(PROBES, dim - at), dim, at) for at in range(0, dim, PROBES))
        linear = Linear(np.concatenate([*map(ask, steps)]) - intercept, intercept)
        expected = ask(trials := np.random.default_rng(0).normal(size=(PROBES, dim)))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"The model in `weights` must give one score for a vector of {dim:,} numbers. {error}"
        ) from None
    if not np.abs(linear.score(trials) - expected).max() < 1e-3 * np.ptp(expected):
        raise InputError("The model in `weights` is not linear, or gives every vector one score.")
    return linear


def _of_file(path: Location, dim: int) -> list[Rows]:
    """Each way in which a file can be cut into rows, the likeliest first."""
    if not path.status():
        raise InputError(f"No file matches {path}.")
    if format_of(path) == "parquet" or plain_ending(path) in (".jsonl", ".ndjson"):
        return [_of_table(str(path))]
    with blamed_on(path):
        try:
            if plain_ending(path) == ".npy":
                with open_bytes(path) as file:
                    return [_rows(np.load(io.BytesIO(file.read())))]
            with open_text(path, encoding_of(path)) as file:
                text = file.read().strip("\r\n")
            if plain_ending(path) == ".json":
                return [_rows(json.loads(text))]
        except (ValueError, EOFError):
            raise InputError(
                f"{path} is not the CSV, JSON or numpy array that its ending says."
            ) from None
        if text.startswith("["):  # as Python prints a list or an array
            return [[[cell] for cell in re.findall(r"[^][,\s]+", text)]]
        lines = [line.strip(" ") for line in text.splitlines() if not line.startswith("#")]
        # pandas heads an unnamed column with a 0.
        lines = lines[1:] if lines[:1] == ["0"] and len(lines) == dim + 1 else lines
        present = sorted(SEPARATORS, key=lambda each: each not in "".join(lines[:1]))
        return [[*csv.reader(lines, delimiter=each, skipinitialspace=True)] for each in present]


def _of_table(table: Source) -> Rows:
    batches = [*read_batches(table, Wanted({}, others=True))]
    header = [name.removeprefix("other ") for each in batches[:1] for name in each.column_names]
    return [header, *([*row.values()] for each in batches for row in each.to_pylist())]


def _rows(given: Any) -> Rows:
    if isinstance(given, DataFrame):
        return _of_table(given.reset_index() if hasattr(given, "reset_index") else given)
    if hasattr(given, "items"):  # a mapping or a pandas Series
        rows = []
        for name, value in given.items():
            several = np.size(value) > 1  # as in {"coef": [...], "intercept": 1}
            rows += (
                _rows(value) if several or isinstance(value, dict) else [[name, *np.ravel(value)]]
            )
        return rows
    values = given.to_pylist() if hasattr(given, "to_pylist") else given
    values = np.ravel(np.array([*values] if isinstance(values, Iterable) else values, object))
    if len(values) and all(isinstance(each, dict) for each in values):
        return [[*values[0]], *([*map(each.get, values[0])] for each in values)]
    return [[each] for each in values]


def _upright(rows: Rows, names: Sequence[str]) -> Rows:
    """Rows of a weight, or of a key and a weight, without a header."""
    rows = [[cell.strip() if isinstance(cell, str) else cell for cell in row] for row in rows]
    rows = [row for row in rows if any(cell not in ("", None) for cell in row)]
    if not rows:
        return []
    header = [fold(str(cell)) for cell in rows[0]]
    named = [at for at, name in enumerate(header) if WEIGHT.fullmatch(name)]
    if not named and len(rows) <= 2 < len(rows[0]):  # they stand side by side
        return [[*column] for column in zip(*rows, strict=False) if column[0] not in ("", "index")]
    if len(header) > 2 and None not in map(_number, rows[0]):
        raise ValueError("has several rows of numbers. Give those of one class")
    at, width = named[0] if named else -1, len(header)
    worded = _number(rows[0][-1]) is None and header[0] not in map(fold, names)
    if named or worded or header[0] == "":  # pandas heads a Series ",0"
        rows = rows[1:]
    if named and any(len(row) != width for row in rows):
        raise ValueError("has rows of different lengths")
    # The key is the last cell before the weight, which passes over an index and a block's name.
    return [[*(row[:at] or row[at:][1:])[-1:], row[at]] for row in rows]


def _of_rows(rows: Rows, dim: int, names: Sequence[str]) -> Linear:
    numbers = [_number(row[-1]) for row in rows]
    if faulty := [
        at for at, each in enumerate(numbers, 1) if each is None or not np.isfinite(each)
    ]:
        raise ValueError(f"must hold finite numbers, but value {faulty[0]:,} is none")
    keys = np.array([fold(str(row[0])) if len(row) > 1 else "" for row in rows], str)
    constant = np.array([bool(INTERCEPT.fullmatch(key)) for key in keys], bool)
    values, weights = np.array(numbers, np.float64), np.zeros(dim)
    weights[_positions(keys[~constant].tolist(), dim, names)] = values[~constant]
    return Linear(weights, float(values[constant].sum()))


def _positions(keys: list[str], dim: int, names: Sequence[str]) -> list[int]:
    """Named weights may be only some. Others must be all: in order, or numbered from 0 or 1."""
    known = {fold(name): at for at, name in enumerate(names)}
    if any(keys) and len(set(keys)) < len(keys):
        raise ValueError("names a coordinate twice")
    if any(key in known for key in keys):
        if unknown := [key for key in keys if key not in known]:
            raise ValueError(f'names "{unknown[0][:40]}", which is not in the view coordinates')
        return [known[key] for key in keys]
    if len(keys) != dim:
        raise ValueError(f"must have {dim:,} numbers, as the vectors do, but has {len(keys):,}")
    if not any(keys):
        return [*range(dim)]
    numbers = [int(found[1]) for key in keys if (found := re.fullmatch(r"\D*(\d+)", key))]
    if sorted(numbers) not in ([*range(dim)], [*range(1, dim + 1)]):
        raise ValueError("must be keyed by the coordinates' names or positions, or not at all")
    first = min(numbers)
    return [number - first for number in numbers]


def _number(cell: object) -> float | None:
    """Text may have a decimal comma, or a typographic minus."""
    try:
        return float(str(cell).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None

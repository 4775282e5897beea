"""A space's named poolings: the recipe, reading options and state that each has frozen."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from itertools import starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.parts import Parts
from stablevec.errors import InputError
from stablevec.events.shards import Shard
from stablevec.keywords import PoolOptions
from stablevec.options import ALL_DATES, Pooling, Reading
from stablevec.pooling.method import Material, Method, State
from stablevec.pooling.methods import METHODS
from stablevec.pooling.sample import sample_clients
from stablevec.results import PageRun, Snapshot
from stablevec.runs import checks
from stablevec.storage.history import Entry, History
from stablevec.storage.layout import check_name
from stablevec.storage.schemas import from_lists


def name_of(history: History, options: PoolOptions) -> str:
    """The name of the pooling that the options ask for."""
    name = options.get("name")
    usual = options.get("method") or history.usual_pooling
    return check_name(usual if name is None else name, "pooling")


def settle(history: History, name: str, options: Mapping[str, object]) -> tuple[Pooling, Reading]:
    """The recipe and the reading options, which a pooling remembers from its first snapshot.

    A new pooling that is named after a method uses it, and any other the space's usual one.
    """
    if first := history.first_snapshot(name):
        checks.check_recipe(history, name, recipe := first.run.recipe.updated(options))
        return recipe, first.run.reading.updated(options)
    trained = history.trained.reading
    method = name if name in METHODS else history.usual_pooling
    usual = {"method": method, "window": trained.cleaning and ALL_DATES}
    given = {option: value for option, value in options.items() if value is not None}
    # Training needs neither the ids of documents nor dwell times, so it has not looked for them.
    sought = {
        "client_column": trained.client_column or "client_id",
        "dwell_column": trained.dwell_column or None,
    }
    if (inherited := history.inherited.get(name)) and inherited.updated(given) != inherited:
        raise InputError(
            f'{history.space} has inherited the pooling "{name}" as {inherited}. Give this one '
            "another name with `name`."
        )
    return inherited or Pooling.of(usual | given), trained.model_copy(update=sought).updated(
        options
    )


def first_snapshot(history: History, pooling: str | None) -> Entry[Snapshot]:
    """The snapshot that froze a `pooling`, by default the usual one."""
    name = pooling or history.usual_pooling
    if not (first := history.first_snapshot(name)):
        raise InputError(
            f'{history.space} has no pooling "{name}". Freeze it with one `pool()`, as of the '
            "earliest time at which you need a vector."
        )
    return first


def stored_method(history: History, first: Entry[Snapshot], version: int) -> Method:
    """The method that a pooling's `first` snapshot has frozen, with the pages of `version`."""
    state = _state(history.read("states", [first]))
    if "centres" in first.commit.files:
        state["centres"] = from_lists(history.read("centres", [first])["centre"], history.dim())
    return METHODS[first.run.recipe.method](
        first.run.recipe, *history.vectors(history.versions[:version]), state
    )


def _state(rows: pa.Table) -> State:
    state = State()
    for matrix in rows["matrix"].unique():
        own = rows["row"].filter(pc.equal(rows["matrix"], matrix)).combine_chunks()
        state[matrix.as_py()] = own.flatten().to_numpy().reshape(len(own), -1)
    return state


def new_method(
    history: History,
    name: str,
    recipe: Pooling,
    versions: list[Entry[PageRun]],
    events: Parts[Shard],
) -> Method:
    """A method that is fitted on `versions` and on the `events` before its first snapshot.

    An aligned space keeps what the old one's pooling of that `name` and recipe had fitted.
    """
    kind, (pages, vectors) = METHODS[recipe.method], history.vectors(versions)
    if history.inherited.get(name) == recipe:
        rows = history.read("states", versions[:1]).filter(pc.field("pooling") == name)
        return kind(recipe, pages, vectors, _state(rows))
    seed = history.trained.training.seed
    sample = partial(sample_clients, events, pages)
    state = kind.fit(recipe, Material(vectors, history.first_pages, seed, sample))
    return kind(recipe, pages, vectors, state)


def version_at(history: History, pinned: int | None, as_of: datetime) -> int:
    """The version that a snapshot at `as_of` is built on, unless one is `pinned`."""
    if pinned:
        return pinned
    checks.check_effective(history, as_of)
    return len(history.effective(as_of))


def frozen_tables(name: str, method: Method) -> dict[str, pa.Table]:
    """What a pooling's first snapshot stores of its method."""
    tables = {}
    if method.state:
        tables["states"] = pa.concat_tables(starmap(_matrix_rows, method.state.items()))
    if method.coordinates:
        blocks, names = zip(*method.coordinates, strict=True)
        positions = range(1, len(names) + 1)
        tables["coordinates"] = pa.table({"position": positions, "block": blocks, "name": names})
    return {
        key: rows.add_column(0, "pooling", pa.repeat(name, len(rows)))
        for key, rows in tables.items()
    }


def _matrix_rows(name: str, matrix: np.ndarray) -> pa.Table:
    values = np.ascontiguousarray(matrix, np.float64).ravel()
    rows = pa.ListArray.from_arrays(np.arange(len(matrix) + 1) * matrix.shape[1], values)
    return pa.table({"matrix": pa.repeat(name, len(matrix)), "row": rows})

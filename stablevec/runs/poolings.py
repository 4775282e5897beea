"""A space's named poolings: the recipe, reading options and state that each has frozen."""

from collections.abc import Mapping
from datetime import datetime

from stablevec.options import ALL_DATES, Pooling, Reading
from stablevec.pooling.method import Method
from stablevec.pooling.methods import METHODS
from stablevec.results import PageRun
from stablevec.runs import checks
from stablevec.storage.history import Entry, History
from stablevec.storage.schemas import from_lists


def settle(history: History, name: str, options: Mapping[str, object]) -> tuple[Pooling, Reading]:
    """The recipe and the reading options, which a pooling remembers from its first snapshot.

    A new pooling that is named after a method uses it.
    """
    if first := history.first_snapshot(name):
        checks.check_recipe(history, name, recipe := first.run.recipe.updated(options))
        return recipe, first.run.reading.updated(options)
    trained = history.trained.reading
    usual = {"method": name if name in METHODS else None, "window": trained.cleaning and ALL_DATES}
    given = {option: value for option, value in options.items() if value is not None}
    # Training needs neither the ids of documents nor dwell times, so it has not looked for them.
    sought = {
        "client_column": trained.client_column or "client_id",
        "dwell_column": trained.dwell_column or None,
    }
    return Pooling.of(usual | given), trained.model_copy(update=sought).updated(options)


def method_of(
    history: History, name: str, recipe: Pooling, versions: list[Entry[PageRun]]
) -> Method:
    """The pooling's method with the pages of `versions`. A new pooling is fitted on version 1."""
    kind = METHODS[recipe.method]
    if first := history.first_snapshot(name):
        state = from_lists(history.read("centres", [first])["centre"], history.dim())
    else:
        vectors = history.vectors(history.versions[:1])[1]
        state = kind.fit(recipe, vectors, history.trained.training.seed)
    return kind(recipe, *history.vectors(versions), state)


def method_of_version(history: History, name: str, recipe: Pooling, version: int) -> Method:
    return method_of(history, name, recipe, history.versions[:version])


def version_at(history: History, pinned: int | None, as_of: datetime) -> int:
    """The version that a snapshot at `as_of` is built on, unless one is `pinned`."""
    if pinned:
        return pinned
    checks.check_effective(history, as_of)
    return len(history.effective(as_of))

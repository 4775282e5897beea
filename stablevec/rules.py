"""What a run must satisfy, given the space's history, before anything is computed."""

from datetime import datetime, timedelta

from stablevec import clock
from stablevec.errors import InputError
from stablevec.lineage import PageRun, Window
from stablevec.options import Admission, Placing, Pooling, Reading, Training
from stablevec.storage.history import History, space_names

SLACK = timedelta(days=7)
REFRESH_WINDOW = timedelta(days=365)


def check_exists(history: History) -> History:
    if not history.versions:
        found = ", ".join(space_names(history.commits)) or "none"
        raise InputError(
            f'There is no space "{history.space}" in {history.layout.root} (found: {found}). '
            "Make it with `stablevec train`, or name another store with --store."
        )
    return history


def refresh_length(history: History) -> timedelta:
    return max(REFRESH_WINDOW, history.trained.window.until - history.trained.window.since)


def same_run(
    history: History,
    window: Window,
    reading: Reading,
    settings: tuple[Training, Admission, Placing | None],
) -> PageRun | None:
    """The earlier run, if any, with these events and parameters, whichever files held them."""

    def essence(window: Window, reading: Reading) -> tuple[object, ...]:
        return window.until, window.fingerprint, reading.session_gap, bool(reading.order_column)

    for run, _ in history.entries(PageRun):
        same_events = essence(run.window, run.reading) == essence(window, reading)
        if same_events and (run.training, run.admission, run.placing) == settings:
            return run.model_copy(update={"repeated": True})
    return None


def check_forward(history: History, until: datetime) -> None:
    latest = history.latest
    if until < latest.effective_at:
        raise InputError(
            f"Time cannot go backward: version {latest.version} of {history.space} took effect at "
            f"{clock.show(latest.effective_at)}, and this window ends at {clock.show(until)}. "
            "Give later events or a later --until."
        )


def check_effective(history: History, as_of: datetime) -> None:
    if not history.effective(as_of):
        when, earlier = clock.show(as_of), f"{history.space}_history"
        raise InputError(
            f"{history.space} has no version as of {when}: its first took effect at "
            f"{clock.show(history.trained.effective_at)} and knows later events. To build that "
            f"history, run `stablevec train {earlier} FILES --until {when}`, then "
            f"`stablevec pool {earlier} FILES --as-of {when}`."
        )


def check_recipe(history: History, name: str, recipe: Pooling) -> None:
    if history.poolings.get(name, recipe) != recipe:
        raise InputError(
            f'The pooling "{name}" of {history.space} is frozen as '
            f"{history.poolings[name].flags()}. Give this one another name with --name."
        )


def check_whole(
    history: History, window: Window, extent: tuple[datetime, datetime], shorter: str
) -> None:
    """Last month's files must not pass for a year. `shorter` is the option that cuts the window."""
    first, last = extent
    start = max(window.since, history.first_event)
    if first - start > SLACK:
        fault = f"starts at {clock.show(first)}, but it should reach back to {clock.show(start)}"
        remedy = f"shorten the window with {shorter}"
    elif window.until - last > SLACK:
        fault = f"ends at {clock.show(last)}, but the window ends at {clock.show(window.until)}"
        remedy = "end the window earlier"
    else:
        return
    raise InputError(
        f"The input covers only part of the window: it {fault}. "
        f"Give the missing files, {remedy}, or pass --allow-partial."
    )

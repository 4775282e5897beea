"""What a run must satisfy, given the space's history, before anything is computed."""

from collections.abc import Collection, Mapping
from datetime import datetime

from stablevec import clock
from stablevec.errors import InputError
from stablevec.options import Pooling, Reading
from stablevec.results import PageRun, Snapshot, Window
from stablevec.storage.history import Entry, History, space_names


def check_exists(history: History) -> History:
    if not history.versions:
        found = ", ".join(space_names(history.commits)) or "none"
        raise InputError(
            f'There is no space "{history.space}" in {history.layout.root} (found: {found}). '
            "Make it with `train()`, or name another store."
        )
    return history


def same_run(
    history: History, window: Window, reading: Reading, timed: bool, settings: Mapping[str, object]
) -> PageRun | None:
    """The earlier run, if any, with these events and `settings`, whichever files held them.

    Unless users have `timed` the window's end, the events alone decide it.
    """

    def essence(window: Window, reading: Reading) -> tuple[object, ...]:
        until = window.until if timed else None
        return until, reading.session_gap, bool(reading.order_column)

    for entry in _repeatable(history):
        run = entry.run
        # A refresh of the latest window can be made anew, so it need not be taken on trust.
        anew = run.kind == "refresh" and window.until >= history.latest.effective_at
        if (
            essence(run.window, run.reading) == essence(window, reading)
            and all(getattr(run, name) == value for name, value in settings.items())
            and same_events(history, entry, window, exactly=anew)
        ):
            return run.model_copy(update={"repeated": True})
    return None


def same_events(history: History, entry: Entry, window: Window, exactly: bool = False) -> bool:
    """Whether `window` has the events of an earlier run, but for clients forgotten since.

    Those may be gone from the log, so only the number of the others can be compared.
    """
    run, then = entry.run, entry.run.window.events.used
    if run.window.fingerprint == window.fingerprint:
        return True
    if exactly or not history.forgot_since(entry.commit):
        return False
    least, most = 0, then - 1
    rewrites = history.rewrites(entry.commit, "clients")
    counts = [rewrite.events for rewrite in rewrites if rewrite.events]
    if isinstance(run, Snapshot) and run.recipe.half_life:
        # Profiles also count lapsed clients, and days that the input no longer has.
        least = counts[-1][1] if counts else 0
    elif isinstance(run, Snapshot) and len(counts) == len(rewrites):
        # A client without a vector is in no snapshot, so the counts leave room for its events.
        least = counts[-1][1] if counts else round(then * run.coverage)
        most = min(then - sum(lost for lost, _ in counts), most)
    return least <= window.events.used <= most


def _repeatable(history: History) -> list[Entry[PageRun]]:
    """The runs that a new one may repeat. A revert changes what earlier refreshes would add."""
    start = history.reverts[-1].commit.number if history.reverts else 0
    runs = history.entries(PageRun)
    return [each for each in runs if each.run.kind != "refresh" or each.commit.number > start]


def check_new(history: History) -> None:
    if history.versions:
        raise InputError(
            f'The space "{history.space}" exists, with other input or options. Add pages to it '
            "with `refresh()`, or choose another name: a retrain is a new space."
        )


def check_forward(history: History, until: datetime) -> None:
    """Refuse a refresh that goes back in time.

    After a revert, a refresh may reuse an earlier window. It then takes effect at its commit.
    """
    latest = history.latest
    latest = history.trained if latest.withdraws or latest.takes_effect else latest
    if until < latest.effective_at:
        raise InputError(
            f"Time cannot go backward: version {latest.version} of {history.space} took effect at "
            f"{clock.show(latest.effective_at)}, and this window ends at {clock.show(until)}. "
            "Give later events or a later `until`."
        )


def check_effective(history: History, as_of: datetime) -> None:
    if not history.effective(as_of):
        when, imported = clock.show(as_of), history.trained.kind == "import"
        first = (
            f"`import_vectors()` with `effective_at={when!r}`"
            if imported
            else f"`train()` with `until={when!r}`"
        )
        raise InputError(
            f"{history.space} has no version as of {when}: its first took effect at "
            f"{clock.show(history.trained.effective_at)} and may know later events. To build that "
            f"history, make another space by {first} and this one's options, and pool that."
        )


def check_recipe(
    history: History, name: str, recipe: Pooling, reading: Reading | None = None
) -> None:
    def timing(reading: Reading) -> tuple[object, ...]:
        return reading.session_gap, reading.session_column == "", reading.dwell_column == ""

    if entry := history.first_snapshot(name):
        first = entry.run
        retimed = recipe.max_dwell and reading and timing(reading) != timing(first.reading)
        amounts = [each.amount_column != "" for each in (first.reading, reading or first.reading)]
        if recipe != first.recipe or retimed or (recipe.half_life and amounts[0] != amounts[1]):
            sessions = ", and with its sessions and dwell column" if retimed else ""
            sessions += f", with{'' if amounts[0] else 'out'} amounts" if recipe.half_life else ""
            raise InputError(
                f'The pooling "{name}" of {history.space} is frozen as {first.recipe}'
                f"{sessions}. Give this one another name with `name`."
            )


def check_used(options: Mapping[str, object], before: Reading, extras: Collection[str]) -> None:
    """Refuse a reading option that differs from what it was `before`, but would have no effect."""
    columns = [name for name in Reading.options() if name.endswith("_column")]
    used = (
        ["text", "client", "time"]
        if before.cleaning
        else ["client", "page", "time", "event_id", *extras]
    )
    unused = [name for name in columns if name.removesuffix("_column") not in used]
    unused += ["source"] * bool(before.cleaning) + ["session_gap"] * ("session" not in used)
    given = before.updated(options)
    for name in unused:
        if options.get(name) and getattr(given, name) != getattr(before, name):
            raise InputError(f"`{name}` has no effect on this run, so leave it out.")

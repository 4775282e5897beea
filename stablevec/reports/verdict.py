"""What a space needs now, as far as its store can tell."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from stablevec.options import Placing
from stablevec.results import Gap, Run, Snapshot
from stablevec.storage.history import History
from stablevec.storage.in_effect import in_effect_at

COVERAGE_LOST = 0.05  # since the last training or refresh, which calls for another
LOW_COVERAGE = 0.9
CLIENTS_LEFT = 0.75  # of the usual number
NEAR_THE_GATE = 0.9  # of the default `max_error`
RECENT = timedelta(days=30)  # a gap is news for so long, and a first snapshot is fresh
REMEMBERED = 7  # snapshots, which show a pooling's usual pace and size


class Advice(NamedTuple):
    """Something to do (`act`) or to look into (`check`), why, and the command for it."""

    level: Literal["act", "check"]
    title: str
    reason: str
    command: str = ""


def advise(history: History, now: datetime) -> list[Advice]:
    """The most urgent first. A healthy space gets none."""
    found = [*_on_coverage(history, now), *_on_placement(history)]
    for pooling in history.poolings:
        found += _on_pooling(history, pooling, now)
    found += _on_input(history)
    if not history.poolings and not history.trained.reading.cleaning:
        command = f"stablevec pool {history.space} FILES... --as-of now"
        found += [Advice("act", "Pool the clients", "No client has a vector yet.", command)]
    return sorted(found, key=lambda advice: advice.level != "act")


def served(history: History, now: datetime) -> dict[str, Snapshot]:
    """The snapshot in effect, for each pooling that has one."""
    return {name: run for name in history.poolings for run, _ in in_effect_at(history, name, now)}


def recent_coverage(run: Snapshot) -> float:
    return run.coverage if run.newest_coverage is None else run.newest_coverage


def coverage_now(history: History, now: datetime) -> float | None:
    """The share of the newest events that have a known page, by the last run to measure it."""
    last = history.last_run
    later = [
        run
        for run in served(history, now).values()
        if run.as_of > last.window.until and run.version >= last.version
    ]
    return recent_coverage(max(later, key=lambda run: run.as_of)) if later else last.recent_coverage


def events_by_day(history: History) -> dict[date, int]:
    """What the runs have counted. Those with a `where` of their own saw other events."""
    runs = [run for run, _ in history.entries(Run)]
    usual = [run for run in runs if run.reading.where == history.trained.reading.where]
    return dict(sorted({day: n for run in usual for day, n in run.days.items()}.items()))


def open_gaps(history: History) -> list[Gap]:
    """The accepted gaps in time order, less those whose events a later run has read.

    An outage that several runs met is one gap, as the last of them saw it.
    """
    days, gaps = events_by_day(history), list[Gap]()
    for gap in (gap for run, _ in history.entries(Run) for gap in run.gaps):
        gaps = [old for old in gaps if old.until <= gap.since or gap.until <= old.since] + [gap]

    def is_filled(gap: Gap) -> bool:
        first, last = gap.since.date(), gap.until.date()
        inside = [first + timedelta(days=n) for n in range(1, (last - first).days)]
        return bool(inside) and all(map(days.get, inside))

    return sorted((gap for gap in gaps if not is_filled(gap)), key=lambda gap: gap.since)


def _on_coverage(history: History, now: datetime) -> Iterator[Advice]:
    last, current, space = history.last_run, coverage_now(history, now), history.space
    if current is None:
        return
    then = 1.0 if last.recent_coverage is None else last.recent_coverage
    lacking = f"{1 - current:.0%} of the newest events are on pages that have no vector"
    # Coverage varies more from day to day where many events lack a vector anyway.
    if then - current >= max(COVERAGE_LOST, then * (1 - then) / 2):
        reason = f"{lacking}, so the client vectors miss them. A refresh adds those pages."
        yield Advice("act", "Refresh the space", reason, f"stablevec refresh {space} FILES...")
    elif current < LOW_COVERAGE:
        yield Advice(
            "check",
            "See why pages were left out",
            f"{lacking}, and the last run could not place those pages. If their names hold ids or "
            "query strings, strip these in --page-column and train a new space.",
            f"stablevec sql \"select * from pending_pages where space = '{space}'\"",
        )


def _on_placement(history: History) -> Iterator[Advice]:
    last = history.last_run
    if (mirror := last.scores.mirror) and not mirror.passes(NEAR_THE_GATE * Placing().max_error):
        yield Advice(
            "check",
            "See whether the space has worn out",
            f"The last refresh had a relative error of {mirror.relative_error:.2f} on pages whose "
            "vectors it knew, and 1 is no better than a guess. You may soon need a new space.",
            f"stablevec drift {history.space} FILES...",
        )


def _on_pooling(history: History, pooling: str, now: datetime) -> Iterator[Advice]:
    named = "" if pooling == history.usual_pooling else f" --name {pooling}"
    again = f"stablevec pool {history.space} FILES... --as-of now{named}"
    if not (run := served(history, now).get(pooling)):
        reason = "No snapshot is in effect, so every client reads as null."
        yield Advice("act", f'Pool "{pooling}" again', reason, again)
        return
    runs = [each for each, _ in history.snapshots(pooling) if each.as_of <= run.as_of]
    runs = runs[-REMEMBERED - 1 :]
    pace = max((b.as_of - a.as_of for a, b in pairwise(runs[-4:])), default=RECENT)
    if (age := now - run.as_of) > 1.5 * pace + timedelta(days=1):
        reason = f"Its newest snapshot is {age.days:,} days old."
        reason += f" The last ones were at most {_days(pace)} apart." if runs[1:] else ""
        yield Advice("act", f'Pool "{pooling}" again', f"{reason} Check that its job runs.", again)
    elif run.version < (newest := history.standing(history.effective(now))[-1].run.version):
        reason = f"Its newest snapshot lacks the pages that version {newest} added."
        yield Advice("check", f'See that "{pooling}" is pooled again', reason, again)
    sizes = [each.clients for each in runs[:-1] if not each.pruned]
    if sizes and run.clients < CLIENTS_LEFT * min(sizes):
        yield Advice(
            "check",
            f'See why "{pooling}" has fewer clients',
            f"Its newest snapshot has {run.clients:,}, and the ones before had about "
            f"{median(sizes):,.0f}. Check that the input is whole and still has the same ids.",
        )
    if skipped := sorted({day for each in runs for day in each.skipped}):
        yield Advice(
            "check",
            f'Give "{pooling}" its late events',
            f"The events of {', '.join(map(str, skipped[-3:]))} changed after they were pooled, "
            "and the input did not reach back far enough to take the change in. Pool with all the "
            "files since then.",
            again,
        )


def _on_input(history: History) -> Iterator[Advice]:
    end = max(run.window.until for run, _ in history.entries(Run))
    if gaps := [gap for gap in open_gaps(history) if end - gap.until < RECENT]:
        since, until = gaps[-1].interval
        yield Advice(
            "check",
            "Look into the gap in the input",
            f"There are no events from {since:%Y-%m-%d} to {until:%Y-%m-%d}, so clients look less "
            "active than they were. If those events exist, pass them to the next run.",
        )


def _days(length: timedelta) -> str:
    return "a day" if length <= timedelta(days=1) else f"{length / timedelta(days=1):,.0f} days"

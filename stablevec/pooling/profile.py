"""A client as running sums of fading events: what they visit, how much, when, and for what amounts.

A profile is its own state. With the times of the client's first and last event, each sum can be
worked out from it again, so an earlier profile and the events since give the present one.
"""

from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from stablevec import clock
from stablevec.compute import parallel
from stablevec.compute.arrays import positions
from stablevec.compute.jit import read_only
from stablevec.events.shards import Shard
from stablevec.options import Pooling
from stablevec.pooling.method import Instants, Material, Method, State, micros_of
from stablevec.pooling.running import advance_peaks, advance_sums, compressed
from stablevec.pooling.traits import fit_traits, traits_of, with_moved

NEVER = -(2**62)  # the time of the last event of a client who has had none
HOUR = clock.DAY // 24
VISIT_GAP = HOUR // 2
RECENT = 14  # the half-life of recent interests, in days
GRACE = 50  # days added to each tenure, so that a first visit is not taken for a high rate
BANDS = {"band": 8, "recent_band": 5}  # into how many equally common ranges amounts are sorted
CLIENT_WORK = 64  # a client's row costs as much as so many events

_ONE = np.ones((1, 1), np.float32)
# For each hour of the week, from Thursday 00:00 UTC, the two clock hands of hour and weekday.
_ANGLES = 2 * np.pi * np.arange(168)[:, None] / [24, 24, 168, 168]
_CLOCKS = np.where([True, False, True, False], np.sin(_ANGLES), np.cos(_ANGLES)).astype(np.float32)
# For each day of a cycle of four years, from 1970 on, the hand of the day of the month.
_DAYS = np.arange(1461).astype("datetime64[D]")
_MONTHS = _DAYS.astype("datetime64[M]")
_TURNS = 2 * np.pi * ((_DAYS - _MONTHS) / (_MONTHS + 1 - _MONTHS.astype(_DAYS.dtype)))
_CALENDAR = np.column_stack([np.sin(_TURNS), np.cos(_TURNS)]).astype(np.float32)


class Term(NamedTuple):
    """Some coordinates of a profile: the sum over events of a weight times a row of a table."""

    block: str
    name: str  # of one coordinate, or of several, which are then numbered or have `labels`
    half_life: float  # in days
    weight: str = ""  # a key of `_describe`, if events do not all weigh the same
    row: str = "only"  # another
    table: np.ndarray = _ONE
    labels: tuple[str, ...] = ()
    peak: bool = False  # whether the largest value is kept, and not the sum

    @property
    def names(self) -> list[str]:
        if self.row == "only":
            return [self.name]
        return [f"{self.name}_{each}" for each in self.labels or range(1, self.table.shape[1] + 1)]


class Past(NamedTuple):
    """Some clients' profiles as of an earlier time. A client without one has zeros, and NEVER."""

    as_of: Instants
    embeddings: np.ndarray
    first_event: np.ndarray
    last_event: np.ndarray

    @classmethod
    def none(cls, as_of: Instants, clients: int, dim: int) -> Self:
        first, last = np.full((2, clients), NEVER)
        return cls(as_of, np.zeros((clients, dim), np.float32), first, last)

    def of_clients(self, some: slice) -> Self:
        as_of = micros_of(self.as_of, len(self.embeddings))[some]
        return type(self)(as_of, *(each[some] for each in self[1:]))


class Profile(Method):
    """Its state is the pages' traits, the time at which the log starts, and the amounts' ranges."""

    extras = ("amount",)

    @classmethod
    def fit(cls, recipe: Pooling, material: Material) -> State:
        events = material.sample()
        state = fit_traits(material.vectors, events, material.seed)
        state["start"] = np.array([[events["time"].min()]], np.float64)
        amounts = events["amount"][~np.isnan(events["amount"])]
        if amounts.any():
            state["usual_amount"] = np.array([[np.median(np.abs(amounts[amounts != 0]))]])
            for name, count in BANDS.items():
                state[name] = np.quantile(amounts, np.arange(1, count) / count)[None]
        return state

    def moved_to(self, pages: pa.StringArray, vectors: np.ndarray) -> Self:
        """A page of both spaces keeps its factors and its weight."""
        rows = positions(pages, self.pages)
        state = with_moved(self.state, self.vectors[rows[rows >= 0]], vectors[rows >= 0])
        return type(self)(self.recipe, pages, vectors, state)

    @cached_property
    def terms(self) -> list[Term]:
        """The coordinates in their order, but for the last two."""
        long = clock.span(self.recipe.half_life or "").total_seconds() / 86_400
        spans = {"1d": 1, "3d": 3, "7d": 7, "30d": 30, "long": long}
        taste, broad, groups, factors = traits_of(self.vectors, self.state)
        hands = ("hour_sin", "hour_cos", "weekday_sin", "weekday_cos")
        terms = [
            Term("taste", "taste", long, row="page", table=taste),
            Term("peaks", "peak", long, row="page", table=groups, peak=True),
            Term("peaks", "reach", long, row="page", table=broad, peak=True),
            Term("factors", "factor", long, row="page", table=factors["factors"]),
            Term("recent", "recent", RECENT, row="page", table=factors["recent"]),
            Term("entry", "entry", long, "entry", "page", factors["entry"]),
            Term("rhythm", "rhythm", long, row="hour", table=_CLOCKS, labels=hands),
            Term(
                "rhythm", "rhythm_month", long, row="date", table=_CALENDAR, labels=("sin", "cos")
            ),
            Term("rhythm", "pauses", long, "pause"),
            Term("rhythm", "long_pauses", long, "squared_pause"),
        ]
        if "usual_amount" in self.state:
            band, recent_band = (np.eye(count, dtype=np.float32) for count in BANDS.values())
            terms += [
                *(Term("amounts", f"amount_{s}", spans[s], "size") for s in ("7d", "30d", "long")),
                Term("amounts", "negative_amount", long, "negative"),
                Term("amounts", "band", long, row="band", table=band),
                Term("amounts", "recent_band", RECENT, row="recent_band", table=recent_band),
                Term("amounts", "spending", long, "size", "page", factors["spending"]),
                Term("amounts", "largest", long, "large", "page", broad, peak=True),
                Term("amounts", "smallest", long, "small", "page", broad, peak=True),
            ]
        return [
            *terms,
            *(Term("activity", f"events_{span}", days) for span, days in spans.items()),
            *(Term("activity", f"days_{span}", days, "day") for span, days in spans.items()),
            Term("activity", "visits", long, "visit"),
        ]

    @cached_property
    def coordinates(self) -> list[tuple[str, str]]:
        named = [(term.block, name) for term in self.terms for name in term.names]
        return [*named, ("activity", "idle"), ("activity", "tenure")]

    @property
    def dim(self) -> int:
        return len(self.coordinates)

    def encode(self, events: Shard, as_of: Instants, past: Past | None = None) -> np.ndarray:
        """The profiles that the `events`, in time order, make of those of the `past`.

        A client who has a past needs no events.
        """
        earlier = past or Past.none(as_of, len(events.clients), self.dim)
        now = micros_of(as_of, len(events.clients))
        out = np.empty((len(events.clients), self.dim), np.float32)

        def some(start: int, stop: int) -> None:
            own = earlier.of_clients(slice(start, stop))
            self._advance(events.slice(start, stop), now[start:stop], own, out[start:stop])

        parallel.over_rows(some, events.offsets + CLIENT_WORK * np.arange(len(events.offsets)))
        return out

    def _advance(self, events: Shard, now: np.ndarray, past: Past, out: np.ndarray) -> None:
        then = micros_of(past.as_of, len(now))
        first, last = first_and_last(events, past.first_event, past.last_event)
        ages = (np.repeat(now, np.diff(events.offsets)) - events["time"]) / clock.DAY
        tenure = (now - first) / clock.DAY
        elapsed, facts = (now - then) / clock.DAY, self._describe(events, past.last_event)

        @cache
        def fading(half_life: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """What is left of each event, what turns an old rate into a sum, and a sum into one."""
            years_then = _years(np.maximum(tenure - elapsed, 0), half_life)
            kept = years_then * np.exp2(elapsed / -half_life)
            return np.exp2(ages / -half_life), kept, 1 / _years(tenure, half_life)

        column, before = 0, read_only(past.embeddings)
        for term in self.terms:
            left, kept, to_rate = fading(term.half_life)
            weights = left * facts[term.weight] if term.weight else left
            added = events.offsets, read_only(facts[term.row]), weights, term.table
            if term.peak:
                advance_peaks(before, np.exp2(elapsed / -term.half_life), *added, column, out)
            else:
                advance_sums(before, kept, *added, to_rate, column, out)
            column += term.table.shape[1]
        out[:, -2] = compressed((now - last) / clock.DAY)
        # As a share of the log's length, since days would grow for as long as a model is in use.
        out[:, -1] = (now - first) / np.maximum(now - self.state["start"].item(), now - first)

    def _describe(self, events: Shard, last_event: np.ndarray) -> dict[str, np.ndarray]:
        """The weights and table rows that terms ask for, each with a value for each event."""
        time, previous = events["time"], previous_times(events, last_event)
        day = time // clock.DAY
        opens_day = day != previous // clock.DAY
        pause, returns = np.zeros(len(events)), np.flatnonzero(opens_day & (previous != NEVER))
        pause[returns] = np.log1p((time[returns] - previous[returns]) / clock.DAY)
        # Events at one time have no order, so all those at a visit's first time are its entry.
        opens_visit = time - previous > VISIT_GAP
        first_at_time = np.maximum.accumulate(np.arange(len(events)) * (time != previous))
        facts = {
            "only": np.zeros(len(events), np.int32),
            "page": events["page"],
            "hour": _remainders(time // HOUR, len(_CLOCKS)),
            "date": _remainders(day, len(_CALENDAR)),
            "day": opens_day,
            "visit": opens_visit,
            "entry": opens_visit[first_at_time],
            "pause": pause,
            "squared_pause": pause * pause,
        }
        if "usual_amount" in self.state:
            amounts = events.filled("amount")
            missing = np.isnan(amounts)
            scaled = np.where(missing, 0, amounts) / self.state["usual_amount"].item()
            size = np.abs(scaled)
            facts |= {
                "size": size,
                "negative": np.maximum(-scaled, 0),
                "large": np.sqrt(np.sqrt(size)),
                "small": ~missing / (1 + size),
            }
            for name in BANDS:  # a missing amount is above no bound, and so gets the row -1
                facts[name] = np.sum(amounts > self.state[name].T, 0, np.int32) - missing
        return facts


def previous_times(events: Shard, last_event: np.ndarray) -> np.ndarray:
    """For each event, the time of its client's previous one. `last_event` precedes them all."""
    previous, active = np.roll(events["time"], 1), np.diff(events.offsets) > 0
    previous[events.offsets[:-1][active]] = last_event[active]
    return previous


def first_and_last(
    events: Shard, first_event: np.ndarray, last_event: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The time of each client's first and last event, given those from before the `events`."""
    first, last = first_event.copy(), last_event.copy()
    new, active = first_event == NEVER, np.diff(events.offsets) > 0
    first[new] = events["time"][events.offsets[:-1][new]]
    last[active] = events["time"][events.offsets[1:][active] - 1]
    return first, last


def _remainders(numbers: np.ndarray, cycle: int) -> np.ndarray:
    """As `numbers % cycle`, which NumPy takes several times as long for."""
    return (numbers - numbers // cycle * cycle).astype(np.int32)


def _years(tenure: np.ndarray, half_life: float) -> np.ndarray:
    """How many years a client of `tenure` days has been watched, if days fade as events do.

    A sum over this is a rate, which does not grow merely because the log gets longer.
    """
    mean_life = half_life / np.log(2)
    return -np.expm1(-(tenure + GRACE) / mean_life) * mean_life / 365

"""One client's profile, worked out event by event from its definition."""

from calendar import monthrange
from collections import defaultdict
from datetime import timedelta

import numpy as np

from stablevec import clock
from stablevec.pooling.traits import traits_of

DAY = timedelta(days=1)


def since_lapse(rows, method, as_of):
    """The rows that count: those before `as_of`, since the last pause longer than the window."""
    counted, window = [], clock.span(method.recipe.window)
    for row in sorted((row for row in rows if row[2] < as_of), key=lambda row: row[2]):
        counted = [*counted, row] if counted and row[2] - counted[-1][2] <= window else [row]
    return counted if counted and as_of - counted[-1][2] <= window else []


def plain_profile(rows, method, as_of):
    """`rows` are those that count, as (client, page, time, session, dwell, amount)."""
    state, traits = method.state, traits_of(method.vectors, method.state)
    long = clock.span(method.recipe.half_life) / DAY
    spans = {"1d": 1, "3d": 3, "7d": 7, "30d": 30, "long": long}
    tenure, pages = (as_of - rows[0][2]) / DAY, method.pages.to_pylist()
    sums, peaks = defaultdict(float), defaultdict(float)

    def add(name, value, half_life, time):
        days_watched = (1 - 0.5 ** ((tenure + 50) / half_life)) * half_life / np.log(2)
        sums[name] += value * 0.5 ** ((as_of - time) / DAY / half_life) * 365 / days_watched

    def keep_highest(name, value, time):
        peaks[name] = np.maximum(peaks[name], value * 0.5 ** ((as_of - time) / DAY / long))

    for before, (_, page, time, _, _, amount) in zip([None, *rows], rows, strict=False):
        opens_day = not before or before[2].date() != time.date()
        pause = np.log1p((time - before[2]) / DAY) if before and opens_day else 0
        for span, half_life in spans.items():
            add(f"events_{span}", 1, half_life, time)
            add(f"days_{span}", opens_day, half_life, time)
        opens_visit = not before or time - before[2] > timedelta(minutes=30)
        add("visits", opens_visit, long, time)
        if opens_visit:
            entered = time
        add("pauses", pause, long, time)
        add("long_pauses", pause**2, long, time)
        hour = time.hour + 24 * (time.weekday() - 3)
        hands = [f(2 * np.pi * hour / hours) for hours in (24, 168) for f in (np.sin, np.cos)]
        add("rhythm", np.array(hands), long, time)
        turn = 2 * np.pi * (time.day - 1) / monthrange(time.year, time.month)[1]
        add("month", np.array([np.sin(turn), np.cos(turn)]), long, time)
        size = abs(amount or 0) / state["usual_amount"].item()
        for span in ("7d", "30d", "long"):
            add(f"amount_{span}", size, spans[span], time)
        add("negative_amount", size * ((amount or 0) < 0), long, time)
        if amount is not None:
            add("band", np.eye(8)[np.sum(state["band"] < amount)], long, time)
            add("recent_band", np.eye(5)[np.sum(state["recent_band"] < amount)], 14, time)
        if page in pages:
            row = pages.index(page)
            add("taste", np.float64(traits.taste[row]), long, time)
            add("factor", np.float64(traits.factors["factors"][row]), long, time)
            add("recent", np.float64(traits.factors["recent"][row]), 14, time)
            add("spending", size * np.float64(traits.factors["spending"][row]), long, time)
            add("entry", (time == entered) * np.float64(traits.factors["entry"][row]), long, time)
            keep_highest("peak", traits.groups[row], time)
            keep_highest("reach", traits.broad[row], time)
            if amount is not None:
                keep_highest("largest", traits.broad[row] * size**0.25, time)
                keep_highest("smallest", traits.broad[row] / (1 + size), time)

    sums["idle"] = (as_of - rows[-1][2]) / DAY
    values = {name: _compressed(np.atleast_1d(total)) for name, total in sums.items()} | {
        **peaks,
        "tenure": [tenure / max(tenure, (as_of - clock.from_micros(state["start"].item())) / DAY)],
    }
    named = {name: value[0] for name, value in values.items()}
    named |= {f"{name}_{n}": x for name, value in values.items() for n, x in enumerate(value, 1)}
    hands = ("hour_sin", "hour_cos", "weekday_sin", "weekday_cos")
    named |= {f"rhythm_{hand}": x for hand, x in zip(hands, values["rhythm"], strict=True)}
    named |= {"rhythm_month_sin": named["month_1"], "rhythm_month_cos": named["month_2"]}
    return [named.get(name, 0) for _, name in method.coordinates]


def _compressed(total):
    length = np.linalg.norm(total)
    return total / (length or 1) * ((1 + length) ** 0.25 - 1)

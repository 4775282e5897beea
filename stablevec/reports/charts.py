"""The report's charts. Each function draws on the axes that it is given, and names no page."""

import io
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import date, datetime
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from stablevec.reports.markup import Html
from stablevec.reports.verdict import recent_coverage
from stablevec.results import Gap, PageRun, Snapshot

GREY, BLUE, ORANGE, GREEN, RED = "#a3a9b5", "#2563eb", "#ea7a17", "#16a34a", "#dc2626"
ORIGINS = {"renamed": GREEN, "matched": ORANGE, "mirrored": BLUE}
DOTS, MARKED, MONTHS = 3000, 40, 36  # at most: in a scatter, on a line, and in a bar chart
LOOK: Any = {
    "svg.hashsalt": "stablevec",
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "lines.markersize": 4,
}


def chart(draw: Callable[..., None], *data: object) -> Html | None:
    """What `draw(axes, *data)` draws, as SVG that a phone can show. None if it draws nothing."""
    with matplotlib.rc_context(LOOK):
        figure = Figure((4.9, 2.9), layout="constrained")
        axes = figure.subplots()
        axes.set_prop_cycle(color=[BLUE, ORANGE, GREEN, "#9333ea", "#0891b2", GREY])
        draw(axes, *data)
        if not axes.has_data():
            return None
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper right", ncols=3, frameon=False, columnspacing=1)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg := io.StringIO(), format="svg", metadata=metadata)
    return Html(svg.getvalue()[svg.getvalue().index("<svg") :])


def clients(axes: Axes, snapshots: dict[str, list[Snapshot]]) -> None:
    for pooling, runs in snapshots.items():
        _line(axes, {run.as_of: run.clients for run in runs if not run.pruned}, pooling)
    _count_up(axes)


def client_coverage(axes: Axes, snapshots: dict[str, list[Snapshot]]) -> None:
    for pooling, runs in snapshots.items():
        _line(axes, {run.as_of: recent_coverage(run) for run in runs}, pooling)
    _shares(axes)


def page_coverage(axes: Axes, runs: list[PageRun]) -> None:
    before = {run.effective_at: run.scores.coverage_before for run in runs if run.placing}
    _line(axes, before, "before the run", color=GREY)
    _line(axes, {run.effective_at: run.coverage for run in runs}, "after it", color=BLUE)
    _shares(axes)


def daily_events(axes: Axes, counts: dict[date, int], gaps: list[Gap]) -> None:
    if not counts:
        return
    edges = np.arange(np.datetime64(min(counts)), np.datetime64(max(counts)) + 2)
    heights = [counts.get(day, 0) for day in edges.tolist()]
    axes.fill_between(edges, heights, step="post", color=BLUE, alpha=0.75, linewidth=0)
    for at, gap in enumerate(gaps):
        label = None if at else "accepted gap"
        axes.axvspan(*_naive(gap.interval), color=RED, alpha=0.4, label=label)
    _dates(axes)
    _count_up(axes)


def new_pages(axes: Axes, new: pa.Table, runs: list[PageRun]) -> None:
    effective = {run.version: run.effective_at for run in runs}
    counts = Counter(
        (np.datetime64(f"{row['first_seen'] or effective[row['version']]:%Y-%m}"), row["origin"])
        for row in new.select(["first_seen", "version", "origin"]).to_pylist()
    )
    if not counts:
        return
    months = np.arange(min(counts)[0], max(counts)[0] + 1)[-MONTHS:]
    at, below = np.arange(len(months)), np.zeros(len(months))
    for origin, colour in ORIGINS.items():
        if (heights := np.array([counts[month, origin] for month in months])).any():
            axes.bar(at, heights, bottom=below, color=colour, label=origin)
            below = below + heights
    step = -(-len(months) // 5)
    axes.set_xticks(at[::step], months[::step].astype(str))
    axes.set_xlim(-1, len(months))
    _count_up(axes)


def mirror_scores(axes: Axes, runs: list[PageRun]) -> None:
    scores = {r.version: r.scores.mirror for r in runs if r.scores.mirror and r.scores.added}
    for name, colour in (("cosine", BLUE), ("relative_error", ORANGE)) if scores else ():
        values = [getattr(score, name) for score in scores.values()]
        axes.plot(list(scores), values, "o-", color=colour, label=name.replace("_", " "))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="version", ylim=(0, max(1.05, axes.get_ylim()[1])))


def candidates(axes: Axes, new: pa.Table, runs: list[PageRun]) -> None:
    for origin in ("mirrored", "matched"):
        rows = new.filter(pc.equal(new["origin"], origin))
        x, y = (pc.list_flatten(rows[name]).to_numpy() for name in ("distances", "similarities"))
        if len(x):
            some = slice(None, None, -(-len(x) // DOTS))
            axes.plot(x[some], y[some], "o", mew=0, alpha=0.6, c=ORIGINS[origin], label=origin)
    if axes.has_data() and runs[-1].placing:
        axes.axhline(runs[-1].placing.min_similarity, c="gray", ls="--", lw=1, label="threshold")
    axes.set(xlabel="share of the name that differs", ylabel="cosine", xlim=(0, None))


def _line(axes: Axes, values: dict[datetime, float | None], label: str, **look: Any) -> None:
    if known := {time: value for time, value in values.items() if value is not None}:
        style = "o-" if len(known) <= MARKED else "-"
        axes.plot(_naive(known), [*known.values()], style, label=label, **look)
        _dates(axes)


def _naive(times: Iterable[datetime]) -> np.ndarray:
    return np.array([time.replace(tzinfo=None) for time in times], "datetime64[s]")


def _dates(axes: Axes) -> None:
    first, last = axes.dataLim.intervalx  # in days
    margin = max(0.04 * (last - first), 3 - (last - first) / 2)
    axes.set_xlim(first - margin, last + margin)
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    formats = ["%Y", "%b\n%Y", "%d %b\n%Y", "%H:%M", "%H:%M", "%S"]
    axes.xaxis.set_major_formatter(
        ConciseDateFormatter(locator, formats=formats, zero_formats=formats, show_offset=False)
    )


def _count_up(axes: Axes) -> None:
    axes.set_ylim(0, max(1, 1.08 * axes.dataLim.y1) if axes.has_data() else 1)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))


def _shares(axes: Axes) -> None:
    """The axis spans at least ten points, so that noise does not look like a collapse."""
    lowest = min(0.9, axes.dataLim.y0 - 0.02) if axes.has_data() else 0
    axes.set_ylim(max(lowest, -0.02), 1 + 0.04 * (1 - lowest))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))

"""One self-contained HTML page about a space."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from stablevec import clock
from stablevec.compute.neighbours import nearest, unit
from stablevec.results import PageRun
from stablevec.storage.history import History
from stablevec.storage.schemas import from_lists

COLOURS = {"first": "#b4b9c2", "mirrored": "#2563eb", "matched": "#ea7a17", "renamed": "#16a34a"}
SVG_METADATA = ("Creator", "Date", "Format", "Type")
MAP_PAGES, DOTS, LISTED = 1200, 3000, 40
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2430; max-width: 1100px; margin: 2em auto;
       padding: 0 1em }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(480px, 100%), 1fr));
       gap: 0 2em }
h2 { font-size: 1.1em; margin: 1.5em 0 0 } p { color: #5b6270; margin: .2em 0 .6em }
svg { width: 100%; height: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3em .8em .3em 0;
         border-bottom: 1px solid #e3e5ea; white-space: pre-wrap; overflow-wrap: anywhere }
th { white-space: nowrap }
"""


def render_report(history: History) -> str:
    """Page names appear only as escaped text in tables, never inside a drawing."""
    pages = history.read("pages", history.versions, ["page", "embedding"])
    vectors = from_lists(pages["embedding"], history.dim())
    placements = history.read("placements", history.versions)
    new = placements.slice(history.first_pages)
    runs = [run for run, _ in history.entries(PageRun)]
    sections = [
        _section("Map of the space", partial(_map, placements=placements, vectors=vectors)),
        _section("New pages per month", partial(_months, new=new, history=history)),
        _section("Cosine against name distance", partial(_names, new=new, runs=runs)),
        _section("Mirror scores by version", partial(_mirror, runs=runs)),
        _section("Coverage", partial(_coverage, runs=runs)),
    ]
    versions = [
        (run.version, clock.show(run.effective_at), run.outcome, f"{run.window.events.used:,}")
        for run, _ in history.versions
    ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{history.space} · stablevec</title><style>{STYLE}</style>"
        f"<h1>{history.space}</h1><p>{len(pages):,} pages in {history.dim()} dimensions.</p>"
        f"{_table(('version', 'effective at', 'pages', 'events'), versions)}"
        f"<main>{''.join(sections)}</main>"
        "<h2>Neighbours of new pages</h2><p>The most visited of the latest.</p>"
        f"{_neighbours(placements, vectors, len(placements) - len(new))}</html>"
    )


def _section(title: str, draw: Callable[[Axes], str | None]) -> str:
    """A titled chart. `draw` draws it, and returns the note that explains it."""
    with matplotlib.rc_context({"svg.hashsalt": "stablevec", "font.size": 9}):
        figure = Figure((5.6, 3.6), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        note = draw(axes)
        if not axes.has_data():
            return f"<section><h2>{title}</h2><p><em>Nothing to show yet.</em></p></section>"
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
        figure.savefig(svg := io.StringIO(), format="svg", metadata=dict.fromkeys(SVG_METADATA))
    chart = svg.getvalue()[svg.getvalue().index("<svg") :]
    return f"<section><h2>{title}</h2><p>{note}</p>{chart}</section>"


def _map(axes: Axes, placements: pa.Table, vectors: np.ndarray) -> str | None:
    origins = np.array(placements["origin"].to_pylist())
    origins[~np.isin(origins, [*COLOURS])] = "first"
    order = np.random.default_rng(0).permutation(len(origins))
    shares = dict.fromkeys(COLOURS, MAP_PAGES // 4) | {"first": MAP_PAGES}
    rows = np.concatenate([order[origins[order] == each][:most] for each, most in shares.items()])
    if len(rows) < 5:
        return None
    with threadpool_limits(1):
        embed = TSNE(perplexity=min(30, len(rows) / 4), max_iter=400, random_state=0)
        points = embed.fit_transform(unit(vectors[rows]))
    for origin in (each for each in COLOURS if each in origins):
        label = "version 1" if origin == "first" else origin
        axes.plot(
            *points[origins[rows] == origin].T, "o", ms=3, mew=0, c=COLOURS[origin], label=label
        )
    axes.set_axis_off()
    return "t-SNE of a sample of the pages, by cosine."


def _months(axes: Axes, new: pa.Table, history: History) -> str | None:
    effective = {run.version: run.effective_at for run, _ in history.versions}
    counts = Counter(
        (np.datetime64(f"{row['first_seen'] or effective[row['version']]:%Y-%m}"), row["origin"])
        for row in new.select(["first_seen", "version", "origin"]).to_pylist()
    )
    if not counts:
        return None
    months = np.arange(min(counts)[0], max(counts)[0] + 1)[-36:]
    matched, renamed, mirrored = (
        np.array([counts[m, each] for m in months]) for each in ("matched", "renamed", "mirrored")
    )
    at = np.arange(len(months))
    axes.bar(at, matched, color=COLOURS["matched"], label="matched")
    if renamed.any():
        axes.bar(at, renamed, bottom=matched, color=COLOURS["renamed"], label="renamed")
    total = matched + renamed + mirrored
    bars = axes.bar(
        at, mirrored, bottom=total - mirrored, color=COLOURS["mirrored"], label="mirrored"
    )
    shares = [
        f"{part / whole:.0%}" if whole else "" for part, whole in zip(matched, total, strict=True)
    ]
    axes.bar_label(bars, shares, fontsize=7, padding=2, rotation=90 * (len(months) > 18))
    step = -(-len(months) // 7)
    axes.set_xticks(at[::step], months[::step].astype(str))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylim(0, 1.15 * total.max())
    return "By first visit, with the share that was matched."


def _names(axes: Axes, new: pa.Table, runs: list[PageRun]) -> str:
    for origin in ("mirrored", "matched"):
        rows = new.filter(pc.equal(new["origin"], origin))
        x, y = (pc.list_flatten(rows[name]).to_numpy() for name in ("distances", "similarities"))
        if len(x):
            some = slice(None, None, -(-len(x) // DOTS))
            axes.plot(
                x[some], y[some], "o", ms=3, mew=0, alpha=0.6, c=COLOURS[origin], label=origin
            )
    if axes.has_data() and runs[-1].placing:
        axes.axhline(runs[-1].placing.min_similarity, c="gray", ls="--", lw=1, label="threshold")
    axes.set(xlabel="normalized edit distance", ylabel="cosine", xlim=(0, None))
    return "One dot for each candidate of a new page."


def _mirror(axes: Axes, runs: list[PageRun]) -> str:
    scores = {
        run.version: run.scores.mirror for run in runs if run.scores.mirror and run.scores.added
    }
    for name, colour in (("cosine", "mirrored"), ("relative_error", "matched")) if scores else ():
        values = [getattr(score, name) for score in scores.values()]
        axes.plot(list(scores), values, "o-", c=COLOURS[colour], label=name.replace("_", " "))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="version", ylim=(0, 1.05))
    return "On held-out anchors. An error of 1 is a guess."


def _coverage(axes: Axes, runs: list[PageRun]) -> str:
    runs = [run for run in runs if run.coverage is not None]
    for name, colour, some in (
        ("before", "first", [r for r in runs if r.placing]),
        ("after", "mirrored", runs),
    ):
        if some:
            values = [getattr(run.scores, f"coverage_{name}") for run in some]
            times = np.array([run.effective_at.replace(tzinfo=None) for run in some])
            axes.plot(times, values, "o-", c=COLOURS[colour], label=f"{name} the run")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params("x", rotation=30)
    return "The share of each run's events whose page has a vector."


def _neighbours(placements: pa.Table, vectors: np.ndarray, first_new: int) -> str:
    order = pc.sort_indices(placements, [("version", "descending"), ("events", "descending")])
    rows = order.to_numpy().astype(np.int64)[: min(LISTED, len(placements) - first_new)]
    if not len(rows):
        return "<p><em>Nothing to show yet.</em></p>"
    names, listed = placements["page"].to_pylist(), []
    found = zip(
        placements.take(rows).to_pylist(), *nearest(vectors[rows], vectors, 3, rows), strict=True
    )
    for row, near, cosines in found:
        others = "\n".join(f"{c:.2f}  {names[n]}" for n, c in zip(near, cosines, strict=True))
        listed.append(
            (row["page"], row["version"], row["origin"], f"{row['confidence']:.2f}", others)
        )
    return _table(("page", "version", "origin", "confidence", "nearest pages"), listed)


def _table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', names)}{''.join(line('td', row) for row in rows)}</table>"

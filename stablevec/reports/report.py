"""One self-contained HTML page about a space. It names pages, and never a client."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablevec.compute.neighbours import nearest
from stablevec.reports import charts, verdict
from stablevec.reports.markup import Html, block, document, join, lines, table, tag
from stablevec.reports.page_map import page_map
from stablevec.reports.segments import stored_segments
from stablevec.reports.terms import TERMS
from stablevec.results import PageRun
from stablevec.storage.history import History

SHOWN, LISTED = 6, 50  # a table's rows: at first, and when it is opened
PAUSE = 3  # days from one event to the next, above which it is more than a weekend
NBSP = "\N{NO-BREAK SPACE}"
OF_WORDS = (
    'This space holds words. Read "page" as a word, "client" as a document, and "event" as one '
    "use of a word."
)


def render_report(history: History) -> str:
    now = history.now()
    sections = {
        "Clients": _clients(history, now),
        "Input": _input(history),
        "Pages": _pages(history),
        "Terms": tag("dl", *(tag("div", tag("dt", t), tag("dd", d)) for t, d in TERMS.items())),
    }
    about = join("A stablevec space, as of ", _when(now.date()), ". Times are in UTC. ")
    return document(
        f"{history.space} · stablevec",
        tag("h1", history.space),
        tag("p", about, OF_WORDS if history.trained.reading.cleaning else "", class_="note"),
        _verdict(history, now),
        _figures(history, now),
        tag("nav", *(tag("a", name, href=f"#{name.lower()}") for name in sections)),
        *(tag("section", tag("h2", n), body, id=n.lower()) for n, body in sections.items()),
    )


def _verdict(history: History, now: datetime) -> Html:
    advice = verdict.advise(history, now)
    level = advice[0].level if advice else "fine"
    headline = {
        "act": "This space needs attention",
        "check": "This space is fit to serve, but needs a look",
        "fine": "This space is healthy",
    }[level]
    steps = [
        join(
            tag("h3", f"{number}. {each.title}" if advice[1:] else each.title),
            tag("p", each.reason),
            tag("p", tag("code", each.command)) if each.command else "",
        )
        for number, each in enumerate(advice, 1)
    ]
    limit = join(
        "This report reads only the store. To test the pages against new events, run ",
        tag("code", f"stablevec drift {history.space} FILES..."),
    )
    steps = steps or [tag("p", "There is nothing to do.")]
    parts = tag("h2", headline), *steps, tag("p", limit, class_="note")
    return tag("section", *parts, id="verdict", class_=level)


def _figures(history: History, now: datetime) -> Html:
    pages = sum(commit.files["pages"].rows for _, commit in history.standing())
    figures = [(f"{pages:,}", f"pages in version {history.latest.version}")]
    if (coverage := verdict.coverage_now(history, now)) is not None:
        figures += [(f"{coverage:.1%}", "of the newest events are covered")]
    if snapshots := verdict.served(history, now).values():
        newest = max(snapshots, key=lambda run: run.as_of)
        figures += [(f"{newest.clients:,}", "clients have a vector")]
        figures += [(f"{newest.as_of:%Y-%m-%d}", "is the newest snapshot")]
    tiles = (tag("div", tag("b", value), tag("span", meaning)) for value, meaning in figures)
    return tag("div", *tiles, class_="figures")


def _clients(history: History, now: datetime) -> Html:
    if not history.poolings:
        return tag("p", "No client has a vector yet.")
    snapshots = {name: [run for run, _ in history.snapshots(name)] for name in history.poolings}
    served = [
        (name, _when(run.as_of), f"{run.clients:,}", f"{run.coverage:.1%}", run.dim, run.version)
        for name, run in verdict.served(history, now).items()
    ]
    return join(
        _listing(
            "What is served",
            "The snapshot in effect for each pooling.",
            ("Pooling", "As of", "Clients", "Coverage", "Vector length", "Version"),
            served,
        ),
        _pairs(
            _chart(
                "Clients", "How many have a vector in each snapshot.", charts.clients, snapshots
            ),
            _chart(
                "Coverage of the newest events",
                "It falls as new pages appear, and a refresh restores it.",
                charts.client_coverage,
                snapshots,
            ),
        ),
        *([*map(_segments, stored_segments(history))] or [_no_segments(history)]),
    )


def _segments(segments: pa.Table) -> Html | str:
    def size(row: dict) -> Html:
        bar = tag("div", class_="bar", style=f"width: {row['share']:.1%}")
        return join(f"{row['clients']:,} ({row['share']:.0%})", bar)

    def activity(row: dict) -> Html:
        facts = {"events": "{:,.0f} events", "idle_days": "last seen {:,.0f} days ago"}
        return lines(text.format(row[key]) for key, text in facts.items() if row[key] is not None)

    rows = segments.to_pylist()
    listed = [(row["segment"], size(row), activity(row), lines(row["pages"][:3])) for row in rows]
    return _listing(
        f'{len(rows):,} segments of "{rows[0]["pooling"]}"',
        f"Their clients as of {rows[0]['as_of']:%Y-%m-%d}. The centres are from "
        f"{rows[0]['fitted_as_of']:%Y-%m-%d}.",
        ("Segment", "Clients", "On average", "Distinctive pages"),
        listed,
        shown=12,
    )


def _no_segments(history: History) -> Html:
    command = tag("code", f"stablevec segments {history.space}")
    return block("Segments", join("There are none for the served snapshots. Run ", command))


def _input(history: History) -> Html:
    days, gaps = verdict.events_by_day(history), verdict.open_gaps(history)
    if not days:
        return tag("p", "No run has recorded how many events each day had.")
    rows = [(gap.since.date(), gap.until.date(), "accepted gap") for gap in reversed(gaps)]
    pauses = [
        (last, following, "pause")
        for last, following in pairwise(day for day, count in days.items() if count)
        if (following - last).days > PAUSE
        and not any(since < following and last < until for since, until, _ in rows)
    ]
    rows += sorted(pauses, key=lambda pause: pause[0] - pause[1])
    note = "The accepted gaps, and then the longest pauses, which no run took for a gap."
    listed = [(_when(since), _when(until), kind) for since, until, kind in rows]
    return _pairs(
        _chart("Events per day", "As the runs counted them.", charts.daily_events, days, gaps),
        _listing("Times without events", note, ("From", "To", "Kind"), listed)
        or block("Times without events", "No run has met a gap or a long pause."),
    )


def _pages(history: History) -> Html:
    _, vectors = history.vectors(history.versions)
    pages = history.read("placements", history.versions)
    new, runs = pages.slice(history.first_pages), [run for run, _ in history.entries(PageRun)]
    renames = _renames(history, pages)
    current = _current_names(pages, renames)
    rows = current["row"].to_numpy()
    drawn = page_map(current, vectors[rows])
    note = (
        "Each dot is one of the most visited pages, and the main ones are labelled. Pages that "
        "are visited together lie close together. Long distances mean little."
    )
    return join(
        block("Map", note, drawn) if drawn else "",
        _pairs(
            _chart(
                "Coverage at each run",
                "Of the events that a training or refresh read.",
                charts.page_coverage,
                runs,
            ),
            _chart("New pages", "By the month of their first visit.", charts.new_pages, new, runs),
            _chart(
                "How well new pages are placed",
                "Each refresh hides some known pages, and places them again. A high cosine and a "
                "low error are good.",
                charts.mirror_scores,
                runs,
            ),
            _chart(
                "Matching by name",
                "Each dot pairs a new page with an older one of a similar name. A match needs a "
                "cosine above the threshold.",
                charts.candidates,
                new,
                runs,
            ),
        ),
        _renamed(renames),
        _neighbours(current, vectors[rows]),
        _versions(history),
    )


def _renames(history: History, pages: pa.Table) -> list[dict]:
    """The renamed `pages`, oldest first. `old` is None if `forget` has taken that page."""
    evidence = history.read("renames", history.versions, ["page", "declared", "certainty"])
    found = {row["page"]: row for row in evidence.to_pylist()}
    renamed = pages.filter(pc.equal(pages["origin"], "renamed"))
    rows = renamed.select(["page", "version", "events", "sources"]).to_pylist()
    return [row | found[row["page"]] | {"old": next(iter(row["sources"]), None)} for row in rows]


def _current_names(pages: pa.Table, renames: list[dict]) -> pa.Table:
    """`pages` less the old names, with each one's `row`. A new name adds its old one's events."""
    names = pages["page"].to_pylist()
    events = dict(zip(names, pages["events"].fill_null(0).to_pylist(), strict=True))
    for row in renames:
        events[row["page"]] += events.get(row["old"], 0)
    old = pa.array([row["old"] for row in renames], pa.string())
    current = pages.select(["page", "version", "origin", "confidence"])
    current = current.append_column("events", pa.array(events.values(), pa.int64()))
    current = current.append_column("row", pa.array(np.arange(len(names))))
    return current.filter(~pc.field("page").isin(old))


def _renamed(renames: list[dict]) -> Html | str:
    def how(row: dict) -> str:
        if row["declared"]:
            return "declared"
        return f"inferred, {min(row['certainty'], 0.999):.1%} certain"

    newest = sorted(renames, key=lambda row: (-row["version"], -(row["events"] or 0)))
    return _listing(
        "Renamed pages",
        "Each has its old name's vector. A rename is declared with --renames, or inferred from "
        "the events.",
        ("New name", "Old name", "Version", "How"),
        [(row["page"], row["old"] or "(forgotten)", row["version"], how(row)) for row in newest],
    )


def _neighbours(pages: pa.Table, vectors: np.ndarray) -> Html | str:
    order = pc.sort_indices(pages, [("version", "descending"), ("events", "descending")]).to_numpy()
    placed = pc.is_in(pages["origin"], pa.array(["matched", "mirrored"])).to_numpy()
    rows = order[placed[order]][:LISTED].astype(np.int64)
    if not len(rows):
        return ""
    names, listed = pages["page"].to_pylist(), []
    found = zip(
        pages.take(rows).to_pylist(), *nearest(vectors[rows], vectors, 3, rows), strict=True
    )
    for row, near, cosines in found:
        others = lines(f"{c:.2f}{NBSP * 2}{names[n]}" for n, c in zip(near, cosines, strict=True))
        listed += [(row["page"], row["version"], row["origin"], f"{row['confidence']:.2f}", others)]
    return _listing(
        "Where new pages landed",
        "The most visited of the newest pages, with the cosine of their nearest pages. Those "
        "should look related.",
        ("Page", "Version", "Origin", "Confidence", "Nearest pages"),
        listed,
    )


def _versions(history: History) -> Html | str:
    rows = [
        (run.version, _when(run.effective_at), run.outcome, f"{run.window.events.used:,}")
        for run, _ in reversed(history.versions)
    ]
    note = f"Each page's vector has {history.dim()} numbers."
    return _listing("Versions", note, ("Version", "In effect from", "Pages", "Events read"), rows)


def _chart(title: str, note: str, draw: Callable[..., None], *data: object) -> Html | str:
    drawn = charts.chart(draw, *data)
    return block(title, note, drawn) if drawn else ""


def _pairs(*blocks: object) -> Html:
    return tag("div", *blocks, class_="pair")


def _listing(
    title: str,
    note: str,
    names: Sequence[str],
    rows: Sequence[Sequence[object]],
    shown: int = SHOWN,
) -> Html | str:
    """A table of the first rows. More open on a click, and any beyond LISTED are counted."""
    if not rows:
        return ""
    parts, more = [table(names, rows[:shown])], rows[shown:LISTED]
    if more:
        of_all = f" of {len(rows) - shown:,}" if rows[LISTED:] else ""
        parts += [tag("details", tag("summary", f"{len(more)}{of_all} more"), table(names, more))]
    return block(title, note, tag("div", *parts))


def _when(moment: date) -> Html:
    return tag("time", f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00"))

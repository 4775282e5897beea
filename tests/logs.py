"""Small logs for the tests."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stablevec.clock import Interval
from stablevec.events.batch import EXTRAS
from stablevec.events.reader import read_events
from stablevec.events.shards import Shard
from stablevec.options import Admission, Reading, Training
from stablevec.training.census import take_census

START = datetime(2024, 1, 1, tzinfo=UTC)
SECTIONS = ("accounts", "cards", "loans", "funds")
STEPS = ("home", "list", "detail", "form", "review", "confirm")
SMALL = {"dim": 8}


def day(number):
    return START + timedelta(days=number)


def table(rows, names=("client_id", "page", "timestamp")):
    return pa.table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


def visits(pages, first, last, sessions, seed=0, clients=40, always=()):
    """Sessions between two days, each of five random `pages` and, in the middle, `always`."""
    rng = np.random.default_rng([seed, first])
    rows = []
    for number, start in enumerate(np.linspace(first, last, sessions, endpoint=False)):
        client, walk = f"c{rng.integers(clients)}", rng.choice(pages, 5).tolist()
        walk[2:2] = always
        begin = day(round(start, 3)) + timedelta(seconds=int(rng.integers(60)))
        session = f"{seed}-{first}-{number}"
        rows += [(client, session, p, begin + timedelta(seconds=n)) for n, p in enumerate(walk)]
    return table(rows, ("client_id", "session_id", "page", "timestamp"))


def section(name):
    return [f"{name}:{step}" for step in STEPS]


def app_log(*extra):
    """90 days of four sections. "cards" gains a page on day 30, and "funds" on day 60."""
    parts = [visits(section(name), 0, 90, 450, seed) for seed, name in enumerate(SECTIONS)]
    parts += [visits(section("cards"), 30, 90, 100, seed=10, always=["cards:virtual"])]
    parts += [visits(section("funds"), 60, 90, 100, seed=11, always=["funds:green"])]
    return pa.concat_tables([*parts, *extra]).sort_by("timestamp")


def with_amounts(events):
    """Each event gets an amount that depends on its time alone. A fifth are negative."""
    seconds = events["timestamp"].cast(pa.int64()).to_numpy() // 10**6
    return events.append_column("amount", pa.array((seconds * 7919 % 1000 - 200) / 4))


def log_of(source, since=None, until=None, /, **options):
    return read_events(source, Reading().updated(options), since, until, extras=EXTRAS)


def read(source, /, **options):
    """All of a source's events, as one shard."""
    return Shard.of([*log_of(source, **options).batches])


def rows_of(source, /, **options):
    """Each event's client, page and time in microseconds, in the source's order."""
    return rows_in(log_of(source, **options))


def rows_in(log):
    rows = []
    for events in log.batches:
        names = events.clients.take(events["client"]), events.pages.take(events["page"])
        rows += zip(*(each.to_pylist() for each in names), events["time"].tolist(), strict=True)
    return rows


def whole(log, since=None, until=None):
    return log.cut([Interval(since or log.first, until or log.end)])[0]


def census_of(source):
    return take_census(whole(log_of(source)).shards, Admission(), Training(), text=False)


def sections_log(count, first=0, last=30, sessions=150, seed=0, moved=()):
    """Sections of ten pages, and many clients. Each `moved` page is in the next section instead."""
    pages = [[f"{number}:{step}" for step in range(10)] for number in range(count)]
    for page in moved:
        home = int(page.split(":")[0])
        pages[home].remove(page)
        pages[(home + 1) % count].append(page)
    seeds = range(1000 * seed, 1000 * seed + count)
    parts = [
        visits(each, first, last, sessions, n, 2000) for each, n in zip(pages, seeds, strict=True)
    ]
    return pa.concat_tables(parts)


def linked_log(first=0, last=90, pages=60, seed=0, app=0):
    """40 sessions a day, in which each page leads to three others. A client starts at its own."""
    links = np.random.default_rng(app).integers(pages, size=(pages, 3))
    rng, count = np.random.default_rng([seed, first]), 40 * (last - first)
    clients = rng.integers(5 * pages, size=count)
    walks = [clients % pages]
    for _ in range(5):
        walks.append(links[walks[-1], rng.integers(3, size=count)])
    starts = np.linspace(first, last, count, endpoint=False)
    return table(
        (f"c{client}", f"p{page}", day(start) + timedelta(seconds=step))
        for client, start, walk in zip(clients, starts, np.transpose(walks), strict=True)
        for step, page in enumerate(walk)
    )


def with_new_names(events, names, since):
    """The log with these new `names` for old ones, from a day on."""
    rows = zip(events["page"].to_pylist(), events["timestamp"].to_pylist(), strict=True)
    pages = [names.get(page, page) if time >= day(since) else page for page, time in rows]
    return events.set_column(events.column_names.index("page"), "page", pa.array(pages))


def opaque(pages):
    """A new name for each page, which says nothing of the old one."""
    return {page: hashlib.sha256(page.encode()).hexdigest()[:10] for page in pages}


def shuffled(events):
    """The log with its page names dealt out anew over its events."""
    order = np.random.default_rng(0).permutation(len(events))
    return events.set_column(events.column_names.index("page"), "page", events["page"].take(order))


def vectors(rows, key="page"):
    """Each key's embedding as bytes, so that equality means the same bits."""
    pairs = zip(rows[key].to_pylist(), rows["embedding"].to_pylist(), strict=True)
    return {name: vector and np.float32(vector).tobytes() for name, vector in pairs}


def contents(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def holders(folder, client):
    """The Parquet files under `folder`, finished or not, that name the client."""

    def names(path):
        with suppress(pa.ArrowInvalid, OSError):
            return pq.ParquetFile(path).read(["client_id"]).to_pydict().get("client_id", [])
        return [client] * (client.encode() in path.read_bytes() and "clients" in path.name)

    return [path for path in folder.rglob("*.parquet*") if client in names(path)]


def naming(folder, text):
    """The files under `folder` that hold `text`: in their bytes, their rows or their metadata."""

    def decoded(path):
        rows = pq.ParquetFile(path).read()
        return f"{rows.to_pydict()} {rows.schema.metadata}"

    return [
        path
        for path, content in contents(folder).items()
        if text.encode() in content or (path.suffix == ".parquet" and text in decoded(path))
    ]


def renamed(events, column, old, new):
    values = pc.if_else(pc.equal(events[column], old), new, events[column])
    return events.set_column(events.column_names.index(column), column, values)


TOPICS = [
    ["bill", "interest", "amount", "payment", "late", "due"],
    ["house", "escrow", "mortgage", "lender", "deed", "tax"],
    ["fraud", "theft", "police", "victim", "stolen", "scam"],
    ["card", "chip", "limit", "merchant", "refund", "swipe"],
]


def complaints(count=400):
    """One a day. From day 200 on, those about fraud mention a new word."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        words = rng.choice(TOPICS[number % 4], 12).tolist()
        words[5:5] = ["phishing"] * (number >= 200 and number % 4 == 2)
        text = f'On XX/XX/XXXX the {" ".join(words).capitalize()},\n"$12.00" XXXX.'
        rows.append({"id": f"{number:04}", "timestamp": day(number), "text": text})
    return pa.Table.from_pylist(rows)

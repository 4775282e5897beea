"""Large generated logs, and the sessions that peers are given."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

START = np.datetime64("2024-01-01", "us")
DAY = 86_400_000_000
SECTION_PAGES = 100
WITH_SESSIONS = ("ga4_store", "online_retail", "wikispeedia")  # of the public logs


def generate(
    events: int,
    pages: int,
    session_length: float = 10,
    seed: int = 0,
    clients: int = 0,
    days: int = 365,
    pace: int = 20_000_000,
) -> pa.Table:
    """A year of clicks in time order, with text ids and by default four sessions a client.

    A session has a home section. Each click follows one of the last page's eight links (60%),
    picks a page of the home section (25%) or jumps anywhere by Zipf popularity (15%).
    One page in twenty is launched in October. The app is the same for every `seed`.
    `pace` is the microseconds between clicks.
    """
    rng, app = np.random.default_rng(seed), np.random.default_rng(pages)
    lengths = rng.geometric(1 / session_length, int(1.1 * events / session_length) + 10)
    session = np.repeat(np.arange(len(lengths)), lengths)[:events]
    step = np.arange(events) - (np.cumsum(lengths) - lengths)[session]
    start = rng.integers(0, (days - 1) * DAY, len(lengths))
    time = start[session] + step * pace + rng.integers(0, pace, events)

    def zipf(size: int, among: int, power: float) -> np.ndarray:
        weights = np.arange(1, among + 1) ** -power
        return rng.choice(among, size, p=weights / weights.sum())

    home = zipf(len(lengths), pages // SECTION_PAGES, 0.7)[session] * SECTION_PAGES
    page = home + zipf(events, SECTION_PAGES, 0.7)
    move = rng.random(events)
    page[move > 0.85] = app.permutation(pages)[zipf(int((move > 0.85).sum()), pages, 1.0)]
    section = np.arange(pages)[:, None] // SECTION_PAGES * SECTION_PAGES
    links = section + app.integers(0, SECTION_PAGES, (pages, 8))
    follows = np.flatnonzero((move < 0.6) & (step > 0))
    follows = follows[np.argsort(step[follows], kind="stable")]
    for rows in np.split(follows, np.flatnonzero(np.diff(step[follows])) + 1):
        page[rows] = links[page[rows - 1], zipf(len(rows), 8, 1.0)]
    page[(page % 20 == 19) & (time < 274 * DAY)] -= 1

    order = np.argsort(time, kind="stable")
    client = rng.integers(0, clients or max(len(lengths) // 4, 1), len(lengths))[session]
    tags = np.random.default_rng(0).integers(0, 2**32, pages)
    names = pa.array([f"area{p // 2000}:section{p // 100}:{tags[p]:08x}" for p in range(pages)])

    def label(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    return pa.table(
        {
            "client_id": label("c", client[order]),
            "session_id": label(f"s{seed}-", session[order]),
            "page": names.take(page[order]),
            "timestamp": pa.array(START + time[order], pa.timestamp("us", "UTC")),
        }
    )


def sessions(events: pa.Table) -> tuple[pa.ListArray, list[str]]:
    """Each session's page numbers, oldest session first, and the name of each number."""
    events = events.sort_by("timestamp")
    keys = pc.binary_join_element_wise(events["client_id"], events["session_id"], "\0")
    session = keys.combine_chunks().dictionary_encode().indices.to_numpy()
    pages = events["page"].combine_chunks().dictionary_encode()
    offsets = np.append(0, np.cumsum(np.bincount(session))).astype(np.int32)
    numbers = pages.indices.take(np.argsort(session, kind="stable"))
    return pa.ListArray.from_arrays(offsets, numbers), pages.dictionary.to_pylist()


def write_corpus(sessions: pa.ListArray, path: Path) -> None:
    """Write one session a line, as gensim's `corpus_file` takes it."""
    lines = pc.binary_join(sessions.cast(pa.list_(pa.string())), " ")
    path.write_text("\n".join(lines.to_pylist()) + "\n")

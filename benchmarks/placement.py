"""Mirrors, the matcher, the gate and drift, on real logs."""

import argparse
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from logs import WITH_SESSIONS
from measure import header, row, run
from peer import Vectors

from stablevec import Space, Store
from stablevec.compute.neighbours import cosine
from stablevec.results import PageRun

SEEDS = range(3)
MIRRORS = ("ridge", "svd", "dense", "resnet", "attention", "gru")
SCORES = ("relative_error", "kmeans_2", "kmeans_5", "kmeans_10", "kmeans_15", "confidence_rank")
WHOLE = {"since": "1971-01-01", "allow_partial": True}
MATCHING = """
import random, string
from stablevec.placement.names import find_candidates
random.seed(0)
words = ["".join(random.choices(string.ascii_lowercase, k=4 + n % 6)) for n in range(300)]
names = [":".join([*random.choices(words, k=3), str(n % 99)]) for n in range(205_000)]
find_candidates(names[:5000], names[5000:], 0.1)
"""


def train(store: Store, events: pa.Table, **options: object) -> Space:
    return store.train(f"s{uuid.uuid4().hex}", events, **options)


def windows(events: pa.Table, share: float) -> tuple[pa.Table, pa.Table]:
    """The first and the last `share` of the sessions."""
    session = events["session_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    place = session / session.max()
    return events.filter(place < share), events.filter(place >= 1 - share)


def with_pages(events: pa.Table, pages: pa.Array) -> pa.Table:
    return events.set_column(events.column_names.index("page"), "page", pages)


def mirrors(store: Store, logs: dict[str, pa.Table]) -> None:
    """A space on the first half of each log's sessions is mirrored from the second half."""
    tables = []
    for events in logs.values():
        first, last = windows(events, 0.5)
        scores = train(store, first).evaluate_mirror(last, mirrors=MIRRORS, since=WHOLE["since"])
        tables.append(scores.select(SCORES).to_pandas())
    header("mirror", *SCORES)
    for mirror, means in zip(MIRRORS, np.mean(tables, axis=0), strict=True):
        row(f"`{mirror}`", *(f"{score:.2f}" for score in means))


def matches(store: Store, logs: dict[str, pa.Table]) -> None:
    """Each fifth of the trained pages is left out in turn, and placed by a refresh."""
    header("log", "matches", "below cosine 0.5")
    for name, events in logs.items():
        first, last = windows(events, 0.8)
        whole, cosines = train(store, first), []
        truth = dict(zip(*Vectors.of(whole), strict=True))
        for fold in range(5):
            kept = whole.pages().filter(np.arange(len(truth)) % 5 != fold)
            pq.write_table(kept, file := store.path.with_name("kept.parquet"))
            space = store.import_vectors(f"{whole.name}_{fold}", file, effective_at="1999-01-01")
            space.refresh(last, **WHOLE)
            placed = space.pages().filter(pc.field("origin") == "matched").to_pylist()
            known = (page for page in placed if page["page"] in truth)
            cosines += [cosine(truth[page["page"]], np.array(page["embedding"])) for page in known]
        row(name, len(cosines), sum(each < 0.5 for each in cosines))


def gate(store: Store, logs: dict[str, pa.Table]) -> None:
    def variants(events: pa.Table) -> Iterator[pa.Table]:
        rng, pages = np.random.default_rng(0), events["page"].combine_chunks().dictionary_encode()
        yield events
        names = pages.dictionary.take(rng.permutation(len(pages.dictionary)))
        yield with_pages(events, names.take(pages.indices))
        yield with_pages(events, events["page"].take(rng.permutation(len(events))))

    def outcome(run: PageRun) -> str:
        errors = f"{run.scores.mirror.relative_error:.2f}, {run.scores.mirror.linear_error:.2f}"
        return f"{'refused' if run.gate_failure else 'passed'} ({errors})"

    header("log", "real, disjoint", "names swapped", "names shuffled over events")
    for name, events in logs.items():
        first, last = windows(events, 0.5)
        space = train(store, first)
        row(name, *(outcome(space.refresh(v, dry_run=True, **WHOLE)) for v in variants(last)))


def drift(store: Store, logs: dict[str, pa.Table]) -> None:
    """A space on a random half of the clients, against the other half."""
    header("log", "verdicts", "pages tested", "flagged", "planted", "found", "others flagged")
    for name, events in logs.items():
        verdicts, counts = set(), []
        client = events["client_id"].combine_chunks().dictionary_encode()
        for rng in map(np.random.default_rng, SEEDS):
            half = (rng.random(len(client.dictionary)) < 0.5)[client.indices]
            space, other = train(store, events.filter(half)), events.filter(~half)
            quiet = space.drift(other, since=WHOLE["since"])
            # Five unlike pairs among the 300 most visited pages trade names.
            pages, vectors = Vectors.of(space)
            pairs = [p for p in rng.permutation(300).reshape(-1, 2) if cosine(*vectors[p]) < 0.5]
            swaps = {pages[a]: pages[b] for pair in pairs[:5] for a, b in (pair, pair[::-1])}
            swapped = pa.array([swaps.get(page, page) for page in other["page"].to_pylist()])
            changed = space.drift(with_pages(other, swapped), since=WHOLE["since"]).changed
            found = set(changed["page"].to_pylist())
            verdicts.add(quiet.verdict)
            planted = [len(swaps), len(found & swaps.keys()), len(found - swaps.keys())]
            counts.append([quiet.tested, len(quiet.changed), *planted])
        row(name, ", ".join(verdicts), *np.sum(counts, axis=0))


def main(scratch: Path, data: Path, parts: list[str]) -> None:
    files = [data / name / "events.parquet" for name in WITH_SESSIONS]
    logs = {file.parent.name: pq.read_table(file).sort_by("timestamp") for file in files}
    for part in (matches, gate, drift, mirrors):
        if part.__name__ in parts:
            part(Store(scratch / part.__name__), logs)
    if "names" in parts:
        seconds, gigabytes, _ = run(sys.executable, "-c", MATCHING)
        print(f"\nMatching 5,000 names against 200,000: {seconds:.1f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of NAME/events.parquet logs")
    parser.add_argument(
        "--parts", nargs="+", default=["matches", "gate", "drift", "mirrors", "names"]
    )
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), **vars(parser.parse_args()))

"""How long a refresh takes: of a large log, and after a redesign that renames every page."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from logs import generate
from measure import STABLEVEC, header, median, row, run

from stablevec import Store

REDESIGN, PAGE_EVENTS = "2024-05-01", 150


def large(folder: Path, events: int, releases: list[str]) -> None:
    """Each release trains on January, and is then given the year."""
    pq.write_table(generate(events, 20_000), log := folder / "large.parquet")
    header("release", f"refresh of {events:,} events, seconds", "peak GB")
    for number, release in enumerate(releases):
        trained, usages = folder / f"large{number}", []
        run(release, "train", "app", log, "--until", "2024-01-31", "--store", trained)
        for turn in range(3):
            store = shutil.copytree(trained, f"{trained}-{turn}")
            usages.append(run(release, "refresh", "app", log, "--store", store))
        row(release, *(f"{each:.1f}" for each in median(usages)[:2]))


def redesigned(pages: int) -> tuple[pa.Table, dict[str, str]]:
    """Half a year of events, and the old name of each new one.

    Every other session is a regular's, who always enters at the same page.
    """
    events = generate(PAGE_EVENTS * pages, pages, days=180)
    page, session = (events[c].combine_chunks().dictionary_encode() for c in ("page", "session_id"))
    number, session = page.indices.to_numpy(), session.indices.to_numpy()
    entrance = number[np.unique(session, return_index=True)[1]][session]
    client = pc.if_else(session % 2 == 0, pa.array(entrance).cast(pa.string()), events["client_id"])
    names = pa.array([f"{n:016x}" for n in np.random.default_rng(0).integers(2**62, size=pages)])
    late = events["timestamp"].to_numpy() >= np.datetime64(REDESIGN)
    changed = {"client_id": client, "page": pc.if_else(late, names.take(number), events["page"])}
    table = pa.table({name: events[name] for name in events.column_names} | changed)
    return table, dict(zip(names.to_pylist(), page.dictionary.to_pylist(), strict=False))


def redesign(folder: Path, sizes: list[int]) -> None:
    header("pages", "events", "seconds", "peak GB", "renamed", "wrong", "recent events placed")
    for pages in sizes:
        (events, was), store = redesigned(pages), Store(path := folder / f"redesign{pages}")
        pq.write_table(events, log := folder / f"{pages}.parquet")
        space = store.train("app", log, until=REDESIGN)
        usage = run(STABLEVEC, "refresh", "app", log, "--store", path)
        pairs = store.sql("select old, new from renames").to_pylist()
        placed = space.explain(space.pages()["page"][-1].as_py()).run.scores.recent_coverage
        wrong = sum(was[pair["new"]] != pair["old"] for pair in pairs)
        figures = (f"{each:.1f}" for each in usage[:2])
        row(f"{pages:,}", f"{len(events):,}", *figures, f"{len(pairs):,}", wrong, f"{placed:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000, help="0 leaves that part out")
    parser.add_argument("--pages", type=int, nargs="*", default=[20_000, 50_000])
    parser.add_argument("--beside", nargs="*", default=[], help="another release's `stablevec`")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.events:
            large(Path(scratch), given.events, [STABLEVEC, *given.beside])
        if given.pages:
            redesign(Path(scratch), given.pages)

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from logs import day

from stablevec import Store
from stablevec.options import Pooling
from stablevec.storage.commits import CommitLog
from stablevec.storage.schemas import to_lists


def problems(store):
    return [(problem.check, problem.detail) for problem in store.audit().problems]


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip, lambda path: path.unlink()], ids=["flipped", "missing"])
def test_every_damaged_file_is_named(grown, store, tmp_path, damage):
    assert problems(store) == []
    copy = Store(shutil.copytree(store.path, tmp_path / "copy"))  # without the hard links
    patterns = ("commits/*", "data/*", "tables/*/app/**/????????????????*")
    for path in [path for pattern in patterns for path in copy.path.glob(pattern)]:
        content = path.read_bytes()
        damage(path)
        assert any(path.name in detail for _, detail in problems(copy)), path
        path.write_bytes(content)


def test_a_stray_file_fails_only_where_it_would_be_read(grown, store):
    source = next(store.path.glob("data/*-pages.parquet"))
    shutil.copy(source, store.path / "data" / "orphan.parquet")
    assert store.audit().ok
    assert "orphan.parquet" in store.audit().notes[0].detail
    shutil.copy(source, store.path / "tables" / "pages" / "app" / ".stray.parquet")
    ((check, detail),) = problems(store)
    assert (check, ".stray.parquet" in detail) == ("files", True)


def test_a_manifest_signed_again_breaks_the_chain(grown, store):
    log = CommitLog(store.path)
    forged = log.read()[3].model_copy(update={"libraries": {}, "checksum": "0" * 64})
    Path(log.layout.manifest(3)).write_bytes(forged.signed())
    assert "0000000004.json does not follow" in problems(store)[0][1]


def column(name, values):
    def changed(rows):
        if not len(rows) or name not in rows.column_names:
            return rows
        return rows.set_column(rows.column_names.index(name), name, values(rows))

    def faulty(rows):
        if callable(rows):
            return lambda write: rows(lambda parts: write(map(changed, parts)))
        return changed(rows)

    def change(draft):
        return replace(draft, tables={key: faulty(rows) for key, rows in draft.tables.items()})

    return change


def run(**fields):
    def change(draft):
        window = draft.run.window.model_copy(
            update={"until": fields.pop("until", draft.run.window.until)}
        )
        return replace(draft, run=draft.run.model_copy(update=fields | {"window": window}))

    return change


@pytest.mark.parametrize(
    ("write", "fault", "check", "detail"),
    [
        ("refresh", column("page", lambda _: [["cards:home"]]), "frozen", '"cards:home"'),
        ("refresh", column("embedding", lambda _: [[[np.nan] * 8]]), "finite", "not finite"),
        ("refresh", column("embedding", lambda _: [[[1.0] * 7]]), "finite", "8 values long"),
        ("refresh", column("effective_at", lambda _: [[day(1)]]), "time order", "stamped"),
        ("refresh", column("clients", lambda _: [[2]]), "min clients", "under 3 clients"),
        ("refresh", run(until=day(10)), "time order", "does not come after"),
        ("refresh", run(until=day(90_000)), "time order", "after it was committed"),
        ("pool", run(version=2), "time order", "version effective"),
        ("pool", run(recipe=Pooling(window="1d")), "one recipe", "another recipe"),
        (
            "pool",
            column("embedding", lambda r: to_lists(np.full((len(r), 8), np.inf))),
            "finite",
            "",
        ),
        ("pool", column("as_of", lambda r: pa.repeat(day(1), len(r))), "time order", "stamped"),
    ],
)
def test_a_faulty_writer_is_caught_despite_good_checksums(
    space, store, events, monkeypatch, write, fault, check, detail
):
    space.pool(events, as_of=day(30), method="mean")
    attempt = CommitLog._attempt

    def faulty(log, history, plan):
        return attempt(log, history, lambda history: fault(plan(history)))

    monkeypatch.setattr(CommitLog, "_attempt", faulty)
    getattr(space, write)(events, **{"until" if write == "refresh" else "as_of": day(60)})
    assert any(found == check and detail in text for found, text in problems(store))
    assert check not in store.audit().passed

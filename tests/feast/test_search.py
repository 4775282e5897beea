"""Feast's own vector search finds the pages that `similar` does."""

import re

import numpy as np
import pytest
from logs import day, vectors
from online_stores import settings_for
from repos import PAGES, open_repo

from stablevec import clock


@pytest.mark.usefixtures("pgvector")
def test_pages_are_found_on_pgvector_until_they_are_withdrawn(request, tmp_path, store, grown):
    feast = open_repo(tmp_path, settings_for(request, "postgres", vector_enabled=True))
    stored = vectors(grown.pages())

    def search(page, top):
        feast.materialize(day(0), clock.now())
        features, query = [f"{PAGES}:embedding"], np.frombuffer(stored[page], np.float32).tolist()
        found = feast.retrieve_online_documents_v2(features, top, query, distance_metric="cosine")
        return found.to_arrow()

    found, similar = search("funds:green", 6), grown.similar("funds:green", 5)
    assert found["page"].to_pylist() == ["funds:green", *similar["page"].to_pylist()]
    # Feast 0.69 gives the pages in order, but deals out their other columns in another.
    cosines = 1 - np.sort(found["distance"])[1:]
    np.testing.assert_allclose(cosines, similar["similarity"], atol=1e-5)

    grown.revert(3)
    store.forget(pages=["cards:virtual"])
    left = stored.keys() - {"funds:green", "cards:virtual"}
    assert sorted(search("funds:green", 100)["page"].to_pylist()) == sorted(left)


@pytest.mark.usefixtures("pgvector")
def test_the_example_of_the_docs(request, tmp_path, space, monkeypatch):
    names = {"feast": open_repo(tmp_path, settings_for(request, "postgres", vector_enabled=True))}
    names["feast"].materialize(day(0), day(30))
    monkeypatch.chdir(tmp_path)
    manual = (request.config.rootpath / "docs/feast.md").read_text()
    exec(re.search(r"(?s)```py\n(.*?)```", manual)[1], names)
    (page, _), *others = names["nearest"]
    assert [name for name, _ in others] == space.similar(page, 5)["page"].to_pylist()

import re
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import SMALL, app_log, complaints, day, section, visits

from stablevec import Store, clock
from stablevec.reports import page_map, verdict
from stablevec.storage.commits import CommitLog


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text)

    def has(self, *cells):
        return "\n".join(cells) in "\n".join(self.texts)


def advice(store, number):
    """The titles of what the space needs on that day."""
    return [
        each.title for each in verdict.advise(CommitLog(store.path).history("app"), day(number))
    ]


def without(events, first, last):
    time = pc.field("timestamp")
    return events.filter((time < day(first)) | (time >= day(last)))


def test_the_verdict_follows_the_spaces_life(store, space, events):
    assert advice(store, 30) == ["Pool the clients"]
    for number in (30, 31, 32):
        space.pool(events, as_of=day(number), method="mean")
    assert (advice(store, 34), advice(store, 35)) == ([], ['Pool "mean" again'])

    launched = app_log(visits(section("cards"), 33, 60, 600, 5, always=["cards:a", "cards:b"]))
    space.pool(launched, as_of=day(45))
    assert advice(store, 45) == ["Refresh the space"]
    space.refresh(launched, until=day(46))
    assert advice(store, 46) == ['See that "mean" is pooled again']
    space.pool(launched, as_of=day(47))
    assert advice(store, 47) == []

    space.revert(2)
    (first, *_) = verdict.advise(CommitLog(store.path).history("app"), clock.now())
    assert "every client reads as null" in first.reason


def test_a_gap_is_shown_until_its_events_arrive(store, space, events):
    space.pool(events, as_of=day(30), method="mean")
    space.pool(without(events, 35, 45), as_of=day(50), allow_partial=True)
    assert advice(store, 50) == ["Look into the gap in the input"]
    assert Page(space.report()).has("2024-02-04", "2024-02-15", "accepted gap")
    space.pool(events, as_of=day(51))
    assert advice(store, 51) == [] and "accepted gap" not in space.report()


def test_a_pause_in_the_first_input_is_shown(store, events):
    space = store.train("app", without(events, 10, 15), until=day(30), **SMALL)
    assert Page(space.report()).has("2024-01-10", "2024-01-16", "pause")


def test_fewer_clients_and_pages_without_vectors_call_for_a_look(store, events):
    once = visits(section("cards"), 0, 40, 600, 5)
    once = once.set_column(2, "page", pa.array(f"order/{n}" for n in range(len(once))))
    events = app_log(once)
    space = store.train("app", events, until=day(30), **SMALL)
    space.pool(events, as_of=day(30), method="mean", window="5d")
    half = events.filter(pc.field("client_id") < "c25")
    space.pool(half, as_of=day(36))
    assert advice(store, 36) == ["See why pages were left out", 'See why "mean" has fewer clients']


def test_the_commands_that_it_gives_put_the_space_right(store, cli, tmp_path):
    events = app_log(visits(section("cards"), 33, 90, 1500, 5, always=["cards:a", "cards:b"]))
    shift = clock.now() - day(90)
    events = events.set_column(3, "timestamp", pc.add(events["timestamp"], shift))
    pq.write_table(events, tmp_path / "events.parquet")
    space = store.train("app", events, until=day(30) + shift, **SMALL)
    for recipe in ({"method": "mean"}, {"method": "time-weighted", "name": "recent"}):
        space.pool(events, as_of=day(40) + shift, **recipe)
    texts = Page(space.report()).texts
    commands = [text for text in texts if re.match("stablevec (refresh|pool)", text)]
    assert "This space needs attention" in texts[:8] and len(commands) == 3
    for command in commands:
        assert cli(*shlex.split(command.replace("FILES...", "events.parquet"))[1:]).code == 0
    assert "This space is healthy" in Page(space.report()).texts[:8]


def test_it_is_one_file_in_which_names_stay_text_and_no_client_is_named(store, cli, tmp_path):
    name = '<script>alert("1")</script>$x^{$ &amp; a long name {}'.replace
    old, new, renamed = name("{}", "1"), name("{}", "2"), "<img src=x>"
    parts = [
        visits(section("cards"), n, n + 30, 60, 9, always=[p]) for n, p in ((0, old), (30, new))
    ]
    events = app_log(*parts)
    events = events.set_column(0, "client_id", pc.replace_substring(events[0], "c", "person-"))
    space = store.train("app", events, until=day(30), **SMALL)
    space.refresh(events, until=day(60), min_certainty=1)  # so that the page is matched
    space.refresh(renames={"loans:home": renamed}, until=day(61))
    snapshot = space.pool(events, as_of=day(62))
    segments = space.segments(k=2)
    before = sorted(store.path.rglob("*"))

    html = (tmp_path / cli("report", "app").out.strip()).read_text()
    page = Page(html)
    assert sorted(store.path.rglob("*")) == before
    assert not {"script", "img"} & {*page.tags} and {link[0] for link in page.links} == {"#"}
    assert page.has(new, "2", "matched") and page.has(renamed, "loans:home", "3", "declared")
    assert page.has("profile", "2024-03-03", "40", f"{snapshot.coverage:.1%}")
    for row in segments.to_pylist():
        assert page.has(str(row["segment"]), f"{row['clients']} ({row['share']:.0%})")
    assert page.tags.count("svg") == 8 and "person-" not in html


def test_the_map_labels_the_most_visited_page_of_each_cluster():
    rng = np.random.default_rng(0)
    vectors = (np.repeat(np.eye(4), 25, 0) + rng.normal(0, 0.01, (100, 4))).astype(np.float32)
    names = [f"{n // 25}:{n % 25}" for n in range(100)]
    events = [1000 if n % 25 == 7 else 10 for n in range(100)]
    pages = pa.table({"page": names, "origin": ["trained"] * 100, "events": events})
    listed = re.findall("<li>(.*?)</li>", page_map.page_map(pages, vectors))
    assert listed[:4] == ["0:7", "1:7", "2:7", "3:7"]


@pytest.mark.parametrize("old", ["format1", "format2"])
def test_a_store_of_an_older_format_has_a_report(old, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / old, tmp_path / "store")
    space = Store(folder).space("app")
    assert Page(space.report()).has(f"{len(space.pages())}", f"pages in version {space.version}")


def test_a_space_of_words_or_of_imported_vectors_has_a_report(store, space, tmp_path):
    space.export(tmp_path / "app.vec")
    assert "Pool the clients" in store.import_vectors("copy", tmp_path / "app.vec").report()
    words = store.train("words", complaints(100), text=True, **SMALL)
    assert "This space is healthy" in words.report()

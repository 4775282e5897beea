"""Any sequence of writes holds the guarantees, against a model of what should be served."""

import shutil
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from logs import SMALL, app_log, day, holders, table, vectors
from repos import CLIENTS, PAGES, STOCK, offline, online, open_repo

from stablevec import InputError, Store, clock

EVENTS, IDS = app_log(), ["client-a", "client-b", "client-c"]
NAMES = ["cards:home", "cards:virtual", "funds:green"]
PAST = [day(number) for number in (40, 60, 75, 90)]


class Life(RuleBasedStateMachine):
    @initialize()
    def train(self):
        self.folder = Path(tempfile.mkdtemp())
        self.store = Store(self.folder / "store")
        self.space = self.store.train("app", EVENTS, until=day(30), **SMALL)
        self.added = {1: (day(30), vectors(self.space.pages()))}  # by version
        self.ended, self.snapshots, self.forgotten = {}, {}, set()
        self.pool(day(40), IDS)
        self.feast, self.stock = open_repo(self.folder), open_repo(self.folder, STOCK, name="stock")
        self.materialized = None

    def pages_at(self, moment):
        """The vector and version of each page."""
        return {
            page: (vector, version)
            for version, (start, pages) in self.added.items()
            if start <= moment < self.ended.get(version, day(9999))
            for page, vector in pages.items()
        }

    def clients_at(self, moment):
        as_of = max((date for date in self.snapshots if date <= moment), default=None)
        clients, versions = self.snapshots.get(as_of, ({}, set()))
        if any(self.ended[version] <= moment for version in versions & self.ended.keys()):
            return {}
        return {name: vector for name, vector in clients.items() if name not in self.forgotten}

    @rule(until=st.sampled_from(PAST[1:]))
    def refresh(self, until):
        before = vectors(self.space.pages())
        with suppress(InputError):  # time cannot go backward
            run, after = self.space.refresh(EVENTS, until=until), vectors(self.space.pages())
            assert before.items() <= after.items()
            if new := dict(after.items() - before.items()):
                self.added[run.version] = run.effective_at, new
                assert run.effective_at >= max(self.ended.values(), default=until)

    @rule(as_of=st.sampled_from([*PAST, None]), clients=st.lists(st.sampled_from(IDS), unique=True))
    def pool(self, as_of, clients):
        as_of, clients = as_of or clock.now(), [*clients, "stays"]
        rows = table([(c, page, as_of - timedelta(hours=1)) for c in clients for page in NAMES])
        self.space.pool(rows, as_of=as_of, window="1d", replace=True, method="mean")
        known = self.pages_at(as_of)
        mean = np.mean(
            [np.frombuffer(known[n][0], np.float32) for n in NAMES if n in known], 0, float
        )
        versions = {version for _, version in known.values()}
        self.snapshots[as_of] = dict.fromkeys(clients, np.float32(mean).tobytes()), versions

    @precondition(lambda self: len(self.added) - len(self.ended) > 1)
    @rule(data=st.data())
    def revert(self, data):
        version = data.draw(st.sampled_from(sorted(self.added.keys() - self.ended.keys() - {1})))
        self.ended[version] = self.space.revert(version).effective_at

    @rule(client=st.sampled_from(IDS[:2]))
    def forget(self, client):
        self.store.forget(client)
        self.forgotten.add(client)
        assert online(self.feast, CLIENTS, [client])[0][0] is None

    @rule(keep=st.integers(1, 2))
    def prune(self, keep):
        self.store.prune(keep=keep)
        self.snapshots |= dict.fromkeys(sorted(self.snapshots)[:-keep], ({}, set()))

    @rule(end=st.sampled_from([day(70), None]))
    def materialize(self, end):
        end = end or clock.now()
        self.materialized = max(self.materialized or end, end)
        self.feast.materialize(day(0), end)
        for view, keys in ((PAGES, NAMES), (CLIENTS, IDS)):
            assert online(self.feast, view, keys) == offline(
                self.feast, view, keys, self.materialized
            )

    def teardown(self):
        if not hasattr(self, "stock"):
            return
        self.materialize(None)
        moments = [day(29), *PAST, *self.ended.values(), *self.snapshots, clock.now()]
        for view, keys, expected in (
            (PAGES, NAMES, lambda key, at: self.pages_at(at).get(key, [None])[0]),
            (CLIENTS, IDS, lambda key, at: self.clients_at(at).get(key)),
        ):
            asked = list(dict.fromkeys((key, at) for key in keys for at in moments))
            for feast in (self.feast, self.stock):
                found = offline(feast, view, *zip(*asked, strict=True))
                served = [row[0] and np.float32(row[0]).tobytes() for row in found]
                assert served == [expected(*each) for each in asked]
        assert not any(holders(self.folder, client) for client in self.forgotten)
        assert self.store.audit().ok and not self.store.audit().notes
        shutil.rmtree(self.folder)


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=12, stateful_step_count=16)

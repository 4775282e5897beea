"""Each writing command. As a script: `writes.py WRITE STORE OUT` kills it at each of its steps."""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from logs import SMALL, app_log, day

from stablevec import Space, Store
from stablevec.storage.commits import CommitLog

STEPS = ("fsync", "link", "replace", "unlink")


def _import(path, _):
    (file := path.parent / "vectors.txt").write_text("a 1 2\nb 3 4\n")
    return Space(path, "app").import_vectors(file).repeated


# Each returns whether it had been done before.
WRITES = {
    "train": lambda path, log: Space(path, "app").train(log, until=day(30), **SMALL).repeated,
    "import": _import,
    "refresh": lambda path, log: Space(path, "app").refresh(log, until=day(60)).repeated,
    "pool": lambda path, log: Space(path, "app").pool(log, as_of=day(40)).repeated,
    "revert": lambda path, _: Space(path, "app").revert(2).repeated,
    "forget": lambda path, _: not Store(path).forget("c7").rewrites,
    "forget in lineage": lambda path, _: not Store(path).forget("user-4711").rewrites,
    "revert a snapshot": lambda path, _: Space(path, "app").revert(snapshot=day(70)).repeated,
    "drop": lambda path, _: Store(path).drop("app").repeated,
    "prune": lambda path, _: not Store(path).prune(keep=1).rewrites,
    "migrate": lambda path, _: not Store(path).migrate(),
}


# Each changes several files, which plain DuckDB may see one by one.
UPKEEP = ("revert", "forget", "forget in lineage", "revert a snapshot", "drop", "prune")


def prepare(write, path, events):
    """A store on which `write` has something to do."""
    if write == "migrate":
        return shutil.copytree(Path(__file__).with_name("format2"), path)
    path.mkdir()
    if write == "train":  # "import" is the one that makes its store
        CommitLog(path).migrate()
    elif write != "import":
        WRITES["train"](path, events)
    if write == "forget in lineage":
        Space(path, "app").pool(
            events, as_of=day(40), where="client_id <> 'user-4711'", method="mean"
        )
    elif write in UPKEEP:
        WRITES["refresh"](path, events)
        for date in (40, 70):
            Space(path, "app").pool(events, as_of=day(date))
    return path


def at_each_step(monkeypatch, act, steps=STEPS):
    """Call `act` before each file operation that makes something durable, visible or gone."""
    for name in steps:
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, real=real, **k: (act(), real(*a, **k))[1])


def kill_at_each_step(write, start, out):
    events = app_log()
    write(shutil.copytree(start, out / "whole"), events)  # so that no child has to compile
    for fatal in itertools.count():
        copy, steps = shutil.copytree(start, out / str(fatal)), itertools.count()
        if not (child := os.fork()):

            def die(steps=steps, fatal=fatal):
                if next(steps) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)

            at_each_step(pytest.MonkeyPatch(), die)
            write(copy, events)
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            (out / "vectors.txt").unlink(missing_ok=True)
            sys.exit(code)


if __name__ == "__main__":
    kill_at_each_step(WRITES[sys.argv[1]], *map(Path, sys.argv[2:]))

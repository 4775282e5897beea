"""Timing a whole process, and printing results as Markdown."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

STABLEVEC = str(Path(sys.executable).with_name("stablevec"))
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
METER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Usage(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def run(*command: str | Path) -> Usage:
    metered = [sys.executable, "-c", METER, *map(str, command)]
    output = subprocess.run(metered, check=True, stdout=subprocess.PIPE, text=True).stdout
    *lines, last = output.splitlines()
    seconds, kibibytes = map(float, last.split())
    return Usage(seconds, kibibytes * 1024 / 1e9, "\n".join(lines))


def median(usages: Sequence[Usage]) -> Usage:
    return sorted(usages)[len(usages) // 2]


class Stopwatch:
    seconds = 0.0

    def __enter__(self) -> "Stopwatch":
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)

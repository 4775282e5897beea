"""Seconds to train a small space at a large dimension, once the kernels are compiled."""

import tempfile

import pyarrow as pa
from logs import generate
from measure import Stopwatch, header, row

from stablevec import Store

DIMS = (40, 512, 1024)


def seconds_to_train(events: pa.Table, dim: int) -> float:
    with tempfile.TemporaryDirectory() as folder, Stopwatch() as watch:
        Store(folder).train("app", events, dim=dim)
    return watch.seconds


def main() -> None:
    header("pages", *(f"dim {dim}" for dim in DIMS))
    for pages in (100, 300, 1000):
        events = generate(100_000, pages=pages)
        best = (min(seconds_to_train(events, dim) for _ in range(2)) for dim in DIMS)
        row(pages, *(f"{seconds:.2f}" for seconds in best))


if __name__ == "__main__":
    main()

"""Patel's table of relatedness, rebuilt; and text training as a whole process, beside gensim."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measure import STABLEVEC, header, median, row, run

from stablevec import InputError, Store
from stablevec.evaluation.relatedness import read_pairs

TRAINED = {  # the options, and the published figure
    "default": ({}, ""),
    "lsa-100": ({"trainer": "lsa", "dim": 100}, 0.44),
    "lsa-500": ({"trainer": "lsa", "dim": 500}, 0.49),
    "lsa-autoencoder-300": ({"trainer": "lsa-autoencoder"}, 0.51),
    "glove-100": ({"trainer": "glove", "dim": 100}, 0.32),
    "glove-300": ({"trainer": "glove"}, 0.42),
    "cbow-300": ({"trainer": "cbow"}, 0.33),
    "lstm-300": ({"trainer": "lstm"}, 0.26),
    "skipgram-300": ({"trainer": "skipgram"}, ""),
}
PRETRAINED = {"bert": 0.27, "glove": 0.41, "word2vec": 0.30, "ada": 0.34}
# In its fastest mode, which holds no interpreter lock.
GENSIM = """import sys, time
from gensim.models import Word2Vec
start = time.perf_counter()
Word2Vec(corpus_file=sys.argv[1], vector_size=300, window=10, workers=int(sys.argv[2]))
print(time.perf_counter() - start)"""


def table(store: Store, corpus: Path, pairs: Path, files: dict[str, Path | None]) -> None:
    published = {}
    for name, (options, published[name]) in TRAINED.items():
        store.train(name, corpus, text=True, **options)
    known = store.space("default").pages()["page"].to_pylist()
    words = {*known, *read_pairs(pairs, "utf-8").words.to_pylist()}
    for name, published[f"pretrained-{name}"] in PRETRAINED.items():
        try:
            if name == "bert":
                model = "google-bert/bert-base-cased"
                store.import_vectors("pretrained-bert", model=model, words=sorted(words))
            elif files[name]:
                store.import_vectors(f"pretrained-{name}", files[name])
        except InputError as error:
            print(error, file=sys.stderr)
    scores = {
        each["space"]: each
        for each in store.evaluate_relatedness(store.spaces(), pairs).to_pylist()
    }
    header("model", "paper", "Spearman", "95% interval", "coverage", "one cluster", "chance")
    for name, figure in published.items():
        cells = "{spearman:.3f}|{low:.2f} to {high:.2f}|{coverage:.1%}|{together:.0%}|{chance:.0%}"
        cells = cells.format(**scores[name]) if name in scores else "not run||||"
        row(name, figure and f"{figure:.2f}", *cells.split("|"))


def wide_corpus(path: Path, words: int = 100_000, tokens: int = 6_000_000) -> None:
    """Documents of 100 words: half from the document's topic, half from a Zipf law."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (words, 8), np.uint8)
    topical = rng.integers(words // 200, size=tokens // 100).repeat(100) * 200
    common = (words ** rng.random(tokens)).astype(int) - 1
    chosen = np.where(rng.random(tokens) < 0.5, topical + rng.integers(200, size=tokens), common)
    names = pa.array(letters.view("S8").ravel()).cast(pa.string()).take(chosen)
    lines = pc.binary_join(pa.ListArray.from_arrays(np.arange(0, tokens + 1, 100), names), " ")
    path.write_text("\n".join(lines.to_pylist()))


def speed(folder: Path, corpus: Path) -> None:
    texts = pq.read_table(corpus)["narrative"].to_pylist()
    (fivefold := folder / "fivefold.txt").write_text(
        "".join(" ".join(t.split()) + "\n" for t in texts) * 5
    )
    wide_corpus(wide := folder / "wide.txt")

    def train(file: Path) -> tuple:
        shutil.rmtree(folder / "timed", ignore_errors=True)
        return run(STABLEVEC, "train", "words", file, "--text", "--store", folder / "timed")

    header("corpus", "vocabulary", "seconds", "peak GB", "gensim's seconds", "times faster")
    for name, file in {
        "five times the narratives": fivefold,
        "6 million generated words": wide,
    }.items():
        ours = median([train(file) for _ in range(3)])
        theirs = float(run(sys.executable, "-c", GENSIM, file, os.cpu_count()).output)
        size = len(Store(folder / "timed").space("words").pages())
        figures = ours.seconds, ours.gigabytes, theirs, theirs / ours.seconds
        row(name, f"{size:,}", *(f"{each:.1f}" for each in figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="with cfpb/narratives.parquet, banking_pairs/pairs.csv"
    )
    parser.add_argument("--only", choices=["table", "speed"])
    for name in [*PRETRAINED][1:]:
        parser.add_argument(f"--{name}", type=Path, help="a file of these pretrained vectors")
    given = parser.parse_args()
    narratives = given.data / "cfpb/narratives.parquet"
    with tempfile.TemporaryDirectory() as scratch:
        if given.only != "speed":
            scored = given.data / "banking_pairs/pairs.csv"
            table(Store(Path(scratch, "store")), narratives, scored, vars(given))
        if given.only != "table":
            speed(Path(scratch), narratives)

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gensim.models import KeyedVectors, Word2Vec
from logs import app_log, contents, day, section, shuffled, vectors, visits

from stablevec import GateError, InputError

VECTORS = {"the": [0.5, -1.25, 3e-5], ". . .": [1, 2, 3], "café 2": [-0.0, 7, 8], "1": [4, 5, 6]}
BITS = {key: np.float32(vector).tobytes() for key, vector in VECTORS.items()}
LINES = "".join(f"{key} {' '.join(map(str, vector))} \r\n" for key, vector in VECTORS.items())


@pytest.mark.parametrize("ending", [".parquet", ".txt", ".bin"])
def test_an_export_keeps_every_bit(grown, store, tmp_path, ending):
    grown.export(file := tmp_path / f"pages{ending}", version=2)
    expected = vectors(grown.pages(version=2))
    assert vectors(store.import_vectors("copy", file).pages()) == expected
    if ending != ".parquet":
        loaded = KeyedVectors.load_word2vec_format(file, binary=ending == ".bin")
        assert {key: loaded[key].tobytes() for key in loaded.index_to_key} == expected
        loaded.save_word2vec_format(file, binary=ending == ".bin")
        assert vectors(store.import_vectors("gensim", file).pages()) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", LINES.encode()),
        ("numbered.tsv", f"word\t0\t1\t2\n{LINES}".encode()),
        ("unnamed.tsv", f"\t0\t1\t2\n{LINES}".encode()),
        ("named.tsv", f"Page\tx\ty\tz\n{LINES}".encode()),
        ("w2v.vec.gz", gzip.compress(f"4 3\n{LINES}\n".encode(), mtime=0)),
    ],
)
def test_text_keys_may_have_spaces_which_only_parquet_exports(store, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    space = store.import_vectors("words", tmp_path / name)
    assert vectors(space.pages()) == BITS
    for ending in (".txt", ".bin"):
        with pytest.raises(InputError, match=r'white space in "\. \. \."'):
            space.export(tmp_path / f"out{ending}")
    assert not [*tmp_path.glob("*out*"), *tmp_path.glob(".*")]
    space.export(tmp_path / "out.parquet")
    assert vectors(pq.read_table(tmp_path / "out.parquet")) == BITS


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("text.bin", b"2 2\na 0.5 1\nb 2 -1\n", ["a", "b"]),
        ("a.txt", b"2 2\npage 1 0.5 1\npage 2 2 -1.0\n", ["page 1", "page 2"]),
        ("a.txt", b"7 0.5 1\n8 2 -1\n", ["7", "8"]),
        (
            "binary.w2v",
            b"2 2\na %s\n%s %s\n"
            % (
                np.float32([0.5, 1]).tobytes(),
                ("銀" * 40).encode()[:98],
                np.float32([2, -1]).tobytes(),
            ),
            ["a", "銀" * 32],
        ),
    ],
    ids=["text", "keys end in a number", "keys are numbers", "a key cut in a character"],
)
def test_a_file_is_read_by_its_content_and_its_headers_dimension(
    store, tmp_path, name, content, keys
):
    (tmp_path / name).write_bytes(content)
    pages = store.import_vectors("words", tmp_path / name).pages()
    assert (pages["page"].to_pylist(), pages["embedding"].to_pylist()) == (
        keys,
        [[0.5, 1], [2, -1]],
    )


def test_a_spark_ml_model_is_imported_from_its_folder(store, tmp_path):
    """`Word2VecModel.save` writes data/*.parquet of word and vector, beside metadata/."""
    (data := tmp_path / "model" / "data").mkdir(parents=True)
    rows = pa.table(
        {"word": [*VECTORS], "vector": pa.array(VECTORS.values(), pa.list_(pa.float32()))}
    )
    for part in range(3):
        pq.write_table(rows[2 * part : 2 * part + 2], data / f"part-0000{part}.snappy.parquet")
    (data / "_SUCCESS").touch()
    assert vectors(store.import_vectors("spark", data.parent).pages()) == BITS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"a 1 2\na 3 4\n", '2 vectors for "a"'),
        ("a.txt", b"a 1 2\nb nan 4\n", 'not finite, for "b"'),
        ("a.txt", b"3 2\na 1 2\nb 3 4\n", "should hold 3 vectors"),
        ("a.txt", b"a 1 2 3\nb 1 2 3\nc 1 2\n", "not a key and its numbers, for vector 3"),
        ("a.txt", b"2 2\na 1 2 3\nb 4 5 6\n", "2 numbers a line, but has 3"),
        ("a.txt", b"", "no vectors"),
        ("a.txt", b"0.5 1 2\n-0.25 3 4\n", "no keys"),
        ("a.txt", b"2 3\n1 1 2\n2 3 4\n", "no keys"),
        ("a.txt", b"a 1 2\nb 1e30 4\n", 'over 1e.15, for "b"'),
        ("a.model", b"PK\x03\x04", "a zip archive"),
        ("a.txt", b"just some prose\n", "not a key and its numbers"),
        ("a.bin", b"2 2\na 12345678\nb 1234", "cut short"),
        ("a.bin", b"\x80\x04", "a Python pickle"),
    ],
)
def test_a_bad_file_is_refused(store, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        store.import_vectors("words", tmp_path / name)
    assert not store.path.exists()


def word2vec(events, last, dim, file):
    rows = events.to_pandas().query("timestamp < @end", local_dict={"end": day(last)})
    sessions = rows.groupby("session_id")["page"].agg(list).tolist()
    model = Word2Vec(sessions, vector_size=dim, sg=1, sample=0, workers=1, epochs=10)
    model.wv.save_word2vec_format(file)
    return file


@pytest.mark.parametrize("evidence", ["events", "vectors", "both"])
def test_an_imported_space_is_refreshed_pooled_and_audited(store, events, tmp_path, evidence):
    old = word2vec(events, 30, 12, tmp_path / "old.txt")
    space = store.import_vectors("app", old, effective_at=day(30))
    before, early = vectors(space.pages()), events[:3000]
    assert space.drift(early).verdict == "fine"
    assert space.drift(shuffled(early)).verdict == "train a new space"
    given = {
        "events": None if evidence == "vectors" else events,
        "vectors": None if evidence == "events" else word2vec(events, 90, 20, tmp_path / "new.txt"),
    }
    assert space.refresh(until=day(90), **given).scores.mirrored == 2
    assert vectors(space.pages()).items() > before.items()
    assert set(space.similar("funds:green", top=6)["page"].to_pylist()) == set(section("funds"))
    assert space.pool(events, as_of=day(90), method="mean").coverage == 1
    origins = store.sql(
        "select distinct origin from placements join versions using (version) order by 1"
    )
    assert origins[0].to_pylist() == ["imported", "mirrored"]
    files = contents(store.path)
    assert space.import_vectors(old).repeated
    assert space.refresh(until=day(90), **given).repeated
    assert (store.audit().ok, contents(store.path)) == (True, files)


def test_a_trained_space_takes_outside_vectors_but_no_secret_with_them(space, store, tmp_path):
    events = app_log(visits(section("cards"), 0, 30, 30, 70, clients=1, always=["iban-123"]))
    run = space.refresh(events, vectors=word2vec(events, 90, 5, tmp_path / "new.txt"))
    assert (run.scores.mirrored, run.scores.unnamed) == (2, 1)
    assert "iban" not in str(store.sql("from placements").to_pylist())


def test_a_backdated_refresh_takes_no_page_that_came_later(space, events, tmp_path):
    space.refresh(events, vectors=word2vec(events, 90, 8, tmp_path / "new.txt"), until=day(60))
    assert space.pages()["page"].to_pylist()[24:] == ["cards:virtual"]


def test_unrelated_vectors_fail_the_gate(space, tmp_path):
    noise = np.random.default_rng(0).normal(size=(25, 8)).tolist()
    rows = pa.table({"page": [*vectors(space.pages()), "new"], "embedding": noise})
    pq.write_table(rows, tmp_path / "noise.parquet")
    with pytest.raises(GateError):
        space.refresh(vectors=tmp_path / "noise.parquet")

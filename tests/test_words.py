"""Text spaces, pretrained baselines and relatedness."""

import csv
import json
import re
import unicodedata
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import TOPICS, complaints, day, rows_in, vectors
from repos import online, open_repo
from scipy.stats import spearmanr

from stablevec import InputError, Store, clock
from stablevec.events.documents import split_words
from stablevec.events.reader import read_events
from stablevec.options import Cleaning, Reading
from stablevec.training import stems

SMALL = {"text": True, "dim": 8}


def words_of(texts, **options):
    names, codes, counts = split_words(pa.array(texts, pa.string()), Cleaning.of(options))
    found = names.take(codes).to_pylist()
    return [found[end - count : end] for count, end in zip(counts, np.cumsum(counts), strict=True)]


def test_cleaning():
    text = "The BILL's interest—on XX/XX/2023, XXXX {$30.00} W2 e\u0301te\u0301 हिन्दी Exxon"
    assert words_of([text, "", " "]) == [
        ["bills", "interest", "w2", "été", "हिन्दी", "exxon"],
        [],
        [],
    ]
    assert words_of(["The XXXX Fee"], keep_case=True, mask="", stop_words=["FEE"]) == [
        ["The", "XXXX"]
    ]


@given(st.lists(st.text("abX1 ,'\né\u00a0", max_size=20), min_size=1, max_size=5))
def test_words_match_a_plain_version(texts):
    def plain(text):
        words = re.findall(r"\w+", unicodedata.normalize("NFKC", text).replace("'", "").lower())
        return [word for word in words if not re.fullmatch(r"\d+|xx+|[abx]", word)]

    assert words_of(texts) == [plain(text) for text in texts]


def test_every_format_gives_the_same_space(store, tmp_path):
    rows = complaints(200)
    pq.write_table(rows, tmp_path / "a.parquet", row_group_size=64)
    lines = [" ".join(text.split()) for text in rows["text"].to_pylist()]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"body": line}) for line in lines))
    with (tmp_path / "cfpb.csv").open("w", newline="") as file:
        names = ["Date received", "Product", "Consumer complaint narrative", "Complaint ID"]
        body = [
            (f"{r['timestamp']:%m/%d/%y}", "Loan", r["text"], r["id"]) for r in rows.to_pylist()
        ]
        csv.writer(file).writerows([names, *body, ("01/01/24", "Loan", "", "9999")])
    expected = vectors(store.train("table", rows, **SMALL).pages())
    assert expected.keys() == {word for topic in TOPICS for word in topic}
    for name in ("a.parquet", "a.txt", "a.jsonl", "cfpb.csv"):
        column = "body" if name == "a.jsonl" else None
        space = store.train(name.replace(".", "_"), tmp_path / name, text_column=column, **SMALL)
        assert vectors(space.pages()) == expected
    query = "select change.window.events.empty::int, until from commits where space = 'cfpb_csv'"
    assert [column[0].as_py() for column in store.sql(query).columns] == [1, day(200)]


def test_defaults_and_cleaning_are_recorded(store, tmp_path):
    (tmp_path / "stop.txt").write_text("the\non\nlate\n")
    store.train("words", complaints(), text=True, stop_words=tmp_path / "stop.txt")
    recorded = json.loads(store.sql("select parameters from versions")[0][0].as_py())
    assert (recorded["trainer"], recorded["dim"]) == ("stems", 300)
    assert recorded["cleaning"]["stop_words"].split() == ["the", "on", "late"]
    with pytest.raises(InputError, match='no option "stop_words"'):
        store.space("words").refresh(complaints(), stop_words="")


def test_undated_text_takes_effect_now_and_only_once(store):
    before, texts = clock.now(), complaints().select(["text"])
    space = store.train("words", texts[:200], **SMALL)
    assert before < space.pages()["effective_at"][0].as_py() < clock.now()
    assert space.train(texts[:200], **SMALL).repeated
    assert space.refresh(texts).scores.mirrored == 1
    assert space.refresh(texts).repeated
    dated = store.train("dated", texts, until="2020-01-01", **SMALL)
    assert dated.pages()["effective_at"][0].as_py() == datetime(2020, 1, 1, tzinfo=UTC)
    with pytest.raises(InputError, match="`client_column`"):
        space.pool(texts, as_of="now")
    with pytest.raises(InputError, match="`every` needs dates"):
        space.refresh(texts, every="1mo")


def test_a_refresh_adds_words_and_feast_serves_words_and_documents(tmp_path):
    rows = complaints()
    space = Store(tmp_path / "store").train("app", rows, until=day(200), **SMALL)
    old = vectors(space.pages())
    space.refresh(rows[200:])
    new = vectors(space.pages())
    assert new.keys() - old.keys() == {"phishing"} and old.items() < new.items()
    assert set(space.similar("Phishing", 6)["page"].to_pylist()) == set(TOPICS[2])
    assert space.pool(rows, as_of=day(400)).clients == 400
    feast = open_repo(tmp_path)
    feast.materialize(day(0), day(401))
    assert np.float32(online(feast, "app_pages", ["phishing"])[0][0]).tobytes() == new["phishing"]
    text = rows["text"][7].as_py()
    mean = np.mean([np.frombuffer(new[word], np.float32) for word in words_of([text])[0]], 0)
    ((served, *_),) = online(feast, "app_clients_mean", ["0007"])
    np.testing.assert_allclose(served, mean, atol=1e-6)
    assert space.pooler()(text).tolist() == served


def test_lines_are_pooled_by_their_number(store, tmp_path):
    space = store.train("words", complaints(), **SMALL)
    (tmp_path / "a.txt").write_text("late bill\n\nescrow\n")
    (tmp_path / "b.txt").write_text("fraud")
    for files, ids in {"a.txt": ["1", "3"], "*.txt": ["a.txt:1", "a.txt:3", "b.txt:1"]}.items():
        space.pool(tmp_path / files, as_of="now")
        assert space.clients()["client_id"].to_pylist() == ids


def test_a_rare_secret_is_not_stored(store):
    secret = pa.table({"id": ["x"], "timestamp": [day(1)], "text": ["bill acct8842 " * 50]})
    store.train("words", pa.concat_tables([complaints(), secret]), **SMALL)
    assert not any(b"acct8842" in file.read_bytes() for file in store.path.glob("data/*"))


def test_a_rare_form_borrows_from_its_stem_but_a_stranger_does_not(store, monkeypatch):
    rare = [f"mortgages {word}" for word in ("house", "tax", "deed", "chip", "scam")]
    texts = [*complaints()["text"].to_pylist(), *rare, *["internet scam fraud theft"] * 40]

    def cosines(name):
        space = store.train(name, pa.table({"text": texts}), **SMALL)
        near = (space.similar(word, 30).to_pydict() for word in ("mortgages", "internet"))
        found = [dict(zip(each["page"], each["similarity"], strict=True)) for each in near]
        return found[0]["mortgage"], found[1]["interest"]

    form, stranger = cosines("stems")
    monkeypatch.setattr(stems, "STEM", 99)
    assert form > cosines("whole")[0] + 0.05 and stranger < 0.5


@pytest.fixture
def pairs(store):
    store.train("words", complaints(), **SMALL)
    store.train("early", complaints(200), trainer="lsa", **SMALL)
    words = [(word, at) for at, topic in enumerate(TOPICS) for word in topic]
    rows = [
        (a.title(), b, 9.5 if i == j else len(a) / 2) for a, i in words for b, j in words if a < b
    ]
    return [*rows, ("phishing", "scam", 8.5), ("null", "unseen", 1.0)]


def test_relatedness_is_scored_on_the_shared_pairs(store, pairs):
    table = pa.table(list(zip(*pairs, strict=True)), names=["word1", "word2", "score"])
    first, early = store.evaluate_relatedness(["words", "early"], table, clusters=4).to_pylist()
    stored = {
        w: np.frombuffer(v, np.float32) for w, v in vectors(store.space("words").pages()).items()
    }
    cosines = [stored[a.lower()] @ stored[b] for a, b, _ in pairs[:-2]]
    expected = spearmanr(cosines, [score for *_, score in pairs[:-2]]).statistic
    assert first["low"] < first["spearman"] == pytest.approx(expected, abs=1e-3)
    assert first["spearman"] < first["high"]
    assert (first["pairs"], first["coverage"], early["coverage"]) == (276, 277 / 278, 276 / 278)
    assert (first["related"], first["together"], first["chance"]) == (60, 1, 0.25)


@pytest.mark.parametrize(
    ("start", "separator"),
    [
        ("word1,word2,score\n", ","),
        ("# a comment\n", "\t"),
        ("Pairs\n\nWord 1;Word 2;Score\n", ";"),
    ],
)
def test_pairs_as_people_save_them(cli, tmp_path, pairs, start, separator):
    text = "".join(separator.join(map(str, row)) + "\n" for row in pairs)
    (tmp_path / "pairs.csv").write_text(
        start + (text.replace(".", ",") if separator == ";" else text)
    )
    command = ("evaluate", "relatedness", "words", "--pairs", "pairs.csv", "--format", "json")
    (row,) = json.loads(cli(*command).out)
    assert (row["pairs"], row["related"]) == (277, 61)
    with (tmp_path / "pairs.csv").open("a") as file:
        file.write(separator.join(["late", "bill", "high"]))
    assert "Pair 279 is not two words and a number" in cli(*command).err


def test_neighbours_across_spaces_and_a_plot(cli, tmp_path, pairs):
    lines = cli("similar", "words,early", "escrow", "--top", 5).out.splitlines()
    assert lines[0].split() == ["words", "early"]
    assert {word for line in lines[2:] for word in line.split()} == {*TOPICS[1]} - {"escrow"}
    assert cli("plot", "words", "bill", "fraud", "--out", "a.svg").code == 0
    assert all(f"<!-- {word} -->" in (tmp_path / "a.svg").read_text() for word in ("bill", "fraud"))
    assert "nearest names" in cli("plot", "words", "bills").err


def test_a_model_embeds_each_word_alone(cli, store, tmp_path):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "over", "##draft", "fee"]
    BertTokenizer({piece: at for at, piece in enumerate(pieces)}).save_pretrained(tmp_path / "m")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(pieces), **sizes)).eval()
    model.save_pretrained(tmp_path / "m")
    (tmp_path / "words.txt").write_text("overdraft\nfee\n\nfee\n")
    assert cli("import", "bert", "--model", tmp_path / "m", "--words", "words.txt").code == 0
    assert cli("import", "again", "--model", tmp_path / "m", "--words", "bert").code == 0
    stored = store.space("again").pages().to_pydict()
    expected = model(torch.tensor([[2, 5, 6, 3]])).last_hidden_state[0, 1:3].mean(0)
    assert stored["page"] == ["overdraft", "fee"]
    np.testing.assert_allclose(stored["embedding"][0], expected.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ada.csv", 'word,embedding\nfee,"[0.5, -1e-2]"\nnull,"[1, 2]"\n'),
        ("ada.jsonl", '{"text":"fee","embedding":[0.5,-0.01]}\n{"text":"null","embedding":[1,2]}'),
    ],
)
def test_saved_answers_of_an_embedding_service(store, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    found = vectors(store.import_vectors("ada", tmp_path / name).pages())
    assert found == {
        "fee": np.float32([0.5, -0.01]).tobytes(),
        "null": np.float32([1, 2]).tobytes(),
    }


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.txt", "fee\nlate fee\n", {"where": "text like 'late%'"}, ["2", "2"]),
        ("a.txt", "id\tbody\n7\tfee\n", {"text_column": "body"}, ["7"]),
        ("a.tsv", "id\ttext\n1\tfee\n2\tcall, text, email\n", {}, ["1", "2", "2", "2"]),
        ("a.csv", "id,text\n2,bank\n,late\n,fee\n", {}, ["2", "", ""]),
        ("a.csv", 'text\nbank\n"late\nfee"', {}, ["1", "2", "2"]),
    ],
)
def test_whose_words_they_are(tmp_path, name, content, options, expected):
    (tmp_path / name).write_text(content)
    rows = rows_in(read_events(tmp_path / name, Reading.of(options, text=True)))
    assert [client for client, _, _ in rows] == expected

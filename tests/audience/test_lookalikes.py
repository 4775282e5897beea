import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from hypothesis import given
from hypothesis import strategies as st
from logs import day, section

from stablevec import InputError, StoreError
from stablevec.audience.likeness import Likeness, best_rows
from stablevec.audience.ridge import contrast
from stablevec.compute import parallel
from stablevec.storage.schemas import ROW_GROUP
from stablevec.tables.seeds import read_seeds

pytest_plugins = ["clubs"]
SEEDS = [f"cards{number}" for number in range(0, 50, 5)]


@pytest.mark.parametrize("pooling", ["profile", "by-mean", "by-time-weighted", "by-vlad"])
def test_the_seeds_own_group_comes_first(clubs, pooling):
    ranked = clubs.lookalikes(SEEDS, top=1000, pooling=pooling).to_pydict()
    assert len(ranked["client_id"]) == 190 and not set(SEEDS) & set(ranked["client_id"])
    assert sum(client.startswith("cards") for client in ranked["client_id"][:40]) >= 39
    assert ranked["score"] == sorted(ranked["score"], reverse=True)
    assert sum(ranked["score"]) == pytest.approx(-len(SEEDS), abs=1e-3)  # the seeds average 1
    assert clubs.lookalikes(SEEDS, 7, pooling=pooling)[0].to_pylist() == ranked["client_id"][:7]


def test_an_earlier_snapshot_gives_what_it_gave_then(clubs, store):
    earlier = clubs.lookalikes(SEEDS, as_of=day(50))
    assert earlier != clubs.lookalikes(SEEDS)
    clubs.revert(snapshot=day(60))
    assert earlier == clubs.lookalikes(SEEDS)
    store.forget(best := earlier["client_id"][0].as_py())
    assert best not in clubs.lookalikes(SEEDS)["client_id"].to_pylist()
    store.prune(keep=1)
    with pytest.raises(InputError, match="pruned"):
        clubs.lookalikes(SEEDS, as_of=day(30))


def test_many_row_groups_rank_as_one_matrix_does(clubs):
    count, rng = 2 * ROW_GROUP + 100, np.random.default_rng(0)
    events = {
        "client_id": np.tile(np.arange(count), 3),
        "page": rng.choice(section("cards") + section("funds"), 3 * count),
        "timestamp": pa.repeat(day(59), 3 * count),
    }
    clubs.pool(pa.table(events), as_of=day(60), method="mean", name="many", allow_partial=True)
    stored = clubs.clients(pooling="many").to_pandas().set_index("client_id")["embedding"]
    pure = stored.index[(np.stack(stored) == stored.iloc[-1]).all(1)]
    with parallel.limited_to(3):
        ranked = clubs.lookalikes([pure[0], pure[-1], "nobody"], count, pooling="many")
    assert sorted(ranked["client_id"].to_pylist()) == [*stored.index.drop([pure[0], pure[-1]])]
    scores = ranked.to_pandas().set_index("client_id")["score"]
    np.testing.assert_allclose(scores[pure[1:-1]], 1, atol=1e-4)  # the seeds' twins
    assert [*scores.index[scores == scores[pure[1]]]] == [*pure[1:-1]]
    with parallel.limited_to(1):
        assert clubs.lookalikes([pure[-1], pure[0]], 50, pooling="many") == ranked[:50]


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans())), st.integers(1, 9), st.integers(1, 6))
def test_best_rows_is_a_stable_sort(rows, top, parts):
    scores = np.array([score for score, _ in rows], np.float32)
    out = np.flatnonzero([left_out for _, left_out in rows])
    expected = sorted({*range(len(rows))} - {*out}, key=lambda row: (-scores[row], row))[:top]
    assert best_rows(np.array_split(scores, parts), top, out)[0].tolist() == expected


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_contrast_solves_the_same_system_on_either_side(shape):
    rng = np.random.default_rng(0)
    spread, shifts = rng.normal(size=shape), rng.normal(size=(2, shape[1]))
    covariance = spread.T @ spread
    penalized = covariance + 2 * covariance.diagonal().mean() * np.eye(shape[1])
    np.testing.assert_allclose(contrast(spread, shifts, 2) @ penalized, shifts)


def test_a_crawler_does_not_lead_and_equal_clients_score_nothing():
    everyone = np.random.default_rng(0).normal(size=(5000, 20)).astype(np.float32)
    everyone[:100, :3] += 3
    everyone[-1] = 50
    assert Likeness.fit(everyone[:50], everyone).score(everyone).argmax() < 100
    same = np.full((9, 4), 0.1, np.float32)
    assert not Likeness.fit(same[:2], same).score(same).any()


FILES = {
    "lines.txt": "7\n\n008\n7\n",
    "bare.csv": "\ufeff7\r\n008 \r\n",
    "quoted.csv": '"client_id"\n"7"\n"008"\n\n',
    "excel.csv": "Name;Client ID\r\nAnn;7\r\nBo;008\r\n;\r\n",
    "pandas.csv": ",client_id\n0,7.0\n1,\n2,008\n",
    "own.tsv": "spent\tuser\n1\t7\n2\t008\n",
    "list.json": '[7, "008"]',
    "rows.jsonl": '{"id": "7"}\n{"id": "008"}\n',
}


@pytest.mark.parametrize("name", FILES)
def test_seeds_are_read_as_people_save_them(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert read_seeds(tmp_path / name, "user").to_pylist() == ["7", "008"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_seeds_need_no_encoding_named(encoding, tmp_path):
    (tmp_path / "seeds.csv").write_text("client_id\nJosé\n7\n", encoding)
    pd.DataFrame({"any name": [8]}).to_parquet(tmp_path / "more.parquet")
    write_deltalake(tmp_path / "table", pa.table({"who": [9]}))
    assert read_seeds(str(tmp_path), None).to_pylist() == ["8", "José", "7", "9"]


@pytest.mark.parametrize(
    "seeds",
    [
        [7, "8", 7],
        np.array([7, 8]),
        pd.Series([7, None, 8]),
        pd.DataFrame({"user": [7, 8], "spent": [1, 2]}),
        pa.table({"any name": [7, 8]}),
        pa.chunked_array([["7"], ["8"]]),
        iter(["7", "8"]),
    ],
    ids=lambda seeds: type(seeds).__name__,
)
def test_seeds_are_read_from_memory(seeds):
    assert read_seeds(seeds, "user").to_pylist() == ["7", "8"]


def test_missing_seeds_are_told_of(clubs, caplog):
    assert clubs.lookalikes(["cards0", "nobody"]) == clubs.lookalikes("cards0")
    assert caplog.messages == [
        'Left out 1 of the 2 seeds, which the "profile" snapshot as of 2024-03-01 lacks.'
    ]
    assert not len(clubs.lookalikes(clubs.clients()))
    for seeds, message in (([], "no ids"), (["x"], "No seed is in"), ("x.csv", "No file")):
        with pytest.raises(InputError, match=message):
            clubs.lookalikes(seeds)
    with pytest.raises(InputError, match="`top`"):
        clubs.lookalikes(SEEDS, top=0)


def test_a_damaged_vector_is_never_ranked(clubs, store):
    vector = np.float32(clubs.clients()["embedding"][77].as_py()).tobytes()
    (file,) = [path for path in store.path.glob("data/*") if vector in path.read_bytes()]
    file.write_bytes(file.read_bytes().replace(vector, vector[::-1]))
    with pytest.raises(StoreError, match=file.name):
        clubs.lookalikes(SEEDS)


def test_similar_takes_a_page_s_vector_or_a_client_s(clubs, cli):
    page = clubs.pages().to_pylist()[3]
    near = clubs.similar(page["embedding"], top=4)["page"].to_pylist()
    assert near == [page["page"], *clubs.similar(page["page"], top=3)["page"].to_pylist()]
    shown = cli("similar", "app", "--vector", page["embedding"], "--top", 4, "--format", "json")
    assert [row["page"] for row in json.loads(shown.out)] == near
    for pooling in ("profile", "by-mean", "by-vlad"):
        near = clubs.similar(clubs.clients(pooling=pooling)["embedding"][0], top=1)
        assert near["page"][0].as_py() in section("accounts")
    for vector in ([1, 2], [0] * 8, [np.nan] * 8, ["a"] * 8, np.ones((2, 4))):
        with pytest.raises(InputError, match="vector"):
            clubs.similar(vector)


def test_the_command(clubs, cli, tmp_path):
    (tmp_path / "seeds.txt").write_text("\n".join(SEEDS))
    shown = cli("lookalikes", "app", "--seeds", "seeds.txt", "--top", 5, "--format", "json")
    assert json.loads(shown.out) == clubs.lookalikes(SEEDS, top=5).to_pylist()
    assert "No file matches cards0" in cli("lookalikes", "app", "--seeds", "cards0").err

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import day, section, table
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from stablevec import InputError
from stablevec.tables.weights import read_weights

pytest_plugins = ["clubs"]


def matrix(space, pooling=None):
    rows = space.clients(pooling=pooling).to_pandas()
    return pd.DataFrame(np.stack(rows["embedding"]), rows["client_id"])


def test_a_profile_is_told_in_words(clubs, clicks):
    clubs.segments(4)
    found = clubs.explain_client("cards14")
    assert (found.events, found.usual_hour, found.usual_weekday) == (60, 14, None)
    assert found.usual_pause_days == pytest.approx(4, abs=0.01)
    assert set([*found.nearest_pages][:3]) <= set(section("cards"))
    assert found.activity["idle"] < 0.5 < clubs.explain_client("cards12").activity["idle"]
    for words in ("60 events since 2024-01-03", "about 4 days; mostly around 14:00", "segment: "):
        assert words in str(found)


def test_habits_that_are_not_there_are_not_claimed(clubs, clicks):
    rows = [("weekly", "cards:home", day(2 + 7 * week + week / 8)) for week in range(8)]
    rows += [("lost", "nowhere", day(59.5))]
    clubs.pool(pa.concat_tables([clicks, table(rows)]), as_of=day(60), name="more")
    weekly, lost = (clubs.explain_client(name, pooling="more") for name in ("weekly", "lost"))
    assert (weekly.usual_hour, weekly.usual_weekday) == (None, "Wednesday")
    assert weekly.activity["events_long"] < 0.01
    assert "active on one day only" in str(lost) and "taste: none" in str(lost)


@pytest.mark.parametrize("pooling", ["profile", "by-mean", "by-time-weighted", "by-vlad"])
def test_a_page_s_effect_is_what_the_score_would_lose_without_it(clubs, clicks, pooling):
    vectors = matrix(clubs, pooling)
    weights = np.random.default_rng(0).normal(size=vectors.shape[1])
    found = clubs.explain_client("funds3", clicks, weights, pooling=pooling)
    assert found.score == pytest.approx(vectors.loc["funds3"] @ weights)
    assert found.average_score == pytest.approx((vectors @ weights).mean())
    if pooling == "profile":
        assert sum(found.blocks.values()) == pytest.approx(found.score - found.average_score)
    own, pool = clicks.filter(pc.field("client_id") == "funds3"), clubs.pooler(pooling)
    assert sum(each.events for each in found.pages) == len(own) == found.events_replayed
    assert found.pages == sorted(found.pages, key=lambda each: -abs(each.effect))
    for each in found.pages:
        rest = pool(own.filter(pc.field("page") != each.page), as_of=day(60))
        assert each.effect == pytest.approx(found.score - rest @ weights, abs=1e-3)


def test_a_pipeline_is_explained_as_it_scores(clubs, clicks):
    vectors = matrix(clubs)
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
    model.fit(vectors, labels := vectors.index.str.startswith("loans"))
    found = clubs.explain_client("loans3", clicks, model)
    assert found.score == pytest.approx(model.decision_function(vectors.loc[["loans3"]]), abs=1e-4)
    assert next(each for each in found.pages if each.effect > 0).page in section("loans")
    with pytest.raises(InputError, match="not linear"):
        clubs.explain_client("loans3", clicks, DecisionTreeRegressor().fit(vectors, labels))
    with pytest.raises(InputError, match="vector of 8 numbers"):
        clubs.explain_client("loans3", clicks, model, pooling="by-mean")


def test_expired_events_are_made_up_for_by_a_snapshot(clubs, clicks):
    weights = np.ones(matrix(clubs).shape[1])
    own = clicks.filter(pc.field("client_id") == "funds3")
    recent = own.filter(pc.field("timestamp") >= day(40))
    found, pool = clubs.explain_client("funds3", recent, weights), clubs.pooler()
    assert found.events_replayed == found.events and "given ones" not in str(found)
    for each in found.pages:
        rest = own.filter((pc.field("page") != each.page) | (pc.field("timestamp") < day(45)))
        assert each.effect == pytest.approx(found.score - pool(rest, as_of=day(60)).sum(), abs=1e-3)
    assert "the given ones come to 3." in str(clubs.explain_client("funds3", own[-3:], weights))


def test_without_their_only_page_a_client_is_an_average_one(clubs, clicks):
    found = clubs.explain_client(
        "cards0", clicks[:1].set_column(0, "client_id", [["cards0"]]), {"idle": 1}
    )
    (only,) = found.pages
    assert only.effect > 0 and found.blocks["taste"] == 0


def test_a_client_who_is_not_there_is_refused(clubs, store, clicks):
    with pytest.raises(InputError, match="none of this client's"):
        clubs.explain_client("cards1", clicks.filter(pc.field("client_id") != "cards1"))
    store.forget("cards1")
    with pytest.raises(InputError, match='has no client "cards1"'):
        clubs.explain_client("cards1", clicks)


NAMES = ["taste_1", "taste_2", "idle"]
FILES = {
    "lines.txt": "# coef\n0.5\n-2\n\n1.25e0\n",
    "row.txt": "5.0e-01 -2.0e+00 1.25e+00\n",
    "printed.txt": "[[ 0.5  -2.\n   1.25]]",
    "row.csv": "0.5,-2,1.25",
    "column.csv": "\ufeffWeight\r\n0.5\r\n-2\r\n1.25\r\n",
    "unnamed.csv": "0\n0.5\n-2\n1.25\n",
    "commas.csv": "0,5\n-2\n1,25\n",
    "series.csv": ",0\n0,0.5\n1,-2\n2,1.25\n",
    "wide.csv": ",taste_1,taste_2,idle\n0,0.5,-2,1.25\n",
    "excel.csv": "Name;Coef\nIdle ;1,25\ntaste_1;0,5\ntaste_2;\N{MINUS SIGN}2\n(Intercept);0\n;\n",
    "view.tsv": "position\tblock\tname\tweight\tp\n3\ta\tidle\t1.25\t0\n2\tt\ttaste_2\t-2\t0\n"
    "1\tt\ttaste_1\t.5\t0",
    "positions.csv": "position,weight\n3,1.25\n1,0.5\n2,-2\n",
    "list.json": "[[0.5, -2, 1.25]]",
    "names.json": '{"idle": 1.25, "taste_1": 0.5, "taste_2": -2}',
    "model.json": '{"coef": [[0.5, -2, 1.25]], "intercept": [0]}',
    "records.json": '[{"weight": 0.5, "name": "taste_1"}, {"weight": -2, "name": "taste_2"}, '
    '{"weight": 1.25, "name": "idle"}]',
}


@pytest.mark.parametrize("name", FILES)
def test_weights_are_read_as_people_save_them(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert read_weights(tmp_path / name, 3, NAMES).weights.tolist() == [0.5, -2, 1.25]


def test_weights_are_read_from_arrays_and_tables(tmp_path):
    series = pd.Series([0.5, -2, 1.25], NAMES, name="weight")
    np.save(tmp_path / "w.npy", series.to_numpy()[None])
    series.rename_axis("name").reset_index().to_parquet(tmp_path / "w.parquet")
    tables = series[::-1].to_frame(), series.to_frame().T, pa.table({"w": series.to_numpy()})
    for given in (series[::-1], [*series], pa.array(series), *tables, *tmp_path.iterdir()):
        assert read_weights(given, 3, NAMES).weights.tolist() == [0.5, -2, 1.25]
    some = read_weights({"idle": 2, "intercept": 1}, 3, NAMES)
    assert (some.weights.tolist(), some.intercept) == ([0, 0, 2], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "but has 0"),
        ("1\n2\n", "must have 3 numbers, as the vectors do, but has 2"),
        ("1\nnan\n3\n", "value 2 is none"),
        ("name,weight\nidle,\n", "value 1 is none"),
        ("idle,n/a\ntaste_1,2\n", "value 1 is none"),
        ("name,weight\nidle,1\nidle,2\n", "twice"),
        ("name,weight\nidle,1\nage,2\n", 'names "age"'),
        ("a,1\nb,2\nc,3\n", "names or positions"),
        ("name,weight\nidle,1,5\n", "different lengths"),
        ("1,2,3\n2,5,6\n3,8,9\n", "several"),
    ],
)
def test_weights_that_could_be_misread_are_refused(text, message, tmp_path):
    (tmp_path / "w.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_weights(tmp_path / "w.csv", 3, NAMES)


def test_the_command(clubs, cli, clicks, tmp_path):
    steering = table([("cards14", "\x1b[2J\nx", day(59))] * 99)
    pq.write_table(pa.concat_tables([clicks, steering]), tmp_path / "log.parquet")
    (tmp_path / "w.json").write_text('{"taste_1": 1}')
    assert (
        cli("explain", "app", "--client", "cards14").out == f"{clubs.explain_client('cards14')}\n"
    )
    asked = "explain", "app", "--client", "cards14", "log.parquet", "--weights", "w.json"
    assert "99  \\x1b[2J\\nx\n" in cli(*asked).out
    (found,) = json.loads(cli(*asked, "--format", "json").out)
    assert found["score"] == pytest.approx(matrix(clubs).loc["cards14", 0])
    assert "go with --client" in cli("explain", "app", "cards:home", "--weights", "w.json").err
    assert "Name one page" in cli("explain", "app").err

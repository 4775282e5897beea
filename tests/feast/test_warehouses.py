"""Our offline store with `others`: a real PostgreSQL, and Feast's stores of files."""

import pickle
import re
import sys
import traceback
import uuid
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from click.testing import CliRunner
from feast import (
    Entity,
    FeatureService,
    FeatureStore,
    FeatureView,
    Field,
    FileSource,
    PushSource,
    RepoConfig,
    ValueType,
)
from feast.cli.cli import cli as feast_command
from feast.data_source import PushMode
from feast.feature_logging import FeatureServiceLoggingSource, LoggingConfig
from feast.infra.offline_stores.contrib.postgres_offline_store.postgres_source import (
    PostgreSQLSource,
    SavedDatasetPostgreSQLStorage,
)
from feast.infra.offline_stores.file_source import FileLoggingDestination, SavedDatasetFileStorage
from feast.monitoring.monitoring_service import MonitoringService
from feast.on_demand_feature_view import on_demand_feature_view
from feast.repo_config import OFFLINE_STORE_CLASS_FOR_TYPE
from feast.types import Float64, Int64, String
from logs import SMALL, day
from repos import CLIENTS, open_repo, snapshot

from stablevec import InputError, StablevecError, Store, clock
from stablevec.demo.bank import generate
from stablevec.feast import definitions, to_matrix
from stablevec.feast.offline import StablevecOfflineStoreConfig
from stablevec.feast.others import FILE_STORES, WAREHOUSES, OtherStore, warn_if_unreadable
from stablevec.repo import init_repo

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*experimental feature", "ignore:pandas only supports SQLAlchemy"
)

OURS, SECRET = "stablevec.feast.offline.StablevecOfflineStore", "hunter2"
EVENTS, EMBEDDING = f"{CLIENTS}:events", f"{CLIENTS}:embedding"
BIG = 2**53 + 1  # no float holds it
TABLES = f"""
    create table accounts (client_id text, balance bigint, at timestamptz);
    insert into accounts values
        ('a', 10, '{day(0)}'), ('a', 11, '{day(45)}'),
        ('b', {BIG}, '{day(0)}'), ('z', 30, '{day(0)}');
    create table rates (rate float8, at timestamptz);
    insert into rates values (0.5, '{day(0)}'), (0.25, '{day(45)}');
    create table labels (client_id text, event_timestamp timestamptz, loan bigint);
    insert into labels values
        ('b', '{day(41)}', {BIG}), ('a', '{day(46)}', null), ('b', '{day(41)}', 3), ('q', null, 4);
"""


def postgres(port, **settings):
    login = {"database": "postgres", "user": "feast", "password": SECRET, "sslmode": "disable"}
    return {"type": "postgres", "host": "127.0.0.1", "port": port, **login, **settings}


def with_others(others):
    return {"offline_store": {"type": OURS, "others": others}}


def ages_in(folder, client, **options):
    ages = pd.DataFrame({"client_id": [*"abz"], "age": [31, 42, 53], "at": day(0)})
    ages.to_parquet(folder / "ages.parquet")
    file = FileSource(name="ages_file", path=str(folder / "ages.parquet"), timestamp_field="at")
    source = PushSource(name="new_ages", batch_source=file)
    return FeatureView(name="ages", entities=[client], source=source, **options)


def accounts_of(client, name="accounts", **options):
    source = PostgreSQLSource(table="accounts", timestamp_field="at")
    return FeatureView(name=name, entities=[client], source=source, **options)


def labels_of(clients, days):
    times = [pd.NaT if number is None else day(number) for number in days]
    return pd.DataFrame(
        {"client_id": [*clients], "event_timestamp": pd.to_datetime(times, utc=True)}
    )


@pytest.fixture(scope="module")
def bank(postgres_port, tmp_path_factory, events):
    """A repo with our views, views in PostgreSQL whose schemas are inferred, and one in a file."""
    folder, schema = tmp_path_factory.mktemp("bank"), f"s{uuid.uuid4().hex}"
    space = Store(folder / "store").train("app", events, until=day(30), **SMALL)
    snapshot(space, 40, "abc")
    ours = definitions("store", repo=folder)
    client = ours["stablevec_client"]
    accounts = accounts_of(client)
    recent = accounts_of(client, "recent_" + "x" * 52, ttl=timedelta(days=7))
    rates = FeatureView(name="rates", source=PostgreSQLSource(table="rates", timestamp_field="at"))
    logging = LoggingConfig(destination=FileLoggingDestination(path=str(folder / "logs")))
    logged = FeatureService(
        name="logged", features=[ours[CLIENTS][["events"]]], logging_config=logging
    )

    @on_demand_feature_view(
        sources=[ours[CLIENTS][["events"]], rates], schema=[Field(name="cost", dtype=Float64)]
    )
    def derived(rows: pd.DataFrame) -> pd.DataFrame:
        return (rows["events"] * rows["rate"]).astype(float).to_frame("cost")

    address = {"host": "127.0.0.1", "port": postgres_port, "user": "feast", "dbname": "postgres"}
    with psycopg.connect(**address, autocommit=True) as link:
        link.execute(f"create schema {schema}; set search_path = {schema}; {TABLES}")
        others = postgres(postgres_port, db_schema=schema)
        views = [accounts, recent, rates, ages_in(folder, client), derived]
        feast = open_repo(folder, with_others(others), [*ours.values(), *views, logged])
        yield SimpleNamespace(
            feast=feast, folder=folder, space=space, link=link, others=others, recent=recent.name
        )


def test_one_call_returns_both_with_the_labels_order_and_duplicates(bank):
    clients = ["z", "b", "a", "b", "nobody", None, "a", "a", "c"]
    labels = labels_of(clients, [41, 41, 46, 41, 41, 41, 39, None, 41]).assign(loan=[[1.5]] * 9)
    labels.index = [5] * 9
    asked = ["accounts:balance", EMBEDDING, EVENTS, "rates:rate", "ages:age", "derived:cost"]
    result = bank.feast.get_historical_features(labels, asked).to_arrow()
    assert result["client_id"].to_pylist() == clients
    assert result["balance"].to_pylist() == [30, BIG, 11, BIG, None, None, 10, None, None]
    assert result["rate"].to_pylist() == [0.5, 0.5, 0.25, 0.5, 0.5, 0.5, 0.5, None, 0.5]
    assert result["age"].to_pylist() == [53, 42, 31, 42, None, None, 31, None, None]
    assert result["events"].to_pylist() == [None, 2, 1, 2, None, None, None, None, 3]
    assert result["cost"].to_pylist()[1:4] == [1, 0.25, 1]
    stored = to_matrix(bank.space.clients())[0]
    np.testing.assert_array_equal(to_matrix(result)[0][[2, 1, 8]], stored)
    left = "select count(*) from pg_tables where tablename like 'feast_entity_df%'"
    assert bank.link.execute(left).fetchone() == (0,)


def test_full_names_may_be_longer_than_the_warehouse_allows(bank):
    asked = ["accounts:balance", f"{bank.recent}:balance", EVENTS]
    job = bank.feast.get_historical_features(labels_of("aa", [46, 41]), asked, True)
    assert job.to_arrow().drop_columns(["client_id", "event_timestamp"]).to_pydict() == {
        "accounts__balance": [11, 10],
        f"{bank.recent}__balance": [11, None],
        f"{CLIENTS}__events": [1, 1],
    }


@pytest.mark.parametrize(
    "change",
    [
        lambda labels: labels.astype({"client_id": "category"}),
        lambda labels: labels.convert_dtypes(dtype_backend="pyarrow"),
        lambda labels: labels.astype({"client_id": "string[pyarrow]"}),
        lambda labels: labels.astype({"event_timestamp": str}),
        lambda labels: labels.rename(columns={"event_timestamp": "Applied at"}),
        lambda labels: labels.assign(
            event_timestamp=labels["event_timestamp"].dt.tz_convert("America/Lima")
        ),
    ],
)
def test_labels_of_any_type_give_the_same(bank, change):
    labels = labels_of("aab", [45, 45 - 1e-3, 41])
    labels["event_timestamp"] = labels["event_timestamp"].dt.floor("s")
    result = bank.feast.get_historical_features(change(labels), ["accounts:balance", EVENTS])
    assert result.to_arrow().select(["balance", "events"]).to_pydict() == {
        "balance": [11, 10, BIG],
        "events": [1, 1, 2],
    }


def test_labels_that_can_find_nothing_keep_the_features_types(bank):
    for labels in (labels_of([], []), labels_of([None], [41])):
        result = bank.feast.get_historical_features(labels, ["accounts:balance"]).to_arrow()
        assert result["balance"].equals(pa.chunked_array([[None] * len(labels)], pa.int64()))
    with pytest.raises(InputError, match='needs the column "client_id" for accounts'):
        bank.feast.get_historical_features(labels[["event_timestamp"]], ["accounts:balance"])


@pytest.mark.parametrize("theirs", [[], ["accounts:balance", "derived:cost"]])
def test_the_labels_may_be_a_query(bank, theirs):
    job = bank.feast.get_historical_features("select * from labels", [EVENTS, "ages:age", *theirs])
    result = job.to_arrow().sort_by("loan").to_pydict()
    assert result["loan"] == [3, 4, BIG, None]
    assert (result["events"], result["age"]) == ([2, None, 2, 1], [42, None, 42, 31])
    assert sorted(job.metadata.keys) == ["client_id", "loan"]
    assert job.known_at("2001-01-01").to_arrow()["events"].null_count == 4
    if theirs:
        assert (result["balance"], result["cost"][2:]) == ([BIG, None, BIG, 11], [1, 0.25])


def test_a_request_for_their_views_alone_can_do_all_that_their_store_can(bank):
    get, asked = bank.feast.get_historical_features, ["accounts:balance"]
    assert sorted(get("table labels", asked).to_arrow()["balance"].drop_null().to_pylist()) == [
        11,
        BIG,
        BIG,
    ]
    ranged = get(features=asked, start_date=day(44), end_date=day(46)).to_arrow()
    assert ranged["balance"].to_pylist() == [11]
    assert "FROM accounts" in get(labels_of("a", [41]), asked).to_sql()
    with pytest.raises(InputError, match="must be a DataFrame"):
        get(features=[*asked, EVENTS], start_date=day(44), end_date=day(46))
    with pytest.raises(AttributeError, match="not all its views are in a warehouse"):
        get(labels_of("a", [41]), [*asked, EVENTS]).to_sql()


@pytest.mark.parametrize("latest", [False, True])
def test_their_views_are_materialized_beside_ours(bank, latest):
    settings = with_others(bank.others) | {"materialization": {"pull_latest_features": latest}}
    ours = definitions("store", repo=bank.folder)
    objects = [*ours.values(), accounts_of(ours["stablevec_client"])]
    feast = open_repo(bank.folder, settings, objects, name=f"latest_{latest}")
    feast.materialize(day(-1), day(50))
    found = feast.get_online_features(["accounts:balance", EVENTS], {"client_id": [*"azc"]})
    assert (found.to_dict()["balance"], found.to_dict()["events"]) == ([11, 30, None], [1, None, 3])


@pytest.mark.parametrize("place", ["file", "table"])
def test_a_training_set_is_saved_to_a_file_or_a_table(bank, place):
    storage = SavedDatasetPostgreSQLStorage("saved")
    if place == "file":
        storage = SavedDatasetFileStorage(str(bank.folder / "saved.parquet"))
    asked = ["accounts:balance", EMBEDDING, "derived:cost"]
    job = bank.feast.get_historical_features(labels_of("bzcb", [41] * 4), asked)
    bank.feast.create_saved_dataset(job, place, storage)
    saved = bank.feast.get_saved_dataset(place).to_arrow()
    assert saved["balance"].to_pylist() == [BIG, 30, None, BIG]
    np.testing.assert_array_equal(saved["cost"].to_pandas(), [1, np.nan, 1.5, 1])
    np.testing.assert_array_equal(to_matrix(saved)[0], to_matrix(job)[0])


def test_writes_go_to_the_store_of_their_view_and_never_to_ours(bank):
    feast, row = bank.feast, {"client_id": ["y"], "at": day(1)}
    feast.push("new_ages", pd.DataFrame(row | {"age": 64}), to=PushMode.ONLINE_AND_OFFLINE)
    found = feast.get_historical_features(labels_of("y", [2]), ["ages:age"]).to_df()
    assert found["age"].tolist() == [64]
    with pytest.raises(NotImplementedError, match="PostgreSQLOfflineStore cannot write rows"):
        feast.write_to_offline_store("accounts", pd.DataFrame(row | {"balance": 1}))
    source = feast.get_feature_view(CLIENTS).batch_source
    with pytest.raises(InputError, match="only stablevec's own runs"):
        feast.write_to_offline_store(CLIENTS, pd.read_parquet(source.path))


def test_served_features_are_logged(bank):
    service = bank.feast.get_feature_service("logged")
    schema = FeatureServiceLoggingSource(service, bank.feast.project).get_schema(
        bank.feast.registry
    )
    row = {"client_id": "a", f"{CLIENTS}__events": 7, "__log_timestamp": day(41)}
    (bank.folder / "logs").mkdir()
    bank.feast.write_logged_features(pa.Table.from_pylist([row], schema), service)
    assert pd.read_parquet(bank.folder / "logs")[f"{CLIENTS}__events"].tolist() == [7]


def test_monitoring_measures_their_views_and_keeps_its_tables_in_the_warehouse(bank):
    monitoring, project = MonitoringService(bank.feast), bank.feast.project
    monitoring.compute_metrics(project, "rates", start_date=day(-1).date(), end_date=day(50).date())
    (found,) = monitoring.get_feature_metrics(project, feature_view_name="rates")
    assert (found["row_count"], found["mean"]) == (2, 0.375)
    assert bank.link.execute("select mean from feast_monitoring_feature_metrics").fetchall()


def test_their_store_gets_the_rest_of_the_config_as_it_is(bank):
    extras = {
        "coerce_tz_aware": False,
        "feature_server": {"type": "local"},
        "repo_path": bank.folder,
    }
    common = {
        "project": "p",
        "registry": "r",
        "online_store": bank.feast.config.online_store,
        **extras,
    }
    theirs = bank.feast.config.offline_store.others
    ours = RepoConfig(**common, offline_store=StablevecOfflineStoreConfig(others=theirs))
    expected = RepoConfig(**common, offline_store=theirs)
    assert OtherStore.named_in(ours).config.model_dump() == expected.model_dump()


def test_a_failed_connection_does_not_show_the_password(bank):
    settings = with_others(bank.others | {"database": "absent"})
    ours = definitions("store", repo=bank.folder)
    objects = [*ours.values(), accounts_of(ours["stablevec_client"])]
    with pytest.raises(psycopg.OperationalError, match="absent") as caught:
        open_repo(bank.folder, settings, objects, name="absent")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_source_finds_its_connection_in_our_config(bank):
    """As it must when Feast infers a source's time column or an on-demand view's schema."""
    source = PostgreSQLSource(table="rates")
    config = pickle.loads(pickle.dumps(bank.feast.config))
    assert [name for name, _ in source.get_table_column_names_and_types(config)] == ["rate", "at"]
    assert SECRET not in repr(config.offline_store)


@pytest.mark.parametrize("others", ["dask", {"type": "duckdb"}])
def test_a_store_of_files_gets_the_files_and_loses_no_label(bank, tmp_path, others):
    """Dask's join drops repeated labels, and those whose rows have expired."""
    ours = definitions("store", repo=bank.folder)
    ages = ages_in(tmp_path, ours["stablevec_client"], ttl=timedelta(days=42))
    feast = open_repo(bank.folder, with_others(others), [*ours.values(), ages], name=tmp_path.name)
    job = feast.get_historical_features(labels_of("baab", [41, 50, 41, 41]), ["ages:age", EVENTS])
    assert job.to_arrow().select(["age", "events"]).to_pydict() == {
        "age": [42, None, 31, 42],
        "events": [2, 1, 1, 2],
    }
    with pytest.raises(InputError, match="SQL only if"):
        feast.get_historical_features("select 1", ["ages:age"])


@pytest.mark.parametrize(
    ("others", "present"), [(None, "is not set"), ({"type": "dask"}, "has `type: dask`")]
)
def test_a_warehouses_view_without_its_store_is_refused(bank, tmp_path, others, present):
    message = f'"accounts" is a PostgreSQLSource, but .* {present} .* Put `type: postgres`'
    client = Entity(name="client", join_keys=["client_id"], value_type=ValueType.STRING)
    with pytest.raises(InputError, match=message):
        open_repo(tmp_path, with_others(others), [client, accounts_of(client)])
    schema = [Field(name="client_id", dtype=String), Field(name="balance", dtype=Int64)]
    feast = open_repo(tmp_path, with_others(others), [client, accounts_of(client, schema=schema)])
    with pytest.raises(InputError, match=message):
        feast.get_historical_features(labels_of("a", [41]), ["accounts:balance"]).to_df()
    with pytest.raises(InputError, match=message):
        feast.materialize(day(0), day(1))


def test_a_warehouse_in_place_of_our_store_is_pointed_out(bank, caplog):
    views = bank.feast.list_feature_views()
    warn_if_unreadable(bank.feast.config, views)
    assert caplog.text == ""
    warn_if_unreadable(RepoConfig(project="p", registry="r", offline_store=bank.others), views)
    assert re.search(rf"postgres offline store cannot read .*{CLIENTS}.*others", caplog.text)
    assert SECRET not in caplog.text and "accounts" not in caplog.text


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"others": {"type": "postgres", "password": SECRET}}, r"others.host`: Field required"),
        ({"others": postgres(SECRET)}, r"others.port`: Input should be a valid integer"),
        ({"others": postgres(1, pasword=SECRET)}, r"others.pasword`: Extra"),
        ({"others": postgres(1, **{f"password:{SECRET}": None})}, r"others.password`: Extra"),
        ({"others": {"password": SECRET}}, "must name one of Feast's .*postgres"),
        ({"others": f"postgresql://feast:{SECRET}@127.0.0.1/bank"}, "must name one of"),
        ({"others": [postgres(1)]}, "must name one of"),
        ({"others": {"type": OURS, "others": postgres(1)}}, "must name one of"),
        ({"password": SECRET}, r"`offline_store.password`: Extra .* belong under `others`"),
    ],
)
def test_wrong_settings_are_named_and_their_values_are_not(tmp_path, block, message):
    settings = {"project": "p", "registry": "r", "offline_store": {"type": OURS, **block}}
    (tmp_path / "feature_store.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    with pytest.raises(StablevecError, match=message) as caught:
        FeatureStore(str(tmp_path))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_every_store_of_feast_is_known():
    """A new one must be listed in WAREHOUSES, unless it reads files."""
    read_files = {*FILE_STORES, "file", "hybrid", "ray", "remote"}
    assert {*WAREHOUSES.values(), *read_files} == set(OFFLINE_STORE_CLASS_FOR_TYPE)


def test_the_docs_example_runs_on_the_demos_data(bank, tmp_path, monkeypatch):
    """tests/test_docs.py has no server, so the page marks what needs one as `py` and `pgsql`."""
    page = (Path(__file__).parents[2] / "docs/warehouses.md").read_text()
    blocks = {}
    for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", page):
        blocks[language] = blocks.get(language, "") + code
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAREHOUSE_PASSWORD", SECRET)
    monkeypatch.setattr(sys, "path", [*sys.path])  # Feast adds the repo
    init_repo(tmp_path)
    events, labels = generate(clock.now(), clients=200)
    pq.write_table(labels, "labels.parquet")
    Store("store").train("app", events, **SMALL).pool(events, as_of="now")
    bank.link.execute(blocks["pgsql"])
    ours, file = yaml.safe_load(blocks["yaml"]), Path("feature_store.yaml")
    ours["offline_store"]["others"] |= {k: v for k, v in bank.others.items() if k != "password"}
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | ours))
    Path("incomes.py").write_text(blocks["python"])
    try:
        applied = CliRunner().invoke(feast_command, ["apply"], catch_exceptions=False)
    finally:
        for module in ("features", "incomes"):
            sys.modules.pop(module, None)
    assert "incomes" in applied.output
    assert SECRET.encode() not in Path("data/registry.db").read_bytes()

    exec(blocks["py"], found := {})
    assert found["rows"]["client_id"].equals(labels["client_id"].to_pandas())
    assert found["rows"]["income"].dropna().to_dict() == {7: 2400, 8: 1900}
    assert found["missing"].mean() < 0.1
    assert sorted(found["from_sql"]["income"]) == [1900, 2400]
    assert bank.link.execute("select count(*) from training_set").fetchone() == (len(labels),)

    query = "select client_id, now() as event_timestamp, '{}' as recent_events from incomes"
    live = ["app_clients_profile_live:live_embedding", "incomes:income"]
    rows = found["feast"].get_historical_features(query, live).to_df()
    assert rows["live_embedding"].notna().all() and sorted(rows["income"]) == [1900, 2400]

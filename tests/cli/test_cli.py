import contextlib
import csv
import io
import json
import os
import pty
import re
import subprocess
import sys
from importlib import metadata

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from logs import SMALL, app_log, contents, day, section, visits

from stablevec.cli.arguments import in_flags


@pytest.fixture
def file(events, tmp_path):
    pq.write_table(events, tmp_path / "events.parquet")
    return "events.parquet"


def test_the_whole_job(cli, events):
    events.rename_columns(["user", "visit", "screen", "ts"]).to_pandas().to_csv("log.csv")
    mapping = "--client-column user --session-column visit --page-column screen --time-column ts"
    trained = cli("train", "app", "log.csv", "--until", "2024-01-31", "--dim", 8, *mapping.split())
    assert "app version 1: 24 trained" in trained.out
    assert "used 3,000 events, left out 7,200 after the window" in trained.out
    refreshed = cli("refresh", "app", "log.csv").out  # the space remembers the columns
    assert "version 2: 0 matched, 2 mirrored, 0 pending" in refreshed
    assert "98.0% before, 100.0% after" in refreshed
    assert "nothing changed" in cli("refresh", "app", "log.csv").out
    idle = cli("refresh", "app", "log.csv", "--until", "2024-04-01")
    assert (idle.code, "nothing to add" in idle.out) == (0, True)
    pooled = cli(
        "pool", "app", "log.csv", "--as-of", "2024-04-01", "--format", "json", "--method", "mean"
    )
    assert json.loads(pooled.out)[0]["clients"] == 40
    kinds = [row["kind"] for row in json.loads(cli("log", "app", "--format", "json").out)]
    assert kinds == ["train", "refresh", "refresh", "pool"]
    assert cli("similar", "app", "funds:green", "--top", 3).out.count("funds:") == 3
    assert "mirrored in version 2" in cli("explain", "app", "funds:green").out
    assert cli("sql", "select count(*) n from pages", "--format", "csv").out.split() == ["n", "26"]
    assert cli("audit").code == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train new missing.csv", "No file matches missing.csv"),
        ("train new events.parquet --page-column screen", "Name it with --page-column"),
        ("train new events.parquet --until 2020-01-01", "is empty: the events run from 2024"),
        ("train new events.parquet --since 2024-02-01 --until 2024-01-05", "is not before"),
        ("train new events.parquet --until 2999-01-01", "in the future"),
        ("train new events.parquet --until 01/02/2024", "is not a time"),
        ("train new events.parquet --dim 0", "--dim"),
        ("train new events.parquet --timezone Mars/Olympus", "--timezone"),
        ("train ../new events.parquet", "cannot name a space"),
        ("train app events.parquet", "a retrain is a new space"),
        ("refresh other events.parquet", 'no space "other"'),
        ("refresh app events.parquet --until 2024-01-20", "Time cannot go backward"),
        ("refresh app events.parquet --until 2024-06-01", "only part of the window"),
        ("refresh app events.parquet --page-column client_id", "Too few anchors"),
        ("pool app events.parquet --as-of 2024-01-20", "stablevec train"),
        ("pool app events.parquet --as-of 2024-03-01 --window soon", "--window"),
        ("pool app events.parquet --as-of 2024-03-01 --name a/b", "cannot name a pooling"),
        ("pool app events.parquet", "Give --as-of"),
        ("pool app events.parquet --every 1s", "1 to 5,000 dates"),
        ("pool app events.parquet --as-of 2024-03-01 --centres 3", "no option of --method profile"),
        ("pool app events.parquet --as-of 2024-03-01 --method vlad --centres 99", "too many"),
        ("refresh app", "Give event files"),
        ("refresh app events.parquet --dropout 0.5", "--dropout has no effect"),
        ("refresh app events.parquet --text-column page", "--text-column has no effect"),
        ("refresh app --vectors v.txt --since 2024-01-01", "--since has no effect"),
        ("train new events.parquet --dwell-column nosuch", 'no column "nosuch"'),
        ("train new events.parquet --text --page-column path", "--page-column has no effect"),
        ("pool app events.parquet --as-of now --method mean --session-gap 1h", "has no effect"),
        ("import new events.parquet", 'no column "embedding", "vector"'),
        ("report app --out events.parquet", "must end in .html"),
        ("pool app events.parquet --every 1y", "such as 1mo"),
        ("export app events.parquet", "Pass --replace"),
        ("similar app cards:hom", 'nearest names are "cards:home"'),
        ("similar app cards:home --version 2", "no version 2"),
        ("explain app nothing", 'no page "nothing"'),
        ("sql selec", "syntax error"),
        ("audit --store elsewhere", "no store at"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(
    cli, space, file, tmp_path, command, message
):
    files = contents(tmp_path)
    result = cli(*command.split())
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert contents(tmp_path) == files


@pytest.mark.parametrize(
    ("command", "kind", "message"),
    [
        ("train new missing.csv", "input", "No file matches missing.csv."),
        ("train new --dim x", "usage", "--dim"),
        ("similar app cards:home", "store", "is missing"),
        ("log app", "internal", "KeyError in test_cli.py"),
    ],
)
def test_an_error_is_json_if_the_result_would_be(
    cli, space, store, monkeypatch, command, kind, message
):
    next(store.path.glob("data/*-pages.parquet")).unlink()
    monkeypatch.setattr(type(space), "log", lambda _: {}["bob@example.com"])
    result = cli(*command.split(), "--format", "json")
    error = json.loads(result.err)
    assert (result.code, result.out, error["kind"]) == (2, "", kind)
    assert message in error["message"] and "bob" not in result.err


def test_names_are_printed_whole_in_any_locale(space, tmp_path):
    command = [sys.executable, "-m", "stablevec", "sql", "select chr(233) a", "--format", "csv"]
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(command, cwd=tmp_path, env=plain, capture_output=True, check=True)
    assert done.stdout.decode().split() == ["a", "é"]


def test_a_failed_audit_exits_1(cli, space, store):
    next(store.path.glob("data/*-pages.parquet")).unlink()
    result = cli("audit")
    assert (result.code, "-pages.parquet is missing" in result.out) == (1, True)


def test_the_environment_names_the_store(cli, file, monkeypatch, tmp_path):
    monkeypatch.setenv("STABLEVEC_STORE", "other")
    cli("train", "app", file, "--dim", 8)
    assert (tmp_path / "other" / "views.sql").exists()


def test_page_names_stay_text(cli, store):
    name = "=SUM(A1)\x1b[2J\n[bold]'; drop"
    store.train("app", app_log(visits(section("cards"), 0, 30, 50, 9, always=[name])), **SMALL)
    query = "select page from pages where page like '=%'"
    assert json.loads(cli("sql", query, "--format", "json").out) == [{"page": name}]
    assert [*csv.reader(io.StringIO(cli("sql", query, "--format", "csv").out))][1] == [f"'{name}"]
    for output in (cli("sql", query).out, cli("explain", "app", name).out):
        assert r"=SUM(A1)\x1b[2J\n[bold]'; drop" in output


def test_json_holds_every_column_and_only_json(cli, space):
    query = "select 1 a, 2 a, 'inf'::float b, 'infinity'::timestamptz c"
    (row,) = json.loads(cli("sql", query, "--format", "json").out, parse_constant=pytest.fail)
    assert [*row.values()][:3] == [1, 2, None]


def test_times_in_options_follow_the_timezone(cli, file, store, events):
    cli("train", "app", file, "--until", "2024-01-31", "--dim", 8, "--timezone", "Asia/Tokyo")
    row = store.sql("select effective_at, events from versions").to_pylist()[0]
    assert row["effective_at"] == day(30 - 9 / 24)
    assert row["events"] == pc.sum(pc.less(events["timestamp"], row["effective_at"])).as_py()


def test_init_makes_a_repo_and_overwrites_nothing(cli, tmp_path):
    assert cli("init", "repo").code == cli("init", "repo").code == 0
    assert cli("audit", "--store", "repo/store").code == 0
    (tmp_path / "repo" / "features.py").write_text("mine")
    assert cli("init", "repo").code == 2
    assert (tmp_path / "repo" / "features.py").read_text() == "mine"


def test_the_demo_shows_what_a_refresh_is_for_and_runs_again(cli, tmp_path):
    first = cli("demo", "tour")
    lines = [line.split() for line in first.out.splitlines() if line.startswith("now,")]
    auc = {words[1]: float(words[3]) for words in lines}
    assert auc["refreshed"] > max(auc["stale"], auc["retrained"]) + 0.02
    text = " ".join(first.out.split())
    rfm, svd, profile = map(float, re.findall(r"(0\.\d+) ±", text))
    assert rfm < svd < profile
    found, right = map(int, re.search(r"sure of (\d+) renames, and (\d+)", text).groups())
    assert right > found / 2
    assert float(re.search(r"any number is (\S+)\.", text)[1]) < 1e-4
    files = contents(tmp_path / "tour" / "store")
    assert first.code == cli("demo", "tour").code == 0
    assert contents(tmp_path / "tour" / "store") == files
    assert "not the demo's" in cli("demo", ".").err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "stablevec", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pyarrow", "duckdb", "numba", "feast", "rich"}


def test_progress_goes_to_a_terminal_and_results_to_stdout(file, tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "stablevec", "train", "app", file, "--dim", "8"]
    pipes = {"stdout": subprocess.PIPE, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux ends a terminal
            while chunk := os.read(ours, 65536):
                shown += chunk
        assert process.stdout.read().startswith(b"app version 1")
    assert b"Reading events" in shown
    assert b"Training" in shown


def test_a_new_repos_store_is_whole(cli, store):
    assert cli("init").code == 0
    assert (store.audit().problems, store.audit().notes) == ([], [])


def test_a_second_run_compiles_no_kernel(space, file, cli):
    assert cli("pool", "app", file, "--as-of", "2024-01-31", "--method", "mean").code == 0
    command = [sys.executable, "-m", "stablevec", "pool", "app", file, "--as-of", "2024-02-01"]
    traced = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    out = subprocess.run(command, env=traced, capture_output=True, text=True, check=True).stdout
    assert re.search(r"data loaded from .*sums\._sum", out) and "data saved" not in out
    assert "app as of 2024-02-01: 40 clients" in out


def test_the_version_is_the_packages(cli):
    assert cli("--version").out == f"stablevec {metadata.version('stablevec')}\n"


@pytest.mark.parametrize(
    ("message", "printed"),
    [
        ("Name it with `page_column`.", "Name it with --page-column."),
        ("Pass `replace=True`, or `method='vlad'`.", "Pass --replace, or --method vlad."),
        ('Run `import_vectors()` with `until="now"`.', "Run `stablevec import` with --until now."),
        ('No page "`where`" passes `where`.', 'No page "`where`" passes --where.'),
    ],
)
def test_pythons_names_are_printed_as_flags(message, printed):
    assert in_flags(message) == printed

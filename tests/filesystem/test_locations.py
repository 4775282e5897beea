"""The storage contract, on a disk and in each kind of bucket."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from clouds import SECRETS
from logs import SMALL, day, read, rows_of, vectors
from obstore.exceptions import GenericError
from obstore.store import S3Store
from repos import CLIENTS, offline, online, open_repo, versions

from stablevec import InputError, Store, StoreError, UnknownOutcomeError, clock
from stablevec.feast import definitions
from stablevec.filesystem import buckets, locate


@pytest.fixture(params=["local", "s3", "gs", "az"])
def root(request, new_bucket, tmp_path):
    return locate(tmp_path if request.param == "local" else new_bucket(request.param)) / "x"


def test_the_operations(root):
    one, other, scratch = root / "a/one", root / "b/c/other", root / "scratch"
    assert (one.status(), root.walk(), root.names()) == (None, {}, set())
    with pytest.raises(FileNotFoundError):
        one.read()
    assert one.put(b"first", scratch) and not one.put(b"second", scratch)
    one.copy_to(other)
    with (root / "new").create() as file:
        file.write(b"0123456789")
    (root / "new").copy_to(other)
    assert other.read() == b"first"
    (root / "new").copy_to(other, replace=True)
    assert (bytes(other.view(2, 3)), other.open().read(4), one.read()) == (
        b"234",
        b"0123",
        b"first",
    )
    one.remove(), one.remove()
    assert {path: each.size for path, each in root.walk().items()} == {other: 10, root / "new": 10}
    assert (root / "**/oth*").matches() == [other] and (root / "b").matches() == [root / "b"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*", {"a", "b.csv"}),
        ("a/*/x.csv", {"a/1/x.csv", "a/2/x.csv"}),
        ("a/[!1]/?.csv", {"a/2/x.csv"}),
        ("**/*.csv", {"b.csv", "a/1/x.csv", "a/2/x.csv"}),
        ("a/*.csv", set()),
    ],
)
def test_globs(root, pattern, found):
    for name in ("b.csv", "a/1/x.csv", "a/2/x.csv", "a/2/y.txt"):
        (root / name).put(b"1", root.parent)
    assert set((root / pattern).matches()) == {root / name for name in found}


@pytest.mark.parametrize("name", ["españa", "a b[1]%20", "a#b?c"])
def test_a_store_under_an_odd_name(root, events, name):
    store = Store(str(root / name))
    pages = store.train("app", events, until=day(30), **SMALL).pages()
    assert store.sql("select page from pages order by 1")["page"] == pages["page"].sort()


def test_a_large_file_is_written_in_parts(root):
    content = bytes(range(256)) * 70_000
    with (root / "large").create() as file:
        file.write(content)
    with (root / "large").open() as file:
        assert (
            file.read_at(3, len(content) - 3) + file.read_at(1 << 25, 0)
            == b"\xfd\xfe\xff" + content
        )


def test_one_of_many_racing_puts_wins(root):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: (root / "a").put(b"%d" % n, root / "scratch"), range(8)))
    assert sum(won) == 1 and (root / "a").read() == b"%d" % won.index(True)


def put_events(root, events):
    table, text = io.BytesIO(), io.BytesIO()
    pq.write_table(events[:6000], table)
    pyarrow.csv.write_csv(events[6000:], text)
    files = {"day=1/a.parquet": table, "day=2/b.csv": text, "_temporary/c.csv": text}
    for name, content in files.items():
        (root / name).put(content.getvalue(), root / "_scratch")
    return str(root)


def test_events_are_read_from_folders_and_globs(root, events):
    folder = put_events(root, events)
    assert rows_of(folder) == rows_of(events)
    assert len(read(f"{folder}/day=*/*.parquet")) == 6000
    with pytest.raises(InputError, match="No file matches"):
        read(f"{folder}/none")


def test_the_life_of_a_store(root, grown, events, tmp_path, monkeypatch):
    store = Store(str(root))
    space = store.train("app", events, until=day(30), **SMALL)
    space.refresh(events, every="30d", until=day(90))
    space.pool(events, every="30d", as_of=day(90), method="mean")
    assert vectors(space.pages()) == vectors(grown.pages()) and space.clients() == grown.clients()
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))  # where extensions would go
    (tmp_path / "repo").mkdir()
    feast = open_repo(tmp_path / "repo", objects=list(definitions(str(root)).values()))
    feast.materialize(day(0), clock.now())
    assert online(feast, CLIENTS, ["c1"]) == offline(feast, CLIENTS, ["c1"], day(90))
    store.forget("c7", repo=tmp_path / "repo")
    assert versions(online(feast, CLIENTS, ["c7", "c8"])) == [None, 3]
    store.prune(keep=2)
    space.revert(3)
    counts = store.sql("select count(*), (select count(*) from pages) from client_embeddings")
    assert [each[0].as_py() for each in counts.columns] == [78, 25]
    assert (store.audit().problems, store.audit().notes) == ([], [])
    assert not any(home.rglob("*.duckdb_extension"))
    assert not any(secret.encode() in path.read() for path in root.walk() for secret in SECRETS)
    path = next(path for path in (root / "data").walk() if path.name.endswith("contexts.parquet"))
    path.put(path.read()[::-1], root / "data", replace=True)
    assert path.name in store.audit().problems[0].detail
    with pytest.raises(StoreError, match="checksum"):
        space.refresh(events)


RACER = """
import sys
from datetime import date
from stablevec import Store
store, file, number = Store(sys.argv[1]), sys.argv[2], int(sys.argv[3])
import stablevec.runs.pool, stablevec.runs.refresh
print(flush=True), input()
space = store.train("app", file, until="2024-01-31", dim=8)
space.refresh(file, until="2024-03-01")
for turn in range(3):
    space.pool(file, as_of=date(2024, 3, 1 + 3 * number + turn), method="mean")
"""


@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)
def test_five_racing_processes_lose_nothing_and_duplicate_nothing(root, events, tmp_path):
    pq.write_table(events, file := tmp_path / "events.parquet")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", RACER, str(root), file]
    racers = [subprocess.Popen([*command, str(number)], **pipes) for number in range(5)]
    for racer in racers:
        racer.stdout.readline()
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda racer: racer.communicate(b"\n"), racers))
    assert [racer.returncode for racer in racers] == [0] * 5
    store = Store(str(root))
    assert [len(store.sql(f"from {view}")) for view in ("versions", "pages", "snapshots")] == [
        2,
        25,
        15,
    ]
    assert (store.audit().problems, store.audit().notes) == ([], [])


@pytest.mark.parametrize("arrives", ["at once", "late"])
def test_a_commit_whose_answer_is_lost(bucket, events, monkeypatch, arrives):
    space, real, late = Store(bucket).train("app", events, until=day(30), **SMALL), S3Store.put, []

    def put(client, key, *given, **options):
        if not key.startswith("commits/"):
            return real(client, key, *given, **options)
        late.append(lambda: real(client, key, *given, **options))
        if arrives == "at once":
            late.pop()()
        raise GenericError("timed out")

    with monkeypatch.context() as patch:
        patch.setattr(S3Store, "put", put)
        if arrives == "at once":
            assert not space.pool(events, as_of=day(30), method="mean").repeated
        else:
            with pytest.raises(UnknownOutcomeError, match="Run the same command again"):
                space.pool(events, as_of=day(30))
            late.pop()()
    assert space.pool(events, as_of=day(30)).repeated and len(space.clients()) == 40
    assert Store(bucket).audit().ok


@pytest.mark.parametrize(
    ("scheme", "code"),
    [("s3", "NoSuchBucket"), ("gs", "NoSuchBucket"), ("az", "ContainerNotFound")],
)
def test_errors_name_the_cause_but_no_credentials(new_bucket, cli, scheme, code):
    bucket = new_bucket(scheme)
    for address in (f"{scheme}://id:hunter2@bucket/x", f"{bucket}/x?sv=1&sig=hunter2"):
        refused = cli("audit", "--store", address)
        assert refused.code == 2 and "hunter2" not in refused.err
    assert code in cli("audit", "--store", f"{bucket}-typo/x").err
    answer = "status code: 403 Forbidden: <Code>InvalidAccessKeyId</Code><AWSAccessKeyId>AKIA1"
    failure = buckets.failure_at(locate(bucket), GenericError(answer))
    assert isinstance(failure, PermissionError) and str(failure) == f"{bucket}: InvalidAccessKeyId."


def test_a_wrong_key_is_refused_and_not_shown(new_bucket, events, monkeypatch, cli):
    store = Store(bucket := new_bucket("az"))
    store.train("app", events, until=day(30), **SMALL)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "d3Jvbmc=")
    refused = cli("sql", "from pages", "--store", bucket)
    assert (refused.code, refused.err) == (2, f"Error: {bucket}/commits: AuthorizationFailure.\n")


@pytest.mark.parametrize("root", ["s3", "gs", "az"], indirect=True)
def test_sql_joins_the_users_own_files_in_the_bucket(root, events):
    store = Store(str(root / "store"))
    store.train("app", events, until=day(30), **SMALL)
    files = f"{put_events(root / 'log', events)}/day=1/*.parquet"
    query = f"select count(*) from '{files}' join pages using (page)"
    assert 5000 < store.sql(query)[0][0].as_py() <= 6000

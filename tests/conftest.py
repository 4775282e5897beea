import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import clouds
import psycopg
import pytest
from hypothesis import HealthCheck, settings
from logs import SMALL, app_log, day

from stablevec import Store
from stablevec.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_ambient_store(monkeypatch):
    monkeypatch.delenv("STABLEVEC_STORE", raising=False)


@pytest.fixture(scope="session")
def events():
    return app_log()


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def space(store, events):
    """Version 1 of "app", effective on day 30."""
    return store.train("app", events, until=day(30), **SMALL)


@pytest.fixture
def grown(space, events):
    """The same with versions on days 60 and 90, and a snapshot at each version."""
    space.pool(events, as_of=day(30), method="mean")
    for number in (60, 90):
        space.refresh(events, until=day(number))
        space.pool(events, as_of=day(number))
    return space


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in a folder where `store` is the default store."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["stablevec", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(ready, seconds=90):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def installed(program, *folders):
    """The path of a program on PATH or in `folders`. Without it a test is skipped, except in CI."""
    path = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    return Path(path or lacking(program))


def lacking(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


@pytest.fixture(scope="session")
def start_redis(tmp_path_factory):
    """Start a real server on loopback and return its port."""
    program, servers = installed("redis-server"), []

    def start(*options):
        port = free_port()
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        folder = tmp_path_factory.mktemp("redis")
        servers.append(
            subprocess.Popen([*command, *options], cwd=folder, stdout=subprocess.DEVNULL)
        )
        wait_until(lambda: listens(port))
        return port

    yield start
    for server in servers:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def redis_port(start_redis):
    return start_redis()


@contextmanager
def serving(command, port, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as server:
        try:
            wait_until(lambda: listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="session")
def postgres_port():
    """A real server on loopback, which trusts the user `feast`. Its time zone is not UTC."""
    programs = installed("initdb", *Path("/usr/lib/postgresql").glob("*/bin")).resolve().parent
    user = "nobody" if os.getuid() == 0 else None  # PostgreSQL does not run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        port, how = free_port(), {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        create = ["--username=feast", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", folder, *create], check=True, **how)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        options = [
            "-D",
            folder,
            "-k",
            "",
            "-F",
            "--timezone=Asia/Tokyo",
            "--log_min_messages=panic",
        ]
        with subprocess.Popen([programs / "postgres", *address, *options], **how) as server:
            ready = [programs / "pg_isready", "--quiet", "--username=feast", *address]
            try:
                wait_until(lambda: subprocess.run(ready).returncode == 0)
                yield port
            finally:
                server.send_signal(signal.SIGINT)


@pytest.fixture(scope="session")
def pgvector(postgres_port):
    """Turns on the extension in that server."""
    with psycopg.connect(f"postgresql://feast@127.0.0.1:{postgres_port}/postgres") as database:
        if not database.execute(
            "select 1 from pg_available_extensions where name = 'vector'"
        ).rowcount:
            lacking("pgvector")
        database.execute("create extension vector")


@pytest.fixture(scope="session")
def aws_server():
    """moto's S3 and DynamoDB. It answers for GCS too."""
    port = free_port()
    with serving([sys.executable, clouds.__file__, str(port)], port) as url:
        yield url


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    port = free_port()
    command = [
        installed("azurite-blob"),
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        str(port),
        "--silent",
    ]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    settings = os.environ | {"AZURITE_ACCOUNTS": f"{clouds.ACCOUNT}:{clouds.AZURE_KEY}"}
    with serving(command, port, env=settings, cwd=tmp_path_factory.mktemp("azurite")) as url:
        yield url


@pytest.fixture
def aws(aws_server, monkeypatch):
    """The address of the server on loopback."""
    clouds.point_at("s3", aws_server, monkeypatch)
    return aws_server


@pytest.fixture
def new_bucket(request, monkeypatch):
    """Make a bucket on loopback for a scheme, and return its address."""

    def make(scheme):
        server = request.getfixturevalue("azurite" if scheme == "az" else "aws_server")
        clouds.point_at(scheme, server, monkeypatch)
        return clouds.make_bucket(scheme, server)

    return make


@pytest.fixture
def bucket(new_bucket):
    return new_bucket("s3")

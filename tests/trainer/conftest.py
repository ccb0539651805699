import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from asyncio import base_events
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from beltgrade_hil.fleet.mosquitto import free_port
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_trainer.store.database import Store


@pytest.fixture(scope="session")
def new_postgresql_database(program):
    """Start a throw-away cluster. Each call gives the URL of an empty schema in it."""
    initdb = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve()
    # PostgreSQL refuses to run as root, and nobody else may enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    port, numbers = free_port(), itertools.count()
    server = f"postgresql://tester@127.0.0.1:{port}"

    def connect():
        with suppress(psycopg.OperationalError):
            return psycopg.connect(f"{server}/postgres", autocommit=True)

    def new_database():
        name = f"fleet{next(numbers)}"
        admin.execute(f"CREATE SCHEMA {name}")  # a database would be 300 files more
        return f"{server}/postgres?options=-csearch_path={name}"

    with tempfile.TemporaryDirectory(prefix="beltgrade-postgresql-") as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        cluster = ["-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, "-D", "data", *cluster], check=True, **quietly)
        listen = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        command = [initdb.with_name("postgres"), "-D", "data", *listen]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **quietly) as process:
            try:
                with wait_for(connect, "PostgreSQL to start") as admin:
                    yield new_database
            finally:
                process.send_signal(signal.SIGQUIT)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/fleet.db"
    return request.getfixturevalue("new_postgresql_database")()


@pytest.fixture
def store(database_url):
    """An empty store. A test that takes it runs once on each database."""
    with closing(Store(database_url)) as opened:
        yield opened


@pytest.fixture
def sqlite_store(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/fleet.db")) as opened:
        yield opened


@pytest.fixture
def clock(monkeypatch):
    """Time all but stands still, however slow the machine. `clock(seconds)` moves it on."""
    elapsed_s = 0.0

    def advance(seconds):
        nonlocal elapsed_s
        elapsed_s += seconds
        return elapsed_s

    # The dashboard's event loop keeps real time.
    monkeypatch.setattr(base_events, "time", SimpleNamespace(**vars(time)))
    for name, start_s in (("time", time.time()), ("monotonic", time.monotonic())):
        monkeypatch.setattr(time, name, lambda start_s=start_s: start_s + advance(1e-5))
    return advance

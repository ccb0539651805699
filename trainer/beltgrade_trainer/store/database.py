"""Opening the store, and transactions on it."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Table,
    case,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.store.creation import create_tables

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_TIMEOUT_S = 60
FULL_BYTES = 16_000_000  # with less room than this, a batch of records may not fit
WRITE_LOCK = 0x62656C74  # an arbitrary key for PostgreSQL's advisory lock


class NoStore(BeltgradeError):
    """The database has no tables, or its file is gone."""


class Store:
    """A migrated database. Safe to share between threads, and to open from several processes."""

    def __init__(
        self,
        url: str | URL,
        name: str | None = None,
        if_empty: Literal["create", "refuse", "leave"] = "create",
    ) -> None:
        try:
            address = make_url(url)
        except (ArgumentError, ValueError):
            raise BeltgradeError(
                "the database URL is not understood; write it as postgresql://USER@HOST/NAME"
            ) from None
        self.is_sqlite = address.get_backend_name() == "sqlite"
        # For messages, so without the password, which may also be given as a parameter.
        public = address.database if self.is_sqlite else address.set(query={})
        self.name = name or str(public)
        # Waiting on a lock is fair and prompt, where SQLite's own busy handler polls.
        self._writer: AbstractContextManager[Any] = nullcontext()
        if self.is_sqlite:
            if address.database and not Path(address.database).exists():
                if if_empty == "refuse":
                    raise NoStore(f"the store {self.name} is missing")
                Path(address.database).touch(0o600)  # it will hold password hashes
            self.engine = create_engine(
                address, connect_args={"timeout": BUSY_TIMEOUT_S}, max_overflow=-1
            )
            event.listen(self.engine, "connect", _prepare_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
            self._writer = threading.Lock()
        elif address.get_backend_name() == "postgresql":
            try:
                self.engine = create_engine(
                    address.set(drivername="postgresql+psycopg"),
                    pool_pre_ping=True,
                    max_overflow=20,
                )
            except ImportError:
                raise BeltgradeError(
                    "PostgreSQL needs its driver: pip install 'beltgrade[postgresql]'"
                ) from None
        else:
            raise BeltgradeError(f"{self.name} is neither a PostgreSQL nor an SQLite database")
        try:
            self._migrate(if_empty)
        except BeltgradeError:
            self.close()
            raise
        except DBAPIError as error:
            self.close()
            raise BeltgradeError(f"cannot open {self.name}: {cause(error)}") from None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self.engine.connect() as db:
            yield db

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """For reading that sees one moment throughout, as any reading does on SQLite."""
        with self.read() as db:
            yield db if self.is_sqlite else db.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def write(self, *, alone: bool = True) -> Iterator[Connection]:
        """One transaction, committed on leaving. Do not nest them.

        Writers take turns on PostgreSQL as they do on SQLite, so that checking and then changing
        is safe on both. Ingest workers share no boards, so they overlap, with `alone=False`.
        """
        # An SQLite transaction that starts by reading cannot wait for the write lock later.
        options = {"begin": "BEGIN IMMEDIATE"}
        with self._writer, self.engine.connect() as db, db.execution_options(**options).begin():
            if not self.is_sqlite:
                lock = func.pg_advisory_xact_lock if alone else func.pg_advisory_xact_lock_shared
                db.execute(select(lock(WRITE_LOCK)))
            yield db

    def copy_to(self, path: Path) -> None:
        """Write an SQLite store, as it is at this moment, into a new file."""
        path.touch(0o600)
        # It cannot run inside a transaction, which `read` would begin.
        with self.engine.connect() as db:
            db.execution_options(begin=None).exec_driver_sql("VACUUM INTO ?", (str(path),))

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self, if_empty: str) -> None:
        revisions = _revisions()
        with self.read() as db:
            if _revision(db) == revisions[-1]:
                return
        with self.write() as db:
            revision = _revision(db)  # again, since another process may have been quicker
            if revision is None:
                if if_empty == "refuse":
                    raise NoStore(f"the store in {self.name} is missing")
                if if_empty == "create":
                    create_if_empty(db)
            elif revision in revisions:
                _upgrade(db)
            else:
                raise BeltgradeError(f"{self.name} was written by a newer beltgrade; upgrade it")


def create_if_empty(db: Connection) -> None:
    if _revision(db) is None:
        create_tables(db, _revisions()[-1])


def is_disk_full(db: Connection) -> bool:
    """Only SQLite's disk can be seen from here."""
    path = db.engine.url.database if db.dialect.name == "sqlite" else None
    return bool(path and shutil.disk_usage(Path(path).parent).free < FULL_BYTES)


def _revisions() -> list[str]:
    # Alembic takes longer to import than most commands take to run, so it is not asked.
    return sorted(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def _revision(db: Connection) -> str | None:
    is_versioned = inspect(db).has_table("alembic_version")
    return db.scalar(text("SELECT * FROM alembic_version")) if is_versioned else None


def _upgrade(db: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


def upsert(db: Connection | str, table: Table) -> "sqlite.Insert | postgresql.Insert":
    """An INSERT that takes an ON CONFLICT clause, for a connection or a dialect's name."""
    if (db if isinstance(db, str) else db.dialect.name) == "sqlite":
        return sqlite.insert(table)
    from sqlalchemy.dialects.postgresql import insert

    return insert(table)


def larger(first: ColumnElement[Any], second: ColumnElement[Any]) -> ColumnElement[Any]:
    """SQLite calls this max(), and PostgreSQL greatest()."""
    return case((first > second, first), else_=second)


def smaller(first: ColumnElement[Any], second: ColumnElement[Any]) -> ColumnElement[Any]:
    return case((first < second, first), else_=second)


def cause(error: DBAPIError) -> str:
    """The database's own first line, without the statement and its parameters."""
    return str(error.orig).strip().partition("\n")[0]


def _prepare_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # transactions are begun by _begin_sqlite
    connection.execute("PRAGMA journal_mode = WAL")
    # A board forgets what has been acknowledged, so a commit must outlast a power cut.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute(f"PRAGMA journal_size_limit = {64 << 20}")


def _begin_sqlite(db: Connection) -> None:
    if begin := db.get_execution_options().get("begin", "BEGIN"):
        db.exec_driver_sql(begin)

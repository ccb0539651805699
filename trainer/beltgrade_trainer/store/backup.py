"""Backups. One is a single SQLite file, whichever database it came from or goes back to."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Column, Connection, LargeBinary, MetaData, Table, func, select, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically
from beltgrade_trainer.settings import TrainerSettings
from beltgrade_trainer.store import audit, schema
from beltgrade_trainer.store.database import Store, cause, create_if_empty
from beltgrade_trainer.store.opening import mark_as_used

ROWS_AT_ONCE, IMAGES_AT_ONCE = 5000, 20
SQLITE_HEADER = b"SQLite format 3\0"
# After the last page, where SQLite does not look, come these bytes and the file's SHA-256.
CHECKSUM_MARK, DIGEST_BYTES = b"beltgrade backup", 32

# Boards take models from the holder of this key alone, so a store is of little use without it.
_key = Table("backup_signing_key", MetaData(), Column("pem", LargeBinary))
_counters = Table("sqlite_sequence", MetaData(), Column("name"), Column("seq"))


def back_up(store: Store, settings: TrainerSettings, path: Path, *, actor: str) -> None:
    """Copy the store as it was at one moment. `serve` can go on running."""
    if path.exists():
        raise BeltgradeError(f"{path} exists already; give a new name")
    if not path.parent.is_dir():
        raise BeltgradeError(f"{path.parent} is not a folder; create it first")
    with _scratch(path.parent) as partial:
        if store.is_sqlite:
            store.copy_to(partial)
        with closing(_open(partial)) as copy, copy.write() as target:
            if not store.is_sqlite:
                with store.snapshot() as source:
                    _copy_rows(source, target)
                    _copy_counters(source, target)
            _key.create(target)
            if settings.private_key_file.exists():
                target.execute(_key.insert().values(pem=settings.private_key_file.read_bytes()))
        with partial.open("rb+") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
            file.write(CHECKSUM_MARK + digest)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    with store.write() as db:
        audit.record(db, actor, "back up", path.name)


def restore(path: Path, settings: TrainerSettings, *, actor: str) -> None:
    """Fill an empty store from a backup. Nothing is ever overwritten."""
    with path.open("rb") as file:
        if file.read(len(SQLITE_HEADER)) != SQLITE_HEADER:
            raise BeltgradeError(f"{path} is not a beltgrade backup")
    settings.folder.mkdir(0o700, parents=True, exist_ok=True)
    with _scratch(settings.folder) as working:
        # Opening an older backup migrates it, which must not happen to the original.
        shutil.copyfile(path, working)
        _check_and_remove_checksum(working, path)
        try:
            _restore_from(working, path, settings, actor)
        except BeltgradeError:
            raise
        except (SQLAlchemyError, ValueError, TypeError) as error:  # the latter of damaged values
            problem = cause(error) if isinstance(error, DBAPIError) else "it is damaged"
            raise BeltgradeError(f"nothing was restored from {path}: {problem}") from None


def _restore_from(working: Path, path: Path, settings: TrainerSettings, actor: str) -> None:
    with closing(_open(working, name=str(path))) as copy, copy.read() as source:
        pem, key_file = source.scalar(select(_key.c.pem)), settings.private_key_file
        if pem and key_file.exists() and key_file.read_bytes() != pem:
            raise BeltgradeError(
                f"{key_file} is not the key in the backup, which is the one that its boards "
                "trust; move it away first"
            )
        store = Store(settings.database_url, if_empty="leave")
        with closing(store), store.write() as target:
            create_if_empty(target)  # in this transaction, so that a failure leaves no empty fleet
            target.execute(schema.trainer_clock.delete())
            _refuse_unless_empty(target, store.name)
            if store.is_sqlite:
                _copy_tables(working, target)
            else:
                _copy_rows(source, target)
            _copy_counters(source, target)
            target.execute(schema.boards.update().values(online=False))
            audit.record(target, actor, "restore", path.name)
            if pem and not key_file.exists():
                write_atomically(key_file, pem, 0o600)
    mark_as_used(settings.folder)


def _check_and_remove_checksum(working: Path, path: Path) -> None:
    with working.open("rb+") as file:
        end = file.seek(max(0, working.stat().st_size - len(CHECKSUM_MARK) - DIGEST_BYTES))
        trailer = file.read()
        file.truncate(end)
        file.seek(0)
        if trailer != CHECKSUM_MARK + hashlib.file_digest(file, "sha256").digest():
            raise BeltgradeError(
                f"{path} has been damaged since it was made, or is not from `beltgrade fleet "
                "backup` of release 0.2.0 or later; use another backup"
            )


def _open(path: Path, name: str | None = None) -> Store:
    return Store(URL.create("sqlite", database=str(path)), name)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A copy that a kill or a power cut left behind has no lock on it, and is removed."""
    for copy in folder.glob(".backup-*/fleet.db"):
        with suppress(OSError), _locked(copy.parent):
            shutil.rmtree(copy.parent)
    with tempfile.TemporaryDirectory(prefix=".backup-", dir=folder) as name, _locked(Path(name)):
        yield Path(name) / "fleet.db"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # a network share may have no locks
            if isinstance(error, BlockingIOError):
                raise
        yield
    finally:
        os.close(descriptor)


def _refuse_unless_empty(db: Connection, name: str) -> None:
    for table in schema.metadata.sorted_tables:
        if db.execute(table.select().limit(1)).first():
            raise BeltgradeError(f"{name} is in use already; restore into a new folder or database")


def _copy_tables(source: Path, target: Connection) -> None:
    """From SQLite to SQLite, rows need not pass through Python."""
    target.exec_driver_sql("ATTACH ? AS source", (str(source),))
    for table in schema.metadata.sorted_tables:
        theirs = table.to_metadata(MetaData(), schema="source")
        target.execute(table.insert().from_select(table.columns.keys(), theirs.select()))


def _copy_rows(source: Connection, target: Connection) -> None:
    for table in schema.metadata.sorted_tables:
        options = {"yield_per": IMAGES_AT_ONCE if table in schema.HEAVY else ROWS_AT_ONCE}
        for rows in source.execute(table.select(), execution_options=options).partitions():
            target.execute(table.insert(), [row._asdict() for row in rows])


def _copy_counters(source: Connection, target: Connection) -> None:
    """The ids of deleted rows must stay used, since label history still names them."""
    for table in schema.metadata.sorted_tables:
        if (key := table.autoincrement_column) is None:
            continue
        sequence = func.pg_get_serial_sequence(table.name, key.name)
        own = _counters.c.name == table.name
        if source.dialect.name == "sqlite":
            given = source.scalar(select(_counters.c.seq).where(own))
        else:
            name = source.scalar(select(sequence))
            given = source.scalar(text(f"SELECT last_value FROM {name} WHERE is_called"))
        if not (last := max(given or 0, target.scalar(select(func.max(key))) or 0)):
            continue
        if target.dialect.name == "sqlite":
            target.execute(_counters.delete().where(own))
            target.execute(_counters.insert().values(name=table.name, seq=last))
        else:
            target.execute(select(func.setval(sequence, last)))

"""A store and a backup that the first release wrote, with a row in every table."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_protocol import signing
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.reports.compiling import lot_report
from beltgrade_trainer.settings import TrainerSettings
from beltgrade_trainer.store import backup, schema
from beltgrade_trainer.store.database import Store
from tests.trainer.helpers import Belt, Bench, add_checksum, count, texture

STORED = Path(__file__).parent / "stored"


def unpacked(name, path):
    path.write_bytes(gzip.decompress((STORED / f"{name}.gz").read_bytes()))
    return path


def contents(path):
    with closing(sqlite3.connect(path)) as db:
        db.row_factory = sqlite3.Row
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master")]
        return {
            name: [dict(row) for row in db.execute(f"SELECT * FROM {name}")]
            for name in tables
            if name in schema.metadata.tables
        }


def check_it_works(store):
    with store.read() as db:
        report = lot_report(db, "L1", None, None)
        live = catalogue.load_model(db, catalogue.get_model(db, 2).sha256)
    assert (report.totals.passed, report.totals.uninspected_mm) == (13 * 7, 100)
    assert {"lighting", "records_missing"} <= {stretch.reason for stretch in report.stretches}
    assert live.grade(texture("broken", 0)).reject
    bench = Bench(store)
    bench.join(Belt("new"))
    assert "new" in [order.board for order in bench.step()]


def test_the_store_opens_whole(tmp_path):
    path = unpacked("0002.db", tmp_path / "fleet.db")
    before = contents(path)
    assert len(before) == 30 and all(before.values())
    with closing(Store(f"sqlite:///{path}")) as store:
        after = contents(path)
        for name, rows in before.items():
            assert [{key: row[key] for key in rows[0]} for row in after[name]] == rows
        check_it_works(store)


def test_the_backup_needs_a_checksum_to_restore_whole(database_url, tmp_path):
    file = unpacked("0002.backup", tmp_path / "backup")
    settings = TrainerSettings(folder=tmp_path, database=database_url)
    with pytest.raises(BeltgradeError, match=r"0\.2\.0 or later"):
        backup.restore(file, settings, actor="tester")
    add_checksum(file)
    backup.restore(file, settings, actor="tester")
    assert signing.public_pem(signing.ensure_private_key(settings.private_key_file))
    with closing(Store(database_url)) as store:
        for name, rows in contents(file).items():
            assert count(store, schema.metadata.tables[name]) == len(rows) + (name == "audit")
        check_it_works(store)

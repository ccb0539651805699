"""A store of release 0.2.0, with the rows that release 0.1.0 left in it, on both databases."""

import time
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, create_engine

from beltgrade_trainer.reports.compiling import lot_report
from beltgrade_trainer.reports.lots import list_lots
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.database import Store
from tests.trainer.helpers import Belt, Bench, rows

RELEASED = Path(__file__).parents[1] / "released/0.2.0"

pytestmark = pytest.mark.usefixtures("clock")


def insert(db, table, **values):
    blank = {int: 0, float: 0, bool: False, str: "", bytes: b""}
    needed = [column for column in table.c if not column.nullable and column.name != "id"]
    row = {c.name: [] if "JSON" in str(c.type) else blank[c.type.python_type] for c in needed}
    db.execute(table.insert().values(row | values))


@pytest.fixture
def released(database_url):
    """An empty store, made by the statements with which 0.2.0 made one."""
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as db:
        for statement in (RELEASED / f"schema-{db.dialect.name}.sql").read_text().splitlines():
            db.exec_driver_sql(statement)
    yield engine
    engine.dispose()


@pytest.mark.usefixtures("released")
def test_a_migrated_store_has_the_tables_of_a_new_one(database_url):
    with closing(Store(database_url)) as store, store.read() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []


def test_old_rows_become_ordinary_ones(database_url, released):
    belt, old = Belt(), MetaData()
    with released.begin() as db:
        old.reflect(db)

        def add(table, **values):
            times = {k: belt.epoch_s + v for k, v in values.items() if k.endswith("_s")}
            insert(db, old.tables[table], board=belt.name, **values | times)

        insert(db, old.tables["boards"], name=belt.name, lot="shown", seen_s=time.time())
        add("runs", boot=belt.boot, lot="A", start_s=100, end_s=110, suppressed=5, suppressed_mm=50)
        add("suppressions", run_id=1, lot="A", reason="late", start_s=108, end_s=110, rejects=2)
        add("stretches", run_id=1, lot="A", reason="focus", start_s=101, end_s=102, length_mm=70)
        add("alarms", kind="encoder", raised_s=112, cleared_s=150)
        for lot, at_s, state in (("none", 120, "done"), ("B", 125, "refused"), (None, 145, "done")):
            add("commands", action="lot", state=state, created_s=at_s, message={"lot": lot})
        add("received", boot=belt.boot, first=0, last=0)  # its record has been pruned
        add("records", boot="other", kind="refused", payload=b"kept")

    with closing(Store(database_url)) as store:
        with store.read() as db:
            assert [lot.lot for lot in list_lots(db)] == ["shown", "none", "A"]
            assert lot_report(db, "none").belts[0].no_verdicts_s == pytest.approx(25)
            passed, blind, suppressed = lot_report(db, "A").findings
        assert passed.startswith("70 mm of belt passed uninspected")
        assert blind.endswith("encoder dead (10 s).")
        assert suppressed.endswith("not ejected on belt-1: unknown (3), valve opened too late (2).")
        assert [one.payload for one in rows(store, schema.refused_records)] == [b"kept"]

        # The belt has stood still since, which is no gap.
        belt.verdicts(110)
        Bench(store).hear(belt.health(), belt.verdicts(900))
        assert {one.reason for one in rows(store, schema.stretches)} == {"focus", "encoder"}

import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError

from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png
from beltgrade_hil.fleet.mosquitto import free_port
from beltgrade_protocol import signing
from beltgrade_trainer.fleet.recipes import create_recipe
from beltgrade_trainer.ingest.presence import RELAPSE_S
from beltgrade_trainer.labels import labelling, upload_log, uploads
from beltgrade_trainer.settings import Retention, TrainerSettings
from beltgrade_trainer.store import audit, backup, schema
from beltgrade_trainer.store import retention as retention_module
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.retention import prune
from beltgrade_trainer.store.schema import DAY_S
from tests.trainer.helpers import Belt, Bench, add_checksum, count, model_file, rows, texture

pytestmark = pytest.mark.usefixtures("clock")


def fill(store):
    bench = Bench(store)
    belt = bench.join(Belt())
    bench.do(create_recipe, "rice", classes=["good", "broken"])
    batches = [belt.verdicts(second, dark=second == 505) for second in range(500, 510)]
    bench.hear(*batches, *(belt.frame(texture("good", n)) for n in range(8)))
    bench.hear(*(belt.vector(np.full((3, 4), n, np.float32), "0" * 16) for n in range(9)))
    bench.do(labelling.set_label, [1, 2], "good")
    bench.do(labelling.set_label, [2], None)
    uploads.add_model(store, "rice", model_file(), actor="tester")
    return bench, batches


def test_a_newer_store_is_refused(store, database_url):
    with store.write() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(BeltgradeError, match="newer beltgrade"):
        Store(database_url)


def test_a_database_that_cannot_be_opened_is_named_without_its_password(tmp_path):
    with pytest.raises(BeltgradeError, match="cannot open") as refusal:
        Store(f"postgresql://qa:hunter2@127.0.0.1:{free_port()}/fleet?password=hunter2")
    assert "hunter2" not in str(refusal.value) and "\n" not in str(refusal.value)
    (tmp_path / "fleet.db").write_text("not a database, " * 100)
    with pytest.raises(BeltgradeError, match="not a database"):
        Store(f"sqlite:///{tmp_path}/fleet.db")


def test_the_audit_log_labels_and_model_files_cannot_be_changed(store):
    fill(store)
    for table in (schema.audit, schema.labels, schema.model_files):
        column = table.columns[1]
        for statement in (table.delete(), table.update().values({column: column})):
            with pytest.raises(DBAPIError, match="append-only"), store.write() as db:
                db.execute(statement)


def test_writers_take_turns(store, database_url):
    def count_up():
        with closing(Store(database_url)) as own:
            for _ in range(10):
                with own.write() as db:
                    seen = len(db.execute(select(schema.audit.c.id)).all())
                    audit.record(db, "tester", "count", str(seen))

    threads = [threading.Thread(target=count_up) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [int(row.detail) for row in rows(store, schema.audit)] == list(range(30))


def test_retention_thins_history_and_keeps_labels_and_models(store):
    bench, batches = fill(store)
    retention = Retention(unlabelled_frames=3, vectors=4)

    def after(days):
        list(prune(store, retention, time.time() + days * DAY_S))
        spans = {tally.span_s for tally in rows(store, schema.tallies)}
        return spans, count(store, schema.stretches)

    assert after(0) == ({10, 60, 3600}, 1)
    assert after(2) == ({60, 3600}, 1)
    # A board that never got its acknowledgement may repeat a record long after it was pruned.
    bench.hear(*batches)
    assert [run.passed for run in rows(store, schema.runs)] == [63]
    assert after(40) == ({3600}, 1)
    assert after(2000) == (set(), 0)
    kept = [1, 2, 6, 7, 8]
    assert [frame.id for frame in rows(store, schema.frames)] == kept
    assert [image.frame_id for image in rows(store, schema.images)] == kept
    assert [labelling.unpack_rows(v.data)[0, 0] for v in rows(store, schema.vectors)] == [
        5,
        6,
        7,
        8,
    ]
    assert (count(store, schema.labels), count(store, schema.model_files)) == (3, 1)


def test_old_stretches_are_merged_and_their_totals_stay(store, monkeypatch):
    monkeypatch.setattr(retention_module, "ROWS_AT_ONCE", 7)
    bench = Bench(store)
    belt = bench.join(Belt(uptime_s=20_000))
    for first_s in (100, 8100):
        times_s = range(first_s, first_s + 8000, 200)
        bench.hear(*(belt.verdicts(at_s, dark=True) for at_s in times_s))
        list(prune(store, Retention(stretches=5), time.time()))
    stretches = rows(store, schema.stretches)
    single = [one for one in stretches if not one.pieces]
    assert sorted(round(one.end_s - belt.epoch_s) for one in single) == list(times_s[-5:])
    hours = [one.end_s // 3600 for one in stretches if one.pieces]
    assert len(hours) == len(set(hours)) <= 6
    assert sum(one.pieces or 1 for one in stretches) == 80
    assert sum(one.length_mm for one in stretches) == pytest.approx(80 * 100)
    assert sum(one.duration_s or 0 for one in stretches) == pytest.approx(75)
    assert {one.passed_mm for one in stretches} == {0}
    bench.hear(belt.verdicts(101, dark=True))  # a straggler from a time that has been merged
    assert count(store, schema.stretches) == len(stretches) + 1


def test_a_flapping_alarm_does_not_fill_the_disk(store, monkeypatch, clock):
    monkeypatch.setattr(retention_module, "ALARMS_KEPT", 3)
    bench = Bench(store)
    belt = bench.join(Belt())
    for alarms in [["focus"], ["focus", "air"]] * 10:
        bench.hear(belt.status(alarms=alarms))
        clock(RELAPSE_S + 1)  # or it would be one alarm all along
    list(prune(store, Retention(), time.time()))
    assert [alarm.kind for alarm in rows(store, schema.alarms)] == ["focus", "air", "air", "air"]


@pytest.mark.parametrize("into", ["sqlite", "postgresql"])
def test_a_backup_restores_into_either_database(store, into, tmp_path, request):
    bench, _ = fill(store)

    def upload(to):
        png = encode_png(texture("broken", 0))
        return uploads.upload_image(
            to, "rice", "a.png", png, actor="qa", label="broken", upload_id="u"
        )

    undone = upload(store)
    assert bench.do(upload_log.undo_upload, "u").removed == 1
    old, file = TrainerSettings(folder=tmp_path), tmp_path / "fleet.backup"
    signing.ensure_private_key(old.private_key_file)
    lasting = [table for table in schema.metadata.sorted_tables if table is not schema.boards]
    before = {table.name: rows(store, table) for table in lasting}
    backup.back_up(store, old, file, actor="tester")
    assert file.stat().st_mode & 0o077 == 0
    url = request.getfixturevalue("new_postgresql_database")() if into != "sqlite" else None
    new = TrainerSettings(folder=tmp_path / "new", database=url)
    backup.restore(file, new, actor="tester")
    assert new.private_key_file.read_bytes() == old.private_key_file.read_bytes()
    with closing(Store(new.database_url)) as restored:
        after = {table.name: rows(restored, table) for table in lasting}
        assert after["audit"].pop().action == "restore"
        assert after == before
        assert not rows(restored, schema.boards)[0].online
        Bench(restored).do(labelling.set_label, [3], "broken")  # ids carry on from the old ones
        assert upload(restored) > undone  # or it would inherit that frame's label history
    with pytest.raises(BeltgradeError, match="in use already"):
        backup.restore(file, new, actor="tester")
    with pytest.raises(BeltgradeError, match="exists already"):
        backup.back_up(store, old, file, actor="tester")


def test_restore_refuses_what_it_should_not_use(sqlite_store, tmp_path):
    old, new = TrainerSettings(folder=tmp_path), TrainerSettings(folder=tmp_path / "new")
    file = tmp_path / "fleet.backup"
    signing.ensure_private_key(old.private_key_file)
    backup.back_up(sqlite_store, old, file, actor="tester")
    whole = file.read_bytes()
    for content, complaint in (
        (b"notes", "not a beltgrade backup"),
        (whole[:9000], "damaged since it was made"),
        (whole[:-1], "damaged since it was made"),
        (whole[: whole.rindex(backup.CHECKSUM_MARK)], "damaged since it was made"),
        (whole.replace(b"PRIVATE", b"PRIVATF"), "damaged since it was made"),
    ):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(BeltgradeError, match=complaint):
            backup.restore(tmp_path / "other", new, actor="tester")
    signing.ensure_private_key(new.private_key_file)
    with pytest.raises(BeltgradeError, match="not the key in the backup"):
        backup.restore(file, new, actor="tester")
    file.write_bytes(whole[: whole.rindex(backup.CHECKSUM_MARK)])
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    add_checksum(file)
    with pytest.raises(BeltgradeError, match=r"fleet\.backup was written by a newer"):
        backup.restore(file, new, actor="tester")
    assert not new.sqlite_file.exists()

"""A store that is gone, or cannot be written, is reported as that."""

import os
import shutil
import signal
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlalchemy import event

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands import fleet_store
from beltgrade_trainer.fleet import alarms, belts, control
from beltgrade_trainer.rollout.dispatcher import Dispatcher
from beltgrade_trainer.service import Service
from beltgrade_trainer.settings import TrainerSettings
from beltgrade_trainer.store import backup, schema
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.opening import open_folder_store
from tests.trainer.helpers import Belt, Bench, count, open_alarms


@pytest.mark.parametrize("release", ["this", "0.2.0"])
def test_a_lost_store_is_refused_until_it_is_restored(release, database_url, tmp_path, request):
    (folder := tmp_path / "site").mkdir()
    settings, file = TrainerSettings(folder=folder, database=database_url), tmp_path / "backup"
    with closing(open_folder_store(settings)) as store:
        Bench(store).join(Belt())
        backup.back_up(store, settings, file, actor="qa")
    if release == "0.2.0":
        (folder / "store.made").rename(folder / "serve.lock")
    if store.is_sqlite:
        (tmp_path / "fleet.db").unlink()
    else:
        empty = request.getfixturevalue("new_postgresql_database")()
        settings = TrainerSettings(folder=folder, database=empty)
    for attempt in (lambda: open_folder_store(settings), Service(settings).__enter__):
        with pytest.raises(BeltgradeError, match=r"is missing.*fleet restore"):
            attempt()
    backup.restore(file, settings, actor="qa")
    with closing(open_folder_store(settings)) as store:
        assert count(store, schema.boards) == 1


def test_a_backup_makes_no_store(tmp_path):
    (tmp_path / "trainer.toml").touch()
    with pytest.raises(BeltgradeError, match="is missing"):
        fleet_store.back_up(tmp_path, tmp_path / "backup")
    assert [path.name for path in tmp_path.iterdir()] == ["trainer.toml"]


def test_an_ended_backup_leaves_no_copy(sqlite_store, tmp_path, monkeypatch):
    (killed := tmp_path / "backups/.backup-killed").mkdir(parents=True)
    (killed / "fleet.db").write_text("left by a power cut")
    copy_to = Store.copy_to

    def copy_and_be_ended(store, path):
        copy_to(store, path)
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(5)

    monkeypatch.setattr(Store, "copy_to", copy_and_be_ended)
    with pytest.raises(SystemExit, match="143"):
        fleet_store.back_up(tmp_path, tmp_path / "backups/monday")
    assert list((tmp_path / "backups").iterdir()) == []


def assert_blames_the_store(bench, words):
    with bench.store.read() as db:
        assert belts.list_belts(db)[0].state == "unknown"
        [alarm] = alarms.open_alarms(db)
    assert words in alarm.message
    with pytest.raises(BeltgradeError, match=words):
        bench.do(control.arm, "belt-1", False)


def test_a_disk_with_no_room_even_for_an_alarm_is_named(sqlite_store, clock, monkeypatch):
    bench = Bench(sqlite_store)
    bench.join(Belt())
    clock(10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert_blames_the_store(bench, "disk is full")


def test_boards_are_not_blamed_while_their_messages_do_not_fit(sqlite_store, clock):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    clock(10)

    def limit(pages):
        sqlite_store.engine.dispose()
        pragma = f"PRAGMA max_page_count = {pages}"
        event.listen(sqlite_store.engine, "connect", lambda db, _: db.execute(pragma))

    limit(1)
    batches = [belt.verdicts(at_s, dark=True) for at_s in range(100, 900, 2)]
    receipt = bench.hear(belt.health(), *batches)
    dispatcher = Dispatcher(sqlite_store, bench, None, lambda: 0, lambda: receipt.problem)
    dispatcher.step()
    assert_blames_the_store(bench, "disk is full")
    limit(10**6)
    receipt = bench.hear(belt.health(), *batches)
    dispatcher.step()
    assert not open_alarms(sqlite_store)

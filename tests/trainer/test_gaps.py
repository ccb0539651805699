import json
import random
import time
import zlib
from contextlib import closing

import pytest

from beltgrade_protocol import records
from beltgrade_trainer.fleet import control
from beltgrade_trainer.ingest.intake import Arrival
from beltgrade_trainer.settings import Retention, TrainerSettings
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.backup import back_up, restore
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.retention import prune
from tests.trainer.helpers import Belt, Bench, rows

pytestmark = pytest.mark.usefixtures("clock")


def gaps(store, belt):
    """On the belt's own clock, to the second."""
    return sorted(
        (round(one.start_s - belt.epoch_s), round(one.end_s - belt.epoch_s), one.reason)
        for one in rows(store, schema.stretches)
    )


def alarm(belt, at_s):
    return belt.record(
        records.AlarmRecord, at_s, alarm=records.Alarm(code="focus", text="!"), active=False
    )


def restarted(old, end_s, at_s):
    """The next boot on the same clock, and its first record."""
    new = Belt()
    new.clock, new.epoch_s = old.clock, old.epoch_s
    before = {"previous_boot": old.boot, "previous_clock": old.clock, "previous_end_s": end_s}
    return new, new.record(records.BootRecord, at_s, software="1", **before)


@pytest.mark.parametrize("seed", range(3))
def test_exactly_the_batches_that_never_came_are_gaps_in_whatever_order_the_rest_do(store, seed):
    chance, bench, old = random.Random(seed), Bench(store), Belt()
    bench.join(old)
    sent = [old.verdicts(s) for s in range(100, 120)]
    sent += [alarm(old, 200), *(old.verdicts(s) for s in range(300, 320))]  # the belt stood still
    new, boot = restarted(old, 319, 400)
    sent += [boot, *(new.verdicts(s) for s in range(420, 440))]
    sent = [one for one in sent if one.at_s not in (105, 106, 318, 319, 430)]
    chance.shuffle(sent)
    while sent:
        size = chance.randint(1, 6)
        bench.hear(*sent[:size])
        del sent[:size]
    assert gaps(store, old) == [
        (104, 106, "records_missing"),
        (317, 319, "records_missing"),
        (319, 400, "not_running"),
        (429, 430, "records_missing"),
    ]


def test_a_backlog_is_a_gap_until_it_has_arrived(sqlite_store):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    belt.change(lot="L1")
    first, *backlog, live = (belt.verdicts(s) for s in range(100, 201))
    bench.hear(first)
    bench.hear(live)
    bench.hear(*backlog[:50])
    assert gaps(sqlite_store, belt) == [(150, 199, "records_missing")]
    assert rows(sqlite_store, schema.stretches)[0].lot == "L1"
    bench.hear(*backlog[50:])
    assert gaps(sqlite_store, belt) == []


def test_a_belt_that_stood_still_for_long_leaves_no_gap(sqlite_store):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    bench.hear(belt.verdicts(100))
    bench.hear(belt.verdicts(900))
    assert gaps(sqlite_store, belt) == []


@pytest.mark.parametrize("restarts", [False, True])
def test_what_was_acknowledged_after_a_backup_is_a_gap_once_it_is_restored(
    sqlite_store, tmp_path, restarts
):
    bench, settings = Bench(sqlite_store), TrainerSettings(folder=tmp_path / "new")
    belt = bench.join(Belt())
    bench.hear(belt.verdicts(100))
    back_up(sqlite_store, TrainerSettings(folder=tmp_path), tmp_path / "backup", actor="tester")
    bench.hear(belt.verdicts(101))
    if restarts:
        belt, boot = restarted(belt, 101, 300)
        bench.hear(boot)
    restore(tmp_path / "backup", settings, actor="tester")
    with closing(Store(settings.database_url)) as restored:
        Bench(restored).hear(*belt.hello(), belt.verdicts(900))
        assert gaps(restored, belt) == [(100, 899, "records_missing")]


def test_what_a_spool_says_it_dropped_is_not_also_missing(sqlite_store):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    first, *_, last = (belt.verdicts(s) for s in range(100, 111))
    bench.hear(first, last)
    times = {"clock": belt.clock, "start_s": 100, "end_s": 109, "wall_s": 0}
    loss = records.Loss(kind="verdicts", boot=belt.boot, records=9, seqs=[(1, 9)], **times)
    bench.hear(belt.record(records.LossRecord, reason="the spool is full", loss=loss))
    assert gaps(sqlite_store, belt) == [(100, 109, "records_lost")]


@pytest.mark.parametrize(
    ("fault", "span"), [({"outcomes": 7}, (100, 102)), ({"at_s": "soon"}, (999, 1000))]
)
def test_refused_verdicts_are_a_gap_in_their_lot(store, fault, span):
    bench = Bench(store)
    belt = bench.join(Belt())
    belt.change(lot="L1")
    sent = [json.loads(belt.verdicts(s).encode()) for s in range(100, 104)]
    sent[1] |= fault
    sent[2] |= fault if "outcomes" in fault else {}
    topic = belt.verdicts().topic
    for _ in range(2):
        bench.intake([Arrival(topic, json.dumps(one).encode(), time.time()) for one in sent])
    assert gaps(store, belt) == [(*span, "records_lost")]
    assert rows(store, schema.stretches)[0].lot == "L1"


def test_a_refused_record_is_kept_as_it_was_sent(sqlite_store):
    bench = Bench(sqlite_store)
    batch = bench.join(Belt()).verdicts(100)
    payload = json.dumps(json.loads(batch.encode()) | {"outcomes": 7}).encode()
    bench.intake([Arrival(batch.topic, payload, time.time())])
    [kept] = rows(sqlite_store, schema.refused_records)
    assert zlib.decompress(kept.payload) == payload
    list(prune(sqlite_store, Retention(), time.time() + 2 * schema.DAY_S))
    assert not rows(sqlite_store, schema.refused_records)


def test_retiring_a_dead_board_does_not_wipe_its_silence_from_reports(sqlite_store):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    bench.hear(belt.verdicts(100), belt.status(online=False))
    bench.do(control.retire, belt.name)
    assert gaps(sqlite_store, belt) == [(100, 1000, "records_missing")]
    new, boot = restarted(belt, 100, 1100)
    bench.hear(boot, new.verdicts(1101))
    assert gaps(sqlite_store, belt) == [(100, 1100, "not_running")]

import json
import random
import time

import numpy as np
import pytest
from sqlalchemy import text

from beltgrade_protocol import records
from beltgrade_trainer.ingest import intake
from beltgrade_trainer.ingest.clock_sync import ClockSync
from beltgrade_trainer.ingest.intake import Arrival
from beltgrade_trainer.ingest.ledger import missing_records
from beltgrade_trainer.ingest.records import calibration_files
from beltgrade_trainer.store import schema
from tests.trainer.helpers import Belt, Bench, acknowledged, count, open_alarms, rows, texture

pytestmark = pytest.mark.usefixtures("clock")

YEAR_S = 365 * 86400


def missing(store):
    with store.read() as db:
        return missing_records(db)


def test_shuffled_and_repeated_records_are_each_counted_once(store):
    chance, bench = random.Random(1), Bench(store)
    belts = bench.join(Belt("a"), Belt("b"))
    sent, expected = [], {}
    for belt in belts:
        for second in range(700, 900):
            if second in (750, 760):  # to another lot and back
                belt.change(lot="L2" if second == 750 else None)
            passed, ejected = chance.randrange(9), chance.randrange(4)
            sent.append(belt.verdicts(second, passed=passed, ejected=ejected, suppressed=1))
            totals = expected.setdefault((belt.name, belt.run), np.zeros(2, int))
            totals += (passed, ejected)
    deliveries = sent + chance.choices(sent, k=200)
    chance.shuffle(deliveries)
    while deliveries:
        size = chance.randint(1, 60)
        batch, deliveries = deliveries[:size], deliveries[size:]
        assert acknowledged(bench.hear(*batch)) == {(r.board, r.boot, r.seq) for r in batch}
        if chance.random() < 0.2:
            bench = Bench(store)  # a restart remembers nothing
    runs = rows(store, schema.runs)
    assert {(r.board, r.number): [r.passed, r.ejected] for r in runs} == {
        key: totals.tolist() for key, totals in expected.items()
    }
    second_lot = next(run for run in runs if run.lot == "L2" and run.board == "a")
    assert second_lot.start_s == pytest.approx(belts[0].epoch_s + 749, abs=1)
    assert second_lot.end_s - second_lot.start_s == pytest.approx(10)
    assert (second_lot.suppressed, second_lot.empty_mm) == (10, 100)
    for span_s in (schema.RECENT_S, schema.MINUTE_S, schema.HOUR_S):
        tallies = rows(store, schema.tallies, schema.tallies.c.span_s == span_s)
        assert sum(t.passed_mm for t in tallies) == 10 * sum(run.passed for run in runs)
        assert max(t.latency_max_ms for t in tallies) == 6
    assert [(r.first, r.last) for r in rows(store, schema.received)] == [(0, 199)] * 2


def test_a_hole_shows_until_it_is_filled(store):
    bench = Bench(store)
    belt = bench.join(Belt())
    batches = [belt.verdicts() for _ in range(6)]
    bench.hear(batches[1], batches[2], batches[5])
    assert missing(store) == {"belt-1": 3}
    bench.hear(*batches)
    assert missing(store) == {}


def test_an_uninspected_stretch_is_one_row_in_whatever_order_it_arrives(store):
    bench = Bench(store)
    belt = bench.join(Belt())
    batches = [belt.verdicts(s, dark=s in (*range(502, 508), 509)) for s in range(500, 512)]
    random.Random(3).shuffle(batches)
    for batch in batches:
        bench.hear(batch)
    found = sorted((s.start_mm, s.length_mm, s.reason) for s in rows(store, schema.stretches))
    assert found == [(50_100, 600, "lighting"), (50_800, 100, "lighting")]
    [run] = rows(store, schema.runs)
    assert (run.uninspected_mm, run.ejected) == (700, 10)


@pytest.mark.parametrize("unclean", [True, False])
def test_the_time_between_two_boots_is_a_gap(sqlite_store, unclean):
    bench, old = Bench(sqlite_store), Belt()
    old.change(lot="L7")
    bench.hear(*old.hello(), old.verdicts(900))
    new = Belt(uptime_s=20, wall_error_s=-YEAR_S)
    before = {"previous_boot": old.boot, "previous_clock": old.clock, "previous_end_s": 900}
    boot = new.record(records.BootRecord, 15, software="1", unclean=unclean, **before)
    bench.hear(*new.hello(), boot, boot)
    [gap] = rows(sqlite_store, schema.stretches)
    assert (gap.reason, gap.lot) == ("unclean_stop" if unclean else "not_running", "L7")
    assert gap.start_s == pytest.approx(old.epoch_s + 900, abs=1)
    assert gap.end_s == pytest.approx(new.epoch_s + 15, abs=1)


def test_what_a_full_spool_dropped_is_counted_and_is_a_gap(store):
    bench = Bench(store)
    belt = bench.join(Belt())
    dropped = [belt.verdicts(second) for second in range(100, 130)]
    loss = records.Loss(
        kind="verdicts",
        boot=belt.boot,
        clock=belt.clock,
        records=30,
        seqs=[(0, 29)],
        start_s=99,
        end_s=129,
        wall_s=dropped[-1].wall_s,
    )
    bench.hear(belt.record(records.LossRecord, reason="the spool was full", loss=loss))
    [gap] = rows(store, schema.stretches)
    assert (gap.reason, gap.end_s - gap.start_s) == ("records_lost", pytest.approx(30))
    assert missing(store) == {"belt-1": 30}
    assert "30 records of verdicts" in open_alarms(store)["records_lost"].message


@pytest.mark.parametrize("wall_error_s", [-50 * YEAR_S, -3600, 10 * YEAR_S])
def test_times_are_right_whatever_the_wall_clock_says(sqlite_store, wall_error_s):
    bench, belt = Bench(sqlite_store), Belt(wall_error_s=wall_error_s)
    early = bench.hear(belt.verdicts(400))
    assert early.waiting and not acknowledged(early)
    assert len(acknowledged(bench.hear(belt.health()))) == 1
    [run] = rows(sqlite_store, schema.runs)
    assert run.end_s == pytest.approx(belt.epoch_s + 400, abs=1)
    assert not run.time_estimated


@pytest.mark.parametrize(("wall_error_s", "off_by_s"), [(0, 0), (-50 * YEAR_S, 200), (YEAR_S, 200)])
def test_a_boot_that_was_never_online_is_placed_between_its_neighbours(
    sqlite_store, wall_error_s, off_by_s
):
    bench, first = Bench(sqlite_store), Belt(uptime_s=5000)
    bench.hear(*first.hello(), first.verdicts(1000))
    unseen, last = Belt(uptime_s=3800, wall_error_s=wall_error_s), Belt(uptime_s=60)
    bench.hear(unseen.verdicts(30), unseen.verdicts(2000), *last.hello())
    run = rows(sqlite_store, schema.runs)[-1]
    assert run.time_estimated
    assert run.end_s - run.start_s == pytest.approx(1971)
    assert run.end_s == pytest.approx(unseen.epoch_s + 2000 - off_by_s, abs=1)


def test_days_of_sorting_before_a_board_first_connects_are_kept(sqlite_store):
    bench, unseen = Bench(sqlite_store), Belt(uptime_s=300_000, wall_error_s=-50 * YEAR_S)
    bench.hear(unseen.record(records.BootRecord, 20, software="1"), *Belt(uptime_s=60).hello())
    for at_s in (30, 100_000, 290_000):
        assert bench.hear(unseen.verdicts(at_s)).counts["stored"] == 1
    [run] = rows(sqlite_store, schema.runs)
    assert run.passed == 3 * 7 and run.time_estimated and run.end_s <= time.time()


def test_a_board_that_sends_no_health_is_stored_after_a_wait(sqlite_store):
    record = Belt().verdicts()
    late = Arrival(record.topic, record.encode(), time.time() - intake.WAIT_FOR_CLOCK_S)
    assert len(acknowledged(Bench(sqlite_store).intake([late]))) == 1


def test_the_epoch_follows_drift_but_not_a_stall(sqlite_store):
    clocks, chance = ClockSync(), random.Random(0)
    with sqlite_store.write() as db:
        for at_s in range(20_000):
            true_s = 1e9 + at_s * 1.0002  # 4 s in all
            stalled = 5000 <= at_s < 5600
            arrived_s = 1e9 + 5600 * 1.0002 if stalled else true_s + chance.expovariate(20)
            clocks.observe(db, "a", "c", at_s, arrived_s)
            if at_s > 5:
                assert clocks.find(db, "a", "c").epoch_s + at_s == pytest.approx(true_s, abs=0.2)


def altered(record, **changes):
    return json.dumps(json.loads(record.encode()) | changes).encode()


@pytest.mark.parametrize(
    ("payload", "reason", "is_acknowledged"),
    [
        (lambda belt: b"\xff{not json", "malformed", False),
        (lambda belt: b"[" * 100_000, "malformed", False),
        (lambda belt: altered(belt.verdicts(), outcomes=7), "outcomes", True),
        (lambda belt: altered(belt.verdicts(), board="other"), "came on belt-1's topic", True),
        (lambda belt: altered(belt.verdicts(), pad="x" * 300_000), "oversized", True),
        (lambda belt: altered(belt.verdicts(), v=2), "version", False),
    ],
)
def test_a_bad_message_is_flagged_and_the_rest_are_stored(store, payload, reason, is_acknowledged):
    bench = Bench(store)
    belt = bench.join(Belt())
    bad, good = payload(belt), belt.verdicts()
    receipt = bench.intake(
        [Arrival(good.topic, data, time.time()) for data in (bad, good.encode())]
    )
    assert len(acknowledged(receipt)) == 1 + is_acknowledged == 1 + count(store, schema.losses)
    assert [run.passed for run in rows(store, schema.runs)] == [7]
    alarm = open_alarms(store)["bad_message"]
    assert alarm.board == "belt-1" and reason in alarm.message


def test_a_frame_that_is_no_image_is_refused(sqlite_store):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    whole = belt.frame(texture("good", 0))
    bench.hear(whole.model_copy(update={"png": whole.png[:200]}))
    assert "damaged" in open_alarms(sqlite_store)["bad_message"].message
    assert count(sqlite_store, schema.frames) == 0


def test_one_record_that_the_database_rejects_does_not_block_the_others(sqlite_store):
    with sqlite_store.write() as db:
        db.exec_driver_sql(
            "CREATE TRIGGER fussy BEFORE INSERT ON runs WHEN new.lot = 'refused' "
            "BEGIN SELECT RAISE(ABORT, 'no'); END"
        )
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    batches = [belt.verdicts() for _ in range(8)]
    belt.change(lot="refused")
    batches[3] = batches[3].model_copy(update={"run": belt.run, "settings": belt.settings})
    assert len(acknowledged(bench.hear(*batches))) == 8
    assert [run.passed for run in rows(sqlite_store, schema.runs)] == [7 * 7]
    assert "could not be stored" in open_alarms(sqlite_store)["bad_message"].message


def test_nothing_is_acknowledged_while_the_store_cannot_be_written(store):
    bench = Bench(store)
    belt = bench.join(Belt())
    batch = belt.verdicts()
    with store.write() as db:
        db.execute(text("ALTER TABLE tallies RENAME TO elsewhere"))
    assert not acknowledged(bench.hear(batch))
    with store.write() as db:
        db.execute(text("ALTER TABLE elsewhere RENAME TO tallies"))
    assert acknowledged(bench.hear(batch))
    assert [run.passed for run in rows(store, schema.runs)] == [7]


def test_two_boards_with_one_name_are_flagged_but_a_restart_is_not(sqlite_store):
    bench, one, twin = Bench(sqlite_store), Belt(), Belt()
    bench.hear(one.health(), one.health(), twin.health(), twin.health())
    assert not open_alarms(sqlite_store)
    bench.hear(one.health(), one.verdicts(), twin.verdicts())
    assert open_alarms(sqlite_store).keys() == {"duplicate_id"}
    assert [run.passed for run in rows(sqlite_store, schema.runs)] == [7, 7]


def test_a_will_marks_a_board_offline_unless_it_is_an_old_one(store):
    bench, old, new = Bench(store), Belt(), Belt()
    bench.step(*old.hello(), *new.hello(), old.status(online=False))
    assert rows(store, schema.boards)[0].online and not open_alarms(store)
    bench.step(new.health(), new.status(online=False))
    assert open_alarms(store)["offline"].board == "belt-1"
    bench.step(*new.hello())
    assert not open_alarms(store)


def test_silence_marks_a_board_offline_within_five_seconds(sqlite_store, clock):
    bench = Bench(sqlite_store)
    bench.join(Belt())
    for more_s, online in ((3, True), (1.5, False)):
        clock(more_s)
        bench.step()
        assert rows(sqlite_store, schema.boards)[0].online == online


def test_a_board_is_not_silent_while_ingest_is_behind(sqlite_store, clock):
    bench = Bench(sqlite_store)
    bench.join(Belt())
    clock(60)
    bench.ingest_behind_s = 60
    bench.step()
    assert rows(sqlite_store, schema.boards)[0].online


def test_alarms_follow_the_status_and_records_fill_in_an_outage(store):
    bench = Bench(store)
    belt = bench.join(Belt())

    def told(code, active, at_s=None):
        alarm = records.Alarm(code=code, text=f"{code}!")
        return belt.record(records.AlarmRecord, at_s, alarm=alarm, active=active)

    bench.hear(told("focus", True))
    bench.hear(belt.status(alarms=["focus", "bin_full"]), told("bin_full", True))
    assert count(store, schema.alarms) == len(open_alarms(store)) == 2
    bench.hear(told("focus", True, 100), told("focus", False, 160))
    past = rows(store, schema.alarms)[-1]
    assert past.cleared_s - past.raised_s == pytest.approx(60)
    bench.hear(belt.status(alarms=["focus"]), told("bin_full", False))
    assert open_alarms(store).keys() == {"focus"}


def test_the_newest_calibration_is_kept_for_a_spare(store):
    bench = Bench(store)
    belt = bench.join(Belt())
    for at_s in (10, 30, 20):
        bench.hear(belt.record(records.CalibrationRecord, at_s, files={"c.json": b"%d" % at_s}))
    with store.read() as db:
        assert calibration_files(db, "belt-1") == {"c.json": b"30"}


def test_a_stream_of_bad_records_is_counted_without_a_row_for_each(store):
    bench = Bench(store)
    belt = bench.join(Belt())
    bench.hear(*(belt.verdicts(9e8) for _ in range(20)))
    assert [loss.records for loss in rows(store, schema.losses)] == [20]


def test_a_stretch_says_how_much_of_it_was_not_ejected(store):
    bench = Bench(store)
    belt = bench.join(Belt())
    ejected, passed = (belt.verdicts(at_s, dark=True) for at_s in (500, 501))
    outcome = passed.outcomes[0].model_copy(update={"action": "suppressed"})
    for batch in (ejected, passed.model_copy(update={"outcomes": [outcome]})):
        bench.hear(batch)
    assert [(one.length_mm, one.passed_mm) for one in rows(store, schema.stretches)] == [(200, 100)]

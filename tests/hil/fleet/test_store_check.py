"""The store of a real site passes the check, and each way of damaging its history is seen."""

import time
from collections import Counter
from contextlib import closing
from copy import copy
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from beltgrade_hil.fleet.belts import RELAXED_LIMITS, running
from beltgrade_hil.fleet.site import open_site
from beltgrade_hil.fleet.store_check import PrintedVerdict, StoreCheck, StoredRun
from beltgrade_hil.rig.scoring import Span
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import received, runs
from tests.trainer.helpers import Belt, Bench


def failed(store_check):
    return {check.name for check in store_check.balance({}) if not check.passed}


@pytest.fixture
def site(program, tmp_path):
    program("mosquitto")
    with open_site(tmp_path) as site:
        with running([site.add_belt("belt", RELAXED_LIMITS)]):
            time.sleep(4)
            site.drain_and_stop()
        yield site


@pytest.mark.parametrize("dropped", [20, 39], ids=["in the middle", "by a kill"])
def test_a_short_repeat_cannot_hide_behind_a_loss(dropped, tmp_path):
    board, printed, batches = Belt("belt"), [], []
    for number in range(40):  # batches of one verdict, 0.1 s long
        at_s, from_mm = 900 + number / 10, 10 * number
        batch = board.verdicts(at_s + 0.1, passed=1, ejected=0, empty=0)
        each = batch.verdicts.model_copy(update={"origin_mm": from_mm, "length_mm": [10]})
        batches.append(batch.model_copy(update={"start_s": at_s, "verdicts": each}))
        time_s = board.epoch_s + at_s + 0.05 - time.time() + time.monotonic()
        printed.append(PrintedVerdict(0, from_mm, from_mm + 10, time_s, counts=True))
    belt = SimpleNamespace(
        name="belt", belt=SimpleNamespace(spec=SimpleNamespace(frame_mm=10, scattered=None))
    )
    kill = [Span(printed[-1].time_s - 0.3, printed[-1].time_s + 5)]

    def faults(name, sent):
        with closing(Store(f"sqlite:///{tmp_path}/{name}.db")) as store:
            Bench(store).hear(*board.hello(), *sent)
            check, found = StoreCheck(store, []), Counter()
            check.printed["belt"] = printed
            check._compare_runs(belt, check._runs("belt"), kill, found)
            return set(+found)

    assert faults("whole", batches) == faults("killed", batches[:-1]) == set()
    repeat = batches[5].model_copy(update={"seq": batches[dropped].seq})
    expected = {"places"} if dropped == 20 else {"twice", "totals_mm"}
    assert faults("damaged", [*batches[:dropped], repeat, *batches[dropped + 1 :]]) == expected


@pytest.mark.parametrize(("stored", "expected"), [(2, set()), (1, {"unexplained"})])
def test_a_sliver_between_two_runs_belongs_to_the_one_that_counted_it(stored, expected):
    ends = [(0, 10), (10, 10.3), (10.3, 20)]
    check, found = StoreCheck(None, []), Counter()
    check.printed["belt"] = [PrintedVerdict(0, a, b, a, counts=True) for a, b in ends]
    spec = SimpleNamespace(frame_mm=10, scattered=None)
    belt = SimpleNamespace(name="belt", belt=SimpleNamespace(spec=spec))
    own = [StoredRun(0, 5, 1, 10, 0, 10, 0), StoredRun(10, 15, stored, 10, 10, 20, 20)]
    check._compare_runs(belt, own, [], found)
    assert set(+found) == expected


@pytest.mark.parametrize(
    ("counted", "starts_mm", "expected"),
    [(0, [1010], set()), (1, [1010, 1016], set()), (0, [1000], {"places"}), (1, [], {"places"})],
)
def test_a_killed_board_may_not_have_printed_a_remainder(counted, starts_mm, expected):
    check, found = StoreCheck(None, []), Counter()
    check.printed["belt"] = [PrintedVerdict(0, 1000, 1010, 1, counts=True)]
    spec = SimpleNamespace(frame_mm=10, scattered=None)
    belt = SimpleNamespace(name="belt", belt=SimpleNamespace(spec=spec))
    run = StoredRun(0, 2, 1 + counted, 20, 1000, 1020, 1000 + sum(starts_mm))
    check._compare_runs(belt, [run], [Span(2, 5)], found)
    assert set(+found) == expected


def test_a_damaged_history_is_seen(site):
    [belt] = site.belts
    health = [line for line in belt.output if line.record.get("ready")][-1]
    sound = StoreCheck(site.store, site.belts)
    assert [c for c in sound.balance({}) if not (c.passed or c.timed)] == []

    def with_totals_changed(**changes):
        last = runs.update().where(runs.c.id == select(func.max(runs.c.id)).scalar_subquery())
        found = []
        for sign in (1, -1):
            with site.store.write() as db:
                db.execute(last.values({k: runs.c[k] + sign * v for k, v in changes.items()}))
            found.append(failed(sound))
        return found[0] - found[1]

    def with_printed(verdicts):
        changed = copy(sound)
        changed.printed = {"belt": verdicts}
        return failed(changed)

    lost = "verdicts lost outside the gap of an unclean stop"
    assert with_totals_changed(passed=1) == {
        "verdicts stored twice",
        "verdicts in the hourly totals",
    }
    assert lost in with_totals_changed(passed=-1)
    two_seconds = round(2 * belt.config.camera.fps)
    assert with_totals_changed(passed=-two_seconds) >= {"most that one kill lost", lost}
    assert with_totals_changed(passed_mm=3) == {
        "difference between belt printed and belt in the totals"
    }
    printed = sound.printed["belt"]
    assert "belt with no verdict and no gap" in with_printed(printed[:5] + printed[6:])
    halved = [one._replace(from_mm=one.from_mm / 2, to_mm=one.to_mm / 2) for one in printed]
    assert "difference between belt that moved and belt accounted for" in with_printed(halved)
    assert "verdicts printed" in with_printed([]), "with no output, no loss could show"

    # The board went on saying that it was ready, long after its last verdict.
    later = health.record | {"time_ns": health.record["time_ns"] + 60 * 10**9}
    belt.output.append(health._replace(record=later))
    assert "longest time ready before the first verdict, or after the last" in failed(sound)

    with site.store.write() as db:
        db.execute(received.update().values(first=1))
    (belt.link_folder / "spool/forgotten").touch()
    assert failed(sound) >= {"spooled records missing", "files left in the spools"}

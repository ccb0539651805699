"""Setting the trainer's clock changes no duration, and hides nothing."""

import time

import pytest

from beltgrade_protocol import live, records
from beltgrade_trainer.fleet import belts, control
from beltgrade_trainer.reports.compiling import lot_report
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.clock import read_clock
from tests.trainer.helpers import Belt, Bench, open_alarms, rows

STEPS_S = [-86_400, -100, -3, 3, 100, 86_400]


class SteadyBelt(Belt):
    """Its own clock is not the one that is set."""

    now_s = property(lambda self: time.monotonic() + 1000)


class Plant:
    def __init__(self, store, clock, monkeypatch):
        self.store, self.wait, self.bench = store, clock, Bench(store)
        self.set_by_s, true_time = 0, time.time
        monkeypatch.setattr(time, "time", lambda: true_time() + self.set_by_s)
        self.belt = self.bench.join(SteadyBelt())

    def sort(self, lot, seconds):
        self.bench.do(control.set_lot, "belt-1", lot)
        token = rows(self.store, schema.commands)[-1].token
        self.belt.change(lot=lot)
        reply = live.Reply(board="belt-1", command=token, done=True)
        self.bench.step(reply, self.belt.status())
        for _ in range(seconds):
            self.wait(1)
            self.bench.step(self.belt.health(), self.belt.verdicts())

    def report(self, lot):
        with self.store.read() as db:
            return lot_report(db, lot)

    def state(self):
        with self.store.read() as db:
            return belts.list_belts(db)[0].state


@pytest.fixture
def plant(sqlite_store, clock, monkeypatch):
    plant = Plant(sqlite_store, clock, monkeypatch)
    plant.sort("before", 3)
    return plant


@pytest.mark.parametrize("step_s", [*STEPS_S, -3e7])
def test_a_board_that_dies_after_a_step_is_offline_and_in_its_lots_report(plant, step_s):
    plant.set_by_s = step_s
    assert step_s == -3e7 or plant.state() == "sorting"
    plant.bench.step(plant.belt.health())
    plant.sort("after", 3)
    assert plant.report("after").all_clear and "offline" not in open_alarms(plant.store)
    assert ("clock_set_back" in open_alarms(plant.store)) == (-3e7 < step_s < 0)
    plant.wait(20)
    assert plant.state() == "unknown"
    plant.bench.step()
    assert plant.state() == "offline"
    assert plant.report("after").belts[0].no_verdicts_s == pytest.approx(20, rel=0.02)


@pytest.mark.parametrize("step_s", STEPS_S)
def test_a_crash_across_a_step_keeps_its_length_and_its_lot(plant, step_s):
    plant.sort("crashed", 2)
    old, died_s = plant.belt, plant.belt.now_s
    plant.wait(5)
    plant.bench.step()
    plant.set_by_s = step_s
    plant.bench.step()
    plant.wait(5)
    plant.belt = new = SteadyBelt()
    new.settings = old.settings
    previous = {"previous_clock": old.clock, "previous_end_s": died_s}
    plant.bench.step(*new.hello(), new.record(records.BootRecord, software="1", **previous))
    plant.wait(1)
    plant.sort("after", 2)
    assert plant.report("crashed").belts[0].no_verdicts_s == pytest.approx(10, rel=0.02)
    for lot in ("before", "after"):
        assert plant.report(lot).all_clear, plant.report(lot).findings


@pytest.mark.parametrize("step_s", STEPS_S)
def test_a_command_lives_for_its_ten_seconds(plant, step_s):
    plant.bench.do(control.arm, "belt-1", False)
    plant.set_by_s = step_s
    for seconds, state in ((10, "waiting"), (3, "expired")):
        plant.wait(seconds)
        plant.bench.step()
        assert rows(plant.store, schema.commands)[-1].state == state


def test_the_trainers_time_meets_the_machines_again(plant):
    plant.set_by_s = -100
    plant.bench.step()
    plant.wait(10_100)
    plant.bench.step()
    with plant.store.read() as db:
        assert read_clock(db).now_s == pytest.approx(time.time(), abs=0.01)
    assert "clock_set_back" not in open_alarms(plant.store)


def test_a_pause_of_the_trainers_machine_is_real_time(plant, monkeypatch):
    plant.set_by_s = 100
    monkeypatch.setattr(SteadyBelt, "now_s", property(lambda self: time.monotonic() + 1100))
    plant.bench.step(plant.belt.health(), plant.belt.verdicts())
    assert plant.report("before").belts[0].no_verdicts_s == 0
    assert rows(plant.store, schema.runs)[0].end_s == pytest.approx(time.time(), abs=0.1)
    assert rows(plant.store, schema.trainer_clock)[0].skips == []

"""What a board says that it measures, in its health messages and to a PLC."""

import math
import struct
from dataclasses import replace

import pytest

from beltgrade_edge.hardware import SECOND
from beltgrade_edge.health.modbus import SIZE, registers
from beltgrade_edge.health.monitor import Monitor
from beltgrade_edge.nozzle.messages import Status
from beltgrade_edge.outbox.status import health_fields
from tests.edge.outbox.helpers import SETTINGS, belt_verdict, make_controls

NOZZLES = Status(0, 0, 0, False, True, (), {}, 0, 0, 0)


@pytest.fixture
def monitor(tmp_path):
    return Monitor(make_controls(tmp_path, model=False).view)


def health_at(monitor, second, settings=SETTINGS):
    return monitor.health(second * SECOND, "sorting", settings, (), NOZZLES)


def floats(health):
    words = registers(health, 0)
    assert len(words) == SIZE
    return struct.unpack(">6f", struct.pack(">12H", *words[80:]))


def test_a_quantity_is_the_last_minutes_mean_and_never_stale(monitor):
    for second, length_mm, fat in ((0, 50, 20), (30, 30, 2), (70, 10, 6)):
        measured = {"fat": fat, "fat_low": fat - 1, "fat_high": fat + 1}
        monitor.settled(replace(belt_verdict(0, length_mm), measurements=measured), second * SECOND)
    health = health_at(monitor, 71)
    assert health_fields(health)["measurements"] == {"fat": 3, "fat_low": 2, "fat_high": 4}
    assert floats(health)[:3] == (3, 2, 4)
    next_lot = SETTINGS.model_copy(update={"lot": "next"})
    for stale in (health_at(monitor, 131), health_at(monitor, 71, next_lot)):
        assert health_fields(stale)["measurements"] is None
        assert all(map(math.isnan, floats(stale)))


def test_objects_are_counted_and_good_ones_that_air_hit_are_lost(monitor):
    good, bad = belt_verdict(0, 1), belt_verdict(0, 9, label="reject")
    for verdict, length_mm in ((good, 6), (replace(good, action="fired"), 7), (bad, 2)):
        sizes = {"length_mm": length_mm, "width_mm": 2, "area_mm2": 2 * length_mm}
        monitor.settled(replace(verdict, measurements=sizes), 0)
    monitor.settled(replace(good, action="fired"), 0)
    health = health_at(monitor, 1)
    assert registers(health, 0)[52:56] == [0, 3, 0, 1]
    assert floats(health)[3:] == (5, 2, 10)
    assert health_fields(health)["gauges"]["objects_lost"] == 1

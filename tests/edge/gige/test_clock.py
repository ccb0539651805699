"""A camera's clock against ours, where the test knows the truth."""

import threading
import time
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from beltgrade_edge.cameras.gige import camera
from beltgrade_edge.cameras.gige.clock import CameraClock
from beltgrade_edge.cameras.gige.receiver import Receiver
from beltgrade_edge.cameras.gige.settings import Mode
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.hardware import MS, SECOND

EPOCH_NS = 1_800_000_000 * SECOND


@pytest.mark.parametrize("drift_ppm", [-200, 0, 30, 200])
def test_drift_is_followed_through_delays_and_a_long_overload(drift_ppm):
    random, clock, errors_ns = np.random.default_rng(0), CameraClock(), []
    for true_ns in range(0, 300 * SECOND, 250 * MS):
        seconds = true_ns / SECOND
        warming_ns = 10_000 * seconds**2 / 600  # another 10 ppm over these five minutes
        camera_ns = EPOCH_NS + true_ns + round(1000 * drift_ppm * seconds + warming_ns)
        delay_ms = (
            0.1 + random.exponential(0.3) + 30 * (random.random() < 0.1 or 99 < seconds < 109)
        )
        clock.observe(camera_ns, true_ns + round(delay_ms * MS))
        errors_ns.append(clock.monotonic_ns(camera_ns) - true_ns)
    assert np.abs(errors_ns[4:]).max() < 1 * MS  # unmapped, 200 ppm would come to 60 ms
    assert np.abs(errors_ns[120:]).max() < 0.3 * MS


def area_receiver(**trigger):
    config = CameraConfig(source="gige", address="127.0.0.1", size_px=(32, 32), **trigger)
    sink = SimpleNamespace(track=None, times_ns=[], losses=[])
    sink.deliver, sink.lose = lambda _, time_ns: sink.times_ns.append(time_ns), sink.losses.append
    return Receiver(config, Mode("gray", 32, 2 * MS, 50), sink, deque()), sink


@pytest.mark.parametrize("step_ns", [-3600 * SECOND, 3600 * SECOND])
def test_a_camera_whose_clock_is_set_keeps_its_place(step_ns):
    receiver, sink = area_receiver()
    starts_ns = range(SECOND, 11 * SECOND, 20 * MS)
    for number, start_ns in enumerate(starts_ns):
        camera_ns = EPOCH_NS + start_ns + step_ns * (number > 300)
        receiver.take(number, camera_ns, None, start_ns + 2 * MS)
    assert sink.times_ns == [start_ns + MS for start_ns in starts_ns]  # the middle of the exposure


def test_reading_the_clock_takes_the_readout_out_of_the_times():
    receiver, sink = area_receiver()
    done, calls = threading.Event(), []

    def ticks():
        done.set()
        return 125_000_000 * 77

    device = SimpleNamespace(tick_hz=lambda: 125_000_000, latched_ticks=ticks)
    device.latch, device.close = lambda: calls.append("latch"), lambda: calls.append("close")
    before_ns = time.monotonic_ns()
    camera._control(device, receiver, done)
    after_ns = time.monotonic_ns()
    receiver.take(1, 77 * SECOND, None, after_ns + 40 * MS)
    assert before_ns <= sink.times_ns[0] - MS <= after_ns and calls == ["latch", "close"]


def test_a_triggered_camera_counts_losses_by_buffer_numbers_that_wrap():
    receiver, sink = area_receiver(trigger="Line1", trigger_mm=10)
    for index, number in enumerate([65533, 65535, 1, 2, 5]):
        receiver.take(number, index * SECOND, None, (index + 1) * SECOND)
    assert sink.losses == [1, 2] and len(sink.times_ns) == 5

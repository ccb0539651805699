import errno
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade_hil.fakes.gpiod import Edge, Gpiod, LineSettings
from beltgrade_hil.fakes.rpi_gpio import Gpio, LgpioError
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.world import World

SECOND = 10**9
HEADER = "/dev/gpiochip15"
WIRED = {"encoder": 23, "marker": 24, "air_ok": 25, "bin_full": 26, "active_low": ["bin_full"]}


class Clock:
    now_ns = 100 * SECOND

    def __call__(self):
        return self.now_ns


@pytest.fixture
def world(tmp_path):
    options = {"folder": tmp_path, "pins": WIRED, "encoder_mm_per_pulse": 2, "speed_mm_s": 1000}
    return World(options, Clock())


def open_gpio(world):
    gpio = Gpio(world)
    gpio.setmode(gpio.BCM)
    return gpio


def watch(world, pin, edge=Edge.RISING, path=HEADER):
    settings = {pin: LineSettings(edge_detection=edge)}
    return Gpiod(world).request_lines(path, settings, event_buffer_size=32)


HOLDER = """
import sys, time
from beltgrade_hil.simulator.plugin import install_pins
install_pins({"folder": sys.argv[1]})
import RPi.GPIO as GPIO
GPIO.setmode(GPIO.BCM)
GPIO.setup(17, GPIO.OUT, initial=GPIO.HIGH)
print(sorted({"numpy", "pydantic", "numba"} & set(sys.modules)), flush=True)
time.sleep(60)
"""


def test_a_frozen_owner_keeps_its_line_and_a_dead_one_leaves_it_driven(world):
    gpio = open_gpio(world)
    command = [sys.executable, "-c", HOLDER, world.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as holder:
        try:
            assert holder.stdout.readline() == "[]\n"
            holder.send_signal(signal.SIGSTOP)
            with pytest.raises(LgpioError, match="busy"):
                gpio.setup(17, gpio.OUT, initial=gpio.LOW)
            with pytest.raises(OSError) as refusal:
                watch(world, 17)
            assert refusal.value.errno == errno.EBUSY
        finally:
            holder.kill()
    assert world.wire(17).high
    gpio.setup(17, gpio.OUT)
    assert world.wire(17).high, "with no initial level, setup adopts the present one"
    gpio.output(17, gpio.LOW)
    assert [edge.high for edge in world.wire(17).edges()] == [True, False]


def test_cleanup_leaves_a_pin_floating_where_it_was(world):
    gpio = open_gpio(world)
    gpio.setup(17, gpio.OUT, initial=gpio.HIGH)
    gpio.cleanup([17])
    assert (world.wire(17).high, world.wire(17).driven) == (True, False)
    with pytest.raises(RuntimeError, match="OUTPUT"):
        gpio.output(17, gpio.LOW)


def test_power_up_levels(world):
    assert [pin for pin in range(28) if world.wire(pin).high] == [*range(9), 14]


def test_inputs_follow_their_sensors_or_their_pull(world):
    gpio = open_gpio(world)
    gpio.setup([25, 26, 27], gpio.IN, pull_up_down=gpio.PUD_UP)
    assert [gpio.input(pin) for pin in (25, 26, 27)] == [1, 1, 1]
    World(world.options, world.clock).change(air_ok=False, bin_full=True)
    assert [gpio.input(pin) for pin in (25, 26, 27)] == [0, 0, 1]


def test_encoder_events_carry_true_times_and_show_their_losses(world):
    start_ns = world.clock()
    with watch(world, 23) as request:
        assert not request.wait_edge_events(0)
        world.clock.now_ns += 7_000_000
        events = request.read_edge_events()
        assert [event.timestamp_ns - start_ns for event in events] == [2e6, 4e6, 6e6]
        world.clock.now_ns += 100_000_000
        assert [event.line_seqno for event in request.read_edge_events()] == [*range(22, 54)]
        for fault, expected in (("lossy", 64), ("silent", 65)):
            world.change(encoder=fault)
            world.change(world.clock() + 20_000_000, encoder="ok")
            world.clock.now_ns += 22_000_000
            assert [event.line_seqno for event in request.read_edge_events()] == [expected]


def test_only_the_header_chip_has_the_pins(world):
    gpiod = Gpiod(world)
    paths = [path for n in range(64) if gpiod.is_gpiochip_device(path := f"/dev/gpiochip{n}")]
    with gpiod.Chip(paths[0]) as chip:
        assert chip.get_info().label != "pinctrl-rp1"
    wrong, right = watch(world, 23, path=paths[0]), watch(world, 23)
    world.clock.now_ns += SECOND
    assert (wrong.wait_edge_events(0), right.wait_edge_events(0)) == (False, True)


def test_a_second_pi_shares_the_wires_but_not_the_lines(world):
    gpio = open_gpio(world)
    gpio.setup(17, gpio.OUT, initial=gpio.LOW)
    request = watch(World({"folder": world.folder, "host": "rig"}, world.clock), 17, Edge.BOTH)
    for level in (1, 1, 0):
        world.clock.now_ns += 5
        gpio.output(17, level)
    events = [(e.event_type.name, e.timestamp_ns % SECOND) for e in request.read_edge_events()]
    assert events == [("RISING_EDGE", 5), ("FALLING_EDGE", 15)]


speeds = st.just(0) | st.floats(10, 3000)


@given(st.lists(st.tuples(st.floats(0.1, 1), speeds, st.floats(0, 1.5)), min_size=1, max_size=4))
def test_the_odometer_is_the_integral_of_the_speed_and_can_be_inverted(changes):
    timeline, time_ns = Timeline({"speed_mm_s": 700}), 0
    for wait_s, speed_mm_s, ramp_s in changes:
        time_ns += round(wait_s * SECOND)
        timeline.change(time_ns, {"speed_mm_s": speed_mm_s}, ramp_s)
    times_ns = np.arange(500_000, 6 * SECOND, 1_000_000)
    summed_mm = np.cumsum([timeline.value("speed_mm_s", t) for t in times_ns]) / 1000
    for time_ns, expected_mm in zip(times_ns[::300], summed_mm[::300], strict=True):
        odometer_mm = timeline.odometer_mm(time_ns)
        assert odometer_mm == pytest.approx(expected_mm, abs=8)
        earlier_ns = timeline.reaches_ns(odometer_mm - 0.1)
        assert timeline.odometer_mm(earlier_ns) == pytest.approx(odometer_mm - 0.1, abs=1e-3)


def test_the_wall_clock_steps_for_the_board_alone(tmp_path):
    board = (
        "import sys, time; from beltgrade_hil.simulator.plugin import install_pins;"
        "install_pins({'folder': sys.argv[1], 'wall_clock_s': 0}); print(time.time())"
    )
    World({"folder": tmp_path}).change(wall_clock_s=-86_400)
    shown = subprocess.check_output([sys.executable, "-c", board, tmp_path])
    assert time.time() - float(shown) == pytest.approx(86_400, abs=100)

"""The pin drivers on the real gpiod, rpi-lgpio and lgpio, over a stand-in for the GPIO chips."""

import sys
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_edge.hardware import Edge
from beltgrade_edge.nozzle.gpio import EVENT_BUFFER, GpiodEdges, GpioPins, drive_off
from beltgrade_hil.fakes.gpiod import CHIPS
from beltgrade_hil.rig.bench import EdgeRecorder
from tests.drivers.gpio_chips import PULL_UP, GpioChips
from tests.edge.helpers import wait_for

HEADERS = {4: 0, 5: 15}
PACKAGES = ("gpiod", "RPi", "lgpio", "_lgpio")
real_modules = {}


@pytest.fixture(params=HEADERS, ids="Pi {}".format)
def chips(request, monkeypatch, tmp_path):
    if not (real_modules or find_spec("lgpio")):
        pytest.skip("lgpio has no wheel for this Python")
    monkeypatch.chdir(tmp_path)  # lgpio makes a pipe here
    monkeypatch.setenv("RPI_LGPIO_REVISION", "c03114")
    monkeypatch.setenv("RPI_LGPIO_CHIP", str(HEADERS[request.param]))

    def loaded():
        return [name for name in sys.modules if name.partition(".")[0] in PACKAGES]

    for name in loaded():  # other tests leave the simulator's there
        monkeypatch.delitem(sys.modules, name)
    sys.modules.update(real_modules)
    gpio = import_module("RPi.GPIO")
    libraries = [import_module(name).__file__ for name in ("gpiod._ext", "_lgpio")]
    with GpioChips(CHIPS[request.param], HEADERS[request.param]).under(*libraries) as chips:
        yield chips
        gpio.cleanup()
    real_modules.update({name: sys.modules.pop(name) for name in loaded()})


def test_a_valve_starts_low_and_is_low_before_it_is_let_go(chips):
    chips.outside[17] = True  # as a dead process left it
    with closing(GpioPins([17], {})) as pins:
        pins.write(17, True)
    assert chips.driven[17] == [False, True, False, None]
    assert not chips.owner(17)


def test_a_cut_wire_never_says_that_all_is_well(chips):
    with closing(GpioPins([], {22: False, 23: True, 24: False, 25: True}, [24, 25])) as pins:
        assert [pins.read(pin) for pin in (22, 23, 24, 25)] == [False, False, True, True]
        chips.outside = {22: True, 23: False, 24: False, 25: True}
        assert [pins.read(pin) for pin in (22, 23, 24, 25)] == [True, True, False, False]


def test_a_line_has_one_owner_and_a_busy_one_does_not_spare_the_others(chips):
    with closing(GpiodEdges(17)):
        with pytest.raises(BeltgradeError, match=r"pin 17 cannot be claimed.*busy"):
            drive_off([17, 27])
        with pytest.raises(BeltgradeError, match=r"pin 17 cannot be watched.*busy"):
            GpiodEdges(17)
    assert chips.driven == {27: [False, False, None]}


def test_a_user_outside_the_gpio_group_is_told_so(chips):
    chips.forbidden = True
    for claim in (lambda: GpioPins([17], {}), lambda: GpiodEdges(23)):
        with pytest.raises(BeltgradeError, match="gpio group"):
            claim()


def test_encoder_edges_keep_the_kernels_stamps_and_show_what_was_lost(chips):
    with closing(GpiodEdges(23)) as encoder:
        assert encoder.edges() == [] and chips.owner(23).flags[23] & PULL_UP
        for time_ns in (100, 150, 200):
            chips.edge(23, time_ns, rising=time_ns != 150)
        assert encoder.edges() == [Edge(100, 1), Edge(200, 2)]
        for number in range(3, 1203):
            chips.edge(23, 1000 * number)
        assert encoder.edges() == [Edge(1000 * n, n) for n in range(1203 - EVENT_BUFFER, 1203)]
    assert not chips.owner(23)


def test_the_bench_records_both_edges_of_each_output(chips):
    with closing(EdgeRecorder([17, 22])) as recorder:
        for pin, time_ns, rising in ((17, 5, True), (22, 6, True), (17, 9, False)):
            chips.edge(pin, time_ns, rising)
        wait_for(lambda: len(recorder.edges[17]) == 2)
    assert recorder.edges == {17: [(5, True), (9, False)], 22: [(6, True)]}

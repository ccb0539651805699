"""The rig's camera scenarios, played to `beltgrade run` on the real picamera2.

They run in real time and need a quiet machine, so they are left out unless this file is named.
"""

import signal
import sys
from functools import partial
from pathlib import Path

import pytest

from beltgrade_hil.rig import real_time
from beltgrade_hil.rig.board import BoardProcess, Host, world_of
from beltgrade_hil.rig.checks import judge
from beltgrade_hil.rig.preparation import set_up
from beltgrade_hil.rig.scenario import built_in, merged
from tests.edge.helpers import wait_for

ON_PICAMERA2 = {"camera": {"source": "picamera2"}, "simulator": {"sensor": "imx296"}}
HANG_IN_STOP = """
import sys
from beltgrade.cli import main
from tests.drivers.pi_camera import plug_in_for_good

hardware = plug_in_for_good(sys.argv[2])
hardware.faults["stop"] = "hang"
main()
"""


@pytest.fixture(autouse=True)
def importable_tests(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))


@pytest.mark.parametrize(
    "name", ["steady", "camera-hang", "dimming-light", "dropped-frames", "frozen-frames"]
)
def test_a_scenario_passes(name, tmp_path, monkeypatch):
    command = sys.executable, "-m", "tests.drivers.pi_camera"
    monkeypatch.setattr(real_time, "Host", partial(Host, beltgrade=command))
    scenario = built_in()[name]
    scenario = scenario.model_copy(update={"board": merged(scenario.board, ON_PICAMERA2)})
    result = judge(real_time.play(scenario, tmp_path))
    assert [check for check in result.checks if not check.passed] == [], result.log


def test_a_board_that_hangs_with_the_gil_shuts_its_valves_and_ends(tmp_path):
    config, _ = set_up(merged(built_in()["steady"].board_table, ON_PICAMERA2), tmp_path)
    world = world_of(config)
    outputs = [world.wire(pin) for pin in (config.nozzles[0].pin, config.pins.ready)]
    with BoardProcess(Host(tmp_path, beltgrade=(sys.executable, "-c", HANG_IN_STOP))) as board:
        board.start("--arm")
        board.wait_ready()
        wait_for(lambda: all(wire.high for wire in outputs))
        world.change(camera="hung")
        wait_for(lambda: not any(wire.high for wire in outputs), 5)
        wait_for(lambda: not board.running, 14)
        assert board.stop() == -signal.SIGKILL
    assert "the camera's driver is stuck" in board.log[-1]
    assert not any(wire.high for wire in outputs)

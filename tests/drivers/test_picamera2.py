"""The Pi camera's driver on the real picamera2, over a stand-in for libcamera."""

import errno
import gc
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.feed import open_feed
from beltgrade_edge.commissioning.camera import take
from beltgrade_hil.simulator.belt import Belt, BeltSpec
from tests.drivers.pi_camera import STOCK_CURVE, plug_in
from tests.edge.helpers import make_config, wait_for, world_of

pytestmark = pytest.mark.filterwarnings("ignore:setDaemon")


@pytest.fixture
def board(tmp_path, monkeypatch):
    def board(camera=None, **simulator):
        camera = {"source": "picamera2", "fps": 20} | (camera or {})
        config = make_config(tmp_path, camera=camera, simulator=simulator)
        return config, plug_in(world_of(config), monkeypatch)

    return board


def light_on_the_sensor(config, frame):
    belt = Belt(BeltSpec(width_px=frame.pixels.shape[1], colour=config.camera.colour))
    middle_mm = world_of(config).timeline.position_mm(frame.exposed_ns)
    return belt.frame(middle_mm - belt.spec.frame_mm / 2, shot=frame.exposed_ns).astype(int)


@pytest.mark.parametrize(("pi", "colour"), [(4, False), (5, False), (5, True)])
def test_levels_are_the_light_itself_and_stamps_are_of_mid_exposure(board, pi, colour):
    camera = {"size_px": [201, 128], "colour": colour, "exposure_us": 1600}
    sensor = "imx219" if colour else "imx296"
    config, hardware = board(camera, pi=pi, sensor=sensor, brightness=0.125)
    for frame in take(config, 3):
        assert frame.pixels.shape == ((128, 200, 3) if colour else (128, 200))
        assert np.array_equal(frame.pixels, light_on_the_sensor(config, frame))
    assert not hardware.acquired


def test_the_stock_tone_is_the_makers_curve_and_nothing_else(board):
    config, _ = board({"tone": "stock"})
    [frame] = take(config, 1)
    curve = np.array(STOCK_CURVE) / 257
    bent = np.interp(light_on_the_sensor(config, frame), curve[::2], curve[1::2])
    assert np.abs(frame.pixels - bent).max() <= 0.5


def test_one_process_may_use_the_camera_twice_as_calibration_does(board):
    config, _ = board()
    for _ in range(2):
        [frame] = take(config, 1)
        assert np.array_equal(frame.pixels, light_on_the_sensor(config, frame))
        gc.collect()  # which ends libcamera's manager, if closing did not


def test_a_sensor_whose_least_gain_is_just_over_one_takes_the_default(board):
    config, _ = board(sensor="imx708")
    assert take(config, 1)[0].pixels.shape == (128, 256)


@pytest.mark.parametrize(
    ("camera", "trouble", "message"),
    [
        ({}, {"id": None}, "none is connected"),
        ({}, {"id": "/base/axi/pcie@120000/rp1/usb@200000-1:1.0-046d:0825"}, 'source = "v4l2"'),
        ({}, {"acquired": True}, "resource busy.*stop any program"),
        ({}, {"faults": {"allocate": errno.ENOMEM}}, "no buffers.*smaller camera.size_px"),
        ({}, {"faults": {"start": errno.EREMOTEIO}}, "does not start.*check its cable"),
        ({"colour": True}, {}, "monochrome"),
        ({"fps": 200, "size_px": [1280, 800]}, {}, "at most 144 frames/s"),
        ({"fps": 120, "size_px": [1280, 800], "bit_depth": 10}, {}, "at most 114 frames/s"),
        ({"gain": 40}, {}, "camera.gain from 1 to 16"),
        ({"exposure_us": 9000, "fps": 200}, {}, "keeps to 5000 us"),
    ],
)
def test_what_cannot_work_gets_one_line(board, caplog, camera, trouble, message):
    config, hardware = board(camera, sensor="ov9281")
    vars(hardware).update(trouble)
    with pytest.raises(BeltgradeError, match=message):
        take(config, 1)
    assert not caplog.records and hardware.acquired == ("acquired" in trouble)


def test_a_tuning_file_with_a_stray_comma_gets_one_line(board):
    config, hardware = board()
    hardware.tuning_file.write_text('{"version": 2.0,}')  # as ov64a40.json in libcamera 0.4
    with pytest.raises(BeltgradeError, match=r"imx296_mono\.json cannot be read"):
        take(config, 1)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("trouble", ["the sensor stops", "picamera2's thread dies"])
def test_a_camera_that_stops_is_opened_again_and_is_still_linear(board, trouble):
    config, hardware = board()
    with open_feed(config) as feed:
        wait_for(lambda: feed.read(0.1))
        before = feed.restarts
        if trouble == "the sensor stops":
            hardware.world.change(camera="hung")
        else:
            hardware.faults["queue_request"] = errno.ENODEV
        wait_for(lambda: feed.restarts > before)
        hardware.world.change(camera="ok")
        hardware.faults.clear()
        mended_ns = time.monotonic_ns()
        frame = wait_for(lambda: (new := feed.read(0.1)) and new.exposed_ns > mended_ns and new)
    assert np.array_equal(frame.pixels, light_on_the_sensor(config, frame))


HANGING = """
import sys
from beltgrade_edge.cameras import picamera
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_hil.fakes.world import World
from tests.drivers import pi_camera
import os, pytest, types

sys.path.append(str(pi_camera.PI_LIBRARIES))
hardware = pi_camera.plug_in(World({"folder": sys.argv[1]}), pytest.MonkeyPatch())
hardware.frames = lambda *_: ()
pi_camera.optics.Exposer = lambda *_, **__: None
for call, step in (("configure", 0), ("start", 1), ("stop", 2)):
    if child := os.fork():  # to pay for the imports once
        print(call, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    hardware.faults[call] = "hang"
    camera = picamera.PiCamera(CameraConfig(source="picamera2"))
    for number, act in enumerate((camera.open, lambda: camera.start(None), camera.close)):
        picamera.HANG_S = 0.7 if number == step else 60
        act()
    os._exit(0)
"""


def test_a_hang_that_holds_the_gil_ends_the_process_with_one_line(tmp_path):
    command = ["timeout", "--signal=KILL", "100", sys.executable, "-c", HANGING, tmp_path]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    killed = [f"{call} {-signal.SIGKILL}" for call in ("configure", "start", "stop")]
    assert done.stdout.splitlines() == killed, done.stderr
    line = "beltgrade: the camera's driver is stuck; check its cable, or reboot\n"
    assert done.stderr == 3 * line

import numpy as np
import pytest
import tomlkit

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.gige.camera import decoded
from beltgrade_edge.cameras.gige.settings import COLOUR_FORMATS, MOSAIC_FORMATS
from beltgrade_edge.commissioning import gige, motion
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.schema import calibrated, read_config
from beltgrade_edge.config.view import View

AREA = {"source": "gige", "address": "127.0.0.1", "size_px": [2048, 128], "mm_per_px": 0.1}
LINE = AREA | {"line_scan": True, "exposure_us": 100}
ENCODER = {"pins": {"driver": "simulated", "encoder": 5}, "belt": {"encoder_mm_per_pulse": 0.5}}


def read(folder, camera, tables=ENCODER):
    camera = {key: value for key, value in camera.items() if value is not None}
    (folder / "board.toml").write_text(tomlkit.dumps({"camera": camera} | tables))
    return read_config(folder / "board.toml")[0]


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        (AREA | {"address": None}, "needs an address"),
        (AREA | {"address": "camera.local"}, "no IPv4 address"),
        (AREA | {"address": "255.255.255.255"}, "not the address of one device"),
        (AREA | {"address": "224.0.0.1"}, "not the address of one device"),
        (AREA | {"source": "picamera2"}, 'address is only for source = "gige"'),
        (AREA | {"bit_depth": 12}, "takes no colour_gains or bit_depth"),
        (AREA | {"features": ["Gain 3"]}, "is no feature"),
        (AREA | {"trigger": "Line1"}, "as trigger_mm"),
        (AREA | {"trigger_mm": 10}, "needs the encoder's input"),
        (AREA | {"trigger": "Line1", "trigger_mm": 14}, "trigger more often"),
        (LINE | {"fps": 30}, "remove fps"),
        (LINE | {"mm_per_px": None}, "needs mm_per_px"),
        (LINE | {"size_px": [8192, 10**6]}, "use fewer lines"),
        (LINE | {"travel": "up"}, "takes no travel"),
        (LINE | {"roi_px": [0, 8, 2000, 100]}, "must keep every row"),
        (LINE | {"trigger": "Line1", "trigger_mm": 0.2}, "from 1/16 to 1.5 times"),
        (LINE | {"exposure_us": 300}, "longer than a line; shorten it to under 200"),
    ],
)
def test_a_config_that_cannot_work_says_why(tmp_path, camera, message):
    with pytest.raises(BeltgradeError, match=message):
        config = read(tmp_path, camera)
        View.of(config, (128, 2048), config.camera.fps)


def test_a_camera_that_follows_the_belt_needs_a_sensor_on_it(tmp_path):
    with pytest.raises(BeltgradeError, match="cannot see that the belt stands"):
        read(tmp_path, LINE, {})
    with pytest.raises(BeltgradeError, match="needs the encoder on the board too"):
        read(tmp_path, LINE | {"trigger": "Line1"}, {"pins": {"belt_running": 6}})


def test_rates_follow_the_calibrated_speed(tmp_path):
    config = read(tmp_path, LINE, {"pins": {"belt_running": 6}})
    assert (config.camera.fps, config.camera.exposures_per_s) == pytest.approx((39.0625, 5000))
    assert calibrated(config, Calibration(speed_mm_s=1000)).camera.fps == pytest.approx(78.125)
    assert motion.measure_travel(config, known_mm_s=400) == (4000, None)
    with pytest.raises(BeltgradeError, match="give it with --known-mm-s"):
        motion.measure_travel(config)


@pytest.mark.parametrize("name", COLOUR_FORMATS | MOSAIC_FORMATS)
def test_every_colour_format_comes_out_red_first(name):
    level = {"R": 200, "G": 100, "B": 30}
    if name in COLOUR_FORMATS:
        cell = [[level[colour] for colour in name[:3]]]
    else:  # the name gives the first two pixels of the first row
        below = {"RG": "GB", "BG": "GR", "GR": "BG", "GB": "RG"}[name[5:7]]
        cell = [[level[colour] for colour in row] for row in (name[5:7], below)]
    rows = np.tile(np.array(cell, np.uint8), (16, 16))
    assert (decoded(rows, (COLOUR_FORMATS | MOSAIC_FORMATS)[name]) == (200, 100, 30)).all()


def test_the_doctor_asks_for_room_for_packets(tmp_path):
    for limit, level in (("212992\n", "warning"), ("4194304\n", "ok")):
        (tmp_path / "rmem_max").write_text(limit)
        assert gige.receive_buffer(tmp_path / "rmem_max").level == level

"""A Pi camera's tone curve changes only on request, and never under a model made for the other."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from beltgrade import load
from beltgrade.errors import BeltgradeError
from beltgrade.model.file import model_bytes
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Model
from beltgrade_edge.cameras.correction import Correction
from beltgrade_edge.commands.calibrate import calibrate
from beltgrade_edge.commands.capture import capture
from beltgrade_edge.commissioning.camera import take
from beltgrade_edge.commissioning.checkup import examine
from beltgrade_edge.config.calibration import Calibration, pack_image
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import read_config
from beltgrade_edge.config.view import View
from beltgrade_edge.vision.image_health import BASELINE_TILES, LaneWatch, image_stats
from tests.drivers.pi_camera import plug_in
from tests.edge.helpers import world_of, write_config

pytestmark = pytest.mark.filterwarnings("ignore:setDaemon")

TESTS = Path(__file__).parents[1]
OLD_MODEL = TESTS / "released/0.2.0/models/grey.model"
OLD_CALIBRATION = TESTS / "edge/stored/board.state/calibration.json"


@pytest.fixture
def path(tmp_path):
    camera = {"source": "picamera2", "size_px": [128, 64], "fps": 60}
    (tmp_path / "board.state").mkdir()
    return write_config(tmp_path, camera=camera, belt={"speed_mm_s": 500})


def run(*words):
    return CliRunner().invoke(calibrate, [*map(str, words)], catch_exceptions=False).output


def model_with(correction, **changes):
    old = load(OLD_MODEL)
    changes["geometry"] = Geometry(correction=correction)
    return Model(old.header.model_copy(update=changes), old.classifier)


def check(path, model):
    config, calibration = read_config(path)
    View(config, (64, 128), 60, 12.8).check_model(model, calibration)


def test_a_lamp_that_loses_a_third_raises_the_alarm(path, monkeypatch):
    config, _ = read_config(path)
    world = plug_in(world_of(config), monkeypatch).world
    watch, time_ns = LaneWatch(None, None), 0
    for brightness, alarms in ((1, set()), (0.67, {"lighting"})):
        world.change(brightness=brightness)
        for frame in take(config, BASELINE_TILES // 2) * 2:
            watch.follow(image_stats(frame.pixels), None, time_ns := time_ns + 10**8)
        assert watch.alarms == alarms


def test_flat_field_correction_evens_out_product_that_is_darker_than_the_card(
    tmp_path, monkeypatch
):
    simulator = {"card_mm": 1000, "belt": {"falloff": 0.5}}
    camera = {"source": "picamera2"}
    config, _ = read_config(write_config(tmp_path, camera=camera, simulator=simulator))
    world = plug_in(world_of(config), monkeypatch).world
    card, product = (take(config, 1, exposure_us=us)[0].pixels for us in (200, 50))
    world.change(brightness=0)
    dark = take(config, 1)[0].pixels
    calibration = Calibration(dark_png=pack_image(dark), flat_png=pack_image(card))
    columns = Correction(calibration, card.shape)(product).mean(axis=0)
    assert columns[:8].mean() / columns[124:132].mean() == pytest.approx(1, abs=0.02)


def test_a_board_that_was_calibrated_before_keeps_its_curve_until_it_is_told(path):
    shutil.copy(OLD_CALIBRATION, path.with_suffix(".state"))
    old, new = model_with("flat-field"), model_with("linear")
    assert not read_config(path)[0].camera.linear
    check(path, old)
    with pytest.raises(BeltgradeError, match="calibrate tone CONFIG linear"):
        check(path, new)
    diagnoses = examine(path)
    assert [next(diagnoses)[:2] for _ in range(2)] == [("config", "ok"), ("tone", "warning")]

    assert "already" in run("tone", path, "stock") and read_config(path)[1].flat_png
    run("tone", path, "linear")
    config, calibration = read_config(path)
    assert config.camera.linear and calibration.distance_mm == {17: 251.5}
    assert not (calibration.flat_png or calibration.dark_png or calibration.empty_belt)
    check(path, new)
    with pytest.raises(BeltgradeError, match="calibrate tone CONFIG stock"):
        check(path, old)


@pytest.mark.parametrize("correction", ["none", None])
def test_a_linear_board_refuses_an_old_model_until_it_is_given_the_old_curve(path, correction):
    saved_again = path.with_name("rice.model")
    saved_again.write_bytes(model_bytes(model_with(correction)))
    with pytest.raises(BeltgradeError, match="stock tone curve"):
        check(path, load(saved_again))
    check(path, model_with(None, origin_format=2))
    run("tone", path, "stock")
    check(path, load(saved_again))


def test_baselines_seen_through_one_curve_are_dropped_with_it(path):
    def controls():
        config, calibration = read_config(path)
        return Controls(config, View(config, (64, 128), 60, 12.8), calibration, None)

    before = controls()
    stats = image_stats(np.eye(64, dtype=np.uint8))
    before._remember(baselines={"default": (stats,)})
    before.set_lot("saves them")
    assert controls().setup.baselines == (stats,)
    run("tone", path, "stock")
    assert controls().setup.baselines == (None,)


def test_a_new_board_stays_linear_when_calibrated_and_its_photos_say_so(path, monkeypatch):
    plug_in(world_of(read_config(path)[0]), monkeypatch)
    run("exposure", path)
    new, old = path.with_name("new"), path.with_name("old")
    capture(path, new, "good", count=1, moving=True)
    assert Geometry.of_folder(new).correction == "linear"
    old.mkdir()
    (old / "geometry.json").write_text(
        (new / "geometry.json").read_text().replace("linear", "none")
    )
    with pytest.raises(BeltgradeError, match="tone or correction; use a new folder"):
        capture(path, old, "good", count=1, moving=True)

"""The first release's config, and the state folder that it wrote. Never edit those files."""

import shutil
from pathlib import Path

import numpy as np

from beltgrade.model.file import model_bytes
from beltgrade.training import train_frames
from beltgrade_edge.cameras.correction import Correction
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import read_config
from beltgrade_edge.config.view import View
from tests.edge.helpers import obvious_belt


def test_an_upgraded_board_comes_back_as_it_was(tmp_path):
    shutil.copytree(Path(__file__).with_name("stored"), tmp_path, dirs_exist_ok=True)
    model = train_frames(*obvious_belt(width_px=64, height_px=64).labelled(8))
    (tmp_path / "rice.model").write_bytes(model_bytes(model))
    config, calibration = read_config(tmp_path / "board.toml")
    assert [(n.pin, n.distance_mm) for n in config.nozzles] == [(17, 251.5), (27, 250)]
    camera = config.camera
    assert (camera.exposure_us, camera.gain, camera.mm_per_px) == (120, 2, 0.21)
    assert (config.belt.speed_mm_s, calibration.empty_belt.highlight) == (1180, 36)
    card = (np.linspace(104, 204, 128) * np.ones((64, 1))).astype(np.uint8)
    assert np.unique(Correction(calibration, card.shape)(card)).tolist() == [150]

    setup = Controls(config, View.of(config, card.shape, 120), calibration, None).setup
    settings = setup.settings
    assert (settings.recipe, settings.lot, settings.sensitivity) == ("rice", "Los 7 süd", 0.7)
    assert settings.armed
    # They are kept only while the calibration's fingerprint is the same.
    assert [stats and stats.brightness for stats in setup.baselines] == [140, None]

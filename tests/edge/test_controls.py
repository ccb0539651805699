import errno
from types import SimpleNamespace

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.model.file import parse_model
from beltgrade_edge.config import controls as controls_module
from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import read_config
from beltgrade_edge.config.view import View
from tests.edge.helpers import trained_model_bytes, write_board

RECIPES = {"long": {"model": "rice.model"}, "short": {"model": "rice.model", "sensitivity": 0.7}}


def start(folder, shape=(128, 256), **tables):
    config, calibration = read_config(write_board(folder, **tables))
    config.state_dir.mkdir(exist_ok=True)
    return Controls(config, View.of(config, shape, 40), calibration, pulse=None)


def test_settings_survive_a_restart_until_the_config_overrules_them(tmp_path):
    controls = start(tmp_path, recipes=RECIPES)
    controls.select_recipe("short")
    controls.set_sensitivity(0.2)
    controls.set_lot("Lot 7/ä")
    again = start(tmp_path, recipes=RECIPES)
    assert again.settings == controls.settings and again.model.sensitivity == 0.2
    again.select_recipe("long")
    assert again.settings.sensitivity == 0.5
    again.select_recipe("short")
    edited = RECIPES | {"short": {"model": "rice.model", "sensitivity": 0.9}}
    assert start(tmp_path, recipes=edited).settings.sensitivity == 0.9


@pytest.mark.parametrize("wiring", [{"nozzles": [{"pin": 15}]}, {"pins": {"ready": 15}}])
def test_a_board_that_was_armed_with_gpio_15_starts_disarmed_and_stays_so(tmp_path, wiring):
    start(tmp_path).arm(True)
    controls = start(tmp_path, **wiring)
    with pytest.raises(BeltgradeError, match="pin 15 is high while a Pi boots; wire it"):
        controls.arm(True)
    assert not controls.settings.armed
    assert not start(tmp_path).settings.armed  # nor does it fire as soon as it is rewired


def test_a_full_disk_cannot_keep_a_board_armed(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    controls = start(tmp_path)
    controls.arm(True)
    with monkeypatch.context() as patch:
        patch.setattr(controls_module, "write_atomically", full)
        controls.set_lot("7")
        controls.arm(False)
    assert controls.unsaved and controls.settings.lot == "7"
    assert not start(tmp_path).settings.armed
    controls.set_lot("8")
    assert not controls.unsaved


def test_damaged_settings_do_not_keep_a_board_from_starting(tmp_path):
    start(tmp_path, recipes=RECIPES).arm(True)
    (tmp_path / "board.state/settings.json").write_text('{"recipe": "sho')
    # It no longer knows which product it is on, so it must not fire.
    assert not start(tmp_path, recipes=RECIPES).settings.armed


def test_an_installed_model_goes_live_and_can_be_taken_back(tmp_path):
    controls, model = start(tmp_path), parse_model(trained_model_bytes())
    own_id = controls.settings.model
    controls.install("default", model, "a" * 64)
    assert controls.settings.model == "a" * 64
    controls.install("default", None, None)
    assert controls.settings.model == own_id


def test_a_fleet_board_comes_back_on_the_recipe_that_it_was_sent_or_without_a_model(tmp_path):
    fleet = {"broker": "mqtt://127.0.0.1", "board": "belt-1", "signing_key_file": "key.pub"}
    controls, model = start(tmp_path, fleet=fleet), parse_model(trained_model_bytes())
    controls.install("other", model, "b" * 64)
    controls.select_recipe("other")
    controls.arm(True)
    again = start(tmp_path, fleet=fleet)
    again.install("other", model, "b" * 64)
    again.check_recipe()
    assert again.settings == controls.settings and again.settings.armed

    without = start(tmp_path, fleet=fleet)
    without.check_recipe()
    assert (without.settings.recipe, without.model) == ("other", None)
    assert not without.settings.collecting and without.recipe_names == ["default"]


def test_a_lost_model_is_not_replaced_by_the_configs_until_somebody_says_so(tmp_path):
    fleet = {"broker": "mqtt://127.0.0.1", "board": "belt-1", "signing_key_file": "key.pub"}
    start(tmp_path, fleet=fleet).install("default", parse_model(trained_model_bytes()), "b" * 64)
    again = start(tmp_path, fleet=fleet)
    assert again.model is None and not again.settings.collecting
    again.install("default", None, None)
    assert start(tmp_path, fleet=fleet).model is not None
    again.install("new", None, None)
    again.select_recipe("new")
    assert again.settings.collecting


def test_a_board_whose_recipe_has_left_the_config_starts_disarmed(tmp_path):
    controls = start(tmp_path, recipes=RECIPES)
    controls.select_recipe("short")
    controls.arm(True)
    assert not start(tmp_path, recipes={"long": RECIPES["long"]}).settings.armed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda controls: controls.select_recipe("tall"), "no recipe 'tall'; use long, short"),
        (lambda controls: controls.set_sensitivity(float("nan")), "from 0 to 1"),
        (lambda controls: controls.set_lot("a\nb"), "one line"),
    ],
)
def test_a_refused_change_changes_nothing(tmp_path, change, message):
    controls = start(tmp_path, recipes=RECIPES)
    before = controls.settings
    with pytest.raises(BeltgradeError, match=message):
        change(controls)
    assert controls.settings == before


def test_a_model_for_another_tile_size_or_class_is_refused(tmp_path):
    with pytest.raises(
        BeltgradeError, match="trained on 256x128 images, and a lane here is 512x128"
    ):
        start(tmp_path, shape=(128, 512))
    with pytest.raises(BeltgradeError, match="stones"):
        start(tmp_path, reject="stones")
    with pytest.raises(BeltgradeError, match="no class 'husk'"):
        start(tmp_path, nozzles=[{"pin": 17, "classes": "husk"}])


def test_a_late_save_brings_back_no_older_baseline(tmp_path, monkeypatch):
    controls, saves = start(tmp_path), []

    def held_thread(target, **_):
        return SimpleNamespace(start=lambda: saves.append(target))

    monkeypatch.setattr(controls_module.threading, "Thread", held_thread)
    seen = (ImageStats(brightness=90, contrast=40, sharpness=1),)
    controls.keep_baselines(controls.setup, (None,), seen)
    controls.keep_baselines(controls.setup, seen, seen)
    while saves:
        saves.pop()()
    assert controls.setup.baselines == start(tmp_path).setup.baselines == seen

    controls.keep_baselines(controls.setup, seen, seen)
    controls.reset_baseline()
    saves.pop()()
    assert controls.setup.baselines == start(tmp_path).setup.baselines == (None,)

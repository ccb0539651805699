import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.calibration import Calibration, read_calibration, write_calibration
from beltgrade_edge.config.schema import overruled, read_config, read_uncalibrated
from beltgrade_edge.config.view import View
from beltgrade_edge.nozzle.wiring import nozzle_for
from tests.edge.helpers import make_config

SMALLEST = 'model = "rice.model"\n[camera]\nsource = "folder"\npath = "photos"\n'


def read(tmp_path, text):
    path = tmp_path / "belt.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(path)[0]


def test_paths_start_at_the_configs_folder(tmp_path):
    config = read(tmp_path, SMALLEST)
    assert config.all_recipes["default"].model == tmp_path / "rice.model"
    assert (config.camera.path, config.state_dir) == (tmp_path / "photos", tmp_path / "belt.state")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALLEST.replace("\n", "\r\n"),
        SMALLEST.replace('"folder"', '"Folder "'),
        SMALLEST + "[nozzles]\npin = 17\n",
        "version = 1\n" + SMALLEST,
    ],
)
def test_other_ways_to_type_it_mean_the_same(tmp_path, text):
    assert read(tmp_path, text).model_dump() == read(tmp_path, SMALLEST).model_dump()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALLEST + "[belt]\nspeed = 3", "belt: unknown key 'speed'; did you mean 'speed_mm_s'"),
        (SMALLEST + "[[nozles]]\npin = 17", "unknown key 'nozles'; did you mean 'nozzles'"),
        (SMALLEST + 'reject = "bad"', "move it above the first"),
        (SMALLEST + "speed_mm_s = 3", r"move it under \[belt\]"),
        (SMALLEST + "[pins]\nready = 17", "pin 17 is both nozzles.0 and pins.ready"),
        (SMALLEST + "[[nozzles]]\npin = 4", "pin 4 is high while a Pi boots"),
        (SMALLEST + "[[nozzles]]\npin = 40", "nozzles.0.pin: .*GPIO number"),
        (SMALLEST + "[[nozzles]]\npin = 17\nlane = 1", "lanes count from 0"),
        (SMALLEST + "[belt]\nlanes = 2", "lane 1 has no nozzle"),
        (SMALLEST + "[belt]\nspeed_mm_s = nan", "belt.speed_mm_s"),
        (SMALLEST + "[pins]\nencoder = 16", "needs both"),
        (SMALLEST + '[recipes.a]\nmodel = "a"', "move 'model' into"),
        ('recipe = "b"\n[recipes.a]\n[camera]\nsource = "picamera2"', "'b' is not among a"),
        ('[camera]\nsource = "video"', "needs a path"),
        ('state_dir = "~.state/a"\n' + SMALLEST, "no home folder '~.state'"),
        ('state_dir = "a\\u0000"\n' + SMALLEST, "null character"),
        (SMALLEST.replace('"folder"', '"usb"'), "no source 'usb'; use one of picamera2, v4l2"),
        ('model = "a"', r"add a \[camera\] table"),
        ("version = 2\nnovelty = 1", "version 2.*upgrade"),
        ('version = 1\nmodel =\xa0"a"', r"not valid TOML.*line 2.*model =\\xa0"),
        (SMALLEST.encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * 2_000_000, "over 1 MB", id="huge"),
    ],
)
def test_a_mistake_is_refused_in_one_line_with_its_cure(tmp_path, text, message):
    with pytest.raises(BeltgradeError, match=message) as caught:
        read(tmp_path, text)
    assert "\n" not in str(caught.value)


def test_calibration_stays_with_the_board_and_wins(tmp_path):
    state_dir = read(tmp_path, SMALLEST).state_dir
    write_calibration(state_dir, Calibration(speed_mm_s=812, distance_mm={17: 333}, gain=2))
    config = read(tmp_path, SMALLEST + "[belt]\nspeed_mm_s = 800")
    assert (config.belt.speed_mm_s, config.nozzles[0].distance_mm, config.camera.gain) == (
        812,
        333,
        2,
    )
    assert View.of(config, (128, 256), 30).deadline_ms > 0  # real pins, and nothing is a guess


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ('{"version": 9}', "version 9")])
def test_a_bad_calibration_file_is_refused(tmp_path, text, message):
    (tmp_path / "calibration.json").write_text(text)
    with pytest.raises(BeltgradeError, match=message):
        read_calibration(tmp_path)


def test_the_deadline_is_the_leading_edges_travel_less_the_valves_lead(tmp_path):
    nozzles = [{"pin": 17, "distance_mm": 200, "lead_ms": 10}, {"pin": 18, "distance_mm": 900}]
    config = make_config(tmp_path, nozzles=nozzles, ejection={"margin_mm": 2})
    assert View.of(config, (128, 256), 40).deadline_ms == pytest.approx(200 - 12.8 - 2 - 10)


def test_the_cure_for_an_impossible_deadline_works(tmp_path):
    def view(distance_mm):
        config = make_config(tmp_path, nozzles=[{"pin": 17, "distance_mm": distance_mm}])
        return View.of(config, (128, 256), 40)

    with pytest.raises(BeltgradeError, match="move the nearest nozzle 28 mm further"):
        view(40)
    assert view(40 + 28).deadline_ms == pytest.approx(55.2)


@pytest.mark.parametrize(
    ("tables", "shape", "fps", "message"),
    [
        ({}, (128, 256), 30, "raise camera.fps to 40 or lower belt.speed_mm_s to 768"),
        ({}, (128, 20), 40, "20x128 pixels"),
        ({"camera": {"exposure_us": 30_000}}, (128, 256), 40, "longer than a frame"),
        ({"pins": {"driver": "gpio"}}, (128, 256), 40, "each nozzle's distance_mm"),
    ],
)
def test_a_geometry_that_cannot_work_is_refused(tmp_path, tables, shape, fps, message):
    with pytest.raises(BeltgradeError, match=message):
        View.of(make_config(tmp_path, **tables), shape, fps)


def test_classes_go_to_the_nozzle_that_names_them(tmp_path):
    nozzles = [{"pin": 17, "classes": "stone"}, {"pin": 18}, {"pin": 19, "lane": 1, "classes": "x"}]
    config = make_config(tmp_path, nozzles=nozzles, belt={"lanes": 2})
    assert [nozzle_for(config, 0, label) for label in ("stone", "husk", None)] == [0, 1, 1]
    assert nozzle_for(config, 1, "stone") == 2


def test_typed_values_that_a_calibration_replaces_are_named(tmp_path):
    measured = Calibration(speed_mm_s=640, mm_per_px=0.2, gain=2, distance_mm={17: 183.5})
    write_calibration(tmp_path / "board.state", measured)
    config = make_config(tmp_path, nozzles=[{"pin": 17, "distance_mm": 200}])
    assert overruled(read_uncalibrated(tmp_path / "board.toml"), config) == [
        "belt.speed_mm_s = 640 (not 1000)",
        "nozzles.0.distance_mm = 183.5 (not 200)",
    ]

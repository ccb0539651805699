import re
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.correction import Correction
from beltgrade_edge.commands import calibrate
from beltgrade_edge.commissioning.camera import take
from beltgrade_edge.commissioning.motion import CardWatch, shift_px
from beltgrade_edge.config.locking import sole_use
from beltgrade_edge.config.schema import read_config
from beltgrade_hil.simulator.belt import Belt, BeltSpec, Lighting

BARE = {"products": {"good": {"weight": 1, "depth": 0}}}
CAP, CARD = {"brightness": 0}, {"brightness": 1, "card_mm": 1000}


def test_focus_falls_with_blur_and_not_with_the_light(board, capsys):
    def best(**conditions):
        calibrate.focus(board(simulator=conditions | {"speed_mm_s": 0}).path, seconds=0.2)
        return float(re.search(r"sharpness +([\d.]+) #", capsys.readouterr().out)[1])

    sharp, dim, soft, softer = best(), best(brightness=0.6), best(blur_px=1.5), best(blur_px=3)
    assert dim == pytest.approx(sharp, rel=0.1)
    assert sharp > 1.15 * soft > 1.15**2 * softer


@pytest.mark.parametrize(("brightness", "gained"), [(4, False), (0.2, True)])
def test_exposure_fills_the_range_without_blur(board, brightness, gained):
    board = board(simulator={"brightness": brightness})
    calibrate.exposure(board.path)
    config, _ = read_config(board.path)
    assert config.camera.exposure_us * 500e-6 <= 0.2
    assert (config.camera.gain > 1) == gained
    assert 200 < np.percentile([frame.pixels for frame in take(config, 4)], 99.9) < 245


@pytest.mark.parametrize(("brightness", "cure"), [(0.01, "add light"), (40, "dim the lamp")])
def test_hopeless_light_is_named_and_nothing_is_saved(board, brightness, cure):
    board = board(simulator={"brightness": brightness})
    with pytest.raises(BeltgradeError, match=cure):
        calibrate.exposure(board.path)
    assert board.calibration.exposure_us is None


def answer(monkeypatch, board, *steps):
    """An engineer who does one thing before each press of Enter."""
    steps = iter(steps)

    class Keyboard:
        def readline(self):
            board.world.change(**next(steps))
            return "\n"

    monkeypatch.setattr(sys, "stdin", Keyboard())


def test_flat_field_evens_out_the_light_though_the_card_would_clip(board, monkeypatch):
    board = board(camera={"exposure_us": 280, "fps": 200}, simulator={"belt": {"falloff": 0.5}})
    answer(monkeypatch, board, CAP, CARD)
    calibrate.flat(board.path)
    board.world.change(brightness=0.5)
    raw = take(board.config, 1)[0].pixels
    columns = Correction(board.calibration, raw.shape)(raw).mean(axis=0)
    assert raw.mean(axis=0).min() / raw.mean(axis=0).max() < 0.6
    assert columns.min() / columns.max() > 0.96


@pytest.mark.parametrize(
    ("steps", "cure"),
    [
        ([{}], "cover the lens"),
        ([CAP, {}], "uncover the lens"),
        ([CAP, {"brightness": 1}], "plain card"),
    ],
)
def test_a_wrong_flat_field_is_refused(board, monkeypatch, steps, cure):
    board = board(camera={"fps": 200}, simulator={"speed_mm_s": 0})
    answer(monkeypatch, board, *steps)
    with pytest.raises(BeltgradeError, match=cure):
        calibrate.flat(board.path)
    assert board.calibration.correction == "none"


def test_the_empty_belt_is_learnt_but_never_from_product(board):
    with pytest.raises(BeltgradeError, match="run the belt empty"):
        calibrate.empty(board().path, seconds=0.1)
    bare = board(simulator={"belt": BARE})
    calibrate.empty(bare.path, seconds=0.1)
    assert bare.calibration.empty_belt.brightness == pytest.approx(41, abs=2)


@given(st.floats(-70, 70), st.integers(0, 1000))
def test_a_shift_is_found_to_a_fraction_of_a_pixel(shift, seed):
    belt = Belt(BeltSpec(width_px=256, height_px=256, seed=seed)).frame(0)
    moved = ndimage.shift(belt.astype(float), (shift, 0)).clip(0, 255).astype(np.uint8)
    assert shift_px(belt[80:176], moved[80:176]) == pytest.approx(shift, abs=0.15)


def test_speed_comes_from_the_pictures_behind_abutting_strips(board):
    board = board(camera={"strip_px": 48}, simulator={"speed_mm_s": 437})
    calibrate.speed(board.path)
    assert read_config(board.path)[0].belt.speed_mm_s == pytest.approx(437, rel=0.003)


def test_a_tachometer_or_an_encoder_gives_the_scale(board):
    wrong_scale = {"mm_per_px": 0.5}
    measured = board(camera=wrong_scale, simulator={"speed_mm_s": 300})
    calibrate.speed(measured.path, known_mm_s=300)
    assert measured.calibration.mm_per_px == pytest.approx(0.2, rel=0.005)
    (measured.config.state_dir / "calibration.json").unlink()

    encoded = board(
        camera=wrong_scale,
        pins={"encoder": 25},
        belt={"encoder_mm_per_pulse": 1},
        simulator={"speed_mm_s": 300},
    )
    calibrate.speed(encoded.path)
    assert encoded.calibration.mm_per_px == pytest.approx(0.2, rel=0.01)
    assert encoded.calibration.speed_mm_s is None, "with an encoder that key is the top speed"


@pytest.mark.parametrize(
    ("changes", "cure"),
    [
        ({"simulator": {"speed_mm_s": 0}}, "start the belt"),
        ({"camera": {"travel": "up"}}, 'camera.travel = "down"'),
        ({"simulator": {"speed_mm_s": 1000}}, "raise camera.fps"),
        ({"simulator": {"belt": BARE}}, "put product on the belt"),
    ],
)
def test_a_speed_that_cannot_be_seen_is_not_guessed(board, changes, cure):
    with pytest.raises(BeltgradeError, match=cure):
        calibrate.speed(board(**changes).path)


def test_each_nozzle_gets_one_pulse_unless_the_guard_is_open(board):
    board = board(nozzles=[{"pin": 17}, {"pin": 18, "classes": ["stone"]}], pins={"enable": 26})
    calibrate.pulse(board.path, ms=30)
    first, second = (board.world.wire(pin).edges() for pin in (17, 18))
    assert [edge.high for edge in first + second] == [True, False] * 2
    assert first[1].time_ns < second[0].time_ns

    board.world.change(enable=False)
    with pytest.raises(BeltgradeError, match="guard is open"):
        calibrate.pulse(board.path)
    with pytest.raises(BeltgradeError, match="no nozzle 2"):
        calibrate.pulse(board.path, nozzles=[0, 2])
    assert board.world.wire(17).count == 2


@given(st.floats(4, 19.2), st.floats(3, 60), st.floats(30, 50), st.booleans())
def test_a_card_edge_is_found_once_wherever_it_falls(step_mm, card_mm, start_mm, leading):
    belt = Belt(BeltSpec(width_px=64, height_px=96, **BARE))
    watch, lighting = CardWatch(41, 0.2, leading), Lighting(card_mm=(start_mm, start_mm + card_mm))
    found = [
        edge_mm
        for middle_mm in np.arange(0, 140, step_mm)
        for edge_mm in watch.edges_mm(belt.frame(middle_mm - 9.6, lighting), middle_mm)
    ]
    assert found == [pytest.approx(start_mm + card_mm * (not leading), abs=0.6)]


@pytest.mark.parametrize("active_low", [[], ["marker"]])
def test_the_delay_is_measured_from_a_card(board, active_low):
    world = {"belt": BARE, "card_mm": 30, "card_every_mm": 300, "marker_distance_mm": 183}
    board = board(pins={"marker": 21, "active_low": active_low}, simulator=world)
    calibrate.delay(board.path, passes=2)
    assert read_config(board.path)[0].nozzles[0].distance_mm == pytest.approx(183, abs=1)


def test_a_delay_that_cannot_be_measured_says_why(board):
    with pytest.raises(BeltgradeError, match=r"pins\.marker"):
        calibrate.delay(board().path)
    with pytest.raises(BeltgradeError, match="the picture shows product"):
        calibrate.delay(board(pins={"marker": 21}).path, wait_s=1)
    with pytest.raises(BeltgradeError, match="run the belt empty"):
        sparse = {"products": {"good": {"weight": 1, "depth": 0.02}}}
        calibrate.delay(board(pins={"marker": 21}, simulator={"belt": sparse}).path)
    with pytest.raises(BeltgradeError, match="the camera saw no card"):
        calibrate.delay(board(pins={"marker": 21}, simulator={"belt": BARE}).path, wait_s=0.1)


@pytest.mark.parametrize(
    ("lanes", "second"), [(2, {"lane": 1, "distance_mm": 400}), (1, {"classes": ["stone"]})]
)
def test_one_delay_is_not_given_to_nozzles_in_different_places(board, lanes, second):
    nozzles = [{"pin": 17}, {"pin": 18} | second]
    with pytest.raises(BeltgradeError, match="say with --nozzle"):
        calibrate.delay(board(belt={"lanes": lanes}, nozzles=nozzles, pins={"marker": 21}).path)


def test_a_running_board_is_left_alone(board, cli):
    board = board()
    with sole_use(board.config.state_dir):
        result = cli("calibrate", "pulse", board.path, check=False)
    assert result.returncode == 1
    assert re.fullmatch("beltgrade: a board is already running.*\n", result.stderr)
    assert board.world.wire(17).count == 0

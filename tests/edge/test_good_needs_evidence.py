"""Nothing passes as good, or as empty, unless it was seen to be so. The belt moves 1 mm a ms."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageFilter

from beltgrade.model.grading import Model
from beltgrade_edge.config.calibration import Calibration, write_calibration
from beltgrade_edge.health.modbus import registers
from beltgrade_edge.vision.image_health import image_stats
from beltgrade_edge.vision.motion import has_moved
from tests.edge.helpers import obvious_belt, parts_board, wait_for_baselines_saved
from tests.edge.test_inspector import (  # noqa: F401
    READY,
    board,
    length_mm,
    only_good,
    stretch,
    uninspected,
)

# ruff: noqa: F811


def as_format_1(bench):
    """A model as release 0.2.0 trained it, which knows neither the light nor the bare belt."""
    model = bench.controls.model
    header = model.header.model_copy(update={"lighting": None, "bare_belt": None})
    bench.controls.install("default", Model(header, model.classifier), "a" * 64)


def between(bench, start_mm, end_mm):
    found = [v for v in bench.verdicts if start_mm <= v.start_mm and v.end_mm <= end_mm]
    assert found
    return found


def test_unfamiliar_product_goes_to_the_general_nozzle_and_a_run_stops_the_feed(board, monkeypatch):
    nozzles = [{"pin": 18, "classes": "reject"}, {"pin": 17}]
    b = board(obvious_belt(stretches=only_good(stretch(1000, 1450, "reject"))), nozzles=nozzles)
    inspect = Model.inspect
    monkeypatch.setattr(
        Model, "inspect", lambda *args: replace(inspect(*args), unfamiliar=1020 < b.ms < 1450)
    )
    b.play_to(1200)
    assert b.high(READY)
    b.play_to(1450)
    assert "unfamiliar_run" in b.alarms() and not b.high(READY)
    assert b.frames[-1].tiles[0].problem == "unfamiliar", "so it is still offered for labelling"
    b.play_to(3000)
    assert b.high(READY)
    strange = [v for v in b.verdicts if v.unfamiliar]
    assert {(v.reason, v.nozzle, v.action) for v in strange} == {("unfamiliar", 1, "fired")}
    health = b.reports[-1]
    assert registers(health, 0)[46:50] == [0, len(strange), 0, round(length_mm(strange))]
    assert b.inspector.monitor.labels["reject"] <= 2


def test_a_run_of_strange_parts_stops_the_feed_until_the_belt_is_clear(tmp_path):
    b, picture = parts_board(tmp_path, pins={"ready": READY}, ejection={"max_uninspected_mm": 60})
    b.picture = lambda mm: picture(("bar" if mm > 100 else "good", (mm % 100 - 30) / 0.2))
    b.play_to(250)
    assert b.high(READY)
    b.play_to(700)
    assert "unfamiliar_run" in b.alarms() and not b.high(READY)
    b.picture = lambda mm: picture()
    b.play_to(3800)
    assert b.high(READY)
    assert [v.action for v in b.verdicts if v.unfamiliar and not v.cut_off] == ["fired"] * 6


@pytest.mark.parametrize(
    ("change", "reason"), [({"blur_px": 4}, "focus"), ({"brightness": 0.5}, "lighting")]
)
def test_a_spoilt_picture_is_not_good_even_if_the_model_says_so(board, monkeypatch, change, reason):
    b, inspect = board(), Model.inspect
    sure = {"unfamiliar": False, "probabilities": (1.0, 0.0)}
    monkeypatch.setattr(Model, "inspect", lambda *args: replace(inspect(*args), **sure))
    b.play_to(2010)
    b.picture = partial(b.photograph, **change)
    b.play_to(3510)
    assert {v.reason for v in between(b, 2030, 3500)} == {reason} and not b.high(READY)
    b.picture = b.photograph
    b.play_to(4500)
    assert b.high(READY) and not any(v.reject for v in between(b, 3530, 4500))


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("brightness", [0.8, 1.2])
def test_a_fifth_more_or_less_light_costs_nothing(board, brightness, old):
    b = board(obvious_belt(stretches=only_good(stretch(2000, 2500, "empty"))))
    if old:
        as_format_1(b)
    b.play_to(1010)
    b.picture = partial(b.photograph, brightness=brightness)
    b.play_to(2800)
    assert {(v.label, v.reject) for v in between(b, 0, 1970)} == {("good", False)}
    assert {v.judgement for v in between(b, 2050, 2470)} == {"empty"} and b.high(READY)


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("from_ms", [0, 1010])
@pytest.mark.parametrize("brightness", [0.3, 0.55, 1.5])
def test_fog_is_never_an_empty_belt(board, tmp_path, brightness, from_ms, calibrated):
    belt = obvious_belt(stretches=only_good())
    if calibrated:
        empty = image_stats(next(belt.samples("empty", 1)))
        write_calibration(tmp_path / "board.state", Calibration(empty_belt=empty))
    b = board(belt)
    b.play_to(from_ms)
    fogs = [b.photograph(mm, blur_px=60, brightness=brightness) for mm in range(0, 500, 100)]
    b.picture = lambda mm: fogs[round(mm / 25) % 5]
    b.play_to(from_ms + (1000 if calibrated else 6000))
    assert not b.high(READY)
    for v in between(b, from_ms + 20, 9999):
        assert v.judgement == "uninspected" or v.reason == "unfamiliar"


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("from_ms", [0, 200])
def test_fog_that_hides_parts_is_not_an_empty_belt(tmp_path, from_ms, old):
    b, picture = parts_board(tmp_path)
    if old:
        as_format_1(b)

    def fogged(mm):
        sharp = picture(("good", (mm % 100 - 30) / 0.2))
        if mm < from_ms:
            return sharp
        soft = np.asarray(Image.fromarray(sharp).filter(ImageFilter.GaussianBlur(50)))
        return soft + picture() - 40

    b.picture = fogged
    b.play_to(900)
    for part_mm in range(from_ms + 43, 550, 100):
        [verdict] = [v for v in b.verdicts if v.start_mm <= part_mm < v.end_mm]
        assert verdict.judgement == "uninspected" or verdict.reason == "unfamiliar"


def test_a_new_board_on_an_empty_belt_starts_the_feed_and_then_knows_the_belt(board):
    b = board(obvious_belt(stretches=only_good(stretch(-100, 2000, "empty"))))
    b.play_to(3000)
    assert len(b.changes[READY]) == 1
    assert {(v.reason, v.action) for v in between(b, 0, 1950)} == {("focus", "passed")}
    wait_for_baselines_saved()
    again = board(obvious_belt(stretches=only_good(stretch(-100, 9000, "empty"))))
    again.play_to(6000)
    assert again.high(READY) and {v.judgement for v in again.verdicts} == {"empty"}


def test_arming_again_gives_the_feed_more_time_on_a_belt_that_is_not_known(board):
    b = board(obvious_belt(stretches=only_good(stretch(-100, 9000, "empty"))))
    b.play_to(6000)
    assert not b.high(READY)
    for armed in (False, True):
        b.controls.arm(armed)
        b.play_to(b.ms + 400)
    assert b.high(READY)


def test_a_missing_model_drops_ready_until_one_is_installed(board):
    b = board()
    model = b.controls.model
    b.controls.lose_model("default")
    b.play_to(1000)
    assert b.alarms() == ["model_missing"] and b.changes[READY] == b.changes[17] == []
    assert {(v.reason, v.settings.collecting) for v in b.verdicts} == {("model_missing", False)}
    b.controls.install("default", model, "a" * 64)
    b.play_to(1500)
    assert b.high(READY)


@pytest.mark.parametrize("silent_ms", [125, 500])
def test_a_short_encoder_silence_is_recorded_by_the_pictures_alone(board, silent_ms):
    belt = obvious_belt(stretches=only_good(stretch(300, 450, "reject")))
    b = board(belt, pins={"encoder": 16}, belt={"encoder_mm_per_pulse": 1})
    b.play_to(510)
    b.encoder_fault = "silent"
    b.play_to(510 + silent_ms)
    b.encoder_fault = None
    b.play_to(2000)
    assert length_mm(uninspected(b)) == pytest.approx(silent_ms, abs=26)
    assert {v.suppressed_by for v in b.verdicts if v.label == "reject"} == {"encoder"}
    assert b.status.position_mm == pytest.approx(b.ms, abs=26) and b.high(READY)


def test_pulses_that_end_at_full_speed_are_no_stop_even_on_an_empty_belt(board):
    laid = only_good(stretch(300, 450, "reject"), stretch(450, 9000, "empty"))
    b = board(obvious_belt(stretches=laid), pins={"encoder": 16}, belt={"encoder_mm_per_pulse": 1})
    b.play_to(510)
    b.encoder_fault = "silent"
    b.play_to(3000)
    b.encoder_fault = None
    b.play_to(4000)
    assert {v.suppressed_by for v in b.verdicts if v.label == "reject"} == {"encoder"}
    assert length_mm(uninspected(b)) == pytest.approx(700, abs=26)


def test_a_belt_with_no_sensor_stands_when_its_pictures_do(board):
    b = board(travel_mm=lambda ms: ms - np.clip(ms - 500, 0, 2000))
    b.play_to(2400)
    assert b.reports[-1].speed_mm_s == 0 and b.alarms() == [] and b.high(READY)
    b.play_to(3500)
    assert b.status.position_mm == pytest.approx(b.ms - 2000, abs=26) and not uninspected(b)


def test_rails_and_a_frozen_picture_do_not_make_a_belt_seem_to_stand():
    belt = obvious_belt()
    railed = [tile.copy() for tile in belt.samples("empty", 2)]
    for tile in railed:
        tile[:, :20] = 220
    assert has_moved(*railed) is None and has_moved(belt.frame(0), belt.frame(0)) is None
    assert has_moved(belt.frame(0), belt.frame(0, shot=1)) is False
    assert has_moved(belt.frame(0), belt.frame(2)) is True


@pytest.mark.parametrize("trouble", ["silent", "dark", "stalled", "killed", "encoder", None])
def test_settings_apply_to_the_belt_that_is_under_the_camera(board, trouble):
    b = board(pins={"encoder": 16}, belt={"encoder_mm_per_pulse": 1})
    b.play_to(510)
    dark = np.zeros((128, 256), np.uint8)
    b.picture = {"silent": None, "dark": lambda mm: dark, "killed": None}.get(trouble, b.photograph)
    b.stalled, b.encoder_fault = trouble == "stalled", "silent" if trouble == "encoder" else None
    if trouble == "killed":
        b.kill_controller()
    for ms, change in ((710, "a"), (1210, "b"), (1510, False), (1710, True), (2010, "c")):
        b.play_to(ms)
        (b.controls.set_lot if isinstance(change, str) else b.controls.arm)(change)
    b.play_to(2210)
    if trouble == "killed":
        b.start_controller(previous=b.status)
    b.picture, b.stalled, b.encoder_fault = b.photograph, False, None
    b.play_to(3000)
    for lot, armed, expected_mm in (("a", True, 500), ("b", True, 600), ("b", False, 200)):
        own = [v for v in b.verdicts if (v.settings.lot, v.settings.armed) == (lot, armed)]
        assert length_mm(own) == pytest.approx(expected_mm, abs=26)


def test_a_board_that_is_stopped_without_its_camera_accounts_for_the_belt_up_to_it(board):
    b = board()
    b.play_to(510)
    b.picture = None
    b.play_to(1510)
    b.controls.set_lot("last")
    b.play_to(1710)
    b.close()
    assert length_mm(v for v in b.verdicts if v.settings.lot) == pytest.approx(200, abs=15)

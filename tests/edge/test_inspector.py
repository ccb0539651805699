"""From pictures to pulses and records, on a simulated clock, with a real model."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade_edge.config.calibration import Calibration, pack_image, write_calibration
from beltgrade_edge.hardware import MS
from beltgrade_hil.simulator.belt import PlacedProduct
from tests.edge.helpers import (
    START_NS,
    BoardBench,
    obvious_belt,
    parts_board,
    wait_for_baselines_saved,
    write_board,
    write_config,
)

READY = 22


def stretch(start_mm, end_mm, label, lane=None):
    return PlacedProduct(start_mm=start_mm, end_mm=end_mm, label=label, lane=lane)


def only_good(*stretches):
    return [stretch(-100, 10**6, "good"), *stretches]


@pytest.fixture
def board(tmp_path):
    def make(product=None, travel_mm=None, **tables):
        tables["pins"] = {"ready": READY} | tables.get("pins", {})
        product = product or obvious_belt(stretches=only_good())
        bench = BoardBench(write_board(tmp_path, **tables), product, travel_mm)
        bench.controls.arm(True)
        benches.append(bench)
        return bench

    benches = []
    yield make
    for bench in benches:
        assert_all_accounted_for(bench)


def assert_all_accounted_for(bench):
    counters = bench.close().counters
    assert counters.frames == counters.graded + counters.unusable + counters.skipped
    for lane in range(bench.view.lanes):
        verdicts = [v for v in bench.verdicts if v.lane == lane]
        assert verdicts
        assert all(a.start_mm < a.end_mm == b.start_mm for a, b in pairwise(verdicts))
    for v in bench.verdicts:
        assert (v.judgement == "uninspected") == (v.reason not in (None, "class", "unfamiliar"))
        assert (v.action == "suppressed") == (v.suppressed_by is not None)
        assert v.action in (("fired", "suppressed") if v.reject else ("passed", "fired"))


def uninspected(bench):
    return [v for v in bench.verdicts if v.judgement == "uninspected"]


def length_mm(verdicts):
    return sum(v.end_mm - v.start_mm for v in verdicts)


def raised_ms(bench, code):
    first = next(h for h in bench.reports if code in [alarm.code for alarm in h.alarms])
    return (first.time_ns - START_NS) / MS


def test_air_hits_the_bad_product_in_its_own_lane(board):
    bad = [stretch(500, 650, "reject", 0), stretch(900, 1000, "reject", 1)]
    belt = obvious_belt(width_px=512, lanes=2, stretches=only_good(*bad))
    nozzles = [{"pin": 17}, {"pin": 18, "lane": 1, "distance_mm": 200}]
    b = board(belt, belt={"lanes": 2}, nozzles=nozzles)
    b.play_to(1500)
    assert b.pulses(17) == [pytest.approx((800, 950), abs=15)]
    assert b.pulses(18) == [pytest.approx((1100, 1200), abs=15)]
    assert not uninspected(b) and b.alarms() == [] and b.reports[-1].state == "sorting"
    for v in b.verdicts:
        assert (v.time_ns - START_NS) / MS == pytest.approx((v.start_mm + v.end_mm) / 2, abs=0.01)


def test_a_new_board_is_disarmed_and_an_armed_one_comes_back_armed(tmp_path):
    path, belt = write_board(tmp_path), obvious_belt(stretches=[stretch(-100, 200, "reject")])
    for armed, command in ((False, True), (True, False), (False, False)):
        b = BoardBench(path, belt)
        b.play_to(450)
        assert b.high(17) == b.status.ready == armed
        assert b.verdicts[0].suppressed_by == (None if armed else "disarmed")
        b.controls.arm(command)


def test_a_dropped_frame_is_ejected(board):
    b = board()
    b.picture = lambda mm: None if mm == 500 else b.photograph(mm)
    b.play_to(1000)
    [gap] = uninspected(b)
    assert (gap.reason, gap.action) == ("no_frame", "fired")
    assert b.pulses() == [pytest.approx((787.8, 812.2), abs=0.01)]
    assert b.reports[-1].state == "sorting" and b.close().counters.dropped == 1


def test_a_stalled_loop_skips_what_it_cannot_save_and_catches_up(board):
    b = board()
    b.play_to(500)
    b.stalled = True
    b.play_to(900)
    b.stalled = False
    b.play_to(1500)
    late = uninspected(b)
    assert {(v.reason, v.action) for v in late} == {("late", "fired")}
    # The last frame before the stall was still waiting for the next, and is lost with it.
    assert 100 < length_mm(late) - b.view.step_mm < 150 and len(b.pulses()) == 1
    assert b.close().counters.skipped in (4, 5) and b.high(READY)


@pytest.mark.parametrize(
    ("trouble", "code", "reason"),
    [
        ("hung", "camera_hung", "no_frame"),
        ("frozen", "camera_frozen", "frozen"),
        ("dark", "no_light", "lighting"),
        ("dim", "no_light", "lighting"),
        ("glimmer", "no_light", "lighting"),
    ],
)
def test_a_lasting_camera_fault_stops_the_feed_and_ends_by_itself(board, trouble, code, reason):
    b = board()
    b.play_to(1010)
    still = b.photograph(1000)
    b.picture = {
        "hung": None,
        "frozen": lambda mm: still,
        "dark": lambda mm: np.zeros_like(still),
        "glimmer": partial(b.photograph, brightness=0.05),
        "dim": partial(b.photograph, brightness=0.25),
    }[trouble]
    b.play_to(3010)
    assert raised_ms(b, code) < 1600
    assert not b.high(READY) and not b.high(17) and b.reports[-1].state == "fault"
    assert sum(off - on for on, off in b.pulses()) <= 260
    b.picture = b.photograph
    b.play_to(4000)
    assert b.high(READY) and b.reports[-1].state == "sorting"
    assert {v.reason for v in uninspected(b)} == {reason}
    assert length_mm(uninspected(b)) == pytest.approx(2000, abs=30)


def test_a_camera_that_freezes_again_after_each_restart_is_one_fault(board):
    b = board()
    b.play_to(1010)
    for restart_ms in range(1010, 8000, 1000):
        still = b.photograph(restart_ms)
        b.picture = lambda mm, still=still: still
        b.play_to(restart_ms + 1000)
    frozen = ["camera_frozen" in [alarm.code for alarm in one.alarms] for one in b.reports]
    assert frozen[-1] and frozen == sorted(frozen)


def test_a_camera_that_freezes_on_a_dark_picture_does_not_blame_the_lamp(board):
    b = board()
    b.play_to(1010)
    dark = b.photograph(1000, brightness=0.25)
    b.picture = lambda mm: dark
    b.play_to(2010)
    codes = {alarm.code for report in b.reports for alarm in report.alarms}
    assert "camera_frozen" in codes and "no_light" not in codes


def test_a_camera_that_never_delivers_is_a_fault_and_opens_no_valve(board):
    b = board()
    b.picture = None
    b.play_to(4000)
    assert "camera_hung" in b.alarms() and b.changes[17] == b.changes[READY] == []
    assert length_mm(uninspected(b)) > 1500


def test_belt_lost_with_a_nozzle_process_is_accounted_for(board):
    b = board(obvious_belt(stretches=only_good(stretch(400, 500, "reject"))))
    b.play_to(600)
    b.kill_controller()
    b.play_to(900)
    assert b.alarms() == ["nozzle_process"]
    b.start_controller(previous=b.status)
    b.play_to(1600)
    assert b.pulses() == [] and b.alarms() == [] and not uninspected(b)
    assert {v.suppressed_by for v in b.verdicts if v.reject} == {"nozzle_process"}


def test_good_product_that_a_frozen_nozzle_process_blew_is_recorded_as_fired(board):
    b = board(obvious_belt(stretches=only_good(stretch(400, 500, "reject"))))
    b.play_to(790)
    b.freeze_controller()
    b.play_to(890)
    b.kill_controller()
    b.play_to(1200)
    b.start_controller(previous=b.status)
    b.play_to(1600)
    [(on_ms, off_ms)] = b.pulses()
    fired = [v for v in b.verdicts if v.action == "fired"]
    assert (fired[0].start_mm, fired[-1].end_mm) == pytest.approx((on_ms - 300, off_ms - 300))
    assert length_mm(v for v in fired if v.label == "good" and not v.reject) > 50


def test_a_reject_that_passes_in_a_stall_raises_an_alarm(board):
    b = board(obvious_belt(stretches=only_good(stretch(400, 500, "reject"))))
    b.play_to(685)
    b.now_ns += 45 * MS
    b.play_to(1000)
    assert b.alarms() == ["late_shots"] and b.high(READY)


@pytest.mark.parametrize("veil", [0.8, 1, 1.25])
def test_product_behind_a_fogged_lens_is_uninspected_even_with_no_calibration(board, veil):
    b, noise = board(), np.random.default_rng(0)
    b.play_to(1010)
    b.picture = lambda mm: noise.normal(veil * b.photograph(mm).mean(), 2, (128, 256)).astype("u1")
    b.play_to(2510)
    fogged = [v for v in b.verdicts if v.start_mm > 1030]
    assert {(v.judgement, v.reason) for v in fogged} == {("uninspected", "focus")}
    assert b.alarms()[:2] == ["uninspected", "focus"] and not b.high(READY)
    b.picture = b.photograph
    b.play_to(4000)
    assert b.alarms() == [] and b.high(READY)


def test_a_sensitivity_that_ejects_good_product_is_named_at_once(board):
    b = board()
    b.controls.set_sensitivity(1)
    b.play_to(100)
    assert b.alarms() == ["sensitivity"]
    b.controls.set_sensitivity(0.5)
    b.play_to(500)
    assert b.alarms() == []


def test_ten_seconds_of_nothing_but_rejects_raise_an_alarm_even_in_a_dry_run(board):
    b = board(reject="good", ejection={"dry_run": True})
    b.play_to(9900)
    assert b.alarms() == []
    b.play_to(10_200)
    assert b.alarms() == ["all_rejected"]


@pytest.mark.parametrize("in_view", ["reject", "empty"])
def test_a_belt_that_stops_on_a_reject_or_on_nothing_raises_no_alarm(board, in_view):
    b = board(
        obvious_belt(stretches=only_good(stretch(950, 1100, in_view))),
        travel_mm=lambda ms: min(ms, 1000),
        pins={"encoder": 16},
        belt={"encoder_mm_per_pulse": 1},
    )
    b.play_to(11_500)
    assert b.alarms() == []


def test_a_board_that_only_collects_offers_no_fogged_frames_for_labelling(tmp_path):
    b = BoardBench(write_config(tmp_path, recipe="rice"), obvious_belt())
    noise = np.random.default_rng(0)
    b.play_to(1010)
    b.picture = lambda mm: noise.normal(b.photograph(mm).mean(), 2, (128, 256)).astype("u1")
    b.play_to(2510)
    assert not any(frame.tiles[0].healthy for frame in b.frames[40:])
    assert b.alarms() == ["focus", "no_model"]


def test_an_empty_belt_passes_and_raises_an_alarm(board):
    b = board(obvious_belt(stretches=only_good(stretch(1000, 9000, "empty"))))
    b.play_to(4500)
    assert b.alarms() == ["empty_belt"] and b.high(READY)
    assert {(v.judgement, v.action) for v in b.verdicts if v.start_mm > 1050} == {
        ("empty", "passed")
    }
    assert not b.frames[-1].tiles[0].healthy


@pytest.mark.parametrize(
    ("change", "code"), [({"brightness": 0.7}, "lighting"), ({"blur_px": 2.5}, "focus")]
)
def test_drift_raises_its_alarm_and_keeps_frames_from_the_learner(board, change, code):
    b = board(obvious_belt())
    b.play_to(2000)
    assert b.alarms() == [] and np.mean([f.tiles[0].healthy for f in b.frames]) > 0.85
    b.picture = partial(b.photograph, **change)
    b.play_to(3500)
    assert code in b.alarms()
    assert not any(frame.tiles[0].healthy for frame in b.frames[-20:])
    b.picture = b.photograph
    b.play_to(5000)
    assert code not in b.alarms()


def test_drift_is_noticed_across_a_restart_until_it_is_accepted(board):
    board().play_to(1000)
    wait_for_baselines_saved()
    b = board()
    b.picture = partial(b.photograph, brightness=0.7)
    b.play_to(1500)
    assert "lighting" in b.alarms()
    b.controls.reset_baseline()
    b.play_to(3000)
    assert "lighting" not in b.alarms()


def test_unfamiliar_product_is_flagged(board):
    b, random = board(), np.random.default_rng(0)
    b.picture = lambda mm: random.integers(0, 256, (16, 32), np.uint8).repeat(8, 0).repeat(8, 1)
    b.play_to(1500)
    assert "unfamiliar" in b.alarms()
    assert b.frames[-1].tiles[0].problem == "unfamiliar" and b.verdicts[-1].unfamiliar


def test_a_moving_picture_gives_away_a_dead_encoder(board):
    b = board(pins={"encoder": 16}, belt={"encoder_mm_per_pulse": 1})
    b.play_to(500)
    b.encoder_fault = "silent"
    b.play_to(1500)
    assert b.alarms() == ["uninspected", "encoder"] and not b.high(READY)
    b.encoder_fault = None
    b.play_to(2500)
    assert b.high(READY)


@pytest.mark.parametrize("pins", [{}, {"belt_running": 13}])
def test_belt_that_a_dead_encoder_misses_is_recorded_and_stale_orders_never_fire(board, pins):
    belt = obvious_belt(stretches=only_good(stretch(300, 450, "reject")))
    b = board(belt, pins={"encoder": 16} | pins, belt={"encoder_mm_per_pulse": 1})
    b.play_to(500)
    b.encoder_fault = "silent"
    b.play_to(3500)
    b.encoder_fault = None
    b.play_to(4500)
    assert {v.reason for v in uninspected(b)} == {"encoder"}
    # With `belt_running`, the first second is bridged, and so inspected.
    assert length_mm(uninspected(b)) == pytest.approx(2000 if pins else 3000, abs=26)
    assert {v.suppressed_by for v in b.verdicts if v.label == "reject"} == {"encoder"}
    assert b.status.position_mm == pytest.approx(b.ms, abs=26) and b.alarms() == []


def test_a_belt_that_the_encoder_fault_has_stopped_adds_nothing_to_the_record(board):
    b = board(
        travel_mm=lambda ms: min(ms, 2000), pins={"encoder": 16}, belt={"encoder_mm_per_pulse": 1}
    )
    b.play_to(500)
    b.encoder_fault = "silent"
    b.play_to(4000)
    assert b.alarms() == ["encoder"]
    b.close()
    assert length_mm(uninspected(b)) == pytest.approx(1525, abs=25)  # seen to stop a frame late


def test_a_moving_picture_gives_away_a_cut_belt_running_wire(board):
    b = board(pins={"belt_running": 13})
    b.play_to(500)
    b.inputs["belt_running"] = False
    b.play_to(1500)
    assert b.alarms() == ["uninspected"] and not b.high(READY)
    b.play_to(11_000)
    assert b.alarms() == ["uninspected", "encoder"] and not b.high(READY)
    b.inputs["belt_running"] = True
    b.play_to(12_000)
    assert b.high(READY)


def test_a_standing_belt_is_counted_once_and_is_no_fault(board):
    b = board(
        travel_mm=lambda ms: min(ms, 500), pins={"encoder": 16}, belt={"encoder_mm_per_pulse": 1}
    )
    b.play_to(3000)
    assert b.alarms() == [] and b.high(READY) and b.close().counters.graded > 110
    assert b.verdicts[-1].end_mm < 600


def test_a_recipe_switches_whole_between_two_frames(board):
    recipes = {
        "usual": {"model": "rice.model"},
        "inverse": {"model": "rice.model", "reject": "good", "sensitivity": 0.6},
    }
    b = board(recipes=recipes)
    b.play_to(510)
    b.controls.select_recipe("inverse")
    b.play_to(1000)
    seen = {(v.settings.recipe, v.settings.sensitivity, v.reject) for v in b.verdicts}
    assert seen == {("usual", 0.5, False), ("inverse", 0.6, True)}
    assert b.changes[17] == [pytest.approx(812.5)]


def test_a_board_with_no_model_only_collects(tmp_path):
    b = BoardBench(write_config(tmp_path, recipe="rice"), obvious_belt())
    b.controls.arm(True)
    b.play_to(1000)
    assert b.reports[-1].state == "collecting" and b.pulses() == []
    assert {(v.reason, v.action) for v in b.verdicts} == {("no_model", "passed")}
    assert all(f.tiles[0].healthy and f.tiles[0].verdict is None for f in b.frames)


def test_the_model_and_the_learner_get_corrected_pictures(board, tmp_path):
    falloff = np.linspace(0.5, 1, 256) * np.ones((128, 1))
    flat = pack_image((200 * falloff).astype(np.uint8))
    write_calibration(tmp_path / "board.state", Calibration(flat_png=flat))
    b = board()
    b.picture = lambda mm: (b.photograph(mm) * falloff).astype(np.uint8)
    b.play_to(410)
    assert np.abs(b.frames[-1].pixels - 0.75 * b.photograph(400)).max() < 4


def test_each_part_gets_one_verdict_and_one_pulse(tmp_path):
    b, picture = parts_board(tmp_path)
    parts = {50: "good", 101: "reject", 150: "good", 183: "reject"}
    b.picture = lambda mm: picture(*((kind, 64 + (mm - at) / 0.2) for at, kind in parts.items()))
    b.play_to(600)
    found = [v for v in b.verdicts if v.judgement != "empty" and v.end_mm > 46]
    assert [(round((v.start_mm + v.end_mm) / 2), v.label) for v in found] == list(parts.items())
    assert b.pulses() == [pytest.approx((at + 295.6, at + 304.4), abs=1) for at in (101, 183)]
    assert_all_accounted_for(b)


TROUBLES = [
    "none",
    "hung",
    "frozen",
    "dark",
    "stalled",
    "mute",
    "killed",
    "stopped",
    "guard",
    "disarmed",
]


@given(
    spells=st.lists(st.tuples(st.sampled_from(TROUBLES), st.integers(20, 700)), max_size=6),
    margin_mm=st.sampled_from([0, 4]),
)
def test_whatever_goes_wrong_the_record_matches_the_air(tmp_path_factory, spells, margin_mm):
    path = write_board(
        tmp_path_factory.mktemp("board"),
        pins={"ready": READY, "enable": 5},
        ejection={"margin_mm": margin_mm},
    )
    b = BoardBench(path, obvious_belt(lot_frames=3))
    still = b.photograph(0)
    pictures = {"hung": None, "frozen": lambda mm: still, "dark": lambda mm: 0 * still}
    for trouble, ms in [("none", 50), *spells, ("none", 1000)]:
        b.picture = pictures.get(trouble, b.photograph)
        b.stalled, b.beating = trouble in ("stalled", "mute"), trouble != "mute"
        b.inputs["enable"] = trouble != "guard"
        if b.controls.settings.armed != (trouble != "disarmed"):
            b.controls.arm(trouble != "disarmed")
        if trouble == "killed":
            b.kill_controller()
        elif trouble == "stopped" and b.controller:
            b.freeze_controller()
        elif b.controller is None:
            b.kill_controller()
            b.start_controller(previous=b.status)
        b.play_to(b.ms + ms + 25)
    assert b.high(READY)
    b.kill_controller()
    assert_all_accounted_for(b)

    blown = np.array(b.pulses()).reshape(-1, 2) - 300
    near_mm = margin_mm + 5.01  # a pulse is never shorter than 5 ms
    for v in b.verdicts:
        if v.action == "fired":
            hit_mm = np.ptp(blown.clip(v.start_mm, v.end_mm), axis=1).sum()
            assert hit_mm == pytest.approx(v.end_mm - v.start_mm, abs=0.01)
        elif v.action == "passed" and v.end_mm - v.start_mm > 2 * near_mm:
            assert not np.ptp(blown.clip(v.start_mm + near_mm, v.end_mm - near_mm), axis=1).any()

"""Spots on a board. In most tests a stand-in finds black bodies, so any miss is the board's."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import ndimage

from beltgrade.model.file import model_bytes
from beltgrade.model.verdict import Box, Verdict
from beltgrade.training import train_frames
from beltgrade_edge.config.view import split_lanes
from beltgrade_edge.health.console import headline
from tests.edge.helpers import BoardBench, obvious_belt, write_board, write_config

GOOD = Verdict(label="good", score=1, reject=False)
AREA_PX = 1300


def find_black(tile, needs_px):
    """A black place is a reject if it has so many pixels."""
    blobs, _ = ndimage.label(tile < 22)
    regions = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(blobs), 1):
        anomaly = float(np.sum(blobs == number)) / needs_px
        box = Box(columns.start, rows.start, columns.stop, rows.stop)
        reason = "anomaly" if anomaly > 1 else None
        if anomaly > 0.2:
            regions.append(
                replace(GOOD, box=box, anomaly=anomaly, reject=anomaly > 1, reason=reason)
            )
    regions.sort(key=lambda region: -region.anomaly)
    return replace(regions[0] if regions else GOOD, box=None, regions=tuple(regions))


def board(folder, places, fps=40, needs_px=200, distance_mm=300, size=AREA_PX / 512 / 128):
    """Two lanes, with black stones at these (mm, share of the width). Frames are 25.6 mm long."""
    nozzles = [{"pin": 17 + n, "lane": n, "distance_mm": distance_mm} for n in (0, 1)]
    camera = {"size_px": [512, 128], "fps": fps}
    path = write_board(folder, camera=camera, belt={"lanes": 2}, nozzles=nozzles)
    placed = [{"at_mm": mm, "across": x, "size": size, "tone": 0} for mm, x in places]
    products = {"good": {"weight": 1}}
    belt = obvious_belt(width_px=512, lanes=2, products=products, foreign_bodies={"placed": placed})
    bench = BoardBench(path, belt)
    bench.controls.arm(True)
    vars(bench.controls.model)["grade"] = lambda tile: find_black(tile, needs_px)
    return bench


def spots(bench):
    return [v for v in bench.verdicts if v.reason == "anomaly"]


def air_mm(bench, lane):
    nozzle = bench.config.nozzles[lane]
    return np.reshape(bench.pulses(nozzle.pin), (-1, 2)) + nozzle.lead_ms - nozzle.distance_mm


def assert_all_hit(bench, slack_mm=0.5):
    for body in bench.belt.bodies(0, 1e4):
        start_mm, end_mm = 0.2 * body.first_row + slack_mm, 0.2 * body.end_row - slack_mm
        for lane in {(body.left_px + 4) // 256, (body.right_px - 5) // 256}:
            assert any(a <= start_mm and end_mm <= b for a, b in air_mm(bench, lane)), body[:3]
    for lane in (0, 1):
        own = [v for v in bench.verdicts if v.lane == lane]
        assert all(a.end_mm == b.start_mm for a, b in pairwise(own))
        assert {v.judgement for v in own} == {"graded"}


@pytest.mark.parametrize("fps", [40, 55, 200])
def test_a_spot_is_ejected_by_its_own_lane_and_length(tmp_path, fps):
    bench = board(tmp_path, [(200, 0.7)], fps)
    bench.play_to(600)
    [spot], [body] = spots(bench), bench.belt.bodies(0, 1000)
    where = pytest.approx((0.2 * body.first_row, 0.2 * body.end_row), abs=0.6)
    assert (spot.start_mm, spot.end_mm) == where
    assert tuple(air_mm(bench, 1).ravel()) == where and not bench.pulses(17)
    assert [v for v in bench.verdicts if v.reject] == [spot]
    assert (spot.lane, spot.action) == (1, "fired") and spot.anomaly > 1
    tile = next(frame for frame in bench.frames if frame.index == spot.frame).tiles[1].pixels
    assert np.mean(tile[spot.box.top : spot.box.bottom, spot.box.left : spot.box.right] < 22) > 0.5


@pytest.mark.parametrize("fps", [40, 55, 200])
@pytest.mark.parametrize("needs_px", [200, 600])
def test_spots_on_any_border_are_hit_whole_and_counted_once(tmp_path, fps, needs_px):
    """Every 1.5 mm over the border of two frames, and from one lane's side to the other's."""
    across = [0.2, 0.475, 0.5, 0.525]
    places = [(100 + 51.5 * n, across[n % 4]) for n in range(17)]
    bench = board(tmp_path, places, fps, needs_px)
    bench.play_to(1350)
    assert_all_hit(bench)
    assert len(spots(bench)) == bench.close().counters.spots == len(places)
    assert {v.reason for v in bench.verdicts if v.reject} == {"anomaly", "remainder"}
    assert max(np.ptp(air_mm(bench, lane), axis=1).max() for lane in (0, 1)) < 14


@pytest.mark.parametrize("place", [(212.5, 0.25), (200, 0.5)])
def test_two_halves_that_would_each_pass_add_up(tmp_path, place):
    bench = board(tmp_path, [place], needs_px=0.8 * AREA_PX)
    bench.play_to(600)
    assert not any(tile.verdict.reject for frame in bench.frames for tile in frame.tiles)
    assert len(spots(bench)) == 1
    assert_all_hit(bench)


def test_one_piece_seen_many_times_does_not_add_up(tmp_path):
    bench = board(tmp_path, [(200, 0.0), (300, 0.5)], fps=200, needs_px=1.3 * AREA_PX)
    bench.play_to(700)
    assert not any(v.reject for v in bench.verdicts)


def test_spots_side_by_side_are_each_counted(tmp_path):
    bench = board(tmp_path, [(200, 0.07), (200, 0.24), (201, 0.41)])
    bench.play_to(600)
    assert [v.action for v in spots(bench)] == ["fired"] * 3
    assert len(bench.pulses(17)) == 1
    assert_all_hit(bench)


def test_two_marks_close_together_are_one_spot(tmp_path):
    bench = board(tmp_path, [(200, 0.2), (200, 0.26)], size=300 / 512 / 128)
    bench.play_to(600)
    [spot] = spots(bench)
    assert (spot.box.left, spot.box.right) == pytest.approx((92, 143), abs=4)
    assert max(len(frame.tiles[0].verdict.regions) for frame in bench.frames) == 2


def test_a_spot_longer_than_a_frame_counts_once(tmp_path):
    bench = board(tmp_path, [(mm, 0.25) for mm in range(200, 300, 5)])
    bench.play_to(700)
    assert len(spots(bench)) == len(bench.pulses(17)) == 1
    assert_all_hit(bench)


def test_with_no_time_to_spare_a_cut_spot_is_still_on_time_and_counts_once(tmp_path):
    bench = board(tmp_path, [(212.5, 0.25)], distance_mm=78)
    assert bench.view.hold_mm < 6
    bench.play_to(400)
    assert len(spots(bench)) == 1
    assert_all_hit(bench)


def test_a_spot_in_the_last_frame_before_the_camera_fails_is_ejected(tmp_path):
    bench = board(tmp_path, [(200, 0.25)])
    bench.play_to(215)
    bench.picture = None
    bench.play_to(560)
    assert [v.action for v in spots(bench)] == ["fired"]


def test_a_mark_on_the_lens_raises_an_alarm_though_the_other_lane_is_good(tmp_path):
    bench = board(tmp_path, [])

    def marked(mm):
        pixels = bench.photograph(mm)
        pixels[50:70, 100:120] = 0
        return pixels

    bench.picture = marked
    bench.play_to(10_200)
    assert bench.alarms() == ["all_rejected"] and not bench.pulses(18)


@pytest.fixture(scope="module")
def good_only():
    frames = list(obvious_belt().samples("good", 40))
    return model_bytes(train_frames(frames, ["good"] * len(frames)))


@pytest.mark.parametrize("under", ["good", "empty"])
def test_a_model_of_good_product_alone_ejects_a_stone(tmp_path, good_only, under):
    (tmp_path / "good.model").write_bytes(good_only)
    belt = obvious_belt(
        products={"good": {"weight": 1}},
        stretches=[{"start_mm": 1000, "end_mm": 1400, "label": under}],
        foreign_bodies={"placed": [{"at_mm": 1200, "size": 0.04, "tone": 0.95}]},
    )
    bench = BoardBench(write_config(tmp_path, model="good.model"), belt)
    bench.controls.arm(True)
    bench.play_to(1700)
    assert any(start_mm < 1198 and end_mm > 1202 for start_mm, end_mm in air_mm(bench, 0))
    assert np.ptp(air_mm(bench, 0), axis=1).sum() < 130
    assert bench.alarms() == []
    assert "rejecting all but good product at sensitivity 0.5" in headline(bench.reports[-1])
    bench.controls.set_sensitivity(1)
    bench.play_to(1800)
    assert bench.alarms() == ["sensitivity"]


def test_no_two_spare_columns_are_neighbours():
    for width, lanes in [(1000, 16), (2047, 8), (131, 4), (512, 2)]:
        tiles = split_lanes(np.arange(width)[None], lanes)
        assert {tile.shape for tile in tiles} == {(1, width // lanes)}
        assert set(np.diff([-1, *np.ravel(tiles), width])) <= {1, 2}

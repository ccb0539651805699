"""Objects under a bank of nozzles. Parts are 8.8 mm across, and frames are 25.6 mm long."""

from itertools import pairwise

import numpy as np
import pytest

from beltgrade_edge.tracking.objects import Place, Sighting, TrackedObject, Tracker
from tests.edge.helpers import parts_board
from tests.edge.test_coverage import GOOD

PINS = [*range(9, 14), *range(16, 27)]


def bank(folder, parts, lanes=2, lane_px=128, fps=40, **tables):
    """Parts are (kind, mm, column). At 40 frames a second, frames overlap by only 3 rows."""
    nozzles = [{"pin": pin, "lane": lane} for lane, pin in enumerate(PINS[:lanes])]
    bench, picture = parts_board(
        folder, fps, lanes * lane_px, belt={"lanes": lanes}, nozzles=nozzles, **tables
    )
    bench.picture = lambda mm: picture(*((k, 64 + (mm - at) / 0.2, x) for k, at, x in parts))
    return bench


def objects(bench):
    for lane in range(bench.view.lanes):
        own = [v for v in bench.verdicts if v.lane == lane]
        assert all(a.end_mm == b.start_mm for a, b in pairwise(own))
    return sorted((v for v in bench.verdicts if v.box), key=lambda v: v.start_mm)


def air_mm(bench, lane):
    return [(start - 300, end - 300) for start, end in bench.pulses(PINS[lane])]


def over(mm):
    return pytest.approx((mm - 4.4, mm + 4.4), abs=0.7)


@pytest.mark.parametrize("fps", [39.0625, 40, 55, 130])
def test_parts_on_any_border_are_graded_whole_and_counted_once(tmp_path, fps):
    """Every 1.1 mm along a frame, in one lane or across two."""
    columns = [64, 112, 128, 145, 190]
    parts = [(("good", "reject")[n % 2], 60 + 26.7 * n, columns[n % 5]) for n in range(24)]
    b = bank(tmp_path, parts, fps=fps)
    b.play_to(1100)
    assert [(v.label, v.action) for v in objects(b)] == [
        (kind, "passed" if kind == "good" else "fired") for kind, _, _ in parts
    ]
    assert [v.measurements["length_px"] for v in objects(b)] == pytest.approx([44] * 24, abs=2)
    assert not [v for v in b.verdicts if v.judgement == "uninspected"] and not b.alarms()
    for lane in (0, 1):
        under = [mm for k, mm, x in parts if k == "reject" and abs(x - 64 - 128 * lane) < 86]
        assert air_mm(b, lane) == [over(mm) for mm in under]
    assert b.inspector.monitor.labels["good"] == b.inspector.monitor.labels["reject"] == 12
    assert sum(v.action == "fired" for v in b.verdicts) > b.inspector.monitor.counters.fired == 12


def test_a_bank_of_sixteen_fires_only_the_nozzles_under_a_reject(tmp_path):
    parts = [("reject", 100, 100), ("good", 100, 300), ("reject", 112, 480)]
    b = bank(tmp_path, parts, lanes=16, lane_px=32)
    b.play_to(500)
    assert sorted((v.lane, v.action) for v in objects(b)) == [
        (3, "fired"),
        (9, "passed"),
        (15, "fired"),
    ]
    assert {lane: air for lane in range(16) if (air := air_mm(b, lane))} == {
        2: [over(100)],
        3: [over(100)],
        14: [over(112)],
        15: [over(112)],
    }


@pytest.mark.parametrize(
    ("mm", "column", "margin_mm", "action"),
    [
        (100, 85, 0, "fired"),  # beside it
        (96, 85, 0, "fired"),  # ahead of it, so that its own belt gets no air
        (92.5, 85, 0, "passed"),
        (92.5, 85, 3, "fired"),
        (100, 134, 0, "fired"),  # mostly in the other lane
        (100, 146, 0, "passed"),
    ],
)
def test_a_good_neighbour_is_lost_if_air_hits_a_quarter_of_it(
    tmp_path, mm, column, margin_mm, action
):
    parts = [("reject", 100, 30), ("good", mm, column)]
    b = bank(tmp_path, parts, ejection={"margin_mm": margin_mm})
    b.play_to(500)
    [good] = [v for v in objects(b) if not v.reject]
    assert (good.action, good.nozzle) == (action, 0 if action == "fired" else None)
    assert len(objects(b)) == 2 and not air_mm(b, 1)


def test_air_that_was_never_let_out_loses_no_neighbour(tmp_path):
    b = bank(tmp_path, [("reject", 100, 30), ("good", 100, 85)], ejection={"dry_run": True})
    b.play_to(500)
    assert sorted(v.action for v in objects(b)) == ["passed", "suppressed"]


def test_a_part_that_a_long_pulse_cuts_in_two_counts_once(tmp_path):
    parts = [("reject", 100, 64), ("good", 112, 64)]
    b = bank(tmp_path, parts, ejection={"min_pulse_ms": 17})
    b.play_to(500)
    assert [(v.label, v.action) for v in objects(b)] == [("reject", "fired"), ("good", "fired")]
    assert [v.action for v in b.verdicts if v.reason == "remainder"] == ["passed"]


def test_a_part_is_ejected_if_the_frame_with_its_other_half_is_lost(tmp_path):
    b = bank(tmp_path, [("good", 112, 64)])
    picture = b.picture
    b.picture = lambda mm: None if mm == 125 else picture(mm)
    b.play_to(500)
    [(start_mm, end_mm)] = air_mm(b, 0)
    assert not objects(b) and start_mm < 108 and end_mm > 117


def test_a_guide_between_two_lanes_is_no_object(tmp_path):
    b = bank(tmp_path, [("good", 100, 64), ("reject", 112, 190)])
    picture = b.picture
    b.picture = lambda mm: np.where(abs(np.arange(256) - 128) < 5, np.uint8(200), picture(mm))
    b.play_to(500)
    assert [v.label for v in objects(b)] == ["good", "reject"]
    assert (air_mm(b, 0), air_mm(b, 1)) == ([], [over(112)])


@pytest.mark.parametrize("fogged", [np.s_[:, 128:], np.s_[:, :]])
def test_fog_is_not_empty_belt_though_parts_show_beside_or_below_it(tmp_path, fogged):
    b = bank(tmp_path, [("good", 12 + 25 * n, 35 + n % 2 * 50) for n in range(20)])
    picture = b.picture

    def foggy(mm):
        pixels = picture(mm)
        if mm == 150:
            pixels[fogged] = 40
        return pixels

    b.picture = foggy
    b.play_to(500)
    [verdict] = [v for v in b.verdicts if v.lane == 1 and v.start_mm <= 150 < v.end_mm]
    assert (verdict.judgement, verdict.action) == ("uninspected", "fired")


def test_pairing_ten_times_the_objects_takes_ten_times_the_comparisons(monkeypatch):
    calls, shown_by = [], TrackedObject.shown_by
    monkeypatch.setattr(TrackedObject, "shown_by", lambda *x: calls.append(1) or shown_by(*x))

    def comparisons(rows):
        calls.clear()
        places = [
            Place(6 * y, 6 * y + 4, x / 10, x / 10 + 0.07) for y in range(rows) for x in range(10)
        ]
        views, tracker = [Sighting(GOOD, p, p, is_object=True) for p in places], Tracker(6 * rows)
        assert tracker.see(3 * rows, [views]) == tracker.see(3 * rows + 1, [views])
        return len(calls)

    assert comparisons(100) <= 15 * comparisons(10)

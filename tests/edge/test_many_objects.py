"""A board whose lane holds many objects at once."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Model
from beltgrade_edge.hardware import MS
from beltgrade_edge.tracking.objects import Place, Sighting
from beltgrade_edge.updates.model_comparison import ModelComparison
from beltgrade_edge.vision.observer import GradedTile
from beltgrade_protocol.orders import Guard
from beltgrade_protocol.verdict import MAX_SENT_REGIONS, sendable
from tests.edge.helpers import parts_board
from tests.edge.test_coverage import BAD, EMPTY, GOOD, Lane
from tests.models.descriptors.helpers import texture

ROW = (("good", 0, 40), ("good", 3, 100), ("reject", 5, 160), ("good", -2, 220))  # mm, column


def row_of_parts(picture, from_middle_mm):
    return picture(*((kind, 64 + (from_middle_mm - mm) / 0.2, x) for kind, mm, x in ROW))


def test_a_bad_part_beside_good_ones_is_ejected_and_each_is_counted_once(tmp_path):
    b, picture = parts_board(tmp_path)
    b.picture = lambda mm: row_of_parts(picture, mm - 100)
    b.play_to(500)
    found = [v for v in b.verdicts if v.judgement != "empty" and v.end_mm > 46]
    assert sorted(v.label for v in found) == ["good", "good", "good", "reject"]
    assert b.pulses() == [pytest.approx((105 + 295.6, 105 + 304.4), abs=1)]


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("length_px<50", "limit"), ("length_px<40", None), ("count>0", "limit"), ("count>9", None)],
)
def test_a_recipe_ejects_by_size_with_no_reject_class(tmp_path, limit, reason):
    b, picture = parts_board(tmp_path, reject=[], eject_if=limit)
    b.picture = lambda mm: row_of_parts(picture, mm - 100)
    b.play_to(500)
    assert [v.reason for v in b.verdicts if v.box] == [reason] * len(ROW)
    assert bool(b.pulses()) == bool(reason)
    assert b.controls.settings.limits == (limit,)


def test_sizes_in_mm_go_by_the_boards_own_scale(tmp_path):
    b, picture = parts_board(tmp_path)
    model = b.controls.model
    header = model.header.model_copy(update={"geometry": Geometry(mm_per_px=0.185)})
    b.controls.install("default", Model(header, model.classifier), "a" * 64)
    [region] = b.controls.model.grade(picture(("good", 64))).regions
    sizes = region.measurements
    assert sizes["length_mm"] == pytest.approx(0.2 * sizes["length_px"], abs=0.01)


def test_a_crowded_tile_is_uninspected_for_that_reason(tmp_path):
    b, picture = parts_board(tmp_path)
    heap = texture((128, 256))
    b.picture = lambda mm: heap ^ picture() % 2 if 100 < mm < 160 else picture()
    b.play_to(500)
    [verdict] = [v for v in b.verdicts if v.start_mm <= 130 < v.end_mm]
    assert (verdict.judgement, verdict.reason, verdict.action) == (
        "uninspected",
        "crowded",
        "fired",
    )
    assert "focus" not in b.alarms()


def film(lane, objects):
    """Objects are (verdict, place, the position from which it is seen)."""
    for mm in range(80, 130, 2):
        views = [
            Sighting(verdict, place, place, is_object=True)
            for verdict, place, first_mm in objects
            if mm >= first_mm and abs(place.start_mm + 2 - mm) < 10
        ]
        lane.coverage.add(mm, mm * MS, EMPTY, lane.tracker.see(mm, [views]))
    return [v for v in lane.verdicts() if v.judgement == "graded"]


def test_a_good_neighbour_whose_box_overlaps_does_not_outvote_a_bad_object(tmp_path):
    objects = [(GOOD, Place(100, 104, 0.4, 0.6), 0), (BAD, Place(101, 105, 0.45, 0.65), 100)]
    found = film(Lane(tmp_path, 500), objects)
    assert [(v.label, v.start_mm, v.end_mm) for v in found] == [
        ("good", 100, 101),
        ("bad", 101, 105),
    ]


def test_many_good_objects_take_next_to_nothing_from_a_reject_beside_them(tmp_path):
    objects = [(GOOD, Place(100, 104, k / 50, (k + 1) / 50), 0) for k in range(40)]
    found = film(Lane(tmp_path, 500), [*objects, (BAD, Place(100, 104, 0.9, 0.92), 0)])
    assert [v.label for v in found] == ["good"] * 40 + ["bad"]
    assert (found[-1].start_mm, found[-1].end_mm) == pytest.approx((100, 104), abs=0.05)


def test_the_shadow_comparison_counts_objects_where_every_tile_is_a_reject(tmp_path):
    b, picture = parts_board(tmp_path)
    live, pixels = b.controls.setup.model, row_of_parts(picture, 2)
    tiles = [GradedTile(0, pixels, live.grade(pixels), None)] * 4
    frames = [SimpleNamespace(position_mm=0, grade_ms=1, tiles=tiles)]

    def compared(candidate):
        comparison = ModelComparison(candidate, Guard(tiles=4), budget_ms=10, shadow_ms=1)
        while not comparison.finished:
            frames[0].position_mm += 1
            comparison.see(frames, live)
        totals = comparison.totals
        return totals.live_rejects, totals.candidate_rejects, comparison.failure is None

    assert compared(live) == (1, 1, True)
    assert compared(live.with_settings(limits=["length_px>10"])) == (1, 4, False)


def test_a_message_carries_only_so_many_regions_and_rejects_come_first():
    regions = sendable(replace(BAD, regions=(GOOD,) * 999 + (BAD,))).regions
    assert [r.reject for r in regions] == [True] + [False] * (MAX_SENT_REGIONS - 1)

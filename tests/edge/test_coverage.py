"""Which belt each frame speaks for. Frames here are 25.6 mm long."""

from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import MS
from beltgrade_edge.tracking.coverage import Coverage
from beltgrade_edge.tracking.ledger import Ledger
from beltgrade_edge.tracking.objects import Place, Sighting, Tracker
from beltgrade_protocol.verdict import BeltVerdict, Settings
from tests.edge.helpers import make_config

BELT = {"settings": Settings(), "lane": 0}
GOOD = BeltVerdict(label="good", score=0.9, reject=False, **BELT)
BAD = BeltVerdict(label="bad", score=0.8, reject=True, reason="class", nozzle=0, **BELT)
EMPTY = BeltVerdict.ungraded("empty", per_object=True, **BELT)
HALF_MM = 12.8


def unseen(reason):
    return BeltVerdict.ungraded("uninspected", True, reason=reason, nozzle=0, **BELT)


class Lane:
    def __init__(self, folder, fps):
        view = View.of(make_config(folder, camera={"fps": fps}), (128, 256), fps)
        self._verdicts = []
        self.ledger = Ledger(0, -HALF_MM, lambda order: None, self.record, unseen, int)
        self.coverage = Coverage(view, 0, self.ledger)
        self.tracker = Tracker(view.length_mm)

    def record(self, settled):
        self._verdicts.append(settled.verdict)

    def verdicts(self):
        self.coverage.flush()
        self.ledger.abandon(self.ledger.claimed_mm, "stopped")
        return self._verdicts

    def film(self, parts, judge, length_mm=8):
        """Parts pass at 4 mm a frame. `judge` gets a part's centre and the number of its view."""
        views = dict.fromkeys(parts, 0)
        for mm in range(0, 200, 4):
            near = [part for part in parts if abs(part - mm) < HALF_MM + length_mm / 2]
            if not near:
                self.coverage.add(mm, mm * MS, EMPTY)
                continue
            part = min(near, key=lambda part: abs(part - mm))
            start = max(part - length_mm / 2, mm - HALF_MM)
            end = min(part + length_mm / 2, mm + HALF_MM)
            seen = replace(unseen("cut_off"), cut_off=True)
            if end - start > length_mm - 1e-9:
                seen, views[part] = judge(part, views[part]), views[part] + 1
            place = Place(start, end, 0.4, 0.6)
            objects = self.tracker.see(mm, [[Sighting(seen, place, place, is_object=True)]])
            self.coverage.add(mm, mm * MS, EMPTY, objects)
        return [v for v in self.verdicts() if v.judgement != "empty"]


@given(steps=st.lists(st.floats(0, 70), min_size=1, max_size=50))
def test_belt_is_judged_by_a_frame_that_showed_it_or_else_uninspected(tmp_path_factory, steps):
    lane, positions = Lane(tmp_path_factory.mktemp("lane"), 40), [0.0]
    for step in steps:
        positions.append(positions[-1] + step)
    for index, mm in enumerate(positions):
        lane.coverage.add(mm, index * 25 * MS, replace(GOOD, frame=index))
    verdicts = lane.verdicts()
    assert all(a.end_mm == b.start_mm for a, b in pairwise(verdicts))
    assert verdicts[-1].end_mm == pytest.approx(positions[-1] + HALF_MM, abs=1e-5)
    jitter_mm = 0.02 * 2 * HALF_MM + 1e-6
    for v in verdicts:
        if v.judgement == "uninspected":
            middle = (v.start_mm + v.end_mm) / 2
            assert v.reason == "gap"
            assert all(abs(middle - mm) > HALF_MM for mm in positions)
        else:
            mm = positions[v.frame]
            assert mm - HALF_MM - jitter_mm <= v.start_mm < v.end_mm <= mm + HALF_MM + 1e-9


def test_overlapping_frames_each_judge_the_belt_in_their_middle(tmp_path):
    lane = Lane(tmp_path, 100)
    for mm in range(0, 100, 10):
        lane.coverage.add(mm, mm * MS, BAD if mm == 50 else GOOD)
    assert [(v.start_mm, v.end_mm) for v in lane.verdicts() if v.reject] == [(45, 55)]


@pytest.mark.parametrize(("fps", "uninspected"), [(100, []), (40, [(37.8, 62.2, "no_frame")])])
def test_a_dropped_frame_matters_only_where_no_neighbour_covers_it(tmp_path, fps, uninspected):
    lane = Lane(tmp_path, fps)
    for mm in range(0, 101, 1000 // fps):
        if mm != 50:
            lane.coverage.add(mm, mm * MS, GOOD)
    found = [(v.start_mm, v.end_mm, v.reason) for v in lane.verdicts() if v.reject]
    assert found == uninspected


def test_a_part_seen_in_several_frames_gets_one_verdict_by_majority(tmp_path):
    def judge(part, view):
        return BAD if (part == 100) != (view == 1) else GOOD

    verdicts = Lane(tmp_path, 250).film([50, 100, 124], judge)
    assert [(v.start_mm, v.end_mm, v.label, v.reject) for v in verdicts] == [
        (46, 54, "good", False),
        (96, 104, "bad", True),
        (120, 128, "good", False),
    ]


def test_a_part_that_is_never_seen_whole_is_ejected_uninspected(tmp_path):
    verdicts = Lane(tmp_path, 250).film([100], lambda *_: GOOD, length_mm=30)
    assert {(v.reason, v.reject) for v in verdicts} == {("cut_off", True)}
    assert (verdicts[0].start_mm, verdicts[-1].end_mm) == pytest.approx((85, 115), abs=4)

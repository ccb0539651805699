"""A line-scan camera over a belt that changes speed and stops, on a simulated clock."""

from collections import deque
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade_edge.cameras.feed import Frame, Pause
from beltgrade_edge.cameras.gige.lines import Rows
from beltgrade_edge.cameras.gige.receiver import Receiver
from beltgrade_edge.cameras.gige.settings import Mode
from beltgrade_edge.commissioning.motion import CardWatch
from beltgrade_edge.hardware import MS
from tests.edge.helpers import (
    START_NS,
    BoardBench,
    obvious_belt,
    part_painter,
    parts_model_bytes,
    write_config,
)

MM_PER_PX, BLOCK, TOP_MM_S, NOZZLE_MM = 0.2, 32, 500, 150
CAMERA_EPOCH_NS = 7 * 10**17
# Milliseconds and mm/s: full speed, a crawl, a stop of two seconds, and full speed again.
STOP_AND_GO = [(0, 500), (300, 500), (600, 100), (900, 100), (1000, 0), (3000, 0), (3300, 500)]


def travel_of(speeds):
    ms = np.arange(0, 8000, 0.1)
    mm = np.concatenate([[0], np.cumsum(np.interp(ms[:-1] + 0.05, *zip(*speeds, strict=True)))])
    mm /= 10_000
    return lambda at_ms: np.interp(at_ms, ms, mm)


def ruler(at_mm):
    """Lines that say where on the belt they were taken, in micrometres."""
    lines = np.zeros((len(at_mm), 256), np.uint8)
    lines[:, :4] = np.round(1000 * at_mm).astype("<u4")[:, None].view(np.uint8)
    return lines


def read_ruler(pixels):
    return np.ascontiguousarray(pixels[:, :4]).view("<u4")[:, 0] / 1000


class ScanBench(BoardBench):
    """The board's logic and the real odometer. This object is the camera, and the feed."""

    def __init__(self, folder, speeds, scene, trigger_mm=None, true_trigger_mm=None):
        camera = {"source": "gige", "address": "127.0.0.1", "line_scan": True}
        if trigger_mm:
            camera |= {"trigger": "Line1", "trigger_mm": trigger_mm}
        (folder / "parts.model").write_bytes(parts_model_bytes())
        path = write_config(
            folder,
            model="parts.model",
            camera=camera,
            belt={"speed_mm_s": TOP_MM_S, "encoder_mm_per_pulse": 0.5},
            pins={"encoder": 5},
            nozzles=[{"pin": 17, "distance_mm": NOZZLE_MM}],
        )
        path.write_text(path.read_text().replace("fps = 40\n", ""))
        super().__init__(path, obvious_belt(), travel_of(speeds))
        self.controls.arm(True)
        self.scene, self.scans, self.lost, self.lost_blocks = scene, [], 0, set()
        self.grading = scene is not ruler
        rate_hz = self.config.camera.exposures_per_s
        self.lines_ms = np.arange(50, 7900, 1000 / rate_hz)
        if trigger_mm:
            ms = np.arange(0, 8000, 0.1)
            marks_mm = np.arange(25, self.travel_mm(7900), true_trigger_mm or trigger_mm)
            self.lines_ms = np.interp(marks_mm, self.travel_mm(ms), ms)
        self._block = 0
        self.receiver = Receiver(self.config.camera, Mode("gray", BLOCK, 0, rate_hz), self, deque())

    def deliver(self, pixels, exposed_ns, source=None, position_mm=None):
        frame = Frame(len(self.scans), exposed_ns, pixels.copy(), None, position_mm, self.lost)
        self.scans.append(frame)
        self.waiting += [frame] * self.grading

    def lose(self, frames):
        self.lost += frames

    def pause(self, time_ns, line):
        if self.grading:
            self.inspector.wait(Pause(time_ns, line))

    def play_to(self, ms):
        """A block comes as soon as its last line is taken. The loop turns at least every 20 ms."""
        while self.ms < ms:
            lines_ms = self.lines_ms[self._block * BLOCK :][:BLOCK]
            self.run_to(min(lines_ms[-1] + 0.2, self.ms + 20))
            if self.ms < lines_ms[-1]:
                if self._block:  # the lines begin 25 mm along the belt
                    self.receiver.wait(self.now_ns)
            else:
                self._block += 1
                if self._block not in self.lost_blocks:
                    lines = self.scene(self.travel_mm(lines_ms))
                    camera_ns = CAMERA_EPOCH_NS + round(lines_ms[0] * MS * 1.0001)
                    self.receiver.take(self._block, camera_ns, lines, self.now_ns)
            if self.grading:
                self._turn()


def errors_mm(scans):
    """For each row, where it really was less where the board takes it to be."""
    behind_mm = (np.arange(128) - 63.5) * MM_PER_PX
    return np.array([read_ruler(f.pixels) - (f.position_mm - behind_mm) for f in scans])


def parts_at(*parts):
    """A belt with parts on it, each a kind and its place in mm."""
    picture, belt = part_painter(), []
    for start in range(0, 12_800, 128):
        belt.append(picture(*((kind, mm / MM_PER_PX - start) for kind, mm in parts)))
    rows, random = np.concatenate(belt), np.random.default_rng(1)

    def scene(at_mm):
        lines = rows[np.round(at_mm / MM_PER_PX).astype(int)]
        return lines + random.integers(0, 2, lines.shape, np.uint8)

    return scene


MODES = pytest.mark.parametrize("trigger_mm", [None, 0.2, 0.125])


@MODES
def test_every_row_is_placed_on_the_belt_through_ramps_and_a_stop(tmp_path, trigger_mm):
    bench = ScanBench(tmp_path, STOP_AND_GO, ruler, trigger_mm)
    bench.play_to(4000)
    errors = errors_mm(bench.scans)
    assert np.abs(errors).max() < 0.7  # little over one pulse of the encoder
    if trigger_mm:
        assert np.ptp(errors, axis=1).max() <= trigger_mm + 0.002  # and no picture is stretched
    steps_mm = np.diff([frame.position_mm for frame in bench.scans])
    assert steps_mm == pytest.approx(25.6, rel=0.011) and not bench.lost
    assert len(bench.scans) >= int((bench.travel_mm(4000) - 25 - 6.4) / 25.6)
    assert all(START_NS < a.exposed_ns < b.exposed_ns for a, b in pairwise(bench.scans))


@pytest.mark.parametrize("trigger_mm", [None, 0.2])
def test_air_hits_rejects_scanned_at_any_speed_and_a_stop_is_no_fault(tmp_path, trigger_mm):
    stop_mm = float(travel_of(STOP_AND_GO)(2000))
    # At full speed, while braking, half scanned when the belt stops, and while it sets off.
    rejects_mm = [100, 215, stop_mm, stop_mm + 45]
    parts = [("reject", mm) for mm in rejects_mm] + [("good", mm) for mm in (60, 160, 380)]
    bench = ScanBench(tmp_path, STOP_AND_GO, parts_at(*parts), trigger_mm)
    bench.play_to(4000)
    hit_mm = bench.travel_mm(np.array(bench.pulses())) - NOZZLE_MM
    assert hit_mm.mean(axis=1) == pytest.approx(rejects_mm, abs=1)
    assert np.ptp(hit_mm, axis=1) == pytest.approx(44 * MM_PER_PX, abs=2)
    assert not any(report.alarms for report in bench.reports)
    assert all(report.ready for report in bench.reports if report.time_ns > START_NS + 200 * MS)
    counters = bench.reports[-1].counters
    assert (counters.dropped, counters.uninspected_mm) == (0, 0)
    assert bench.close().counters.objects == len(parts)


@pytest.mark.parametrize("trigger_mm", [None, 0.2])
def test_a_lost_block_is_uninspected_and_nothing_else_is(tmp_path, trigger_mm):
    bench = ScanBench(tmp_path, [(0, 500)], parts_at(("good", 60)), trigger_mm)
    bench.lost_blocks = {15}
    bench.play_to(900)
    blind = [v for v in bench.verdicts if v.judgement == "uninspected"]
    assert {(v.reason, v.action) for v in blind} == {("no_frame", "fired")}
    start_mm = 25 + 14 * BLOCK * MM_PER_PX
    ends_mm = blind[0].start_mm, blind[-1].end_mm
    assert ends_mm == pytest.approx((start_mm, start_mm + BLOCK * MM_PER_PX), abs=0.4)
    assert bench.close().counters.dropped == 1


def test_triggers_further_apart_than_configured_leave_uninspected_belt(tmp_path):
    bench = ScanBench(tmp_path, [(0, 500)], ruler, trigger_mm=0.2, true_trigger_mm=0.21)
    bench.play_to(2000)
    assert np.abs(errors_mm(bench.scans)).max() < 2.5
    assert np.diff([frame.position_mm for frame in bench.scans]).max() > 25.6 + 2


@pytest.mark.parametrize("first_missed", [330, 370, 400, 440])
def test_belt_that_gave_no_triggers_is_in_no_frame(tmp_path, first_missed):
    bench = ScanBench(tmp_path, [(0, 500)], ruler, trigger_mm=0.2)
    bench.lines_ms = np.delete(bench.lines_ms, range(first_missed, first_missed + 50))
    bench.play_to(500)
    assert np.abs(errors_mm(bench.scans)).max() < 0.3
    missed_mm = 25 + (first_missed + 25) * MM_PER_PX
    assert min(abs(frame.position_mm - missed_mm) for frame in bench.scans) > 12.8 + 4.5
    assert bench.scans[-1].position_mm > missed_mm


def test_calibrate_finds_a_card_where_it_crossed_the_line(tmp_path):
    def scene(at_mm):
        return np.where((at_mm > 230) & (at_mm < 260), 200, 40).astype(np.uint8)[:, None]

    bench = ScanBench(tmp_path, STOP_AND_GO, lambda at_mm: np.tile(scene(at_mm), 256))
    bench.grading, watch = False, CardWatch(40, MM_PER_PX, leading=True)
    bench.play_to(1000)
    found_mm = [mm for f in bench.scans for mm in watch.edges_mm(f.pixels, f.middle_mm(None))]
    assert found_mm == pytest.approx([230], abs=0.5)


def test_lines_that_change_give_away_a_dead_encoder(tmp_path):
    random = np.random.default_rng(0)
    rows = random.integers(30, 200, (6000, 256), np.uint8)
    bench = ScanBench(tmp_path, [(0, 500)], lambda mm: rows[(mm / MM_PER_PX).astype(int)])
    bench.encoder_fault = "silent"
    bench.play_to(1500)
    assert "encoder" in bench.alarms() and not bench.reports[-1].ready
    assert bench.close().counters.uninspected_mm == pytest.approx(700, abs=100)


def test_a_dark_picture_that_stopped_the_belt_is_forgiven_by_disarming(tmp_path):
    dark = np.zeros((BLOCK, 256), np.uint8)
    bench = ScanBench(tmp_path, [(0, 500), (900, 500), (1200, 0)], lambda _: dark)
    bench.play_to(2500)
    assert bench.alarms()[0] == "no_light"
    bench.controls.arm(False)
    bench.play_to(2700)
    bench.controls.arm(True)
    bench.play_to(2900)
    assert bench.reports[-1].ready


@given(st.lists(st.tuples(st.floats(-40, 0), st.floats(0, 1.5)), min_size=1, max_size=30))
def test_each_row_takes_a_nearby_line_even_if_the_odometer_goes_back(moves):
    rows, at_mm, strips = Rows((32, 256), 1.0), 2000.0, []
    for index, (back_mm, pitch_mm) in enumerate(moves):
        lines_mm = at_mm + back_mm * (index % 5 == 4) + pitch_mm * np.arange(1, 17)
        strips += rows.add(ruler(lines_mm), lines_mm)
        at_mm = lines_mm[-1]
    for pixels, middle_mm in [*strips, *rows.cut()]:
        assert np.abs(read_ruler(pixels) - (middle_mm + 15.5 - np.arange(32))).max() <= 1.501

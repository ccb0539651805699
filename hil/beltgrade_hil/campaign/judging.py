"""Judging a run's lot reports against the simulator's truth and the valve's pin."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from beltgrade_edge.hardware import SECOND
from beltgrade_hil.campaign.playing import BELT, OUTBOX_NS, SPEED_MM_S, PlayedRun, at_ns
from beltgrade_hil.campaign.schedule import DARK, FOG_PX, ORDINARY_LIGHT, RECIPES, Fault
from beltgrade_hil.rig.checks import AIM_SLACK_MM
from beltgrade_hil.rig.scoring import (
    GOOD,
    Span,
    blown_mm,
    high_spans,
    length,
    overlap,
    shrunk,
    union,
)
from beltgrade_hil.rig.simulated_board import BOOT_NS
from beltgrade_protocol.intervals import difference
from beltgrade_trainer.reports.contents import Report

FALSE_CLEAR = "lots that read all clear, though bad, strange or unseen product passed"
WRONG_LENGTH = "lots whose uninspected length is out by over 2% and one frame"
FALSE_ALARM = "lots with no fault that do not read all clear"
FRAME_MM = BELT.frame_mm
LENGTH_SHARE = 0.02
ROUNDING_MM = 0.1
UNSENT_S = 1.0  # a board that dies may lose its last second of verdicts
NO_ODOMETER = ("encoder", "nozzle", "board", "network")


class JudgedLot(NamedTuple):
    name: str
    fault_free: bool
    passed_mm: dict[str, float]  # of bad, strange and unseen product
    problems: dict[str, str]  # by kind
    description: str


def judge_lots(run: PlayedRun) -> Iterator[JudgedLot]:
    truth = _Truth(run)
    for name, lot in truth.in_force("lot", None):
        if name in run.reports:
            yield _judge(truth, name, lot, run.reports[name])


def _judge(truth: "_Truth", name: str, lot: Span, report: Report | None) -> JudgedLot:
    # A change of lot lands between two frames, so the frame at each end may go to either lot.
    inside = shrunk([lot], FRAME_MM)
    each_mm = {kind: length(overlap(spans, inside)) for kind, spans in truth.passed.items()}
    passed_mm = {kind: mm for kind, mm in each_mm.items() if mm > AIM_SLACK_MM}
    fault_free = truth.is_fault_free(lot)
    least_mm, most_mm = truth.uninspected_mm(lot)
    reported_mm = inspected_mm = 0.0
    if report:
        totals = report.totals
        # A time without verdicts has no length in a report, so it counts at full speed.
        gaps_s = sum(belt.no_verdicts_s for belt in report.belts)
        reported_mm = totals.uninspected_mm + gaps_s * SPEED_MM_S
        kinds = ("passed", "stray_air", "ejected", "suppressed", "empty")
        inspected_mm = sum(getattr(totals, f"{kind}_mm") for kind in kinds)
    # Belt that is in no total at all was not inspected either.
    least_mm = max(least_mm, min(most_mm, length([lot]) - inspected_mm - FRAME_MM))
    findings = " ".join(report.findings) if report else "The trainer has no such lot."
    passed = ", ".join(f"{mm:.0f} mm {kind}" for kind, mm in passed_mm.items()) or "nothing wrong"
    lengths = f"{reported_mm:.0f} mm reported uninspected, truly {least_mm:.0f} to {most_mm:.0f}"

    problems, all_clear = {}, bool(report and report.all_clear)
    if all_clear and passed_mm:
        problems[FALSE_CLEAR] = f"all clear, but {passed} passed"
    nearest_mm = min(max(reported_mm, least_mm), most_mm)
    if abs(reported_mm - nearest_mm) > max(LENGTH_SHARE * nearest_mm, FRAME_MM) + ROUNDING_MM:
        problems[WRONG_LENGTH] = lengths
    if fault_free and not all_clear:
        problems[FALSE_ALARM] = f"no fault, but: {findings}"
    place = f"{lot.start:.0f} to {lot.end:.0f} mm"
    description = f"{place}; {passed} passed; {lengths}; the report says: {findings}"
    return JudgedLot(name, fault_free, passed_mm, problems, description)


class _Truth:
    """Places are on the belt. Belt belongs to the settings in force as it passed the camera."""

    def __init__(self, run: PlayedRun) -> None:
        self._run, timeline, nozzle = run, run.timeline, run.config.nozzles[0]
        self._at_mm = timeline.position_mm
        self._reach_mm = nozzle.distance_mm + FRAME_MM
        whole = Span(0, self._at_mm(run.end_ns))
        seen = union(
            Span(self._at_mm(ns) - FRAME_MM / 2, self._at_mm(ns) + FRAME_MM / 2)
            for ns in run.exposures_ns
            if timeline.value("brightness", ns) > DARK and timeline.value("blur_px", ns) < FOG_PX
        )
        self._unseen = _without([whole], seen)
        product = run.belt.stretches(*whole)

        def holding(labels: Iterable[str]) -> list[Span]:
            return union(Span(one.start_mm, one.end_mm) for one in product if one.label in labels)

        bad = [
            span
            for recipe, in_force in self.in_force("recipe", run.config.first_recipe)
            for span in overlap(holding(RECIPES[recipe]), [in_force])
        ]
        self._strange = holding(set(BELT.products) - {GOOD, *RECIPES["strict"]})
        # A frame that shows two products may go either way.
        wrong = {
            "bad": shrunk(union(bad), FRAME_MM),
            "strange": shrunk(self._strange, FRAME_MM),
            "unseen": shrunk(self._unseen, AIM_SLACK_MM / 2),
        }
        blown = blown_mm(high_spans(run.valve, run.end_ns), nozzle, timeline)
        self.passed = {kind: _without(spans, blown) for kind, spans in wrong.items()}

    def in_force(self, setting: str, first: Any) -> list[tuple[Any, Span]]:
        changes = [(ns, one.value) for ns, one in self._run.changes if one.setting == setting]
        if setting == "lot":
            changes = [change for change in changes if change[0] < self._last_heard_ns()]
        changes = [(BOOT_NS, first), *changes]
        ends_ns = [*(ns for ns, _ in changes[1:]), self._run.end_ns]
        return [
            (value, Span(self._at_mm(start_ns), self._at_mm(end_ns)))
            for (start_ns, value), end_ns in zip(changes, ends_ns, strict=True)
        ]

    def _last_heard_ns(self) -> float:
        """A board that dies for good while it is cut off takes its later lots with it."""
        faults = {fault.key: fault for fault in self._run.schedule.faults}
        cut, down = faults.get("network"), faults.get("board")
        if cut and down and down.end_s == math.inf and cut.start_s < down.start_s <= cut.end_s:
            return at_ns(cut.start_s)
        return math.inf

    def is_fault_free(self, lot: Span) -> bool:
        """All of it was sorted and reported before the run's first fault or disarming."""
        starts_mm = [self._at_mm(ns) for ns, one in self._run.changes if one.setting == "armed"]
        for fault in self._run.schedule.faults:
            unsent_mm = UNSENT_S * SPEED_MM_S * (fault.key in ("board", "network"))
            starts_mm.append(self._at_mm(at_ns(fault.start_s)) - unsent_mm)
        return all(start_mm > lot.end + self._reach_mm + FRAME_MM for start_mm in starts_mm)

    def uninspected_mm(self, lot: Span) -> tuple[float, float]:
        """The least and the most. Between them lies belt that a board may fairly call either."""
        doubtful, standing_mm = [*self._unseen, *shrunk(self._strange, -FRAME_MM / 2)], 0.0
        for fault in self._run.schedule.faults:
            if (times_ns := self._doubt_ns(fault)) is None:
                continue
            start_mm, end_mm = map(self._at_mm, times_ns)
            doubtful.append(span := Span(start_mm - FRAME_MM / 2, end_mm + FRAME_MM / 2))
            unmeasured = fault.key in NO_ODOMETER or not self._run.schedule.sensors
            if unmeasured and overlap(shrunk([lot], -FRAME_MM), [span]):
                # A board that cannot measure its belt must count it as moving while it stands.
                full_mm = SPEED_MM_S * (times_ns[1] - times_ns[0]) / SECOND
                standing_mm += full_mm - (end_mm - start_mm)
        least_mm = length(overlap(self._unseen, [lot]))
        return least_mm, length(overlap(union(doubtful), [lot])) + standing_mm

    def _doubt_ns(self, fault: Fault) -> tuple[int, int] | None:
        """When a fault may keep belt from being inspected or measured."""
        start_ns, end_ns = at_ns(fault.start_s), at_ns(fault.end_s)
        never_back = any(one.end_s == math.inf for one in self._run.schedule.faults)
        if fault.key == "board" or (fault.key == "network" and never_back):
            # The journal outlives a kill, but is read only when the board starts again.
            unsent = never_back or fault.value == "power cut"
            start_ns -= round(UNSENT_S * SECOND) if unsent else OUTBOX_NS
            # Verdicts on their way to the nozzle die with the board.
            timeline = self._run.timeline
            sorted_mm = timeline.odometer_mm(start_ns) - self._reach_mm + FRAME_MM / 2
            start_ns = timeline.reaches_ns(sorted_mm) or start_ns
        elif fault.key == "brightness":
            if fault.value in ORDINARY_LIGHT:
                return None
        elif fault.key == "camera":
            if self._run.schedule.sensors:  # or else the pictures are its odometer
                return None
        elif fault.key not in ("blur_px", "encoder", "nozzle"):
            return None
        return start_ns, min(end_ns, self._run.end_ns)


def _without(spans: list[Span], cuts: list[Span]) -> list[Span]:
    return [Span(*span) for span in difference(spans, cuts)]

"""Counts what happens and turns it into alarms and health reports."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace

from beltgrade.quantity.model import Quantity
from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.health.alarms import ALARMS, Alarm
from beltgrade_edge.health.recent_measurements import RecentMeasurements
from beltgrade_edge.nozzle.messages import Intent, Status
from beltgrade_edge.vision.observer import Counters, Health, State
from beltgrade_protocol.measurements import is_object
from beltgrade_protocol.verdict import REMAINDER, BeltVerdict, Settings

RECENT_FRAMES = 500
# How long a condition must last before it is an alarm. One that is not listed needs no time.
PATIENCE_NS = {
    "camera_frozen": 300 * MS,
    "no_light": 300 * MS,
    "empty_belt": 3 * SECOND,
}
# Reasons for a suppressed shot that have no alarm of their own name.
SUPPRESSION_ALARMS = {
    "pulse_limit": "valve_limit",
    "duty_limit": "valve_limit",
    "late": "late_shots",
    "vision_silent": "late_shots",
}
EMPTY_OF_PARTS_NS = 60 * SECOND  # parts come with gaps between them
FRESH_FRAMES = 4  # a restart gives a frozen camera a new picture or two, which is no cure
SPELL_NS = 10 * SECOND  # for five lost frames, or nothing but rejects
# A passing event keeps its alarm up for this long, so that one that recurs is one alarm, not many.
HOLD_NS = 60 * SECOND


class Monitor:
    def __init__(self, view: View) -> None:
        self._view = view
        self._since_ns: dict[str, int] = {}
        self._until_ns: dict[str, int] = {}
        self._losses_ns: deque[int] = deque(maxlen=5)
        self._fresh_frames = 0
        self._rejects_since_ns: dict[int, int] = {}  # by lane
        self._timings: deque[tuple[int, float, float]] = deque(maxlen=RECENT_FRAMES)
        self._measurements = RecentMeasurements()
        self.counters = Counters()
        self.image = ImageStats(brightness=0, contrast=0, sharpness=0)
        self.labels: Counter[str] = Counter()
        self.uninspected_mm: dict[str, float] = {}
        self.suppressed_reasons: Counter[str] = Counter()

    def condition(self, code: str, holds: bool, now_ns: int, patience_ns: int = 0) -> None:
        if holds:
            self._since_ns.setdefault(code, now_ns + (patience_ns or PATIENCE_NS.get(code, 0)))
        else:
            self._since_ns.pop(code, None)

    def compared_frame(self, is_repeat: bool, now_ns: int) -> None:
        self._fresh_frames = 0 if is_repeat else self._fresh_frames + 1
        is_raised = now_ns >= self._since_ns.get("camera_frozen", now_ns + 1)
        lasts = is_raised and self._fresh_frames < FRESH_FRAMES
        self.condition("camera_frozen", is_repeat or lasts, now_ns)
        if lasts:  # those few pictures are dark, and say nothing of the product
            self._rejects_since_ns.clear()

    def lost_frame(self, now_ns: int) -> None:
        """One is no cause for alarm; several in a short time are, unless the camera is broken."""
        if self._since_ns.keys() & {"camera_frozen", "camera_hung"}:
            return
        self._losses_ns.append(now_ns)
        if (
            len(self._losses_ns) == self._losses_ns.maxlen
            and now_ns - self._losses_ns[0] < SPELL_NS
        ):
            self._until_ns["frames_lost"] = now_ns + HOLD_NS

    def judged(self, lane: int, reject: bool, now_ns: int) -> None:
        """Lane by lane, since a mark on the lens is a spot in one lane alone."""
        if not reject:
            self._rejects_since_ns.pop(lane, None)
        elif now_ns - self._rejects_since_ns.setdefault(lane, now_ns) >= SPELL_NS:
            self._until_ns["all_rejected"] = now_ns + HOLD_NS

    def timed(self, exposed_ns: int, grade_ms: float, latency_ms: float) -> None:
        self._timings.append((exposed_ns, grade_ms, latency_ms))

    def settled(self, verdict: BeltVerdict, now_ns: int) -> None:
        counters, length_mm = self.counters, verdict.length_mm
        if verdict.reason != REMAINDER:
            self._count(verdict)
        if verdict.judgement == "uninspected" and (reason := verdict.reason):
            counters.uninspected_mm += length_mm
            self.uninspected_mm[reason] = self.uninspected_mm.get(reason, 0) + length_mm
        else:
            counters.inspected_mm += length_mm
            counters.unfamiliar_mm += length_mm * verdict.unfamiliar
        if verdict.measurements:
            self._measurements.add(verdict, now_ns)
            if is_object(verdict):
                counters.objects += 1
                counters.objects_lost += verdict.action == "fired" and not verdict.reject
        if code := SUPPRESSION_ALARMS.get(verdict.suppressed_by or ""):
            self._until_ns[code] = now_ns + HOLD_NS

    def _count(self, verdict: BeltVerdict) -> None:
        counters = self.counters
        setattr(counters, verdict.action, getattr(counters, verdict.action) + 1)
        if verdict.suppressed_by:
            self.suppressed_reasons[verdict.suppressed_by] += 1
        if verdict.judgement == "uninspected" and verdict.reason:
            return
        if verdict.unfamiliar:  # its label is only a guess
            counters.unfamiliar += 1
        elif verdict.reason == "anomaly":
            counters.spots += 1
        else:
            self.labels[verdict.label] += 1

    def alarms(self, now_ns: int, others: Iterable[str] = ()) -> tuple[Alarm, ...]:
        """Faults first."""
        codes = {code for code, since_ns in self._since_ns.items() if now_ns >= since_ns}
        codes.update(others, (code for code, ns in self._until_ns.items() if now_ns < ns))
        return tuple(alarm for code, alarm in ALARMS.items() if code in codes) if codes else ()

    def state(self, intent: Intent, alarms: tuple[Alarm, ...]) -> State:
        if alarms and alarms[0].severity == "fault":
            return "fault"
        if not intent.started:
            return "starting"
        if intent.collecting:
            return "collecting"
        if not intent.armed:
            return "disarmed"
        return "dry_run" if self._view.config.ejection.dry_run else "sorting"

    def health(
        self,
        now_ns: int,
        state: State,
        settings: Settings,
        alarms: tuple[Alarm, ...],
        status: Status,
        quantity: Quantity | None = None,
    ) -> Health:
        timings = self._timings
        grades_ms = sorted(timing[1] for timing in timings) or [0.0]
        latencies_ms = sorted(timing[2] for timing in timings) or [0.0]
        recent_ns = [timing[0] for timing in timings if now_ns - timing[0] < 3 * SECOND]
        span_ns = recent_ns[-1] - recent_ns[0] if recent_ns else 0
        return Health(
            time_ns=now_ns,
            state=state,
            ready=status.ready and state not in ("fault", "stopped"),
            settings=settings,
            alarms=alarms,
            counters=replace(
                self.counters,
                pulses=status.pulses,
                late_pulses=status.late_pulses,
                encoder_missed=status.encoder_missed,
            ),
            inputs=status.inputs,
            position_mm=status.position_mm,
            speed_mm_s=status.speed_mm_s,
            fps=(len(recent_ns) - 1) * SECOND / span_ns if span_ns > 0 else 0,
            grade_ms=grades_ms[len(grades_ms) // 2],
            budget_ms=self._view.budget_ms,
            latency_ms=latencies_ms[len(latencies_ms) // 2],
            latency_p99_ms=latencies_ms[len(latencies_ms) * 99 // 100],
            deadline_ms=self._view.deadline_ms,
            brightness=self.image.brightness,
            contrast=self.image.contrast,
            sharpness=self.image.sharpness,
            measurements=self._measurements.means(settings, quantity, now_ns),
        )

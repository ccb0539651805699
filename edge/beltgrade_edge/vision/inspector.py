"""Everything that the vision process decides. It never sleeps, and its clock is passed in."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.correction import Correction
from beltgrade_edge.cameras.feed import FIRST_FRAME_NS, Frame, Pause, frames_between, patience_ns
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.controls import Controls, LaneStats, Setup
from beltgrade_edge.hardware import MS, SECOND, Clock
from beltgrade_edge.health.monitor import EMPTY_OF_PARTS_NS, Monitor
from beltgrade_edge.health.unfamiliar_run import UnfamiliarRun
from beltgrade_edge.nozzle.messages import AirPulse, Intent, Request, Slip, Status, ValveReport
from beltgrade_edge.nozzle.odometer import Track
from beltgrade_edge.tracking.coverage import Coverage
from beltgrade_edge.tracking.ledger import Ledger, Settled
from beltgrade_edge.tracking.neighbours import Neighbours
from beltgrade_edge.tracking.objects import TrackedObject, Tracker
from beltgrade_edge.tracking.settings_log import SettingsLog
from beltgrade_edge.tracking.slippage import Slippage
from beltgrade_edge.vision.bare_belt import BareBelt
from beltgrade_edge.vision.grader import LaneGrader, LaneResult
from beltgrade_edge.vision.image_health import LaneWatch, image_stats
from beltgrade_edge.vision.motion import has_moved, line_has_moved
from beltgrade_edge.vision.observer import GradedFrame, GradedTile, Health, Observer, State
from beltgrade_edge.vision.picture import PictureGrader
from beltgrade_protocol.verdict import BeltVerdict, Settings

log = logging.getLogger(__name__)

AHEAD_NS = 50 * MS  # over two ticks


class Inspector:
    """Give it frames with `see` and outcomes with `hear`, and `tick` it at least every 20 ms.

    Orders go out through `send`. `intent` is what the nozzle process's next beat should say.
    """

    _graders: list[LaneGrader]
    _runs: list[UnfamiliarRun]
    _baselines: tuple[LaneStats, LaneStats]  # of the product and the bare belt, as last saved

    def __init__(
        self,
        controls: Controls,
        track: Track,
        send: Callable[[Request], None],
        observers: Sequence[Observer],
        clock: Clock,
    ) -> None:
        self._controls, self._track, self._send = controls, track, send
        self._observers, self._clock = observers, clock
        self._view = view = controls.view
        self._live = view.config.camera.live
        # Photos and videos are taken as they are: `capture` has already corrected its own.
        self._calibration = controls.calibration if self._live else Calibration()
        self._correct = Correction(self._calibration, view.shape)
        blank = np.zeros((4, 4, 3), np.uint8)
        image_stats(blank)  # these two load their kernels
        has_moved(blank, blank)
        # Dated as they are made, since the loop may be busy or have no frames.
        self._changes: deque[tuple[int, Settings]] = deque()
        controls.on_change = lambda settings: self._changes.append((clock(), settings))
        self._setup = controls.setup
        self._settings_log = SettingsLog(self._setup.settings)
        self._start_watching()
        self._ledgers: list[Ledger] = []  # from the first frame, or from the alarm for its lack
        self._coverage: list[Coverage] = []
        self._pictures, self._tracker = PictureGrader(view), Tracker(view.length_mm)
        self._neighbours = Neighbours(view.lanes, self._count)
        self._slippage = Slippage(view.config)
        self._settled: list[BeltVerdict] = []
        self._previous: Frame | None = None
        self._pause: Pause | None = None
        self._frame_due_ns = clock() + FIRST_FRAME_NS
        self._grade_ns = 0
        self._standing = False  # going by the pictures
        self._finished = self._repeating = False
        self._reported: tuple[object, ...] = ()
        self._reported_ns = 0
        self.monitor = Monitor(view)
        self.intent = Intent()
        self.camera_frozen = False

    @property
    def drained(self) -> bool:
        """Whether the frames have ended and all their belt has passed the nozzles."""
        if not self._finished:
            return False
        # What is unsettled a second beyond the last nozzle was lost with a nozzle process.
        config = self._view.config
        reach_mm = max(n.distance_mm for n in config.nozzles) + config.ejection.margin_mm
        gone_mm = self._track.position_mm(self._clock()) - reach_mm - config.belt.speed_mm_s
        return all(max(x.settled_mm, gone_mm) >= x.claimed_mm - 1e-6 for x in self._ledgers)

    def see(self, frame: Frame, backlog: bool = False) -> None:
        """`backlog` says that newer frames are waiting."""
        began_ns, counters = self._clock(), self.monitor.counters
        position_mm = frame.middle_mm(self._track)
        self._begin(position_mm - self._view.length_mm / 2)
        self._adopt(self._controls.setup)
        previous, self._previous = self._previous, frame
        self._frame_due_ns = began_ns + patience_ns(self._view.fps)

        overflowed, counters.frames = frame.index - counters.frames, frame.index + 1
        if self._view.config.camera.follows_belt:
            if lost := frame.lost - (previous.lost if previous else 0):
                counters.dropped += lost
                self._lose("no_frame", began_ns)
        elif self._live and previous:
            between = frames_between(previous.exposed_ns, frame.exposed_ns, self._view.fps)
            if between > overflowed:
                counters.dropped += between - overflowed
                self.monitor.lost_frame(began_ns)
        # Grading a frame that will be late anyway would make the next ones late too.
        hopeless = backlog and self._late(position_mm, began_ns + self._grade_ns)
        if overflowed or hopeless:
            counters.skipped += overflowed + hopeless
            self._lose("late", began_ns)
        if hopeless:
            return
        pixels = self._correct(frame.pixels)
        if self._frozen(frame, previous):
            counters.unusable += 1
            self._lose("frozen", began_ns)
            # A restarted camera's first picture is dark. Repeats of it say nothing of the lamp.
            self.monitor.condition("no_light", False, began_ns)
            tiles = self._view.tiles(pixels)
            graded = [GradedTile(lane, tile, None, "frozen") for lane, tile in enumerate(tiles)]
        else:
            travel_mm = position_mm - (previous or frame).middle_mm(self._track)
            graded = self._grade(frame, pixels, position_mm, travel_mm)
        if self._live and previous:
            self._check_motion(frame, previous, graded)

        now_ns = self._clock()
        self._grade_ns = now_ns - began_ns
        grade_ms, latency_ms = self._grade_ns / MS, (now_ns - frame.exposed_ns) / MS
        self.monitor.timed(frame.exposed_ns, grade_ms, latency_ms)
        record = GradedFrame(
            frame.index,
            frame.exposed_ns,
            position_mm,
            pixels,
            tuple(graded),
            self._setup.settings,
            grade_ms,
            latency_ms,
        )
        for observer in self._observers:
            observer.graded(record)

    def wait(self, pause: Pause) -> None:
        """The camera works, and is waiting for the belt. The same pause may be given again."""
        if pause is self._pause:
            return
        previous, self._pause, now_ns = self._pause, pause, self._clock()
        self._frame_due_ns = now_ns + patience_ns(self._view.fps)
        self._begin_unseen(self._track.position_mm(pause.time_ns))
        if self._track.speed_mm_s:
            return
        moved = None
        if previous and previous.line is not None and pause.line is not None:
            moved = line_has_moved(previous.line, pause.line)
        self._follow_motion(moved, (previous or pause).time_ns, pause.time_ns, bare=False)
        # A fault may be what stopped the belt, and then no frame will come to end it.
        settings, self._repeating = self._controls.setup.settings, False
        for lane, (ledger, run) in enumerate(zip(self._ledgers, self._runs, strict=True)):
            nothing = BeltVerdict.ungraded("empty", lane=lane, settings=settings)
            ledger.claim(ledger.claimed_mm, nothing)
            run.see(None, 0, pause.time_ns)
        self.monitor.condition("unfamiliar_run", any(run.too_long for run in self._runs), now_ns)
        if not settings.armed:
            self.monitor.condition("no_light", False, now_ns)
            self.monitor.condition("camera_frozen", False, now_ns)
        self.monitor.condition("empty_belt", False, now_ns)

    def hear(self, outcome: ValveReport | AirPulse, backlog: bool = False) -> None:
        if not self._ledgers:
            return  # a test pulse before the first frame
        self._log_changes()
        ledger = self._ledgers[outcome.lane]
        if isinstance(outcome, AirPulse):
            ledger.air.append(outcome)
            return
        if backlog:
            ledger.missing = "late"  # its frame is probably among those waiting
        ledger.settle(outcome)

    def finish(self) -> None:
        """There will be no more frames."""
        self._finished = True
        for coverage in self._coverage:
            coverage.flush()

    def tick(self, status: Status, nozzle_running: bool = True) -> None:
        now_ns, monitor, setup = self._clock(), self.monitor, self._controls.setup
        self._log_changes()
        hung = self._live and not self._finished and now_ns > self._frame_due_ns
        if hung:
            self._begin_unseen(status.position_mm)
        for coverage in self._coverage:
            if coverage.overdue(now_ns):  # belt that is nearly at the nozzles cannot wait for it
                coverage.flush(self._due_mm(now_ns) + status.speed_mm_s * AHEAD_NS / SECOND)
        if not nozzle_running:
            self._slippage.lose_odometer()
            due_mm = self._view.due_mm(self._track.position_mm(now_ns), status.speed_mm_s)
            for ledger in self._ledgers:
                # In steps of a frame, so that a long outage does not leave countless slivers.
                if due_mm > ledger.settled_mm + self._view.length_mm:
                    ledger.abandon(due_mm, "nozzle_process")
        if hung:
            self._standing = False
            self._slippage.lose_sight()
        if self._live and self._ledgers and nozzle_running:
            self._slip(now_ns, status)
        monitor.condition("camera_hung", hung, now_ns)
        monitor.condition("nozzle_process", not nozzle_running, now_ns)
        collecting = setup.settings.collecting
        monitor.condition("no_model", collecting, now_ns)
        monitor.condition("model_missing", setup.model is None and not collecting, now_ns)
        monitor.condition("sensitivity", setup.ejects_good, now_ns)
        monitor.condition("disk", self._controls.unsaved, now_ns)

        own = monitor.alarms(now_ns)
        self.camera_frozen = self._repeating and any(alarm.code == "camera_frozen" for alarm in own)
        self.intent = Intent(
            armed=setup.settings.armed,
            started=self._previous is not None or self._pause is not None,
            collecting=collecting,
            finished=self._finished,
            fault=own[0].code if own and own[0].severity == "fault" else None,
            standing=self._standing,
        )
        self._report(now_ns, status)

    def close(self, status: Status) -> Health:
        """Settle the belt that was still on its way to the nozzles, and return the last health."""
        # A camera that has failed has claimed none of the belt that went by since.
        blind = self._live and not self._finished
        self.finish()
        self._log_changes()
        for ledger in self._ledgers:
            unseen = blind and status.position_mm > ledger.claimed_mm + self._view.length_mm
            ledger.abandon(status.position_mm if unseen else ledger.claimed_mm, "stopped")
        return self._report(self._clock(), status, "stopped")

    def _grade(
        self, frame: Frame, pixels: Pixels, position_mm: float, travel_mm: float
    ) -> list[GradedTile]:
        monitor, grades = self.monitor, []
        tiles = self._view.tiles(pixels)
        lanes = cache(lambda model: self._pictures.grade(model, pixels, tiles, position_mm))
        for lane, tile in enumerate(tiles):
            try:
                grade = self._graders[lane].grade(tile, frame, position_mm, self._setup, lanes)
            except BeltgradeError as error:
                if self._live:
                    raise
                log.warning("skipped %s: %s", frame.source or frame.index, error)
                grade = LaneResult(
                    GradedTile(lane, tile, None, "no_frame"), monitor.image, "no_frame"
                )
            grades.append(grade)
        in_lanes: list[list[TrackedObject]] = [[] for _ in grades]
        for known in self._tracker.see(position_mm, [grade.sightings for grade in grades]):
            for lane in known.place.lanes(len(grades)):
                in_lanes[lane].append(known)
        for grade, objects, coverage, run in zip(
            grades, in_lanes, self._coverage, self._runs, strict=True
        ):
            if isinstance(grade.background, str):
                coverage.miss(grade.background)
            else:
                coverage.add(position_mm, frame.exposed_ns, grade.background, objects)
            seen = None if grade.tile.problem == "empty" else grade.tile.verdict
            step_mm = min(max(travel_mm, 0), self._view.length_mm)
            run.see(None if grade.void else seen, step_mm, frame.exposed_ns)

        now_ns = self._clock()
        if any(grade.tile.verdict for grade in grades):
            monitor.counters.graded += 1
            if self._late(position_mm, now_ns):
                monitor.counters.late += 1
                monitor.lost_frame(now_ns)
        else:
            monitor.counters.unusable += 1
        monitor.image = grades[len(grades) // 2].stats
        monitor.condition("no_light", any(g.void == "lighting" for g in grades), now_ns)
        monitor.condition("unfamiliar_run", any(run.too_long for run in self._runs), now_ns)
        moving, empty = self._track.speed_mm_s > 0, all(g.tile.problem == "empty" for g in grades)
        has_gaps = any(g.tile.verdict and g.tile.verdict.per_object for g in grades)
        monitor.condition("empty_belt", moving and empty, now_ns, EMPTY_OF_PARTS_NS * has_gaps)
        for lane, grade in enumerate(grades):
            if grade.tile.verdict and grade.tile.problem != "empty":
                monitor.judged(lane, grade.tile.verdict.reject_share > 0.5 and moving, now_ns)
        baselines = (
            tuple(grader.watch.baseline for grader in self._graders),
            tuple(grader.belt.seen for grader in self._graders),
        )
        if self._live and baselines != self._baselines:
            self._baselines = baselines
            self._controls.keep_baselines(self._setup, *baselines)
        return [grade.tile for grade in grades]

    def _frozen(self, frame: Frame, previous: Frame | None) -> bool:
        """Sensor noise alone makes every real picture differ, unless it is all black or white.

        A picture that froze on a moving belt stays frozen when the belt stops, further on.
        """
        self._repeating = same = (
            self._live
            and previous is not None
            and (self._track.speed_mm_s > 0 or self._repeating)
            and frame.pixels[0].tobytes() == previous.pixels[0].tobytes()  # quick, and rarely true
            and np.array_equal(frame.pixels[::8], previous.pixels[::8])
            and frame.pixels.min() < frame.pixels.max()
        )
        self.monitor.compared_frame(same, self._clock())
        return same

    def _check_motion(self, frame: Frame, previous: Frame, tiles: Sequence[GradedTile]) -> None:
        """A moving picture gives away a dead encoder, or a dead `belt_running` input.

        Once raised, that fault holds until the odometer runs or the board is disarmed: an empty or
        stopped belt, which the fault itself brings about, is no sign of a repair.
        """
        moved = has_moved(previous.pixels, frame.pixels)
        # What stands still in a picture without product may be part of the machine.
        product = any(tile.problem in (None, "cut_off") for tile in tiles)
        self._standing = moved is False and (product or self._standing)
        bare = all(tile.problem == "empty" for tile in tiles)
        self._follow_motion(moved, previous.exposed_ns, frame.exposed_ns, bare)

    def _follow_motion(self, moved: bool | None, from_ns: int, to_ns: int, bare: bool) -> None:
        self._slippage.see(moved, from_ns, to_ns, bare)
        held = self.intent.fault == "encoder" and self.intent.armed and not self._track.speed_mm_s
        self.monitor.condition("encoder", held or self._slippage.sensor_dead, self._clock())

    def _slip(self, now_ns: int, status: Status) -> None:
        """Moving the odometer on also clears the orders whose product has long gone by."""
        owed_mm = self._slippage.owed_mm
        if length_mm := self._slippage.take_mm(now_ns, status, "encoder" in status.faults):
            for coverage, ledger in zip(self._coverage, self._ledgers, strict=True):
                coverage.flush()
                ledger.claim(ledger.claimed_mm + length_mm, ledger.unseen("encoder"))
            self._send(Slip(length_mm))
        elif owed_mm and not self._slippage.owed_mm:  # it was a stop after all
            self._settings_log.take_back(self._track.position_mm(now_ns))

    def _time_ns(self, position_mm: float) -> int:
        return self._slippage.time_ns(position_mm) or self._track.time_ns(position_mm)

    def _log_changes(self) -> None:
        while self._changes:
            time_ns, settings = self._changes.popleft()
            position_mm = self._track.position_mm(time_ns) + self._slippage.owed_mm
            self._settings_log.change(position_mm, settings)
            if self._ledgers:
                self._settings_log.forget(min(ledger.settled_mm for ledger in self._ledgers))

    def _late(self, position_mm: float, time_ns: int) -> bool:
        """Whether the belt that a frame shows has begun to reach the nozzles by then."""
        return self._due_mm(time_ns) > position_mm - self._view.length_mm / 2

    def _due_mm(self, time_ns: int) -> float:
        return self._view.due_mm(self._track.position_mm(time_ns), self._track.speed_mm_s)

    def _lose(self, reason: str, now_ns: int) -> None:
        self.monitor.lost_frame(now_ns)
        for coverage in self._coverage:
            coverage.miss(reason)

    def _begin(self, start_mm: float) -> None:
        for lane in range(len(self._ledgers), self._view.lanes):
            ledger = Ledger(
                lane,
                start_mm,
                self._send,
                self._record,
                partial(self._unseen, lane),
                self._time_ns,
                self._view.config.ejection.margin_mm,
            )
            self._ledgers.append(ledger)
            self._coverage.append(Coverage(self._view, lane, ledger))

    def _begin_unseen(self, start_mm: float) -> None:
        """Account for the belt from here on, if no frame has come to begin that."""
        if not self._ledgers:
            self._begin(start_mm)
            for ledger in self._ledgers:
                ledger.claim(ledger.claimed_mm, ledger.unseen("no_frame"))

    def _unseen(self, lane: int, reason: str) -> BeltVerdict:
        return self._graders[lane].unseen(reason, self._setup.settings)

    def _record(self, settled: Settled) -> None:
        for piece in self._settings_log.applied(settled.verdict):
            if piece is not settled.verdict:
                middle_mm = (piece.start_mm + piece.end_mm) / 2
                piece = piece.changed(time_ns=self._time_ns(middle_mm))
            self._neighbours.take(Settled(piece, settled.place, settled.air))

    def _count(self, verdict: BeltVerdict) -> None:
        self.monitor.settled(verdict, self._clock())
        self._settled.append(verdict)

    def _start_watching(self) -> None:
        setup, view, measured = self._setup, self._view, self._calibration.empty_belt
        self._baselines = setup.baselines, setup.bare_belts
        self._graders = [
            LaneGrader(view, lane, LaneWatch(measured, product), BareBelt(measured, belt))
            for lane, (product, belt) in enumerate(zip(*self._baselines, strict=True))
        ]
        self._runs = [UnfamiliarRun(view) for _ in self._graders]

    def _adopt(self, setup: Setup) -> None:
        old, self._setup = self._setup, setup
        if (
            setup.settings.recipe != old.settings.recipe
            or setup.baseline_resets != old.baseline_resets
        ):
            self._start_watching()

    def _report(self, now_ns: int, status: Status, state: State | None = None) -> Health:
        self._neighbours.release(everything=state == "stopped")
        if self._settled:
            settled, self._settled = self._settled, []
            for observer in self._observers:
                observer.settled(settled)
        pictures = (code for grader in self._graders for code in grader.watch.alarms)
        alarms = self.monitor.alarms(now_ns, [*status.faults, *pictures])
        state, settings = state or self.monitor.state(self.intent, alarms), self._controls.settings
        headline = (state, settings, alarms, status.ready)
        if headline != self._reported or now_ns - self._reported_ns >= SECOND:
            self._reported, self._reported_ns = headline, now_ns
            quantity = self._setup.model.quantity if self._setup.model else None
            self.health = self.monitor.health(now_ns, state, settings, alarms, status, quantity)
            for observer in self._observers:
                observer.health(self.health)
        return self.health

"""Which piece of belt each frame speaks for, so that overlaps count once and gaps are noticed."""

import math
from collections import deque
from collections.abc import Sequence

from beltgrade_edge.cameras.feed import frames_between
from beltgrade_edge.config.view import GAP_SHARE, View
from beltgrade_edge.hardware import MS
from beltgrade_edge.nozzle.air import EPSILON_MM
from beltgrade_edge.nozzle.wiring import nozzle_of
from beltgrade_edge.tracking.ledger import Ledger
from beltgrade_edge.tracking.objects import TrackedObject, Tracker
from beltgrade_protocol.verdict import BeltVerdict

# For the verdict of an object whose belt another one has taken. Many may lie side by side, and
# together they must take next to nothing from the reject after them.
LEAST_MM = 0.001
OVERDUE_FRAMES = 3  # from one exposure until the next is graded, at most


class Coverage:
    """One lane. Spots and objects get their own belt, and the rest goes to the frame that had it
    nearest the middle. Belt is held back until it has left the picture, so that every view has its
    say, and a little longer for the other half of what the picture's edge cut in two."""

    def __init__(self, view: View, lane: int, ledger: Ledger) -> None:
        self._view, self._lane, self._ledger = view, lane, ledger
        self._position_mm: float | None = None
        self._time_ns = 0
        # Each frame's verdict, and where its belt ends. The last has all that its frame showed.
        self._backgrounds: deque[tuple[float, BeltVerdict]] = deque()
        self._missed: str | None = None
        self._waiting: dict[TrackedObject, None] = {}

    def miss(self, reason: str) -> None:
        """Note a frame that could not be used. Its neighbours may still cover its belt."""
        self._missed = self._ledger.missing = reason
        # A nozzle process leaves the belt alone until its first order, so it must have one.
        self._ledger.claim(self._ledger.claimed_mm, self._ledger.unseen(reason))

    def add(
        self,
        position_mm: float,
        time_ns: int,
        background: BeltVerdict,
        objects: Sequence[TrackedObject] = (),
    ) -> None:
        """Take one frame: the objects that lie in this lane, and the verdict on its other belt."""
        view, ledger = self._view, self._ledger
        step_mm = self._arrive(position_mm, time_ns)
        middle_mm = position_mm + step_mm / 2
        if self._backgrounds and self._backgrounds[-1][0] >= middle_mm:
            middle_mm = self._backgrounds[-1][0]  # the belt stands: keep only its newest verdict
            if len(self._backgrounds) > 1 and self._backgrounds[-2][0] == middle_mm:
                self._backgrounds.pop()
        self._backgrounds.append((middle_mm, background))
        if objects:
            self._take(objects)
        before_mm, gone_mm = ledger.claimed_mm, position_mm - view.length_mm / 2 + step_mm
        self._release(gone_mm - view.hold_mm)
        if ledger.claimed_mm == before_mm:
            ledger.claim(before_mm, background)

    def overdue(self, now_ns: int) -> bool:
        """Whether the next usable frame should have come by now."""
        return now_ns - self._time_ns > OVERDUE_FRAMES * self._view.budget_ms * MS

    def flush(self, until_mm: float = math.inf) -> None:
        """Claim what the last frame showed and no later one will."""
        if self._position_mm is not None:
            until_mm = min(until_mm, self._position_mm + self._view.length_mm / 2)
            self._backgrounds[-1] = (
                max(self._backgrounds[-1][0], until_mm),
                self._backgrounds[-1][1],
            )
            self._release(until_mm)

    def _arrive(self, position_mm: float, time_ns: int) -> float:
        """Account for belt before this frame, and return the travel expected until the next."""
        view, ledger = self._view, self._ledger
        start_mm, jitter_mm = position_mm - view.length_mm / 2, GAP_SHARE * view.length_mm
        periods = 1 + frames_between(self._time_ns, time_ns, view.fps)
        step_mm, shown_mm = view.step_mm, ledger.claimed_mm
        if self._position_mm is not None:
            shown_mm = max(shown_mm, self._position_mm + view.length_mm / 2)
            if view.config.camera.source != "folder" and not view.config.camera.follows_belt:
                step_mm = max(0, position_mm - self._position_mm) / periods
        if start_mm > shown_mm + jitter_mm:
            self.flush()
            ledger.claim(start_mm, ledger.unseen(self._missed or ("no_frame", "gap")[periods == 1]))
        elif self._backgrounds and start_mm > self._backgrounds[-1][0] + jitter_mm:
            self._backgrounds[-1] = min(start_mm, shown_mm), self._backgrounds[-1][1]
        self._position_mm, self._time_ns = position_mm, time_ns
        self._missed, ledger.missing = None, "no_frame"
        return min(step_mm, view.length_mm)

    def _take(self, objects: Sequence[TrackedObject]) -> None:
        tail_mm = Tracker.TAIL_SHARE * self._view.length_mm
        for known in objects:
            judged = self._lane in known.claimed_in
            # More of a reject must be ejected too. More of a good object changes nothing.
            if judged and known.verdict.judgement == "graded" and not known.verdict.reject:
                continue
            # An object counts even if a longer one beside it has taken all of its belt.
            uncounted = known.is_object and known.whole and not known.claimed_in
            if uncounted or known.place.end_mm > self._ledger.claimed_mm + judged * tail_mm:
                self._waiting[known] = None

    def _release(self, before_mm: float) -> None:
        ledger = self._ledger
        waiting = [known for known in self._waiting if known.found]
        waiting.sort(key=lambda known: known.place.start_mm)
        waiting.reverse()
        while waiting and waiting[-1].place.start_mm < before_mm:
            known = waiting.pop()
            self._claim(known, waiting[-1].place.start_mm if waiting else math.inf)
        self._waiting = dict.fromkeys(reversed(waiting))
        # To the end of a frame's belt, so that its verdict stays in one piece.
        if before_mm > ledger.claimed_mm:
            end_mm = next((mm for mm, _ in self._backgrounds if mm >= before_mm), before_mm)
            self._claim_background(min(end_mm, waiting[-1].place.start_mm) if waiting else end_mm)

    def _claim(self, known: TrackedObject, next_mm: float) -> None:
        """Only one piece of belt has the object's own verdict, so that it counts once."""
        lane, ledger, place, verdict = self._lane, self._ledger, known.place, known.verdict
        own = verdict.lane == lane and lane not in known.claimed_in
        known.claimed_in.add(lane)
        self._claim_background(place.start_mm)
        # It must not shield what lies beside it, which later views may yet make a reject.
        end_mm = place.end_mm if verdict.reject else min(place.end_mm, next_mm)
        if own:
            ledger.claim(max(end_mm, ledger.claimed_mm + LEAST_MM), verdict, place)
        elif end_mm > ledger.claimed_mm:
            nozzle = nozzle_of(verdict, self._view.config, lane)
            remainder = verdict.as_remainder().changed(lane=lane, nozzle=nozzle)
            ledger.claim(max(end_mm, ledger.claimed_mm + LEAST_MM), remainder)

    def _claim_background(self, until_mm: float) -> None:
        ledger, backgrounds = self._ledger, self._backgrounds
        while until_mm > ledger.claimed_mm + EPSILON_MM:
            end_mm, verdict = backgrounds[0]
            if len(backgrounds) == 1 or end_mm > until_mm:
                end_mm = until_mm
            else:
                backgrounds.popleft()
            if end_mm > ledger.claimed_mm + EPSILON_MM:
                ledger.claim(end_mm, verdict)

"""Which piece of belt each frame speaks for, so that overlaps count once and gaps are noticed."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from beltgrade_edge.cameras.feed import frames_between
from beltgrade_edge.config.view import GAP_SHARE, View
from beltgrade_edge.tracking.ledger import Ledger
from beltgrade_protocol.verdict import BeltVerdict

# Centres nearer than this share of an object's length belong to one object.
SAME_OBJECT = 0.6
TAIL_SHARE = 0.05  # of a frame's length: how far two views may disagree on where an object ends


def _centre_mm(verdict: BeltVerdict) -> float:
    return (verdict.start_mm + verdict.end_mm) / 2


class TrackedObject:
    """One object on the belt, with its verdict from each frame that showed it."""

    def __init__(self, view: BeltVerdict) -> None:
        self.views = [view]  # whole ones, once there is one

    @property
    def place(self) -> BeltVerdict:
        return self.views[0]

    def add(self, view: BeltVerdict) -> None:
        if self.place.cut_off:
            self.views = [view]
        elif not view.cut_off:
            self.views.append(view)

    def verdict(self) -> BeltVerdict:
        """The majority of its views. A tie on whether to eject it ejects it."""
        rejects = [view for view in self.views if view.reject]
        passes = [view for view in self.views if not view.reject]
        side = rejects if len(rejects) >= len(passes) else passes
        label = Counter(view.label for view in side).most_common(1)[0][0]
        agreeing = [view for view in side if view.label == label]
        return replace(agreeing[len(agreeing) // 2], score=fmean(view.score for view in agreeing))


class Coverage:
    """One lane. In bulk, belt goes to the frame that had it nearest the middle. With objects,
    belt is held back until it leaves the picture, so that every view of an object has its say."""

    MAX_VIEWS = 64

    def __init__(self, view: View, ledger: Ledger) -> None:
        self._view, self._ledger = view, ledger
        self._position_mm: float | None = None
        self._time_ns = 0
        self._rest: BeltVerdict | None = None  # for what the last frame showed beyond its claim
        self._missed: str | None = None
        self._objects: list[TrackedObject] = []
        self.span_mm = view.step_mm  # the belt that the latest frame has a say in
        self._judged_mm = -math.inf  # the end of the last object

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
        objects: Sequence[BeltVerdict] = (),
    ) -> None:
        """Take one frame: its objects, each with its place, and the verdict on all other belt."""
        step_mm = self._arrive(position_mm, time_ns)
        self._rest = background
        for view in objects:
            if not self._judged(view):
                self._follow(view, moving=step_mm > 0)
        until_mm = position_mm + step_mm / 2
        self.span_mm = self._view.step_mm
        if background.per_object:
            self.span_mm = self._view.length_mm
            until_mm = position_mm - self.span_mm / 2 + step_mm  # gone by the next frame
        self._release(until_mm, background)
        self._ledger.claim(until_mm, background)

    def flush(self, until_mm: float = math.inf) -> None:
        """Claim what the last frame showed and no later one will."""
        if self._rest and self._position_mm is not None:
            until_mm = min(until_mm, self._position_mm + self._view.length_mm / 2)
            self._release(until_mm, self._rest)
            if until_mm > self._ledger.claimed_mm:
                self._ledger.claim(until_mm, self._rest)

    def _arrive(self, position_mm: float, time_ns: int) -> float:
        """Account for belt before this frame, and return the travel expected until the next."""
        view, ledger = self._view, self._ledger
        start_mm, jitter_mm = position_mm - view.length_mm / 2, GAP_SHARE * view.length_mm
        periods = 1 + frames_between(self._time_ns, time_ns, view.fps)
        if start_mm > ledger.claimed_mm + jitter_mm:
            self.flush(start_mm)
        if start_mm > ledger.claimed_mm + jitter_mm:
            ledger.claim(start_mm, ledger.unseen(self._missed or ("no_frame", "gap")[periods == 1]))
        step_mm = view.step_mm
        if self._position_mm is not None and view.config.camera.source != "folder":
            step_mm = max(0, position_mm - self._position_mm) / periods
        self._position_mm, self._time_ns = position_mm, time_ns
        self._missed, ledger.missing = None, "no_frame"
        return min(step_mm, view.length_mm)

    def _judged(self, view: BeltVerdict) -> bool:
        """Whether this is only the tail of an object that has had its verdict."""
        return (
            _centre_mm(view) <= self._ledger.claimed_mm
            or view.end_mm <= self._judged_mm + TAIL_SHARE * self._view.length_mm
        )

    def _follow(self, view: BeltVerdict, moving: bool) -> None:
        for known in self._objects:
            reach_mm = SAME_OBJECT * max(known.place.length_mm, view.length_mm)
            if abs(_centre_mm(known.place) - _centre_mm(view)) < reach_mm:
                # On a standing belt, the same view again would only outvote the others.
                if moving and len(known.views) < self.MAX_VIEWS:
                    known.add(view)
                return
        self._objects.append(TrackedObject(view))
        self._objects.sort(key=lambda known: known.place.start_mm)

    def _release(self, before_mm: float, background: BeltVerdict) -> None:
        while self._objects and self._objects[0].place.start_mm < before_mm:
            known = self._objects.pop(0)
            if known.place.start_mm > self._ledger.claimed_mm:
                self._ledger.claim(known.place.start_mm, background)
            self._judged_mm = known.place.end_mm
            self._ledger.claim(self._judged_mm, known.verdict())

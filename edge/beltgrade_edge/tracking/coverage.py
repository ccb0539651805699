"""Which piece of belt each frame speaks for, so that overlaps count once and gaps are noticed."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from statistics import fmean

from beltgrade_edge.cameras.feed import frames_between
from beltgrade_edge.config.view import GAP_SHARE, View
from beltgrade_edge.tracking.ledger import Finding, Ledger

# Centres nearer than this share of a part's length belong to one part.
SAME_PART = 0.6
TAIL_SHARE = 0.05  # of a frame's length: how far two views may disagree on where a part ends


@dataclass(frozen=True, slots=True)
class Sighting:
    """Where a part lies on the belt."""

    centre_mm: float
    length_mm: float


@dataclass(slots=True)
class Part:
    place: Sighting
    views: list[Finding] = field(default_factory=list)  # whole ones, once there is one

    @property
    def start_mm(self) -> float:
        return self.place.centre_mm - self.place.length_mm / 2

    def add(self, place: Sighting, finding: Finding) -> None:
        whole, had_whole = finding.reason is None, bool(self.views) and not self.views[0].reason
        if whole and had_whole:
            self.views.append(finding)
        elif whole or not had_whole:
            self.place, self.views = place, [finding]

    def finding(self) -> Finding:
        """The majority of its views. A tie on whether to eject it ejects it."""
        rejects = [view for view in self.views if view.nozzle is not None]
        passes = [view for view in self.views if view.nozzle is None]
        side = rejects if len(rejects) >= len(passes) else passes
        label = Counter(view.label for view in side).most_common(1)[0][0]
        agreeing = [view for view in side if view.label == label]
        scores = [view.score for view in agreeing if view.score is not None]
        return replace(agreeing[len(agreeing) // 2], score=fmean(scores) if scores else None)


class Coverage:
    """One lane. In bulk, belt goes to the frame that had it nearest the middle. With parts, belt
    is held back until it leaves the picture, so that every view of a part has its say."""

    MAX_VIEWS = 64

    def __init__(self, view: View, ledger: Ledger) -> None:
        self._view, self._ledger = view, ledger
        self._position_mm: float | None = None
        self._time_ns = 0
        self._rest: Finding | None = None  # for what the last frame showed beyond its claim
        self._missed: str | None = None
        self._parts: list[Part] = []
        self._judged_mm = -math.inf  # the end of the last part

    def miss(self, reason: str) -> None:
        """Note a frame that could not be used. Its neighbours may still cover its belt."""
        self._missed = self._ledger.missing = reason

    def bulk(self, position_mm: float, time_ns: int, finding: Finding) -> None:
        step_mm = self._arrive(position_mm, time_ns)
        self._release_parts(position_mm, finding)  # after a change of recipe
        self._ledger.claim(position_mm + step_mm / 2, finding)
        self._rest = finding

    def parts(
        self, position_mm: float, time_ns: int, finding: Finding, sighting: Sighting | None
    ) -> None:
        step_mm = self._arrive(position_mm, time_ns)
        self._rest = bare = Finding(
            "empty", finding.settings, frame=finding.frame, source=finding.source
        )
        if sighting and not self._judged(sighting):
            self._follow(sighting, finding, moving=step_mm > 0)
        leaving_mm = position_mm - self._view.length_mm / 2 + step_mm  # by the next frame
        self._release_parts(leaving_mm, bare)
        self._ledger.claim(leaving_mm, bare)

    def flush(self, until_mm: float = math.inf) -> None:
        """Claim what the last frame showed and no later one will."""
        if self._rest and self._position_mm is not None:
            until_mm = min(until_mm, self._position_mm + self._view.length_mm / 2)
            self._release_parts(until_mm, self._rest)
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

    def _judged(self, sighting: Sighting) -> bool:
        """Whether this is only the tail of a part that has had its verdict."""
        claimed_mm, end_mm = self._ledger.claimed_mm, sighting.centre_mm + sighting.length_mm / 2
        return (
            sighting.centre_mm <= claimed_mm
            or end_mm <= self._judged_mm + TAIL_SHARE * self._view.length_mm
        )

    def _follow(self, sighting: Sighting, finding: Finding, moving: bool) -> None:
        for part in self._parts:
            reach_mm = SAME_PART * max(part.place.length_mm, sighting.length_mm)
            if abs(part.place.centre_mm - sighting.centre_mm) < reach_mm:
                # On a standing belt, the same view again would only outvote the others.
                if moving and len(part.views) < self.MAX_VIEWS:
                    part.add(sighting, finding)
                return
        self._parts.append(Part(sighting, [finding]))
        self._parts.sort(key=lambda part: part.start_mm)

    def _release_parts(self, before_mm: float, bare: Finding) -> None:
        while self._parts and self._parts[0].start_mm < before_mm:
            part = self._parts.pop(0)
            if part.start_mm > self._ledger.claimed_mm:
                self._ledger.claim(part.start_mm, bare)
            self._judged_mm = part.start_mm + part.place.length_mm
            self._ledger.claim(self._judged_mm, part.finding())

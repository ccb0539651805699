"""Following spots and objects over lanes and frames, so that each gets one verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from beltgrade_protocol.verdict import BeltVerdict

# Centres nearer than this share of an object's size belong to one object.
SAME_OBJECT = 0.6
MAX_VIEWS = 64


class Place(NamedTuple):
    """A rectangle of belt. Across the belt it counts in lanes: lane 2 lies from 2 to 3."""

    start_mm: float
    end_mm: float
    left: float
    right: float

    def joined(self, other: "Place") -> "Place":
        return Place(
            min(self.start_mm, other.start_mm),
            max(self.end_mm, other.end_mm),
            min(self.left, other.left),
            max(self.right, other.right),
        )

    def meets(self, other: "Place") -> bool:
        along = self.start_mm < other.end_mm and other.start_mm < self.end_mm
        return along and self.left < other.right and other.left < self.right

    def overlap(self, other: "Place") -> float:
        """The area that the two share, as a share of the rectangle that holds both."""
        along_mm = min(self.end_mm, other.end_mm) - max(self.start_mm, other.start_mm)
        across, both = min(self.right, other.right) - max(self.left, other.left), self.joined(other)
        return along_mm * across / ((both.end_mm - both.start_mm) * (both.right - both.left))

    def in_lane(self, lane: int) -> bool:
        return self.left < lane + 1 and lane < self.right


class Sighting(NamedTuple):
    """One region of one tile."""

    verdict: BeltVerdict
    seen: Place
    reach: Place  # with as much as may be hidden beyond the tile's edges
    # Under 1, the verdict holds only if another piece of the same thing makes up the rest.
    evidence: float = 1.0
    is_object: bool = False  # unlike a spot, it never shows as two regions of one tile

    @property
    def whole(self) -> bool:
        return self.reach == self.seen and not self.verdict.cut_off


class TrackedObject:
    """One spot or object on the belt, with its verdict from each tile that showed it."""

    def __init__(self, view: Sighting) -> None:
        self._views = [view]
        self.seen, self.reach = view.seen, view.reach
        self._whole = view.whole
        self.found = view.evidence >= 1

    @property
    def place(self) -> Place:
        return self.seen if self._whole else self.reach

    def shown_by(self, view: Sighting, tail_mm: float) -> bool:
        """Two views may disagree by `tail_mm` on where an object ends."""
        own, new = self.seen, view.seen
        if (self.place != own and self.reach.meets(new)) or (
            view.reach != new and view.reach.meets(own)
        ):
            return True
        length_mm = max(own.end_mm - own.start_mm, new.end_mm - new.start_mm)
        near_mm = max(SAME_OBJECT * length_mm, 0 if view.whole else length_mm / 2 + tail_mm)
        near = SAME_OBJECT * max(own.right - own.left, new.right - new.left)
        return (
            abs(own.start_mm + own.end_mm - new.start_mm - new.end_mm) / 2 < near_mm
            and abs(own.left + own.right - new.left - new.right) / 2 < near
            and own.left < new.right
            and new.left < own.right
        )

    def add(self, view: Sighting) -> None:
        # Another piece adds to the evidence. The same piece in an overlapping frame does not.
        others = (v.evidence for v in self._views if not _same_piece(v.seen, view.seen))
        self.found |= view.evidence + max(others, default=0) >= 1
        self.seen, self.reach = self.seen.joined(view.seen), self.reach.joined(view.reach)
        self._whole |= view.whole
        if len(self._views) < MAX_VIEWS or view.whole > self._views[-1].whole:
            self._views.append(view)

    @cached_property
    def verdict(self) -> BeltVerdict:
        """The majority of its whole views, where a tie ejects it; with none, the clearest piece.

        It stands once it has been asked for.
        """
        views = [view.verdict for view in self._views if view.whole]
        if not views:
            return max(self._views, key=lambda view: view.verdict.anomaly or 0).verdict
        rejects = [view for view in views if view.reject]
        passes = [view for view in views if not view.reject]
        side = rejects if len(rejects) >= len(passes) else passes
        label = Counter(view.label for view in side).most_common(1)[0][0]
        agreeing = [view for view in side if view.label == label]
        return replace(agreeing[len(agreeing) // 2], score=fmean(view.score for view in agreeing))


def _same_piece(first: Place, second: Place) -> bool:
    shared_mm = min(first.end_mm, second.end_mm) - max(first.start_mm, second.start_mm)
    shorter_mm = min(first.end_mm - first.start_mm, second.end_mm - second.start_mm)
    return first.meets(second) and shared_mm > shorter_mm / 2


class Tracker:
    """What is in the picture, over all lanes."""

    TAIL_SHARE = 0.05  # of a frame's length

    def __init__(self, frame_mm: float) -> None:
        self._frame_mm = frame_mm
        self._objects: list[TrackedObject] = []
        self._position_mm: float | None = None

    def see(self, position_mm: float, tiles: Iterable[Sequence[Sighting]]) -> list[TrackedObject]:
        """Take one frame, and return the objects that it showed."""
        moved, self._position_mm = position_mm != self._position_mm, position_mm
        tail_mm = self.TAIL_SHARE * self._frame_mm
        gone_mm = position_mm - self._frame_mm / 2 - tail_mm
        self._objects = [known for known in self._objects if known.place.end_mm > gone_mm]
        shown: dict[TrackedObject, None] = {}
        for views in tiles:
            for view, known in zip(views, self._match(views, tail_mm), strict=True):
                if known is None:
                    self._objects.append(known := TrackedObject(view))
                # On a standing belt, the same view again would only outvote the others.
                elif moved or view.evidence >= 1 > known.found:
                    known.add(view)
                shown[known] = None
        return [known for known in shown if known.found]

    def _match(self, views: Sequence[Sighting], tail_mm: float) -> list[TrackedObject | None]:
        """What each region of one tile shows again, if anything.

        Objects pair off one to one, best fit first, so that no neighbour can outvote a bad one.
        """
        if not any(view.is_object for view in views):
            return [next((x for x in self._objects if x.shown_by(v, tail_mm)), None) for v in views]
        spans = [(known.seen.left, known.seen.right, known) for known in self._objects]
        pairs = []
        for number, view in enumerate(views):
            start, end = view.seen.left, view.seen.right
            pairs += [
                (known.seen.overlap(view.seen), number, known)
                for left, right, known in spans
                if left < end and start < right and known.shown_by(view, tail_mm)
            ]
        matches: list[TrackedObject | None] = [None] * len(views)
        taken = set()
        for _, number, known in sorted(pairs, key=lambda pair: -pair[0]):
            if matches[number] is None and known not in taken:
                matches[number] = known
                taken.add(known)
        return matches

"""Following spots and objects over lanes and frames, so that each gets one verdict."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from statistics import fmean
from typing import NamedTuple, TypeAlias

from beltgrade_protocol.verdict import BeltVerdict

# Centres nearer than this share of an object's size belong to one object.
SAME_OBJECT = 0.6
MAX_VIEWS = 64
MOSTLY = 0.5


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

    @property
    def area(self) -> float:
        return (self.end_mm - self.start_mm) * (self.right - self.left)

    def shared(self, other: "Place") -> float:
        """The area that lies in both."""
        along_mm = min(self.end_mm, other.end_mm) - max(self.start_mm, other.start_mm)
        across = min(self.right, other.right) - max(self.left, other.left)
        return along_mm * across if along_mm > 0 < across else 0.0

    def longer(self, each_end_mm: float) -> "Place":
        return Place(self.start_mm - each_end_mm, self.end_mm + each_end_mm, self.left, self.right)

    def lies_in(self, other: "Place") -> bool:
        return self.shared(other) >= MOSTLY * self.area

    def lanes(self, count: int) -> range:
        return range(max(math.floor(self.left), 0), min(math.ceil(self.right), count))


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
        self.whole, self.is_object = view.whole, view.is_object
        self.found = view.evidence >= 1
        self.claimed_in: set[int] = set()  # the lanes that have given it belt

    @property
    def place(self) -> Place:
        return self.seen if self.whole else self.reach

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

    def fit(self, view: Sighting, tail_mm: float) -> float | None:
        """How well a view of an object fits this one, if it may show it at all."""
        own, new = self.seen, view.seen
        if not self.shown_by(view, tail_mm):
            return None
        shared = own.shared(new)
        alike = shared / own.joined(new).area
        if self.whole and view.whole:
            return alike + 2 * (alike >= MOSTLY)  # before any piece that lies in the same box
        if self.whole != view.whole:
            piece, whole = (new, own) if self.whole else (own, new)
            if not (piece.lies_in(whole.longer(tail_mm)) or whole.lies_in(piece)):
                return None
        return alike + shared / min(own.area, new.area)

    def add(self, view: Sighting) -> None:
        if not self.found:
            # Another piece adds to the evidence. The same piece in an overlapping frame does not.
            others = (v.evidence for v in self._views if not _same_piece(v.seen, view.seen))
            self.found = view.evidence + max(others, default=0) >= 1
        # A piece of an object may be joined to its neighbours, so whole views alone place it.
        if not self.is_object or view.whole == self.whole:
            self.seen, self.reach = self.seen.joined(view.seen), self.reach.joined(view.reach)
        elif view.whole:
            self.seen, self.reach = view.seen, view.reach
        self.whole |= view.whole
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
        if len(views) == 1:
            return views[0]
        rejects = [view for view in views if view.reject]
        passes = [view for view in views if not view.reject]
        side = rejects if len(rejects) >= len(passes) else passes
        label = Counter(view.label for view in side).most_common(1)[0][0]
        agreeing = [view for view in side if view.label == label]
        clearest = max(agreeing, key=_box_px)  # its tile shows most of it
        return clearest.changed(score=fmean(view.score for view in agreeing))


def _box_px(verdict: BeltVerdict) -> int:
    box = verdict.box
    return (box.right - box.left) * (box.bottom - box.top) if box else 0


def _same_piece(first: Place, second: Place) -> bool:
    shared_mm = min(first.end_mm, second.end_mm) - max(first.start_mm, second.start_mm)
    shorter_mm = min(first.end_mm - first.start_mm, second.end_mm - second.start_mm)
    return first.meets(second) and shared_mm > shorter_mm / 2


Pairs: TypeAlias = list[tuple[Sighting, TrackedObject | None]]  # None: it is new


class _Grid:
    """Finds what lies near a place, in a time that does not grow with how much there is."""

    FINEST = 64  # cells along a frame, and across all that is in view

    def __init__(self, views: Sequence[Sighting], frame_mm: float) -> None:
        places = [view.reach for view in views]
        lengths_mm = sorted(place.end_mm - place.start_mm for place in places)
        widths = sorted(place.right - place.left for place in places)
        self._cell_mm = max(2 * lengths_mm[len(places) // 2], frame_mm / self.FINEST)
        across = max(max(place.right for place in places), 1)
        self._cell = max(2 * widths[len(places) // 2], across / self.FINEST)
        self._cells: dict[tuple[int, int], list[TrackedObject]] = {}

    def add(self, known: TrackedObject) -> None:
        for cell in self._under(known.reach, 0):
            self._cells.setdefault(cell, []).append(known)

    def near(self, place: Place, tail_mm: float) -> dict[TrackedObject, None]:
        cells = self._cells
        return {x: None for cell in self._under(place, tail_mm) for x in cells.get(cell, ())}

    def _under(self, place: Place, tail_mm: float) -> Iterator[tuple[int, int]]:
        start_mm, end_mm, left, right = place
        tail_mm += (SAME_OBJECT - 0.5) * (end_mm - start_mm)
        first, last = (start_mm - tail_mm) // self._cell_mm, (end_mm + tail_mm) // self._cell_mm
        columns = range(int(left // self._cell), int(right // self._cell) + 1)
        return product(range(int(first), int(last) + 1), columns)


class Tracker:
    """What is in the picture, over all lanes."""

    TAIL_SHARE = 0.05  # of a frame's length

    def __init__(self, frame_mm: float) -> None:
        self._frame_mm, self._tail_mm = frame_mm, self.TAIL_SHARE * frame_mm
        self._objects: list[TrackedObject] = []
        self._position_mm: float | None = None

    def see(self, position_mm: float, tiles: Iterable[Sequence[Sighting]]) -> list[TrackedObject]:
        """Take one frame, and return the objects that it showed."""
        moved, self._position_mm = position_mm != self._position_mm, position_mm
        # A picture may go on for a frame's length below the frame.
        gone_mm = position_mm - 1.5 * self._frame_mm - self._tail_mm
        self._objects = [known for known in self._objects if known.place.end_mm > gone_mm]
        tiles = list(tiles)
        if not (views := [view for tile in tiles for view in tile]):
            return []
        grid, from_mm = _Grid(views, self._frame_mm), min(view.reach.start_mm for view in views)
        for known in self._objects:
            if known.reach.end_mm > from_mm - 2 * self._tail_mm:
                grid.add(known)
        shown: dict[TrackedObject, None] = {}
        # The pieces of a spot join up from tile to tile. An object shows only once in a frame.
        for group in [views] if views[0].is_object else tiles:
            pair = self._pair_objects if views[0].is_object else self._pair_spots
            for view, match in pair(group, grid):
                known = match or TrackedObject(view)
                if not match:
                    self._objects.append(known)
                # On a standing belt, the same view again would only outvote the others.
                elif moved or view.evidence >= 1 > known.found:
                    known.add(view)
                if not view.is_object:
                    grid.add(known)
                shown[known] = None
        return [known for known in shown if known.found]

    def _pair_spots(self, views: Sequence[Sighting], grid: _Grid) -> Pairs:
        def first_match(view: Sighting) -> TrackedObject | None:
            near = grid.near(view.reach, self._tail_mm)
            return next((x for x in near if x.shown_by(view, self._tail_mm)), None)

        return [(view, first_match(view)) for view in views]

    def _pair_objects(self, views: Sequence[Sighting], grid: _Grid) -> Pairs:
        """One to one, best fit first, so that no neighbour can outvote a bad object."""
        nears = [grid.near(view.seen, 0 if view.whole else self._tail_mm) for view in views]
        fits = [
            (fit, number, known)
            for number, view in enumerate(views)
            for known in nears[number]
            if (fit := known.fit(view, self._tail_mm)) is not None
        ]
        matches: dict[int, TrackedObject] = {}
        taken = set()
        for _, number, known in sorted(fits, key=lambda fit: -fit[0]):
            if number not in matches and known not in taken:
                matches[number] = known
                taken.add(known)
        # The picture's edge may cut one object into several pieces. Those left over are dropped
        # if another picture showed a whole object in their place.
        pairs: Pairs = []
        for number, (view, near) in enumerate(zip(views, nears, strict=True)):
            if view.whole:
                for known in near:
                    if not (known.whole or known in taken) and known.seen.lies_in(view.seen):
                        known.found = False
            elif number not in matches and any(x.whole and view.seen.lies_in(x.seen) for x in near):
                continue
            pairs.append((view, matches.get(number)))
        return pairs

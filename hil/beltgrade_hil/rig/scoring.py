"""Which product the air really hit, worked out from pin edges and the belt's true motion."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Flags, Floats
from beltgrade_edge.config.schema import NozzleConfig
from beltgrade_edge.hardware import MS
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.wires import Transition
from beltgrade_hil.simulator.belt import EMPTY, Belt, BeltSpec
from beltgrade_hil.simulator.foreign_bodies import Body
from beltgrade_protocol import intervals

GOOD = "good"
HIT_SHARE = 0.75  # of the area of a foreign body or a bad object, which the air must cover


class Span(NamedTuple):
    """An interval of time or of belt. Lists of spans are in order and do not overlap."""

    start: float
    end: float


Blown = Sequence[tuple[NozzleConfig, Sequence[Span]]]  # the belt that each nozzle hit


def length(spans: Iterable[Span]) -> float:
    return sum(span.end - span.start for span in spans)


def union(spans: Iterable[Span], gap: float = 0) -> list[Span]:
    return [Span(*span) for span in intervals.union((s for s in spans if s.end > s.start), gap)]


def overlap(first: Sequence[Span], second: Sequence[Span]) -> list[Span]:
    outside = intervals.difference(first, second)
    return union(Span(*span) for span in intervals.difference(first, outside))


def without(first: Sequence[Span], second: Sequence[Span]) -> list[Span]:
    return [Span(*span) for span in intervals.difference(first, second)]


def shrunk(spans: Iterable[Span], by: float) -> list[Span]:
    return union(Span(span.start + by, span.end - by) for span in spans)


def high_spans(edges: Iterable[Transition], end_ns: int) -> list[Span]:
    """When a pin was high. A pulse that never ended lasts until `end_ns`."""
    spans, rose_ns = [], None
    for time_ns, high in edges:
        if high and rose_ns is None:
            rose_ns = time_ns
        elif not high and rose_ns is not None:
            spans.append(Span(rose_ns, time_ns))
            rose_ns = None
    return spans if rose_ns is None else [*spans, Span(rose_ns, max(rose_ns, end_ns))]


def blown_mm(pulses: Iterable[Span], nozzle: NozzleConfig, timeline: Timeline) -> list[Span]:
    """The belt that was at the nozzle while air flowed, one valve lead time after each edge."""

    def at_nozzle_mm(edge_ns: float) -> float:
        return timeline.position_mm(round(edge_ns + nozzle.lead_ms * MS)) - nozzle.distance_mm

    return union(Span(at_nozzle_mm(pulse.start), at_nozzle_mm(pulse.end)) for pulse in pulses)


def edge_due_ns(position_mm: float, nozzle: NozzleConfig, timeline: Timeline) -> float:
    """When the pin must switch for the air to start or stop there. Infinite if it never arrives."""
    odometer_mm = timeline.value("origin_mm", 2**62) + position_mm + nozzle.distance_mm
    return (timeline.reaches_ns(odometer_mm) or math.inf) - nozzle.lead_ms * MS


class Tally(NamedTuple):
    """Lengths are of one lane, summed over the lanes."""

    bad_mm: float = 0
    caught_mm: float = 0
    good_mm: float = 0
    lost_mm: float = 0
    bodies: int = 0  # foreign ones
    bodies_hit: int = 0

    @property
    def caught(self) -> float:
        return self.caught_mm / self.bad_mm if self.bad_mm else 0

    @property
    def good_lost(self) -> float:
        return self.lost_mm / self.good_mm if self.good_mm else 0


def tally(
    belt: Belt,
    blown: Blown,
    scored_mm: Sequence[Span],
    border_mm: float = 0,
) -> Tally:
    """Score the belt in `scored_mm`, leaving out `border_mm` on each side of a change of product.

    Everything but "good" product is bad, and counts as caught only if its own nozzle hit it.
    A lane is not good for the length that a foreign body takes up in it.
    """
    bad_mm = caught_mm = good_mm = lost_mm = 0.0
    bodies = [body for span in scored_mm for body in belt.bodies(*span)]
    for lane in range(belt.spec.lanes):
        nozzles = [(nozzle, hits) for nozzle, hits in blown if nozzle.lane == lane]
        in_lane = [_rows_in_lane(body, lane, belt.spec) for body in bodies]
        half_mm = belt.spec.mm_per_px / 2
        taken = union(Span(mm[0] - half_mm, mm[-1] + half_mm) for mm, _ in in_lane if len(mm))
        stretches = [
            stretch
            for span in scored_mm
            for stretch in belt.stretches(span.start - border_mm, span.end + border_mm, lane)
        ]
        for label in {stretch.label for stretch in stretches} - {EMPTY}:
            own = union(Span(s.start_mm, s.end_mm) for s in stretches if s.label == label)
            product = overlap(shrunk(own, border_mm), scored_mm)
            if label == GOOD:
                product = without(product, taken)
            meant = [hits for nozzle, hits in nozzles if label in nozzle.classes] or [
                hits for nozzle, hits in nozzles if label == GOOD or not nozzle.classes
            ]
            hit_mm = length(overlap(product, union(span for hits in meant for span in hits)))
            if label == GOOD:
                good_mm, lost_mm = good_mm + length(product), lost_mm + hit_mm
            else:
                bad_mm, caught_mm = bad_mm + length(product), caught_mm + hit_mm
    hit = [
        share >= HIT_SHARE
        for body, share in zip(bodies, shares_hit(bodies, blown, belt.spec), strict=True)
        if _within(np.array([body.first_row, body.end_row]) * belt.spec.mm_per_px, scored_mm).all()
    ]
    return Tally(bad_mm, caught_mm, good_mm, lost_mm, len(hit), int(sum(hit)))


def shares_hit(bodies: Sequence[Body], blown: Blown, spec: BeltSpec) -> list[float]:
    """Of each one's area. A nozzle covers the width of its lane."""
    areas = np.zeros(len(bodies))
    for lane in range(spec.lanes):
        air = np.ravel(union(span for n, hits in blown if n.lane == lane for span in hits))
        left_px, right_px = (n * spec.width_px // spec.lanes for n in (lane, lane + 1))
        for number, body in enumerate(bodies):
            if body.left_px < right_px and left_px < body.right_px:
                rows_mm, row_areas = _rows_in_lane(body, lane, spec)
                areas[number] += row_areas[_within(rows_mm, air)].sum()
    return [float(area / body.opacity.sum()) for area, body in zip(areas, bodies, strict=True)]


def _rows_in_lane(body: Body, lane: int, spec: BeltSpec) -> tuple[Floats, Floats]:
    """The position of each row that a body has in a lane, and its area there in pixels."""
    left, right = (max(0, n * spec.width_px // spec.lanes - body.left_px) for n in (lane, lane + 1))
    areas = body.opacity[:, left:right].sum(axis=1)
    [rows] = np.nonzero(areas)
    return (body.first_row + rows + 0.5) * spec.mm_per_px, areas[rows]


def _within(positions: Floats, spans: Sequence[Span] | Floats) -> Flags:
    inside: Flags = np.searchsorted(np.ravel(spans), positions) % 2 == 1
    return inside


def edge_errors_ms(
    pulses: Sequence[Span], wanted_mm: Iterable[Span], nozzle: NozzleConfig, timeline: Timeline
) -> list[float]:
    """For each end of each stretch to eject, how far the nearest edge was from its ideal time.

    A missing pulse shows as a large error, since the nearest edge then belongs to another.
    """
    errors_ms = []
    for side in (0, 1):
        edges_ns = [pulse[side] for pulse in pulses]
        for span in wanted_mm:
            if (ideal_ns := edge_due_ns(span[side], nozzle, timeline)) < math.inf:
                index = bisect_left(edges_ns, ideal_ns)
                near = (abs(edge - ideal_ns) for edge in edges_ns[max(index - 1, 0) : index + 1])
                errors_ms.append(min(near, default=math.inf) / MS)
    return errors_ms


def p99(values: Sequence[float]) -> float:
    return float(np.percentile(values, 99, method="higher")) if values else math.inf

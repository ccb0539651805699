"""Choosing which rejects the trainer gets a picture of.

A tile is held until its belt has passed the nozzle, so that its record says what the valve did.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from beltgrade.model.verdict import Box, Verdict
from beltgrade_edge.outbox.process_messages import Draft, ProcessMessage
from beltgrade_edge.outbox.sampling import tile_fields
from beltgrade_edge.vision.observer import GradedFrame, GradedTile
from beltgrade_protocol.records import MAX_REJECTS, Reject, RejectRecord, TileGeometry
from beltgrade_protocol.verdict import BeltVerdict

BURST = 20  # pictures of each kind that may go at once
PICTURE_BYTES = 200_000  # a larger picture counts as several, which keeps the traffic bounded
MAX_HELD_BYTES, FEWEST_HELD = 8_000_000, 4
WHOLE_TILES_APART_S = 10.0  # neighbouring tiles of a bad lot would show a person the same thing
WHOLE_TILES_HELD = 3  # so only one is sent; the others stand in if it gets no belt of its own


class _Allowance:
    """A token bucket, in pictures."""

    def __init__(self, per_hour: float) -> None:
        self._per_s = per_hour / 3600
        self._credit = float(BURST if per_hour else 0)
        self._at_s = -math.inf

    def has_room(self, at_s: float) -> bool:
        if self._per_s and at_s > self._at_s:
            self._credit = min(self._credit + (at_s - self._at_s) * self._per_s, BURST)
            self._at_s = at_s
        return self._credit >= 1

    def spend(self, size_bytes: int) -> None:
        self._credit -= max(size_bytes / PICTURE_BYTES, 1.0)


@dataclass(eq=False)
class _Held:
    frame: GradedFrame
    tile: GradedTile
    verdict: Verdict
    settled: list[BeltVerdict] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        """The tile is rejected as one thing, not for its spots or objects."""
        verdict = self.verdict
        return verdict.reject and not verdict.per_object and verdict.reason != "anomaly"

    @property
    def has_spots(self) -> bool:
        # Two halves of a spot, each only a suspect in its own tile, can add up to a reject.
        return not self.is_whole and (self.verdict.reason == "anomaly" or not self.verdict.reject)

    def rejects(self) -> list[Reject]:
        if self.is_whole:
            return [_with_action(replace(self.verdict, regions=()), self.settled)]
        found = []
        for region in self.verdict.regions:
            pieces = [one for one in self.settled if _overlap(one.box, region.box)]
            if region.reject and not region.cut_off:
                found.append(_with_action(region, pieces))
            elif own := [one for one in pieces if one.box == region.box]:
                added_up = replace(
                    region, reject=True, reason=own[0].reason, anomaly=own[0].anomaly
                )
                found.append(_with_action(added_up, own))
        return found


class RejectPictures:
    def __init__(
        self,
        per_hour: float,
        geometry: TileGeometry,
        tile_length_mm: float,
        send: Callable[[ProcessMessage], None],
    ) -> None:
        self._geometry, self._tile_length_mm, self._send = geometry, tile_length_mm, send
        # Half each, so that a bad lot cannot crowd out a stone.
        self._spots, self._others = _Allowance(per_hour / 2), _Allowance(per_hour / 2)
        self._held: list[_Held] = []
        self._position_mm: float | None = None
        self._whole_tile_s = -math.inf

    def see(self, frame: GradedFrame) -> None:
        if frame.position_mm == self._position_mm:
            return  # a stopped belt shows the same product again and again
        self._position_mm = frame.position_mm
        for tile in frame.tiles:
            verdict = tile.verdict
            if verdict and (verdict.reject or (verdict.regions and not verdict.per_object)):
                held = _Held(frame, tile, verdict)
                enough = held.is_whole and sum(x.is_whole for x in self._held) >= WHOLE_TILES_HELD
                if not enough and self._is_wanted(held):
                    self._held.append(held)
        while len(self._held) > max(MAX_HELD_BYTES // frame.pixels.nbytes, FEWEST_HELD):
            # The newest of the least valuable, so that those before it get to their nozzle.
            self._held.remove(min(reversed(self._held), key=_value))

    def settle(self, verdicts: Sequence[BeltVerdict]) -> None:
        """Call it after `see` has had the frames of these verdicts."""
        reached_mm = {verdict.lane: verdict.end_mm for verdict in verdicts}
        rejects = [one for one in verdicts if one.reject and one.judgement == "graded"]
        for held in list(self._held):
            frame, lane = held.frame, held.tile.lane
            held.settled += [one for one in rejects if (one.frame, one.lane) == (frame.index, lane)]
            if reached_mm.get(lane, -math.inf) >= frame.position_mm + self._tile_length_mm / 2:
                self._held.remove(held)
                self._send_if_wanted(held)

    def _allowance(self, held: _Held) -> _Allowance:
        return self._spots if held.has_spots else self._others

    def _is_wanted(self, held: _Held) -> bool:
        at_s = held.frame.exposed_ns / 1e9
        too_soon = held.is_whole and at_s - self._whole_tile_s < WHOLE_TILES_APART_S
        return self._allowance(held).has_room(at_s) and not too_soon

    def _send_if_wanted(self, held: _Held) -> None:
        rejects = held.rejects()
        # With no action, overlapping frames saw the same belt, and another one counted.
        counted = any(one.action for one in rejects)
        if not counted or len(rejects) > MAX_REJECTS or not self._is_wanted(held):
            return
        fields = tile_fields(held.frame, held.tile, self._geometry)
        self._allowance(held).spend(len(fields["png"]))
        if held.is_whole:
            self._whole_tile_s = fields["at_s"]
        self._send(Draft(RejectRecord, fields | {"rejects": rejects}))


def _value(held: _Held) -> tuple[bool, bool]:
    return held.verdict.reject, held.has_spots


def _with_action(reject: Verdict, pieces: Sequence[BeltVerdict]) -> Reject:
    if not pieces:
        return Reject(grade=reject)
    # It was ejected only if all of it was.
    worst = next((one for one in pieces if one.action != "fired"), pieces[0])
    return Reject(grade=reject, action=worst.action, suppressed_by=worst.suppressed_by)


def _overlap(one: Box | None, other: Box | None) -> bool:
    if one is None or other is None:
        return False
    across = one.left < other.right and other.left < one.right
    return across and one.top < other.bottom and other.top < one.bottom

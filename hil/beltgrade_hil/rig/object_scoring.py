"""Scoring a scattered belt object by object, from the simulator's truth and the air that flowed."""

from collections.abc import Sequence
from typing import NamedTuple

from beltgrade_hil.rig.scoring import GOOD, HIT_SHARE, Blown, Span, shares_hit
from beltgrade_hil.simulator.belt import Belt

LOST_SHARE = 0.25  # of a good object's area


class ObjectTally(NamedTuple):
    good: int = 0
    good_lost: int = 0
    bad: int = 0
    bad_hit: int = 0

    @property
    def objects(self) -> int:
        return self.good + self.bad


def tally_objects(belt: Belt, blown: Blown, scored_mm: Sequence[Span]) -> ObjectTally:
    """Of the objects whose middle lies in `scored_mm`. All but "good" ones are bad."""
    half_mm = belt.spec.mm_per_px / 2
    objects = [
        one
        for span in scored_mm
        for one in belt.objects(*span)
        if span.start <= (one.first_row + one.end_row) * half_mm < span.end
    ]
    shares = list(zip(objects, shares_hit(objects, blown, belt.spec), strict=True))
    good = [share >= LOST_SHARE for one, share in shares if one.kind == GOOD]
    bad = [share >= HIT_SHARE for one, share in shares if one.kind != GOOD]
    return ObjectTally(len(good), sum(good), len(bad), sum(bad))

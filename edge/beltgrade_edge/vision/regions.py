"""From the regions of a tile, spots and objects alike, to the belt that each one takes up."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from beltgrade.model.lanes import LaneVerdict
from beltgrade.model.verdict import Box, Verdict
from beltgrade_edge.tracking.objects import Place, Sighting
from beltgrade_protocol.verdict import BeltVerdict

EDGE_PX = 4  # a spot this near a tile's edge may go on beyond it
HIDDEN_SHARE = 0.4  # of the length of the cut: the most that is ejected beyond that edge
NEAR_PX = 24  # regions with less between them are taken for parts of one spot

_BETWEEN_OBJECTS = Verdict(
    judgement="empty", label="empty", score=1.0, reject=False, per_object=True
)


class TileOnBelt(NamedTuple):
    lane: int
    middle_mm: float
    length_mm: float
    rows: int
    columns: int

    def place(self, left: float, top: float, right: float, bottom: float) -> Place:
        """Where a box lies, even beyond the tile. Product enters at row 0."""
        lane, middle_mm, length_mm, rows, columns = self
        return Place(
            middle_mm + (0.5 - bottom / rows) * length_mm,
            middle_mm + (0.5 - top / rows) * length_mm,
            lane + left / columns,
            lane + right / columns,
        )


def sightings(
    seen: LaneVerdict, tile: TileOnBelt, on_belt: Callable[[Verdict], BeltVerdict]
) -> Iterator[Sighting]:
    """The regions that need belt of their own."""
    verdict = seen.verdict
    if verdict.per_object:
        for region, box in seen.regions:
            place = tile.place(box.left, box.top, box.right, box.bottom)
            yield Sighting(on_belt(region), place, place, is_object=True)
    elif verdict.reason in (None, "anomaly"):  # or else all of its belt is ejected
        for region in joined(verdict.regions):
            place = tile.place(*_sides(region))
            reach = tile.place(*with_hidden(region, tile.rows, tile.columns))
            if region.reject or reach != place:
                evidence = 1 if region.reject else min(region.anomaly or 0, 0.999)
                spot = on_belt(region.changed(reject=True, reason="anomaly"))
                yield Sighting(spot, place, reach, evidence)


def between_regions(verdict: Verdict) -> Verdict:
    """The verdict on the rest of the tile."""
    if verdict.per_object:
        return _BETWEEN_OBJECTS
    if verdict.reason == "anomaly" and any(region.reject for region in verdict.regions):
        return verdict.changed(reject=False, reason=None, anomaly=None, regions=())
    return verdict.changed(regions=()) if verdict.regions else verdict


def product_box(verdict: Verdict) -> Box | None:
    """Outside it, the tile shows bare belt. None if product may be anywhere."""
    return _around(verdict.regions) if verdict.per_object else None


def joined(regions: Iterable[Verdict]) -> list[Verdict]:
    """Each reject takes in the regions near it, since a model may mark a body's ends apart.

    The regions come strangest first.
    """
    spots: list[Verdict] = []
    for region in regions:
        near = [spot for spot in spots if spot.reject and _gap_px(spot, region) < NEAR_PX]
        if near:
            spots[spots.index(near[0])] = replace(near[0], box=_around((*near, region)))
            spots = [spot for spot in spots if spot not in near[1:]]
        else:
            spots.append(region)
    return spots


def with_hidden(spot: Verdict, rows: int, columns: int) -> tuple[float, float, float, float]:
    """A spot's left, top, right and bottom, with a margin beyond each edge that cuts it.

    The margin is for a piece that the model missed. The longer the cut, the more there is behind
    it, but the stranger the spot, the smaller the area of it that could go unnoticed.
    """
    assert spot.box
    box, share = spot.box, HIDDEN_SHARE / math.sqrt(max(spot.anomaly or 0, 1))
    cuts_px = box.right - box.left, box.bottom - box.top
    along, across = (max(share * cut_px, EDGE_PX) for cut_px in cuts_px)
    along = min(along, rows / 2)
    return (
        -across if box.left < EDGE_PX else box.left,
        -along if box.top < EDGE_PX else box.top,
        columns + across if box.right > columns - EDGE_PX else box.right,
        rows + along if box.bottom > rows - EDGE_PX else box.bottom,
    )


def _around(regions: Iterable[Verdict]) -> Box:
    lefts, tops, rights, bottoms = zip(*map(_sides, regions), strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def _sides(region: Verdict) -> tuple[int, int, int, int]:
    assert region.box
    return region.box.left, region.box.top, region.box.right, region.box.bottom


def _gap_px(first: Verdict, second: Verdict) -> int:
    lefts, tops, rights, bottoms = zip(_sides(first), _sides(second), strict=True)
    return int(max(max(lefts) - min(rights), max(tops) - min(bottoms)))

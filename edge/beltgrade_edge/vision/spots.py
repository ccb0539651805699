"""From the suspect regions of a tile to the spots on its belt."""

from collections.abc import Iterable
from dataclasses import replace

from beltgrade.model.verdict import Box, Verdict

EDGE_PX = 4  # a spot this near a tile's edge may go on beyond it
HIDDEN_SHARE = 0.4  # of the length of the cut: the margin that is ejected beyond that edge
NEAR_PX = 24  # regions with less between them are taken for parts of one spot


def between_spots(verdict: Verdict) -> Verdict:
    """The verdict on the rest of the tile."""
    if verdict.reason == "anomaly" and any(region.reject for region in verdict.regions):
        return replace(verdict, reject=False, reason=None, anomaly=None, regions=())
    return replace(verdict, regions=()) if verdict.regions else verdict


def joined(regions: Iterable[Verdict]) -> list[Verdict]:
    """Each reject takes in the regions near it, since a model may mark a body's ends apart.

    The regions come strangest first.
    """
    spots: list[Verdict] = []
    for region in regions:
        near = [spot for spot in spots if spot.reject and _gap_px(spot, region) < NEAR_PX]
        if near:
            lefts, tops, rights, bottoms = zip(*map(_sides, (*near, region)), strict=True)
            box = Box(min(lefts), min(tops), max(rights), max(bottoms))
            spots[spots.index(near[0])] = replace(near[0], box=box)
            spots = [spot for spot in spots if spot not in near[1:]]
        else:
            spots.append(region)
    return spots


def with_hidden(box: Box, rows: int, columns: int) -> tuple[float, float, float, float]:
    """A spot's left, top, right and bottom, with a margin beyond each edge that cuts it."""
    # The longer the cut, the more there is behind it.
    along, across = (HIDDEN_SHARE * side for side in (box.right - box.left, box.bottom - box.top))
    along = min(along, rows / 2)
    return (
        -across if box.left < EDGE_PX else box.left,
        -along if box.top < EDGE_PX else box.top,
        columns + across if box.right > columns - EDGE_PX else box.right,
        rows + along if box.bottom > rows - EDGE_PX else box.bottom,
    )


def _sides(region: Verdict) -> tuple[int, int, int, int]:
    assert region.box
    return region.box.left, region.box.top, region.box.right, region.box.bottom


def _gap_px(first: Verdict, second: Verdict) -> int:
    lefts, tops, rights, bottoms = zip(_sides(first), _sides(second), strict=True)
    return int(max(max(lefts) - min(rights), max(tops) - min(bottoms)))

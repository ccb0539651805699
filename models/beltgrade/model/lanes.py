"""Grading a picture that is divided into lanes.

Bulk product is graded tile by tile. Objects lie where they fall, so they are found in the whole
picture, which may go on below the frame, and are then shared out among the lanes.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from beltgrade.arrays import Pixels
from beltgrade.features.objects import ObjectFinder
from beltgrade.model.decision import decide
from beltgrade.model.grading import Model
from beltgrade.model.objects import NO_BELT, NO_OBJECTS, frame_of_objects
from beltgrade.model.verdict import Box, Inspection, Verdict

_MARGIN_PX = 8  # of belt round an object, for its blur and its shadow
_EDGE_SHARE = 0.12  # of a side: a rail may move the edge of the picture inwards by this much


class LaneVerdict(NamedTuple):
    verdict: Verdict  # of the lane's tile
    # The regions whose middle is in this lane. Each has its whole box, which may leave the tile.
    regions: Sequence[tuple[Verdict, Box]]
    bare: bool | None  # whether the tile shows bare belt; None if the model has no record of it
    sharp: bool  # the model checks for blur, and found none
    doubts_light: bool  # it is unfamiliar to a model that cannot allow for other light


class PictureVerdict(NamedTuple):
    lanes: list[LaneVerdict]
    # So many of its first rows may hold the beginning of objects that are still coming into view.
    unfinished_rows: int = 0


def grade_lanes(
    model: Model, tiles: Sequence[Pixels], picture: Pixels, lefts_px: Sequence[int]
) -> PictureVerdict:
    """The tiles begin at the picture's first row, and at these columns."""
    finder = model.spec.part
    if not finder:
        return PictureVerdict([grade_tile(model, tile) for tile in tiles])
    together = len(tiles) > 1 and isinstance(finder, ObjectFinder)
    whole = model.inspect(picture) if together else None
    if whole and not _is_divided(whole, len(picture), lefts_px):
        lanes = _share_out(model, whole, picture, tiles, lefts_px)
    else:
        lanes = []
        for tile, left_px in zip(tiles, lefts_px, strict=True):
            own = picture[:, left_px : left_px + tile.shape[1]]
            lanes += _share_out(model, model.inspect(own), own, [tile], [0])
    entering = (
        box.bottom
        for lane in lanes
        for region, box in lane.regions
        if region.cut_off and box.top < _EDGE_SHARE * len(picture)
    )
    # The tip of an object is taken for dust, so some rows are always unfinished.
    deepest_px = max(2 * math.sqrt(finder.min_area_px), *entering, 0)
    return PictureVerdict(lanes, round(1.25 * deepest_px) + _MARGIN_PX)


def grade_tile(model: Model, tile: Pixels) -> LaneVerdict:
    verdict = model.grade(tile)
    return _in_lane(model, verdict, [(one, one.box) for one in verdict.regions if one.box])


def _in_lane(model: Model, verdict: Verdict, own: Sequence[tuple[Verdict, Box]]) -> LaneVerdict:
    header = model.header
    return LaneVerdict(
        verdict,
        own,
        verdict.empty if header.bare_belt else None,
        bool(header.familiarity.checks) and not verdict.unfamiliar,
        verdict.unfamiliar and not header.lighting,
    )


def _is_divided(whole: Inspection, rows: int, lefts_px: Sequence[int]) -> bool:
    """Whether a guide runs between two lanes. It is no object, but the rail of both their tiles."""
    near_px = _EDGE_SHARE * lefts_px[1]
    return any(
        box.left - near_px < border_px < box.right + near_px
        for region in whole.regions
        if region.cut_off and (box := region.box) and box.bottom - box.top > 0.9 * rows
        for border_px in lefts_px[1:]
    )


def _share_out(
    model: Model,
    whole: Inspection,
    picture: Pixels,
    tiles: Sequence[Pixels],
    lefts_px: Sequence[int],
) -> list[LaneVerdict]:
    (rows, columns), width_px = tiles[0].shape[:2], picture.shape[1]
    # The record of the belt holds for pictures like those of training, which may be wider.
    trained_px = min((model.geometry.tile_size_px or (rows, columns))[1], width_px)

    @cache
    def shows_belt(left_px: int, across_px: int) -> bool:
        boxes = (
            (box.left - left_px, box.top, box.right - left_px, box.bottom)
            for region in whole.regions
            if (box := region.box) and box.left - left_px < across_px and box.right > left_px
        )
        return model.shows_belt(picture[:rows, left_px : left_px + across_px], boxes)

    def without_objects(left_px: int) -> Inspection:
        """Fog may hide one lane alone."""
        if whole.crowded or (not whole.regions and picture.shape == tiles[0].shape):
            return whole
        around_px = min(max(left_px - (trained_px - columns) // 2, 0), width_px - trained_px)
        clear = shows_belt(left_px, columns) or (
            trained_px > columns and shows_belt(around_px, trained_px)
        )
        return NO_OBJECTS if clear else NO_BELT

    spans_px = pairwise([*lefts_px, width_px])
    return [_share(model, whole, (rows, columns), span, without_objects) for span in spans_px]


def _share(
    model: Model,
    whole: Inspection,
    size_px: tuple[int, int],
    span_px: tuple[int, int],
    without_objects: Callable[[int], Inspection],
) -> LaneVerdict:
    """What was seen in one lane, which has these columns of the picture."""
    (rows, columns), (first_px, end_px) = size_px, span_px
    shown, own, belt_seen = [], [], False
    for region in whole.regions:
        assert region.box
        left, right = region.box.left - first_px, region.box.right - first_px
        if right <= -_MARGIN_PX or left >= columns + _MARGIN_PX:
            continue
        top, bottom = region.box.top, region.box.bottom
        inside = max(left, 0), min(top, rows - 1), min(right, columns), min(bottom, rows)
        placed = region.changed(box=Box(*inside))
        if 0 <= left + right < 2 * (end_px - first_px):
            own.append((placed, Box(left, top, right, bottom)))
        # What lies below the frame, as clear belt may below a fogged one, says nothing of it.
        if top < rows - _MARGIN_PX or (top < rows and (bottom <= rows or not region.cut_off)):
            belt_seen = True
            if left < columns and right > 0:
                cut = inside != (left, top, right, bottom)
                shown.append(placed.changed(cut_off=True) if cut else placed)
    if shown:
        shown.sort(key=lambda region: region.cut_off)
        seen = frame_of_objects(shown, whole.measurements)
    else:  # a neighbour's shadow must not be taken for a smudge
        seen = NO_OBJECTS if belt_seen else without_objects(first_px)
    verdict = decide(seen, model.rules)
    decided = dict(zip(map(id, shown), verdict.regions, strict=True))
    regions = [(decided.get(id(one)) or decide(one, model.rules), box) for one, box in own]
    return _in_lane(model, verdict, regions)

"""What the model is shown: the frame, and below it the rest of what the last frame's edge cut."""

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.model.grading import Model
from beltgrade.model.lanes import LaneVerdict, grade_lanes
from beltgrade_edge.config.view import GAP_SHARE, View, lane_lefts_px


class PictureGrader:
    """Frames that barely overlap show many objects only in part. Product enters at row 0, so the
    first rows of one picture go on from the last row of the next frame."""

    def __init__(self, view: View) -> None:
        self._view, camera = view, view.config.camera
        # Photos have nothing to do with each other, and without a scale the overlap is a guess.
        self._joins = camera.source != "folder" and camera.mm_per_px is not None
        self._unfinished: Pixels | None = None
        self._position_mm = 0.0

    def grade(
        self, model: Model, pixels: Pixels, tiles: list[Pixels], position_mm: float
    ) -> list[LaneVerdict]:
        picture = self._extended(pixels, position_mm)
        lefts_px = lane_lefts_px(pixels.shape[1], self._view.lanes)
        lanes, rows = grade_lanes(model, tiles, picture, lefts_px)
        self._unfinished = picture[:rows] if self._joins and rows else None
        self._position_mm = position_mm
        return lanes

    def _extended(self, pixels: Pixels, position_mm: float) -> Pixels:
        """By at most a frame's length."""
        rows, moved = len(pixels), (position_mm - self._position_mm) / self._view.length_mm
        if self._unfinished is None or not 0 <= moved <= 1 + GAP_SHARE:
            return pixels
        below = self._unfinished[max(round((1 - moved) * rows), 0) :][:rows]
        return np.concatenate([pixels, below]) if len(below) else pixels

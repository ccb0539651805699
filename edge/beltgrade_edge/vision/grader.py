"""From one lane's tile to a finding, and what is wrong with the picture if anything is."""

from dataclasses import replace
from typing import NamedTuple

from beltgrade.arrays import Pixels
from beltgrade.model.grading import Verdict
from beltgrade_edge.cameras.feed import Frame
from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.config.controls import Setup
from beltgrade_edge.config.view import View
from beltgrade_edge.nozzle.wiring import nozzle_for
from beltgrade_edge.tracking.coverage import Sighting
from beltgrade_edge.tracking.ledger import Finding
from beltgrade_edge.vision.image_health import LaneWatch, image_stats
from beltgrade_edge.vision.observer import GradedTile, Settings


class Grade(NamedTuple):
    tile: GradedTile
    look: ImageStats
    finding: Finding | None  # None: the picture is of no use, for the tile's reason


class LaneGrader:
    def __init__(self, view: View, lane: int, watch: LaneWatch) -> None:
        self._view, self._lane = view, lane
        self.watch = watch

    def unseen(self, reason: str, settings: Settings) -> Finding:
        config = self._view.config
        ejected = config.ejection.uninspected == "eject" and reason != "no_model"
        nozzle = nozzle_for(config, self._lane, None) if ejected else None
        return Finding("uninspected", settings, nozzle, reason=reason)

    def grade(self, pixels: Pixels, frame: Frame, setup: Setup) -> Grade:
        model, watch, look = setup.model, self.watch, image_stats(pixels)
        if watch.unlit(look):
            return Grade(GradedTile(self._lane, pixels, None, "lighting"), look, None)
        verdict = model.grade(pixels) if model else None
        if model and verdict and model.spec.part:
            empty = verdict.empty
        elif verdict and not verdict.unfamiliar:
            empty = False  # a smooth product looks bare too, but then the model knows it
        elif verdict and watch.fogged(look):
            watch.follow(look, True, frame.exposed_ns)
            return Grade(GradedTile(self._lane, pixels, None, "focus"), look, None)
        else:
            empty = watch.bare(look)

        problem: str | None
        if empty:
            problem, finding = "empty", Finding("empty", setup.settings)
        elif verdict and verdict.cut_off:
            problem, finding = "cut_off", self.unseen("cut_off", setup.settings)
        else:
            problem = watch.follow(look, verdict.unfamiliar if verdict else None, frame.exposed_ns)
            finding = self._judged(verdict, setup)
        finding = replace(finding, frame=frame.index, source=frame.source)
        return Grade(GradedTile(self._lane, pixels, verdict, problem), look, finding)

    def sighting(self, tile: GradedTile, position_mm: float) -> Sighting | None:
        """Where on the belt the tile's part is. Product enters at row 0."""
        if tile.verdict is None or tile.verdict.part_box_px is None:
            return None
        top, _, bottom, _ = tile.verdict.part_box_px
        rows = len(tile.pixels)
        mm_per_px = self._view.length_mm / rows
        centre_mm = position_mm + (rows - top - bottom) / 2 * mm_per_px
        return Sighting(centre_mm, (bottom - top) * mm_per_px)

    def _judged(self, verdict: Verdict | None, setup: Setup) -> Finding:
        if verdict is None:
            return self.unseen("no_model", setup.settings)
        config = self._view.config
        nozzle = nozzle_for(config, self._lane, verdict.label) if verdict.reject else None
        return Finding(
            "class", setup.settings, nozzle, verdict.label, verdict.score, verdict.unfamiliar
        )

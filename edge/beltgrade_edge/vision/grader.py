"""From one lane's tile to verdicts on its belt, and what is wrong with the picture if anything."""

from typing import Any, NamedTuple

from beltgrade.arrays import Pixels
from beltgrade.model.verdict import Verdict
from beltgrade_edge.cameras.feed import Frame
from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.config.controls import Setup
from beltgrade_edge.config.view import View
from beltgrade_edge.nozzle.wiring import nozzle_for
from beltgrade_edge.vision.image_health import LaneWatch, image_stats
from beltgrade_edge.vision.observer import GradedTile
from beltgrade_protocol.verdict import BeltVerdict, Settings


class LaneResult(NamedTuple):
    tile: GradedTile
    stats: ImageStats
    # On the belt between the objects. None: the picture is of no use, for the tile's reason.
    background: BeltVerdict | None = None
    objects: tuple[BeltVerdict, ...] = ()


class LaneGrader:
    def __init__(self, view: View, lane: int, watch: LaneWatch) -> None:
        self._view, self._lane = view, lane
        self.watch = watch

    def unseen(self, reason: str, settings: Settings, **belt: Any) -> BeltVerdict:
        config = self._view.config
        reject = config.ejection.uninspected == "eject" and reason != "no_model"
        belt |= {"lane": self._lane, "nozzle": self._nozzle(reject, None), "settings": settings}
        return BeltVerdict.ungraded("uninspected", reject, reason=reason, **belt)

    def grade(self, pixels: Pixels, frame: Frame, position_mm: float, setup: Setup) -> LaneResult:
        watch, stats = self.watch, image_stats(pixels)
        if watch.unlit(stats):
            return LaneResult(GradedTile(self._lane, pixels, None, "lighting"), stats)
        verdict = setup.model.grade(pixels) if setup.model else None
        per_object = verdict is not None and verdict.per_object
        # A smooth product looks bare too, but then the model knows it.
        if verdict and (per_object or not verdict.unfamiliar):
            empty = verdict.empty
        elif verdict and watch.fogged(stats):
            watch.follow(stats, True, frame.exposed_ns)
            return LaneResult(GradedTile(self._lane, pixels, None, "focus"), stats)
        else:
            empty = watch.bare(stats)

        problem: str | None = "empty" if empty else "cut_off"
        if not (empty or (verdict and verdict.cut_off)):
            problem = watch.follow(stats, verdict.unfamiliar if verdict else None, frame.exposed_ns)
        belt: dict[str, Any] = {"frame": frame.index, "source": frame.source}
        belt |= {"lane": self._lane, "settings": setup.settings}
        if empty or per_object:
            background = BeltVerdict.ungraded("empty", per_object=per_object, **belt)
        else:
            background = self._on_belt(verdict, belt)
        objects = tuple(
            self._on_belt(region, belt | self._place(region, len(pixels), position_mm))
            for region in (verdict.regions if verdict and per_object else ())
        )
        tile = GradedTile(self._lane, pixels, verdict, problem)
        return LaneResult(tile, stats, background, objects)

    def _on_belt(self, verdict: Verdict | None, belt: dict[str, Any]) -> BeltVerdict:
        if verdict is None:
            return self.unseen("no_model", **belt)
        if verdict.cut_off:
            return self.unseen("cut_off", cut_off=True, **belt)
        return BeltVerdict.of(verdict, nozzle=self._nozzle(verdict.reject, verdict.label), **belt)

    def _nozzle(self, reject: bool, label: str | None) -> int | None:
        return nozzle_for(self._view.config, self._lane, label) if reject else None

    def _place(self, region: Verdict, rows: int, position_mm: float) -> dict[str, float]:
        """Where on the belt a region lies. Product enters at row 0."""
        assert region.box
        mm_per_px = self._view.length_mm / rows
        return {
            "start_mm": position_mm + (rows / 2 - region.box.bottom) * mm_per_px,
            "end_mm": position_mm + (rows / 2 - region.box.top) * mm_per_px,
        }

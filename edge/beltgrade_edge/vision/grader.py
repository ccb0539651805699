"""From one lane's tile to verdicts on its belt, and what is wrong with the picture if anything."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from beltgrade.arrays import Pixels
from beltgrade.model.grading import Model
from beltgrade.model.lanes import LaneVerdict, grade_tile
from beltgrade.model.verdict import Verdict
from beltgrade_edge.cameras.feed import Frame
from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.config.controls import Setup
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.wiring import nozzle_for, nozzle_of
from beltgrade_edge.tracking.objects import Sighting
from beltgrade_edge.vision.bare_belt import BareBelt
from beltgrade_edge.vision.image_health import LaneWatch, image_stats, is_flat
from beltgrade_edge.vision.motion import is_plain
from beltgrade_edge.vision.observer import GradedTile
from beltgrade_edge.vision.regions import TileOnBelt, between_regions, product_box, sightings
from beltgrade_protocol.verdict import BeltVerdict, Settings

# "Ready" runs the feed, so a picture that may be bare belt or fog must not drop it at once.
DOUBT_NS = 5 * SECOND


class LaneResult(NamedTuple):
    tile: GradedTile
    stats: ImageStats
    background: BeltVerdict | str  # on the belt between the sightings; or why the picture is no use
    sightings: tuple[Sighting, ...] = ()

    @property
    def void(self) -> str | None:
        return self.background if isinstance(self.background, str) else None


class LaneGrader:
    def __init__(self, view: View, lane: int, watch: LaneWatch, belt: BareBelt) -> None:
        self._view, self._lane = view, lane
        self._doubt_since_ns: int | None = None
        self.watch, self.belt = watch, belt

    def unseen(self, reason: str, settings: Settings, **belt: Any) -> BeltVerdict:
        reject = self._view.config.ejection.uninspected == "eject" and reason != "no_model"
        nozzle = nozzle_for(self._view.config, self._lane, None) if reject else None
        belt |= {"lane": self._lane, "nozzle": nozzle, "settings": settings}
        return BeltVerdict.ungraded("uninspected", reject, reason=reason, **belt)

    def grade(
        self,
        pixels: Pixels,
        frame: Frame,
        position_mm: float,
        setup: Setup,
        lanes: Callable[[Model], list[LaneVerdict]],
    ) -> LaneResult:
        """`lanes` grades the frame, unless it has done so for another lane."""
        watch, stats = self.watch, image_stats(pixels)
        if watch.unlit(stats):
            return LaneResult(GradedTile(self._lane, pixels, None, "lighting"), stats, "lighting")
        seen = None
        if setup.model:
            seen = self._relit(lanes(setup.model)[self._lane], setup.model, pixels, stats)
        verdict = seen.verdict if seen else None
        if verdict and verdict.crowded:
            return LaneResult(GradedTile(self._lane, pixels, None, "crowded"), stats, "crowded")
        belt: dict[str, Any] = {"frame": frame.index, "source": frame.source}
        belt |= {"lane": self._lane, "settings": setup.settings}
        found: tuple[Sighting, ...] = ()
        if seen and seen.regions:
            place = TileOnBelt(self._lane, position_mm, self._view.length_mm, *pixels.shape[:2])
            found = tuple(sightings(seen, place, partial(self._on_belt, belt=belt)))
        if not _shows_product(verdict):
            if self.belt.matches(stats) if seen is None or seen.bare is None else seen.bare:
                per_object = bool(verdict and verdict.per_object)
                empty = BeltVerdict.ungraded("empty", per_object=per_object, **belt)
                tile = GradedTile(self._lane, pixels, verdict, "empty")
                return LaneResult(tile, stats, empty, found)
            if is_flat(stats) or (verdict and verdict.judgement != "graded"):
                watch.see_fog(frame.exposed_ns)
                blank = self._blank(verdict, stats, frame.exposed_ns, belt)
                return LaneResult(GradedTile(self._lane, pixels, None, "focus"), stats, blank)

        problem: str | None = "cut_off"
        if not (verdict and verdict.cut_off):
            problem = watch.follow(stats, verdict.unfamiliar if verdict else None, frame.exposed_ns)
        if verdict and verdict.unfamiliar and not verdict.cut_off:
            problem = "unfamiliar"  # new product may be darker or smoother, and needs labels
        # Photos in a folder share no lamp or lens with a baseline.
        judged = self._view.config.camera.source != "folder"
        if seen and judged and (reason := self._void(seen, pixels)):
            kept = verdict if problem == "unfamiliar" else None
            tile = GradedTile(self._lane, pixels, kept, problem if kept else reason)
            return LaneResult(tile, stats, reason)
        self._doubt_since_ns = None
        if not (verdict.unfamiliar or verdict.cut_off) if verdict else problem is None:
            self.belt.note_product(pixels, product_box(verdict) if verdict else None)
        background = self._on_belt(verdict and between_regions(verdict), belt)
        return LaneResult(
            GradedTile(self._lane, pixels, verdict, problem), stats, background, found
        )

    def _relit(
        self, seen: LaneVerdict, model: Model, pixels: Pixels, stats: ImageStats
    ) -> LaneVerdict:
        """A second try in the baseline's light, if the light may be all that is unfamiliar."""
        if not seen.doubts_light or (relit := self.watch.relit(pixels, stats)) is None:
            return seen
        second = grade_tile(model, relit)
        known = second.verdict.judgement == "graded" and not second.verdict.unfamiliar
        return second if known else seen

    def _void(self, seen: LaneVerdict, pixels: Pixels) -> str | None:
        """Fog is told from strange product without a baseline, which a new recipe lacks."""
        verdict = seen.verdict
        fog = verdict.unfamiliar and not verdict.per_object and is_plain(pixels)
        of_reject_class = all(one.reason == "class" for one in verdict.judged)
        reason = self.watch.void(of_reject_class, verdict.per_object, seen.sharp)
        return reason or ("focus" if fog else None)

    def _blank(
        self, verdict: Verdict | None, stats: ImageStats, time_ns: int, belt: dict[str, Any]
    ) -> BeltVerdict | str:
        """The picture shows nothing, and there is no evidence that it is bare belt."""
        if verdict is None:
            return self._on_belt(None, belt)
        if self._doubt_since_ns is None or not belt["settings"].armed:
            self._doubt_since_ns = time_ns
        fog = self.belt.certain or verdict.judgement == "uninspected"
        fog |= not verdict.per_object and self.watch.as_bright_as_product(stats)
        if fog or time_ns - self._doubt_since_ns > DOUBT_NS:
            return "focus"
        return BeltVerdict.ungraded(
            "uninspected", reason="focus", per_object=verdict.per_object, **belt
        )

    def _on_belt(self, verdict: Verdict | None, belt: dict[str, Any]) -> BeltVerdict:
        if verdict is None:
            return self.unseen(
                "no_model" if belt["settings"].collecting else "model_missing", **belt
            )
        if verdict.cut_off:
            return self.unseen("cut_off", cut_off=True, **belt)
        config = self._view.config
        return BeltVerdict.of(verdict, nozzle=nozzle_of(verdict, config, self._lane), **belt)


def _shows_product(verdict: Verdict | None) -> bool:
    """A smooth product looks bare too, but then the model knows it."""
    if verdict is None:
        return False
    return bool(verdict.regions) if verdict.per_object else not verdict.unfamiliar

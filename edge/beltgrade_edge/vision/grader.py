"""From one lane's tile to verdicts on its belt, and what is wrong with the picture if anything."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from beltgrade.arrays import Pixels
from beltgrade.model.grading import Model
from beltgrade.model.verdict import Box, Verdict
from beltgrade_edge.cameras.feed import Frame
from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.config.controls import Setup
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.wiring import nozzle_for
from beltgrade_edge.tracking.objects import Place, Sighting
from beltgrade_edge.vision.bare_belt import BareBelt
from beltgrade_edge.vision.image_health import LaneWatch, image_stats, is_flat
from beltgrade_edge.vision.motion import is_plain
from beltgrade_edge.vision.observer import GradedTile
from beltgrade_edge.vision.spots import between_spots, joined, with_hidden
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
        belt |= {"lane": self._lane, "nozzle": self._nozzle(reject, None), "settings": settings}
        return BeltVerdict.ungraded("uninspected", reject, reason=reason, **belt)

    def grade(self, pixels: Pixels, frame: Frame, position_mm: float, setup: Setup) -> LaneResult:
        watch, stats = self.watch, image_stats(pixels)
        if watch.unlit(stats):
            return LaneResult(GradedTile(self._lane, pixels, None, "lighting"), stats, "lighting")
        verdict = self._verdict(setup.model, pixels, stats) if setup.model else None
        if verdict and verdict.crowded:
            return LaneResult(GradedTile(self._lane, pixels, None, "crowded"), stats, "crowded")
        belt: dict[str, Any] = {"frame": frame.index, "source": frame.source}
        belt |= {"lane": self._lane, "settings": setup.settings}
        per_object = verdict is not None and verdict.per_object
        # A smooth product looks bare too, but then the model knows it.
        if not (verdict and (verdict.regions if per_object else not verdict.unfamiliar)):
            if self._is_bare(verdict, stats, setup):
                empty = BeltVerdict.ungraded("empty", per_object=per_object, **belt)
                return LaneResult(GradedTile(self._lane, pixels, verdict, "empty"), stats, empty)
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
        judged = verdict and self._view.config.camera.source != "folder"
        if verdict and judged and (reason := self._void(verdict, pixels, setup)):
            kept = verdict if problem == "unfamiliar" else None
            tile = GradedTile(self._lane, pixels, kept, problem if kept else reason)
            return LaneResult(tile, stats, reason)
        self._doubt_since_ns = None
        if not (verdict.unfamiliar or verdict.cut_off) if verdict else problem is None:
            self.belt.note_product(pixels, _box_around(verdict) if verdict and per_object else None)
        if per_object:
            background = BeltVerdict.ungraded("empty", per_object=True, **belt)
        else:
            background = self._on_belt(verdict and between_spots(verdict), belt)
        sightings: tuple[Sighting, ...] = ()
        if verdict and verdict.regions:
            sightings = tuple(self._sightings(verdict, pixels, position_mm, belt))
        tile = GradedTile(self._lane, pixels, verdict, problem)
        return LaneResult(tile, stats, background, sightings)

    def _verdict(self, model: Model, pixels: Pixels, stats: ImageStats) -> Verdict:
        """A model of format 1 cannot allow for the light, and finds any other unfamiliar."""
        verdict = model.grade(pixels)
        if not verdict.unfamiliar or model.header.lighting:
            return verdict
        relit = self.watch.relit(pixels, stats)
        second = verdict if relit is None else model.grade(relit)
        return second if second.judgement == "graded" and not second.unfamiliar else verdict

    def _void(self, verdict: Verdict, pixels: Pixels, setup: Setup) -> str | None:
        """Fog is told from strange product without a baseline, which a new recipe lacks."""
        fog = verdict.unfamiliar and not verdict.per_object and is_plain(pixels)
        checks = setup.model.header.familiarity.checks if setup.model else []
        sharp = bool(checks) and not verdict.unfamiliar
        reason = self.watch.void(_of_reject_class(verdict), verdict.per_object, sharp)
        return reason or ("focus" if fog else None)

    def _is_bare(self, verdict: Verdict | None, stats: ImageStats, setup: Setup) -> bool:
        if verdict and setup.model and setup.model.header.bare_belt:  # it has compared the two
            return verdict.empty
        return self.belt.matches(stats)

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
        # The class of an unfamiliar tile is only a guess, so it must not pick the bin.
        label = None if verdict.unfamiliar else verdict.label
        return BeltVerdict.of(verdict, nozzle=self._nozzle(verdict.reject, label), **belt)

    def _nozzle(self, reject: bool, label: str | None) -> int | None:
        return nozzle_for(self._view.config, self._lane, label) if reject else None

    def _sightings(
        self, verdict: Verdict, pixels: Pixels, position_mm: float, belt: dict[str, Any]
    ) -> Iterator[Sighting]:
        """The regions that need belt of their own. Product enters at row 0."""
        if verdict.reject and not (verdict.per_object or verdict.reason == "anomaly"):
            return  # all of its belt is ejected
        rows, columns = pixels.shape[:2]
        mm_per_px = self._view.length_mm / rows

        def place(left: float, top: float, right: float, bottom: float) -> Place:
            start_mm, end_mm = (position_mm + (rows / 2 - y) * mm_per_px for y in (bottom, top))
            return Place(
                start_mm, end_mm, self._lane + left / columns, self._lane + right / columns
            )

        for region in verdict.regions if verdict.per_object else joined(verdict.regions):
            assert region.box
            seen = place(**vars(region.box))
            if verdict.per_object:
                yield Sighting(self._on_belt(region, belt), seen, seen, is_object=True)
                continue
            reach = place(*with_hidden(region.box, rows, columns))
            if region.reject or reach != seen:
                spot = {"reject": True, "reason": "anomaly", "nozzle": self._nozzle(True, None)}
                evidence = 1 if region.reject else min(region.anomaly or 0, 0.999)
                yield Sighting(BeltVerdict.of(region, **belt, **spot), seen, reach, evidence)


def _of_reject_class(verdict: Verdict) -> bool:
    return all(one.reason == "class" for one in verdict.judged)


def _box_around(verdict: Verdict) -> Box:
    """All of a tile's objects, so that what lies outside it is belt."""
    sides = (vars(region.box).values() for region in verdict.regions)
    lefts, tops, rights, bottoms = zip(*sides, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))

"""What a person should know before approving a model."""

from collections.abc import Iterator, Sequence, Sized

from sqlalchemy import Connection, select

from beltgrade.model.geometry import SCALE_TOLERANCE
from beltgrade.model.guessing import is_guessing
from beltgrade_protocol.records import TileGeometry
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import boards

MUCH_LOST = 0.05  # of good product
NEAR_GUESSING, POOR = 0.7, 0.5  # of the error that guessing has
FURTHER_FROM_LAB = 1.5  # times the live model's miss; a few bags differ by less through luck
NAMED_BELTS = 3

Cameras = dict[TileGeometry, list[str]]


def read_cameras(db: Connection, recipe: str) -> Cameras:
    """The recipe's belts, by what their cameras give."""
    cameras: Cameras = {}
    own = select(boards.c.name, boards.c.status["geometry"]).filter_by(recipe=recipe, retired=False)
    for name, geometry in db.execute(own.order_by(boards.c.name)):
        if geometry:
            cameras.setdefault(TileGeometry.model_validate(geometry), []).append(name)
    return cameras


def misfit(
    cameras: Cameras,
    size_px: Sequence[int] | None,
    mm_per_px: float | None = None,
    correction: str | None = None,
) -> str | None:
    """How such pictures differ from some belts'. None is not checked."""
    for camera, names in cameras.items():
        belts = ", ".join(names[:NAMED_BELTS]) + " and others" * (len(names) > NAMED_BELTS)
        if size_px and tuple(size_px) != camera.tile_size_px:
            own, lane = (f"{width}x{height}" for height, width in (size_px, camera.tile_size_px))
            return f"{own} pixels, and a lane of {belts} is {lane}"
        scale = camera.mm_per_px
        if mm_per_px and scale and abs(scale / mm_per_px - 1) > SCALE_TOLERANCE:
            return f"{mm_per_px:g} mm a pixel, and those of {belts} have {scale:g}"
        if correction and camera.correction not in (None, correction):
            return f"correction {correction!r}, and those of {belts} have {camera.correction!r}"
    return None


def warnings(model: Row, recipe: Row, cameras: Cameras) -> list[str]:
    """Sentences without their capital. `fleet.ejection.differences` has those about ejection."""
    summary, found = model.summary, []
    if how := misfit(cameras, *map(summary.get, ("tile_size_px", "mm_per_px", "correction"))):
        found.append(f"it was trained on pictures of {how}, so a live camera there cannot use it.")
    classes = [summary.get("renamed", {}).get(name, name) for name in summary["classes"]]
    if foreign := [name for name in classes if name not in recipe.classes]:
        found.append(
            f"its classes {', '.join(foreign)} are not the recipe's. Is it for another product?"
        )
    return [*found, *_about_scores(model), *about_quantity(model)]


def guessing_error(classes: Sized) -> float:
    return 1 - 1 / len(classes)


def about_quantity(model: Row) -> Iterator[str]:
    own, held = model.summary.get("quantity"), (model.comparison or {}).get("quantity") or {}
    if own and not own.get("is_informative", True):
        yield f"its estimate of {own['name']} is little better than guessing."
    if held.get("live") and (held["candidate"] or 0) > FURTHER_FROM_LAB * held["live"]:
        misses = f"{held['candidate']:.3g} against {held['live']:.3g}"
        yield f"it missed the lab's {held['name']} by more than the live model ({misses})."


def _about_scores(model: Row) -> Iterator[str]:
    summary, comparison = model.summary, model.comparison
    advice = "Check the newest labels."
    if comparison:
        own, live = comparison["candidate"], comparison["live"]
        error = own["balanced_error"]
        if live and own["interval"][0] > live["balanced_error"]:
            errors = f"{error:.0%} error against {live['balanced_error']:.0%}"
            yield f"it scored worse than the live model ({errors}). {advice}"
        elif error > NEAR_GUESSING * max(guessing_error(summary["classes"]), 0.5):
            yield f"its error on the recipe's held-out labels is {error:.0%}. {advice}"
    if len(summary["classes"]) == 1:
        if (lost := summary["good_lost"]) > MUCH_LOST:
            yield f"it expects to lose {lost:.0%} of good product. Let it learn more of it."
        return
    # A handful of held-out labels can flatter a model that is nearer to guessing than to right.
    error, guessing = summary["balanced_error"] or 0, guessing_error(summary["classes"])
    if is_guessing(summary.get("confusion") or ()):
        yield (
            "it is no better than guessing, as far as its labels can show: its cross-validated "
            f"error is {error:.0%}, and guessing has {guessing:.0%}. Make sure that the difference "
            "shows in the pictures, then add labels."
        )
    elif error > POOR * guessing:
        yield f"with a cross-validated error of {error:.0%}, it is often wrong. {advice}"

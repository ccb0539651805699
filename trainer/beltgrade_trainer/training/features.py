"""Which features a recipe's next model reads, and how it finds objects."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from beltgrade.errors import CrowdedError
from beltgrade.features.changes import evenly
from beltgrade.features.objects import ObjectFinder
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import LEARNING_PHOTOS, finder_for
from beltgrade.images import read_image
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Model
from beltgrade.model.verdict import Box
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.labels.objects import match_boxes
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.training import training_set
from beltgrade_trainer.training.holdout import Example


def spec_and_model(
    db: Connection, recipe: Row, seen: Sequence[Row]
) -> tuple[FeatureSpec, Model | None]:
    """Keep to the current model's features, which are those of the vectors that boards send."""
    current = catalogue.current_model(db, recipe)
    model = catalogue.load_renamed(db, current) if current else None
    colour = all(training_set.view_of(frame).colour for frame in seen)
    same_preset = current and current.summary["preset"] == recipe.preset
    if model and same_preset and (colour or not model.spec.needs_colour):
        return model.spec, model
    return preset(recipe.preset, colour), model


def settle_spec(
    store: Store,
    recipe: str,
    spec: FeatureSpec,
    current: Model | None,
    examples: Sequence[Example],
    geometry: Geometry,
) -> FeatureSpec:
    """The spec to train with. What was described for specs that are out of use is deleted."""
    if examples and _needs_finder(spec, current, examples, geometry):
        spec = _with_finder(store, spec, examples)
    training_set.forget_other_descriptions(store, recipe, spec)
    return spec


def _needs_finder(
    spec: FeatureSpec, current: Model | None, examples: Sequence[Example], geometry: Geometry
) -> bool:
    """A new finder makes the boards' vectors useless, so it waits for a new class or optics."""
    return spec.learns_finder and not (
        current
        and current.spec == spec
        and {one.label for one in examples} <= set(current.classes)
        and current.geometry.mm_per_px == geometry.mm_per_px
        and current.geometry.correction == geometry.correction
    )


def _with_finder(store: Store, spec: FeatureSpec, examples: Sequence[Example]) -> FeatureSpec:
    """The spec with a finder learned from these examples' frames."""
    some = of_every_class(examples, LEARNING_PHOTOS)
    labels = {one.frame_id: "" if one.box else one.label for one in some}  # "" is a mix
    boxes: dict[int, list[Box]] = {frame_id: [] for frame_id in labels}
    for one in examples:
        if one.box and one.frame_id in boxes:
            boxes[one.frame_id].append(one.box)
    with training_set.picture_files(store, list(labels)) as files:
        finder = finder_for(files, list(labels.values()))
        for file, own in zip(files, boxes.values(), strict=True):
            finder = _admitting(finder, file, own) if own else finder
    return FeatureSpec(blocks=spec.blocks, part=finder)


def of_every_class(examples: Sequence[Example], most: int) -> list[Example]:
    by_class: dict[str, list[Example]] = defaultdict(list)
    for one in examples:
        by_class[one.label].append(one)
    return [one for own in by_class.values() for one in evenly(own, max(most // len(by_class), 1))]


def _admitting(finder: ObjectFinder, file: Path, boxes: list[Box]) -> ObjectFinder:
    """In a mix, a rare small class looks like dust, and a large one like a clump. Labels tell."""
    unbounded = {"min_area_px": 12 * finder.step**2, "max_area_px": ObjectFinder().max_area_px}
    areas_px = []
    with suppress(CrowdedError):
        found = finder.model_copy(update=unbounded).find(read_image(file))
        matches = match_boxes([Box(*box) for box in found.boxes_px.tolist()], boxes)
        areas_px = [round(found.areas_px[row]) for row, at in enumerate(matches) if at is not None]
    least_px = min([finder.min_area_px, *(max(area // 2, 4) for area in areas_px)])
    most_px = max([finder.max_area_px, *areas_px])
    return finder.model_copy(update={"min_area_px": least_px, "max_area_px": most_px})

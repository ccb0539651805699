"""Making examples of photos that come with labelled boxes."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import evenly
from beltgrade.features.extractor import map_labelled
from beltgrade.features.presets import preset as named_preset
from beltgrade.handfuls import finder_for, has_boxes, match_boxes, teachable
from beltgrade.io.dataset import Dataset
from beltgrade.io.layouts import good_class
from beltgrade.io.listing import GOOD
from beltgrade.io.photos import Photo
from beltgrade.preset_choice import PresetChoice, choose_preset

_TRIED_PHOTOS = 16
_OUTLINED = 0.5  # of the boxes; if fewer lie on objects, they mark flaws in a surface
_UNBOXED = 0.25  # of the objects; if more have no box, it was the good ones that were left out

_log = logging.getLogger(__name__)


def for_preset(dataset: Dataset, preset: str | None) -> tuple[Dataset, PresetChoice]:
    """The data set as this preset learns from it. With no preset, the one that suits it.

    For objects, a photo is listed once for each class in it. For whole frames it keeps one label.
    """
    photos = [path for path in dataset.paths if has_boxes(path)]
    if not photos:
        if preset:
            return dataset, PresetChoice(preset)
        return dataset, choose_preset(dataset.paths, dataset.labels)
    boxed = {box.label for photo in photos for box in photo.boxes or ()}
    flaws = None if good_class(boxed) else tuple(sorted(boxed))
    choice = PresetChoice(preset or "bulk", "" if preset else "the boxes do not outline objects")
    if preset is None or named_preset(preset).part:
        outlined, unboxed = _try_finder([photo for photo in photos if photo.boxes])
        if preset is None and outlined >= _OUTLINED:
            choice = PresetChoice("parts", "the boxes outline objects")
        if named_preset(choice.name).part:
            if outlined < 0.8:
                _log.warning("Only about %.0f%% of the boxes lie on an object.", 100 * outlined)
            return _by_object(dataset, photos, flaws if unboxed >= _UNBOXED else None), choice
    layout = f"{dataset.layout}, whose boxes label whole photos"
    rejects = tuple(name for name in flaws or () if name in dataset.classes)
    marks_flaws = bool(rejects) and GOOD in dataset.classes
    return replace(dataset, layout=layout, rejects=rejects if marks_flaws else None), choice


def for_features(
    datasets: Sequence[Dataset], features: str, paper: bool
) -> tuple[Sequence[Dataset], str]:
    """As `for_preset`, for the list of features that an evaluation was given."""
    names = set(features.lower().replace(",", " ").split())
    if (names or paper) and not any(has_boxes(dataset.paths[0]) for dataset in datasets):
        return datasets, features
    if "parts" in names and len(names) > 1:
        raise BeltgradeError(
            "boxes label objects for parts and whole photos for other features, so their errors "
            "cannot be compared; evaluate parts by itself"
        )
    preset = "parts" if "parts" in names else "bulk" if names or paper else None
    fitted = []
    for dataset in datasets:
        own, (preset, _) = for_preset(dataset, preset)
        fitted.append(own)
    return fitted, "parts" if preset == "parts" else features


def _by_object(dataset: Dataset, photos: Sequence[Photo], flaws: tuple[str, ...] | None) -> Dataset:
    """With `flaws`, the objects that have no box are good."""
    rows, twins = list[int](), list[Photo]()
    for row, photo in enumerate(photos):
        for label in [*sorted({box.label for box in photo.boxes or ()}), *[None] * bool(flaws)]:
            rows.append(row)
            twins.append(photo.standing_for(label))
    rest = " (those with none are good)" * bool(flaws)
    return replace(
        dataset.take(rows),
        paths=list[Path](twins),
        labels=[twin.box_label or GOOD for twin in twins],
        layout=f"{dataset.layout}, whose boxes label objects{rest}",
        rejects=flaws,
    )


def _try_finder(photos: Sequence[Photo]) -> tuple[float, float]:
    """The share of boxes that lie on an object, and the share of objects that have no box."""
    some = evenly(list(photos), _TRIED_PHOTOS)

    def count(frame: Pixels, photo: Photo) -> tuple[int, int, int, int]:
        found, boxes = finder.find(frame), photo.boxes or ()
        matched, usable = match_boxes(boxes, found.boxes_px, frame.shape), teachable(found)
        return sum(map(bool, matched)), len(boxes), sum(not matched[i] for i in usable), len(usable)

    with suppress(BeltgradeError):  # product fills the frame; a damaged photo is reported later
        finder = finder_for(some, [""] * len(some))
        counts = map_labelled(count, some, "Matching boxes", with_image=True)
        outlined, boxes, unboxed, objects = map(sum, zip(*counts, strict=True))
        return outlined / boxes, unboxed / max(objects, 1)
    return 0, 0

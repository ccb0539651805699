"""Telling from the photos whether product is graded as a whole (bulk) or object by object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import CrowdedError
from beltgrade.features.extractor import Extractor, Image, check_frame, map_labelled, try_images
from beltgrade.features.objects import ObjectFinder
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import describe_objects, finder_for
from beltgrade.learners.validation import sample_classes
from beltgrade.training import fit_model

_TRIED_PHOTOS, _TRIED_OBJECTS = 16, 240
_LEAST_CONTRAST = 3  # times the difference from the belt at which an object begins
_MOST_COVERED = 0.4  # of a frame with many objects; in a fuller one they lie on each other
_MANY = 4  # objects in a frame
_LEAST_WHOLE = 1 / 3  # of the objects' area; the rest is cut off by the border, or in clumps
_MIXED_ERROR = 0.5  # of the error of guessing


class PresetChoice(NamedTuple):
    name: str
    reason: str = ""  # none if the user named it

    def explain(self) -> str:
        """Sentences to follow another, so with a space before them."""
        if not self.reason:
            return ""
        unit, other = ("object", "bulk") if self.name == "parts" else ("whole picture", "parts")
        return (
            f" Each {unit} is graded (preset {self.name}), since {self.reason}. "
            f"If that is wrong, add --preset {other}."
        )


def choose_preset(images: Sequence[Image], labels: Sequence[str]) -> PresetChoice:
    classes = np.unique(labels, return_inverse=True)[1]
    rows = sample_classes(classes, max(_TRIED_PHOTOS, 4 * (int(classes.max()) + 1))).tolist()
    # Training names every damaged image, and not just those tried here.
    tried = try_images(lambda frame: check_frame(frame).ndim, [images[r] for r in rows], "Choosing")
    ndims = {row: ndim for row, ndim in zip(rows, tried, strict=True) if isinstance(ndim, int)}
    rows, colour = list(ndims), set(ndims.values()) == {3}
    some, names = [images[row] for row in rows], [labels[row] for row in rows]
    bulk = PresetChoice("bulk", "the photos do not show separate objects on a plain background")
    if not some:
        return bulk
    finder = finder_for(some, names)
    counts = np.array(map_labelled(lambda frame: _count_separate(finder, frame), some, "Choosing"))
    # A flaw in a plain surface stands out too, but only in the photos of its own class.
    shares = [np.mean(counts[classes[rows] == number] > 0) for number in np.unique(classes[rows])]
    if min(shares) < 0.5 or np.mean(counts > 0) < 2 / 3:
        return bulk
    spec = FeatureSpec(blocks=preset("parts", colour).blocks, part=finder)
    if len(shares) > 1 and np.median(counts) >= _MANY and _are_mixtures(spec, some, names):
        return PresetChoice("bulk", "the classes differ as mixtures, and not object by object")
    return PresetChoice("parts", "the photos show separate objects on a plain background")


def _count_separate(finder: ObjectFinder, frame: Pixels) -> int:
    """How many whole objects there are, or 0 if what was found looks like a heap or a texture."""
    try:
        blobs = finder.outline(frame)
        found = finder.separate(blobs)
    except CrowdedError:
        return 0
    whole, areas_px = ~(found.cut_off | found.clumps), found.areas_px
    if not whole.any() or areas_px[whole].sum() < _LEAST_WHOLE * areas_px.sum():
        return 0
    heaped = len(found) >= _MANY and areas_px.sum() > _MOST_COVERED * np.prod(frame.shape[:2])
    contrast = np.median(found.differences[found.labels > 0]) / blobs.background.floor
    return 0 if heaped or contrast < _LEAST_CONTRAST else int(whole.sum())


def _are_mixtures(spec: FeatureSpec, images: Sequence[Image], labels: Sequence[str]) -> bool:
    """A lot with 30% broken is a reject, yet most of its grains are like those of a good lot."""
    extractor, most = Extractor(spec), max(_TRIED_OBJECTS // len(images), _MANY)
    each = map_labelled(lambda frame: describe_objects(extractor, frame, most), images, "Choosing")
    photos = [photo for photo, objects in enumerate(each) for _ in objects]
    names = [labels[photo] for photo in photos]
    if min(map(names.count, labels)) < 2:
        return False
    described = [rows for objects in each for rows in objects]
    scores = fit_model(spec, described, names, groups=list(map(str, photos))).scores
    return scores.balanced_error > _MIXED_ERROR * (1 - 1 / len(set(labels)))

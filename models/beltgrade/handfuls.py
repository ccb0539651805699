"""Labelling by the handful: every object in a photo shares the photo's label and group.

A photo with boxes stands only for the objects that have a box of its label.
"""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from beltgrade.arrays import Flags, Floats, Integers, Pixels
from beltgrade.box_pairs import pair_boxes
from beltgrade.errors import BeltgradeError, CrowdedError
from beltgrade.features.extractor import Extractor, Image, map_labelled, map_usable
from beltgrade.features.objects import ObjectFinder, Objects
from beltgrade.features.objects.finder import MAX_OBJECTS
from beltgrade.features.objects.learning import learn_finder, usual_size
from beltgrade.features.parts.view import PartView
from beltgrade.features.spec import FeatureSpec
from beltgrade.io.photos import LabelledBox, Photo
from beltgrade.learners.validation import sample_classes

LEARNING_PHOTOS, _LEARNING_PX = 60, 60_000_000  # the finder learns from no more than either
_CRUMB = 0.2  # of the usual area in a photo; the photo's label is not meant for anything smaller
_POOL_BATCH = 64  # photos

_log = logging.getLogger(__name__)


class Examples(NamedTuple):
    """What a classifier learns from: whole frames, or objects that were cut out of them."""

    images: Sequence[Image]
    labels: Sequence[str]
    groups: Sequence[str] | None


class Taught(NamedTuple):
    """One object that a photo's label is meant for."""

    box_px: Integers
    area_px: float
    cut_off: bool
    vector: Floats
    view: PartView


def finder_for(images: Sequence[Image], labels: Sequence[str]) -> ObjectFinder:
    """Learn the finder from some photos of each class."""
    classes = np.unique(labels, return_inverse=True)[1]
    [pixels] = map_labelled(lambda frame: math.prod(np.shape(frame)[:2]), images[:1], "Learning")
    most = max(min(LEARNING_PHOTOS, _LEARNING_PX // max(pixels, 1)), 3 * len(set(labels)))
    rows = sample_classes(classes, most)
    some = [images[row] for row in rows]
    return learn_finder(
        lambda job: map_labelled(job, some, "Learning to find objects"), [labels[r] for r in rows]
    )


def examples_of(
    spec: FeatureSpec, images: Sequence[Image], labels: Sequence[str], groups: Sequence[str] | None
) -> Examples:
    """Each object of each photo, if the spec finds objects; otherwise the images as they are."""
    if not spec.learns_finder:
        return Examples(images, labels, groups)
    extractor = Extractor(spec)

    def cut_out(frame: Pixels, photo: Image) -> list[Objects]:
        found = extractor.objects(frame)
        return [found.only(index) for index in teachable(found, photo)]

    each = map_labelled(cut_out, images, "Finding objects", with_image=True)
    photos = [photo for photo, objects in enumerate(each) for _ in objects]
    if empty := sum(
        not own and not has_boxes(photo) for photo, own in zip(images, each, strict=True)
    ):
        _log.warning("No object was found in %d of the labelled images.", empty)
    counts = Counter(labels[photo] for photo in photos)
    check_parts_found(labels, counts)
    return Examples(
        [one.named(images[photo]) for photo, objects in enumerate(each) for one in objects],
        [labels[photo] for photo in photos],
        [str(photo) if groups is None else groups[photo] for photo in photos],
    )


def check_parts_found(labels: Sequence[str], counts: Counter[str]) -> None:
    """`counts` says how many objects of each class were found."""
    if bare := [name for name in set(labels) if name.casefold() == "empty" and counts[name] < 2]:
        raise BeltgradeError(
            f"a parts model knows an empty belt without examples; remove the class {bare[0]!r}"
        )
    if lacking := [name for name in set(labels) if counts[name] < 2]:
        raise BeltgradeError(
            f"fewer than two objects were found in the images of {min(lacking)!r}; they must stand "
            "out from a plain belt, and product that fills the frame needs --preset bulk"
        )


def teachable(found: Objects, photo: object = None) -> Integers:
    """The objects that a photo's label is meant for: whole, single and not crumbs.

    A photo with none such still teaches its most prominent object.
    """
    boxed = boxed_rows(photo, found.boxes_px, found.shape)
    return _teachable(found.areas_px, found.cut_off, found.clumps, photo, boxed)


def has_boxes(photo: object) -> TypeGuard[Photo]:
    return isinstance(photo, Photo) and photo.boxes is not None


def boxed_rows(photo: object, boxes_px: ArrayLike, shape: Sequence[int]) -> list[int] | None:
    """Which of these objects a photo stands for, or None if it has no boxes."""
    if not has_boxes(photo):
        return None
    labels = match_boxes(photo.boxes or (), boxes_px, shape)
    return [row for row, label in enumerate(labels) if label == photo.box_label]


def match_boxes(
    drawn: Sequence[LabelledBox], boxes_px: ArrayLike, shape: Sequence[int]
) -> list[str | None]:
    """Each object's label."""
    found = np.reshape(boxes_px, (-1, 4)) / np.tile(shape[1::-1], 2)
    pairs = pair_boxes(found, [box[1:] for box in drawn])
    return [None if at is None else drawn[at].label for at in pairs]


def _teachable(
    areas_px: Floats, cut_off: Flags, clumps: Flags, photo: object, boxed: list[int] | None
) -> Integers:
    usable = ~(cut_off | clumps)
    if boxed is not None and has_boxes(photo):
        if photo.box_label is None:
            return np.intersect1d(boxed, _teachable(areas_px, cut_off, clumps, None, None)).astype(
                int
            )
        # Somebody meant each of these, however small.
        return np.array([row for row in boxed if usable[row] or not usable.any()], int)
    if not usable.any():
        return np.arange(min(len(areas_px), 1))
    usual_px = usual_size(areas_px[usable])
    if areas_px[0] * _CRUMB > usual_px and not clumps[0]:  # cut off, among crumbs
        return np.arange(1)
    return np.flatnonzero(usable & (areas_px >= _CRUMB * usual_px))


def taught_objects(
    extractor: Extractor, frame: Pixels, most: int, photo: object = None
) -> list[Taught]:
    """At most so many teachable objects, of all sizes. A PartFinder's is its most prominent."""
    if (found := extractor.measure_objects(frame)) is None:
        return []
    areas_px, cut_off, clumps = found.sizes_px[:, 2], found.cut_off, found.clumps
    boxed = boxed_rows(photo, found.boxes_px, frame.shape)
    rows = [0] if clumps is None else _teachable(areas_px, cut_off, clumps, photo, boxed).tolist()
    return [
        Taught(found.boxes_px[i], areas_px[i], cut_off[i], found.vectors[i], found.view(i))
        for i in _spread(rows, most)
    ]


def _spread(rows: list[int], most: int) -> list[int]:
    """Objects come largest first, so the ends of the list must not be favoured."""
    count = min(len(rows), most)
    return [rows[len(rows) * (2 * k + 1) // (2 * count)] for k in range(count)]


def describe_objects(
    extractor: Extractor,
    frame: Pixels,
    most: int = MAX_OBJECTS,
    rng: Random | None = None,
    photo: object = None,
) -> list[Floats]:
    """What `Extractor.describe` gives, for each teachable object, or else for the frame.

    Of more than `most`, those taken are of all sizes, or with `rng` are drawn at random.
    """
    if not extractor.spec.learns_finder:
        return [] if (rows := extractor.describe(frame)) is None else [rows]
    try:
        found = extractor.objects(frame)
    except CrowdedError:
        return []
    usable = teachable(found, photo).tolist()
    chosen = rng.sample(usable, min(most, len(usable))) if rng else _spread(usable, most)
    return [extractor.describe_object(found, index) for index in chosen]


def describe_pool(spec: FeatureSpec, pool: Sequence[Image], most: int) -> list[Floats]:
    """At most so many objects of unlabelled photos. No more photos are read than that needs."""
    extractor, described = Extractor(spec), list[Floats]()
    shuffled = [pool[i] for i in np.random.default_rng(0).permutation(len(pool))]
    for start in range(0, len(pool), _POOL_BATCH):
        if len(described) >= most:
            _log.warning("Drew %d of the %d unlabelled images; more add little.", start, len(pool))
            break
        some = shuffled[start : start + _POOL_BATCH]
        each = map_usable(lambda f: describe_objects(extractor, f), some, "Describing the pool")
        described += [rows for objects in each.values() for rows in objects]
    return described[:most]

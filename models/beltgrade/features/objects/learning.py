"""Setting the finder from the training photos, which say what a photo holds but not where."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import CrowdedError
from beltgrade.features.objects.background import UNITS
from beltgrade.features.objects.blobs import BLOB
from beltgrade.features.objects.finder import Blobs, ObjectFinder

# Runs a job on each photo. Photos are read again for each job, since they may not fit in memory.
EachPhoto: TypeAlias = Callable[[Callable[[Pixels], Blobs | None]], Sequence[Blobs | None]]

_SIDE = 60  # the smallest class is not shrunk below so many pixels, as the root of its area
_THINNEST = 12  # nor below this width
_FIRST_LOOK = 80_000  # pixels; the resolution at which objects are first looked for
_LOOKS = 4
_DUST = 0.1  # of the smallest class's usual area
# Ways to cut, as (neck, seams), from the keenest.
_CUTS = (
    *((neck, True) for neck in (0.66, 0.5)),
    *((neck, False) for neck in (0.75, 0.6, 0.45, 0.3, 0.0)),
)
_MOST_CUT = 0.06  # of a class's single objects; a few that seem single are small ones that touch
_ALIKE = 1.3  # areas within this factor of the usual one are those of single objects
_LEAST_ALONE = 0.2  # small objects that lie alone, for each blob that is taken for several of them
_NOISE_MARGIN, _LEAST_MAX_NOISE = 3, 45


class _Mistakes(NamedTuple):
    singles: int  # blobs of one object's size
    cut: int  # of those
    joined: float  # objects that are left in a clump with another


def learn_finder(each_photo: EachPhoto, labels: Sequence[str]) -> ObjectFinder:
    finder, photos = _choose_resolution(each_photo, labels)
    classes = _by_class(photos, labels)
    if not classes:
        return ObjectFinder()
    finder = finder.model_copy(update={"min_area_px": _dust_px(finder, classes)})
    usual_px = [_usual_area_px(finder, own) for own in classes]
    finder = finder.model_copy(update={"max_area_px": 1.5 * max(usual_px)})

    finder = _with_cut(finder, classes, usual_px)
    largest_px = max(
        np.quantile(areas[areas <= 2 * usual], 0.98)
        for areas, usual in zip((_areas_px(finder, own) for own in classes), usual_px, strict=True)
    )
    noise = max(blobs.background.floor for own in classes for blobs in own) / UNITS
    learned = {
        "min_area_px": round(finder.min_area_px),
        "max_area_px": max(round(largest_px), 4),
        "max_noise": min(max(_NOISE_MARGIN * noise, _LEAST_MAX_NOISE), 1000),
    }
    return ObjectFinder.model_validate(finder.model_dump() | learned)


def usual_size(areas: Floats) -> float:
    """The area of the object in which the median pixel lies, so that dust has little say."""
    ordered = np.sort(areas)
    return float(ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)])


def _choose_resolution(
    each_photo: EachPhoto, labels: Sequence[str]
) -> tuple[ObjectFinder, Sequence[Blobs | None]]:
    """Look coarsely, and again at the resolution that suits what was seen, until it holds."""
    finder, step = ObjectFinder(min_area_px=24, neck=_CUTS[0][0], seams=True), 0

    def outline(frame: Pixels) -> Blobs | None:
        own = step or math.ceil(math.sqrt(frame.shape[0] * frame.shape[1] / _FIRST_LOOK))
        least_px = max(finder.min_area_px, 12 * own**2)
        with suppress(CrowdedError):  # reported when the photo's objects are wanted
            return finder.model_copy(update={"step": own, "min_area_px": least_px}).outline(frame)
        return None

    for look in range(_LOOKS):
        photos = each_photo(outline)
        classes = _by_class(photos, labels)
        steps = [blobs.step for blobs in photos if blobs]
        finder = finder.model_copy(update={"step": max(steps, default=1)})
        wanted = max(finder.step // 3, 1)
        if len(classes) == len(set(labels)):
            wanted = min(_step_for(finder, own) for own in classes)
        if look == _LOOKS - 1 or (look and wanted == step):
            break
        step = wanted
        if classes:
            finder = finder.model_copy(update={"min_area_px": _dust_px(finder, classes) / 2})
    return finder, photos


def _by_class(photos: Sequence[Blobs | None], labels: Sequence[str]) -> list[list[Blobs]]:
    classes: dict[str, list[Blobs]] = {}
    for blobs, label in zip(photos, labels, strict=True):
        if blobs and len(blobs.table):
            classes.setdefault(label, []).append(blobs)
    return list(classes.values())


def _step_for(finder: ObjectFinder, photos: Sequence[Blobs]) -> int:
    uncut = finder.model_copy(update={"neck": 0.0, "min_area_px": 4})
    width_px = np.median([uncut.separate(b).only(0).views.sizes_px[0, 1] for b in photos])
    step = min(math.sqrt(_usual_area_px(finder, photos)) / _SIDE, width_px / _THINNEST)
    return min(max(int(step), 1), 256)


def _dust_px(finder: ObjectFinder, classes: Sequence[Sequence[Blobs]]) -> float:
    return max(_DUST * min(_usual_area_px(finder, own) for own in classes), 12 * finder.step**2)


def _areas_px(finder: ObjectFinder, photos: Sequence[Blobs]) -> Floats:
    """Of the whole objects, or of all if none is whole."""
    areas, whole = [], []
    for blobs in photos:
        with suppress(CrowdedError):
            objects = finder.separate(blobs)
            areas += objects.areas_px.tolist()
            whole += objects.areas_px[~objects.cut_off].tolist()
    return np.array(whole or areas or [finder.min_area_px])


def _usual_area_px(finder: ObjectFinder, photos: Sequence[Blobs]) -> float:
    """Of one object of a class. Blobs that are nearly all alike are single, of any shape."""
    blobs = _areas_px(finder.model_copy(update={"neck": 0.0}), photos)
    usual = usual_size(blobs)
    blobs = blobs[blobs > usual / 4]
    alike = np.mean((blobs > usual / _ALIKE) & (blobs < usual * _ALIKE)) >= 0.7
    if len(blobs) < 2 * len(photos) and len(blobs) >= 2:
        pieces = _areas_px(finder, photos)
        # One blob a photo is one object, unless it is a heap.
        alike = np.count_nonzero(pieces > usual / 20) < 3.5 * len(blobs)
    return usual if alike and len(blobs) > 1 else usual_size(_areas_px(finder, photos))


def _with_cut(
    finder: ObjectFinder, classes: Sequence[Sequence[Blobs]], usual_px: Sequence[float]
) -> ObjectFinder:
    """The keenest cut that spares single objects, unless a keener one makes fewer mistakes.

    Crowded photos have few single objects, and some that seem so are small ones that touch.
    """
    tried = []
    for neck, seams in _CUTS:
        trial = finder.model_copy(update={"neck": neck, "seams": seams})
        each = [_mistakes(trial, *pair) for pair in zip(classes, usual_px, strict=True)]
        tried.append((sum(one.cut + one.joined for one in each), trial))
        if all(one.cut <= _MOST_CUT * one.singles for one in each):
            break
    return min(tried, key=lambda pair: pair[0])[1]


def _mistakes(finder: ObjectFinder, photos: Sequence[Blobs], usual_px: float) -> _Mistakes:
    pieces: list[Floats] = []  # for each blob, the areas of its objects, as shares of the usual one
    for blobs in photos:
        with suppress(CrowdedError):
            objects = finder.separate(blobs)
            numbers, areas = objects.table[:, BLOB], objects.areas_px / usual_px
            pieces += [areas[numbers == number] for number in np.unique(numbers)]
    singles = [own for own in pieces if 0.5 < own.sum() < _ALIKE]
    cut = [own for own in singles if len(own) > 1]
    handfuls = len(pieces) >= 2 * len(photos)  # one blob a photo is one object
    alone = np.array([own[0] for own in pieces if len(own) == 1 and handfuls])

    def seen_alone(area: float) -> bool:
        """Half of a part with a waist never is, or only when one has broken."""
        alike = np.count_nonzero((alone > area / _ALIKE) & (alone < area * _ALIKE))
        return bool(alike > _LEAST_ALONE * len(cut))

    joined = sum(area - 1 for own in pieces for area in own.tolist() if area > _ALIKE**2)
    return _Mistakes(len(singles), sum(not all(map(seen_alone, own)) for own in cut), joined)

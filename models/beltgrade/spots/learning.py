"""Giving a trained model its search for spots, from the labelled pictures."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import evenly
from beltgrade.features.extractor import Image, check_frame, map_labelled
from beltgrade.handfuls import Taught, taught_objects
from beltgrade.learners.validation import deal_folds, sample_classes
from beltgrade.model.grading import Model
from beltgrade.spots.cells import choose_level
from beltgrade.spots.detector import SpotDetector
from beltgrade.spots.examples import Example, reduce_frame
from beltgrade.spots.part_training import SPOTS_SHARE, train_good_parts
from beltgrade.spots.parts import LEAST_SEARCHED_PX, crop_part
from beltgrade.spots.search import FEWEST_GOOD, SpotSearch
from beltgrade.spots.threshold import DEPENDABLE_COUNT, USUAL_LOSS, find_outliers
from beltgrade.spots.training import LEAST_THRESHOLD, train_spots

MOST_GOOD, MOST_REJECTS = 200, 100  # about; no more pictures, or objects, than these are read

# The class grader's misranking of a reject class against good product; guessing gives 0.5.
# Below this, the class differs all over, and would only teach the spots to eject good product.
_TOLD_POORLY = 0.07
# Below this, spots must err less by a margin to replace it. With few labels a small lead is chance.
_TOLD_VERY_POORLY, _CLEAR_LEAD = 0.15, 0.15

_log = logging.getLogger(__name__)


class _Picture(NamedTuple):
    row: int
    pixels: Pixels  # the frame or the part, at the cells' level
    part: Taught | None


def learn_spots(
    model: Model,
    frames: Sequence[Image],
    labels: Sequence[str],
    groups: Sequence[str] | None = None,
    seed: int = 0,
) -> Model:
    """The model with spots. Good product is every class that it does not eject.

    With too few good pictures, a model of several classes is returned as it is.
    """
    truth = np.array([model.classes.index(label) for label in labels])
    ejected = np.array([label in model.reject_classes for label in labels])
    rows: dict[int, int] = {}  # and how many objects to take from each
    for side, most in ((~ejected, MOST_GOOD), (ejected, MOST_REJECTS)):
        if side.any():
            drawn = np.flatnonzero(side)[sample_classes(truth[side], most)].tolist()
            rows |= dict.fromkeys(drawn, max(most // len(drawn), 1))
    most_good = sum(
        count if model.spec.part else 1 for row, count in rows.items() if not ejected[row]
    )
    level, pictures = _read(model, frames, rows) if most_good >= FEWEST_GOOD else (0, [])
    good = [picture for picture in pictures if not ejected[picture.row]]
    rejects = [picture for picture in pictures if ejected[picture.row]]
    if len(good) < FEWEST_GOOD:
        if len(model.classes) > 1:
            return model
        raise BeltgradeError(
            f"learning from good product alone needs at least {FEWEST_GOOD} images of it, "
            f"or objects; {DEPENDABLE_COUNT} or more give a dependable threshold"
        )

    lots = [str(row) for row in range(len(frames))] if groups is None else groups
    names = np.array([labels[picture.row] for picture in rejects], object)
    by_class = {name: _class_leads(model, name) for name in dict.fromkeys(names)}
    teaching = [_misranking(*by_class[name]) > _TOLD_POORLY for name in names]
    loss = USUAL_LOSS * (SPOTS_SHARE if model.spec.part else 1)

    def fit(good: list[_Picture]) -> tuple[SpotDetector, list[int], Floats]:
        """Also returns each picture's fold and held-out score."""
        folds = _deal([truth[p.row] for p in good], [lots[p.row] for p in good + rejects])
        examples = [Example(p.pixels, fold) for p, fold in zip(good + rejects, folds, strict=True)]
        taught = list(compress(examples[len(good) :], teaching))
        good_lots = len({lots[p.row] for p in good})
        detector, held_out = train_spots(
            examples[: len(good)], taught, level, loss, good_lots, seed
        )
        return detector, folds, held_out(examples)

    # The matrices are small, so more threads would only spin, and change the last digits.
    with threadpool_limits(1):
        detector, folds, scores = fit(good)
        if flawed := find_outliers(scores[: len(good)], LEAST_THRESHOLD).tolist():
            _name_flawed([frames[good[number].row] for number in flawed])
            good = [picture for number, picture in enumerate(good) if number not in flawed]
            detector, folds, scores = fit(good)
        search = SpotSearch(detector=detector, good_images=len(good))
        anomalies = detector.threshold.anomaly(scores)
        if model.spec.part:
            search, anomalies = _with_parts(search, model, good, rejects, folds, anomalies, seed)

    usual, strange = anomalies[: len(good)], anomalies[len(good) :]
    found = {
        "reject_anomalies": {name: strange[names == name].round(4).tolist() for name in by_class},
        "left_to_spots": tuple(
            name
            for name, leads in by_class.items()
            if spots_do_better(leads, (usual - 1, strange[names == name] - 1))
        ),
    }
    header = model.header.model_copy(update={"spots": search.model_copy(update=found)})
    return Model(header, model.classifier, model.threads)


def _name_flawed(frames: Sequence[Image]) -> None:
    message = "Good images with a plain flaw, left out of the search for spots: %d%s"
    names = "".join(f"\n  {frame}" for frame in frames if isinstance(frame, Path))
    _log.warning(message, len(frames), names)


def _read(
    model: Model, frames: Sequence[Image], rows: dict[int, int]
) -> tuple[int, list[_Picture]]:
    """The level for the cells, and the pictures: whole frames, or each of some objects."""

    def look(
        frame: Pixels, photo: Image, level: int = 0, most: int = 1
    ) -> list[tuple[Pixels, Taught | None]]:
        colour = model.spec.needs_colour
        if not model.spec.part:
            return [(reduce_frame(check_frame(frame), level, colour), None)]
        parts = taught_objects(model.extractor, frame, most, photo)
        return [(reduce_frame(crop_part(frame, p.box_px)[0], level, colour), p) for p in parts]

    some = map_labelled(
        look, [frames[row] for row in evenly(list(rows), 7)], "Choosing a scale", with_image=True
    )
    level = choose_level([pixels.shape for seen in some for pixels, _ in seen])
    pictures = []
    for most in dict.fromkeys(rows.values()):
        own = [row for row in rows if rows[row] == most]
        job = partial(look, level=level, most=most)
        looks = zip(
            own,
            map_labelled(job, [frames[r] for r in own], "Reading for spots", with_image=True),
            strict=True,
        )
        pictures += [_Picture(row, *one) for row, seen in looks for one in seen]
    return level, pictures


def _deal(good_classes: Sequence[int], groups: Sequence[str]) -> list[int]:
    """Folds from 0 for the good pictures, then for the rejects, which follow their groups."""
    count = len(good_classes)
    dealt = deal_folds(np.unique(good_classes, return_inverse=True)[1], groups[:count])
    folds: list[int] = np.unique(dealt, return_inverse=True)[1].tolist()
    fold_of, fold_count = dict(zip(groups, folds, strict=False)), max(folds) + 1
    return folds + [
        fold_of.setdefault(group, len(fold_of) % fold_count) for group in groups[count:]
    ]


def _with_parts(
    search: SpotSearch,
    model: Model,
    good: list[_Picture],
    rejects: list[_Picture],
    folds: list[int],
    spot_anomalies: Floats,
    seed: int,
) -> tuple[SpotSearch, Floats]:
    """Add the judging of whole parts. Also returns each picture's held-out anomaly."""
    parts = [picture.part for picture in good + rejects if picture.part]
    whole = [n for n, part in enumerate(parts[: len(good)]) if not part.cut_off]
    if len(whole) < FEWEST_GOOD or len({folds[n] for n in whole}) < 2:
        whole = list(range(len(good)))
    views, vectors = [part.view for part in parts], np.array([part.vector for part in parts])
    judge, scores = train_good_parts(model.extractor, views, vectors, folds, whole, seed)
    search = search.model_copy(update={"good_parts": judge})
    searched = spot_anomalies * [part.area_px >= LEAST_SEARCHED_PX for part in parts]
    each = zip(searched, judge.threshold.anomaly(scores), parts, strict=True)
    return search, np.array([search.part_anomaly(s, w, p.cut_off) for s, w, p in each])


def _class_leads(model: Model, name: str) -> tuple[Floats, Floats]:
    """For held-out good images, and those of this class: above 0, the class grader ejects it."""
    truth, probabilities = np.array(model.scores.truth), np.array(model.scores.probabilities)
    passes = np.array([other not in model.reject_classes for other in model.classes])
    lead = probabilities[:, ~passes].max(axis=1) - probabilities[:, passes].max(axis=1)
    return lead[passes[truth]], lead[truth == model.classes.index(name)]


def spots_do_better(by_class: tuple[Floats, Floats], by_spots: tuple[Floats, Floats]) -> bool:
    """Each pair scores good and bad images, with the threshold at 0.

    Ranking well is not enough: spots that all stay under their threshold would eject nothing.
    """
    errors = [np.mean(good > 0) + np.mean(bad <= 0) for good, bad in (by_spots, by_class)]
    misranked = _misranking(*by_class)
    margin = 0 if misranked > _TOLD_VERY_POORLY else _CLEAR_LEAD
    ranks_better = misranked > max(_TOLD_POORLY, _misranking(*by_spots))
    return bool(ranks_better and errors[0] + margin <= errors[1])


def _misranking(good: Floats, bad: Floats) -> float:
    """The share of pairs in which the good one scores higher. A tie counts half."""
    return float(np.mean(np.sign(np.subtract.outer(good, bad)) + 1) / 2)

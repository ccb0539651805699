"""Learning what good parts are like as a whole, and which way damage moves their vectors."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from beltgrade.arrays import Floats
from beltgrade.features.descriptors import ObjectBlock
from beltgrade.features.extractor import Extractor
from beltgrade.features.parts.view import PartView
from beltgrade.features.spec import FeatureSpec
from beltgrade.spots.parts import GoodParts, PartScorer, features_of, standardise
from beltgrade.spots.threshold import USUAL_LOSS, Threshold

SPOTS_SHARE = 0.15  # of the good parts that may be lost; the rest is for the whole part

_DAMAGED_PER_PART, _MOST_DAMAGED = 4, 400
_SHRINKAGE = 40.0  # towards the difference of means, as there may be fewer parts than features
_DAMAGE_WEIGHT = 0.9  # beside the distance from good parts, each in its own deviations
# In that distance. Colour has nearly half of the values, and most of them move together with the
# lamp, so they would drown the markings, which are where flaws show.
_ASPECT_WEIGHTS = {"markings": 4.0, "tint": 0.15}


def train_good_parts(
    extractor: Extractor,
    views: Sequence[PartView],
    vectors: Floats,
    folds: Sequence[int],
    good: Sequence[int],
    seed: int = 0,
) -> tuple[GoodParts, Floats]:
    """Learn from the views numbered in `good`. Also returns every view's held-out score.

    `vectors` are the objects' own. A view may be shrunk, so it only shows what damage changes.
    """
    rng, fold_of, rows = np.random.default_rng(seed), np.array(folds), np.array(good)
    describe, weights = extractor.vector_of, features_of(_weights(extractor.spec))
    vectors, undamaged = features_of(vectors), np.array([describe(view) for view in views])
    sources = np.tile(rows, _DAMAGED_PER_PART)[:_MOST_DAMAGED]
    damaged = np.array([describe(_bend(views[n], rng)) for n in sources])
    changes = features_of(damaged - undamaged[sources])
    held_out = np.empty(len(vectors))
    for fold in np.unique(fold_of):
        seen = fold_of != fold
        scorer = _fit(vectors[rows[seen[rows]]], changes[seen[sources]], weights)
        held_out[~seen] = scorer.score(vectors[~seen])
    threshold = Threshold.fit(held_out[rows], USUAL_LOSS * (1 - SPOTS_SHARE))
    return GoodParts(scorer=_fit(vectors[rows], changes, weights), threshold=threshold), held_out


def _weights(spec: FeatureSpec) -> Floats:
    """For each value of a vector. Their mean is 1."""
    each = [
        _ASPECT_WEIGHTS.get(b.aspect, 1) if isinstance(b, ObjectBlock) else 1 for b in spec.blocks
    ]
    weights = np.repeat(each, [block.length for block in spec.blocks])
    return np.asarray(weights / weights.mean())


def _fit(vectors: Floats, changes: Floats, weights: Floats) -> PartScorer:
    """`changes` are what damage did to vectors."""
    # A feature that never varies among good parts is scaled by what damage does to it.
    deviation = np.maximum(vectors.std(axis=0), 0.05 * changes.std(axis=0)) + 1e-3
    scaling = np.array([vectors.mean(axis=0), deviation / np.sqrt(weights)], np.float32)
    examples = standardise(vectors, scaling)
    shift = standardise(scaling[0] + changes, scaling).mean(axis=0)
    covariance = examples.T @ examples / len(examples) + _SHRINKAGE * np.eye(len(shift))
    damage = np.linalg.solve(covariance, shift)
    distances = np.log((examples**2).sum(axis=1) + len(shift) / 2)
    damage *= _DAMAGE_WEIGHT * distances.std() / ((examples @ damage).std() + 1e-3)
    return PartScorer(scaling=scaling, examples=examples, damage=damage)


def _bend(view: PartView, rng: np.random.Generator) -> PartView:
    """The part with every place moved a little, smoothly: dents, bulges and a wavy outline."""
    scale_px = math.sqrt(view.inside.sum()) * 0.03 * 5 ** rng.random()
    places, reach_px = np.indices(view.cover.shape, np.float32), scale_px * rng.uniform(0.15, 0.4)
    coarse = tuple(math.ceil(3 * side / scale_px) + 2 for side in view.cover.shape)
    moves = []
    for _ in places:
        field = ndimage.gaussian_filter(rng.standard_normal(coarse), 3)
        moves.append(ndimage.map_coordinates(field / field.std(), places * (3 / scale_px), order=1))
    places += reach_px * np.array(moves)
    planes = np.atleast_3d(view.grey() if view.colour is None else view.colour).transpose(2, 0, 1)
    moved = [ndimage.map_coordinates(plane, places, order=1, mode="nearest") for plane in planes]
    cover = ndimage.map_coordinates(view.cover, places, order=1)
    return PartView(
        moved[0] if view.colour is None else np.dstack(moved), cover, view.belt, view.cuts
    )

"""Judging a part as a whole, by its feature vector.

A misshapen, undersized or discoloured part has no one strange place, so spots alone would pass it.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import model_validator

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import VECTOR_SUMS, kernel, reads
from beltgrade.spots.stored import Stored, Weights
from beltgrade.spots.threshold import Threshold

# A smaller object is about the size of a spot. Its vector says as much, in a fraction of the time.
LEAST_SEARCHED_PX = 1600

_MARGIN_PX = 8
_NEIGHBOURS = 3
_MOST_DEVIATIONS = 6  # no one feature may outweigh all the others
_MOST_FEATURES = 512  # an even sample of a longer vector says as much


class PartScorer(Stored):
    """score = log(mean squared distance to the nearest good parts) + damage @ standardised"""

    scaling: Weights  # (2, features): the mean and the deviation
    examples: Weights  # (parts, features), standardised
    damage: Weights  # (features,): the way that a vector moves when its part is bent or chipped

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        shapes, features = (self.scaling.shape, self.examples.shape[1:]), self.damage.shape
        if shapes != ((2, *features), features) or len(features) != 1:
            raise ValueError("the good parts' arrays differ in length")
        if (self.scaling[1] < 1e-6).any():
            raise ValueError("a feature of the good parts has no deviation")
        return self

    @cached_property
    def _squares(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.examples, self.examples))

    def score(self, features: Floats) -> Floats:
        """For each row. Higher is stranger."""
        scaled = np.ascontiguousarray(standardise(features, self.scaling), np.float32)
        # The square is multiplied out, so that a frame's objects cost one product of matrices.
        return _scores(scaled, scaled @ self.examples.T, self._squares, self.damage)


@kernel(*[reads("float32", 2)] * 2, *[reads("float32", 1)] * 2, fastmath=VECTOR_SUMS)
def _scores(scaled: Floats, products: Floats, squares: Floats, damage: Floats) -> Floats:
    scores, nearest = np.empty(len(scaled)), np.empty(min(_NEIGHBOURS, len(squares)))
    for k in range(len(scaled)):
        nearest[:] = 1e30
        for example in range(len(squares)):
            distance = float(squares[example] - 2 * products[k, example])
            for rank in range(len(nearest) if distance < nearest[-1] else 0):
                nearest[rank], distance = min(nearest[rank], distance), max(nearest[rank], distance)
        own = damaged = 0.0
        for i in range(len(damage)):
            own, damaged = own + scaled[k, i] ** 2, damaged + scaled[k, i] * damage[i]
        scores[k] = math.log(max(nearest.mean() + own, 1.0)) + damaged
    return scores


class GoodParts(Stored):
    scorer: PartScorer
    threshold: Threshold

    def reads(self, length: int) -> bool:
        return features_of(np.zeros(length)).shape == self.scorer.damage.shape

    def anomalies(self, vectors: Floats) -> Floats:
        return self.threshold.anomaly(self.scorer.score(features_of(vectors)))


def features_of(vectors: Floats) -> Floats:
    return vectors[..., :: 1 + vectors.shape[-1] // _MOST_FEATURES].astype(np.float32)


def standardise(vectors: Floats, scaling: Floats) -> Floats:
    scaled: Floats = (vectors - scaling[0]) / scaling[1]
    return np.minimum(np.maximum(scaled, -_MOST_DEVIATIONS), _MOST_DEVIATIONS)  # quicker than clip


def crop_part(frame: Pixels, box_px: Integers) -> tuple[Pixels, tuple[int, int]]:
    """An object with a little belt around it, and the top and left of that."""
    left, top, right, bottom = box_px.tolist()
    top, left = max(top - _MARGIN_PX, 0), max(left - _MARGIN_PX, 0)
    return frame[top : bottom + _MARGIN_PX, left : right + _MARGIN_PX], (top, left)

"""Judging a part as a whole, by its feature vector.

A misshapen, undersized or discoloured part has no one strange place, so spots alone would pass it.
"""

from typing import Self

import numpy as np
from pydantic import model_validator

from beltgrade.arrays import Floats, Pixels
from beltgrade.spots.stored import Stored, Weights
from beltgrade.spots.threshold import Threshold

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

    def score(self, features: Floats) -> float:
        """Higher is stranger."""
        scaled = standardise(features, self.scaling)
        offsets = self.examples - scaled
        nearest = np.sort(np.einsum("ij,ij->i", offsets, offsets))[:_NEIGHBOURS].mean()
        return float(np.log(max(nearest, 1)) + scaled @ self.damage)


class GoodParts(Stored):
    scorer: PartScorer
    threshold: Threshold

    def reads(self, length: int) -> bool:
        return features_of(np.zeros(length)).shape == self.scorer.damage.shape

    def anomaly(self, vector: Floats) -> float:
        return float(self.threshold.anomaly(np.array(self.scorer.score(features_of(vector)))))


def features_of(vector: Floats) -> Floats:
    return vector[:: 1 + len(vector) // _MOST_FEATURES].astype(np.float32)


def standardise(vectors: Floats, scaling: Floats) -> Floats:
    scaled: Floats = (vectors - scaling[0]) / scaling[1]
    return scaled.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


def crop_part(frame: Pixels, box: tuple[int, int, int, int]) -> tuple[Pixels, tuple[int, int]]:
    """The part in `Part.box_px` with a little belt around it, and the top and left of that."""
    top, left = max(box[0] - _MARGIN_PX, 0), max(box[1] - _MARGIN_PX, 0)
    return frame[top : box[2] + _MARGIN_PX, left : box[3] + _MARGIN_PX], (top, left)

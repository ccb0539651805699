"""Turning class scores into probabilities, for an even mix of the classes."""

from itertools import product
from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.projection import balanced_weights, softmax

_LEAST_SCORE = 0.01
_GAINS = np.geomspace(0.01, 50, 50)
_POWERS = np.linspace(0, 2.5, 26)


class Calibration(NamedTuple):
    """softmax(gain * score + power * log score), which never changes the order of the classes.

    The power suits scores that are already much like probabilities, and the gain suits margins.
    """

    gain: PositiveFloat
    power: NonNegativeFloat

    def __call__(self, scores: Floats) -> Floats:
        return softmax(self.gain * scores + self.power * np.log(np.maximum(scores, _LEAST_SCORE)))


def fit_calibration(scores: Floats, classes: Integers) -> Calibration:
    """Maximise the likelihood of held-out scores.

    As in Platt's method the targets stop short of 1, so that a few easy labels claim no certainty.
    """
    count = scores.shape[1]
    doubt = (1 / (np.bincount(classes)[classes] + 2))[:, None]
    targets = np.where(np.eye(count, dtype=bool)[classes], 1 - doubt, doubt / max(count - 1, 1))
    targets *= balanced_weights(classes)[:, None]
    return max(
        (Calibration(*pair) for pair in product(_GAINS.tolist(), _POWERS.tolist())),
        key=lambda calibration: float(np.sum(targets * np.log(calibration(scores) + 1e-300))),
    )

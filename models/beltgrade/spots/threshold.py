"""From scores to `anomaly`, by what good frames scored on networks that had not seen them."""

import math
from statistics import NormalDist
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from beltgrade.arrays import Floats, Integers
from beltgrade.spots.stored import Stored

USUAL_LOSS = 0.04  # the share of good frames that the default sensitivity may eject
DEPENDABLE_COUNT = 30  # of good frames

_LEAST_SPREAD = 0.1
_MOST_MEDIANS = 3  # an excess is capped at this many of the median excess
_OUTLIER_ANOMALY = 3
_MOST_OUTLIERS = 0.1  # more than this share of the frames are part of the product
_NORMAL = NormalDist()
_USUAL_SPREADS = -_NORMAL.inv_cdf(USUAL_LOSS)


class Threshold(Stored):
    """Scores are logarithms, and the upper half of good frames' scores is close to normal.

    Fitting that half lets a few dozen frames place a threshold that few of them reach.
    """

    median: Annotated[float, Field(ge=-1e6, le=1e6)]
    spread: Annotated[float, Field(ge=_LEAST_SPREAD, le=1e3)]
    usual: Annotated[float, Field(ge=-1e6, le=1e6)]  # the threshold at a sensitivity of 0.5

    @classmethod
    def fit(cls, held_out: Floats, loss: float = USUAL_LOSS, least: float = -math.inf) -> Self:
        """Where good frames stay far below `least`, the threshold rises to it and loses fewer."""
        median = float(np.median(held_out))
        excess = held_out[held_out >= median] - median
        # Capped, so that a flawed frame filed as good does not blind the detector.
        excess = np.minimum(excess, _MOST_MEDIANS * np.median(excess) + _LEAST_SPREAD)
        # Widened for the error of estimates from few frames, about as Student's t would be.
        spread = max(math.sqrt(np.mean(excess**2)), _LEAST_SPREAD) * (1 + 3 / len(held_out))
        loss *= min(len(held_out) / DEPENDABLE_COUNT, 1) ** 3  # fewer show only part of the range
        usual = max(median - spread * _NORMAL.inv_cdf(loss), least)
        return cls(median=median, spread=spread, usual=usual)

    def raised(self, lots: int, most: float) -> Self:
        """By its standard error, but not past `most`. Lots count, as their frames are alike."""
        cautious = min(self.median + self.spread * (_USUAL_SPREADS + lots**-0.5), most)
        return self.model_copy(update={"usual": max(self.usual, cautious)})

    def loss(self, spreads_lowered: float = 0) -> float:
        """The share of good frames that would be ejected."""
        return _NORMAL.cdf((self.median - self.usual) / self.spread + spreads_lowered)

    def anomaly(self, scores: Floats) -> Floats:
        """The evidence for a flaw, as a multiple of what it takes to reject."""
        anomaly: Floats = np.exp(np.minimum(scores.astype(np.float64) - self.usual, 20))
        return anomaly


def find_outliers(held_out: Floats, least: float) -> Integers:
    """Which good frames are far above the threshold that the others would set.

    The most that may be outliers are tried first, since several would hide each other.
    """
    order = np.argsort(held_out)
    for kept in range(len(order) - int(_MOST_OUTLIERS * len(order)), len(order)):
        threshold = Threshold.fit(held_out[order[:kept]], least=least)
        if threshold.anomaly(held_out[order[kept]]) > _OUTLIER_ANOMALY:
            return order[kept:]
    return order[:0]

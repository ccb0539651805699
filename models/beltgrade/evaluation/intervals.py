"""95% intervals for figures from repeated splits of one data set.

The repeats share most of their images, so the usual standard error, which falls to zero as they
are added, is far too small.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from beltgrade.arrays import Floats

_Z_SQUARED = float(stats.norm.ppf(0.975)) ** 2


class Estimate(NamedTuple):
    """Shares from 0 to 1."""

    mean: float
    std: float  # between repeats
    low: float
    high: float


def corrected_estimate(repeats: Floats, test_share: float) -> Estimate:
    """The corrected resampled t interval of Nadeau and Bengio (Machine Learning 52, 2003)."""
    count, mean, std = len(repeats), float(np.mean(repeats)), float(np.std(repeats, ddof=1))
    variance = std**2 * (1 / count + test_share / (1 - test_share))
    margin = float(stats.t.ppf(0.975, count - 1) * np.sqrt(variance))
    return Estimate(mean, std, max(mean - margin, -1.0), min(mean + margin, 1.0))


def error_estimate(repeats: Floats, test_share: float, groups: float) -> Estimate:
    """The corrected interval, widened to Wilson's for this many independent groups.

    Repeats that all make no mistake have no spread, yet a few groups cannot prove an error of zero.
    """
    mean, std, low, high = corrected_estimate(repeats, test_share)
    centre = (groups * mean + _Z_SQUARED / 2) / (groups + _Z_SQUARED)
    margin = np.sqrt(_Z_SQUARED * (groups * mean * (1 - mean) + _Z_SQUARED / 4)) / (
        groups + _Z_SQUARED
    )
    low, high = min(low, centre - margin), max(high, centre + margin)
    return Estimate(mean, std, max(float(low), 0.0), min(float(high), 1.0))


def gain_estimate(repeats: Floats, test_share: float, groups: float) -> Estimate:
    """For paired differences. Methods that never disagree on a few groups may yet on the next."""
    mean, std, low, high = corrected_estimate(repeats, test_share)
    unseen = _Z_SQUARED / (groups + _Z_SQUARED)  # Wilson's bound on a share never observed
    return Estimate(mean, std, max(min(low, mean - unseen), -1), min(max(high, mean + unseen), 1))

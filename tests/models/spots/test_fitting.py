"""Fitting the spot networks, and placing their threshold."""

import numpy as np
import pytest
from scipy.special import expit

from beltgrade.spots.fitting import Bags, fit_networks
from beltgrade.spots.threshold import Threshold


def test_drawing_hard_cells_more_often_leaves_the_odds_true():
    rng = np.random.default_rng(0)

    def bags(mean, flawed, weight):
        cells = rng.normal(mean, 100, (8000, 1, 1)).astype(np.int16)
        return Bags(cells, np.full(8000, -1), flawed, 128, weight)

    [network] = fit_networks([bags(-100, False, 3), bags(100, True, 1)], 1, (8,), 400, rng)
    at = np.array([[-100, 0, 50, 100, 200]], np.int16)
    # Between two normal curves of one width, the log odds are a straight line.
    assert expit(network.score(at)) == pytest.approx(expit(at[0] / 50 - np.log(3)), abs=0.05)


def test_a_threshold_from_few_lots_is_raised_but_never_lowered():
    fitted = Threshold(median=0, spread=1, usual=1.75)
    raised = [fitted.raised(lots, most).usual for lots, most in ((100, 9), (4, 9), (4, 2), (4, 1))]
    assert raised == pytest.approx([1.85, 2.25, 2, 1.75], abs=0.01)

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge

from beltgrade.learners.mars_fit import fit_mars
from beltgrade.learners.printed_rule import training_error_drops
from beltgrade.learners.tps import TpsFit


def test_the_updates_equal_real_refits():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(80, 3))
    targets = np.eye(3)[np.digitize(points[:, 0] + 0.3 * rng.normal(size=80), [-0.5, 0.5])]
    drops = training_error_drops(points[:60], targets[:60], points[60:], targets[60:])

    tps, (mars, _) = TpsFit(points[:60], targets[:60]), fit_mars(points[:60], targets[:60])
    oracles = (Ridge(tps.ridge), tps.design(points)), (LinearRegression(), mars.basis(points))
    for column, (oracle, design) in zip(drops.T, oracles, strict=True):
        before, *after = (
            np.square(oracle.fit(design[rows], targets[rows]).predict(design) - targets)[:60].sum()
            for rows in (np.r_[:60], *(np.r_[:60, candidate] for candidate in range(60, 80)))
        )
        assert column == pytest.approx(before - np.array(after), abs=1e-7)
    assert (drops[:, 0] > 0).any()
    assert (drops[:, 1] <= 1e-9).all()

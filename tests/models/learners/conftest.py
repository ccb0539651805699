import numpy as np
import pytest

from beltgrade.learners.mars_fit import fit_mars
from beltgrade.learners.splines import Splines
from beltgrade.learners.tps import fit_tps


@pytest.fixture(scope="session")
def vectors():
    return np.random.default_rng(0).normal(5, 1, (2000, 40)).astype(np.float32)


@pytest.fixture(scope="session")
def splines(vectors):
    """Three classes with curved borders, so that both learners bend."""
    mean, projection = vectors.mean(axis=0), np.random.default_rng(1).normal(0, 0.2, (40, 4))
    points = (vectors[:300] - mean) @ projection
    classes = np.digitize(points[:, 0] * points[:, 1] + points[:, 2], [-0.6, 0.6])
    targets = 2 * np.eye(3)[classes] - 1
    learners = fit_tps(points, targets)[0], fit_mars(points, targets)[0]
    return Splines(mean, projection, points.min(axis=0), points.max(axis=0), *learners)

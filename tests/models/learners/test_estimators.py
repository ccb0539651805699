import numpy as np
import pytest
from sklearn.datasets import make_circles, make_moons
from sklearn.utils.estimator_checks import check_estimator

from beltgrade.learners.estimators import MARSC, TPSRC, SplineEnsemble

each_estimator = pytest.mark.parametrize("kind", [TPSRC, MARSC, SplineEnsemble])


@each_estimator
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_check_estimator(kind):
    results = check_estimator(kind())
    assert sum(result["status"] == "passed" for result in results) > 40


@each_estimator
@pytest.mark.parametrize("features", [5, 5000])
def test_learns_three_classes_from_fifteen_samples(kind, features):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 6 / features**0.35, (3, features))
    truth = np.arange(315) % 3
    vectors = centres[truth] + rng.normal(size=(315, features))
    labels = np.array(["whole", "broken", "chalky"])[truth]
    assert kind().fit(vectors[:15], labels[:15]).score(vectors[15:], labels[15:]) > 0.95


@each_estimator
@pytest.mark.parametrize("make", [make_moons, make_circles])
def test_learns_curved_borders(kind, make):
    points, truth = make(600, noise=0.04, random_state=0)
    assert kind().fit(points[:200], truth[:200]).score(points[200:], truth[200:]) > 0.94


def test_the_ensemble_is_the_average():
    points, truth = make_moons(80, noise=0.2, random_state=0)
    tps, mars, both = (
        kind().fit(points, truth).decision_function(points)
        for kind in (TPSRC, MARSC, SplineEnsemble)
    )
    assert np.abs(tps - mars).max() > 0.05
    np.testing.assert_allclose(both, (tps + mars) / 2)


def test_sub_images_reveal_a_signal_hidden_under_strong_noise():
    rng = np.random.default_rng(0)
    truth = np.arange(416) % 2
    noise = rng.normal(size=(416, 16, 30)) @ rng.normal(0, 3, (30, 60))
    tiles = noise + rng.normal(size=(416, 16, 60)) + 0.4 * truth[:, None, None]
    vectors = tiles.mean(axis=1)
    plain, taught = (
        SplineEnsemble().fit(vectors[:16], truth[:16], given).score(vectors[16:], truth[16:])
        for given in (None, tiles[:16])
    )
    assert plain < 0.75
    assert taught > 0.95
    with pytest.raises(ValueError, match="sub_images must hold"):
        SplineEnsemble().fit(vectors[:16], truth[:16], tiles[:15])

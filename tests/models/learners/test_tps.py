import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RBFInterpolator

from beltgrade.learners.tps import MAX_CENTRES, SLOPE_PENALTY, fit_tps


def waves(rows, dimensions=2, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-2, 2, (rows, dimensions))
    truth = np.column_stack([np.sin(2 * points[:, 0]), points[:, 0] * points[:, -1]])
    return points, truth + rng.normal(0, noise, truth.shape)


@pytest.mark.parametrize("dimensions", [1, 2, 6])
@pytest.mark.parametrize("smoothing", [0.01, 1.0])
def test_matches_scipy(dimensions, smoothing):
    points, targets = waves(60, dimensions)
    weights = np.random.default_rng(1).uniform(0.5, 2, 60)
    unseen, _ = waves(40, dimensions, seed=2)
    spline, _ = fit_tps(points, targets, weights, smoothing)
    oracle = RBFInterpolator(points, targets, smoothing=smoothing / weights)
    np.testing.assert_allclose(spline.predict(unseen), oracle(unseen), atol=1e-3)


@pytest.mark.parametrize("dimensions", [3, 200])
def test_leave_one_out_equals_refitting_without_the_row(dimensions):
    points, targets = waves(20, dimensions)
    weights = np.linspace(0.5, 2, 20)
    _, left_out = fit_tps(points, targets, weights, smoothing=0.5)
    for row in range(20):
        others = np.arange(20) != row
        spline, _ = fit_tps(points[others], targets[others], weights[others], smoothing=0.5)
        # The refit also loses a centre, which matters only because the slopes are penalised.
        np.testing.assert_allclose(
            left_out[row], spline.predict(points[[row]])[0], atol=SLOPE_PENALTY
        )


def test_the_chosen_smoothing_beats_too_little_and_too_much():
    points, targets = waves(120, noise=0.4)
    unseen, truth = waves(500, noise=0, seed=1)
    chosen, *others = (
        np.square(fit_tps(points, targets, smoothing=smoothing)[0].predict(unseen) - truth).mean()
        for smoothing in (None, 1e-4, 1e3)
    )
    assert chosen < 0.6 * min(others)


def test_many_rows_give_a_small_spline_as_good_as_the_full_one():
    points, targets = waves(900)
    unseen, truth = waves(500, noise=0, seed=1)
    spline, _ = fit_tps(points, targets, smoothing=0.3)
    full = RBFInterpolator(points, targets, smoothing=0.3)
    assert len(spline.centres) == MAX_CENTRES
    ours, theirs = (np.square(f(unseen) - truth).mean() for f in (spline.predict, full))
    assert ours < 1.1 * theirs


@given(st.integers(-6, 6), st.floats(-1e4, 1e4))
def test_units_and_origin_do_not_matter(exponent, offset):
    points, targets = waves(30)
    moved = (points + offset) * 10.0**exponent
    expected = fit_tps(points, targets)[0].predict(points)
    np.testing.assert_allclose(fit_tps(moved, targets)[0].predict(moved), expected, atol=1e-5)

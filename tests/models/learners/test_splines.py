import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade.learners.mars_fit import fit_mars
from beltgrade.learners.splines import Splines
from beltgrade.learners.tps import fit_tps

both_learners = pytest.mark.parametrize("fit", [fit_tps, fit_mars])


@both_learners
@given(st.integers(1, 200), st.integers(1, 6), st.integers(1, 4), st.integers(0, 99))
def test_tied_and_constant_points_never_fit_worse_than_the_mean(fit, rows, width, levels, seed):
    rng = np.random.default_rng(seed)
    points, targets = rng.integers(levels, size=(rows, width)) / 3, rng.normal(size=(rows, 2))
    learner, left_out = fit(points, targets)
    assert np.isfinite(left_out).all()
    error = np.square(learner.predict(points) - targets).mean()
    assert error <= targets.var(axis=0).mean() + 1e-9


@both_learners
def test_a_row_of_weight_zero_has_no_influence(fit):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(80, 3))
    targets = np.abs(points[:, :1]) + 100 * (np.arange(80) >= 60)[:, None]
    _, left_out = fit(points, targets, 1.0 * (np.arange(80) < 60))
    without, _ = fit(points[:60], targets[:60])
    np.testing.assert_allclose(left_out[60:], without.predict(points[60:]), atol=1e-6)


def test_decides_by_the_average_and_survives_storage(splines, vectors):
    points = (vectors - splines.mean.astype(float)) @ splines.projection
    assert (points > splines.high).any()
    points = points.clip(splines.low, splines.high)
    average = (splines.tps.predict(points) + splines.mars.predict(points)) / 2
    np.testing.assert_allclose(Splines.from_arrays(splines.to_arrays()).decide(vectors), average)


@pytest.mark.parametrize(
    "damage",
    [
        lambda array: array[None],
        lambda array: array[1:],
        lambda array: array[:0],
        lambda array: array * np.nan,
        lambda array: array.astype(str),
        lambda array: array + 4 if array.dtype.kind == "i" else array + np.inf,
        lambda array: array - 1 if array.dtype.kind == "i" else array + 0j,
    ],
)
def test_damage_to_any_array_is_refused(splines, damage):
    arrays = splines.to_arrays()
    for name, array in arrays.items():
        with pytest.raises(ValueError, match="the array"):
            Splines.from_arrays(arrays | {name: damage(array)})


def test_a_missing_array_is_named(splines):
    arrays = splines.to_arrays()
    del arrays["mars.knots"]
    with pytest.raises(ValueError, match=r"mars\.knots is missing"):
        Splines.from_arrays(arrays)

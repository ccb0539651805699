import itertools

import numpy as np
import pytest
from pyearth import Earth
from sklearn.datasets import make_friedman1

from beltgrade.learners import mars_fit
from beltgrade.learners.mars import Shape
from beltgrade.learners.mars_fit import fit_mars


def friedman(rows, seed=0, noise=1.0):
    points, values = make_friedman1(rows, 8, noise=noise, random_state=seed)
    return points, values[:, None]


def squared_error(columns, goals):
    return np.square(goals - columns @ np.linalg.lstsq(columns, goals, rcond=None)[0]).sum()


@pytest.mark.parametrize("degree", [1, 2])
def test_as_accurate_as_py_earth(degree):
    unseen, truth = friedman(2000, seed=9)
    ours = theirs = 0
    for points, values in (friedman(400, seed) for seed in range(4)):
        mars, _ = fit_mars(points, values, degree=degree)
        oracle = Earth(max_terms=21, max_degree=degree).fit(points, values[:, 0])
        ours += np.square(mars.predict(unseen) - truth).mean()
        theirs += np.square(oracle.predict(unseen) - truth[:, 0]).mean()
    assert ours < 1.05 * theirs


def test_the_running_sums_give_the_gains_of_a_full_refit():
    points, values = friedman(90)
    roots = np.sqrt(np.linspace(1, 3, 90) / 180)
    goals = roots[:, None] * np.column_stack([values, np.cos(values)])
    growth = mars_fit._Growth(points, goals, roots, degree=2)
    assert all(growth.step(21) for _ in range(4))
    model = np.column_stack(growth.columns)
    checked = 0
    for parent in growth.parents:
        _, gains = parent.gains()
        for variable, knot in np.argwhere(gains > 0)[::7]:
            children = [column for _, column in growth._children(parent, variable, knot)]
            after = squared_error(np.column_stack([model, *children]), goals)
            assert gains[variable, knot] == pytest.approx(squared_error(model, goals) - after)
            checked += 1
    assert checked > 20


def test_finds_a_line_a_knot_and_an_interaction():
    points = np.random.default_rng(0).uniform(-1, 1, (1000, 5))
    hinge = np.maximum(points[:, 1] - 0.3, 0)
    targets = np.column_stack([2 * points[:, 0], 3 * hinge + 4 * hinge * points[:, 2]])
    mars, _ = fit_mars(points, targets)
    assert set(mars.variables[mars.shapes != Shape.ONE]) == {0, 1, 2}
    assert Shape.LINEAR in mars.shapes[mars.variables == 0]
    assert np.abs(mars.knots[mars.variables == 1] - 0.3).min() < 0.03
    assert np.square(mars.predict(points) - targets).mean() < 2e-3


def test_pruning_leaves_almost_nothing_of_noise():
    rng = np.random.default_rng(0)
    fits = [fit_mars(rng.normal(size=(200, 2)), rng.normal(size=(200, 1))) for _ in range(10)]
    assert np.median([len(mars.knots) for mars, _ in fits]) <= 3


def test_pruning_finds_the_best_subset_of_a_small_model():
    rng = np.random.default_rng(0)
    columns = np.column_stack([np.ones(60), rng.normal(size=(60, 6))])
    goals = columns @ np.array([[0.0, 1, 0, 0.7, 0, 0, -2]]).T + rng.normal(size=(60, 1))
    subsets = [[0, *c] for size in range(7) for c in itertools.combinations(range(1, 7), size)]

    def gcv(kept):
        return squared_error(columns[:, kept], goals) / (1 - (2.5 * len(kept) - 1.5) / 60) ** 2

    assert mars_fit._prune(columns, goals) == min(subsets, key=gcv)


@pytest.mark.parametrize(("max_terms", "degree"), [(1, 2), (4, 1), (8, 3)])
def test_respects_its_limits(max_terms, degree):
    mars, _ = fit_mars(*friedman(300), max_terms=max_terms, degree=degree)
    assert max_terms // 2 < len(mars.knots) <= max_terms
    assert mars.knots.shape[1] == degree


def test_leave_one_out_equals_refitting_the_coefficients():
    points, values = friedman(80)
    weights = np.linspace(0.2, 3, 80)
    mars, left_out = fit_mars(points, values, weights)
    basis = mars.basis(points)
    for row in range(80):
        roots = np.sqrt(weights * (np.arange(80) != row))[:, None]
        coefficients = np.linalg.lstsq(roots * basis, roots * values, rcond=None)[0]
        np.testing.assert_allclose(left_out[row], basis[row] @ coefficients, rtol=1e-7)

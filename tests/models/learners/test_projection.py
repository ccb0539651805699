import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from beltgrade.learners.bases import Samples
from beltgrade.learners.calibration import fit_calibration
from beltgrade.learners.projection import discriminant, whitening
from beltgrade.learners.validation import deal_folds
from tests.models.helpers import Belt


def test_whitening_evens_out_noise_learned_from_sub_images_alone():
    belt = Belt(0)
    seen = Samples.of(belt.frames(40)[0])
    fresh = whitening(seen.vectors, seen.sub_images)(Samples.of(belt.frames(3000)[0]).vectors)
    assert np.linalg.cond(np.cov(seen.vectors.T)) > 5000
    assert np.linalg.cond(np.cov(fresh.T)) < 4


def test_leave_one_out_contrasts_match_real_refits():
    rng = np.random.default_rng(0)
    points, classes = rng.normal(size=(20, 30)), np.arange(20) % 2
    matrix, contrasts = discriminant(points, classes, ridge=3)
    targets = (classes - 0.5) * np.sqrt(2)
    whole = Ridge(3).fit(points, targets)
    sign = np.sign(whole.coef_ @ matrix[:, 0])
    assert sign * matrix[:, 0] == pytest.approx(whole.coef_)
    for row in range(20):
        rest = np.arange(20) != row
        refit = Ridge(3).fit(points[rest], targets[rest]).predict(points[[row]])[0]
        expected = refit - targets[rest].mean() + points.mean(axis=0) @ whole.coef_
        assert sign * contrasts[row, 0] == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 11)), min_size=6, max_size=60))
def test_folds_keep_groups_whole(rows):
    rows += [(k, lot) for k in range(3) for lot in (20 + k, 30 + k)]
    classes, groups = np.array(rows).T
    folds = deal_folds(classes, [f"lot {g}" for g in groups])
    assert all(len(set(folds[groups == g])) == 1 for g in groups)
    assert all(len(set(folds[classes == k])) > 1 for k in range(3))


def test_calibration_recovers_known_probabilities():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(6000, 3))
    classes = (3 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_calibration(scores, classes) == pytest.approx((3, 0), abs=0.25)


def test_a_few_easy_labels_claim_no_certainty():
    classes = np.arange(10) % 2
    scores = np.eye(2)[classes]
    assert fit_calibration(scores, classes)(scores).max() == pytest.approx(6 / 7, abs=0.02)

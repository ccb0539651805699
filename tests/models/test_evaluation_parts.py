"""Splits, intervals, texture features and baseline learners, each against an outside answer."""

from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops
from skimage.filters import gabor_kernel
from sklearn.metrics.pairwise import rbf_kernel

from beltgrade.errors import BeltgradeError
from beltgrade.evaluation import baselines, textures
from beltgrade.evaluation.intervals import corrected_estimate, error_estimate, gain_estimate
from beltgrade.evaluation.splits import draw_split
from beltgrade.io.dataset import Dataset

NOISE = np.random.default_rng(0).integers(0, 256, (128, 160), np.uint8)


def dataset(*groups):
    """Each group is a string with one letter, its class, for each image."""
    labels = list("".join(groups))
    names = [str(number) for number, group in enumerate(groups) for _ in group]
    return Dataset(Path("rice"), [Path()] * len(labels), labels, names)


@given(
    st.lists(st.text("ab", min_size=1, max_size=9), max_size=12),
    st.sampled_from([0.01, 0.1, 0.45, 0.7]),
    st.booleans(),
    st.integers(0, 99),
)
def test_no_group_is_split_and_every_class_is_learnt_and_tested(groups, rate, on_pool, seed):
    data = dataset("aa", "aa", "bb", "bb", *groups)
    split = draw_split(data, rate, [seed], on_pool)
    sides = [split.labelled, split.test] if on_pool else list(split)
    assert sorted(np.concatenate(sides)) == list(range(len(data.labels)))
    assert sum(len({data.groups[i] for i in side}) for side in sides) == len(set(data.groups))
    for name in "ab":
        assert sum(data.labels[i] == name for i in split.labelled) >= 2
        assert any(data.labels[i] == name for i in split.test)
    assert not on_pool or list(split.pool) == list(split.test)


def test_a_rare_class_gets_its_share_and_rates_share_a_test_set():
    data = dataset(*["aaaaa"] * 100, *["bb"] * 10)
    few, many = draw_split(data, 0.2, [0]), draw_split(data, 0.6, [0])
    for side, counts in [
        (few.labelled, [100, 4]),
        (many.labelled, [300, 12]),
        (few.test, [150, 6]),
    ]:
        assert np.unique(np.take(data.labels, side), return_counts=True)[1].tolist() == counts
    assert list(few.test) == list(many.test) != list(draw_split(data, 0.2, [1]).test)
    assert set(few.labelled) < set(many.labelled)


def test_a_class_in_one_group_cannot_be_evaluated():
    with pytest.raises(BeltgradeError, match=r"class 'b' has 9 image\(s\) in 1 group"):
        draw_split(dataset("aa", "aa", "b" * 9), 0.5, [0])


def test_intervals_cover_the_true_error_where_the_usual_one_does_not():
    """A nearest-mean rule on two unit Gaussians, whose true error is known in closed form."""
    rng = np.random.default_rng(1)
    signs = np.tile([-1, 1], 50)
    truths, ours, usual = [], [], []
    for _ in range(100):
        values, errors = rng.normal(signs), []
        for _ in range(30):
            test, train = np.split(rng.permutation(100), [30])
            cut = np.mean([values[train][signs[train] == sign].mean() for sign in (-1, 1)])
            errors.append(np.mean(np.sign(values[test] - cut) != signs[test]))
            truths.append((stats.norm.cdf(cut - 1) + stats.norm.sf(cut + 1)) / 2)
        ours.append(corrected_estimate(np.array(errors), 0.3)[2:])
        usual.append(stats.t.interval(0.95, 29, np.mean(errors), stats.sem(errors)))
    truth = np.mean(truths)
    assert sum(low < truth < high for low, high in ours) >= 90
    assert sum(low < truth < high for low, high in usual) < 70


def test_no_mistakes_is_not_certainty():
    wilson = stats.binomtest(0, 40).proportion_ci(method="wilson")
    assert error_estimate(np.zeros(100), 0.3, 40) == pytest.approx((0, 0, 0, wilson.high))
    assert gain_estimate(np.zeros(100), 0.3, 40)[2:] == pytest.approx((-wilson.high, wilson.high))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_runs_match_a_plain_count(height, width, seed):
    level = np.random.default_rng(seed).integers(0, 2, (height, width), np.uint8)
    offsets = range(-height, width)
    directions = [
        level,
        [level[:, ::-1].diagonal(k) for k in offsets],
        level.T,
        [level.diagonal(k) for k in offsets],
    ]
    for lines, found in zip(directions, textures.run_matrices(level * 255, 2), strict=True):
        expected = np.zeros((2, max(height, width)), int)
        for line in lines:
            for value, run in groupby(line):
                expected[value, len(list(run)) - 1] += 1
        np.testing.assert_array_equal(found, expected)


def test_merging_grey_levels_equals_counting_again():
    counts = graycomatrix(NOISE // 32, [1], np.pi * np.arange(4) / 4, 8, symmetric=True)
    assert textures.glcm(NOISE)[2] == pytest.approx(graycoprops(counts, "contrast").mean())


@pytest.mark.parametrize(("scale", "angle"), [(0, 0), (0, 3), (1, 6), (2, 4)])
def test_gabor_figures_match_scikit_image(scale, angle):
    frequency = textures.GABOR_WAVE_NUMBERS[scale] / (2 * np.pi)
    theta, sigma = textures.GABOR_ANGLES[angle], 1 / frequency
    kernel = gabor_kernel(frequency, theta, sigma_x=sigma, sigma_y=sigma, n_stds=4)
    magnitude = np.abs(ndimage.convolve(NOISE - NOISE.mean(), kernel, mode="wrap"))
    found = textures.gabor(NOISE).reshape(5, 8, 2)[scale, angle]
    assert found == pytest.approx([magnitude.mean(), magnitude.std()], rel=0.02)


def test_wavelet_energies_of_white_noise_are_its_variance():
    assert np.expm1(textures.wavelet(NOISE)[:6]) == pytest.approx([NOISE.var()] * 6, rel=0.15)


@pytest.mark.parametrize("describe", textures.TEXTURES.values())
def test_textures_have_one_length_and_stay_finite(describe):
    colour = np.dstack([NOISE, NOISE[::-1], NOISE // 2])[:37, :53]
    frames = [np.zeros((16, 16), np.uint8), np.full((17, 40, 3), 255, np.uint8), colour]
    assert np.isfinite(np.stack([describe(frame) for frame in frames])).all()


def test_the_ls_svm_solves_the_system_of_suykens_and_vandewalle():
    rng = np.random.default_rng(2)
    vectors, test = rng.normal(size=(40, 3)), rng.normal(size=(9, 3))
    classes = (vectors[:, 0] + rng.normal(size=40) > 0.5).astype(int)
    machine = baselines.fit_ls_svm(vectors, classes, gamma=0.4, seed=0)
    gram = rbf_kernel(vectors, gamma=0.4) + machine[-1].alpha_ * np.eye(40)
    system = np.block([[0, np.ones(40)], [np.ones((40, 1)), gram]])
    bias, *weights = np.linalg.solve(system, np.r_[0, 2 * classes - 1])
    expected = rbf_kernel(test, vectors, gamma=0.4) @ weights + bias
    assert machine.decision_function(test) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("learner", [baselines.lvq, baselines.ls_svm])
def test_the_supervised_baselines_learn_a_curved_boundary(learner):
    vectors = np.random.default_rng(3).normal(size=(500, 2))
    vectors += 0.3 * np.sign(vectors)  # a gap between the classes, so that none need be missed
    classes = (vectors[:, 0] * vectors[:, 1] > 0).astype(int)
    assert np.mean(learner(vectors[:300], classes[:300], vectors[300:], 0) == classes[300:]) > 0.97


@pytest.mark.parametrize("learner", baselines.SEMI_SUPERVISED.values())
@pytest.mark.parametrize("labels", [6, 60])
def test_the_semi_supervised_baselines_work_with_a_pool_or_none(learner, labels):
    classes = np.arange(90) % 3
    vectors = np.random.default_rng(4).normal(8 * np.eye(3)[classes])
    known = np.where(np.arange(60) < labels, classes[:60], -1)
    assert list(learner(vectors[:60], known, vectors[60:], 0)) == list(classes[60:])

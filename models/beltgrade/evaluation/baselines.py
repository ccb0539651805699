"""Other people's learners, for comparison.

Each takes standardised vectors with their class numbers, -1 for unlabelled, and returns the
classes that it predicts for the test vectors.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from beltgrade.arrays import Floats, Integers

LVQ_PROTOTYPES = 25  # the number that Liu et al. chose by cross-validation

_LVQ_STEPS = 100 * LVQ_PROTOTYPES
_LVQ_FIRST_RATE = 0.05
_PENALTIES = np.logspace(-5, 4, 19)
_KERNEL_WIDTHS = (0.02, 0.15, 1.0)  # gamma times the number of features
_MAX_KERNEL_CENTRES = 1000


def ridge(vectors: Floats, classes: Integers, test: Floats, seed: int) -> Integers:
    return np.asarray(RidgeClassifierCV(_PENALTIES).fit(vectors, classes).predict(test))


def ls_svm(vectors: Floats, classes: Integers, test: Floats, seed: int) -> Integers:
    """Kernel width and penalty are chosen by leave-one-out on the labelled vectors."""
    machines = (
        fit_ls_svm(vectors, classes, width / vectors.shape[1], seed) for width in _KERNEL_WIDTHS
    )
    return np.asarray(max(machines, key=lambda machine: machine[-1].best_score_).predict(test))


def fit_ls_svm(vectors: Floats, classes: Integers, gamma: float, seed: int) -> Pipeline:
    """A least-squares SVM is ridge regression, with a free intercept, in the kernel's space.

    The Nystroem map is exact while every vector is one of its centres.
    """
    centres = min(len(vectors), _MAX_KERNEL_CENTRES)
    space = Nystroem(gamma=gamma, n_components=centres, random_state=seed)
    return make_pipeline(space, RidgeClassifierCV(_PENALTIES)).fit(vectors, classes)


def lvq(vectors: Floats, classes: Integers, test: Floats, seed: int) -> Integers:
    """Kohonen's LVQ1, started from k-means. The LVQ packages fail on current scikit-learn."""
    present = np.unique(classes)
    centres = []
    for number in present:
        members = vectors[classes == number]
        count = min(max(1, LVQ_PROTOTYPES // len(present)), len(np.unique(members, axis=0)))
        centres.append(KMeans(count, random_state=seed).fit(members).cluster_centers_)
    prototypes = np.concatenate(centres)
    owners = np.repeat(present, [len(own) for own in centres])
    visits = np.random.default_rng(seed).integers(len(vectors), size=_LVQ_STEPS)
    for visit, rate in zip(visits, np.linspace(_LVQ_FIRST_RATE, 0, _LVQ_STEPS), strict=True):
        offsets = vectors[visit] - prototypes
        nearest = np.einsum("ij,ij->i", offsets, offsets).argmin()
        pull = rate if owners[nearest] == classes[visit] else -rate
        prototypes[nearest] += pull * offsets[nearest]
    return np.asarray(owners[cdist(test, prototypes).argmin(axis=1)])


def self_training(vectors: Floats, classes: Integers, test: Floats, seed: int) -> Integers:
    learner = LogisticRegression(max_iter=1000)
    if (classes < 0).any():
        learner = SelfTrainingClassifier(learner)
    return np.asarray(learner.fit(vectors, classes).predict(test))


def label_spreading(vectors: Floats, classes: Integers, test: Floats, seed: int) -> Integers:
    # The default RBF kernel underflows to zero with this many features.
    learner = LabelSpreading("knn", n_neighbors=min(7, len(vectors) - 1), alpha=0.8, max_iter=200)
    # A vector that no label reaches gets 0 / 0 for its shares, and then the first class.
    with np.errstate(invalid="ignore"):
        return np.asarray(learner.fit(vectors, classes).predict(test))


Baseline = Callable[[Floats, Integers, Floats, int], Integers]

SUPERVISED: dict[str, Baseline] = {"ls-svm": ls_svm, "lvq": lvq, "ridge": ridge}
SEMI_SUPERVISED: dict[str, Baseline] = {
    "self-training": self_training,
    "label-spreading": label_spreading,
}

"""Cross-validated scores of block subsets.

The Gram matrix of concatenated blocks is the sum of the blocks' own, so for the classifiers that
read only dot products, a subset costs the same however many features it has.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack
from sklearn import config_context
from sklearn.preprocessing import minmax_scale

from beltgrade.arrays import Flags, Floats, Integers
from beltgrade.learners.classifiers import CLASSIFIERS, class_scores
from beltgrade.learners.projection import balanced_weights
from beltgrade.selection.search import Score, Scorer, Subset
from beltgrade.selection.svm import held_out_scores

RIDGE = 1.0  # times the mean squared length of a row

# Gives each row's class scores (n, c) from a classifier that was fitted without the row's fold.
HeldOut: TypeAlias = Callable[[Subset], Floats]


def macro_f1(truth: Integers, predicted: Integers) -> float:
    count = int(truth.max()) + 1
    hits = np.bincount(truth[truth == predicted], minlength=count)
    totals = np.bincount(truth, minlength=count) + np.bincount(predicted, minlength=count)
    return float(np.mean(2 * hits / totals))


def judge(truth: Integers, scores: Floats, classifier: str) -> Score:
    """The loss is the squared hinge: the true class should lead the next by one."""
    own = np.eye(scores.shape[1], dtype=bool)[truth]
    leads = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
    loss = np.mean(balanced_weights(truth) * np.square(np.maximum(1 - leads, 0)))
    return Score(macro_f1(truth, scores.argmax(axis=1)), float(loss), classifier)


def best_of(classifiers: dict[str, HeldOut], truth: Integers) -> Scorer:
    """Score a subset by the classifier that does best on it, as the paper's tables do."""

    @cache
    def score(subset: Subset) -> Score:
        scores = (judge(truth, held_out(subset), name) for name, held_out in classifiers.items())
        return max(scores, key=lambda score: score.rank)

    return score


class SummedGram:
    """Keeps the last sum, because a search's next subset differs by only a block or two."""

    def __init__(self, blocks: Sequence[Floats]) -> None:
        self._grams = [block @ block.T for block in blocks]
        self._subset: Subset = frozenset()
        self._sum = np.zeros_like(self._grams[0])

    def __call__(self, subset: Subset) -> Floats:
        if len(subset) <= len(subset ^ self._subset):
            self._subset, self._sum = frozenset(), np.zeros_like(self._sum)
        for block in subset - self._subset:
            self._sum += self._grams[block]
        for block in self._subset - subset:
            self._sum -= self._grams[block]
        self._subset = subset
        return self._sum


def ridge(blocks: Sequence[Floats], truth: Integers, folds: Integers) -> HeldOut:
    """Class-balanced ridge regression with a free intercept, left out in closed form.

    With A the matrix that maps targets to dual coefficients, the errors on a fold F of the fit
    without it are ``inv(A[F, F]) @ (A @ targets)[F]``. So one inverse serves every fold.
    """
    gram = SummedGram([block - block.mean(axis=0) for block in blocks])
    targets, weights = np.eye(truth.max() + 1)[truth], balanced_weights(truth)
    order, sizes = np.argsort(folds, kind="stable"), np.bincount(folds)[folds]
    batches = [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]

    def held_out(subset: Subset) -> Floats:
        system = gram(subset).copy()
        penalty = RIDGE * max(float(system.diagonal().mean()), 1e-9)
        system[np.diag_indices_from(system)] += penalty / weights
        factor, _ = lapack.dpotrf(system.T, lower=True, overwrite_a=True)
        half, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
        inverse = half + half.T
        inverse[np.diag_indices_from(inverse)] /= 2
        sums = inverse.sum(axis=0)
        shares = sums / sums.sum()  # the free intercept makes A = inverse - outer(sums, shares)
        duals = inverse @ targets - np.outer(sums, shares @ targets)
        scores = targets.copy()
        for rows in batches:
            down, across = rows[:, :, None], rows[:, None, :]
            own = inverse[down, across] - sums[down] * shares[across]
            scores[rows] -= np.linalg.solve(own, duals[rows])
        return scores

    return held_out


def paper_held_out(
    name: str, blocks: Sequence[Floats], truth: Integers, folds: Integers
) -> HeldOut:
    """One of the paper's classifiers. The 0-1 scaling reads no label, so all folds share it."""
    scaled = [minmax_scale(block.astype(np.float64)) for block in blocks]
    if name == "knn":
        return _nearest_neighbour(SummedGram(scaled), truth, folds)
    if name == "svm":
        return _svm(SummedGram(scaled), truth, folds)

    return _refitted(name, scaled, truth, folds)


def _nearest_neighbour(gram: SummedGram, truth: Integers, folds: Integers) -> HeldOut:
    barred = np.where(folds[:, None] == folds, np.inf, 0)

    def held_out(subset: Subset) -> Floats:
        products = gram(subset)
        # A row's own squared length is the same for all its neighbours, so it is left out.
        nearest = (products.diagonal() - 2 * products + barred).argmin(axis=1)
        scores: Floats = np.eye(truth.max() + 1)[truth[nearest]]
        return scores

    return held_out


def _svm(gram: SummedGram, truth: Integers, folds: Integers) -> HeldOut:
    svc, testable = CLASSIFIERS["svm"](0), _testable(truth, folds)

    def held_out(subset: Subset) -> Floats:
        scores = held_out_scores(gram(subset) ** svc.degree, truth, folds, svc.C, svc.tol)
        return np.where(testable[:, None], scores, 0)

    return held_out


def _refitted(name: str, blocks: Sequence[Floats], truth: Integers, folds: Integers) -> HeldOut:
    tested = np.unique(folds[_testable(truth, folds)])

    def held_out(subset: Subset) -> Floats:
        vectors = np.hstack([blocks[block] for block in sorted(subset)])
        classifier = CLASSIFIERS[name](vectors.shape[1])
        scores = np.zeros((len(truth), truth.max() + 1))
        with config_context(assume_finite=True, skip_parameter_validation=True):
            for fold in tested:
                seen = folds != fold
                classifier.fit(vectors[seen], truth[seen])
                scores[~seen] = class_scores(classifier, vectors[~seen])
        return scores

    return held_out


def _testable(truth: Integers, folds: Integers) -> Flags:
    """False in a fold that holds the whole of a class, as when a class has a single image."""
    whole = [fold for fold in np.unique(folds) if not np.isin(truth, truth[folds != fold]).all()]
    return ~np.isin(folds, whole)

"""Held-out scores of a one-against-one SVM, without training it afresh for every fold.

Each fold starts from the solution for all rows, which it usually changes only a little. A fold
that holds no support vector does not change it at all.
"""

from itertools import combinations

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.compiled import inline, kernel, reads, writes

_MAX_STEPS = 1_000_000


def held_out_scores(
    products: Floats, truth: Integers, folds: Integers, bound: float, tolerance: float
) -> Floats:
    """What ``SVC(kernel="precomputed", C=bound, tol=tolerance)`` gives through `class_scores`."""
    count = int(truth.max()) + 1
    fold_of = np.unique(folds, return_inverse=True)[1].astype(np.int64)
    votes, sums = np.zeros((2, len(truth), count))
    for first, second in combinations(range(count), 2):
        members = np.flatnonzero((truth == first) | (truth == second))
        signs = np.where(truth[members] == second, 1.0, -1.0)
        rows = products[members]
        duals, offsets = np.empty((fold_of.max() + 1, len(members))), np.empty(fold_of.max() + 1)
        own = np.ascontiguousarray(rows[:, members])
        _solve_folds(own, signs, fold_of[members], bound, tolerance, duals, offsets)
        margins = np.einsum("ij,ji->i", duals[fold_of], rows) + offsets[fold_of]
        votes[np.arange(len(truth)), np.where(margins > 0, second, first)] += 1
        sums[:, first] -= margins
        sums[:, second] += margins
    # As in scikit-learn, margins only settle a tied vote.
    scores: Floats = sums if count == 2 else votes + sums / (3 * (np.abs(sums) + 1))
    return scores


@inline
def _shift(products: Floats, duals: Floats, errors: Floats, row: int, amount: float) -> None:
    duals[row] += amount
    line = products[row]
    for k in range(len(errors)):
        errors[k] -= amount * line[k]


@inline
def _optimise(
    products: Floats, low: Floats, high: Floats, duals: Floats, errors: Floats, tolerance: float
) -> float:
    """Sequential minimal optimisation with libsvm's choice of pairs. Returns the offset.

    `duals` are signed and sum to zero; `errors` is ``signs - products @ duals``.
    """
    squares = np.diag(products).copy()
    top, bottom = 0.0, 0.0
    for _ in range(_MAX_STEPS):
        up, top = 0, -np.inf
        for k in range(len(duals)):
            if errors[k] > top and duals[k] < high[k]:
                up, top = k, errors[k]
        down, bottom, best, step = 0, np.inf, 0.0, 0.0
        for k in range(len(duals)):
            gap = top - errors[k] if duals[k] > low[k] else -np.inf
            bottom = min(bottom, top - gap)
            curvature = max(squares[up] + squares[k] - 2 * products[up, k], 1e-12)
            if gap * abs(gap) > best * curvature:
                down, best, step = k, gap * gap / curvature, gap / curvature
        if not top - bottom >= tolerance:
            break
        step = min(step, high[up] - duals[up], duals[down] - low[down])
        _shift(products, duals, errors, up, step)
        _shift(products, duals, errors, down, -step)
    # Where a class has no row left, one side is unbounded.
    return (top + bottom) / 2 if np.isfinite(top + bottom) else 0.0


@kernel(
    reads("float64", 2),
    reads("float64", 1),
    reads("int64", 1),
    "float64",
    "float64",
    writes("float64", 2),
    writes("float64", 1),
)
def _solve_folds(
    products: Floats,
    signs: Floats,
    folds: Integers,
    bound: float,
    tolerance: float,
    fold_duals: Floats,
    offsets: Floats,
) -> None:
    rows = len(signs)
    all_duals, all_errors = np.zeros(rows), signs.copy()
    low, high = np.empty(rows), np.empty(rows)
    for fold in range(-1, len(offsets)):  # fold -1 holds no row, so it solves for them all
        duals, errors = all_duals.copy(), all_errors.copy()
        surplus = 0.0
        for k in range(rows):
            limit = 0.0 if folds[k] == fold else signs[k] * bound
            low[k], high[k] = min(limit, 0.0), max(limit, 0.0)
            if folds[k] == fold and duals[k] != 0:
                surplus -= duals[k]
                _shift(products, duals, errors, k, -duals[k])
        # The duals must sum to zero again, so a few rows of the heavier side give theirs up.
        for k in range(rows):
            if duals[k] * surplus > 0:
                amount = duals[k] if abs(duals[k]) < abs(surplus) else surplus
                surplus -= amount
                _shift(products, duals, errors, k, -amount)
        offset = _optimise(products, low, high, duals, errors, tolerance)
        if fold < 0:
            all_duals, all_errors = duals, errors
            continue
        offsets[fold] = offset
        for k in range(rows):
            fold_duals[fold, k] = duals[k]

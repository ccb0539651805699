"""Cross-validating a support vector machine on a kernel matrix, faster than refitting libsvm.

It is libsvm's problem, pair selection and stopping rule (Fan, Chen and Lin, JMLR 6, 2005). The time
is saved by scans that vectorise, and by starting each fold from the fit to all the rows.
"""

from itertools import combinations
from typing import Any

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.compiled import inline, kernel, reads, writes

_ROWS_AT_ONCE = 32
_MAX_STEPS = 1_000_000  # far more than any fit needs; it only guards against rounding
_FLAT = np.float32(1e-12)  # the curvature between two copies of a row
_OPEN, _BARRED = np.float32(0), np.float32(-np.inf)


def held_out_scores(
    products: Floats, truth: Integers, folds: Integers, penalty: float, tolerance: float
) -> Floats:
    """Each row's class scores (n, c), as SVC gives them when fitted without the row's fold."""
    count, folds = int(truth.max()) + 1, np.unique(folds, return_inverse=True)[1]
    means = products.mean(axis=1)
    votes, sums = np.zeros((2, len(truth), count))
    for first, second in combinations(range(count), 2):
        rows = np.flatnonzero((truth == first) | (truth == second))
        signs = np.where(truth[rows] == first, 1, -1).astype(np.float32)
        # Rows that can take no weight fill the last vector, which is slow if left ragged.
        filling = 0, -len(rows) % _ROWS_AT_ONCE
        rows, signs = np.pad(rows, filling), np.pad(signs, filling)
        across = np.empty((len(truth), len(rows)), np.float32)
        _centre(products, means, rows, across)
        fits = np.zeros((folds.max() + 1, len(rows) + 1))
        _fit_folds(across[rows], signs, folds[rows], penalty, tolerance, fits)
        margins = np.einsum("ij,ij->i", across, fits[folds, :-1]) + fits[folds, -1]
        votes[np.arange(len(truth)), np.where(margins >= 0, first, second)] += 1
        sums[:, first] += margins
        sums[:, second] -= margins
    return sums if count == 2 else votes + sums / (3 * (np.abs(sums) + 1))


@kernel(reads("float64", 2), reads("float64", 1), reads("int64", 1), writes("float32", 2))
def _centre(products: Floats, means: Floats, columns: Integers, centred: Floats) -> None:
    """The free intercept makes a fit blind to centring, which leaves float32 enough digits."""
    mean = means.mean()
    for i in range(len(means)):
        for k, j in enumerate(columns):
            centred[i, k] = products[i, j] - means[j] - (means[i] - mean)


@inline
def _keyed(value: Any, row: int, row_bits: Any) -> Any:
    """Positive floats sort as their bits do. With the row in the lowest, argmax is a plain max."""
    return np.int32(np.float32(value).view(np.int32) & ~row_bits | np.int32(row))


@inline
def _optimise(
    products: Floats, signs: Floats, low: Floats, high: Floats, tolerance: float, weights: Floats
) -> float:
    """Move weight between two rows at a time, each within its bounds. Returns the intercept."""
    size = len(signs)
    row_bits = np.int32(2 ** int(np.ceil(np.log2(size))) - 1)
    misses, diagonal = signs.copy(), np.diag(products).copy()
    for row in np.flatnonzero(weights):
        weight, line = np.float32(weights[row]), products[row]
        for t in range(size):
            misses[t] -= weight * line[t]
    can_rise = np.where(weights < high, _OPEN, _BARRED)
    can_fall = np.where(weights > low, _OPEN, _BARRED)
    i = int(np.argmax(misses + can_rise))
    for _ in range(_MAX_STEPS):
        line, most, own = products[i], misses[i], diagonal[i]
        widest = best = np.int32(0)
        for t in range(size):
            gap = most - misses[t] + can_fall[t]
            curvature = max(own + diagonal[t] - line[t] - line[t], _FLAT)
            widest = max(widest, np.float32(gap).view(np.int32))
            best = max(best, _keyed(gap * abs(gap) / curvature, t, row_bits))
        if widest < np.float32(tolerance).view(np.int32):
            break
        j = int(best & row_bits)
        other = products[j]
        curvature = max(own + diagonal[j] - line[j] - line[j], _FLAT)
        room_i, room_j = high[i] - weights[i], weights[j] - low[j]
        step = min((most - misses[j]) / curvature, room_i, room_j)
        weights[i] = high[i] if step == room_i else weights[i] + step
        weights[j] = low[j] if step == room_j else weights[j] - step
        can_rise[i], can_fall[i] = _BARRED if step == room_i else _OPEN, _OPEN
        can_rise[j], can_fall[j] = _OPEN, _BARRED if step == room_j else _OPEN
        moved, floor, best = np.float32(step), misses[j] - np.float32(tolerance), np.int32(0)
        for t in range(size):
            miss = misses[t] - moved * (line[t] - other[t])
            misses[t] = miss
            best = max(best, _keyed(miss - floor + can_rise[t], t, row_bits))
        i = int(best & row_bits)
    rounding = 1e-9 * (high - low)  # a weight so near a bound is on it
    below, above = weights < high - rounding, weights > low + rounding
    if (below & above).any():
        return float(misses[below & above].mean())
    return float(misses[below].max() + misses[above].min()) / 2


@kernel(
    reads("float32", 2),
    reads("float32", 1),
    reads("int64", 1),
    "float64",
    "float64",
    writes("float64", 2),
    fastmath=frozenset({"contract"}),
)
def _fit_folds(
    products: Floats, signs: Floats, folds: Integers, penalty: float, tolerance: float, fits: Floats
) -> None:
    """A row of `fits` becomes each row's signed weight, then the intercept, without that fold."""
    start = np.zeros(len(signs))
    for fold in range(-1, len(fits)):  # -1 leaves nothing out
        bounds = penalty * signs * (folds != fold)
        if not bounds.min() < 0 < bounds.max():  # the fold holds the whole of a class
            continue
        weights = start * (folds != fold)
        # The classes' weights must cancel, so the heavier is scaled down.
        up, down = weights[weights > 0].sum(), -weights[weights < 0].sum()
        if up != down:
            weights[weights * (up - down) > 0] *= min(up, down) / max(up, down)
        low, high = np.minimum(bounds, 0), np.maximum(bounds, 0)
        intercept = _optimise(products, signs, low, high, tolerance, weights)
        if fold < 0:
            start = weights
        else:
            fits[fold, :-1], fits[fold, -1] = weights, intercept

"""From feature vectors to the few coordinates on which the splines are fitted.

The class signal lies in small differences between strongly correlated features, which plain
principal components discard. So the noise is whitened first, and a ridge discriminant found there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers

MAX_DIMENSIONS = 384  # of the whitened space
_MAX_COMPONENTS = 128
_MAX_SCATTER_VALUES = 30_000_000  # bounds the memory and time of learning the noise
_MAX_SCATTER_ROWS = 30_000
_NOISE_RIDGES = np.logspace(-7, 1, 33)
_RIDGE_SHARES = np.logspace(-5, 2, 29)  # of the mean eigenvalue
_LEAST_RIDGE = 1e-7  # of the total scatter's; below it, rounding swamps the leave-one-out images


class Projection(NamedTuple):
    """Maps vectors to ``(vectors - mean) @ matrix``."""

    mean: Floats  # (d,)
    matrix: Floats  # (d, k)

    def __call__(self, vectors: Floats) -> Floats:
        return (vectors - self.mean) @ self.matrix


def principal_axes(rows: Floats) -> tuple[Floats, Floats]:
    """The non-zero eigenvalues of ``rows.T @ rows``, largest first, and their axes (d, rank)."""
    wide = rows.shape[1] > len(rows)
    strengths, axes = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    kept = np.flatnonzero(strengths > 1e-12 * max(strengths[-1], 1e-200))[::-1]
    strengths, axes = strengths[kept], axes[:, kept]
    return strengths, rows.T @ axes / np.sqrt(strengths) if wide else axes


def spreads(rows: Floats) -> Floats:
    """Each column's root mean square, kept off zero so that a rare bin cannot dominate."""
    spread = np.sqrt(np.square(rows).mean(axis=0))
    varying = spread[spread > 1e-12]
    floored: Floats = np.maximum(spread, 0.05 * np.median(varying) if len(varying) else 1.0)
    return floored


def whitening(vectors: Floats, sub_images: Sequence[Floats] = ()) -> Projection:
    """A map to at most MAX_DIMENSIONS coordinates in which noise is equal in every direction.

    Each array of `sub_images` holds rows (k, d) of one frame. They share a class, so their scatter
    is noise and no label is needed. Without any, each feature is merely scaled by its spread.
    """
    mean = vectors.mean(axis=0, dtype=np.float64)
    centred = vectors - mean
    scatter = _scatter(sub_images, vectors.shape[1])
    axes: Floats = np.zeros((len(mean), 0))
    scale, gains = spreads(centred), np.zeros(0)
    if scatter is not None:
        # A feature that sub-images share (a part's size, say) still varies between frames.
        scale = spreads(scatter) + 0.01 * scale
        scatter /= scale
        strengths, axes = principal_axes(scatter)
        gains = 1 / np.sqrt(1 + strengths / len(scatter) / _noise_ridge(scatter)) - 1

    def shrink(rows: Floats) -> Floats:
        shrunk: Floats = rows + (rows @ axes * gains) @ axes.T
        return shrunk

    # Once the noise is even, the directions in which frames vary most are the ones to keep.
    strengths, kept = principal_axes(shrink(centred / scale))
    if len(mean) <= MAX_DIMENSIONS or not len(strengths):
        kept = np.eye(len(mean), min(len(mean), MAX_DIMENSIONS))
    return Projection(mean, (shrink(kept[:, :MAX_DIMENSIONS].T) / scale).T)


def _scatter(sub_images: Sequence[Floats], length: int) -> Floats | None:
    """Deviations of sub-images from their frame's mean, frame after frame, up to a bound."""
    room = min(_MAX_SCATTER_ROWS, _MAX_SCATTER_VALUES // length)
    frames = [rows for rows in sub_images if len(rows) > 1]
    frames = frames[:: 1 + sum(map(len, frames)) // room]
    if len(frames) < 2:
        return None
    deviations = np.concatenate([rows - rows.mean(axis=0, dtype=np.float64) for rows in frames])
    return deviations if deviations.any() else None


def _noise_ridge(scatter: Floats) -> float:
    """The ridge under which each half of the scatter best predicts the other."""
    costs = np.zeros(len(_NOISE_RIDGES))
    halves = np.array_split(scatter, 2)
    for seen, unseen in (halves, halves[::-1]):
        strengths, axes = principal_axes(seen)
        along = np.square(unseen @ axes).mean(axis=0)
        beyond = max(np.square(unseen).sum(axis=1).mean() - along.sum(), 0)
        variances = strengths / len(seen) + _NOISE_RIDGES[:, None]
        costs += (np.log(variances) + along / variances).sum(axis=1)
        costs += (scatter.shape[1] - len(strengths)) * np.log(_NOISE_RIDGES)
        costs += beyond / _NOISE_RIDGES
    return float(_NOISE_RIDGES[np.argmin(costs)])


def balanced_weights(classes: Integers) -> Floats:
    """Weights with a mean of one that give each class the same total."""
    counts = np.bincount(classes)
    weights: Floats = len(classes) / (np.count_nonzero(counts) * counts[classes])
    return weights


def class_means(rows: Floats, classes: Integers) -> Floats:
    return np.array([rows[classes == k].mean(axis=0) for k in range(classes.max() + 1)])


def class_contrasts(classes: Integers) -> Floats:
    """For each row, its class's corner of a regular simplex around zero: (n, classes - 1)."""
    count = classes.max() + 1
    corners: Floats = np.linalg.svd(np.eye(count) - 1 / count)[0][:, :-1]
    return corners[classes]


def discriminant(
    points: Floats,
    classes: Integers,
    ridge: float,
    weights: Floats | None = None,
    units: Integers | None = None,
) -> tuple[Floats, Floats]:
    """Ridge regression onto class contrasts: the matrix (d, classes - 1), and each row's image.

    A row's own image is drawn towards its class. These are leave-one-out images, which are not,
    and so show where a new frame like it would land. Rows that share a number in `units` are
    left out together.
    """
    weights = np.ones(len(points)) if weights is None else weights
    shares = weights / weights.sum()
    targets = class_contrasts(classes)
    targets -= shares @ targets
    mean = shares @ points
    centred = points - mean
    weighted = centred * weights[:, None]
    pulls = weighted @ np.linalg.inv(weighted.T @ centred + ridge * np.eye(points.shape[1]))
    matrix = pulls.T @ targets
    leverages = shares + (pulls * centred).sum(axis=1)
    residuals = targets - centred @ matrix
    misses = residuals / np.maximum(1 - leverages, 1e-9)[:, None]
    # Leaving a row out also tips the intercept away from its class, which a new frame does not.
    tipped = targets * (shares / (1 - shares))[:, None]
    for unit in () if units is None else np.flatnonzero(np.bincount(units) > 1):
        rows = np.flatnonzero(units == unit)
        own = shares[rows] + centred[rows] @ pulls[rows].T
        misses[rows] = np.linalg.solve((1 + 1e-9) * np.eye(len(rows)) - own, residuals[rows])
        tipped[rows] = shares[rows] @ targets[rows] / (1 - shares[rows].sum())
    return matrix, targets - misses + tipped + mean @ matrix


def likely_ridge(points: Floats, classes: Integers) -> float:
    """The ridge on the scatter within classes under which each row is likeliest, given the rest.

    Every coordinate of every row has a say, which makes this far steadier than counting errors.
    """
    rows, dimensions = points.shape
    centres = class_means(points, classes)
    residuals = points - centres[classes]
    strengths, axes = principal_axes(residuals)
    total = float(np.square(points - points.mean(axis=0)).sum())
    # Copies of one frame leave residuals of rounding error, which are no guide to the noise.
    if rows - len(centres) < 2 or strengths.sum() <= 1e-12 * total:
        return total / dimensions or 1.0
    ridges = _RIDGE_SHARES * strengths.sum() / dimensions
    leverages = np.square(residuals @ axes) @ (1 / (strengths[:, None] + ridges))
    leverages = (leverages * rows / (rows - len(centres))).clip(1e-12, 1 - 1e-9)
    costs = np.log(strengths[:, None] + ridges).sum(axis=0)
    costs += (dimensions - len(strengths)) * np.log(ridges)
    # Each row has its own scale, so that one outlier does not decide.
    costs += (dimensions * np.log(leverages) - (dimensions - 1) * np.log1p(-leverages)).mean(axis=0)
    # The class means are noisy too, which a discriminant feels and a covariance does not.
    typical = np.median(np.pad(strengths, (0, dimensions - len(strengths)))) / rows
    least = _LEAST_RIDGE * total / dimensions
    return float(max(2.5 * ridges[np.argmin(costs)], 3 * dimensions * typical, least))


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: Floats = powers / powers.sum(axis=-1, keepdims=True)
    return shares


def components(
    vectors: Floats, scale: Floats | None = None, most: int = _MAX_COMPONENTS
) -> Projection:
    """Leading principal components, of total variance one, of features divided by their `scale`."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    scale = spreads(vectors - mean) if scale is None else scale
    strengths, axes = principal_axes((vectors - mean) / scale)
    size = np.sqrt(strengths[:most].sum() / len(vectors)) or 1.0
    return Projection(mean, axes[:, :most] / scale[:, None] / size)

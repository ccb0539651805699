"""Fitting the TPS and MARS ensemble on a discriminant. Classes are numbered from zero."""

from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.mars_fit import fit_mars
from beltgrade.learners.projection import balanced_weights, class_means
from beltgrade.learners.space import Space
from beltgrade.learners.splines import Splines
from beltgrade.learners.tps import fit_tps

_LEAST_GAP = 0.2  # between classes, as a share of the gap between the rows fitted
_DRAWS = 64  # rows drawn for each class
_DRAWN_WEIGHT = 40  # of them all, in labels
_DRAWN_SPREAD = 1.4  # a few labels show less than the whole spread of a class


class Ensemble(NamedTuple):
    splines: Splines
    discriminant: Floats  # from points in the space to contrasts, which are what the splines read
    # Leave-one-out values for the training rows.
    contrasts: Floats  # (n, classes - 1)
    tps_scores: Floats  # (rows that had a say in the splines, classes)
    mars_scores: Floats


def fit_ensemble(
    space: Space,
    points: Floats,
    classes: Integers,
    trust: Floats | None = None,
    border_rows: int | None = None,
) -> Ensemble:
    """Fit to `points`, which are ``space(vectors)``. Every class counts equally.

    `trust` is each row's say in the direction of the discriminant. With `border_rows`, only so
    many leading rows have a say in the splines, and so in where the classes meet.
    """
    matrix, contrasts = space.discriminant(points, classes, trust)
    contrasts = _right_way_round(contrasts, points @ matrix, classes)
    given = slice(border_rows or len(points))
    rows, row_classes, weights = _filled_in(contrasts[given], classes[given])
    targets = np.eye(classes.max() + 1)[row_classes]
    tps, tps_scores = fit_tps(rows, targets, weights)
    mars, mars_scores = fit_mars(rows, targets, weights)

    projection, radials = space.then(matrix)
    low, high = rows.min(axis=0), rows.max(axis=0)
    splines = Splines(space.mean, projection, low, high, tps, mars, radials)
    return Ensemble(splines, matrix, contrasts, tps_scores[given], mars_scores[given])


def _right_way_round(contrasts: Floats, fitted: Floats, classes: Integers) -> Floats:
    """With very few labels, leaving rows out can swap the classes by chance. Undo that."""
    fitted_means, means = (class_means(rows, classes) for rows in (fitted, contrasts))
    fitted_means -= fitted_means.mean(axis=0)
    kept = np.sum(means * fitted_means) / (np.square(fitted_means).sum() or 1)
    shifted: Floats = contrasts + max(_LEAST_GAP - kept, 0) * fitted_means[classes]
    return shifted


def _filled_in(contrasts: Floats, classes: Integers) -> tuple[Floats, Integers, Floats]:
    """Add rows drawn from a Gaussian for each class: (rows, their classes, their weights).

    A few labels leave a gap between the classes, and a spline would put the border wherever the
    two nearest happen to lie. Many labels outweigh the drawn rows.
    """
    count = int(classes.max()) + 1
    centres = class_means(contrasts, classes)
    residuals = contrasts - centres[classes]
    _, sizes, axes = np.linalg.svd(residuals / np.sqrt(len(residuals)), full_matrices=False)
    normal = np.random.default_rng(0).standard_normal((_DRAWS // 2, len(sizes)))
    offsets = np.concatenate([normal, -normal]) * sizes @ axes * _DRAWN_SPREAD
    rows = np.concatenate([contrasts, *(centre + offsets for centre in centres)])
    weights = np.append(balanced_weights(classes), np.full(count * _DRAWS, _DRAWN_WEIGHT / _DRAWS))
    return rows, np.append(classes, np.repeat(np.arange(count), _DRAWS)), weights

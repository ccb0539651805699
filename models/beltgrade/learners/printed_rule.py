"""The test by which Liu et al. (2016, equation 14) accept a pseudo-label, without any refit."""

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.learners.mars_fit import fit_mars
from beltgrade.learners.tps import TpsFit


def training_error_drops(
    points: Floats, targets: Floats, candidates: Floats, candidate_targets: Floats
) -> Floats:
    """How far the squared error on `points` falls when each candidate alone joins the fit.

    Returns (m, 2), for TPS and MARS. Each keeps its basis, and TPS its smoothing. MARS is then a
    least-squares fit, whose error can only rise; TPS is penalised, so its error can fall.
    """
    everything = np.concatenate([points, candidates], dtype=np.float64)
    goals = np.concatenate([targets, candidate_targets])
    tps, (mars, _) = TpsFit(points, targets), fit_mars(points, targets)
    learners = (
        (tps.design(everything), tps.spline.predict(everything), tps.ridge),
        (mars.basis(everything)[:, 1:], mars.predict(everything), 0.0),
    )
    return np.column_stack(
        [_drops(design, goals - fitted, ridge, len(points)) for design, fitted, ridge in learners]
    )


def _drops(design: Floats, misses: Floats, ridge: float, known: int) -> Floats:
    """Rank-one updates of a ridge fit, with a free intercept, to the first `known` rows."""
    design = np.column_stack([np.ones(len(design)), design - design[:known].mean(axis=0)])
    old, new = design[:known], design[known:]
    normal = old.T @ old
    penalty = np.diag(ridge * (np.arange(design.shape[1]) > 0))
    directions = np.linalg.solve(normal + penalty, new.T).T
    # Candidate j moves the coefficients by the outer product of directions[j] and steps[j].
    steps = misses[known:] / (1 + (new * directions).sum(axis=1, keepdims=True))
    towards = (directions @ (old.T @ misses[:known]) * steps).sum(axis=1)
    moved = (directions @ normal * directions).sum(axis=1) * np.square(steps).sum(axis=1)
    drops: Floats = 2 * towards - moved
    return drops

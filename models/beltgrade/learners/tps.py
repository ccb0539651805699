"""Thin-plate smoothing splines, with the smoothing chosen by closed-form leave-one-out.

The fit minimises ``sum w (y - f(x))^2 + smoothing * (bending + SLOPE_PENALTY * |slopes|^2)``, where
``f(x) = intercept + x @ slopes + sum_j bends_j r_j^2 log r_j`` and r_j is the distance to centre j.
"""

from dataclasses import dataclass

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.learners.projection import principal_axes

# Up to this many distinct points the spline is exact; past it, its size stops growing.
MAX_CENTRES = 128
# Too light to matter where the slopes are determined, and it determines them where they are not.
SLOPE_PENALTY = 1e-3
# The candidates, in units of the points' variance, from nearly a plane to nearly interpolating.
_SMOOTHINGS = np.logspace(4, -3, 22)
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class ThinPlateSpline:
    centres: Floats  # (m, k)
    bends: Floats  # (m, c)
    slopes: Floats  # (k, c)
    intercept: Floats  # (c,)

    def predict(self, points: Floats) -> Floats:
        """Map points (n, k) to (n, c)."""
        bent = _green(points, self.centres) @ self.bends
        return bent + points @ self.slopes + self.intercept


def fit_tps(
    points: Floats, targets: Floats, weights: Floats | None = None, smoothing: float | None = None
) -> tuple[ThinPlateSpline, Floats]:
    """Fit points (n, k) to targets (n, c); also return each row's leave-one-out prediction.

    `smoothing` means what it does in ``scipy.interpolate.RBFInterpolator`` and must be positive.
    A row of weight 0 has no influence, and its leave-one-out value is a plain prediction.
    """
    fit = TpsFit(points, targets, weights, smoothing)
    return fit.spline, fit.leave_one_out


class TpsFit:
    """The fit as a ridge regression on `design`, so that one decomposition serves any smoothing."""

    def __init__(
        self,
        points: Floats,
        targets: Floats,
        weights: Floats | None = None,
        smoothing: float | None = None,
    ) -> None:
        points, targets = np.asarray(points, np.float64), np.asarray(targets, np.float64)
        weights = np.ones(len(points)) if weights is None else np.asarray(weights, np.float64)
        shares = weights / weights.sum()
        spread = float(np.sqrt(shares @ np.square(points - shares @ points).sum(axis=1))) or 1.0
        self._centres = _spread_out(points[weights > 0])
        self._to_bends = _unit_bends(self._centres, spread)
        self._to_slopes = 1 / (spread * np.sqrt(SLOPE_PENALTY))

        design = self.design(points)
        design_mean, target_mean = shares @ design, shares @ targets
        design -= design_mean
        strengths, axes = principal_axes(design * np.sqrt(weights)[:, None])
        along = design @ axes
        pulls = along.T @ (weights[:, None] * (targets - target_mean))

        ridges = _SMOOTHINGS * weights[weights > 0].mean()
        if smoothing is not None:
            ridges = np.array([smoothing / spread**2])
        shrinks = 1 / (strengths[:, None] + ridges)
        leverages = shares[:, None] + weights[:, None] * (np.square(along) @ shrinks)
        fitted = np.tensordot(along, shrinks[:, :, None] * pulls[:, None], axes=1) + target_mean
        misses = (targets[:, None] - fitted) / np.maximum(1 - leverages, 1e-12)[:, :, None]
        best = int(np.argmin(shares @ np.square(misses).sum(axis=2)))

        solution = axes @ (shrinks[:, best, None] * pulls)
        bending, sloping = np.split(solution, [self._to_bends.shape[1]])
        self.ridge = float(ridges[best])
        self.leave_one_out: Floats = targets - misses[:, best]
        self.spline = ThinPlateSpline(
            centres=self._centres,
            bends=self._to_bends @ bending,
            slopes=self._to_slopes * sloping,
            intercept=target_mean - design_mean @ solution,
        )

    def design(self, points: Floats) -> Floats:
        """The spline's basis, scaled so that the penalty is the sum of the squared coefficients."""
        bends = _green(points, self._centres) @ self._to_bends
        return np.hstack([bends, points * self._to_slopes])


def _green(points: Floats, centres: Floats) -> Floats:
    """r^2 log r for every point and centre."""
    # Measured from a centre, so that an offset common to all points costs no precision.
    points, centres = points - centres[0], centres - centres[0]
    squares = points @ (-2 * centres.T)
    squares += np.square(points).sum(axis=1)[:, None]
    squares += np.square(centres).sum(axis=1)
    np.maximum(squares, _TINY, out=squares)
    values: Floats = 0.5 * squares * np.log(squares)
    return values


def _spread_out(points: Floats) -> Floats:
    """Choose distinct centres, each as far as can be from those before it."""
    if len(points) <= MAX_CENTRES:
        return np.unique(points, axis=0)
    columns = np.ascontiguousarray(points.T)
    gaps = np.full(len(points), np.inf)
    chosen: list[int] = []
    farthest = int(np.argmax(points[:, 0]))
    while len(chosen) < MAX_CENTRES and gaps[farthest] > 0:
        chosen.append(farthest)
        np.minimum(gaps, np.square(columns - columns[:, farthest, None]).sum(axis=0), out=gaps)
        farthest = int(np.argmax(gaps))
    return points[chosen]


def _unit_bends(centres: Floats, spread: float) -> Floats:
    """A basis (m, r) of the admissible bends, each with the same bending energy.

    The energy ``bends @ G @ bends`` is positive only for bends that no plane correlates with.
    """
    planes = np.column_stack([np.ones(len(centres)), (centres - centres.mean(axis=0)) / spread])
    left, sizes, _ = np.linalg.svd(planes, full_matrices=len(centres) > planes.shape[1])
    free = left[:, np.count_nonzero(sizes > 1e-9 * sizes[0]) :]
    energies, modes = np.linalg.eigh(free.T @ _green(centres, centres) @ free / spread**2)
    kept = energies > 1e-9  # centres that nearly coincide leave modes of pure rounding error
    basis: Floats = free @ modes[:, kept] / (np.sqrt(energies[kept]) * spread**2)
    return basis

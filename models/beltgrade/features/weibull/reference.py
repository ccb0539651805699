"""The grain paper's method, written plainly: SciPy filters and a Nelder-Mead fit.

This is what the kernels are tested against, and what the plots draw. It is not for the board.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, special, stats

from beltgrade.arrays import Floats, Pixels
from beltgrade.features.weibull.fit import LAMBDA_RANGE
from beltgrade.features.weibull.kernels import FLOOR
from beltgrade.features.weibull.templates import (
    BASES,
    Template,
    derivative_kernels,
    steering_weights,
)


class Parameters(NamedTuple):
    mu: float
    beta: float
    lam: float

    @property
    def gennorm(self) -> tuple[float, float, float]:
        """The same distribution as (shape, loc, scale) of scipy.stats.gennorm."""
        return self.lam, self.mu, self.beta * self.lam ** (1 / self.lam)


class Goodness(NamedTuple):
    chi_square: float
    kld: float


class Comparison(NamedTuple):
    """A histogram of responses, and the share of each bin under each fitted model."""

    edges: Floats
    observed: Floats
    weibull: Floats
    gaussian: Floats

    def goodness(self, expected: Floats) -> Goodness:
        """The paper's equations 2 and 3, over the bins that hold responses. Lower is better."""
        filled = self.observed > 0
        observed, expected = self.observed[filled], np.maximum(expected[filled], 1e-12)
        expected = expected / expected.sum()
        chi_square = np.sum((observed - expected) ** 2 / expected)
        return Goodness(float(chi_square), float(special.rel_entr(expected, observed).sum()))


def response(grey: Pixels, template: Template, scale_px: float, angle_rad: float) -> Floats:
    """Convolve with one turned template. The image is mirrored at its edges."""
    taps, image = derivative_kernels(scale_px), grey.astype(np.float64)
    weights = steering_weights(template, scale_px, np.array([angle_rad]))[0]
    total = np.zeros(image.shape)
    for weight, (x_order, y_order) in zip(weights, BASES, strict=True):
        if weight:
            along_x = ndimage.convolve1d(image, taps[x_order], axis=1)
            total += weight * ndimage.convolve1d(along_x, taps[y_order], axis=0)
    return total


def log_likelihood(values: Floats, parameters: Parameters) -> float:
    """The mean over the values, with |x - mu| floored as in the kernels."""
    mu, beta, lam = parameters
    log_c = math.log(lam / (2 * beta)) - math.log(lam) / lam - math.lgamma(1 / lam)
    return log_c - float(np.mean((np.maximum(np.abs(values - mu), FLOOR) / beta) ** lam)) / lam


def fit(values: Floats, mu: float | None = None) -> Parameters:
    """Maximum likelihood by Nelder-Mead: over all three parameters, or two if `mu` is given."""
    start_mu = float(np.median(values)) if mu is None else mu
    unit = float(np.maximum(np.abs(values - start_mu), FLOOR).mean())
    least, most = LAMBDA_RANGE

    def parameters(point: Floats) -> Parameters:
        location = start_mu + unit * point[2] if mu is None else mu
        # A smooth map into lambda's range, because a simplex collapses against a hard bound.
        lam = least * (most / least) ** float(special.expit(point[1]))
        return Parameters(float(location), unit * math.exp(point[0]), lam)

    free = 3 if mu is None else 2
    best = optimize.minimize(
        lambda point: -log_likelihood(values, parameters(point)),
        np.zeros(free),
        method="Nelder-Mead",
        options={
            "initial_simplex": -0.3 * np.eye(free + 1, free, -1),
            "xatol": 1e-3,
            "fatol": 1e-7,
        },
    )
    return parameters(best.x)


def compare_with_gaussian(values: Floats, parameters: Parameters, bins: int = 101) -> Comparison:
    """Bin the middle 99.8% of the responses, and both models over the same range."""
    reach = max(float(np.quantile(np.abs(values - parameters.mu), 0.998)), FLOOR)
    edges = parameters.mu + np.linspace(-reach, reach, bins + 1)
    counts = np.histogram(values, edges)[0]
    weibull = np.diff(stats.gennorm.cdf(edges, *parameters.gennorm))
    gaussian = np.diff(stats.norm.cdf(edges, values.mean(), max(float(values.std()), FLOOR)))
    return Comparison(edges, *(shares / shares.sum() for shares in (counts, weibull, gaussian)))

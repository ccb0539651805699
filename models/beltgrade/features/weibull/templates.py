"""Jacob and Unser's steerable templates T1-T6, as sums of 14 separable Gaussian derivatives.

A scale is the Gaussian's standard deviation in pixels. The published coefficients assume
G = exp(-r^2 / sigma^2), so sigma is sqrt(2) times the scale; every template then has unit energy.
"""

import math
from typing import Literal, TypeAlias, get_args

import numpy as np

from beltgrade.arrays import Floats

Template: TypeAlias = Literal["T1", "T2", "T3", "T4", "T5", "T6"]
TEMPLATES: tuple[Template, ...] = get_args(Template)
ODD_TEMPLATES = ("T1", "T2", "T3")  # these change sign after half a turn

MAX_ORDER = 4
# Each basis image is one derivative: (order in x, order in y).
BASES = tuple((i, order - i) for order in range(1, MAX_ORDER + 1) for i in range(order + 1))
WEDGE_ANGLE_RAD = math.pi / 2


def coefficients(template: Template, scale_px: float) -> dict[tuple[int, int], float]:
    """The unrotated template. A term of order m carries sigma^(m - 1)."""
    wedge = -math.sqrt(2 / (2 + math.pi + 2 * math.cos(WEDGE_ANGLE_RAD)))
    opening = wedge * math.cos(WEDGE_ANGLE_RAD / 2) / math.sqrt(math.pi)
    ridge = -math.sqrt(3 / (4 * math.pi))
    terms = {
        "T1": {(0, 1): -math.sqrt(2 / math.pi)},
        "T2": {(0, 1): -0.966, (2, 1): -0.256},
        "T3": {(0, 1): -1.0655, (2, 1): -0.2, (0, 3): -0.042},
        "T4": {(0, 2): ridge, (2, 0): -ridge / 3},
        "T5": {(0, 2): -0.204, (2, 0): 0.059, (0, 4): 0.063, (2, 2): -0.194, (4, 0): 0.024},
        "T6": {(1, 0): wedge, (2, 0): opening, (0, 2): -opening},
    }[template]
    sigma = math.sqrt(2) * scale_px
    return {basis: value * sigma ** (sum(basis) - 1) for basis, value in terms.items()}


def period_rad(template: Template) -> float:
    """The turn after which |response| repeats. T6 mixes odd and even orders."""
    return 2 * math.pi if template == "T6" else math.pi


def steering_weights(template: Template, scale_px: float, angles_rad: Floats) -> Floats:
    """Weights (angles, 14) on BASES: each term expanded as (c dx + s dy)^i (-s dx + c dy)^k."""
    weights = np.zeros((len(angles_rad), len(BASES)))
    cos, sin = np.cos(angles_rad), np.sin(angles_rad)
    for (i, k), coefficient in coefficients(template, scale_px).items():
        for a in range(i + 1):
            for b in range(k + 1):
                ways = math.comb(i, a) * math.comb(k, b)
                turn = cos**a * sin ** (i - a) * (-sin) ** b * cos ** (k - b)
                weights[:, BASES.index((a + b, i + k - a - b))] += coefficient * ways * turn
    return weights


def derivative_kernels(scale_px: float) -> Floats:
    """Convolution kernels (5, taps) for derivative orders 0 to 4, reaching at least four scales."""
    radius = 2 * math.ceil(2 * scale_px)
    sigma = math.sqrt(2) * scale_px
    u = np.arange(-radius, radius + 1) / sigma
    gaussian = np.exp(-(u**2))
    hermite = [u**0, 2 * u, 4 * u**2 - 2, 8 * u**3 - 12 * u, 16 * u**4 - 48 * u**2 + 12]
    kernels = np.array([h * gaussian * (-1 / sigma) ** n for n, h in enumerate(hermite)])
    # Sampling leaves even derivatives with a sum, through which plain brightness would leak.
    kernels[1:] -= np.outer(kernels[1:].sum(axis=1), gaussian / gaussian.sum())
    return kernels

"""A fitted multivariate adaptive regression spline: a weighted sum of products of hinges."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from beltgrade.arrays import Floats, Integers


class Shape(IntEnum):
    """What a factor makes of its variable x and its knot t."""

    ONE = 0  # pads a term that has fewer factors than the degree
    RISING = 1  # max(x - t, 0)
    FALLING = 2  # max(t - x, 0)
    LINEAR = 3  # x - t


@dataclass(frozen=True, eq=False)
class Mars:
    """Term 0 is the constant."""

    variables: Integers  # (terms, degree)
    shapes: Integers  # (terms, degree), of Shape
    knots: Floats  # (terms, degree)
    coefficients: Floats  # (terms, c)

    @cached_property
    def ramps(self) -> tuple[Floats, Floats]:
        """Signs and floors that write every factor as ``max(sign * (x - knot), floor)``."""
        signs = np.array([0.0, 1.0, -1.0, 1.0])[self.shapes]
        floors = np.array([1.0, 0.0, 0.0, -np.inf])[self.shapes]
        return signs, floors

    def basis(self, points: Floats) -> Floats:
        """The value of every term (n, terms) at points (n, k)."""
        signs, floors = self.ramps
        factors = np.maximum(signs * (points[:, self.variables] - self.knots), floors)
        values: Floats = factors.prod(axis=2)
        return values

    def predict(self, points: Floats) -> Floats:
        """Map points (n, k) to (n, c)."""
        return self.basis(points) @ self.coefficients

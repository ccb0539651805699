"""Telling vectors like the training frames from those that are like nothing seen before."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveFloat, model_validator

from beltgrade.arrays import Flags, Floats, Integers
from beltgrade.learners.projection import class_means, spreads

_MAX_COLUMNS = 256  # an even sample of a longer vector says as much
# Multiples of the distance that nine in ten training frames stay within.
_MARGIN = 2.5


class Familiarity(BaseModel):
    """The root mean square distance to the nearest class, in units of each feature's spread."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    columns: list[NonNegativeInt]
    centres: list[list[float]]
    spreads: list[PositiveFloat]
    limit: PositiveFloat

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        lengths = {len(self.spreads), *map(len, self.centres)}
        if not self.columns or not self.centres or lengths != {len(self.columns)}:
            raise ValueError("columns, centres and spreads differ in length")
        return self

    @classmethod
    def fit(cls, vectors: Floats, classes: Integers) -> Self:
        length = vectors.shape[1]
        columns = np.linspace(0, length - 1, min(length, _MAX_COLUMNS)).astype(int)
        values = vectors[:, columns].astype(np.float64)
        _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
        centres = class_means(values, classes)
        # As seen from the centre of the other rows, which is how a new frame is seen.
        offsets = (values - centres[classes]) * (counts / np.maximum(counts - 1, 1))[classes, None]
        spread = spreads(offsets)
        usual = np.quantile(np.sqrt(np.square(offsets / spread).mean(axis=1)), 0.9)
        # A handful of frames shows only part of the normal range.
        limit = _MARGIN * max(usual, 1) * (1 + 2 / max(len(values) - len(centres), 1))
        return cls(
            columns=columns.tolist(), centres=centres.tolist(), spreads=spread.tolist(), limit=limit
        )

    @cached_property
    def knows(self) -> Callable[[Floats], Flags]:
        """Which vectors (n, d) are familiar. Cached as bare arrays, they would break `==`."""
        scale = 1 / (np.array(self.spreads) * self.limit * np.sqrt(len(self.columns)))
        return partial(_within_one, np.array(self.columns), scale, np.array(self.centres) * scale)


def _within_one(columns: Integers, scale: Floats, centres: Floats, vectors: Floats) -> Flags:
    offsets = (vectors[:, columns] * scale)[:, None] - centres
    known: Flags = np.square(offsets).sum(axis=2).min(axis=1) <= 1
    return known

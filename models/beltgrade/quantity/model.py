"""A learned quantity, as a model's header holds it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, model_validator

from beltgrade.arrays import Floats
from beltgrade.model.verdict import Inspection
from beltgrade.quantity.names import MAX_NAME_LENGTH, interval_names
from beltgrade.quantity.precision import Precision

# An estimate is unfamiliar once it is outside the learned range by this share of that range, and
# by so many of its own margins more, so that no frame from inside the range strays there.
_REACH, _MARGINS = 0.25, 2.2


class Curve(BaseModel):
    """Straight between its points. Beyond them it goes on with the slope from first to last."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    indices: Annotated[list[float], Field(min_length=2)]
    values: list[float]

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if len(self.values) != len(self.indices) or any(a >= b for a, b in pairwise(self.indices)):
            raise ValueError("the quantity's curve needs a value for each of its rising indices")
        return self

    def __call__(self, indices: Floats) -> Floats:
        first, last = self.indices[0], self.indices[-1]
        slope = (self.values[-1] - self.values[0]) / (last - first)
        beyond = indices - np.minimum(np.maximum(indices, first), last)
        return np.asarray(np.interp(indices, self.indices, self.values) + slope * beyond)


class Quantity(BaseModel):
    """The estimate is ``curve(vector @ weights)``."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: Annotated[str, Field(pattern=r"^\w+$", max_length=MAX_NAME_LENGTH)]
    weights: list[float]
    curve: Curve
    precision: Precision
    # The least and the greatest estimate of labelled frames that the lab did not measure.
    also_seen: tuple[float, ...] = ()
    bags: NonNegativeInt
    frames: NonNegativeInt
    unlabelled: NonNegativeInt = 0  # frames that refined the model of the noise
    # Mean absolute errors on bags that were held out: of its estimate, and of the others' mean.
    error: NonNegativeFloat
    guess_error: NonNegativeFloat

    @property
    def names(self) -> tuple[str, str, str]:
        return interval_names(self.name)

    @property
    def is_informative(self) -> bool:
        return self.error < 0.75 * self.guess_error

    @cached_property
    def estimate(self) -> Callable[[Floats], Floats]:
        """For vectors (n, d). Cached as a bare array, the weights would break `==`."""
        return partial(self._estimate, np.array(self.weights))

    def _estimate(self, weights: Floats, vectors: Floats) -> Floats:
        return self.curve(vectors @ weights)

    @cached_property
    def familiar_range(self) -> tuple[float, float]:
        known = self.precision
        reach = _REACH * (known.highest - known.lowest)
        return (
            min((known.lowest, *self.also_seen)) - reach - _MARGINS * known.margin(known.lowest),
            max((known.highest, *self.also_seen)) + reach + _MARGINS * known.margin(known.highest),
        )

    @cached_property
    def _digits(self) -> int:
        """Decimals that keep a ten-thousandth of the range."""
        return 4 - int(np.floor(np.log10(self.precision.highest - self.precision.lowest)))

    def added_to(self, seen: Sequence[Inspection], vectors: Floats) -> list[Inspection]:
        low, high = self.familiar_range
        return [
            one.changed(
                unfamiliar=one.unfamiliar or not low <= estimate <= high,
                measurements=self.measurements(estimate),
            )
            for one, estimate in zip(seen, self.estimate(vectors).tolist(), strict=True)
        ]

    def measurements(self, estimate: float, frames: int = 1) -> dict[str, float]:
        """As a verdict has them, for the mean of so many estimates."""
        values = (estimate, *self.precision.interval(estimate, frames))
        return {n: round(value, self._digits) for n, value in zip(self.names, values, strict=True)}

"""Undoing a modest change of light in a vector, so that the lamp does not change the grade."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from beltgrade.arrays import Flags, Floats


class Lighting(BaseModel):
    """`vector @ meter` reads the light. Within `usual`, a vector is left as it is.

    Outside it, `readers @ vector - origins` says how much of each of `shifts` to take away.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    meter: list[float]
    usual: tuple[float, float]
    trusted: tuple[float, float]  # outside this, a frame is unfamiliar
    shifts: Annotated[list[list[float]], Field(min_length=1)]  # ways that light moves a vector
    readers: list[list[float]]
    origins: list[float]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        counts = {len(self.shifts), len(self.readers), len(self.origins)}
        if len(counts) > 1 or {*map(len, self.shifts + self.readers)} != {len(self.meter)}:
            raise ValueError("the lighting's rows differ in length")
        return self

    @cached_property
    def restore(self) -> Callable[[Floats], tuple[Floats, Flags]]:
        """Vectors (n, d) as under the training light, and whether theirs was near enough to it."""
        return partial(self._restore, *map(np.array, (self.meter, self.readers, self.shifts)))

    def _restore(
        self, meter: Floats, readers: Floats, shifts: Floats, vectors: Floats
    ) -> tuple[Floats, Flags]:
        light = vectors @ meter
        usual = (self.usual[0] <= light) & (light <= self.usual[1])
        if usual.all():
            return vectors, usual
        amounts = (vectors @ readers.T - self.origins) * ~usual[:, None]
        return vectors - amounts @ shifts, (self.trusted[0] <= light) & (light <= self.trusted[1])

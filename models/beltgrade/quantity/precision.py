"""How far a quantity's estimate may be from the lab's result. Needs no NumPy."""

import math
from typing import Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, model_validator

COVERAGE = 0.9
_DOUBT_BEYOND = 0.25  # of how far an estimate lies outside the range that was learned


class Precision(BaseModel):
    """Margins are half the width of a 90% interval."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    lowest: float  # of the lab's results in training
    highest: float
    # One frame holds only a little product, and this part of its error averages out over many.
    frame_margins: tuple[NonNegativeFloat, NonNegativeFloat]  # at `lowest` and at `highest`
    bag_margin: NonNegativeFloat  # the errors of the model and of the lab, which do not

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if not -1e15 < self.lowest < self.highest < 1e15:
            raise ValueError("the quantity's range is empty or absurd")
        return self

    def margin(self, estimate: float, frames: float = 1) -> float:
        nearest = min(max(estimate, self.lowest), self.highest)
        share = (nearest - self.lowest) / (self.highest - self.lowest)
        first, last = self.frame_margins
        scatter = math.hypot(first * math.sqrt(1 - share), last * math.sqrt(share))
        beyond = _DOUBT_BEYOND * (estimate - nearest)
        return math.hypot(scatter / math.sqrt(max(frames, 1)), self.bag_margin, beyond)

    def interval(self, estimate: float, frames: float = 1) -> tuple[float, float]:
        """What the lab would find in product whose `frames` estimates have this mean."""
        margin = self.margin(estimate, frames)
        return estimate - margin, estimate + margin

    def clip(self, value: float) -> float:
        """For showing a mean. One frame's estimate stays negative, or means would read high."""
        return max(value, 0.0) if self.lowest >= 0 else value

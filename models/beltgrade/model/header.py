"""What a model file says of its model, apart from the classifier's arrays."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from beltgrade.features.parts.bare_belt import BareBelt
from beltgrade.features.spec import FeatureSpec
from beltgrade.learners.calibration import Calibration
from beltgrade.learners.familiarity import Familiarity
from beltgrade.learners.lighting import Lighting
from beltgrade.model.geometry import Geometry
from beltgrade.model.limits import Limit
from beltgrade.quantity.model import Quantity
from beltgrade.spots.search import SpotSearch


class Scores(BaseModel):
    """How the training method did on labelled frames that it had not seen."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    confusion: list[list[NonNegativeInt]]  # rows are the truth
    unlabelled: NonNegativeInt = 0
    pseudo_labelled: NonNegativeInt = 0
    note: str = ""  # what the unlabelled frames added
    # A bounded sample of the held-out frames, from which any sensitivity's cost can be read.
    truth: list[NonNegativeInt]
    probabilities: list[list[float]]

    @property
    def labelled(self) -> int:
        return sum(map(sum, self.confusion))

    @property
    def balanced_error(self) -> float:
        """The mean over classes of the share graded wrongly."""
        return 1 - float(np.mean([r[k] / max(sum(r), 1) for k, r in enumerate(self.confusion)]))


class Header(BaseModel):
    """All of a model but its classifier."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    spec: FeatureSpec
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    reject_classes: tuple[str, ...]
    sensitivity: Annotated[float, Field(ge=0, le=1)] = 0.5
    calibration: Calibration
    geometry: Geometry
    scores: Scores
    familiarity: Familiarity
    # Format 1 has none of these.
    origin_format: int = 2  # that of the file in which it was first saved
    lighting: Lighting | None = None
    bare_belt: BareBelt | None = None  # for parts
    spots: SpotSearch | None = None
    limits: tuple[Limit, ...] = ()
    quantity: Quantity | None = None

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        count, scores = len(self.classes), self.scores
        if (
            len(set(self.classes)) != count
            or not set(self.reject_classes) <= set(self.classes)
            or {len(scores.confusion), *map(len, scores.confusion + scores.probabilities)}
            != {count}
            or len(scores.truth) != len(scores.probabilities)
            or max(scores.truth, default=count) >= count
            or max(self.familiarity.columns) >= self.spec.length
            or ((blur := self.familiarity.blur) and len(blur.shift) != self.spec.length)
            or (
                (undone := self.familiarity.compression)
                and set(map(len, undone.shifts)) != {self.spec.length}
            )
            or (self.lighting and len(self.lighting.meter) != self.spec.length)
            or (self.quantity and len(self.quantity.weights) != self.spec.length)
        ):
            raise ValueError("its classes, scores and features do not agree")
        return self

    @model_validator(mode="after")
    def _check_spots(self) -> Self:
        spots, spec = self.spots, self.spec
        if spots and (
            spots.detector.cells.colour > spec.needs_colour
            or (spots.good_parts is None) != (spec.part is None)
            or (spots.good_parts and not spots.good_parts.reads(spec.length))
            or not set(spots.left_to_spots) <= set(spots.reject_anomalies) <= set(self.classes)
        ):
            raise ValueError("its search for spots does not fit its features and classes")
        return self

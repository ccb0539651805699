"""A model's search for spots: its detectors, and what they did with the labelled rejects."""

import math
from typing import Annotated, Literal

from pydantic import Field

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.features.extractor import Measured
from beltgrade.features.pyramid import Pyramid
from beltgrade.model.decision import spreads_lowered
from beltgrade.spots.detector import Findings, SpotDetector
from beltgrade.spots.parts import LEAST_SEARCHED_PX, GoodParts, crop_part
from beltgrade.spots.stored import Stored

FEWEST_GOOD = 5  # images, or objects, to learn from

# Parts have marks of their own, so a spot below its threshold says little about its part.
_PASSING_SPOT_POWER = 4
_MOSTLY = 0.2  # spots that eject more of a class than this cannot tell its good product


class SpotSearch(Stored):
    version: Literal[1] = 1  # of the cells and their context, to which the weights are tied
    detector: SpotDetector
    good_parts: GoodParts | None = None  # for parts
    good_images: Annotated[int, Field(ge=1)]
    # For each class that was a reject in training, the anomalies of some held-out images.
    reject_anomalies: dict[str, Annotated[list[float], Field(min_length=1)]] = Field(default={})
    # Reject classes that the class grader tells too poorly to eject by itself.
    left_to_spots: tuple[str, ...] = ()

    @property
    def spread(self) -> float:
        """How much the log of the anomaly varies in good product."""
        return (self.good_parts or self.detector).threshold.spread

    @property
    def anomalous_classes(self) -> tuple[str, ...]:
        """Those whose ordinary product is often taken for a spot."""
        often = (name for name in self.reject_anomalies if self.missed(name, 1) < 1 - _MOSTLY)
        return tuple(sorted({*often, *self.left_to_spots}))

    def missed(self, name: str, gain: float) -> float:
        """The share of a class that passes when anomalies are multiplied by `gain`."""
        anomalies = self.reject_anomalies.get(name, [0])
        return sum(anomaly * gain <= 1 for anomaly in anomalies) / len(anomalies)

    def expected_loss(self, sensitivity: float) -> float:
        """The share of good frames or parts that would be ejected."""
        lowered, spots = spreads_lowered(sensitivity), self.detector.threshold
        if self.good_parts is None:
            return spots.loss(lowered)
        spots_loss = spots.loss(min(lowered, lowered / _PASSING_SPOT_POWER))
        return 1 - (1 - self.good_parts.threshold.loss(lowered)) * (1 - spots_loss)

    def find_on_part(self, frame: Pixels, box_px: Integers, area_px: float) -> Findings | None:
        """None if the object is too small to search."""
        if area_px < LEAST_SEARCHED_PX:
            return None
        pixels, origin_px = crop_part(frame, box_px)
        return self.detector.find(Pyramid(pixels), origin_px)

    def object_anomalies(self, frame: Pixels, found: Measured, vectors: Floats) -> list[float]:
        """`vectors` are those of `found`, as they would be under the light of training."""
        assert self.good_parts  # the header sees to it
        spots, areas_px = [0.0] * len(vectors), found.sizes_px[:, 2]
        for row in (areas_px >= LEAST_SEARCHED_PX).nonzero()[0]:
            search = self.find_on_part(frame, found.boxes_px[row], areas_px[row])
            spots[row] = search.anomaly if search else 0.0
        wholes = self.good_parts.anomalies(vectors).tolist()
        return list(map(self.part_anomaly, spots, wholes, found.cut_off.tolist()))

    def part_anomaly(self, spot_anomaly: float, whole_anomaly: float, cut_off: bool) -> float:
        """Of the whole part or of its strangest spot, whichever is greater."""
        # On the whole part's scale, so that the sensitivity moves both thresholds alike.
        power = min(self.spread / self.detector.threshold.spread, 8)
        spot: float = spot_anomaly ** (power * (_PASSING_SPOT_POWER if spot_anomaly < 1 else 1))
        if cut_off:  # its shape is strange, but it may well be good: as strange as one in five
            whole_anomaly = min(whole_anomaly, math.exp(-self.spread))
        return max(spot, whole_anomaly)

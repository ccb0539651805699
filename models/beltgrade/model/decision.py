"""Deciding what to eject, from an inspection and a recipe's settings. No pixels are involved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import mul

from beltgrade.model.limits import COUNT, Limit
from beltgrade.model.verdict import Inspection, Verdict

SUSPECT_ANOMALY = 0.5  # a verdict lists the places above it, so near misses show too


def spreads_lowered(sensitivity: float) -> float:
    """How far the threshold of spots falls, in spreads of good product: 1 at 0.9, -1 at 0.1."""
    share = min(max(sensitivity, 1e-6), 1 - 1e-6)
    return math.log(share / (1 - share), 9)


@dataclass(frozen=True)
class EjectionRules:
    classes: tuple[str, ...]
    reject_classes: tuple[str, ...]
    sensitivity: float
    limits: tuple[Limit, ...] = ()
    odds_powers: tuple[float, float] = (1.0, 1.0)  # as `sensitivity.odds_powers` gives them
    # These are as in `SpotSearch`.
    anomaly_spread: float = 1.0
    anomalous_classes: tuple[str, ...] = ()
    left_to_spots: tuple[str, ...] = ()

    @cached_property
    def anomaly_gain(self) -> float:
        return math.exp(min(self.anomaly_spread * spreads_lowered(self.sensitivity), 20))

    def ejects_class(self, label: str) -> bool:
        return label in self.reject_classes and label not in self.left_to_spots

    def ejects_spots_in(self, label: str) -> bool:
        """A class that was a reject in training, and is now let pass, must not go as spots."""
        return label in self.reject_classes or label not in self.anomalous_classes

    @cached_property
    def _weights(self) -> list[float]:
        """With a power of 1, at 0.9 a reject wins with a ninth of the best pass's probability."""
        power = self.odds_powers[1 if self.sensitivity > 0.5 else 0]
        # Never quite zero, so that the order within rejects, or within passes, still counts.
        reject, other = (s**power + 1e-200 for s in (self.sensitivity, 1 - self.sensitivity))
        return [reject if name in self.reject_classes else other for name in self.classes]

    def choose(self, probabilities: Sequence[float]) -> int:
        """The number of the class that wins."""
        weighted = list(map(mul, probabilities, self._weights))
        return weighted.index(max(weighted))


def decide(inspection: Inspection, rules: EjectionRules) -> Verdict:
    label: str = inspection.judgement
    score, anomaly, reason = 1.0, None, None
    if inspection.judgement == "graded":
        choice = rules.choose(inspection.probabilities)
        label, score = rules.classes[choice], inspection.probabilities[choice]
        if inspection.anomaly is not None and rules.ejects_spots_in(label):
            anomaly = inspection.anomaly * rules.anomaly_gain
        if rules.ejects_class(label):
            reason = "class"
        elif anomaly is not None and anomaly > 1:
            reason = "anomaly"
    # Its class is only a guess, so no sensitivity lets it pass.
    if inspection.unfamiliar or (inspection.spots_unfamiliar and reason is None):
        reason = "unfamiliar"
    gain = 0 if anomaly is None else rules.anomaly_gain
    regions = tuple(
        decide(region, rules)
        for region in inspection.regions
        if inspection.per_object
        or region.anomaly is None
        or region.anomaly * gain > SUSPECT_ANOMALY
    )
    if inspection.per_object and regions:
        # A board ejects objects and not frames, so a wrong count has to condemn each of them.
        on_count = (limit for limit in rules.limits if limit.measurement == COUNT)
        if any(limit.ejects(inspection.measurements, inspection.cut_off) for limit in on_count):
            regions = tuple(
                one if one.reject else one.changed(reject=True, reason="limit") for one in regions
            )
        anomaly = max((r.anomaly for r in regions if r.anomaly is not None), default=None)
        # One bad object condemns the tile. One that is only partly seen does not name it.
        worst = min(regions, key=lambda region: (not region.reject, region.cut_off))
        reason = worst.reason
        if reason == "class" and not worst.cut_off:
            label, score = worst.label, worst.score
    if any(limit.ejects(inspection.measurements, inspection.cut_off) for limit in rules.limits):
        # A clump's size is no object's, and an unfamiliar tile's quantity is only a guess.
        is_tile = inspection.box is None and not inspection.per_object
        reason = (
            "unfamiliar" if inspection.clump or (is_tile and inspection.unfamiliar) else "limit"
        )
    if inspection.crowded:
        reason = "crowded"
    decided = {"label": label, "score": score, "reject": reason is not None, "reason": reason}
    return Verdict.from_fields(
        vars(inspection) | decided | {"anomaly": anomaly, "regions": regions}
    )

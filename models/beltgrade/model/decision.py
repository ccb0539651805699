"""Deciding what to eject, from an inspection and a recipe's settings. No pixels are involved."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import mul

from beltgrade.model.verdict import Inspection, Verdict


@dataclass(frozen=True)
class EjectionRules:
    classes: tuple[str, ...]
    reject_classes: tuple[str, ...]
    sensitivity: float

    @cached_property
    def _weights(self) -> list[float]:
        """At a sensitivity of 0.9, a reject wins with a ninth of the best pass's probability."""
        # Never quite zero, so that the order within rejects, or within passes, still counts.
        reject, other = self.sensitivity + 1e-200, 1 - self.sensitivity + 1e-200
        return [reject if name in self.reject_classes else other for name in self.classes]

    def choose(self, probabilities: Sequence[float]) -> int:
        """The number of the class that wins."""
        weighted = list(map(mul, probabilities, self._weights))
        return weighted.index(max(weighted))


def decide(inspection: Inspection, rules: EjectionRules) -> Verdict:
    seen = vars(inspection).copy()
    seen["regions"] = tuple(decide(region, rules) for region in inspection.regions)
    label: str = inspection.judgement
    score, reason = 1.0, None
    if inspection.judgement == "graded":
        choice = rules.choose(inspection.probabilities)
        label, score = rules.classes[choice], inspection.probabilities[choice]
        reason = "class" if label in rules.reject_classes else None
    if inspection.unfamiliar:  # its class is only a guess, so no sensitivity lets it pass
        reason = "unfamiliar"
    return Verdict(**seen, label=label, score=score, reject=reason is not None, reason=reason)

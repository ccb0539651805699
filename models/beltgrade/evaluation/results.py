"""The confusion matrices of an evaluation, and the figures that follow from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.evaluation.intervals import Estimate, error_estimate, gain_estimate
from beltgrade.evaluation.protocol import LABELS_ONLY, Protocol, Trial

JSON_VERSION = 1


class TrialScores(NamedTuple):
    """One trial on one variety, over all the repeats."""

    # (repeats, true class, predicted class). An extra last column counts 'no part found'.
    confusions: Integers
    labelled: float  # images, on average
    groups_tested: int  # in any repeat

    @property
    def tested(self) -> Floats:
        return np.asarray(self.confusions.sum(axis=(1, 2)), float)

    @property
    def errors(self) -> Floats:
        return np.asarray(1 - np.trace(self.confusions, axis1=1, axis2=2) / self.tested)

    @property
    def balanced_errors(self) -> Floats:
        right = np.diagonal(self.confusions, axis1=1, axis2=2)
        return np.asarray(1 - (right / self.confusions.sum(axis=2)).mean(axis=1))


class Variety(NamedTuple):
    name: str
    classes: tuple[str, ...]
    images: int
    groups: int
    outcomes: dict[Trial, TrialScores]
    own_split: bool = False  # whether the data set said which images to test on


@dataclass(frozen=True)
class Evaluation:
    protocol: Protocol
    varieties: Sequence[Variety]

    def of(self, *varieties: Variety) -> "Evaluation":
        """The same evaluation, narrowed. For one variety, either average is its CE."""
        return Evaluation(self.protocol, varieties)

    def ace_over_varieties(self, trial: Trial) -> Estimate:
        errors = np.array([outcome.errors for outcome in self._outcomes(trial)])
        return self._average(trial, errors, np.ones_like(errors))

    def ace_over_samples(self, trial: Trial) -> Estimate:
        outcomes = self._outcomes(trial)
        errors = np.array([outcome.errors for outcome in outcomes])
        return self._average(trial, errors, np.array([outcome.tested for outcome in outcomes]))

    def balanced_error(self, trial: Trial) -> Estimate:
        errors = np.array([outcome.balanced_errors for outcome in self._outcomes(trial)])
        return self._average(trial, errors, np.ones_like(errors))

    def gain(self, trial: Trial) -> Estimate | None:
        """How much lower the ACE over varieties is than with labels only, split by split."""
        alone = Trial(trial.features, LABELS_ONLY, trial.label_rate)
        if trial == alone or alone not in self.protocol.trials:
            return None
        pairs = zip(self._outcomes(alone), self._outcomes(trial), strict=True)
        gains = np.array([before.errors - after.errors for before, after in pairs])
        return self._average(trial, gains, np.ones_like(gains), gain_estimate)

    def as_json(self) -> dict[str, Any]:
        return {
            "version": JSON_VERSION,
            "repeats": self.protocol.repeats,
            "seed": self.protocol.seed,
            "test_on_pool": self.protocol.test_on_pool,
            "varieties": [
                {"name": v.name, "classes": v.classes, "images": v.images, "groups": v.groups}
                for v in self.varieties
            ],
            "trials": [self._trial_json(trial) for trial in self.protocol.trials],
        }

    def _trial_json(self, trial: Trial) -> dict[str, Any]:
        gain = self.gain(trial)
        return {
            **trial._asdict(),
            "ace_over_varieties": self.ace_over_varieties(trial)._asdict(),
            "ace_over_samples": self.ace_over_samples(trial)._asdict(),
            "balanced_error": self.balanced_error(trial)._asdict(),
            "gain": gain._asdict() if gain else None,
            "varieties": [
                {
                    "name": variety.name,
                    "labelled": outcome.labelled,
                    "ce": self.of(variety).ace_over_varieties(trial)._asdict(),
                    "ce_by_repeat": outcome.errors.tolist(),
                    "confusion": outcome.confusions.sum(axis=0)[:, :-1].tolist(),
                    "no_part": outcome.confusions.sum(axis=0)[:, -1].tolist(),
                }
                for variety, outcome in zip(self.varieties, self._outcomes(trial), strict=True)
            ],
        }

    def _outcomes(self, trial: Trial) -> list[TrialScores]:
        return [variety.outcomes[trial] for variety in self.varieties]

    def _test_share(self, trial: Trial) -> float:
        tested = sum(outcome.tested.mean() for outcome in self._outcomes(trial))
        return float(tested / sum(variety.images for variety in self.varieties))

    def _average(
        self,
        trial: Trial,
        errors: Floats,
        weights: Floats,
        estimate: Callable[[Floats, float, float], Estimate] = error_estimate,
    ) -> Estimate:
        """Both arrays are (varieties, repeats)."""
        weights = weights / weights.sum(axis=0)
        groups = np.array([outcome.groups_tested for outcome in self._outcomes(trial)])
        # A small variety with a full share of the weight leaves fewer groups' worth of evidence.
        effective_groups = 1 / float((weights.mean(axis=1) ** 2 / groups).sum())
        averages = (errors * weights).sum(axis=0)
        return estimate(averages, self._test_share(trial), effective_groups)

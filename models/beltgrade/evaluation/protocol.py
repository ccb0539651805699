"""What to measure: the trials, and how the images are split for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from beltgrade.features.weibull.templates import TEMPLATES

ALL_TEMPLATES = "+".join(TEMPLATES)

COSC, LABELS_ONLY, PRINTED = "cosc", "labels-only", "printed"


class Trial(NamedTuple):
    features: str
    learner: str
    label_rate: float
    pool_size: int | None = None  # COSC-Boosting's M'; None is its default

    @property
    def method(self) -> str:
        features = "T1-T6" if self.features == ALL_TEMPLATES else self.features
        pool = f" M'={self.pool_size}" if self.pool_size else ""
        return f"{features} / {self.learner}{pool}"


@dataclass(frozen=True)
class Protocol:
    trials: tuple[Trial, ...]
    repeats: int
    test_on_pool: bool = False
    seed: int = 0


def cross(
    features: Iterable[str],
    learners: Iterable[str],
    label_rates: Iterable[float],
    pool_sizes: Iterable[int | None] = (None,),
) -> tuple[Trial, ...]:
    """Every combination, once. Only COSC-Boosting has an M'."""
    trials = (
        Trial(feature, learner, rate, size if learner in (COSC, PRINTED) else None)
        for feature, learner, size, rate in product(features, learners, pool_sizes, label_rates)
    )
    return tuple(dict.fromkeys(trials))


# The experiments of Liu et al. (Sensors 2016, 16, 998), in the order of their tables 2 to 5.
PAPER_RATE, PAPER_POOL_SIZE, PAPER_REPEATS = 0.45, 100, 100
_PAIRS = [*product(TEMPLATES[:3], TEMPLATES[3:]), ("T4", "T6"), ("T5", "T6")]

SINGLE_TEMPLATES = cross(TEMPLATES, [COSC], [PAPER_RATE], [PAPER_POOL_SIZE])
COMBINED_TEMPLATES = cross(
    [*map("+".join, _PAIRS), ALL_TEMPLATES], [COSC], [PAPER_RATE], [PAPER_POOL_SIZE]
)
LABEL_RATES = cross(
    [ALL_TEMPLATES], [COSC, LABELS_ONLY], [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [50, 80, 120]
)
COMPARISONS = cross(
    ["glcm", "glrm", "wavelet", "gabor", "glcm+glrm", ALL_TEMPLATES],
    ["ls-svm", "lvq"],
    [PAPER_RATE],
)
PAPER_TRIALS = (*LABEL_RATES, *SINGLE_TEMPLATES, *COMBINED_TEMPLATES, *COMPARISONS)

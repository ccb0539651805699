"""COSC-Boosting as a scikit-learn semi-supervised classifier."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from beltgrade.arrays import Floats
from beltgrade.learners.cosc import CoscSettings, fit_cosc
from beltgrade.learners.estimators import SplineEnsemble, shows_part


class COSCBoosting(SplineEnsemble):
    """TPS and MARS label the rows whose y is -1 for each other; the result is their average.

    `rule` is "loo", the default, or "printed", the paper's. `pool_size` is the paper's M'.
    After fitting, `pool_use_` says how the unlabelled rows were used, and `transduction_` holds
    the label of every row, with -1 where none was given or accepted.
    """

    def __init__(
        self,
        rule: Literal["loo", "printed"] = "loo",
        pool_size: int | None = None,
        rounds: int = 8,
        random_state: int | None = 0,
    ) -> None:
        self.rule, self.pool_size, self.rounds = rule, pool_size, rounds
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sub_images: Sequence[Floats] | None = None,
        groups: Sequence[str] | None = None,
    ) -> Self:
        """`groups` names, for each row, a lot that cross-validation must not split."""
        if self.rule not in ("loo", "printed"):
            raise ValueError(f"rule must be 'loo' or 'printed', not {self.rule!r}")
        if self.rounds < 1 or (self.pool_size is not None and self.pool_size < 1):
            raise ValueError("rounds and pool_size must be at least 1")
        samples, labels = self._checked_samples(X, y, sub_images)
        if groups is not None and len(groups) != len(labels):
            raise ValueError("groups must hold one name for each row of X, labelled or not")
        # In a list or a column of class names, -1 has become text by now.
        unlabelled = np.asarray((labels == -1) | (labels == "-1"))
        shown = shows_part(samples.vectors)
        known, unknown = np.flatnonzero(shown & ~unlabelled), np.flatnonzero(shown & unlabelled)
        classes = self._number_classes(labels[known])
        seed = check_random_state(self.random_state).randint(2**31)
        fit = fit_cosc(
            samples.take(known),
            classes,
            samples.take(unknown),
            None if groups is None else np.asarray(groups)[known].tolist(),
            CoscSettings(self.rule, self.pool_size, self.rounds, seed),
        )
        self.splines_, self.pool_use_ = fit.splines, str(fit.use)
        self.transduction_ = labels.copy()
        accepted = fit.pool_labels >= 0
        self.transduction_[unknown[accepted]] = self.classes_[fit.pool_labels[accepted]]
        return self

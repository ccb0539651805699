"""TPSRC, MARSC and their ensemble as scikit-learn classifiers.

All three fit their splines on the projection that `beltgrade train` uses, so they take any number
of features. `tps.fit_tps` and `mars_fit.fit_mars` are the learners without it.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.ensemble import fit_ensemble
from beltgrade.learners.space import Samples, fit_space


class SplineClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What the classifiers share. `splines_` is the fitted `Splines`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sub_images: Sequence[Floats] | None = None) -> Self:
        """Every class counts equally, however many rows it has.

        `sub_images` gives, for each row, vectors (k, d) of parts of the same frame. Their scatter
        shows which directions are noise, which matters most when labels are few.
        """
        samples, labels = self._checked_samples(X, y, sub_images)
        classes = self._number_classes(labels)
        space = fit_space(samples, classes)
        self.splines_ = fit_ensemble(space, space(samples.vectors), classes).splines
        return self

    def _checked_samples(
        self, X: ArrayLike, y: ArrayLike, sub_images: Sequence[Floats] | None
    ) -> tuple[Samples, NDArray[Any]]:
        vectors, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        parts = () if sub_images is None else [np.asarray(rows) for rows in sub_images]
        if sub_images is not None and [p.shape[1:] for p in parts] != [v.shape for v in vectors]:
            raise ValueError("sub_images must hold one array (k, n_features) for each row of X")
        return Samples(vectors, parts), labels

    def _number_classes(self, labels: NDArray[Any]) -> Integers:
        check_classification_targets(labels)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds one class; two or more are needed")
        return classes

    def decision_function(self, X: ArrayLike) -> Floats:
        """A score per class, or with two classes the second's lead: the paper's -1 to +1."""
        scores = self._checked_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        winners = self._checked_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])

    def _checked_scores(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self._scores(validate_data(self, X, dtype=np.float64, reset=False))

    @abstractmethod
    def _scores(self, vectors: Floats) -> Floats: ...


class TPSRC(SplineClassifier):
    """The thin-plate spline regression classifier."""

    def _scores(self, vectors: Floats) -> Floats:
        return self.splines_.tps.predict(self.splines_.project(vectors))


class MARSC(SplineClassifier):
    """The multivariate adaptive regression spline classifier."""

    def _scores(self, vectors: Floats) -> Floats:
        return self.splines_.mars.predict(self.splines_.project(vectors))


class SplineEnsemble(SplineClassifier):
    """The average of TPSRC and MARSC: what `beltgrade train` fits when given no unlabelled pool."""

    def _scores(self, vectors: Floats) -> Floats:
        return self.splines_.decide(vectors)

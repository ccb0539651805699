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
from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data

from beltgrade.arrays import Flags, Floats, Integers
from beltgrade.learners.bases import Samples
from beltgrade.learners.ensemble import fit_ensemble
from beltgrade.learners.space import fit_space


def shows_part(vectors: Floats) -> Flags:
    """`FrameFeatures` gives a row of NaN for a frame with no part. Any other NaN is refused."""
    shown = ~np.isnan(vectors).all(axis=1)
    assert_all_finite(vectors[shown], input_name="X")
    return np.asarray(shown)


class SplineClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What the classifiers share. `splines_` is the fitted `Splines`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sub_images: Sequence[Floats] | None = None) -> Self:
        """Every class counts equally, however many rows it has.

        `sub_images` gives, for each row, vectors (k, d) of parts of the same frame. Their scatter
        shows which directions are noise, which matters most when labels are few.
        """
        samples, labels = self._checked_samples(X, y, sub_images)
        shown = np.flatnonzero(shows_part(samples.vectors))
        samples, labels = samples.take(shown), labels[shown]
        classes = self._number_classes(labels)
        space = fit_space(samples, classes)
        self.splines_ = fit_ensemble(space, space(samples.vectors), classes).splines
        return self

    def _checked_samples(
        self, X: ArrayLike, y: ArrayLike, sub_images: Sequence[Floats] | None
    ) -> tuple[Samples, NDArray[Any]]:
        vectors, labels = validate_data(
            self, X, y, dtype=[np.float64, np.float32], ensure_all_finite=False
        )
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
        """A frame that shows no part is "empty", or -1 if the classes are numbers."""
        scores = self._checked_scores(X)
        labels, empty = self.classes_[scores.argmax(axis=1)], np.isnan(scores[:, 0])
        if not empty.any():
            return np.asarray(labels)
        return np.where(empty, np.array("empty" if isinstance(labels[0], str) else -1), labels)

    def _checked_scores(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        vectors = validate_data(self, X, dtype=np.float64, reset=False, ensure_all_finite=False)
        shown = shows_part(vectors)
        return np.where(shown[:, None], self._scores(np.nan_to_num(vectors)), np.nan)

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

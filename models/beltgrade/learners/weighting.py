"""Weighing discriminants by how well their sum does on held-out labels (stacked regression)."""

import numpy as np

from beltgrade.arrays import Flags, Floats, Integers
from beltgrade.learners.projection import balanced_weights, class_contrasts, class_means
from beltgrade.learners.validation import standard_errors_worse

_PRIOR_LABELS = 30  # how many labels it takes to have as much say as the prior weights
_LEAST_SHARE = 0.07  # of the sum; anything smaller is not worth its time at grading
_WELL_PARTED = 0.25  # an unexplained share that normal classes reach at an error of 4%
_CLEANLY_PARTED = 0.07  # and at 0.01%
_CLEARLY = 1.5  # standard errors


class Stack:
    """`contrasts` holds each discriminant's held-out images of the rows: (m, n, classes - 1)."""

    def __init__(self, contrasts: Floats, classes: Integers) -> None:
        self._classes, self._weights = classes, balanced_weights(classes)
        targets = class_contrasts(classes)
        size = np.linalg.norm(targets[0])
        middles = self._weights @ contrasts / len(classes)
        self._contrasts, self._targets = (contrasts - middles[:, None]) / size, targets / size

    def weigh(self, priors: Floats, families: Integers) -> Floats:
        """A weight for each discriminant, which is zero for most.

        The first, being the simplest, stands for its whole family if it parts the classes well,
        and for all if it parts them cleanly, unless those make clearly fewer mistakes. A few labels
        from a few lots flatter a network, which would then spoil what needed no help.
        """
        first, own = np.arange(len(priors)) == 0, families == families[0]
        usable = np.ones(len(priors), bool)
        loss, alone = (
            self.losses(self._solve(first * 1.0, first, 0)).mean(),
            self.mistakes(first * 1.0),
        )

        def suffices(rivals: Flags) -> bool:
            return standard_errors_worse(alone, self.mistakes(self.fit(priors, rivals))) <= _CLEARLY

        if loss < _CLEANLY_PARTED and suffices(usable):
            usable, priors = first, first * 1.0
        elif loss < _WELL_PARTED and suffices(own):
            usable, priors = first | ~own, np.where(own, first, priors)
        return self.fit(priors, usable)

    def fit(self, priors: Floats, usable: Flags, rows: Floats | float = 1.0) -> Floats:
        """Positive weights for the usable ones. `rows` is 0 for a row that is to have no say.

        They are drawn towards the priors, the more so the fewer and the noisier the labels.
        """
        losses = self.losses(self._solve(priors, usable, 0, rows))
        noise = float(np.mean(losses * rows) / np.mean(rows))
        priors = priors * usable / (priors[usable].sum() or 1)
        return self._solve(priors, usable, _PRIOR_LABELS * noise, rows)

    def losses(self, weights: Floats) -> Floats:
        """Each row's squared miss. Classes count equally, and guessing gives a mean of one."""
        misses = np.tensordot(weights, self._contrasts, axes=1) - self._targets
        return np.asarray(self._weights * np.square(misses).sum(axis=1))

    def _solve(
        self, priors: Floats, usable: Flags, pull: float, rows: Floats | float = 1.0
    ) -> Floats:
        """Ridge regression, dropping the least useful discriminant until all have their share."""
        weighted = self._contrasts * (self._weights * rows)[:, None]
        gram = np.tensordot(weighted, self._contrasts, axes=((1, 2), (1, 2)))
        system = gram + (pull + 1e-6) * np.eye(len(gram))
        pulls = np.tensordot(weighted, self._targets, axes=2) + pull * priors
        kept = np.flatnonzero(usable)
        while True:
            solved = np.linalg.solve(system[np.ix_(kept, kept)], pulls[kept])
            sizes = solved * np.sqrt(system.diagonal()[kept])
            if len(kept) == 1 or sizes.min() > _LEAST_SHARE * np.abs(sizes).sum():
                break
            kept = np.delete(kept, len(kept) - 1 - sizes[::-1].argmin())
        weights = np.zeros(len(gram))
        weights[kept] = np.maximum(solved, 1e-3)
        return weights

    def mistakes(self, weights: Floats) -> Floats:
        """Each row's weight if it lands nearest to the wrong class; otherwise zero."""
        points = np.tensordot(weights, self._contrasts, axes=1)
        gaps = np.square(points[:, None] - class_means(points, self._classes)).sum(axis=2)
        return np.asarray(self._weights * (gaps.argmin(axis=1) != self._classes))

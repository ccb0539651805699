"""The space in which classes are told apart: a few bases, each with a weight that labels chose."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.bases import Basis, Flat, Samples, candidate_bases
from beltgrade.learners.splines import Radial
from beltgrade.learners.validation import sample_classes, units
from beltgrade.learners.weighting import Stack

_MAX_ROWS = 4000  # used to shape and weigh the bases; the discriminant itself uses every row


class Space(NamedTuple):
    mean: Floats
    bases: Sequence[Basis]
    weights: Floats

    def __call__(self, vectors: Floats) -> Floats:
        """The coordinates in every basis, side by side."""
        offsets = vectors - self.mean
        return np.hstack([basis.points(offsets) for basis in self.bases])

    @property
    def is_curved(self) -> bool:
        """Whether bumps have most of the weight."""
        return bool(self.weights @ [isinstance(b.points, Radial) for b in self.bases] > 0.5)

    def discriminant(
        self, points: Floats, classes: Integers, trust: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """As `projection.discriminant`. Each basis has its own, and these are summed."""
        matrices, contrasts = [], []
        for basis, weight, own in zip(self.bases, self.weights, self._split(points.T), strict=True):
            matrix, images = basis.discriminant(own.T, classes, trust)
            matrices.append(weight * matrix)
            contrasts.append(weight * images)
        return np.concatenate(matrices), np.sum(contrasts, axis=0)

    def then(self, matrix: Floats) -> tuple[Floats, tuple[Radial, ...]]:
        """The projection and the bumps of a `Splines` that reads ``self(vectors) @ matrix``."""
        projection, radials = np.zeros((len(self.mean), matrix.shape[1]), np.float32), []
        for (_, points, _), rows in zip(self.bases, self._split(matrix), strict=True):
            if isinstance(points, Flat):
                projection[points.columns] += points.weights @ rows
            else:
                radials.append(replace(points, weights=points.weights @ rows))
        return projection, tuple(radials)

    def _split(self, rows: Floats) -> list[Floats]:
        return np.split(rows, np.cumsum([b.points.weights.shape[1] for b in self.bases[:-1]]))


class Offer(NamedTuple):
    """Every basis that a space might use, and how each does on held-out labels."""

    mean: Floats
    bases: list[Basis]
    stack: Stack

    @property
    def priors(self) -> Floats:
        return np.array([basis.prior for basis in self.bases], np.float64)

    @property
    def families(self) -> Integers:
        return np.array([basis.family for basis in self.bases])


def offer_bases(
    labelled: Samples,
    classes: Integers,
    groups: Sequence[str] | None = None,
    pool: Samples | None = None,
) -> Offer:
    """Shape the bases on all the samples, and try each on the labelled ones."""
    if len(classes) > _MAX_ROWS:
        rows = sample_classes(classes, _MAX_ROWS)
        labelled, classes = labelled.take(rows), classes[rows]
        groups = None if groups is None else np.take(groups, rows).tolist()
    everything = labelled if pool is None else labelled.join(pool)
    mean = everything.vectors.mean(axis=0, dtype=np.float64)
    bases = candidate_bases(everything, len(classes), mean)
    lots, offsets = units(classes, groups), labelled.vectors - mean
    contrasts = [b.discriminant(b.points(offsets), classes, None, lots)[1] for b in bases]
    return Offer(mean, bases, Stack(np.array(contrasts), classes))


def fit_space(
    labelled: Samples,
    classes: Integers,
    groups: Sequence[str] | None = None,
    pool: Samples | None = None,
) -> Space:
    offer = offer_bases(labelled, classes, groups, pool)
    weights = offer.stack.weigh(offer.priors, offer.families)
    kept = np.flatnonzero(weights)
    return Space(offer.mean, [offer.bases[i] for i in kept], weights[kept] / weights.sum())

"""Choosing the space in which classes are told apart: flat for bulk product, curved if need be."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.projection import (
    Projection,
    balanced_weights,
    class_means,
    components,
    discriminant,
    likely_ridge,
    spreads,
    whitening,
)
from beltgrade.learners.splines import Radial
from beltgrade.learners.validation import sample_classes, splits, standard_errors_worse

_MAX_CENTRES = 512
_MAX_ROWS = 4000  # used to shape and choose a space; the discriminant itself uses every row
_BUMP_SHARPNESS = 0.4  # over the variance of the training rows
_BUMP_RIDGE = 0.05
_CLEARLY = 1.5  # standard errors


class Samples(NamedTuple):
    vectors: Floats  # (n, d)
    sub_images: Sequence[Floats] = ()  # for each vector (k, d), where k may be 0; or nothing at all
    core: int = 0  # leading features that are tried alone first, such as a part's geometry

    @classmethod
    def of(cls, descriptions: Sequence[Floats], core: int = 0) -> "Samples":
        """Split what Extractor.describe returns."""
        vectors = np.array([rows[0] for rows in descriptions])
        return cls(vectors, [rows[1:] for rows in descriptions], core)

    def take(self, indices: Integers) -> "Samples":
        sub_images = [self.sub_images[i] for i in indices] if len(self.sub_images) else ()
        return Samples(self.vectors[indices], sub_images, self.core)

    def join(self, other: "Samples") -> "Samples":
        vectors = np.concatenate([self.vectors, other.vectors])
        sub_images = [*self._rows(), *other._rows()]
        return Samples(vectors, sub_images, self.core)

    def _rows(self) -> Sequence[Floats]:
        return self.sub_images if len(self.sub_images) else list(self.vectors[:, None][:, :0])


class Space(NamedTuple):
    """A linear map and then, for a curved space, Gaussian bumps around training rows."""

    projection: Projection
    radial: Radial | None = None

    def __call__(self, vectors: Floats) -> Floats:
        points = self.projection(vectors)
        return points if self.radial is None else self.radial(points)

    def ridge(self, points: Floats, classes: Integers) -> float:
        return likely_ridge(points, classes) if self.radial is None else _BUMP_RIDGE


def fit_space(
    labelled: Samples,
    classes: Integers,
    groups: Sequence[str] | None = None,
    pool: Samples | None = None,
) -> Space:
    """Shape candidates on all the samples, and keep the simplest unless the labels object."""
    everything = labelled if pool is None else labelled.join(pool)
    everything = everything.take(np.arange(0, len(everything.vectors), _stride(everything)))
    candidates = [
        Space(whitening(everything.vectors, everything.sub_images)),
        _curved(everything, everything.vectors.shape[1]),
    ]
    if labelled.core:
        candidates.insert(0, _curved(everything, labelled.core))
    many = len(classes) > _MAX_ROWS
    rows = sample_classes(classes, _MAX_ROWS) if many else np.arange(len(classes))
    folds = splits(classes[rows], None if groups is None else np.take(groups, rows).tolist())
    errors = [_errors(space, labelled.vectors[rows], classes[rows], folds) for space in candidates]
    best = int(np.argmin(np.mean(errors, axis=1)))
    return candidates[best if standard_errors_worse(errors[0], errors[best]) > _CLEARLY else 0]


def _stride(samples: Samples) -> int:
    return 1 + len(samples.vectors) // _MAX_ROWS


def _curved(samples: Samples, columns: int) -> Space:
    """The space of a Gaussian kernel on the leading columns, each in units of its noise."""
    vectors = samples.vectors[:, :columns]
    pairs = list(zip(vectors, samples.sub_images, strict=False))[: _MAX_CENTRES // 2]
    noise = np.concatenate([vectors[:0], *(rows[:, :columns] - vector for vector, rows in pairs)])
    leading = components(vectors, spreads(noise) if noise.any() else None)
    unused = samples.vectors.shape[1] - columns
    matrix = np.pad(leading.matrix * np.sqrt(_BUMP_SHARPNESS), ((0, unused), (0, 0)))
    projection = Projection(np.pad(leading.mean, (0, unused)), matrix)

    some = np.random.default_rng(0).permutation(len(vectors))[:_MAX_CENTRES]
    centres = projection(samples.vectors[some]).astype(np.float16)  # halves the model file
    # In these coordinates ridge regression is kernel ridge regression (Nystrom's method).
    overlaps = Radial(centres, np.eye(len(centres))).bumps(centres.astype(np.float64))
    strengths, axes = np.linalg.eigh(overlaps)
    kept = strengths > 1e-3 * _BUMP_RIDGE
    return Space(projection, Radial(centres, axes[:, kept] / np.sqrt(strengths[kept])))


def _errors(
    space: Space, vectors: Floats, classes: Integers, folds: list[tuple[Integers, Integers]]
) -> Floats:
    """Each row's weight if, held out, it lands nearest to the wrong class; otherwise zero."""
    points, errors = space(vectors), np.zeros(len(classes))
    ridge = space.ridge(points, classes)
    for rest, held in folds:
        contrasts = points @ discriminant(points[rest], classes[rest], ridge)[0]
        centres = class_means(contrasts[rest], classes[rest])
        nearest = np.square(contrasts[held, None] - centres).sum(axis=2).argmin(axis=1)
        errors[held] = nearest != classes[held]
    return errors * balanced_weights(classes)

"""Bases: the sets of coordinates, each from one family of features, in which classes may part.

No basis suits every product. Bulk grain differs in faint directions that only whitening shows,
while the flaws of a bean are many and large, and are best judged by its nearest neighbours.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.features.descriptors import Pattern
from beltgrade.features.spec import FeatureSpec
from beltgrade.learners.projection import (
    MAX_DIMENSIONS,
    class_contrasts,
    components,
    discriminant,
    likely_ridge,
    principal_axes,
    spreads,
    whitening,
)
from beltgrade.learners.splines import UNBOUNDED, Radial

_MAX_CENTRES = 512
# By the power of the distance. The sharpness is in units of the training rows' spread.
_SHARPNESS = {1: 0.5, 2: 0.4**0.5}
_JOINT_SHARPNESS = 0.2**0.5
_PRESET_SHARE = 0.2  # of the squared distance, beside a backbone
_RIDGES = {1: 0.02, 2: 0.05}
_REACH = 2.0  # spreads; a feature counts no further from its mean, so that no odd one decides


class Layout(NamedTuple):
    """What a learner is told of a vector's columns. By default they are all one block."""

    families: Sequence[Sequence[slice]] = ()  # the spans of each one's blocks; the preset's first
    core: int = 0  # leading features that are tried alone first, such as a part's geometry
    network: int | None = None  # the family that is a backbone; only objects show its noise
    patterns: Sequence[int] = ()  # the families of local patterns, which suit most textures

    @classmethod
    def of(cls, spec: FeatureSpec) -> "Layout":
        spans, numbers = spec.spans, spec.families
        families = [[spans[i] for i in family] for family in numbers]
        firsts = [spec.blocks[family[0]] for family in numbers]
        network = firsts.index(spec.backbone) if spec.backbone in firsts else None
        if spec.backbone and spec.backbone.inner and network is not None:
            whole = families[network][0]
            border = whole.stop - spec.backbone.inner
            families[network] = [slice(whole.start, border), slice(border, whole.stop)]
        patterns = [k for k, first in enumerate(firsts) if k and isinstance(first, Pattern)]
        return cls(families, spec.core, network, () if spec.part else patterns)


class Samples(NamedTuple):
    vectors: Floats  # (n, d)
    sub_images: Sequence[Floats] = ()  # for each vector (k, d), where k may be 0; or nothing at all
    layout: Layout = Layout()

    @classmethod
    def of(cls, descriptions: Sequence[Floats], spec: FeatureSpec | None = None) -> "Samples":
        """Split what Extractor.describe returns."""
        vectors = np.array([rows[0] for rows in descriptions])
        layout = Layout.of(spec) if spec else Layout()
        return cls(vectors, [rows[1:] for rows in descriptions], layout)

    def take(self, indices: Integers) -> "Samples":
        sub_images = [self.sub_images[i] for i in indices] if len(self.sub_images) else ()
        return self._replace(vectors=self.vectors[indices], sub_images=sub_images)

    def join(self, other: "Samples") -> "Samples":
        vectors = np.concatenate([self.vectors, other.vectors])
        sub_images = [*self._rows(), *other._rows()]
        return self._replace(vectors=vectors, sub_images=sub_images)

    def _rows(self) -> Sequence[Floats]:
        return self.sub_images if len(self.sub_images) else list(self.vectors[:, None][:, :0])


class Flat(NamedTuple):
    """Some features with their noise whitened."""

    columns: Integers
    weights: Floats  # (columns, k)

    def __call__(self, offsets: Floats) -> Floats:
        return offsets[:, self.columns] @ self.weights


class Basis(NamedTuple):
    family: int
    points: Flat | Radial  # maps vectors, less their mean, to the coordinates
    prior: float  # its weight, against the others', until the labels say otherwise

    def discriminant(
        self,
        points: Floats,
        classes: Integers,
        trust: Floats | None = None,
        units: Integers | None = None,
    ) -> tuple[Floats, Floats]:
        """As `projection.discriminant`, less the ridge's shrinkage, so that bases can be summed."""
        own = self.points
        ridge = likely_ridge(points, classes) if isinstance(own, Flat) else _RIDGES[own.power]
        matrix, images = discriminant(points, classes, ridge, trust, units)
        targets = class_contrasts(classes)
        targets -= np.average(targets, axis=0, weights=trust)
        weighted = targets if trust is None else targets * trust[:, None]
        gain = max(float(np.sum(weighted * (points @ matrix)) / np.sum(weighted * targets)), 1e-9)
        return matrix / gain, images / gain


def candidate_bases(samples: Samples, labelled: int, mean: Floats) -> list[Basis]:
    """The first is the simplest. The first `labelled` samples are the ones with labels.

    Until the labels say otherwise, bulk product is judged by its flat basis and parts by their
    robust one. A backbone has as much say again, and so have all the local patterns together.
    """
    offsets = samples.vectors - mean
    families = samples.layout.families or [[slice(0, len(mean))]]
    core = np.arange(samples.layout.core)
    bases = [Basis(0, _smooth(samples, offsets, core, labelled), 0)] if len(core) else []
    for number, spans in enumerate(families):
        columns = _columns(spans)
        sizes = np.concatenate([[s.stop - s.start] * (s.stop - s.start) for s in spans])
        if number == samples.layout.network:
            # With few labels, these plain ones do better than the joint one.
            plain = samples._replace(sub_images=())
            own = [_smooth(plain, offsets, _columns([span]), labelled) for span in spans]
            own.append(_robust(offsets, columns, sizes, labelled))
            if _noise(samples, columns, _MAX_CENTRES, rows_each=1).any():
                own.append(_joint(samples, offsets, columns, _columns(families[0]), labelled))
            bases += [Basis(number, points, 1 / len(own)) for points in own]
            continue
        sub_images = [rows[:, columns] for rows in samples.sub_images]
        flat = Flat(columns, whitening(samples.vectors[:, columns], sub_images).matrix)
        patterns = samples.layout.patterns
        bases.append(Basis(number, flat, 1 / len(patterns) if number in patterns else not bases))
        if number == 0:
            bases.append(Basis(0, _smooth(samples, offsets, columns, labelled), 0))
            bases.append(Basis(0, _robust(offsets, columns, sizes, labelled), len(core) > 0))
    return bases


def _columns(spans: Sequence[slice]) -> Integers:
    return np.concatenate([np.arange(span.start, span.stop) for span in spans])


def _noise(samples: Samples, columns: Integers, most: int, rows_each: int | None = None) -> Floats:
    """How far the sub-images of the first few samples lie from their vectors."""
    pairs = list(zip(samples.vectors, samples.sub_images, strict=False))[:most]
    offsets = (rows[:rows_each] - vector for vector, rows in pairs)
    return np.concatenate([samples.vectors[:0], *offsets], dtype=np.float64)[:, columns]


def _smooth(samples: Samples, offsets: Floats, columns: Integers, labelled: int) -> Radial:
    """Gaussian bumps, with each feature in units of its noise."""
    noise = _noise(samples, columns, _MAX_CENTRES // 2)
    axes = components(offsets[:, columns], spreads(noise) if noise.any() else None).matrix
    return _bumps(offsets, columns, axes * _SHARPNESS[2], 2, labelled)


def _joint(
    samples: Samples, offsets: Floats, network: Integers, preset: Integers, labelled: int
) -> Radial:
    """Gaussian bumps on a backbone's features and the preset's: a neighbour is near in both."""
    # An object's other rows all show one difference, between the network's two views of it.
    of_network = _whitened(offsets[:, network], _noise(samples, network, _MAX_CENTRES, rows_each=1))
    of_preset = _whitened(offsets[:, preset], _noise(samples, preset, _MAX_CENTRES // 2))
    axes = np.zeros(np.add(of_network.shape, of_preset.shape))
    axes[: len(network), : of_network.shape[1]] = of_network * (1 - _PRESET_SHARE) ** 0.5
    axes[len(network) :, of_network.shape[1] :] = of_preset * _PRESET_SHARE**0.5
    return _bumps(offsets, np.append(network, preset), axes * _JOINT_SHARPNESS, 2, labelled)


def _whitened(offsets: Floats, noise: Floats) -> Floats:
    """Principal axes, after shrinking the directions in which one object's views differ."""
    scale = spreads(noise)
    strengths, ways = principal_axes(noise / scale)
    gains = 1 / np.sqrt(1 + strengths / len(noise)) - 1

    def shrink(rows: Floats) -> Floats:
        return np.asarray(rows + (rows @ ways * gains) @ ways.T)

    axes = components(shrink(offsets / scale), np.ones(len(scale)), MAX_DIMENSIONS).matrix
    return np.asarray((shrink(axes.T) / scale).T)


def _robust(offsets: Floats, columns: Integers, sizes: Integers, labelled: int) -> Radial:
    """Pointed bumps on clipped features. Every block has the same say, whatever its size."""
    known = offsets[:labelled, columns]
    spread = spreads(known - known.mean(axis=0))
    bounds = known.mean(axis=0) + np.outer([-_REACH, _REACH], spread)
    axes = components(offsets[:, columns].clip(*bounds), spread * np.sqrt(sizes)).matrix
    return _bumps(offsets, columns, axes * _SHARPNESS[1], 1, labelled, bounds)


def _bumps(
    offsets: Floats,
    columns: Integers,
    axes: Floats,
    power: int,
    labelled: int,
    bounds: Floats | None = None,
) -> Radial:
    """Coordinates in which ridge regression is kernel ridge regression (Nystrom's method)."""
    if bounds is None:
        bounds = np.outer([-UNBOUNDED, UNBOUNDED], np.ones(len(columns)))
    inside, projection = offsets[:, columns].clip(*bounds), axes.astype(np.float32)
    order = np.random.default_rng(0).permutation(len(offsets))
    some = order[np.argsort(order >= labelled, kind="stable")][:_MAX_CENTRES]
    centres = (inside[some] @ projection).astype(np.float16)  # halves the model file
    radial = Radial(columns, bounds, projection, centres, np.eye(len(some)), power)
    strengths, axes = np.linalg.eigh(radial.bumps(centres.astype(np.float64)))
    kept = strengths > 1e-3 * _RIDGES[power]
    return replace(radial, weights=axes[:, kept] / np.sqrt(strengths[kept]))
